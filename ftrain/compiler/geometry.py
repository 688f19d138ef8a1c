"""How sliding windows and groups of channels are cut into tiles."""

import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ftrain.ir.window import Shape, Window
from ftrain.numbers import ceil_div


class Stretch(NamedTuple):
    """Neighbouring outputs whose windows have the same taps inside the input."""

    outputs: range
    taps: range


class Axis(NamedTuple):
    """Rows or columns: tap `t` of output `o` reads the input `o * stride + t - padding`."""

    size: int = 1
    outputs: int = 1
    kernel: int = 1
    stride: int = 1
    padding: int = 0
    # Where the outputs lie in their tensor, and the taps in the layer's own window.
    first_output: int = 0
    output_step: int = 1
    first_tap: int = 0
    tap_step: int = 1

    def input(self, output: int, tap: int) -> int:
        return output * self.stride + tap - self.padding

    def reach(self, outputs: range, taps: range) -> range:
        """The inputs under these windows, with the padding."""
        last = self.input(outputs.stop - 1, taps.stop - 1)
        return range(self.input(outputs.start, taps.start), last + 1) if taps else range(0)

    def inside(self, inputs: range) -> range:
        return range(max(inputs.start, 0), min(inputs.stop, self.size))

    def transposed(self) -> Iterator["Axis"]:
        """What carries gradients back: a sliding sum for each remainder of the stride."""
        stride = self.stride
        for first in range(min(stride, self.size)):
            before, lowest = divmod(first + self.padding, stride)
            taps = len(range(lowest, self.kernel, stride))
            count = len(range(first, self.size, stride))
            highest = lowest + stride * (taps - 1)
            yield Axis(
                self.outputs, count, taps, 1, taps - 1 - before, first, stride, highest, -stride
            )

    @property
    def window_taps(self) -> range:
        return range(self.first_tap, self.first_tap + self.kernel * self.tap_step, self.tap_step)


def axes(shape: Shape, window: Window) -> tuple[Axis, Axis]:
    rows, columns = (
        Axis(shape[1 + n], outputs, window.kernel[n], window.stride[n], window.padding[n])
        for n, outputs in enumerate(window.positions(*shape[1:]))
    )
    return rows, columns


@lru_cache(maxsize=1 << 14)
def stretches(axis: Axis, outputs: range, taps: range) -> tuple[Stretch, ...]:
    def inside(output: int) -> range:
        start = axis.input(output, 0)
        return range(max(taps.start, -start), min(taps.stop, axis.size - start))

    groups = ((list(group), kept) for kept, group in itertools.groupby(outputs, inside))
    return tuple(Stretch(range(group[0], group[-1] + 1), kept) for group, kept in groups)


def cut(count: int, size: int) -> list[range]:
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def tile_sizes(count: int, most: int) -> np.ndarray:
    """The sizes up to `most` that cut `count` things most evenly, thinned to a few dozen."""
    wanted = np.geomspace(1, max(min(count, most), 1), 32).round().astype(np.int64)
    return np.unique(ceil_div(count, ceil_div(count, wanted)))


class Piece(NamedTuple):
    """Terms of one sum that follow each other in its weights."""

    channels: range
    rows: range
    columns: range

    @property
    def size(self) -> int:
        return len(self.channels) * len(self.rows) * len(self.columns)

    def start(self, rows: Axis, columns: Axis) -> int:
        row = self.channels.start * rows.kernel + self.rows.start
        return row * columns.kernel + self.columns.start


def pieces(shape: Shape, most: int) -> list[Piece]:
    """A kernel of this shape, in pieces of at most `most` terms."""
    channels, rows, columns = shape
    if not rows * columns:
        return [Piece(range(channels), range(0), range(0))]
    sizes = (most // (rows * columns), most // columns, most)
    ranges = (cut(count, max(size, 1)) for count, size in zip(shape, sizes, strict=True))
    return [Piece(*parts) for parts in itertools.product(*ranges)]


class Channels(NamedTuple):
    """A *unit* is the outputs that the array's columns make at once.

    One loop steps through the units of a *bundle*: those of a group or, where a group has only
    one, all of them.
    """

    groups: int
    inputs: int  # of a group
    outputs: int
    columns: int

    @property
    def apart(self) -> bool:
        """Whether the units of a bundle have inputs of their own."""
        return self.outputs <= self.columns

    @property
    def width(self) -> int:
        return min(self.outputs, self.columns)

    @property
    def bundles(self) -> int:
        return 1 if self.apart else self.groups

    @property
    def units(self) -> int:
        """In a bundle."""
        return self.groups if self.apart else ceil_div(self.outputs, self.columns)

    def reads(self, bundle: int, units: range, piece: range) -> range:
        first, last = (units.start, units.stop - 1) if self.apart else (bundle, bundle)
        return range(first * self.inputs + piece.start, last * self.inputs + piece.stop)

    def writes(self, bundle: int, units: range) -> range:
        start = bundle * self.outputs
        end = start + self.outputs * (self.groups if self.apart else 1)
        return range(start + units.start * self.width, min(start + units.stop * self.width, end))

    def even_chunks(self, size: int) -> list[range]:
        """Units to run together. A last one that leaves columns idle stands alone."""
        full = self.units if self.apart else self.outputs // self.columns
        return cut(full, size) + ([range(full, self.units)] if full < self.units else [])
