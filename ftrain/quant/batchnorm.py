"""The host's part of batch norm: from each channel's sums to the factors that the device applies.

All of it is elementwise float64 on exact integer sums, so every backend gets the same factors.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ftrain.ir import ops
from ftrain.numbers import Format, peak

_TINY = float(np.finfo(np.float32).tiny)


class Statistics(NamedTuple):
    """Of each channel of the input."""

    mean: np.ndarray
    variance: np.ndarray
    size: int = 0  # of the values behind each; 0 for the stored statistics

    @classmethod
    def stored(cls, layer: str, weights: Mapping[str, np.ndarray]) -> "Statistics":
        mean, variance = (weights[f"{layer}.{role}"].astype(np.float64) for role in ops.STATISTICS)
        return cls(mean, variance)

    @classmethod
    def of_sums(
        cls, sums: np.ndarray, squares: np.ndarray, count: int, unit: np.ndarray
    ) -> "Statistics":
        """From the sums of words, each of which stands for its channel's `unit`."""
        mean = sums / count
        return cls(mean * unit, np.maximum(squares / count - mean * mean, 0) * unit * unit, count)

    def inverse_deviation(self, eps: float) -> np.ndarray:
        return 1 / np.sqrt(np.maximum(self.variance + eps, _TINY))


def scale_and_shift(
    layer: str, weights: Mapping[str, np.ndarray]
) -> tuple[np.ndarray | float, np.ndarray | float]:
    """Gamma and beta, which a layer that is not affine lacks."""
    return weights.get(f"{layer}.weight", 1.0), weights.get(f"{layer}.bias", 0.0)


def stored_factors(
    layer: str, op: ops.BatchNorm, weights: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """The `a` and `b` of `a * x + b`, by the running statistics."""
    statistics, (gamma, beta) = Statistics.stored(layer, weights), scale_and_shift(layer, weights)
    a = gamma * statistics.inverse_deviation(op.eps)
    return a, beta - a * statistics.mean


def forward_gains(
    statistics: Statistics, eps: float, unit: np.ndarray, words: Format | None
) -> np.ndarray:
    """What normalises each channel. A deviation below its words' unit is rounding, not signal.

    Blown up, it would take the bits of the other channels' factors.
    """
    gains = statistics.inverse_deviation(eps)
    if not (words and statistics.size):
        return gains
    return np.where(statistics.variance > 0, np.minimum(gains, 1 / unit), 0)


def backward_gains(
    statistics: Statistics, eps: float, unit: np.ndarray, words: Format | None
) -> np.ndarray:
    """What scales each channel's gradient, within a range of the others that the words can hold.

    A dead channel would multiply its gradient by 316, and leave the others no bits.
    """
    gains = statistics.inverse_deviation(eps)
    if not words:
        return gains
    by_word = gains * unit
    usual = np.sort(by_word)[len(by_word) // 4]
    return np.minimum(by_word, math.ldexp(usual, words.bits // 2 - 1)) / unit


def rounded(factors: np.ndarray, words: Format | None) -> np.ndarray:
    """The factors as their words have them, so that the bias can cancel a mean exactly."""
    if not words:
        return factors
    exponent = words.exponent_for(peak(factors))
    steps = np.rint(np.ldexp(factors, -exponent))
    steps = np.minimum(steps, words.limit)
    steps = np.maximum(steps, -words.limit)
    return np.ldexp(steps, exponent)


def update_running(
    layer: str, op: ops.BatchNorm, weights: Mapping[str, np.ndarray], batch: Statistics, step: int
) -> None:
    """Move the stored statistics towards those of step number `step`, counted from 1."""
    share = 1 / step if op.momentum is None else op.momentum
    unbiased = batch.variance * (batch.size / (batch.size - 1))
    for role, seen in zip(ops.STATISTICS, (batch.mean, unbiased), strict=True):
        running = weights[f"{layer}.{role}"]
        running[:] = (1 - share) * running.astype(np.float64) + share * seen
