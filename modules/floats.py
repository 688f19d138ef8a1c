"""What the float32 operators share: taking a number apart, and rounding a result into one.

They follow IEEE 754 with ties to even, subnormal numbers included. Every NaN is the same.
"""

from typing import NamedTuple

from myhdl import always, concat, intbv

from ftrain.isa.design import log2
from ftrain.modules.timed import Stages, Timed
from ftrain.modules.wires import Logic, Wire, block

BIAS = 127
# Inside an operator, exponents have this added to their bias, so that none is negative.
OFFSET, EXPONENT_BITS = 512, 10
# The bits of a number's flags.
SIGN, ZERO, INFINITE, NAN = range(4)
FLAG_BITS = 4
# A mantissa that is ready to be rounded: 24 bits, the half below them, and whether more follows.
ROUNDED_BITS = 26
_SHIFT_BITS = 5


class Number(NamedTuple):
    """The mantissa's top bit stands for two to the power of the exponent, less its biases."""

    flags: Timed
    exponent: Timed
    mantissa: Timed


def fields(stages: Stages, x: Timed) -> Number:
    """As it is stored: a subnormal number's mantissa begins with zeros."""
    return Number(*stages.add(_split, [x], (FLAG_BITS, EXPONENT_BITS, 24)))


def unpacked(stages: Stages, x: Timed) -> Number:
    """With a mantissa that begins with a one, unless it is zero."""
    return normalised(stages, fields(stages, x), 23)


def normalised(stages: Stages, number: Number, zeros: int) -> Number:
    """Shift out the mantissa's leading zeros, of which there are at most `zeros`."""
    mantissa, bits = number.mantissa, zeros.bit_length()
    count = stages.fixed(bits)
    for position in reversed(range(bits)):
        widths = len(mantissa.wire), bits
        mantissa, count = stages.add(_shift_left, (mantissa, count), widths, 1 << position)
    exponent = stages.one(_lower, (number.exponent, count), EXPONENT_BITS)
    return Number(number.flags, exponent, mantissa)


def shifted_right(stages: Stages, mantissa: Timed, amount: Timed) -> Timed:
    """The lowest bit is sticky: it is set if any bit that was shifted out was."""
    for position in reversed(range(log2(len(mantissa.wire)))):
        mantissa = stages.one(_shift_right, (mantissa, amount), len(mantissa.wire), position)
    return mantissa


def packed(stages: Stages, number: Number, may_be_tiny: bool = True) -> Timed:
    """The nearest float32 to a normalised number, whose lowest bit may be sticky."""
    mantissa = stages.one(_shorten, [number.mantissa], ROUNDED_BITS)
    inputs = (number.flags, number.exponent, mantissa)
    flags, field, shift = stages.add(_place, inputs, (FLAG_BITS, 8, _SHIFT_BITS))
    if may_be_tiny:
        mantissa = shifted_right(stages, mantissa, shift)
    return stages.one(_assemble, (flags, stages.one(_round, (field, mantissa), 31)), 32)


@block
def _split(clk: Wire, x: Wire, flags: Wire, exponent: Wire, mantissa: Wire) -> Logic:
    @always(clk.posedge)
    def split() -> None:
        is_low = x[31:23] == 0
        is_high = x[31:23] == 255
        is_whole = x[23:] == 0
        flags.next[SIGN] = x[31]
        flags.next[ZERO] = is_low and is_whole
        flags.next[INFINITE] = is_high and is_whole
        flags.next[NAN] = is_high and not is_whole
        if is_low:
            exponent.next = OFFSET + 1
            mantissa.next = concat(False, x[23:])
        else:
            exponent.next = concat(True, False, x[31:23])
            mantissa.next = concat(True, x[23:])

    return split


@block
def _shift_left(
    clk: Wire, mantissa: Wire, count: Wire, shifted: Wire, counted: Wire, step: int
) -> Logic:
    bits, position = len(mantissa), log2(step)
    kept = bits - step

    @always(clk.posedge)
    def shift() -> None:
        shifted.next = mantissa
        counted.next = count
        if mantissa[bits:kept] == 0:
            shifted.next = concat(mantissa[kept:], intbv(0)[step:])
            counted.next[position] = True

    return shift


@block
def _lower(clk: Wire, exponent: Wire, count: Wire, lowered: Wire) -> Logic:
    @always(clk.posedge)
    def lower() -> None:
        lowered.next = exponent - count

    return lower


@block
def _shift_right(clk: Wire, mantissa: Wire, amount: Wire, shifted: Wire, position: int) -> Logic:
    bits, step = len(mantissa), 1 << position
    lost = step + 1

    @always(clk.posedge)
    def shift() -> None:
        sticky = mantissa[lost:] != 0
        if amount[position]:
            shifted.next = concat(intbv(0)[step:], mantissa[bits:lost], sticky)
        else:
            shifted.next = mantissa

    return shift


@block
def _shorten(clk: Wire, mantissa: Wire, short: Wire) -> Logic:
    bits = len(mantissa)
    lost = bits - ROUNDED_BITS + 1

    @always(clk.posedge)
    def shorten() -> None:
        sticky = mantissa[lost:] != 0
        short.next = concat(mantissa[bits:lost], sticky)

    return shorten


@block
def _place(
    clk: Wire, flags: Wire, exponent: Wire, mantissa: Wire, placed: Wire, field: Wire, shift: Wire
) -> Logic:
    """`field` is the stored exponent less one, as the mantissa's leading one is added to it."""
    top, furthest = ROUNDED_BITS - 1, (1 << _SHIFT_BITS) - 1

    @always(clk.posedge)
    def place() -> None:
        placed.next = flags
        field.next = 0
        shift.next = 0
        if exponent <= OFFSET - furthest:
            shift.next = furthest
        elif exponent <= OFFSET:
            shift.next = OFFSET + 1 - exponent
        elif mantissa[top]:
            field.next = exponent - (OFFSET + 1)
        if mantissa[top] and exponent >= OFFSET + 255:
            placed.next[INFINITE] = True

    return place


@block
def _round(clk: Wire, field: Wire, mantissa: Wire, magnitude: Wire) -> Logic:
    """A carry runs on into the exponent, and from the largest number to infinity."""

    @always(clk.posedge)
    def round_to_even() -> None:
        addend = intbv(0)[31:]
        up = mantissa[1] and (mantissa[0] or mantissa[2])
        addend[:] = concat(field, intbv(0)[22:], up)
        magnitude.next = addend + mantissa[ROUNDED_BITS:2]

    return round_to_even


@block
def _assemble(clk: Wire, flags: Wire, magnitude: Wire, x: Wire) -> Logic:
    @always(clk.posedge)
    def assemble() -> None:
        if flags[NAN]:
            x.next = concat(intbv(0x1FF)[10:], intbv(0)[22:])
        elif flags[INFINITE]:
            x.next = concat(flags[SIGN], intbv(255)[8:], intbv(0)[23:])
        else:
            x.next = concat(flags[SIGN], magnitude)

    return assemble
