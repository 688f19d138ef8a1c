"""Finds the layers that put a tensor's values in another order.

An *order* is an array that says, for each value wanted, where it lies in the flattened tensor.
-1 stands for a zero.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ftrain.ir import ops
from ftrain.ir.window import Shape


def in_order(shape: Sequence[int]) -> np.ndarray:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def is_in_order(order: np.ndarray) -> bool:
    return np.array_equal(order, in_order(order.shape))


def as_shape(sizes: Sequence[int]) -> Shape:
    """The first size as the channels, the last as the columns, and all between as the rows."""
    channels, *others = sizes or (1,)
    return channels, math.prod(others[:-1]), math.prod(others[-1:])


def channels_along(order: np.ndarray, shape: Shape, axis: int) -> np.ndarray | None:
    """The tensor's channel at each index of `axis`, if that is the axis of its channels."""
    if order.shape[axis] != shape[0]:
        return None
    channels = np.moveaxis(order, axis, 0).reshape(shape[0], -1) // (shape[1] * shape[2])
    return channels[:, 0] if (channels == channels[:, :1]).all() else None


def nearest(length: int, new: int, scale: float | None = None) -> np.ndarray:
    """The input that each output of PyTorch's nearest upsampling takes."""
    places = np.arange(new, dtype=np.float32) * np.float32(1 / scale if scale else length / new)
    return np.minimum(places.astype(int), length - 1)


def steps(shape: Shape, order: np.ndarray) -> list[ops.Op]:
    """The operations that make `order`, which has three axes, from a tensor of `shape`."""
    wanted, count = as_shape(order.shape), math.prod(shape)
    if order.size == count and is_in_order(order):
        return _reshape(shape, wanted)
    for axes in itertools.permutations(range(3)):
        unturned = order.transpose(np.argsort(axes).tolist())
        if (select := _select(shape, unturned)) is not None:
            moved = [axis for axis, size in zip(axes, wanted, strict=True) if size > 1]
            if moved == sorted(moved):
                return select + _reshape(as_shape(unturned.shape), wanted)
            return [*select, ops.Transpose((axes[0], axes[1], axes[2]))]
    line, rows = (shape[0], 1, count // shape[0]), order.reshape(len(order), 1, -1)
    if (select := _select(line, rows)) is None:  # values change both channel and place
        line, rows = (count, 1, 1), order.reshape(-1, 1, 1)
        select = [ops.Select(channels=tuple(order.ravel().tolist()))]
    return _reshape(shape, line) + select + _reshape(as_shape(rows.shape), wanted)


def _reshape(shape: Shape, wanted: Shape) -> list[ops.Op]:
    if shape == wanted:
        return []
    return [ops.Flatten() if wanted[1:] == (1, 1) else ops.Reshape(wanted)]


def _select(shape: Shape, order: np.ndarray) -> list[ops.Op] | None:
    """None, unless the order takes whole channels, rows and columns."""
    places = np.unravel_index(np.maximum(order, 0), shape)
    lists = [
        np.where(order < 0, -1, own).max(tuple({0, 1, 2} - {axis}))
        for axis, own in enumerate(places)
    ]
    if order.max() < 0:
        lists[1:] = [np.zeros_like(own) for own in lists[1:]]
    channels, rows, columns = np.ix_(*lists)
    is_zero = (channels < 0) | (rows < 0) | (columns < 0)
    taken = np.where(is_zero, -1, (channels * shape[1] + rows) * shape[2] + columns)
    if not np.array_equal(taken, order):
        return None
    chosen = [
        None if own.tolist() == list(range(size)) else tuple(own.tolist())
        for own, size in zip(lists, shape, strict=True)
    ]
    return [ops.Select(*chosen)] if any(chosen) else []
