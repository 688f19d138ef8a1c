"""Samples that stay on disk until they are used, and functions for those and for arrays alike.

Each function gives the same values for a `LazyArray` as for the NumPy array that it stands for.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from ftrain.errors import FtrainError
from ftrain.utilities.ahead import map_ahead

STREAMED_BYTES = 256 << 20  # more than this is not read into memory
MAX_BYTES = 16 << 30  # of what has to be
_READ_BYTES = 4 << 20
_CACHED_VALUES = 1 << 16  # passes over this many stay in the CPU's cache


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise FtrainError(
            f"it holds {size >> 30:,} GiB or more; the limit is {MAX_BYTES >> 30} GiB"
        )


def is_large(size: int) -> bool:
    return size > STREAMED_BYTES


class LazyArray:
    """An array whose samples are read when it is indexed, as those of an h5py dataset are.

    `read` takes the numbers of some samples, in any order, and may be called from any thread.
    """

    def __init__(
        self, shape: Sequence[int], dtype: Any, read: Callable[[np.ndarray], np.ndarray]
    ) -> None:
        self.shape, self.dtype, self._read = tuple(shape), np.dtype(dtype), read
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        # What a pass has found out about each sample, by the function that computes it.
        self.summaries: dict[Callable[[np.ndarray], np.ndarray], np.ndarray] = {}

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"LazyArray({self.shape}, {self.dtype})"

    def __getitem__(self, index: Any) -> np.ndarray:
        first, *rest = index if isinstance(index, tuple) else (index,)
        rows = _numbers(first, len(self))
        x = self._read(rows.ravel()) if rows.size else np.empty((0, *self.shape[1:]), self.dtype)
        return x[(slice(None) if rows.ndim else 0, *rest)]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        check_size(self.nbytes)
        whole, step = np.empty(self.shape, dtype or self.dtype), _samples_in(self, _READ_BYTES)
        for start in range(0, len(self), step):
            whole[start : start + step] = self[start : start + step]
        return whole


Samples: TypeAlias = np.ndarray | LazyArray
AnySamples = TypeVar("AnySamples", bound=Samples)  # what comes out is of the kind that went in


def of(x: Samples) -> LazyArray:
    return x if isinstance(x, LazyArray) else LazyArray(x.shape, x.dtype, x.__getitem__)


def take(x: Samples, samples: np.ndarray | slice) -> Samples:
    """Some of the samples, without reading them."""
    if not isinstance(x, LazyArray):
        return x[samples]
    rows = _numbers(samples, len(x))
    taken = LazyArray((len(rows), *x.shape[1:]), x.dtype, lambda some: x[rows[some]])
    taken.summaries = {summary: values[rows] for summary, values in x.summaries.items()}
    return taken


def every(x: Samples, step: int) -> Samples:
    """As `x[::step]`, without reading them."""
    return take(x, slice(None, None, step))


def mapped(
    x: AnySamples, change: Callable[[np.ndarray], np.ndarray], keeps_values: bool = False
) -> AnySamples:
    """The samples after a change to each. With `keeps_values`, it only moves or casts them."""
    if not isinstance(x, LazyArray):
        return cast(AnySamples, change(cast(np.ndarray, x)))
    one = change(np.zeros((1, *x.shape[1:]), x.dtype))
    changed = LazyArray((len(x), *one.shape[1:]), one.dtype, lambda rows: change(x[rows]))
    if keeps_values and bounds in x.summaries:
        with np.errstate(over="ignore"):
            changed.summaries[bounds] = x.summaries[bounds].astype(one.dtype)
    return cast(AnySamples, changed)


def concatenate(parts: Sequence[Samples]) -> Samples:
    if len(parts) == 1:
        return parts[0]
    if not any(isinstance(part, LazyArray) for part in parts):
        return np.concatenate(parts)
    starts = np.cumsum([0, *map(len, parts)])
    sample, dtype = parts[0].shape[1:], np.result_type(*{part.dtype for part in parts})

    def read(rows: np.ndarray) -> np.ndarray:
        owners = starts.searchsorted(rows, "right") - 1
        if (owners == owners[0]).all():
            return parts[owners[0]][rows - starts[owners[0]]].astype(dtype, copy=False)
        x = np.empty((len(rows), *sample), dtype)
        for owner in np.unique(owners):
            x[owners == owner] = parts[owner][rows[owners == owner] - starts[owner]]
        return x

    whole, known = LazyArray((int(starts[-1]), *sample), dtype, read), [*map(of, parts)]
    for summary in known[0].summaries:
        if all(summary in part.summaries for part in known):
            whole.summaries[summary] = np.concatenate([p.summaries[summary] for p in known])
    return whole


def pieces(
    x: Samples, size: int = 0, on_read: Callable[[np.ndarray], object] | None = None
) -> Iterator[np.ndarray]:
    """All samples in order, `size` at a time, or so few that they stay in the CPU's cache.

    A lazy array is read ahead on another thread, which also gives `on_read` all samples in order.
    """
    size = size or _samples_in(x, _CACHED_VALUES * x.dtype.itemsize)
    step = max(_samples_in(x, _READ_BYTES) // size, 1) * size

    def read(start: int) -> np.ndarray:
        block = x[start : start + step]
        if on_read:
            on_read(block)
        return block

    starts = range(0, len(x), step)
    is_slow = isinstance(x, LazyArray) and len(starts) > 1
    with closing(map_ahead(read, starts) if is_slow else (read(s) for s in starts)) as blocks:
        for block in blocks:
            yield from (block[start : start + size] for start in range(0, len(block), size))


def by_sample(x: Samples, summary: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """A few numbers about each sample. A lazy array remembers them, to save the next pass."""
    known = of(x).summaries
    if summary not in known:
        known[summary] = np.concatenate([summary(piece) for piece in pieces(x)])
    return known[summary]


def bounds(x: np.ndarray) -> np.ndarray:
    """The lowest and the highest value of each sample."""
    flat = x.reshape(len(x), -1)
    return np.stack([flat.min(axis=1), flat.max(axis=1)], axis=1)


def limits(x: Samples) -> tuple[float, float]:
    """The lowest and the highest value of all."""
    values = by_sample(x, bounds) if isinstance(x, LazyArray) else x
    return float(values.min()), float(values.max())


def extremes(x: Samples) -> Iterator[np.ndarray]:
    """The lowest and highest value in each channel of each sample, for a few samples at a time."""
    if _channel_bounds in of(x).summaries:
        yield from pieces(of(x).summaries[_channel_bounds])
    else:
        yield from map(_channel_bounds, pieces(x))


def surveyed(x: Samples, on_read: Callable[[np.ndarray], object]) -> Iterator[np.ndarray]:
    """As `pieces`. On the way, a lazy array learns its `extremes`, unless those are too many."""
    is_kept = isinstance(x, LazyArray) and not is_large(8 * len(x) * x.shape[1] * x.dtype.itemsize)
    found = []

    def note(block: np.ndarray) -> None:
        on_read(block)
        if is_kept:
            found.append(_channel_bounds(block))

    yield from pieces(x, on_read=note)
    if found:
        of(x).summaries[_channel_bounds] = np.concatenate(found)


def _channel_bounds(x: np.ndarray) -> np.ndarray:
    flat = x.reshape(*x.shape[:2], -1)
    return np.stack([flat.min(axis=2), flat.max(axis=2)], axis=2)


def _samples_in(x: Samples, size: int) -> int:
    return max(size // max(math.prod(x.shape[1:]) * x.dtype.itemsize, 1), 1)


def _numbers(index: Any, count: int) -> np.ndarray:
    """The numbers of the samples that a slice, a mask, a number or several numbers select."""
    if isinstance(index, slice):
        return np.arange(*index.indices(count))
    rows = np.asarray(index)
    if rows.dtype == bool and rows.shape == (count,):
        return np.flatnonzero(rows)
    is_valid = rows.dtype.kind in "iu" and ((rows >= -count) & (rows < count)).all()
    if rows.ndim > 1 or (rows.size and not is_valid):
        raise IndexError(f"{index!r} selects none of {count:,} samples")
    return rows.astype(np.int64) % max(count, 1)
