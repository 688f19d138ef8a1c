"""Descriptors for a layer's weight gradient, which sums over the samples.

The array's cells hold `dy`, and `x` streams by. A tree adds each column across the lanes, into a
RAM that has a row of sums for each weight of a panel.
"""

import itertools
import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ftrain.compiler.buffers import Box, Planes, Slots, load_box
from ftrain.compiler.descriptors import Compute, Schedule
from ftrain.compiler.geometry import Axis, Channels, Piece, cut, pieces
from ftrain.isa.design import Design

# A row of sums is read, added to and written back in this many cycles.
ROW_CYCLES = 4


@dataclass(frozen=True, kw_only=True)
class GradientNest:
    """The operands and the shape of one weight gradient.

    For each panel, memory gets a row of sums for the bias if there is one, then a row for each
    weight. With `argmax`, `dy` is the gradient of a 2x2 max-pool's output, and the axes step by
    whole windows of the pool.
    """

    x: Planes  # in a frame of zeros, as each position adds to every row of sums
    dy: Planes
    argmax: Planes | None
    sums: int  # their address
    channels: Channels
    rows: Axis
    columns: Axis
    has_bias: bool
    wide: bool  # the sums leave in 64 bits, not 32
    pairs: bool = False  # a step takes two neighbouring positions of `dy`
    squares: bool = False  # each channel meets only itself, so `x` serves as `dy` too

    @property
    def kernel(self) -> tuple[int, int, int]:
        return self.channels.inputs, self.rows.kernel, self.columns.kernel

    @property
    def panel_rows(self) -> int:
        """How many rows of sums a panel has."""
        return self.has_bias + self.channels.inputs * self.rows.kernel * self.columns.kernel

    @property
    def products(self) -> int:
        """How many the array makes for one sample."""
        weights = self.channels.groups * self.channels.outputs * math.prod(self.kernel)
        return weights * self.rows.outputs * self.columns.outputs // (1 + self.pairs)


class GradientTile(NamedTuple):
    """How a weight gradient is cut to fit the buffers.

    The sums of `panels` panels by `terms` weights grow at once, over `rows` by `columns` positions
    of `dy` at a time.
    """

    panels: int
    rows: int
    columns: int
    terms: int
    pitch: int  # from one row of `x` to the next, in the input buffer
    x_vectors: int  # that a tile takes there
    dy_vectors: int
    x_room: int  # the part of the buffer that is kept for `x`


def schedule_gradient(
    schedule: Schedule, gradient: GradientNest, tile: GradientTile, blocks: int, design: Design
) -> None:
    """Add the descriptors that sum `gradient` over `blocks` blocks of the batch."""
    channels, rows, columns = gradient.channels, gradient.rows, gradient.columns
    inputs = Slots(schedule, range(tile.x_room), tile.x_vectors)
    held = Slots(schedule, range(tile.x_room, design.vectors), max(tile.dy_vectors, 1))
    beats, pitch = design.gradient_beats(gradient.wide), tile.pitch
    each = 1 + gradient.pairs
    areas = list(
        itertools.product(
            range(blocks), cut(rows.outputs, tile.rows), cut(columns.outputs, tile.columns)
        )
    )
    for sweep, piece, panels in itertools.product(
        range(channels.sweeps),
        pieces(gradient.kernel, tile.terms),
        cut(channels.panels, tile.panels),
    ):
        start = piece.start(rows, columns)
        bias = gradient.has_bias and not start
        panel_rows = bias + piece.size
        for area in areas:
            block, down, across = area
            x = Box(
                block,
                channels.reads(sweep, panels, piece.channels),
                *_reach(gradient, piece, down, across),
            )
            dy = Box(block, channels.writes(sweep, panels), down, across)
            dy_pitch = pitch if gradient.squares else len(across)
            x_plane, dy_plane = len(x.rows) * pitch, len(down) * dy_pitch
            loops = (
                (len(piece.columns), 1, 1, 0),
                (len(piece.rows), pitch, len(piece.columns), 0),
                (len(piece.channels), x_plane, len(piece.rows) * len(piece.columns), 0),
                (len(across) // each, columns.stride * each, 0, each),
                (len(down), rows.stride * pitch, 0, dy_pitch),
                (
                    len(panels),
                    x_plane * channels.inputs * channels.apart,
                    panel_rows,
                    dy_plane * channels.width,
                ),
            )
            fill = partial(load_box, schedule, gradient.x, x, plane=x_plane, pitch=pitch)
            x_place = dy_place = inputs.fetch(x, fill)
            if not gradient.squares:
                dy_place = held.fetch(dy, partial(_load_held, schedule, gradient, dy))
            compute = Compute(
                vector=x_place,
                weight=int(bias),
                held=dy_place,
                loops=loops,
                columns=max(channels.width, ROW_CYCLES - panel_rows),
                beats=beats,
                gap=beats,
                held_stride=dy_plane,
                begins=area is areas[0],
                ends=area is areas[-1],
                tail=block == blocks - 1,
                sums_bias=bias,
            )
            if gradient.pairs and not panels.start:
                schedule.compute(compute._replace(loops=loops[:-1], ends=False, alpha=True))
            schedule.compute(compute)
        first = (sweep * channels.panels + panels.start) * gradient.panel_rows
        first += start + gradient.has_bias - bias
        each_panel = (len(panels), gradient.panel_rows * beats)
        schedule.store(gradient.sums + first * beats, panel_rows * beats, each_panel)


def _reach(gradient: GradientNest, piece: Piece, down: range, across: range) -> tuple[range, range]:
    """The rows and columns of `x` that these positions of `dy` need, with any padding.

    After a max-pool, the argmax may point one row and one column further on.
    """
    rows, columns = (
        gradient.rows.reach(down, piece.rows),
        gradient.columns.reach(across, piece.columns),
    )
    more = gradient.argmax is not None
    return range(rows.start, rows.stop + more), range(columns.start, columns.stop + more)


def _load_held(schedule: Schedule, gradient: GradientNest, box: Box, place: int) -> None:
    """Load a box of `dy`, and its argmax if it has one."""
    for planes in filter(None, (gradient.dy, gradient.argmax)):
        load_box(schedule, planes, box, place, len(box.rows) * len(box.columns), len(box.columns))
