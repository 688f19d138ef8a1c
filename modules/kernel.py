"""F-CNN's kernel with its controllers' inner ends: all between loaded beats and results."""

from ftrain.isa import formats
from ftrain.isa.design import Design, Unit, log2
from ftrain.modules import descriptors
from ftrain.modules.array import array
from ftrain.modules.gradients import gradient_sums
from ftrain.modules.inputs import addressed, fill_ports, input_stage
from ftrain.modules.outputs import output_stage
from ftrain.modules.reports import reporter
from ftrain.modules.sequencer import backlog_ports, sequencer, step_ports
from ftrain.modules.stages import kept_ports, result_keeper, stage_settings
from ftrain.modules.wires import (
    Bundle,
    Logic,
    Parts,
    Wire,
    any_of,
    block,
    flag,
    register,
    signed,
    unsigned,
)
from ftrain.modules.writer import result_ports


@block
def kernel(
    clk: Wire,
    reset: Wire,
    beat: Bundle,
    compute: Bundle,
    freed: Wire,
    paused: Wire,
    loaded: Wire,
    stepping: Wire,
    result: Bundle,
    design: Design,
) -> Logic:
    """Fills the buffers from `beat`, runs each `compute` descriptor, and gives out `result`.

    `freed` returns a beat's room in the writer's queue. `loaded` pulses after each load, and
    `stepping` is high while the array works. No cycles are counted while `paused`.
    """
    parts = Parts(clk)
    layout = formats.formats(design).settings
    settings, step = descriptors.field_wires(layout), step_ports(design)
    backlog = backlog_ports(design)
    if design.has(Unit.FUSION):
        parts.append(stage_settings(clk, reset, beat, step, layout, settings))
    else:
        set_up, first_beat = flag(), parts.constant(unsigned(1))
        parts.append(addressed(beat, formats.SETTINGS, set_up))
        parts.append(
            descriptors.field_registers(clk, set_up, first_beat, beat.data, layout, settings)
        )
    parts.append(sequencer(clk, reset, compute, settings, freed, backlog, step, design))
    parts.append(register(clk, step.term, stepping))
    later = parts.delayed_bundle(settings)
    parts.append(_datapath(clk, reset, beat, step, later, paused, loaded, backlog, result, design))
    return list(parts)


@block
def _datapath(
    clk: Wire,
    reset: Wire,
    beat: Bundle,
    step: Bundle,
    settings: Bundle,
    paused: Wire,
    loaded: Wire,
    backlog: Bundle,
    result: Bundle,
    design: Design,
) -> Logic:
    """From beats and steps to results. Nothing in here stalls."""
    parts = Parts(clk)
    beat = parts.delayed_bundle(beat)
    fill, move, beta = fill_ports(design), flag(), signed(design.sum_bits)
    fronts = [signed(design.sum_bits) for _ in range(design.lanes)]
    across = [signed(design.product_bits + log2(design.lanes)) for _ in range(design.columns)]
    words, gradients = result_ports(design), result_ports(design)
    observed = Bundle(
        magnitude=unsigned(design.sum_bits), saturations=unsigned(design.beat_words.bit_length())
    )
    parts.append(input_stage(clk, beat, settings.index_shift, fill, loaded, design))
    kept = kept_ports(design) if design.has(Unit.FUSION) else None
    if kept:
        made = flag()
        parts.append(any_of(words.valid, gradients.valid, made))
        parts.append(
            result_keeper(
                clk, reset, beat, step, settings.keeps, words, made, backlog, kept, design
            )
        )
    else:
        parts.constant(backlog.room, 1)
        parts.constant(backlog.settled, 1)
    parts.append(
        array(clk, reset, step, settings, beat, fill, kept, move, fronts, beta, across, design)
    )
    idle = []
    if design.has(Unit.SUMS):
        parts.append(
            output_stage(
                clk, reset, step, settings, beat, fronts, beta, move, words, observed, design
            )
        )
    else:
        idle += [move, *vars(words).values(), *vars(observed).values()]
    if design.has(Unit.GRADIENTS):
        parts.append(gradient_sums(clk, reset, step, settings, across, gradients, design))
    else:
        idle += vars(gradients).values()
    for wire in idle:
        parts.constant(wire)
    modes = settings.withholds, paused
    parts.append(reporter(clk, reset, step, *modes, observed, words, gradients, result, design))
    return list(parts)
