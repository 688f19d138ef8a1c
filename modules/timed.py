"""Pipelines that align themselves: each value knows its cycle, and waits for the others."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from myhdl import always, always_comb, concat

from ftrain.isa.design import log2
from ftrain.modules.memories import RAM_LATENCY, ram
from ftrain.modules.wires import Logic, Parts, Wire, block, flag, like, unsigned

# A longer wait than this takes a RAM, unless the value is a single bit.
_MOST_REGISTERS = 6


class Timed(NamedTuple):
    """`wire` has the value at `cycle`, counted from the pipeline's start; or always, if None."""

    wire: Wire
    cycle: int | None = None

    def later(self, cycles: int) -> "Timed":
        """What the same wire carries so many cycles on."""
        assert self.cycle is not None
        return Timed(self.wire, self.cycle + cycles)


def last_cycle(*values: Timed) -> int:
    return max(value.cycle or 0 for value in values)


class Stages(Parts):
    """The instances of a pipeline that never stalls."""

    def __init__(self, clk: Wire) -> None:
        super().__init__(clk)
        self._taps: dict[int, dict[int, Wire]] = {}

    def at(self, value: Timed, cycle: int) -> Wire:
        """The wire that has `value` at that later cycle."""
        if value.cycle is None:
            return value.wire
        wait, taps = cycle - value.cycle, self._taps.setdefault(id(value.wire), {0: value.wire})
        nearest = max(tap for tap in taps if tap <= wait)
        if nearest < wait:
            line = ring if wait - nearest > _MOST_REGISTERS and len(value.wire) > 1 else shifter
            taps[wait] = like(value.wire)
            self.append(line(self.clk, taps[nearest], taps[wait], wait - nearest))
        return taps[wait]

    def add(
        self, stage: Callable[..., Logic], inputs: Sequence[Timed], bits: Sequence[int], *fixed: int
    ) -> list[Timed]:
        """Add `stage(clk, *inputs, *outputs, *fixed)`, which takes a cycle.

        Its outputs have these `bits`; 0 stands for a flag.
        """
        cycle, outputs = last_cycle(*inputs), [unsigned(n) if n else flag() for n in bits]
        self.append(stage(self.clk, *(self.at(value, cycle) for value in inputs), *outputs, *fixed))
        return [Timed(wire, cycle + 1) for wire in outputs]

    def one(
        self, stage: Callable[..., Logic], inputs: Sequence[Timed], bits: int, *fixed: int
    ) -> Timed:
        """As `add`, for a stage with one output."""
        return self.add(stage, inputs, [bits], *fixed)[0]

    def held(self, value: Timed, cycles: int = 1) -> Timed:
        """The value after that many more registers."""
        cycle = last_cycle(value) + cycles
        return Timed(self.at(value, cycle), cycle)

    def fixed(self, bits: int, value: int = 0) -> Timed:
        return Timed(self.constant(unsigned(bits), value))

    def picked(self, condition: Timed, if_set: Timed, otherwise: Timed) -> Timed:
        return self.one(_pick, (condition, if_set, otherwise), len(if_set.wire))


@block
def _pick(clk: Wire, condition: Wire, if_set: Wire, otherwise: Wire, q: Wire) -> Logic:
    @always(clk.posedge)
    def pick() -> None:
        if condition:
            q.next = if_set
        else:
            q.next = otherwise

    return pick


@block
def shifter(clk: Wire, d: Wire, q: Wire, cycles: int) -> Logic:
    """`q` follows `d` by `cycles`, through registers."""
    parts = Parts(clk)
    bits = len(d) * (cycles - 1)
    if not bits:

        @always(clk.posedge)
        def follow() -> None:
            q.next = d

        return follow
    line, whole = unsigned(bits), unsigned(bits + len(d))
    oldest = parts.field(whole, bits, like(q))

    @always_comb
    def gather() -> None:
        whole.next = concat(line, d)

    @always(clk.posedge)
    def advance() -> None:
        line.next = whole[bits:]
        q.next = oldest

    return list(parts), gather, advance


@block
def ring(clk: Wire, d: Wire, q: Wire, cycles: int) -> Logic:
    """`q` follows `d` by `cycles`, through a RAM."""
    parts = Parts(clk)
    bits, lead = log2(cycles), cycles - RAM_LATENCY + 1
    write_at, read_at = unsigned(bits), unsigned(bits)
    parts.append(ram(clk, parts.constant(flag(), True), write_at, d, read_at, q))

    @always(clk.posedge)
    def turn() -> None:
        read_at.next = read_at + 1
        write_at.next = read_at + lead

    return list(parts), turn
