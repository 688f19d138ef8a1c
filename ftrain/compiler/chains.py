"""Descriptors for a *chain*: element-wise specs that follow each other, and perhaps a loop nest.

A tile passes through every stage before the next begins, and results stay in the input buffer, in
*slots*. The operands of later stages load while the loop nest, the chain's *head*, is at work.
"""

import itertools
import math
import operator
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ftrain.compiler.buffers import Box, Planes, load_box
from ftrain.compiler.descriptors import Compute, Loop, Schedule, Store
from ftrain.compiler.geometry import cut
from ftrain.compiler.loop_nests import LoopNest, Tile, walk_loop_nest
from ftrain.isa import formats
from ftrain.isa.design import BANKS, Design
from ftrain.numbers import ceil_div

# How many loads bring an operand while the head is at work, if its tile has as many pieces.
_SHARES = 4


class Link(NamedTuple):
    """One stage. *Values* are numbered: the chain's operands, then each stage's result."""

    inputs: tuple[int, ...]  # the two values that it multiplies or adds; none for the head
    out: Planes | None  # None where its result stays on chip
    row: int | None = None  # of the chain's factors, if it adds


@dataclass(frozen=True, kw_only=True)
class Chain:
    """All its values are flat, and have `size` words for each sample."""

    size: int
    operands: tuple[Planes, ...]
    links: tuple[Link, ...]
    head: tuple[LoopNest, ...] = ()  # which together make the first stage's result
    factors: int = 0  # their address

    @property
    def factor_rows(self) -> int:
        return sum(link.row is not None for link in self.links)

    @cached_property
    def uses(self) -> dict[int, list[int]]:
        """For each value that is read, the stages that do so. Operands come in that order."""
        found: dict[int, list[int]] = {}
        for stage, link in enumerate(self.links):
            for value in link.inputs:
                found.setdefault(value, []).append(stage)
        return found

    def result(self, stage: int) -> int:
        return len(self.operands) + stage

    def keeps(self, stage: int) -> bool:
        return self.result(stage) in self.uses

    def least_slots(self) -> list[int]:
        """What each stage needs, if operands come just in time. A result may replace an input."""
        needs = [0] * len(self.links)
        for value, stages in self.uses.items():
            maker = value - len(self.operands)
            for stage in range(stages[0] if maker < 0 else maker + 1, stages[-1] + 1):
                needs[stage] += 1
        for stage, link in enumerate(self.links):
            replaces = any(self.uses[value][-1] == stage for value in link.inputs)
            needs[stage] += self.keeps(stage) and not replaces
        return needs

    def arrivals(self, slots: int) -> list[list[int]]:
        """For each stage, the operands that load before it: each as early as there is a slot.

        Those that come together are grouped by table, as the core holds one at a time.
        """
        needs, earliest = self.least_slots(), 0
        found: list[list[int]] = [[] for _ in self.links]
        for operand in (value for value in self.uses if value < len(self.operands)):
            stage = self.uses[operand][0]
            while stage > earliest and needs[stage - 1] < slots:
                stage -= 1
                needs[stage] += 1
            found[earliest := stage].append(operand)
        tables = list(
            dict.fromkeys(self.operands[operand].table for own in found for operand in own)
        )
        return [sorted(own, key=lambda n: tables.index(self.operands[n].table)) for own in found]


class ChainTile(NamedTuple):
    """How a chain shares out the input buffer. The slots lie at its end."""

    vectors: int  # in a slot
    slots: int
    head: tuple[tuple[LoopNest, Tile], ...] = ()  # confined to the rest


class _Piece(NamedTuple):
    """Values of one block, in the order in which the head makes them. All is in beats."""

    block: int
    offset: int
    run: int
    loops: tuple[Loop, ...] = ()

    @property
    def beats(self) -> int:
        return self.run * math.prod(count for count, _ in self.loops)


