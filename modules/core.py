"""The whole design: F-CNN's input controller, kernel and output controller around one array."""

import myhdl
from myhdl import always, always_comb

from ftrain.isa import formats
from ftrain.isa.design import Design, Unit, log2
from ftrain.isa.registers import STREAMS
from ftrain.modules import control, descriptors
from ftrain.modules.array import array
from ftrain.modules.bursts import burst_cutter, burst_ports
from ftrain.modules.gradients import gradient_sums
from ftrain.modules.inputs import addressed, fill_ports, input_stage
from ftrain.modules.outputs import output_stage
from ftrain.modules.reader import beat_ports, reader
from ftrain.modules.reports import reporter
from ftrain.modules.sequencer import sequencer, step_ports
from ftrain.modules.wires import Bundle, Logic, Parts, Wire, block, flag, signed, unsigned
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

    settings, step, set_up = descriptors.field_wires(layouts.settings), step_ports(design), flag()
    parts.append(addressed(beat, formats.SETTINGS, set_up))
    first_beat = parts.constant(unsigned(1))
    parts.append(
        descriptors.field_registers(clk, set_up, first_beat, beat.data, layouts.settings, settings)
    )
    parts.append(sequencer(clk, reset, compute, settings, freed, step, design))
    parts.append(
        _kernel(clk, reset, beat, step, parts.delayed_bundle(settings), loaded, result, design)
    )

    @always(clk.posedge)
    def watch() -> None:
        events.progress.next = beat.valid or freed or step.term

    @always_comb
    def reset_ports() -> None:
        port_reset.next = rst or reset

    return list(parts), watch, reset_ports


@block
def _kernel(
    clk: Wire,
    reset: Wire,
    beat: Bundle,
    step: Bundle,
    settings: Bundle,
    loaded: Wire,
    result: Bundle,
    design: Design,
) -> Logic:
    """From beats and steps to results. Nothing in here stalls."""
    parts = Parts(clk)
    beat = parts.delayed_bundle(beat)
    fill, move = fill_ports(design), flag()
    fronts = [signed(design.sum_bits) for _ in range(design.lanes)]
    across = [signed(2 * design.bits + log2(design.lanes)) for _ in range(design.columns)]
    words, gradients = result_ports(design), result_ports(design)
    observed = Bundle(
        magnitude=unsigned(design.sum_bits), saturations=unsigned(design.beat_words.bit_length())
    )
    parts.append(input_stage(clk, beat, settings.index_shift, fill, loaded, design))
    parts.append(array(clk, reset, step, settings, beat, fill, move, fronts, across, design))
    idle = []
    if design.has(Unit.SUMS):
        parts.append(
            output_stage(clk, reset, step, settings, beat, fronts, move, words, observed, design)
        )
    else:
        idle += [move, *vars(words).values(), *vars(observed).values()]
    if design.has(Unit.GRADIENTS):
        parts.append(gradient_sums(clk, reset, step, settings, across, gradients, design))
    else:
        idle += vars(gradients).values()
    for wire in idle:
        parts.constant(wire)
    parts.append(reporter(clk, reset, step.report, observed, words, gradients, result))
    return list(parts)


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
