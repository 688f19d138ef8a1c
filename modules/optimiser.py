"""The optimisers' rule in hardware: `ftrain.quant.optimisers`, operation for operation.

It takes a weight in every other cycle, so each operator serves two places in the rule.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from myhdl import always, concat, intbv

from ftrain.modules import float_operators
from ftrain.modules.timed import Stages, Timed, last_cycle
from ftrain.modules.wires import Bundle, Logic, Wire, block, unsigned
from ftrain.numbers import NEGLIGIBLE_EXPONENT, Format

# Adding this changes nothing, not even the sign of a zero.
_MINUS_ZERO = 1 << 31


class State(NamedTuple):
    """A master weight, and the optimiser's averages for it. SGD's velocity is the `mean`."""

    weight: Timed
    mean: Timed
    square: Timed


class Updated(NamedTuple):
    state: State
    word: Timed
    magnitude: Timed  # of the new weight


@dataclass
class _Operator:
    operands: list[Wire]
    result: Timed
    uses: dict[int, list[Wire]] = field(default_factory=dict)  # by the parity of their cycle


class _Shared:
    """As many of one operator as its uses need, with two uses for each."""

    def __init__(self, stages: Stages, build: Callable[..., Timed]) -> None:
        self._stages, self._build = stages, build
        self._operators: list[_Operator] = []

    def __call__(self, *values: Timed) -> Timed:
        stages, cycle = self._stages, last_cycle(*values)
        if not self._operators or len(self._operators[-1].uses) == 2:
            operands = [unsigned(32) for _ in values]
            result = self._build(stages, *(Timed(wire, 1) for wire in operands))
            self._operators.append(_Operator(operands, result))
        operator = self._operators[-1]
        cycle += cycle % 2 in operator.uses
        operator.uses[cycle % 2] = [stages.at(value, cycle) for value in values]
        return operator.result.later(cycle)

    def connect(self, odd: Wire) -> None:
        """Call this after the last use."""
        for operator in self._operators:
            for wires in zip(operator.uses[0], operator.uses[1], operator.operands, strict=True):
                self._stages.append(_take_turns(self._stages.clk, odd, *wires))


def updated(
    stages: Stages, odd: Wire, numbers: Bundle, sums: Timed, old: State, words: Format
) -> Updated:
    """`odd` is high in the pipeline's odd cycles. `numbers` has a record's fields."""
    add, multiply, divide = operators = [
        _Shared(stages, build)
        for build in (float_operators.add, float_operators.multiply, float_operators.divide)
    ]
    n = Bundle(**{name: Timed(wire) for name, wire in vars(numbers).items()})
    is_hole = stages.one(_find_hole, [old.weight], 0)

    gradient = multiply(float_operators.from_integer(stages, sums), n.factor)
    decayed = multiply(old.weight, n.decay)
    gradient = add(gradient, stages.picked(n.penalises, decayed, stages.fixed(32, _MINUS_ZERO)))
    mean = add(multiply(old.mean, n.momentum), multiply(gradient, n.gain))
    squared = multiply(multiply(gradient, gradient), n.second_gain)
    square = add(multiply(old.square, n.second_momentum), squared)
    deviation = divide(float_operators.square_root(stages, square), n.correction)
    direction = stages.picked(n.adapts, divide(mean, add(deviation, n.epsilon)), mean)
    change = stages.one(_negate, [multiply(direction, n.rate)], 32)
    weight = add(stages.picked(n.shrinks, decayed, old.weight), change)

    rounded = add(weight, n.rounder)
    distance = stages.one(_from_lowest_word, (rounded, n.rounder), 32, words.limit)
    word = stages.one(_saturate, (distance, rounded, is_hole), 16, words.limit)
    weight, magnitude = stages.add(_keep_hole, (weight, is_hole), (32, 31))
    end = last_cycle(weight)
    mean, square = (
        stages.one(_flush, (Timed(stages.at(x, end), end), n.flushes), 32) for x in (mean, square)
    )
    for shared in operators:
        shared.connect(odd)
    return Updated(State(weight, mean, square), word, magnitude)


@block
def _take_turns(clk: Wire, odd: Wire, first: Wire, second: Wire, operand: Wire) -> Logic:
    @always(clk.posedge)
    def take_turns() -> None:
        if odd:
            operand.next = second
        else:
            operand.next = first

    return take_turns


@block
def _find_hole(clk: Wire, weight: Wire, is_hole: Wire) -> Logic:
    """No operator makes a NaN with a sign."""

    @always(clk.posedge)
    def find_hole() -> None:
        is_hole.next = weight[32:22] == 0x3FF

    return find_hole


@block
def _keep_hole(clk: Wire, weight: Wire, is_hole: Wire, kept: Wire, magnitude: Wire) -> Logic:
    @always(clk.posedge)
    def keep_hole() -> None:
        if is_hole:
            kept.next = concat(intbv(0xFFFF)[16:], intbv(0xFFFF)[16:])
            magnitude.next = 0
        else:
            kept.next = weight
            magnitude.next = weight[31:]

    return keep_hole


@block
def _negate(clk: Wire, x: Wire, negated: Wire) -> Logic:
    @always(clk.posedge)
    def negate() -> None:
        negated.next = x
        negated.next[31] = not x[31]

    return negate


@block
def _flush(clk: Wire, x: Wire, flushes: Wire, flushed: Wire) -> Logic:
    least = 127 + NEGLIGIBLE_EXPONENT

    @always(clk.posedge)
    def flush() -> None:
        if flushes and x[31:23] < least:
            flushed.next = concat(x[31], intbv(0)[31:])
        else:
            flushed.next = x

    return flush


@block
def _from_lowest_word(clk: Wire, rounded: Wire, rounder: Wire, distance: Wire, limit: int) -> Logic:
    """Near the rounder, float32 values count words. The top bit is clear below the lowest word."""
    fraction = (1 << 22) - limit

    @always(clk.posedge)
    def measure() -> None:
        distance.next = concat(True, rounded[31:]) - concat(rounder[31:23], intbv(fraction)[23:])

    return measure


@block
def _saturate(
    clk: Wire, distance: Wire, rounded: Wire, is_hole: Wire, word: Wire, limit: int
) -> Logic:
    span, negative_limit = 2 * limit, (1 << 16) - limit

    @always(clk.posedge)
    def saturate() -> None:
        if is_hole:
            word.next = 0
        elif rounded[31] or not distance[31]:
            word.next = negative_limit
        elif distance[31:] > span:
            word.next = limit
        else:
            word.next = rounded[16:]

    return saturate
