"""Loading parts of tensors into the on-chip buffers, without overwriting what is still in use."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ftrain.compiler.affine import Walk, find_walks
from ftrain.compiler.descriptors import Schedule, Table
from ftrain.isa.design import BANKS, Design
from ftrain.isa.formats import LOAD_LOOPS, VECTORS, WEIGHTS
from ftrain.numbers import ceil_div


class Planes(NamedTuple):
    """Where a tensor lies in memory: its address, and the stride of each dimension, in beats.

    A *block* is as many samples as the array has lanes, and a *vector* is one value of a block.
    """

    address: int
    block: int
    channel: int
    row: int
    vector: int
    target: int = VECTORS  # where its loads go
    order: np.ndarray | None = None  # for each channel that loads ask for, the one in memory
    table: Table | None = None  # that its words pass through
    settings: int | None = None  # the number of the job's load settings that they need
    joined: "Joined | None" = None  # its parts, if it has no place of its own
    frame: "Frame | None" = None  # if loads add zeros round it

    def at(self, block: int, channel: int = 0, row: int = 0, column: int = 0) -> int:
        inside = channel * self.channel + row * self.row + column * self.vector
        return self.address + block * self.block + inside

    def reordered(self, channels: np.ndarray) -> "Planes":
        """The tensor that has these of its channels."""
        order = channels if self.order is None else self.order[channels]
        if (np.diff(order) == 1).all():
            return self._replace(address=self.at(0, int(order[0])), order=None)
        return self._replace(order=order)


class Frame(NamedTuple):
    """Where a tensor's values lie among the rows and columns that loads ask for."""

    rows: range
    columns: range
    zeros: int  # the address of enough for the longest row


class Joined(NamedTuple):
    """Tensors side by side, along the channels (axis 0) or the columns (axis 2)."""

    axis: int
    edges: Sequence[int]  # where each begins, and the last ends
    parts: Sequence[Planes]


class Box(NamedTuple):
    """A rectangular part of a tensor, in one block of the batch."""

    block: int
    channels: range
    rows: range
    columns: range


def load_box(
    schedule: Schedule, planes: Planes, box: Box, place: int, plane: int, pitch: int, step: int = 1
) -> None:
    """Put `box` at `place`: its channels `plane`, rows `pitch` and columns `step` vectors apart."""
    block, channels, rows, columns = box
    beats = planes.vector
    if not (channels and rows and columns):
        return
    if planes.frame:
        _load_framed(schedule, planes, box, place, plane, pitch, step)
        return
    if planes.joined:
        _load_parts(schedule, planes.joined, box, place, plane, pitch, step)
        return
    schedule.prepare(planes.table, planes.settings)
    if planes.order is None:
        walks = [Walk((channels.start, 0), ((len(channels), 1, 1),))]
    else:
        walks = gather_walks(planes.order[channels.start : channels.stop])
    for (channel, slot), loops in walks:
        schedule.load(
            planes.target,
            planes.at(block, channel, rows.start, columns.start),
            (place + slot * plane) * beats,
            beats,
            (len(columns), beats, step * beats),
            (len(rows), planes.row, pitch * beats),
            *((count, each * planes.channel, gap * plane * beats) for count, each, gap in loops),
        )


def _load_framed(
    schedule: Schedule, planes: Planes, box: Box, place: int, plane: int, pitch: int, step: int
) -> None:
    assert planes.frame
    own_rows, own_columns, address = planes.frame
    zeros = Planes(address, 0, 0, 0, planes.vector)
    rows, columns = (
        range(max(wanted.start, own.start), min(wanted.stop, own.stop))
        for wanted, own in ((box.rows, own_rows), (box.columns, own_columns))
    )

    def load(source: Planes, down: range, across: range, top: int, left: int) -> None:
        at = (down.start - box.rows.start) * pitch + (across.start - box.columns.start) * step
        read = box._replace(
            rows=range(down.start - top, down.stop - top),
            columns=range(across.start - left, across.stop - left),
        )
        load_box(schedule, source, read, place + at, plane, pitch, step)

    blanks = [(box.rows, box.columns)]
    if rows and columns:
        load(planes._replace(frame=None), rows, columns, own_rows.start, own_columns.start)
        blanks = [
            (range(box.rows.start, rows.start), box.columns),
            (range(rows.stop, box.rows.stop), box.columns),
            (rows, range(box.columns.start, columns.start)),
            (rows, range(columns.stop, box.columns.stop)),
        ]
    for down, across in blanks:
        load(zeros, down, across, 0, across.start)


def _load_parts(
    schedule: Schedule, joined: Joined, box: Box, place: int, plane: int, pitch: int, step: int
) -> None:
    axis, edges, parts = joined
    wanted = box.columns if axis else box.channels
    for index in range(bisect_right(edges, wanted.start) - 1, bisect_left(edges, wanted.stop)):
        start, stop = max(wanted.start, edges[index]), min(wanted.stop, edges[index + 1])
        own = range(start - edges[index], stop - edges[index])
        part = box._replace(columns=own) if axis else box._replace(channels=own)
        offset = (start - wanted.start) * (step if axis else plane)
        load_box(schedule, parts[index], part, place + offset, plane, pitch, step)


def gather_walks(indices: np.ndarray) -> list[Walk]:
    """Walks over each of `indices` and its place among them, for loads to follow."""
    return _gather_walks(tuple(indices.tolist()))


@lru_cache(maxsize=1 << 10)
def _gather_walks(indices: tuple[int, ...]) -> list[Walk]:
    # The innermost loop often becomes the load's run.
    return find_walks(((index, slot) for slot, index in enumerate(indices)), LOAD_LOOPS + 1)


class Slots:
    """A cache over one buffer, so that the next tile loads while the array works on this one.

    The buffer is cut into equal slots, and the oldest is replaced. Computes use only the slot last
    fetched. `read_late` is for a buffer that is still read after a compute's last step.
    """

    def __init__(self, schedule: Schedule, room: range, size: int, read_late: bool = False) -> None:
        self.schedule = schedule
        self._places = room[: len(room) - size + 1 : size]
        self._read_late = read_late
        self._contents: dict[Hashable, int] = {}  # oldest first
        self._free_after: dict[int, tuple[int, int]] = {}
        self._in_use: int | None = None
        schedule.wait(len(schedule.computes), len(schedule.stores) * read_late)

    def fetch(self, key: Hashable, fill: Callable[[int], None]) -> int:
        """The place of `key`. If it is not there yet, `fill` is called with the place to load."""
        schedule, contents = self.schedule, self._contents
        if self._in_use is not None:
            stores = len(schedule.stores) * self._read_late
            self._free_after[self._in_use] = (len(schedule.computes), stores)
        if key not in contents:
            if len(contents) < len(self._places):
                contents[key] = self._places[len(contents)]
            else:
                contents[key] = contents.pop(next(iter(contents)))
                schedule.wait(*self._free_after[contents[key]])
            fill(contents[key])
        self._in_use = contents[key]
        return self._in_use


def fetch_weights(slots: Slots, address: int, weights: range, design: Design) -> int:
    """The place of the first of these weights, which are loaded from `address` if need be."""
    if not weights:
        return 0
    rows, beats = range(weights.start // BANKS, ceil_div(weights.stop, BANKS)), design.row_beats

    def fill(row: int) -> None:
        slots.schedule.load(WEIGHTS, address + rows.start * beats, row * beats, len(rows) * beats)

    return BANKS * slots.fetch(rows, fill) + weights.start % BANKS
