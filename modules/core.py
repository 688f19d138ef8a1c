"""The whole design: F-CNN's input controller, kernel and output controller around one array."""

import myhdl
from myhdl import always, always_comb

from ftrain.isa import formats
from ftrain.isa.design import Design, log2
from ftrain.isa.registers import STREAMS
from ftrain.modules import control, descriptors
from ftrain.modules.bursts import burst_cutter, burst_ports
from ftrain.modules.inputs import addressed
from ftrain.modules.kernel import kernel
from ftrain.modules.reader import beat_ports, reader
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
    the buffers, computes run the array, and stores take its results to memory.
    """
    parts = Parts(clk)
    design = Design.of(parameters)  # MyHDL would search a top level's `Design` for ports
    layouts = formats.formats(design)
    values, start, halt, clearing = control.register_wires(), flag(), flag(), flag()
    events = Bundle(job_done=flag(), progress=flag())
    reading, writing = (Bundle(halt=halt, quiet=flag(), failed=flag()) for _ in range(2))
    parts.append(control.register_file(clk, rst, s_axil, values, start, design))
    parts.append(
        control.supervisor(clk, rst, start, values, events, reading, writing, clearing, halt, irq)
    )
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
    parts.append(reader(clk, port_reset, reading, fetches, reads, load.target, m_axi, beat, design))
    parts.append(writer(clk, port_reset, writing, result, writes, m_axi, freed, stored, design))
    parts.append(addressed(beat, formats.FENCE, events.job_done))
    parts.append(_fixed_signals(clk, m_axi, design))

    stepping = flag()
    parts.append(kernel(clk, reset, beat, compute, freed, loaded, stepping, result, design))

    @always(clk.posedge)
    def watch() -> None:
        events.progress.next = beat.valid or freed or stepping

    @always_comb
    def reset_ports() -> None:
        port_reset.next = rst or reset

    return list(parts), watch, reset_ports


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
