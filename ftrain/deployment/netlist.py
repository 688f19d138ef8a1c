"""Cells on a fixed timetable, and the builder that puts registers between them.

Cycle 0 is the one in which a sample is taken. The timetable repeats every `interval` cycles, and
the *phase* is the cycle modulo the interval. `ftrain.modules.pipeline_cells` has the hardware.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ftrain.isa.netlist import LANE_BITS, Cell, Netlist

# The logic that fits between two registers, in adders. A multiplier or a ROM takes all of it.
DEPTH = 2


class Value(NamedTuple):
    """A cell's output: when it is right, and the range that it then lies in."""

    cycle: int
    depth: int  # of the logic since the last register
    cell: int
    low: int
    high: int
    held: bool = True  # it stays for a whole interval, rather than for one cycle


class Term(NamedTuple):
    """`sign * value * 2**places`."""

    value: Value
    places: int = 0
    sign: int = 1


class Builder:
    """Asking for the same cell twice gives one cell, and a value with one outcome is a constant."""

    def __init__(self, interval: int) -> None:
        self.interval = interval
        self.owner = ""  # whom new cells are counted for
        self._cells: dict[Cell, int] = {}
        self._owners: list[str] = []

    def input(self, lane: int, limit: int) -> Value:
        reach = 1 << LANE_BITS - 1
        port = self._value("input", (), (lane,), -reach, reach - 1, 0, held=False)
        return self.hold(self.clamp(port, -limit, limit))

    def constant(self, number: int) -> Value:
        cell = self._cell("constant", (), (number,), _bits(number, number))
        return Value(0, 0, cell, number, number)

    def at(self, value: Value, cycle: int) -> Value:
        """The value, delayed. One that is held crosses a whole interval in a single register."""
        while value.cycle < cycle and value.low < value.high:
            stride = min(cycle - value.cycle, self.interval if value.held else 1)
            if stride > 1:
                value = self.hold(value, stride - 1)
            else:
                cell = self._cell("register", (value.cell,), (), _bits(value.low, value.high))
                value = value._replace(cycle=value.cycle + 1, depth=0, cell=cell)
        return value

    def hold(self, value: Value, later: int = 0) -> Value:
        """What the cell shows `later` cycles after `value.cycle`, kept for an interval."""
        cycle = value.cycle + later
        if self.interval == 1:
            return self.at(value, cycle + 1)._replace(held=True)
        inputs = (self._is_phase_of(cycle), value.cell)
        return self._value("hold", inputs, (), value.low, value.high, cycle + 1)

    def total(self, terms: Iterable[Term]) -> Term:
        """A tree that always adds the two terms that are ready first."""
        waiting = [(_readiness(term), term) for term in terms]
        heapq.heapify(waiting)
        while len(waiting) > 1:
            term = self.add(heapq.heappop(waiting)[1], heapq.heappop(waiting)[1])
            heapq.heappush(waiting, (_readiness(term), term))
        return waiting[0][1]

    def add(self, first: Term, second: Term) -> Term:
        if first.sign < second.sign:
            first, second = second, first
        places = min(first.places, second.places)
        a, b = self._aligned(1, first.value, second.value)
        a, b = self._shift_up(a, first.places - places), self._shift_up(b, second.places - places)
        if first.sign == second.sign:
            result = self._logic("add", (a, b), (), a.low + b.low, a.high + b.high, 1)
        else:
            result = self._logic("subtract", (a, b), (), a.low - b.high, a.high - b.low, 1)
        return Term(result, places, first.sign)

    def multiply(self, a: Value, b: Value) -> Value:
        corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        operands = self._aligned(DEPTH, a, b)
        return self._logic("multiply", operands, (), min(corners), max(corners), DEPTH)

    def rounded_sum(self, terms: Sequence[Term], bias: int, places: int) -> Value:
        """`(sum of terms + bias) / 2**places` to the nearest integer, ties to even."""
        offset = bias + (1 << places >> 1)
        if offset or len(terms) != 1 or terms[0][1:] != (0, 1):
            terms = [*terms, Term(self.constant(offset))]
        value = self.total(terms).value  # the constant leaves it unshifted and positive
        if not places:
            return value
        low, high = value.low >> places, value.high >> places
        if value.low == value.high:
            return self.constant(low if value.low % (1 << places) else low & -2)
        (value,) = self._aligned(1, value)  # its one gate shares the depth of the clamp after it
        return self._logic("shift_down", (value,), (places,), low & -2, high, 0)

    def clamp(self, value: Value, low: int, high: int) -> Value:
        if low <= value.low and value.high <= high:
            return value
        low, high = (min(max(end, low), high) for end in (value.low, value.high))
        return self._logic("clamp", self._aligned(1, value), (low, high), low, high, 1)

    def look_up(self, index: Value, words: Sequence[int], kind: str = "table") -> Value:
        """`words` are those of the indices from `index.low` to `index.high`."""
        size = 1 << (len(words) - 1).bit_length()
        by_low_bits = [words[min((n - index.low) % size, len(words) - 1)] for n in range(size)]
        (index,) = self._aligned(1, index)
        reach = min(words), max(words)
        return self._value(
            kind, (index.cell,), by_low_bits, *reach, index.cycle + 1, DEPTH, index.held
        )

    def sequence(self, numbers: Sequence[int], cycle: int) -> Value:
        """The numbers in turn from `cycle` on, which is 2 or later."""
        padded = [*numbers, *[numbers[-1]] * (self.interval - len(numbers))]
        by_phase = [padded[(phase + 2 - cycle) % self.interval] for phase in range(self.interval)]
        phase = Value(cycle - 2, 0, self._phase(), 0, self.interval - 1, held=False)
        return self.at(self.look_up(phase, by_phase, "sequence"), cycle)

    def in_turn(self, values: Sequence[Value], cycle: int) -> Value:
        """The values one after another from `cycle` on, round and round. None is ready later."""
        load = cycle - 1
        cells = [
            self.at(v, load).cell if load - v.cycle >= self.interval else v.cell for v in values
        ]
        reach = min(value.low for value in values), max(value.high for value in values)
        return self._value("ring", (self._is_phase_of(load), *cells), (), *reach, cycle, held=False)

    def sums_of(self, count: int, stream: Value) -> Value:
        """The first `count` values of a stream added up; each later sum comes `count` cycles on."""
        if stream.low == stream.high:
            return self.constant(count * stream.low)
        if count == 1:
            return stream
        (stream,) = self._aligned(1, stream)
        restarts = [int(step % count == 0) for step in range(self.interval)]
        inputs = (self.sequence(restarts, stream.cycle).cell, stream.cell)
        reach = min(count * stream.low, stream.low), max(count * stream.high, stream.high)
        return self._value("accumulate", inputs, (), *reach, stream.cycle + count, held=False)

    def finish(
        self, input_count: int, outputs: Sequence[Value]
    ) -> tuple[Netlist, dict[str, Counter[str]]]:
        """The cells that the outputs need, and how many of each kind each owner has."""
        cycles = max(1, *(value.cycle for value in outputs))
        ends = [self.at(value, cycles).cell for value in outputs]
        needed = set(ends)
        for cell, number in reversed(self._cells.items()):
            if number in needed:
                needed.update(cell.inputs)
        cells: list[Cell] = []
        places: dict[int, int] = {}
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for cell, number in self._cells.items():
            if number in needed:
                places[number] = len(cells)
                cells.append(cell._replace(inputs=tuple(places[n] for n in cell.inputs)))
                counts[self._owners[number]][cell.kind] += 1
        return Netlist(cells, input_count, [places[n] for n in ends], self.interval, cycles), counts

    def _shift_up(self, value: Value, places: int) -> Value:
        if not places:
            return value
        return self._logic(
            "shift_up", (value,), (places,), value.low << places, value.high << places, 0
        )

    def _aligned(self, depth: int, *values: Value) -> list[Value]:
        """The values in the first cycle that has room for `depth` more logic after them all."""
        cycle = max(value.cycle + (value.depth + depth > DEPTH) for value in values)
        return [self.at(value, cycle) for value in values]

    def _logic(
        self,
        kind: str,
        operands: Sequence[Value],
        constants: Sequence[int],
        low: int,
        high: int,
        depth: int,
    ) -> Value:
        cycle, before = max(operand[:2] for operand in operands)
        cells, held = [operand.cell for operand in operands], all(o.held for o in operands)
        return self._value(kind, cells, constants, low, high, cycle, before + depth, held)

    def _value(
        self,
        kind: str,
        inputs: Sequence[int],
        constants: Sequence[int],
        low: int,
        high: int,
        cycle: int,
        depth: int = 0,
        held: bool = True,
    ) -> Value:
        if low == high:
            return self.constant(low)
        cell = self._cell(kind, inputs, constants, _bits(low, high))
        return Value(cycle, depth, cell, low, high, held)

    def _phase(self) -> int:
        return self._cell("phase", (), (), 0)

    def _is_phase_of(self, cycle: int) -> int:
        return self._cell("equals", (self._phase(),), (cycle % self.interval,), 0)

    def _cell(self, kind: str, inputs: Sequence[int], constants: Sequence[int], bits: int) -> int:
        cell = Cell(kind, tuple(inputs), tuple(constants), bits)
        if cell not in self._cells:
            self._cells[cell] = len(self._owners)
            self._owners.append(self.owner)
        return self._cells[cell]


def _readiness(term: Term) -> tuple[int, int]:
    """Among equals, terms of like weight meet, which keeps their adder narrow."""
    return term.value.cycle * DEPTH + term.value.depth, term.places


def _bits(low: int, high: int) -> int:
    """Signed, and at least two: HDL has another type for a single bit."""
    return max(high, ~low, 1).bit_length() + 1
