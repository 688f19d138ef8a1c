"""Means and deviations that a glitch or a sentinel, such as 9999, does not spoil."""

import math

import numpy as np

from ftrain.datasets import lazy
from ftrain.datasets.lazy import Samples
from ftrain.datasets.preprocess import Preprocess
from ftrain.numbers import ceil_div

# Values are outliers if a gap parts them from the rest that is so many times the rest's range.
_GAP = 4
_FEWEST_USUAL = 8
_CLIP_DEVIATIONS = 3  # beyond the usual values, so that an outlier still stands out
_PIXELS_SAMPLED = 1 << 17
_VALUES_SAMPLED = 1 << 26


def standardising(x: Samples) -> Preprocess:
    """Give each channel of these samples a mean of 0 and a deviation of 1, and clip outliers."""
    pixels = math.prod(x.shape[2:])
    step = ceil_div(len(x) * pixels, _PIXELS_SAMPLED) if pixels > 1 else 1
    x = np.asarray(lazy.every(x, max(step, ceil_div(x.size, _VALUES_SAMPLED))))
    means, deviations, clips = [], [], []
    for channel in range(x.shape[1]):
        values = x[:, channel].ravel().astype(np.float64)
        kept = without_outliers(values)
        centre = mean(kept)
        deviation = math.sqrt(mean((kept - centre) ** 2))
        low, high = float(kept.min()), float(kept.max())
        means.append(centre)
        deviations.append(deviation if np.float32(deviation) > 0 and low < high else 1.0)
        if len(kept) < len(values):
            margin = max(_CLIP_DEVIATIONS * deviation, (high - low) / 2)
            clips.append((channel, low - margin, high + margin))
    return Preprocess(tuple(means), tuple(deviations), clips=tuple(clips))


def mean(values: np.ndarray) -> float:
    """Summed exactly, so that every machine gets the same."""
    return math.fsum(values.tolist()) / len(values)


def without_outliers(values: np.ndarray) -> np.ndarray:
    """Leave out values that lie far from the rest, if they are few or are a repeated code."""
    distinct, counts = np.unique(values, return_counts=True)
    gaps = np.diff(distinct)
    below = np.concatenate([[0], np.cumsum(counts)])
    # Grow the usual values from the middle two, until the gaps on both sides are too wide.
    first = max(min((len(distinct) - 1) // 2, len(distinct) - 2), 0)
    if len(distinct) == 3 and gaps[0] < gaps[1]:
        first = 0
    last = min(first + 1, len(distinct) - 1)
    while (first, last) != (0, len(distinct) - 1):
        wide = np.flatnonzero(gaps > _GAP * (distinct[last] - distinct[first]))
        start = int(wide[wide < first].max(initial=-1)) + 1
        end = int(wide[wide >= last].min(initial=len(gaps)))
        if (start, end) != (first, last):
            first, last = start, end
            continue
        inside, kinds = below[last + 1] - below[first], last + 1 - first
        few = 10 * inside >= 9 * len(values)
        others = np.concatenate([distinct[:first], distinct[last + 1 :]])
        codes = len(others) < min(kinds, 4) and 4 * inside >= len(values) and not (others % 1).any()
        if inside >= _FEWEST_USUAL and (few or (codes and kinds > 2) or _are_nines(others)):
            return values[(values >= distinct[first]) & (values <= distinct[last])]
        left = gaps[first - 1] if first else math.inf
        right = gaps[last] if last < len(gaps) else math.inf
        first, last = (first - 1, last) if left < right else (first, last + 1)
    return values


def _are_nines(values: np.ndarray) -> bool:
    """The usual codes for a missing value: 99, -999, 9999 and so on."""
    return len(values) <= 2 and all(set(f"{abs(value):.15g}") == {"9"} for value in values)
