"""The default recipe: what fills in the options that the user left open."""

import dataclasses

from ftrain import ops
from ftrain.model import Model
from ftrain.options import Recipe

_EPOCHS, _FEWEST_STEPS = 10, 600
_RATES = {"sgd": 0.05, "adam": 0.001}
_FINE_TUNING_SHARE = 0.1


def completed(recipe: Recipe, model: Model, samples: int, steps: int | None) -> Recipe:
    """`model` has only the weights that it brought."""
    per_epoch = -(-samples // recipe.batch_size)
    epochs = recipe.epochs or max(_EPOCHS, -(-max(_FEWEST_STEPS, steps or 0) // per_epoch))
    rate = _default_rate(model, recipe.optimizer) if recipe.lr is None else recipe.lr
    return dataclasses.replace(recipe, epochs=epochs, lr=rate)


def _default_rate(model: Model, optimizer: str) -> float:
    rate = _RATES[optimizer] * (_FINE_TUNING_SHARE if model.weights else 1)
    # Stored statistics no longer follow the weights before them, which steepens the loss for SGD.
    if optimizer == "sgd" and any(isinstance(x.op, ops.Normalise) for x in model.graph.layers):
        return rate * _FINE_TUNING_SHARE
    return rate
