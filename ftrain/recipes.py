"""The default recipe: what fills in the options that the user left open."""

import dataclasses
import math
from typing import Any

import numpy as np

from ftrain import ops
from ftrain.model import Model
from ftrain.options import Recipe

# How format-1 runs were trained, in the options that their files lack.
FORMAT_1 = {"warmup": 0, "clip": 0.0, "weight_decay_on": "all"}
# The options that a completed recipe never leaves as None, beside those that have a default.
CHOSEN = ("epochs", "optimizer", "lr", "momentum", "weight_decay", *FORMAT_1)

_EPOCHS, _FEWEST_STEPS = 10, 600
_MOMENTUM = 0.9
_USUAL_BATCH = 64
_RATES = {"sgd": 0.05, "adam": 0.001, "adamw": 0.001}
_FINE_TUNING_SHARE = 0.1

# Random weights pass for trained ones with a probability below exp(-this).
_SURPRISE = 16
_MOST_ROWS, _MOST_COLUMNS = 256, 4096


def completed(recipe: Recipe, model: Model, samples: int, steps: int | None) -> Recipe:
    """The recipe with every choice made. `model` has only the weights that it brought."""
    by_hand = recipe.lr is not None or recipe.momentum is not None
    recipe = _filled(recipe, optimizer="sgd" if by_hand else "adamw", momentum=_MOMENTUM)
    per_epoch = -(-samples // recipe.batch_size)
    epochs = recipe.epochs or max(_EPOCHS, -(-max(_FEWEST_STEPS, steps or 0) // per_epoch))
    if recipe.lr is None:
        rate = _RATES[recipe.optimizer or ""] * (_FINE_TUNING_SHARE if is_trained(model) else 1)
        rate *= math.sqrt(min(recipe.batch_size / _USUAL_BATCH, 1))
        clip = 1.0 if recipe.optimizer == "sgd" else 0.0
        recipe = _filled(recipe, lr=rate, warmup=epochs * per_epoch // 10, clip=clip)
    return _filled(
        recipe, epochs=epochs, weight_decay=0.0, weight_decay_on="all", warmup=0, clip=0.0
    )


def describe(recipe: Recipe, steps_per_epoch: int) -> str:
    """A completed recipe in one line."""
    parts = {
        f"{recipe.optimizer} at a learning rate of {recipe.lr:g}": True,
        f"{recipe.head_lr or 0:g} for the last layer": recipe.head_lr is not None,
        f"{recipe.warmup} steps of warm-up": recipe.warmup,
        f"{recipe.schedule} schedule": True,
        f"weight decay {recipe.weight_decay:g}": recipe.weight_decay,
        f"gradients clipped to a norm of {recipe.clip:g}": recipe.clip,
        "batch norm frozen": recipe.batch_norm == "frozen",
    }
    length = f"{recipe.epochs:,} x {steps_per_epoch:,} steps at batch {recipe.batch_size:,}"
    return f"Recipe: {', '.join(text for text, used in parts.items() if used)}; {length}"


def _filled(recipe: Recipe, **defaults: Any) -> Recipe:
    missing = {name: value for name, value in defaults.items() if getattr(recipe, name) is None}
    return dataclasses.replace(recipe, **missing)


def is_trained(model: Model) -> bool:
    """Whether the model's weights have learnt something, or are as an initialiser drew them.

    A few new layers do not count. Nor do running statistics, which any forward pass moves.
    """
    if model.tops or model.bits:  # ftrain trained it
        return True
    layers = (layer for layer in model.graph.layers if isinstance(layer.op, ops.Conv | ops.Dense))
    brought = (model.weights.get(f"{layer.name}.weight") for layer in layers)
    verdicts = [_is_correlated(weight) for weight in brought if weight is not None]
    return any(verdicts) and 3 * sum(verdicts) >= len(verdicts)


def _is_correlated(weight: np.ndarray) -> bool:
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
