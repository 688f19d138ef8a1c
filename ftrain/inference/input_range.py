"""The range of a model's input, from samples: wide enough for all but their outliers."""

import math
from collections.abc import Sequence

import numpy as np

from ftrain.controllers.data import DataController
from ftrain.datasets import lazy
from ftrain.models.model import Model
from ftrain.numbers import Format, ceil_div

_SAMPLES = 4096


def usual_sizes(model: Model, x: lazy.Samples, offsets: Sequence[int] = (0,)) -> np.ndarray:
    """For each channel, a magnitude that three in four of its samples keep to, zeros aside."""
    some = lazy.every(x, ceil_div(len(x), _SAMPLES))
    peaks = np.sort(np.concatenate(list(DataController(model, None, 0, offsets).peaks(some))), 0)
    index = len(peaks) - 1 - np.count_nonzero(peaks, axis=0) // 4
    return peaks[index, np.arange(peaks.shape[1])].astype(np.float64)


def range_exponent(
    model: Model, words: Format | None, x: lazy.Samples, offsets: Sequence[int]
) -> int:
    """The power of two that the input lies below.

    A value so far beyond the usual ones that it would leave them half their bits is left to
    saturate: a glitch, or a 9999 that stands for a missing reading.
    """
    usual = usual_sizes(model, x, offsets).max()
    limit = math.ldexp(usual, words.bits // 2 - 1) if words and usual else math.inf
    peaks = DataController(model, words, 0, offsets).peaks(x)
    return math.frexp(max(float(part.max(where=part <= limit, initial=0)) for part in peaks))[1]
