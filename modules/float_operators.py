"""Float32 operators, correctly rounded. Each takes new operands in every cycle."""

from myhdl import always, concat, intbv

from ftrain.modules.floats import (
    BIAS,
    EXPONENT_BITS,
    FLAG_BITS,
    INFINITE,
    NAN,
    OFFSET,
    ROUNDED_BITS,
    SIGN,
    ZERO,
    Number,
    fields,
    normalised,
    packed,
    shifted_right,
    unpacked,
)
from ftrain.modules.timed import Stages, Timed
from ftrain.modules.wires import Logic, Wire, block, register

# The exponent of 1.
_ONE = OFFSET + BIAS
# A mantissa with three more bits below it, which is enough to round a sum.
_ALIGNED_BITS = 27


def from_integer(stages: Stages, x: Timed) -> Timed:
    """The nearest float32 to a 64-bit integer in two's complement."""
    flags, magnitude = stages.add(_absolute, [x], (FLAG_BITS, 64))
    number = Number(flags, stages.fixed(EXPONENT_BITS, _ONE + 63), magnitude)
    return packed(stages, normalised(stages, number, 63), may_be_tiny=False)


def add(stages: Stages, a: Timed, b: Timed) -> Timed:
    order = stages.add(_compare, (a, b), (0, 0))
    large, small = (fields(stages, stages.picked(order[0], *pair)) for pair in ((b, a), (a, b)))
    flags, exponent, distance, subtracts = stages.add(
        _align, (*large[:2], *small[:2], order[1]), (FLAG_BITS, EXPONENT_BITS, 5, 0)
    )
    aligned = shifted_right(stages, stages.one(_extend, [small.mantissa], _ALIGNED_BITS), distance)
    total = stages.one(_sum, (large.mantissa, aligned, subtracts), _ALIGNED_BITS + 1)
    return packed(stages, normalised(stages, Number(flags, exponent, total), _ALIGNED_BITS))


def multiply(stages: Stages, a: Timed, b: Timed) -> Timed:
    """With four multipliers of 12 bits, which have registers to themselves on both sides."""
    x, y = unpacked(stages, a), unpacked(stages, b)
    flags, exponent = stages.add(_product_head, (*x[:2], *y[:2]), (FLAG_BITS, EXPONENT_BITS))
    operands = stages.held(x.mantissa), stages.held(y.mantissa)
    pieces = [stages.held(piece) for piece in stages.add(_multiply_halves, operands, [24] * 4)]
    product = stages.one(_join_products, stages.add(_add_products, pieces, (48, 25)), 48)
    return packed(stages, normalised(stages, Number(flags, exponent, product), 1))


def divide(stages: Stages, a: Timed, b: Timed) -> Timed:
    """By long division, a bit in each stage."""
    x, y = unpacked(stages, a), unpacked(stages, b)
    flags, exponent = stages.add(_quotient_head, (*x[:2], *y[:2]), (FLAG_BITS, EXPONENT_BITS))
    rest, quotient = stages.one(register, [x.mantissa], 25), stages.fixed(1)
    for known in range(1, ROUNDED_BITS + 1):
        rest, quotient = stages.add(_divide_step, (rest, y.mantissa, quotient), (25, known))
    mantissa = stages.one(_with_remainder, (quotient, rest), ROUNDED_BITS + 1)
    return packed(stages, normalised(stages, Number(flags, exponent, mantissa), 1))


def square_root(stages: Stages, a: Timed) -> Timed:
    """Digit by digit, a bit in each stage."""
    widths = FLAG_BITS, EXPONENT_BITS, ROUNDED_BITS
    flags, exponent, radicand = stages.add(_root_head, unpacked(stages, a), widths)
    rest, root = stages.fixed(1), stages.fixed(1)
    for known in range(1, ROUNDED_BITS):
        radicand, rest, root = stages.add(
            _root_step, (radicand, rest, root), (ROUNDED_BITS, known + 1, known)
        )
    mantissa = stages.one(_with_remainder, (root, rest), ROUNDED_BITS)
    return packed(stages, Number(flags, exponent, mantissa), may_be_tiny=False)


