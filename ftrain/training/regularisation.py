"""The default L2 penalty on a small table, which a wide network would else learn by heart."""

import dataclasses
import math

import numpy as np

from ftrain.datasets.dataset import Split
from ftrain.ir import ops
from ftrain.models import pretrained
from ftrain.models.model import Model
from ftrain.options import Recipe
from ftrain.utilities import seeds

_MOST_ROWS, _SURVEYED_ROWS = 20_000, 400
# The penalty times the rows, for labels that are all noise. See experiments/table_benchmark.py.
_PRIORS = {"softmax": 28.0, "sigmoid": 28.0, "squared": 75.0}
_WIDE = 128  # units
# Of the kernels that estimate the noise: squared widths over the median's, and ridges.
_WIDTHS, _RIDGES = (0.01, 0.1, 1, 10, 100), np.logspace(-7, 1, 9)


def for_table(recipe: Recipe, model: Model, split: Split) -> Recipe:
    """The recipe with Adam, and a penalty that grows with the noise and falls with the rows.

    It stays as it is for a trained model, and with an optimiser, rate or decay of the user's.
    """
    chosen = (recipe.optimizer, recipe.lr, recipe.momentum, recipe.weight_decay)
    is_table = model.graph.input_shape[1:] == (1, 1) and len(split) <= _MOST_ROWS
    widths = [layer.op.features for layer in model.graph.layers if isinstance(layer.op, ops.Dense)]
    hidden = widths[:-1]
    if not (is_table and hidden) or set(chosen) != {None} or pretrained.is_trained(model):
        return recipe
    assert model.preprocess
    rows = split.take(seeds.generator(0, "noise").permutation(len(split))[:_SURVEYED_ROWS])
    raw = rows.x[:]
    x = model.preprocess.apply(raw).reshape(len(rows), -1).astype(np.float64)
    noise = unexplained_share(x, model.targets(rows.y, raw))
    penalty = _PRIORS[model.graph.loss] * math.sqrt(noise) / max(len(split), _SURVEYED_ROWS // 4)
    # A narrow or deep network would not survive as much.
    penalty *= min(min(hidden) / _WIDE, 1) * min(2 / len(hidden), 1) ** 2
    if model.graph.loss != "softmax":  # the other losses are means over the outputs
        penalty /= model.graph.output_count
    penalty *= min(x.var(axis=0).mean(), 1) ** (
        1 / len(widths)
    )  # small features need large weights
    return dataclasses.replace(
        recipe,
        optimizer="adam",
        weight_decay=float(f"{penalty:.1g}"),  # one digit, which no machine's rounding changes
        weight_decay_on=recipe.weight_decay_on or "weights",
    )


def unexplained_share(x: np.ndarray, y: np.ndarray) -> float:
    """The share of the targets' variance that the best kernel ridge regression misses.

    Each row is predicted from the others, which has a closed form.
    """
    y = y[:, y.var(axis=0) > 0]
    x, y = x - x.mean(axis=0), y - y.mean(axis=0)
    squares = np.square(x).sum(axis=1)
    distances = np.maximum(squares[:, None] + squares - 2 * x @ x.T, 0)
    if not (y.size and distances.any()):
        return 0.0
    distances /= np.median(distances[distances > 0])
    errors = [np.square(y).mean()]
    for width in _WIDTHS:
        values, vectors = np.linalg.eigh(np.exp(-distances / width))
        projected, squared = vectors.T @ y, np.square(vectors)
        for ridge in _RIDGES:
            inverse = 1 / (np.maximum(values, 0) + ridge)
            residuals = vectors @ (inverse[:, None] * projected) / (squared @ inverse)[:, None]
            errors.append(np.square(residuals).mean())
    return float(min(errors) / errors[0])
