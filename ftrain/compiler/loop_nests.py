"""Descriptors for sums that stay in their lanes: every spec but weight gradients and softmax."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from ftrain.compiler.buffers import Box, Planes, Slots, load_box
from ftrain.compiler.descriptors import Compute, Loop, Schedule
from ftrain.compiler.geometry import Axis, Channels, Piece, Stretch, cut, pieces, stretches
from ftrain.isa import formats
from ftrain.isa.design import BANKS, BIASES, Design
from ftrain.numbers import ceil_div

_POINT = Axis()


class Filters(NamedTuple):
    """Weights of its own for each unit, by channel, row and column."""

    address: int
    spacing: int = 1  # of the weights' addresses: four where a winner chooses


class ByTap(NamedTuple):
    """The weight's address is the term's number in a window that is `columns` wide.

    The weight buffer is filled once from `address`, if there is one.
    """

    address: int | None = None
    length: int = 1
    columns: int = 1
    first: int = 0


class ByPosition(NamedTuple):
    """A row of the weight buffer for each position of the output, or else of the input."""

    planes: Planes
    of_output: bool


@dataclass(frozen=True)
class LoopNest:
    """A sliding sum of products over `sources[0]`.

    Further sources are its argmax, the operand that the cells hold, or the second term.
    """

    sources: tuple[Planes, ...]
    outputs: tuple[Planes, ...]  # the words, then any argmax
    channels: Channels
    weights: Filters | ByTap | ByPosition
    rows: Axis = _POINT
    columns: Axis = _POINT
    holds: bool = False
    bias: int | None = None  # its address
    pool: tuple[int, int] | None = None  # the sums in a window of a max-pool

    @cached_property
    def layers(self) -> int:
        """Sources that take room in the input buffer."""
        return sum(source.target != formats.ARGMAX for source in self.sources)

    @property
    def kernel(self) -> tuple[int, int, int]:
        return self.channels.inputs, self.rows.kernel, self.columns.kernel

    def longest_piece(self, design: Design) -> int:
        """The most terms whose operands fit the buffers."""
        most = design.vectors // self.layers
        if isinstance(self.weights, Filters):
            return min(most, BANKS * (design.weight_rows - 1) // self.weights.spacing)
        if isinstance(self.weights, ByPosition) and not self.weights.of_output:
            return min(most, design.weight_rows)
        return most


class Tile(NamedTuple):
    """The outputs that are made from one filling of the buffers, and the room that it takes."""

    units: int
    rows: int
    columns: int
    terms: int  # in a piece; where a sum has more, the tile is one sum
    vectors: int
    weight_rows: int


class _Part(NamedTuple):
    """A piece of the sums of a tile."""

    block: int
    bundle: int
    units: range
    rows: range
    columns: range
    piece: Piece


def schedule_loop_nest(
    schedule: Schedule, sums: LoopNest, tile: Tile, blocks: int, design: Design
) -> None:
    tiler = _Tiler(schedule, sums, tile, design)
    every_piece = pieces(sums.kernel, tile.terms)
    for block, bundle, rows, columns, units in itertools.product(
        range(blocks),
        range(sums.channels.bundles),
        cut(sums.rows.outputs, tile.rows),
        cut(sums.columns.outputs, tile.columns),
        sums.channels.even_chunks(tile.units),
    ):
        parts = [_Part(block, bundle, units, rows, columns, piece) for piece in every_piece]
        parts = [part for part in parts if all(tiler.box(part)[1:])] or parts[:1]
        for part in parts:
            tiler.run(part, ends=part is parts[-1], tail=block == blocks - 1)


class _Tiler:
    def __init__(self, schedule: Schedule, sums: LoopNest, tile: Tile, design: Design) -> None:
        self.schedule, self.sums, self.design = schedule, sums, design
        self.vectors = Slots(schedule, range(design.vectors), tile.vectors)
        self.weights = Slots(schedule, range(design.weight_rows), tile.weight_rows)
        if sums.bias is not None:
            self.biases = Slots(schedule, range(BIASES), tile.units * sums.channels.width, True)

    def box(self, part: _Part) -> Box:
        rows, columns, piece = self.sums.rows, self.sums.columns, part.piece
        return Box(
            part.block,
            self.sums.channels.reads(part.bundle, part.units, piece.channels),
            rows.inside(rows.reach(part.rows, piece.rows)),
            columns.inside(columns.reach(part.columns, piece.columns)),
        )

    def run(self, part: _Part, ends: bool, tail: bool) -> None:
        sums, box = self.sums, self.box(part)
        outputs = sums.channels.writes(part.bundle, part.units)
        place = self.vectors.fetch(box, partial(self._load_sources, box))
        weight = self._fetch_weights(part, box)
        bias = (
            0
            if sums.bias is None
            else self.biases.fetch(outputs, partial(self._load_bias, outputs))
        )
        width = len(outputs) // len(part.units)
        beats = width * self.design.slices * len(sums.outputs)
        for down, across in itertools.product(
            stretches(sums.rows, part.rows, part.piece.rows),
            stretches(sums.columns, part.columns, part.piece.columns),
        ):
            vectors = self._vector_pattern(part, box, place, down, across)
            weights = self._weight_pattern(part, box, weight, down, across)
            if sums.holds:
                held = (vectors[0] + _volume(box), *vectors[1:])
            else:
                held = (bias, 0, 0, 0, 0, 0, width)
            terms = (
                len(part.piece.channels) if sums.holds else len(part.piece.channels) * sums.layers
            )
            blank = not (down.taps and across.taps)
            inner = (1, 1, 1) if blank else (len(across.taps), len(down.taps), terms)
            counts = (*inner, len(across.outputs), len(down.outputs), len(part.units))
            loops = tuple(zip(counts, vectors[1:], weights[1:], held[1:], strict=True))
            compute = Compute(
                vectors[0],
                weights[0],
                held[0],
                loops,
                width,
                beats,
                beats,
                0,
                True,
                ends,
                blank,
                tail,
            )
            corner = (part.block, outputs.start, down.outputs.start, across.outputs.start)
            if sums.pool:
                self._pooled(compute, *corner)
            else:
                self.schedule.compute(compute)
                if ends:
                    self._store(counts[3:], (0, 1, 2), width, *corner)

    def _pooled(self, compute: Compute, block: int, channel: int, row: int, column: int) -> None:
        """A window takes two loops, so each descriptor covers the longest of the other three."""
        assert self.sums.pool
        height, breadth = self.sums.pool
        across, down, units = compute.loops[3:]
        window = (breadth, *across[1:]), (height, *down[1:])
        outer = (_coarser(across, breadth), _coarser(down, height), units)
        longest = max(range(3), key=lambda level: outer[level][0])
        loops = (*compute.loops[:3], *window, outer[longest])
        turns = [range(1 if level == longest else loop[0]) for level, loop in enumerate(outer)]
        for x, y, unit in itertools.product(*turns):
            vector, weight, held = (
                start + x * outer[0][n] + y * outer[1][n] + unit * units[n]
                for n, start in enumerate(compute[:3], 1)
            )
            self.schedule.compute(Compute(vector, weight, held, loops, *compute[4:]))
            corner = (channel + unit * compute.columns, row // height + y, column // breadth + x)
            self._store((outer[longest][0],), (longest,), compute.columns, block, *corner)

    def _store(
        self, counts: tuple[int, ...], levels: tuple[int, ...], width: int, *corner: int
    ) -> None:
        """`levels` say which of column, row and unit each of `counts` steps through."""
        block, channel, row, column = corner
        rows, columns, (out, *argmax) = self.sums.rows, self.sums.columns, self.sums.outputs
        row = rows.first_output + row * rows.output_step
        column = columns.first_output + column * columns.output_step
        strides = (
            out.vector * columns.output_step,
            out.row * rows.output_step,
            out.channel * width,
        )
        self.schedule.store(
            out.at(block, channel, row, column),
            out.vector,
            (width, out.channel),
            *((2, other.address - out.address) for other in argmax),
            *((count, strides[level]) for count, level in zip(counts, levels, strict=True)),
        )

    def _vector_pattern(
        self, part: _Part, box: Box, place: int, down: Stretch, across: Stretch
    ) -> Loop:
        """The first address, then the stride of each loop."""
        sums, pitch = self.sums, len(box.columns)
        plane = pitch * len(box.rows)
        row = sums.rows.input(down.outputs.start, down.taps.start) - box.rows.start
        column = sums.columns.input(across.outputs.start, across.taps.start) - box.columns.start
        term = _volume(box) if sums.layers > 1 else plane
        unit = plane * sums.channels.inputs if sums.channels.apart else 0
        start = place + row * pitch + column
        return start, 1, pitch, term, sums.columns.stride, sums.rows.stride * pitch, unit

    def _weight_pattern(
        self, part: _Part, box: Box, place: int, down: Stretch, across: Stretch
    ) -> Loop:
        rows, columns, piece = self.sums.rows, self.sums.columns, part.piece
        match self.sums.weights:
            case Filters(spacing=spacing):
                row, column = (
                    down.taps.start - piece.rows.start,
                    across.taps.start - piece.columns.start,
                )
                taps = rows.kernel * columns.kernel
                unit = taps * self.sums.channels.inputs * self.sums.layers
                pattern = (row * columns.kernel + column, 1, columns.kernel, taps, 0, 0, unit)
            case ByTap(columns=pitch, first=first):
                row = rows.first_tap + down.taps.start * rows.tap_step
                column = columns.first_tap + across.taps.start * columns.tap_step
                start = place + first + row * pitch + column
                return start, columns.tap_step, rows.tap_step * pitch, 1, 0, 0, 0
            case ByPosition(of_output=True):
                spacing, pitch = BANKS, len(part.columns)
                row, column = (
                    down.outputs.start - part.rows.start,
                    across.outputs.start - part.columns.start,
                )
                pattern = (row * pitch + column, 0, 0, 0, 1, pitch, 0)
            case _:
                spacing = BANKS
                start, *strides = self._vector_pattern(part, box, 0, down, across)
                pattern = (start, strides[0], strides[1], 0, strides[3], strides[4], 0)
        return place + spacing * pattern[0], *(spacing * stride for stride in pattern[1:])

    def _load_sources(self, box: Box, place: int) -> None:
        pitch = len(box.columns)
        for layer, source in enumerate(self.sums.sources):
            own = place if source.target == formats.ARGMAX else place + layer * _volume(box)
            load_box(self.schedule, source, box, own, pitch * len(box.rows), pitch)

    def _load_bias(self, outputs: range, place: int) -> None:
        assert self.sums.bias is not None
        self.schedule.load(formats.BIAS, self.sums.bias + outputs.start, place, len(outputs))

    def _fetch_weights(self, part: _Part, box: Box) -> int:
        """The address of the part's first weight."""
        sums = self.sums
        match sums.weights:
            case Filters(address, spacing):
                unit = math.prod(sums.kernel) * sums.layers
                first = part.bundle * sums.channels.units + part.units.start
                start = first * unit + part.piece.start(sums.rows, sums.columns)
                count = (len(part.units) - 1) * unit + part.piece.size * sums.layers
                return self._fetch_rows(address, start * spacing, count * spacing)
            case ByTap(int() as address, count):
                return self._fetch_rows(address, 0, min(count, BANKS * self.design.weight_rows))
            case ByPosition(planes, of_output):
                area = Box(0, range(1), *(part[3:5] if of_output else box[2:]))
                fill = partial(
                    load_box, self.schedule, planes, area, plane=0, pitch=len(area.columns)
                )
                return BANKS * self.weights.fetch(area, fill)
        return 0

    def _fetch_rows(self, address: int, start: int, count: int) -> int:
        rows, beats = range(start // BANKS, ceil_div(start + count, BANKS)), self.design.row_beats

        def fill(row: int) -> None:
            first = address + rows.start * beats
            self.schedule.load(formats.WEIGHTS, first, row * beats, len(rows) * beats)

        return BANKS * self.weights.fetch(rows, fill) + start % BANKS if count else 0


def _volume(box: Box) -> int:
    return len(box.channels) * len(box.rows) * len(box.columns)


def _coarser(loop: Loop, factor: int) -> Loop:
    return loop[0] // factor, *(stride * factor for stride in loop[1:])