@block
def _absolute(clk: Wire, x: Wire, flags: Wire, magnitude: Wire) -> Logic:
    @always(clk.posedge)
    def absolute() -> None:
        inverted = intbv(0)[64:]
        inverted[:] = ~x
        flags.next = concat(intbv(0)[FLAG_BITS - 1 :], x[63])
        if x[63]:
            magnitude.next = inverted + 1
        else:
            magnitude.next = x

    return absolute


@block
def _compare(clk: Wire, a: Wire, b: Wire, is_smaller: Wire, is_as_large: Wire) -> Logic:
    @always(clk.posedge)
    def compare() -> None:
        is_smaller.next = a[31:] < b[31:]
        is_as_large.next = a[31:] == b[31:]

    return compare


@block
def _align(
    clk: Wire,
    large: Wire,
    large_exponent: Wire,
    small: Wire,
    small_exponent: Wire,
    are_as_large: Wire,
    flags: Wire,
    exponent: Wire,
    distance: Wire,
    subtracts: Wire,
) -> Logic:
    """A NaN is larger than all else. The sum has a bit more than the larger operand."""

    @always(clk.posedge)
    def align() -> None:
        apart = intbv(0)[8:]
        differ = large[SIGN] != small[SIGN]
        apart[:] = large_exponent[8:] - small_exponent[8:]
        flags.next = large
        if differ and are_as_large:
            flags.next[SIGN] = False
            flags.next[NAN] = large[NAN] or large[INFINITE]
        exponent.next = large_exponent + 1
        subtracts.next = differ
        if apart[8:5] != 0:
            distance.next = 31
        else:
            distance.next = apart[5:]

    return align


@block
def _extend(clk: Wire, mantissa: Wire, extended: Wire) -> Logic:
    @always(clk.posedge)
    def extend() -> None:
        extended.next = concat(mantissa, intbv(0)[3:])

    return extend


@block
def _sum(clk: Wire, large: Wire, small: Wire, subtracts: Wire, total: Wire) -> Logic:
    """The bit below both operands carries in the one that completes a negation."""

    @always(clk.posedge)
    def add_up() -> None:
        first = intbv(0)[_ALIGNED_BITS + 2 :]
        second = intbv(0)[_ALIGNED_BITS + 2 :]
        both = intbv(0)[_ALIGNED_BITS + 3 :]
        first[:] = concat(False, large, intbv(1)[4:])
        second[:] = concat(False, small, False)
        if subtracts:
            second[:] = ~second
        both[:] = first + second
        total.next = both[_ALIGNED_BITS + 2 : 1]

    return add_up


@block
def _product_head(
    clk: Wire, a: Wire, a_exponent: Wire, b: Wire, b_exponent: Wire, flags: Wire, exponent: Wire
) -> Logic:
    @always(clk.posedge)
    def combine() -> None:
        flags.next[SIGN] = a[SIGN] != b[SIGN]
        flags.next[ZERO] = False
        flags.next[INFINITE] = a[INFINITE] or b[INFINITE]
        flags.next[NAN] = (
            a[NAN] or b[NAN] or ((a[INFINITE] or b[INFINITE]) and (a[ZERO] or b[ZERO]))
        )
        exponent.next = a_exponent + b_exponent - (_ONE - 1)

    return combine


@block
def _multiply_halves(
    clk: Wire, a: Wire, b: Wire, low: Wire, across: Wire, back: Wire, high: Wire
) -> Logic:
    @always(clk.posedge)
    def multiply_halves() -> None:
        low.next = a[12:] * b[12:]
        across.next = a[12:] * b[24:12]
        back.next = a[24:12] * b[12:]
        high.next = a[24:12] * b[24:12]

    return multiply_halves


@block
def _add_products(
    clk: Wire, low: Wire, across: Wire, back: Wire, high: Wire, outer: Wire, middle: Wire
) -> Logic:
    @always(clk.posedge)
    def add_products() -> None:
        outer.next = concat(high, low)
        middle.next = across + back

    return add_products