def schedule_chain(
    schedule: Schedule, chain: Chain, tile: ChainTile, blocks: int, design: Design
) -> None:
    """Add the descriptors that compute `chain` for `blocks` blocks of the batch."""
    writer = _Writer(schedule, chain, tile, blocks, design)
    if chain.head:
        writer.follow_head()
    else:
        even = ceil_div(chain.size, ceil_div(chain.size, tile.vectors))
        pieces = [
            _Piece(block, part.start * design.slices, len(part) * design.slices)
            for block, part in itertools.product(range(blocks), cut(chain.size, even))
        ]
        groups = _packed(pieces, tile.vectors * design.slices)
        for group in groups:
            writer.run_links(pieces[group.start : group.stop], 0, last=group is groups[-1])
    writer.switch(0, reports=True)


def _packed(pieces: Sequence[_Piece | None], most: int) -> list[range]:
    """Runs of pieces that fill a slot. None is a sum that goes on, and stays with its end."""
    edges, used, ended = [0], 0, 0
    for index, piece in enumerate(pieces, 1):
        if piece:
            if used + piece.beats > most:
                edges.append(ended)
                used = 0
            used, ended = used + piece.beats, index
    return list(itertools.starmap(range, itertools.pairwise([*edges, len(pieces)])))


def _joined(pieces: Sequence[_Piece]) -> list[_Piece]:
    """The same values, with neighbouring runs as one."""
    found = [pieces[0]]
    for piece in pieces[1:]:
        block, offset, run, loops = found[-1]
        if (block, offset + run) == piece[:2] and not (loops or piece.loops):
            found[-1] = _Piece(block, offset, run + piece.run)
        else:
            found.append(piece)
    return found


