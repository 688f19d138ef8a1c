"""Descriptors for weight gradients: the cells hold `dy`, `x` streams by, and lanes are summed."""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ftrain.compiler.buffers import Box, Planes, Slots, load_box
from ftrain.compiler.descriptors import Compute, Schedule
from ftrain.compiler.geometry import Axis, Channels, Piece, cut, pieces
from ftrain.isa.design import Design

# A row of sums is read, added to and written back in this many cycles.
ROW_CYCLES = 4


@dataclass(frozen=True)
class GradientNest:
    """Memory gets, for each unit, a row of sums for the bias if it has one, and for each weight.

    With `argmax`, `dy` is that of a 2x2 max-pool's output, and the axes step by whole windows.
    """

    x: Planes
    dy: Planes
    argmax: Planes | None
    zeros: int  # the address of a padded row of them
    sums: int
    channels: Channels
    rows: Axis
    columns: Axis
    has_bias: bool
    wide: bool

    @property
    def kernel(self) -> tuple[int, int, int]:
        return self.channels.inputs, self.rows.kernel, self.columns.kernel

    @property
    def unit_rows(self) -> int:
        return self.has_bias + self.channels.inputs * self.rows.kernel * self.columns.kernel


class GradientTile(NamedTuple):
    """The sums of `units` units by `terms` weights grow at once, over tiles of `dy`."""

    units: int
    rows: int
    columns: int
    terms: int
    pitch: int
    x_vectors: int
    dy_vectors: int
    x_room: int


def schedule_gradient(
    schedule: Schedule, gradient: GradientNest, tile: GradientTile, blocks: int, design: Design
) -> None:
    channels, rows, columns = gradient.channels, gradient.rows, gradient.columns
    inputs = Slots(schedule, range(tile.x_room), tile.x_vectors)
    held = Slots(schedule, range(tile.x_room, design.vectors), tile.dy_vectors)
    beats, pitch = design.gradient_beats(gradient.wide), tile.pitch
    areas = list(
        itertools.product(
            range(blocks), cut(rows.outputs, tile.rows), cut(columns.outputs, tile.columns)
        )
    )
    for bundle, piece, units in itertools.product(
        range(channels.bundles),
        pieces(gradient.kernel, tile.terms),
        cut(channels.units, tile.units),
    ):
        start = piece.start(rows, columns)
        bias = gradient.has_bias and not start
        unit_rows = bias + piece.size
        for area in areas:
            block, down, across = area
            x = Box(
                block,
                channels.reads(bundle, units, piece.channels),
                *_reach(gradient, piece, down, across),
            )
            dy = Box(block, channels.writes(bundle, units), down, across)
            x_plane, dy_plane = len(x.rows) * pitch, len(down) * len(across)
            loops = (
                (len(piece.columns), 1, 1, 0),
                (len(piece.rows), pitch, len(piece.columns), 0),
                (len(piece.channels), x_plane, len(piece.rows) * len(piece.columns), 0),
                (len(across), columns.stride, 0, 1),
                (len(down), rows.stride * pitch, 0, len(across)),
                (
                    len(units),
                    x_plane * channels.inputs * channels.apart,
                    unit_rows,
                    dy_plane * channels.width,
                ),
            )
            compute = Compute(
                vector=inputs.fetch(x, partial(_load_padded, schedule, gradient, x, pitch)),
                weight=int(bias),
                held=held.fetch(dy, partial(_load_held, schedule, gradient, dy)),
                loops=loops,
                columns=max(channels.width, ROW_CYCLES - unit_rows),
                beats=beats,
                gap=beats,
                held_stride=dy_plane,
                begins=area is areas[0],
                ends=area is areas[-1],
                tail=block == blocks - 1,
                sums_bias=bias,
            )
            schedule.compute(compute)
        first = (bundle * channels.units + units.start) * gradient.unit_rows
        first += start + gradient.has_bias - bias
        each_unit = (len(units), gradient.unit_rows * beats)
        schedule.store(gradient.sums + first * beats, unit_rows * beats, each_unit)


def _reach(gradient: GradientNest, piece: Piece, down: range, across: range) -> tuple[range, range]:
    """A winner may lie one further on."""
    rows, columns = (
        gradient.rows.reach(down, piece.rows),
        gradient.columns.reach(across, piece.columns),
    )
    more = gradient.argmax is not None
    return range(rows.start, rows.stop + more), range(columns.start, columns.stop + more)


def _load_padded(
    schedule: Schedule, gradient: GradientNest, box: Box, pitch: int, place: int
) -> None:
    """Padding is loaded as zeros, since every position must add to every row of sums."""
    zeros = Planes(gradient.zeros, 0, 0, 0, gradient.x.vector)
    plane = len(box.rows) * pitch
    rows, columns = gradient.rows.inside(box.rows), gradient.columns.inside(box.columns)

    def load(planes: Planes, down: range, across: range) -> None:
        at = place + (down.start - box.rows.start) * pitch + across.start - box.columns.start
        read = range(len(across)) if planes is zeros else across
        load_box(schedule, planes, box._replace(rows=down, columns=read), at, plane, pitch)

    if not (rows and columns):
        load(zeros, box.rows, box.columns)
        return
    load(gradient.x, rows, columns)
    load(zeros, range(box.rows.start, rows.start), box.columns)
    load(zeros, range(rows.stop, box.rows.stop), box.columns)
    load(zeros, rows, range(box.columns.start, columns.start))
    load(zeros, rows, range(columns.stop, box.columns.stop))


def _load_held(schedule: Schedule, gradient: GradientNest, box: Box, place: int) -> None:
    for planes in filter(None, (gradient.dy, gradient.argmax)):
        load_box(schedule, planes, box, place, len(box.rows) * len(box.columns), len(box.columns))
