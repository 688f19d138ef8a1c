"""Where Winograd's inner product pays: two terms of a sum for each multiplication, exactly.

`(x1 + w2)(x2 + w1)` is `x1 w1 + x2 w2`, plus `x1 x2` and `w1 w2`. The sums of those two are
*alpha*, which all output channels share, and *beta*, which all samples do. The core takes them off.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from ftrain.compiler.geometry import Channels
from ftrain.compiler.gradients import GradientNest
from ftrain.compiler.loop_nests import LoopNest
from ftrain.compiler.tiles import choose_gradient_tile, nest_cycles
from ftrain.ir import specs
from ftrain.ir.window import Window
from ftrain.isa.design import Design, Unit

# Pairs must be this many times as fast, by the analytic model.
_GAIN = 1.02


def pairs_channels(
    spec: specs.Conv | specs.ConvInputGradient,
    nests: Sequence[LoopNest],
    blocks: int,
    design: Design,
    eager: bool,
) -> bool:
    """Whether the loop nests of `spec` should take their input channels two at a time."""
    channels = nests[0].channels
    bound = spec.bound(design.words) * (1 + channels.inputs % 2)
    if not _may_pair(spec.window, channels, bound, design.sum_bits, design):
        return False
    paired = sum(nest_cycles(nest.paired(), blocks, design) for nest in nests)
    plain = sum(nest_cycles(nest, blocks, design) for nest in nests)
    return _GAIN * paired < (math.inf if eager else plain)


def pairs_positions(
    window: Window, gradient: GradientNest, blocks: int, design: Design, eager: bool
) -> bool:
    """Whether a weight gradient should take two neighbouring positions at a time."""
    rows, columns = gradient.rows, gradient.columns
    bound = blocks * design.lanes * rows.outputs * columns.outputs * design.words.limit**2
    if gradient.argmax or columns.outputs % 2 or columns.stride > 2:
        return False
    if not _may_pair(window, gradient.channels, bound, design.gradient_bits, design):
        return False
    paired, plain = (
        choose_gradient_tile(nest, blocks, design)[1].cycles(design.beat_cycles)
        for nest in (replace(gradient, pairs=True), gradient)
    )
    return eager or bool(_GAIN * paired < plain)


def _may_pair(window: Window, channels: Channels, bound: int, bits: int, design: Design) -> bool:
    """Panels must share their inputs, and sums of `bits` bits hold twice their usual `bound`.

    A window of one tap uses each weight or input so seldom that memory is soon the limit.
    """
    has_room = (2 * bound).bit_length() < bits
    return design.has(Unit.PAIRS) and window.taps > 1 and not channels.apart and has_room
