"""The constants that the host makes for the device: function tables and pool reciprocals."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ftrain.ir import functions
from ftrain.ir.functions import Expression
from ftrain.ir.window import Padding, Shape, Window
from ftrain.numbers import SOFTMAX_ONE, Format, peak

# A softmax table reaches this power of two, beyond which its entries are all zero.
_SOFTMAX_RANGE = 4


class Table(NamedTuple):
    entries: np.ndarray
    exponent: int
    index_shift: int = 0


class _Samples(NamedTuple):
    """A function at each of a table's entries."""

    x: np.ndarray
    values: np.ndarray
    slopes: np.ndarray
    index_shift: int


@lru_cache(maxsize=256)
def value_table(function: Expression, exponent: int, words: Format, ceiling: int | None) -> Table:
    """For input words at `exponent`. With `ceiling`, entries saturate at that power of two."""
    samples = _samples(function, exponent, words)
    return _table(samples.values, words, samples.index_shift, ceiling)


@lru_cache(maxsize=256)
def slope_table(function: Expression, exponent: int, words: Format, ceiling: int | None) -> Table:
    samples = _samples(function, exponent, words)
    return _table(samples.slopes, words, samples.index_shift, ceiling)


@lru_cache(maxsize=256)
def tangent_tables(
    function: Expression, exponent: int, words: Format, ceiling: int | None
) -> tuple[Table, Table]:
    """The `a` and `b` of each entry's tangent `a * x + b`, which is level beyond `ceiling`."""
    x, values, slopes, index_shift = _samples(function, exponent, words)
    reach = math.inf if ceiling is None else 2.0**ceiling
    slopes = np.where(np.abs(values) < reach, slopes, 0)
    if index_shift < words.bits - words.index_bits:
        slopes[[0, 1, -1]] = 0  # these also serve all the inputs beyond them
    a = _table(slopes, words, index_shift)
    b = values.clip(-reach, reach) - np.ldexp(a.entries.astype(np.float64), a.exponent) * x
    return a, _table(b, words, index_shift)


@lru_cache(maxsize=64)
def magnitudes(function: Expression, exponent: int, words: Format) -> np.ndarray:
    """The size of the function and of its slope, by `word + words.limit`."""
    every_word = np.arange(-words.limit, words.limit + 1, dtype=np.float64)
    return np.abs(functions.evaluate(function, np.ldexp(every_word, exponent)))


@lru_cache(maxsize=64)
def _samples(function: Expression, exponent: int, words: Format) -> _Samples:
    middle = 1 << words.index_bits - 1
    index_shift = _index_shift(function, exponent, words)
    # Words are rounded up to an index, so that a kink at zero lies between two entries.
    centres = (np.arange(-middle, middle) << index_shift) - ((1 << index_shift) - 1) / 2
    x = np.ldexp(centres, exponent)
    x[0] = x[1]  # no symmetric word reaches the first entry
    return _Samples(x, *functions.evaluate(function, x), index_shift)


def _index_shift(function: Expression, exponent: int, words: Format) -> int:
    """The finest spacing of entries that leaves out only inputs where the function is flat."""
    coarsest = words.bits - words.index_bits
    if coarsest == 0 or functions.is_steep(function):
        return coarsest
    every_word = np.arange(-words.limit, words.limit + 1)
    values, _ = functions.evaluate(function, np.ldexp(every_word.astype(np.float64), exponent))
    unit = 2.0 ** words.exponent_for(peak(values))
    for shift in range(coarsest):
        reach = ((1 << words.index_bits - 1) - 1) << shift
        if peak(values - values[np.clip(every_word, -reach, reach) + words.limit]) <= unit:
            return shift
    return coarsest


@lru_cache(maxsize=64)
def softmax_table(exponent: int, words: Format) -> Table:
    index_shift = min(
        max(_SOFTMAX_RANGE - words.index_bits - exponent, 0), words.bits - words.index_bits
    )
    distance = np.ldexp(np.arange(1 << words.index_bits, dtype=np.float64), exponent + index_shift)
    return Table(np.rint(SOFTMAX_ONE * np.exp(-distance)).astype(np.int16), 0, index_shift)


@lru_cache(maxsize=256)
def reciprocals(shape: Shape, window: Window, counted: Padding, words: Format | None) -> Table:
    """One over the number of taps that each output of an average pool counts."""
    counts = []
    for axis, positions in enumerate(window.positions(*shape[1:])):
        start = np.arange(positions) * window.stride[axis] - window.padding[axis]
        end = np.minimum(start + window.kernel[axis], shape[1 + axis] + counted[2 + axis])
        counts.append(end - np.maximum(start, -counted[axis]))
    values = 1 / np.outer(*counts)
    return _table(values, words) if words else Table(values, 0)


def _table(
    values: np.ndarray, words: Format, index_shift: int = 0, ceiling: int | None = None
) -> Table:
    exponent = words.exponent_for(peak(values))
    if ceiling is not None:
        exponent = min(exponent, ceiling - (words.bits - 1))
        values = values.clip(-(2.0**ceiling), 2.0**ceiling)
    return Table(words.quantise(values, exponent), exponent, index_shift)
