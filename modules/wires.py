"""Signals, and the smallest blocks: delays, selectors and constants."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import myhdl
from myhdl import ConcatSignal, Signal, always, always_comb, intbv, modbv

# MyHDL has no type stubs.
Wire = Any
Logic = Any


def block(function: Callable[..., Logic]) -> Callable[..., Logic]:
    """MyHDL's `block`, which plain helper functions may instantiate too."""
    function.__name__ = function.__name__.lstrip("_")  # VHDL names cannot start with one
    make = myhdl.block(function)

    @wraps(function)
    def instantiate(*arguments: Any, **options: Any) -> Logic:
        instance = make(*arguments, **options)
        instance.modctxt = True
        return instance

    return instantiate


def flag() -> Wire:
    return Signal(False)


def unsigned(bits: int) -> Wire:
    """It wraps, as addresses and bit patterns do."""
    return Signal(modbv(0)[max(bits, 1) :])


def signed(bits: int) -> Wire:
    return Signal(intbv(0, min=-(1 << bits - 1), max=1 << bits - 1))


def like(wire: Wire) -> Wire:
    if isinstance(wire.val, bool):
        return flag()
    return signed(len(wire)) if wire.min < 0 else unsigned(len(wire))


def split(wire: Wire, bits: int) -> list[Wire]:
    """Views of an unsigned wire, lowest first. A view cannot be sliced again."""
    return [wire(low + bits, low) for low in range(0, len(wire), bits)]


def join(wires: Sequence[Wire]) -> Wire:
    """The first is the lowest."""
    return ConcatSignal(*reversed(wires)) if len(wires) > 1 else wires[0]


class Bundle:
    """Wires that travel together."""

    def __init__(self, **wires: Wire) -> None:
        self.__dict__.update(wires)

    def __getattr__(self, name: str) -> Wire:
        raise AttributeError(name)


class Parts(list):
    """A block's instances, with shorthands that add one and return its output."""

    def __init__(self, clk: Wire) -> None:
        super().__init__()
        self.clk = clk

    def delayed(self, source: Wire, cycles: int = 1) -> Wire:
        for _ in range(cycles):
            later = like(source)
            self.append(register(self.clk, source, later))
            source = later
        return source

    def delayed_bundle(self, bundle: Bundle, cycles: int = 1) -> Bundle:
        return Bundle(**{name: self.delayed(wire, cycles) for name, wire in vars(bundle).items()})

    def constant(self, wire: Wire, value: int = 0) -> Wire:
        self.append(constant(self.clk, wire, value))
        return wire

    def chosen(self, options: Sequence[Wire], index: Wire) -> Wire:
        """`options[index]`, in the same cycle."""
        position = 0
        while len(options) > 1:
            merged = [like(option) for option in options[1::2]]
            for low, high, out in zip(options[::2], options[1::2], merged, strict=False):
                self.append(either(low, high, index, position, out))
            options = [*merged, *options[2 * len(merged) :]]
            position += 1
        return options[0]

    def field(self, source: Wire, low: int, out: Wire) -> Wire:
        """As many bits of `source` as `out` has, in the same cycle."""
        self.append(bit_field(source, low, out))
        return out


@block
def register(clk: Wire, d: Wire, q: Wire) -> Logic:
    @always(clk.posedge)
    def tick() -> None:
        q.next = d

    return tick


@block
def enabled_register(clk: Wire, enable: Wire, d: Wire, q: Wire) -> Logic:
    @always(clk.posedge)
    def tick() -> None:
        if enable:
            q.next = d

    return tick


@block
def constant(clk: Wire, q: Wire, value: int) -> Logic:
    @always(clk.posedge)
    def tick() -> None:
        q.next = value

    return tick


@block
def either(low: Wire, high: Wire, index: Wire, position: int, picked: Wire) -> Logic:
    @always_comb
    def pick() -> None:
        if index[position]:
            picked.next = high
        else:
            picked.next = low

    return pick


@block
def any_of(first: Wire, second: Wire, both: Wire) -> Logic:
    @always_comb
    def merge() -> None:
        both.next = first | second

    return merge


@block
def bit_field(source: Wire, low: int, piece: Wire) -> Logic:
    high = low + len(piece)

    if isinstance(piece.val, bool):

        @always_comb
        def cut() -> None:
            piece.next = source[low]

    else:

        @always_comb
        def cut() -> None:
            piece.next = source[high:low]

    return cut
