"""The control port: registers, start and stop, the cycle counter and the watchdog."""

from myhdl import always, always_comb, concat, intbv

from ftrain.isa import registers
from ftrain.isa.design import Design
from ftrain.isa.formats import CYCLE_BITS, FENCE, WAIT_BITS
from ftrain.modules.wires import Bundle, Logic, Parts, Wire, block, flag, unsigned

# A start first resets the engines for this long, which also empties every pipeline.
CLEARING_CYCLES = 128
# Registers whose signal in the HDL has another name.
_SIGNALS = {"watchdog": "patience"}


def _signal(register: registers.Register) -> str:
    return _SIGNALS.get(register.name, register.name)


def register_wires() -> Bundle:
    kept = (register for register in registers.REGISTERS if register.access != "constant")
    return Bundle(**{_signal(register): unsigned(32) for register in kept})


@block
def register_file(
    clk: Wire, rst: Wire, bus: Bundle, values: Bundle, start: Wire, design: Design
) -> Logic:
    """Whole 32-bit words only: the write strobes are ignored."""
    parts = Parts(clk)
    top = registers.ADDRESS_BITS
    write_index, read_index = unsigned(top - 2), unsigned(top - 2)
    write, data, looking = flag(), unsigned(32), unsigned(2)
    known = registers.constants(design)
    words = [
        parts.constant(unsigned(32), known[r.name])
        if r.name in known
        else getattr(values, _signal(r))
        for r in registers.REGISTERS
    ]
    for index, register in enumerate(registers.REGISTERS):
        if register.access == "write":
            parts.append(_writable(clk, write, write_index, index, data, words[index]))
    found = parts.delayed(parts.chosen(words, read_index))
    jobs_index, count = registers.OFFSETS["jobs"] // 4, len(words)

    @always(clk.posedge)
    def serve_writes() -> None:
        accept = bus.awvalid and bus.wvalid and not (bus.awready or bus.bvalid or rst)
        bus.awready.next = accept
        bus.wready.next = accept
        bus.bresp.next = 0
        write.next = accept
        write_index.next = bus.awaddr[top:2]
        data.next = bus.wdata
        start.next = write and write_index == jobs_index
        if bus.bready:
            bus.bvalid.next = False
        if write:
            bus.bvalid.next = True
        if rst:
            bus.bvalid.next = False

    @always(clk.posedge)
    def serve_reads() -> None:
        bus.arready.next = False
        bus.rresp.next = 0
        looking.next = concat(looking[0], False)
        if bus.arvalid and looking == 0 and not bus.rvalid:
            bus.arready.next = True
            read_index.next = bus.araddr[top:2]
            looking.next = 1
        if bus.rready:
            bus.rvalid.next = False
        if looking[1]:
            bus.rvalid.next = True
            if read_index < count:
                bus.rdata.next = found
            else:
                bus.rdata.next = 0
        if rst:
            bus.arready.next = False
            bus.rvalid.next = False
            looking.next = 0

    return list(parts), serve_writes, serve_reads


@block
def _writable(clk: Wire, write: Wire, index: Wire, own: int, data: Wire, word: Wire) -> Logic:
    @always(clk.posedge)
    def keep() -> None:
        if write and index == own:
            word.next = data

    return keep


@block
def supervisor(
    clk: Wire,
    rst: Wire,
    start: Wire,
    values: Bundle,
    events: Bundle,
    reads: Bundle,
    writes: Bundle,
    reset: Wire,
    halt: Wire,
    irq: Wire,
) -> Logic:
    """Runs from `start` until the last job, an error or a stall; `irq` is high from then on.

    `events` has the pulses `job_done` and `progress`, and the levels of the `gate`. A run also
    waits until `updated`. Each side of the memory port says whether it has `failed`, and whether
    it is `quiet`: after an error, the bursts under way still end.
    """
    busy, done, stalled, expired, finished = (flag() for _ in range(5))
    clearing, cycles = unsigned(CLEARING_CYCLES.bit_length()), unsigned(CYCLE_BITS)
    jobs_done, patience = unsigned(WAIT_BITS), unsigned(32)

    @always(clk.posedge)
    def supervise() -> None:
        reset.next = clearing != 0
        halt.next = clearing != 0 or reads.failed or writes.failed or not busy
        finished.next = jobs_done == values.jobs[WAIT_BITS:] and events.updated
        expired.next = patience == 0
        if clearing != 0:
            clearing.next = clearing - 1
        if events.job_done:
            jobs_done.next = jobs_done + 1
        if events.progress or events.held or reset:
            patience.next = values.patience
        else:
            patience.next = patience - 1
        if busy and not events.paused:
            cycles.next = cycles + 1
        aborted = (reads.failed or writes.failed) and reads.quiet and writes.quiet
        if busy and not reset and (finished or expired or aborted):
            busy.next = False
            done.next = finished
            stalled.next = expired
            irq.next = True
        if reset:
            jobs_done.next = 0
        if rst or (start and not busy):
            busy.next = not rst
            done.next = False
            stalled.next = False
            irq.next = False
            halt.next = True
            reset.next = True
            clearing.next = CLEARING_CYCLES
            cycles.next = 0

    @always_comb
    def show() -> None:
        values.status.next = concat(intbv(0)[27:], stalled, writes.failed, reads.failed, done, busy)
        values.jobs_done.next = jobs_done
        values.cycles_low.next = cycles[32:]
        values.cycles_high.next = cycles[CYCLE_BITS:32]

    return supervise, show


@block
def gate(
    clk: Wire,
    reset: Wire,
    load: Bundle,
    values: Bundle,
    update: Bundle,
    halt: Wire,
    halts_loads: Wire,
    events: Bundle,
) -> Logic:
    """Holds a job's loads back while its weights are on their way, from the host or the engine.

    `events.held` is high while the host holds any job, and `events.paused` while the core waits.
    """
    job, released = unsigned(WAIT_BITS), unsigned(WAIT_BITS)
    ends_job, is_withheld, is_early = flag(), flag(), flag()

    @always(clk.posedge)
    def hold_back() -> None:
        ends_job.next = load.finished and load.target == FENCE
        if ends_job:
            job.next = job + 1
        released.next = values.jobs[WAIT_BITS:] - values.held_jobs[WAIT_BITS:]
        events.held.next = values.held_jobs[WAIT_BITS:] != 0
        is_withheld.next = job >= released
        is_early.next = job >= update.permitted
        halts_loads.next = halt or is_withheld or is_early
        events.paused.next = (is_withheld or is_early) and (events.held or not update.done)
        if events.paused and not (events.held or halt):
            values.update_cycles.next = values.update_cycles + 1
        if reset:
            job.next = 0
            events.paused.next = False
            values.update_cycles.next = 0

    return hold_back