class _Writer:
    """Writes the descriptors of one tile after another, and tracks what the slots hold."""

    def __init__(
        self, schedule: Schedule, chain: Chain, tile: ChainTile, blocks: int, design: Design
    ) -> None:
        self.schedule, self.chain, self.tile = schedule, chain, tile
        self.blocks, self.design = blocks, design
        self.arrivals, self.stage = chain.arrivals(tile.slots), 0
        first = design.vectors - tile.slots * tile.vectors
        # Each free slot with the computes that must end before it is, the longest free first.
        self.free = deque((place, 0) for place in range(first, design.vectors, tile.vectors))
        self.places: dict[int, int] = {}
        self.loaded: dict[int, int] = {}  # how many loads bring each operand
        self.first_row = design.weight_rows - chain.factor_rows
        if beats := chain.factor_rows * design.row_beats:
            schedule.load(formats.WEIGHTS, chain.factors, self.first_row * design.row_beats, beats)

    def follow_head(self) -> None:
        """Run the head, a slotful of results at a time, and after each the other stages."""
        schedule, out = self.schedule, self.chain.links[0].out
        # A dry run shows what each tile will make, so that its operands can load meanwhile.
        made = [store and self._piece(store) for _, store in self._walk_head(Schedule())]
        walk, needed = self._walk_head(schedule), 0
        waiting: list[_Piece] = []
        for group in _packed(made, self.tile.vectors * self.design.slices):
            pieces = [piece for piece in made[group.start : group.stop] if piece]
            # They come in shares, so that the head's own loads never wait long.
            shares = cut(len(pieces), ceil_div(len(pieces), _SHARES))
            early = list(itertools.product(self.arrivals[0], shares))
            for turn, index in enumerate(group):
                before = len(schedule.loads)
                compute, _ = next(walk)
                needed = len(schedule.loads) if len(schedule.loads) > before else needed
                if not turn:
                    # The head's first loads are under way while the last tile is finished.
                    if waiting:
                        self.run_links(waiting, 1, last=False)
                    self.switch(0)
                schedule.compute(compute, needed)
                if out and (piece := made[index]):
                    self._store(out, piece)
                start, stop = (ceil_div(n * len(early), len(group)) for n in (turn, turn + 1))
                for operand, part in early[start:stop]:
                    self._load(operand, pieces, part)
            waiting = pieces
        self.run_links(waiting, 1, last=True)

    def run_links(self, pieces: Sequence[_Piece], first: int, last: bool) -> None:
        """Take a tile through the stages from `first` on. After the `last`, each one reports."""
        chain, schedule = self.chain, self.schedule
        for stage, link in list(enumerate(chain.links))[first:]:
            for operand in self.arrivals[stage]:
                self._load(operand, pieces, range(len(pieces)))
            computes = list(self._computes(link, pieces))
            needed = max(self.loaded.get(value, 0) for value in link.inputs)
            for value in dict.fromkeys(link.inputs):
                if chain.uses[value][-1] == stage:
                    after = len(schedule.computes) + 1 + len(computes)
                    self.free.append((self.places.pop(value), after))
            self.switch(stage, reports=last and stage > 0)
            for compute in computes:
                schedule.compute(compute, needed)
            for piece in _joined(pieces) if link.out else ():
                assert link.out
                self._store(link.out, piece)

    def switch(self, stage: int, reports: bool = False) -> None:
        """Go on to `stage`. If it `reports`, the one that ends does, unless that is the first."""
        place, reports = 0, reports and self.stage > 0
        if self.chain.keeps(stage) and not (reports and not stage):
            # The slot that came free last, as loads can use the others sooner.
            place = self.places[self.chain.result(stage)] = self.free.pop()[0]
        beats = formats.REPORT_BEATS * reports
        switch = Compute(vector=place, held=stage, beats=beats, report=reports, switch=True)
        self.schedule.compute(switch, 0)
        if reports:
            self.schedule.store_report(self.stage)
        self.stage = stage

    def _walk_head(self, schedule: Schedule) -> Iterator[tuple[Compute, Store | None]]:
        for nest, tile in self.tile.head:
            yield from walk_loop_nest(schedule, nest, tile, self.blocks, self.design)

    def _piece(self, store: Store) -> _Piece:
        out = self.chain.head[0].outputs[0]
        return _Piece(*divmod(store.address - out.address, out.block), store.run, store.loops)

    def _computes(self, link: Link, pieces: Sequence[_Piece]) -> Iterator[Compute]:
        """One for the batch's last block, and one for the others."""
        first, second = (self.places[value] for value in link.inputs)
        slices, start, once = self.design.slices, 0, (1, 0, 0, 0)
        terms = once if link.row is None else (2, second - first, 1, 0)
        for tail, group in itertools.groupby(pieces, lambda piece: piece.block == self.blocks - 1):
            count = sum(piece.beats for piece in group) // slices
            yield Compute(
                vector=first + start,
                weight=BANKS * (self.first_row + (link.row or 0)),
                held=second + start,
                loops=(terms, once, once, (count, 1, 0, 1)),
                beats=slices,
                gap=slices,
                tail=tail,
            )
            start += count

    def _load(self, operand: int, pieces: Sequence[_Piece], share: range) -> None:
        """Load some of a tile's pieces of `operand`. The first takes a slot."""
        schedule, planes, slices = self.schedule, self.chain.operands[operand], self.design.slices
        schedule.prepare(planes.table, planes.settings)
        if not share.start:
            self.places[operand], after = self.free.popleft()
            schedule.wait(after)
        place = self.places[operand] + sum(piece.beats for piece in pieces[: share.start]) // slices
        for piece in _joined(pieces[share.start : share.stop]):
            if planes.order is None:
                counts = (count for count, _ in piece.loops)
                sizes = itertools.accumulate(counts, operator.mul, initial=piece.run)
                loops = ((*loop, size) for loop, size in zip(piece.loops, sizes, strict=False))
                address = planes.at(piece.block) + piece.offset
                schedule.load(planes.target, address, place * slices, piece.run, *loops)
            else:
                offsets = piece.offset + np.arange(0, piece.run, slices)
                for count, stride in piece.loops:
                    offsets = (np.arange(count)[:, None] * stride + offsets).ravel()
                box = Box(piece.block, range(len(offsets)), range(1), range(1))
                load_box(schedule, planes.reordered(offsets // slices), box, place, 1, 1)
            place += piece.beats // slices
        self.loaded[operand] = len(schedule.loads)

    def _store(self, out: Planes, piece: _Piece) -> None:
        self.schedule.store(out.at(piece.block) + piece.offset, piece.run, *piece.loops)
