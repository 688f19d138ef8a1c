"""Descriptors for sliding sums of products: convolutions, pools and element-wise operations.

Each lane of the array works on its own sample. A `LoopNest` says what is computed, a `Tile` how
much of it fits the buffers at once, and `schedule_loop_nest` writes the descriptors.
"""

import itertools
import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

from ftrain.compiler.buffers import Box, Planes, Slots, fetch_weights, load_box
from ftrain.compiler.descriptors import Compute, Loop, Schedule, Store
from ftrain.compiler.geometry import Axis, Channels, Piece, Stretch, cut, pieces, stretches
from ftrain.isa import formats
from ftrain.isa.design import BANKS, BIASES, Design

_POINT = Axis()


class Filters(NamedTuple):
    """A layer's weights: each panel has its own, by input channel, row and column."""

    address: int
    spacing: int = 1  # of the weights' addresses: four where an argmax chooses; two for pairs


class ByTap(NamedTuple):
    """Weights that all channels share, one for each term: a pool's ones, or an `Add`'s factors.

    A weight's address is `first` plus the term's number in a window that is `columns` wide. The
    weight buffer is filled once from `address`, if there is one.
    """

    address: int | None = None
    length: int = 1
    columns: int = 1
    first: int = 0


class ByPosition(NamedTuple):
    """Weights that differ by position: an average pool's reciprocals.

    There is a row of the weight buffer for each position of the output, or else of the input.
    """

    planes: Planes
    of_output: bool


class Room(NamedTuple):
    """What a loop nest may use of the buffers, and the most vectors that a tile of it may make."""

    vectors: int
    weight_rows: int
    results: int | None = None


