"""Loading parts of tensors into the on-chip buffers, without overwriting what is still in use."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

from ftrain.compiler.descriptors import Schedule
from ftrain.isa.formats import VECTORS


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

    def at(self, block: int, channel: int = 0, row: int = 0, column: int = 0) -> int:
        inside = channel * self.channel + row * self.row + column * self.vector
        return self.address + block * self.block + inside


class Box(NamedTuple):
    """A rectangular part of a tensor, in one block of the batch."""

    block: int
    channels: range
    rows: range
    columns: range


def load_box(
    schedule: Schedule, planes: Planes, box: Box, place: int, plane: int, pitch: int
) -> None:
    """Put `box` at `place`, its channels `plane` apart and its rows `pitch` apart, in vectors."""
    block, channels, rows, columns = box
    beats = planes.vector
    if channels and rows and columns:
        schedule.load(
            planes.target,
            planes.at(block, channels.start, rows.start, columns.start),
            place * beats,
            len(columns) * beats,
            (len(rows), planes.row, pitch * beats),
            (len(channels), planes.channel, plane * beats),
        )


class Slots:
    """A cache over one buffer, so that the next tile loads while the array works on this one.

    The buffer is cut into equal slots, and the oldest is replaced. Computes use only the slot last
    fetched. `read_late` is for a buffer that is still read after a compute's last step.
    """

    def __init__(self, schedule: Schedule, room: range, size: int, read_late: bool = False) -> None:
        self._schedule = schedule
        self._places = room[: len(room) - size + 1 : size]
        self._read_late = read_late
        self._contents: dict[Hashable, int] = {}  # oldest first
        self._free_after: dict[int, tuple[int, int]] = {}
        self._in_use: int | None = None
        schedule.wait(len(schedule.computes), len(schedule.stores) * read_late)

    def fetch(self, key: Hashable, fill: Callable[[int], None]) -> int:
        """The place of `key`. If it is not there yet, `fill` is called with the place to load."""
        schedule, contents = self._schedule, self._contents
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