@block
def _join_products(clk: Wire, outer: Wire, middle: Wire, product: Wire) -> Logic:
    @always(clk.posedge)
    def join_products() -> None:
        upper = intbv(0)[36:]
        upper[:] = outer[48:12] + middle
        product.next = concat(upper, outer[12:])

    return join_products


@block
def _quotient_head(
    clk: Wire, a: Wire, a_exponent: Wire, b: Wire, b_exponent: Wire, flags: Wire, exponent: Wire
) -> Logic:
    """What is divided by infinity gets an exponent so low that it rounds to zero."""

    @always(clk.posedge)
    def combine() -> None:
        flags.next[SIGN] = a[SIGN] != b[SIGN]
        flags.next[ZERO] = False
        flags.next[INFINITE] = a[INFINITE] or b[ZERO]
        flags.next[NAN] = a[NAN] or b[NAN] or (a[INFINITE] and b[INFINITE]) or (a[ZERO] and b[ZERO])
        if b[INFINITE]:
            exponent.next = 1
        else:
            exponent.next = a_exponent + _ONE - b_exponent

    return combine


@block
def _divide_step(
    clk: Wire, rest: Wire, divisor: Wire, quotient: Wire, next_rest: Wire, next_quotient: Wire
) -> Logic:
    known = len(next_quotient)

    @always(clk.posedge)
    def try_divisor() -> None:
        left = intbv(0)[26:]
        longer = intbv(0)[ROUNDED_BITS + 1 :]
        left[:] = concat(True, rest) - divisor
        longer[:] = concat(quotient, left[25])
        next_quotient.next = longer[known:]
        if left[25]:
            next_rest.next = concat(left[24:], False)
        else:
            next_rest.next = concat(rest[24:], False)

    return try_divisor


@block
def _with_remainder(clk: Wire, digits: Wire, rest: Wire, mantissa: Wire) -> Logic:
    @always(clk.posedge)
    def note_remainder() -> None:
        sticky = rest != 0
        mantissa.next = concat(digits, sticky)

    return note_remainder


@block
def _root_head(
    clk: Wire,
    a: Wire,
    a_exponent: Wire,
    mantissa: Wire,
    flags: Wire,
    exponent: Wire,
    radicand: Wire,
) -> Logic:
    """The radicand lies from 1 to 4, so that what is left of its exponent is even."""

    @always(clk.posedge)
    def halve() -> None:
        doubled = intbv(0)[EXPONENT_BITS + 1 :]
        doubled[:] = a_exponent + _ONE
        exponent.next = doubled[EXPONENT_BITS + 1 : 1]
        flags.next = a
        if a[SIGN] and not a[ZERO]:
            flags.next[NAN] = True
        if a_exponent[0]:
            radicand.next = concat(False, mantissa, False)
        else:
            radicand.next = concat(mantissa, intbv(0)[2:])

    return halve


@block
def _root_step(
    clk: Wire,
    radicand: Wire,
    rest: Wire,
    root: Wire,
    next_radicand: Wire,
    next_rest: Wire,
    next_root: Wire,
) -> Logic:
    known, unused = len(next_root), ROUNDED_BITS - 2
    kept, brought_bits = known + 1, known + 2
    left_bits = known + 3

    @always(clk.posedge)
    def try_digit() -> None:
        brought = intbv(0)[brought_bits:]
        left = intbv(0)[left_bits:]
        longer = intbv(0)[kept:]
        brought[:] = concat(rest, radicand[ROUNDED_BITS:unused])
        left[:] = concat(True, brought) - concat(root, intbv(1)[2:])
        longer[:] = concat(root, left[brought_bits])
        next_root.next = longer[known:]
        next_radicand.next = concat(radicand[unused:], intbv(0)[2:])
        if left[brought_bits]:
            next_rest.next = left[kept:]
        else:
            next_rest.next = brought[kept:]

    return try_digit
