"""Descriptors for the gradient of softmax with cross-entropy.

The softmax unit takes one slice of lanes at a time, and passes over the classes three times: to
find the largest logit, to add the powers, and to divide.
"""

import itertools
from functools import partial
from typing import NamedTuple

from ftrain.compiler.buffers import Box, Planes, Slots, load_box
from ftrain.compiler.demand import Demand
from ftrain.compiler.descriptors import Compute, Schedule
from ftrain.compiler.geometry import cut
from ftrain.isa import formats
from ftrain.isa.design import Design

# The unit takes twice the logit, plus one at the label.
FACTORS = (2, 1)
# Cycles between its last lane and the next class, which may come from an earlier slice.
_TURNAROUND = 2


class Softmax(NamedTuple):
    """The operands of one softmax gradient."""

    x: Planes
    targets: Planes
    out: Planes
    classes: int
    factors: int  # their address


def softmax_demand(softmax: Softmax, blocks: int, design: Design) -> Demand:
    """What `schedule_softmax` asks of the core."""
    words = blocks * design.slices * softmax.classes
    return Demand(
        steps=words * sum(_gap(n, design) for n in formats.SOFTMAX_CYCLES), beats=3 * words
    )


def _gap(cycles: int, design: Design) -> int:
    """Cycles from one class to the next, in a pass that takes `cycles` for each lane."""
    return cycles * design.beat_words + _TURNAROUND + design.slices


def schedule_softmax(schedule: Schedule, softmax: Softmax, blocks: int, design: Design) -> None:
    """Add the descriptors that compute `softmax` for `blocks` blocks of the batch."""
    most = min(softmax.classes, design.vectors // 4)
    slots = Slots(schedule, range(design.vectors), 2 * most)
    schedule.load(formats.WEIGHTS, softmax.factors, 0, design.row_beats)

    def fill(box: Box, place: int) -> None:
        load_box(schedule, softmax.x, box, place, 1, 1)
        load_box(schedule, softmax.targets, box, place + most, 1, 1)

    for block, part, (phase, cycles), classes in itertools.product(
        range(blocks),
        range(design.slices),
        enumerate(formats.SOFTMAX_CYCLES),
        cut(softmax.classes, most),
    ):
        box, once = Box(block, classes, range(1), range(1)), (1, 0, 0, 0)
        compute = Compute(
            vector=slots.fetch(box, partial(fill, box)),
            held=phase + 4 * part,
            loops=((2, most, 1, 0), once, once, (len(classes), 1, 0, 0)),
            beats=phase == formats.DIVIDE,
            gap=_gap(cycles, design),
            tail=block == blocks - 1,
        )
        schedule.compute(compute)
        if phase == formats.DIVIDE:
            out = softmax.out
            schedule.store(out.at(block, classes.start) + part, 1, (len(classes), out.channel))
