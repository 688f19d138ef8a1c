"""Index arithmetic for tiling: which inputs and weights a part of a layer's output needs.

A *tile* is the part of a layer that the core works on between two fillings of its buffers. A *tap*
is one position in a sliding window. docs/compiler.md has a worked example.
"""

import itertools
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ftrain.ir.window import Shape, Window
from ftrain.numbers import ceil_div


class Stretch(NamedTuple):
    """Neighbouring outputs that one descriptor can compute, as the padding cuts off the same taps.

    `taps` are those that lie inside the input.
    """

    outputs: range
    taps: range


class Axis(NamedTuple):
    """A sliding window along one dimension: the rows, or the columns.

    Tap `t` of output `o` reads the input `o * stride + t - padding`.
    """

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
        """The inputs that these outputs read through these taps, with any padding."""
        last = self.input(outputs.stop - 1, taps.stop - 1)
        return range(self.input(outputs.start, taps.start), last + 1) if taps else range(0)

    def inside(self, inputs: range) -> range:
        """Those of `inputs` that are not padding."""
        return range(max(inputs.start, 0), min(inputs.stop, self.size))

    def framed(self) -> "Axis":
        """The same window over an input that has the padding in it, as zeros."""
        return self._replace(size=(self.outputs - 1) * self.stride + self.kernel, padding=0)

    def transposed(self) -> Iterator["Axis"]:
        """The sliding sums that carry a gradient back through this window.

        Inputs with the same remainder by the stride are read by the same taps, so each remainder
        gets a window of stride 1, and no product with zero is made.
        """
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
    def taps_inside(self) -> int:
        """How many taps, of all outputs together, fall inside the input."""
        found = stretches(self, range(self.outputs), range(self.kernel))
        return sum(len(stretch.outputs) * len(stretch.taps) for stretch in found)

    @property
    def window_taps(self) -> range:
        """For each tap, its number in the layer's own window."""
        return range(self.first_tap, self.first_tap + self.kernel * self.tap_step, self.tap_step)


def axes(shape: Shape, window: Window) -> tuple[Axis, Axis]:
    """The rows and the columns of `window`, as it slides over an input of this shape."""
    rows, columns = (
        Axis(shape[1 + n], outputs, window.kernel[n], window.stride[n], window.padding[n])
        for n, outputs in enumerate(window.positions(*shape[1:]))
    )
    return rows, columns


@lru_cache(maxsize=1 << 14)
def stretches(axis: Axis, outputs: range, taps: range) -> tuple[Stretch, ...]:
    """Group `outputs` by which of `taps` lie inside the input, so that padding is never run."""

    def inside(output: int) -> range:
        start = axis.input(output, 0)
        return range(max(taps.start, -start), min(taps.stop, axis.size - start))

    groups = ((list(group), kept) for kept, group in itertools.groupby(outputs, inside))
    return tuple(Stretch(range(group[0], group[-1] + 1), kept) for group, kept in groups)


def cut(count: int, size: int) -> list[range]:
    """`range(count)` in consecutive parts of `size`. The last may be shorter."""
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


@lru_cache(maxsize=1 << 12)
def tile_sizes(count: int, most: int) -> np.ndarray:
    """The tile sizes worth trying: a few dozen, up to `most`, that cut `count` most evenly."""
    wanted = np.geomspace(1, max(min(count, most), 1), 32).round().astype(np.int64)
    return np.unique(ceil_div(count, ceil_div(count, wanted)))


class Piece(NamedTuple):
    """A part of a kernel, for a sum that has too many terms to fit the buffers at once.

    Its terms follow each other in the layer's weights.
    """

    channels: range
    rows: range
    columns: range

    @property
    def size(self) -> int:
        return len(self.channels) * len(self.rows) * len(self.columns)

    def start(self, rows: Axis, columns: Axis) -> int:
        """The number of its first term in the whole kernel."""
        row = self.channels.start * rows.kernel + self.rows.start
        return row * columns.kernel + self.columns.start


def pieces(shape: Shape, most: int) -> list[Piece]:
    """Cut a kernel of this shape into pieces of at most `most` terms."""
    channels, rows, columns = shape
    if not rows * columns:
        return [Piece(range(channels), range(0), range(0))]
    sizes = (most // (rows * columns), most // columns, most)
    ranges = (cut(count, max(size, 1)) for count, size in zip(shape, sizes, strict=True))
    return [Piece(*parts) for parts in itertools.product(*ranges)]


class Channels(NamedTuple):
    """How a layer's output channels are dealt to the array's columns.

    A *panel* is the channels that the array makes at once, one in each column. A *sweep* is the
    panels that one loop of a descriptor can step through: those of one group or, where each group
    has only one panel, those of all groups.
    """

    groups: int
    inputs: int  # of a group
    outputs: int  # of a group
    columns: int  # of the array

    @property
    def apart(self) -> bool:
        """Whether each panel is a group of its own, and so reads other inputs than the next."""
        return self.outputs <= self.columns

    @property
    def width(self) -> int:
        """The columns that a full panel uses."""
        return min(self.outputs, self.columns)

    @property
    def sweeps(self) -> int:
        return 1 if self.apart else self.groups

    @property
    def panels(self) -> int:
        """How many panels a sweep has."""
        return self.groups if self.apart else ceil_div(self.outputs, self.columns)

    def reads(self, sweep: int, panels: range, piece: range) -> range:
        """The input channels that these panels read. `piece` counts within a group."""
        first, last = (panels.start, panels.stop - 1) if self.apart else (sweep, sweep)
        return range(first * self.inputs + piece.start, last * self.inputs + piece.stop)

    def writes(self, sweep: int, panels: range) -> range:
        """The output channels that these panels make."""
        start = sweep * self.outputs
        end = start + self.outputs * (self.groups if self.apart else 1)
        return range(start + panels.start * self.width, min(start + panels.stop * self.width, end))

    def even_chunks(self, size: int) -> list[range]:
        """A sweep's panels, `size` at a time. A last one that leaves columns idle stands alone."""
        full = self.panels if self.apart else self.outputs // self.columns
        return cut(full, size) + ([range(full, self.panels)] if full < self.panels else [])
