"""The whole design: F-CNN's input controller, kernel and output controller around one array."""

import myhdl
from myhdl import always, always_comb

from ftrain.isa import formats
from ftrain.isa.design import Design, Unit, log2
from ftrain.isa.registers import STREAMS
from ftrain.modules import control, descriptors
from ftrain.modules.arbiter import read_arbiter, write_arbiter
from ftrain.modules.axi import memory_port
from ftrain.modules.bursts import burst_cutter, burst_ports
from ftrain.modules.inputs import addressed
from ftrain.modules.kernel import kernel
from ftrain.modules.reader import beat_ports, reader
from ftrain.modules.update import no_engine, update_engine, update_ports
from ftrain.modules.wires import Bundle, Logic, Parts, Wire, block, flag
from ftrain.modules.writer import result_ports, writer

# Cycles after a compute's last step at which the first slice has read its operands.
READ_DELAY = 4


@myhdl.block
def core(
    clk: Wire, rst: Wire, s_axil: Bundle, m_axi: Bundle, irq: Wire, parameters: dict[str, int]
) -> Logic:
    """One clock; `rst` is synchronous and active high.

    Three engines work at once, each through its own list of descriptors in memory: loads fill
    the buffers, computes run the array, and stores take its results to memory. A fourth, which
    a design may leave out, meanwhile updates the weights.
    """
    parts = Parts(clk)
    design = Design.of(parameters)  # MyHDL would search a top level's `Design` for ports
    layouts = formats.formats(design)
    values, start, halt, clearing = control.register_wires(), flag(), flag(), flag()
    update, halts_loads = update_ports(), flag()
    events = Bundle(
        job_done=flag(), progress=flag(), held=flag(), paused=flag(), updated=update.done
    )
    reading, writing = (Bundle(halt=h, quiet=flag(), failed=flag()) for h in (halts_loads, halt))
    sides = [Bundle(quiet=flag(), failed=flag()) for _ in range(2)]
    parts.append(control.register_file(clk, rst, s_axil, values, start, design))
    parts.append(control.supervisor(clk, rst, start, values, events, *sides, clearing, halt, irq))
    reset, port_reset = parts.delayed(clearing), flag()

    beat, loaded, stored, freed = beat_ports(design), flag(), flag(), flag()
    load, compute, store = engines = [descriptors.engine_ports(f) for f in layouts[:3]]
    fetches = [descriptors.fetch_ports(design) for _ in STREAMS]
    computed = parts.delayed(compute.finished, READ_DELAY)
    waits: tuple[dict[str, Wire], ...] = (
        {"after_computes": computed, "after_stores": stored},
        {"after_loads": loaded},
        {},
    )
    for n, stream in enumerate(STREAMS):
        where = getattr(values, f"{stream}_address"), getattr(values, f"{stream}_count")
        parts.append(
            descriptors.descriptor_stream(
                clk,
                reset,
                *where,
                fetches[n],
                beat,
                formats.QUEUES + n,
                layouts[n],
                waits[n],
                engines[n],
            )
        )

    reads, writes = burst_ports(design, "address", "place"), burst_ports(design, "address")
    result = result_ports(design)
    parts.append(burst_cutter(clk, reset, load, formats.LOAD_LOOPS, reads))
    parts.append(burst_cutter(clk, reset, store, formats.STORE_LOOPS, writes))
    port = m_axi
    if design.has(Unit.GATHER):
        port, other = memory_port(design), memory_port(design)
        where = values.commands_address, values.commands_count
        parts.append(update_engine(clk, reset, halt, events.held, *where, other, update, design))
        parts.append(read_arbiter(clk, port_reset, port, other, m_axi))
        parts.append(write_arbiter(clk, port_reset, port, other, m_axi))
    else:
        parts.append(no_engine(clk, update))
    records = list(zip(fetches, layouts, strict=False))
    parts.append(reader(clk, port_reset, reading, records, reads, load.target, port, beat, design))
    parts.append(writer(clk, port_reset, writing, result, writes, port, freed, stored, design))
    parts.append(control.gate(clk, reset, load, values, update, halt, halts_loads, events))
    parts.append(_side(reading, update.read_failed, update.quiet, sides[0]))
    parts.append(_side(writing, update.write_failed, update.quiet, sides[1]))
    parts.append(addressed(beat, formats.FENCE, events.job_done))
    parts.append(_fixed_signals(clk, m_axi, design))

    stepping, paused = flag(), parts.delayed(events.paused)
    parts.append(kernel(clk, reset, beat, compute, freed, paused, loaded, stepping, result, design))

    @always(clk.posedge)
    def watch() -> None:
        events.progress.next = beat.valid or freed or stepping or update.progress

    @always_comb
    def reset_ports() -> None:
        port_reset.next = rst or reset

    return list(parts), watch, reset_ports


@block
def _side(own: Bundle, engine_failed: Wire, engine_quiet: Wire, both: Bundle) -> Logic:
    @always_comb
    def combine() -> None:
        both.failed.next = own.failed or engine_failed
        both.quiet.next = own.quiet and engine_quiet

    return combine


@block
def _fixed_signals(clk: Wire, axi: Bundle, design: Design) -> Logic:
    """Incrementing bursts of whole beats, which an interconnect may buffer and resize."""
    size, strobes = log2(design.beat_bytes), design.beat_bytes

    @always(clk.posedge)
    def drive() -> None:
        axi.arid.next = False
        axi.awid.next = False
        axi.arsize.next = size
        axi.awsize.next = size
        axi.arburst.next = 1
        axi.awburst.next = 1
        axi.arcache.next = 3
        axi.awcache.next = 3
        axi.arprot.next = 0
        axi.awprot.next = 0
        for index in range(strobes):
            axi.wstrb.next[index] = True

    return drive