@dataclass(frozen=True, kw_only=True)
class LoopNest:
    """One sliding sum of products: its operands in memory, and its shape.

    The window slides over `sources[0]`. A second source is its argmax, the other factor of each
    product, or a second term.
    """

    sources: tuple[Planes, ...]
    outputs: tuple[Planes, ...]  # the words, then any argmax
    channels: Channels
    weights: Filters | ByTap | ByPosition
    rows: Axis = _POINT
    columns: Axis = _POINT
    holds: bool = False  # each product takes a vector of `sources[1]`, in place of a weight
    largest: bool = False  # the result is the largest term, not the sum
    bias: int | None = None  # its address
    pool: tuple[int, int] | None = None  # the sums in a window of a max-pool
    room: Room | None = None  # where it shares the buffers with a chain
    # Each term is a pair, from the two halves of a group's inputs. `channels` counts one half.
    pairs: bool = False
    overlap: int = 0  # the input that is in both halves, if their number is odd

    @cached_property
    def layers(self) -> int:
        """How many of the sources take room in the input buffer."""
        return sum(source.target != formats.ARGMAX for source in self.sources)

    @property
    def depth(self) -> int:
        """The vectors in the input buffer for each input of a tile."""
        return self.layers + self.pairs

    def paired(self) -> "LoopNest":
        """The same sums, two terms at a time. The weights must be packed for that."""
        assert isinstance(self.weights, Filters)
        half, overlap = divmod(self.channels.inputs, 2)
        channels = self.channels._replace(inputs=half + overlap)
        return replace(
            self,
            channels=channels,
            weights=self.weights._replace(spacing=2),
            pairs=True,
            overlap=overlap,
        )

    @property
    def kernel(self) -> tuple[int, int, int]:
        return self.channels.inputs, self.rows.kernel, self.columns.kernel

    @property
    def products(self) -> int:
        """How many the array makes with a layer's weights, for one sample."""
        if not isinstance(self.weights, Filters):
            return 0
        pairs = self.channels.groups * self.channels.outputs * self.channels.inputs
        return pairs * self.rows.taps_inside * self.columns.taps_inside

    def room_in(self, design: Design) -> Room:
        return self.room or Room(design.vectors, design.weight_rows)

    def longest_piece(self, design: Design) -> int:
        """The most terms whose operands fit the buffers."""
        room = self.room_in(design)
        most = room.vectors // self.depth
        if isinstance(self.weights, Filters):
            return min(most, BANKS * (room.weight_rows - 1) // self.weights.spacing)
        if isinstance(self.weights, ByPosition) and not self.weights.of_output:
            return min(most, room.weight_rows)
        return most


class Tile(NamedTuple):
    """How a loop nest is cut: the outputs that one filling of the buffers makes."""

    panels: int
    rows: int
    columns: int
    terms: int  # in a piece; where a sum has more, the tile is one sum
    vectors: int  # that it takes in the input buffer
    weight_rows: int  # and in the weight buffer


class _Part(NamedTuple):
    """The work between two loads: one tile's outputs, and one piece of their kernel."""

    block: int
    sweep: int
    panels: range
    rows: range
    columns: range
    piece: Piece


def schedule_loop_nest(
    schedule: Schedule, nest: LoopNest, tile: Tile, blocks: int, design: Design
) -> None:
    """Add the descriptors that compute `nest`, tile by tile, for `blocks` blocks of the batch."""
    for compute, store in walk_loop_nest(schedule, nest, tile, blocks, design):
        schedule.compute(compute)
        if store:
            schedule.stores.append(store)


def walk_loop_nest(
    schedule: Schedule, nest: LoopNest, tile: Tile, blocks: int, design: Design
) -> Iterator[tuple[Compute, Store | None]]:
    """Add the loads of each compute, then hand it to the caller to add, with any store."""
    tiler = _Tiler(schedule, nest, tile, design)
    every_piece = pieces(nest.kernel, tile.terms)
    for block, sweep, rows, columns, panels in itertools.product(
        range(blocks),
        range(nest.channels.sweeps),
        cut(nest.rows.outputs, tile.rows),
        cut(nest.columns.outputs, tile.columns),
        nest.channels.even_chunks(tile.panels),
    ):
        parts = [_Part(block, sweep, panels, rows, columns, piece) for piece in every_piece]
        parts = [part for part in parts if all(tiler.box(part)[1:])] or parts[:1]
        for part in parts:
            yield from tiler.run(part, ends=part is parts[-1], tail=block == blocks - 1)


class _Tiler:
    """Writes the descriptors of one part after another, and tracks what the buffers hold."""

    def __init__(self, schedule: Schedule, nest: LoopNest, tile: Tile, design: Design) -> None:
        self.schedule, self.nest, self.design = schedule, nest, design
        self.room = nest.room_in(design)
        self.vectors = Slots(schedule, range(self.room.vectors), tile.vectors)
        self.weights = Slots(schedule, range(self.room.weight_rows), tile.weight_rows)
        if nest.bias is not None:
            self.biases = Slots(schedule, range(BIASES), tile.panels * nest.channels.width, True)

    def box(self, part: _Part) -> Box:
        """The inputs that `part` reads."""
        rows, columns, piece = self.nest.rows, self.nest.columns, part.piece
        return Box(
            part.block,
            self.nest.channels.reads(part.sweep, part.panels, piece.channels),
            rows.inside(rows.reach(part.rows, piece.rows)),
            columns.inside(columns.reach(part.columns, piece.columns)),
        )

    def run(self, part: _Part, ends: bool, tail: bool) -> Iterator[tuple[Compute, Store | None]]:
        """Load what `part` lacks, and give its computes; with stores, if it `ends` its sums."""
        nest, box = self.nest, self.box(part)
        outputs = nest.channels.writes(part.sweep, part.panels)
        place = self.vectors.fetch(self._contents(box), partial(self._load_sources, box))
        weight = self._fetch_weights(part, box)
        bias = (
            0
            if nest.bias is None
            else self.biases.fetch(outputs, partial(self._load_bias, outputs))
        )
        width = len(outputs) // len(part.panels)
        beats = width * self.design.slices * len(nest.outputs)
        alpha_row = 0
        for down, across in itertools.product(
            stretches(nest.rows, part.rows, part.piece.rows),
            stretches(nest.columns, part.columns, part.piece.columns),
        ):
            vectors = self._vector_pattern(part, box, place, down, across)
            weights = self._weight_pattern(part, box, weight, down, across)
            if nest.holds:
                held = (vectors[0] + _volume(box), *vectors[1:])
            else:
                held = (bias, 0, 0, 0, 0, 0, width)
            terms = (
                len(part.piece.channels) if nest.holds else len(part.piece.channels) * nest.layers
            )
            blank = not (down.taps and across.taps)
            inner = (1, 1, 1) if blank else (len(across.taps), len(down.taps), terms)
            counts = (*inner, len(across.outputs), len(down.outputs), len(part.panels))
            loops = tuple(zip(counts, vectors[1:], weights[1:], held[1:], strict=True))
            compute = Compute(
                vector=vectors[0],
                weight=weights[0],
                held=held[0],
                loops=loops,
                columns=width,
                beats=beats,
                gap=beats,
                held_stride=alpha_row,
                ends=ends,
                blank=blank,
                tail=tail,
            )
            alpha_row += nest.pairs * len(across.outputs) * len(down.outputs)
            corner = (part.block, outputs.start, down.outputs.start, across.outputs.start)
            made: Iterable[tuple[Compute, Store | None]]
            if nest.pool:
                made = self._pooled(compute, *corner)
            else:
                store = self._store(counts[3:], (0, 1, 2), width, *corner) if ends else None
                made = [(compute, store)]
            for compute, store in made:
                if nest.pairs and not part.panels.start:
                    alpha = compute._replace(loops=compute.loops[:-1], columns=1, alpha=True)
                    yield alpha._replace(beats=0, gap=self.design.slices), None
                yield compute, store

    def _pooled(
        self, compute: Compute, block: int, channel: int, row: int, column: int
    ) -> Iterator[tuple[Compute, Store]]:
        """`compute`, with a max-pool applied to its results.

        The pool's window takes two of the three outer loops, so each descriptor covers only the
        longest of columns, rows and panels. Pairs take the panels, which share their alpha.
        """
        assert self.nest.pool
        height, breadth = self.nest.pool
        across, down, panels = compute.loops[3:]
        window = (breadth, *across[1:]), (height, *down[1:])
        outer = (_coarser(across, breadth), _coarser(down, height), panels)
        longest = 2 if self.nest.pairs else max(range(3), key=lambda level: outer[level][0])
        loops = (*compute.loops[:3], *window, outer[longest])
        turns = [range(1 if level == longest else loop[0]) for level, loop in enumerate(outer)]
        for x, y, panel in itertools.product(*turns):
            vector, weight, held = (
                start + x * outer[0][n] + y * outer[1][n] + panel * panels[n]
                for n, start in enumerate(compute[:3], 1)
            )
            moved = compute._replace(vector=vector, weight=weight, held=held, loops=loops)
            if self.nest.pairs:
                moved = moved._replace(held_stride=(y * outer[0][0] + x) * height * breadth)
            corner = (channel + panel * compute.columns, row // height + y, column // breadth + x)
            yield (
                moved,
                self._store((outer[longest][0],), (longest,), compute.columns, block, *corner),
            )

    def _store(
        self, counts: tuple[int, ...], levels: tuple[int, ...], width: int, *corner: int
    ) -> Store:
        """The store of results from `corner` on: a block, a channel, a row and a column.

        `levels` say which of column, row and panel each of `counts` steps through.
        """
        block, channel, row, column = corner
        rows, columns, (out, *argmax) = self.nest.rows, self.nest.columns, self.nest.outputs
        row = rows.first_output + row * rows.output_step
        column = columns.first_output + column * columns.output_step
        strides = (
            out.vector * columns.output_step,
            out.row * rows.output_step,
            out.channel * width,
        )
        return Store.of(
            out.at(block, channel, row, column),
            out.vector,
            (width, out.channel),
            *((2, other.address - out.address) for other in argmax),
            *((count, strides[level]) for count, level in zip(counts, levels, strict=True)),
        )

    def _vector_pattern(
        self, part: _Part, box: Box, place: int, down: Stretch, across: Stretch
    ) -> Loop:
        """How a compute walks the input buffer: its first address, then each loop's stride."""
        nest, pitch = self.nest, len(box.columns)
        plane = pitch * len(box.rows)
        row = nest.rows.input(down.outputs.start, down.taps.start) - box.rows.start
        column = nest.columns.input(across.outputs.start, across.taps.start) - box.columns.start
        term = _volume(box) if nest.layers > 1 else plane
        panel = plane * nest.channels.inputs if nest.channels.apart else 0
        strides = 1, pitch, term, nest.columns.stride, nest.rows.stride * pitch, panel
        step = 1 + nest.pairs
        return place + step * (row * pitch + column), *(step * stride for stride in strides)

    def _weight_pattern(
        self, part: _Part, box: Box, place: int, down: Stretch, across: Stretch
    ) -> Loop:
        """How a compute walks the weight buffer: its first address, then each loop's stride."""
        rows, columns, piece = self.nest.rows, self.nest.columns, part.piece
        match self.nest.weights:
            case Filters(spacing=spacing):
                row, column = (
                    down.taps.start - piece.rows.start,
                    across.taps.start - piece.columns.start,
                )
                taps = rows.kernel * columns.kernel
                panel = taps * self.nest.channels.inputs * self.nest.layers
                pattern = (row * columns.kernel + column, 1, columns.kernel, taps, 0, 0, panel)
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

    def _contents(self, box: Box) -> Hashable:
        """Equal for boxes of the same values, as when a pruned layer's groups share inputs."""
        first, *others = self.nest.sources
        if first.order is None or others or self.nest.pairs:
            return box
        channels = first.order[box.channels.start : box.channels.stop]
        return box.block, channels.tobytes(), box.rows, box.columns

    def _load_sources(self, box: Box, place: int) -> None:
        pitch = len(box.columns)
        if self.nest.pairs:  # side by side, so that they lie in two banks
            inputs, plane = self.nest.channels.inputs, 2 * pitch * len(box.rows)
            for half in range(2):
                apart = inputs - self.nest.overlap
                start = box.channels.start // inputs * (inputs + apart) + half * apart
                own_box = box._replace(channels=range(start, start + inputs))
                source = self.nest.sources[0]
                load_box(self.schedule, source, own_box, place + half, plane, 2 * pitch, step=2)
            return
        for layer, source in enumerate(self.nest.sources):
            own = place if source.target == formats.ARGMAX else place + layer * _volume(box)
            load_box(self.schedule, source, box, own, pitch * len(box.rows), pitch)

    def _load_bias(self, outputs: range, place: int) -> None:
        assert self.nest.bias is not None
        self.schedule.load(formats.BIAS, self.nest.bias + outputs.start, place, len(outputs))

    def _fetch_weights(self, part: _Part, box: Box) -> int:
        """Load the part's weights unless they are there, and return the address of the first."""
        nest = self.nest
        match nest.weights:
            case Filters(address, spacing):
                panel = math.prod(nest.kernel) * nest.layers
                first = part.sweep * nest.channels.panels + part.panels.start
                start = first * panel + part.piece.start(nest.rows, nest.columns)
                count = (len(part.panels) - 1) * panel + part.piece.size * nest.layers
                wanted = range(start * spacing, (start + count) * spacing)
                return fetch_weights(self.weights, address, wanted, self.design)
            case ByTap(address, count) if address is not None:
                wanted = range(min(count, BANKS * self.room.weight_rows))
                return fetch_weights(self.weights, address, wanted, self.design)
            case ByPosition(planes, of_output):
                area = Box(0, range(1), *(part[3:5] if of_output else box[2:]))
                fill = partial(
                    load_box, self.schedule, planes, area, plane=0, pitch=len(area.columns)
                )
                return BANKS * self.weights.fetch(area, fill)
        return 0


def _volume(box: Box) -> int:
    return len(box.channels) * len(box.rows) * len(box.columns)


def _coarser(loop: Loop, factor: int) -> Loop:
    """The loop that takes `factor` turns of `loop` at a time."""
    return loop[0] // factor, *(stride * factor for stride in loop[1:])
