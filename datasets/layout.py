"""The axes of a user's samples, and how they become a model's channels, rows and columns."""

import math
from dataclasses import dataclass

import numpy as np

from ftrain.ir.window import Shape

_MOST_COLOURS = 4
_SMALLEST_SIDE = 8  # of a square image that is given as a row


@dataclass(frozen=True)
class Layout:
    """How an array holds one sample: its shape, of any rank, and the order of its values.

    Flattened, the values run by channel, row and column, or with `channels_last` by row, column
    and channel. A time series has one row.
    """

    shape: tuple[int, ...]
    channels_last: bool = False

    def arrange(self, x: np.ndarray, shape: Shape) -> np.ndarray:
        """Samples in this layout, as samples of `shape`."""
        if self.channels_last:
            channels = self.shape[-1] if is_flat(shape) else shape[0]
            x = x.reshape(len(x), math.prod(shape) // channels, channels).transpose(0, 2, 1)
        return np.ascontiguousarray(x).reshape(len(x), *shape)

    def restore(self, x: np.ndarray) -> np.ndarray:
        """Undo `arrange`."""
        x = x.transpose(0, 2, 3, 1) if self.channels_last else x
        return x.reshape(len(x), *self.shape)


@dataclass(frozen=True)
class DeclaredInput:
    """The input that a model from elsewhere takes, as its author wrote it."""

    layout: Layout
    in_file: bool = False  # an ONNX file, rather than a module


def is_flat(shape: Shape) -> bool:
    return shape[1:] == (1, 1)


def guess(sample: tuple[int, ...]) -> tuple[Layout, Shape]:
    """The layout and the model's input for samples of this shape, where no model says more."""
    if len(sample) == 1:
        return Layout(sample), (sample[0], 1, 1)
    if len(sample) == 2:
        return Layout(sample), (1, sample[0], sample[1])
    first, middle, last = sample
    if first > _MOST_COLOURS and middle != last and (last <= _MOST_COLOURS or first == middle):
        return Layout(sample, channels_last=True), (last, first, middle)
    return Layout(sample), (first, middle, last)


def find(sample: tuple[int, ...], shape: Shape, known: Layout | None) -> Layout | None:
    """How samples of this shape hold an input of `shape`, if they do. `known` settles any doubt."""
    if math.prod(sample) != math.prod(shape):
        return None
    usual = bool(known and known.channels_last)
    if len(sample) == 1:
        return Layout(sample, usual and not is_flat(shape))
    if known and sample == known.shape:
        return known
    if is_flat(shape):
        return guess(sample)[0]
    for channels_last in (usual, not usual):
        if _squeezed(sample) == _squeezed((*shape[1:], shape[0]) if channels_last else shape):
            return Layout(sample, channels_last)
    return Layout(sample, usual) if known and _squeezed(sample) == _squeezed(known.shape) else None


def square_image(count: int) -> Shape | None:
    """The grey or RGB square that has so many values."""
    for channels in (1, 3):
        side = math.isqrt(count // channels)
        if side >= _SMALLEST_SIDE and channels * side * side == count:
            return channels, side, side
    return None


def possible_inputs(sample: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The shapes, of any rank, in which a module might take such samples; the likeliest first."""
    count, usual = math.prod(sample), guess(sample)[1]
    shapes: list[tuple[int, ...] | None]
    if is_flat(usual):
        shapes = [(count,), square_image(count), (1, count), (count, 1)]
    elif len(sample) == 2:
        shapes = [usual, sample, sample[::-1], (count,)]
    else:
        shapes = [sample, usual, (sample[2], *sample[:2]), (*sample[1:], sample[0])]
        shapes += [_squeezed(sample), (count,)]
    return [shape for shape in dict.fromkeys(shapes) if shape]


def shape_text(shape: tuple[int, ...]) -> str:
    flat = all(size == 1 for size in shape[1:])
    return f"{shape[0]:,} features" if flat else "x".join(map(str, shape))


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)
