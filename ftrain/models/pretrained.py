"""Telling a model that has been trained from one whose weights are still random."""

import math

import numpy as np

from ftrain.ir import ops
from ftrain.models.model import Model

# Random weights pass for trained ones with a probability below exp(-this).
_SURPRISE = 16

_MOST_ROWS, _MOST_COLUMNS = 256, 4096


def weight_names(model: Model) -> list[str]:
    layers = model.graph.layers
    return [
        f"{layer.name}.weight" for layer in layers if isinstance(layer.op, ops.Conv | ops.Dense)
    ]


def is_trained(model: Model) -> bool:
    """Whether the model's weights have learnt something, or are as an initialiser drew them.

    A few new layers do not count. Nor do running statistics, which any forward pass moves.
    """
    if model.ranges or model.bits:  # ftrain trained it
        return True
    brought = map(model.weights.get, weight_names(model))
    verdicts = [is_correlated(weight) for weight in brought if weight is not None]
    return any(verdicts) and 3 * sum(verdicts) >= len(verdicts)


def is_correlated(weight: np.ndarray) -> bool:
    """A chi-squared test of whether the signs of a layer's filters agree more than by chance.

    Signs make it hold for any distribution, and for any scale that was folded into a channel.
    """
    matrix = weight.reshape(len(weight), -1)
    matrix = (matrix if len(matrix) <= matrix.shape[1] else matrix.T)[:_MOST_ROWS, :_MOST_COLUMNS]
    middle = 0 if matrix.min() < 0 else np.median(matrix)
    signs = np.sign(matrix - middle)
    pairs = np.triu_indices(len(signs), 1)
    agreements, chances = ((s @ s.T)[pairs] for s in (signs, np.abs(signs)))
    statistic = (np.square(agreements, dtype=np.float64) / np.maximum(chances, 1)).sum()
    freedom = np.count_nonzero(chances)
    # Laurent and Massart's bound on the distribution's tail.
    return bool(statistic > freedom + 2 * math.sqrt(freedom * _SURPRISE) + 2 * _SURPRISE)
