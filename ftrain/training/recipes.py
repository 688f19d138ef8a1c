"""The default recipe: what fills in the options that the user left open."""

import dataclasses
import math
import statistics
from typing import Any

import numpy as np

from ftrain.datasets.dataset import Split
from ftrain.models.finetuning import frozen_parameters
from ftrain.models.model import Model
from ftrain.models.pretrained import is_correlated, is_trained, weight_names
from ftrain.numbers import ceil_div
from ftrain.options import Recipe
from ftrain.runs.storage import FORMAT_1

_EPOCHS, _FEWEST_STEPS = 10, 600
_MOMENTUM = 0.9
_NORMALISED_BETA = 0.6  # at the high rates that batch norm allows, more momentum overshoots
_WARMUP_SHARE = 0.3
_USUAL_BATCH = 64
# So few samples' statistics are unlike the stored ones, so the run ends by training with those.
_TINY_BATCH, _STATISTICS_SHARE = 2, 0.3
# A larger minibatch raises the rate by at most this, and by nothing in a run of few steps.
_MOST_GROWTH, _FEW_STEPS = 2, 100

# Adam moves every weight by about the rate, so a wide layer's output moves the most.
_ADAM_RATE = 0.06  # over the root of the largest fan-in
_LOWEST_ADAM_RATE, _HIGHEST_ADAM_RATE = 0.001, 0.03
# Trained weights may move by this share of their size, with batch statistics and without.
_TUNING_SHARES = {True: 0.015, False: 0.005}
_NORMALISED_GAIN, _NEW_HEAD_GAIN = 2.5, 4
# By whether the network is trained, and whether it takes batch statistics.
_SGD_RATES = {(False, False): 0.05, (False, True): 0.1, (True, False): 0.005, (True, True): 0.02}
_SGD_CLIP = 1.0

_WEIGHT_DECAY = 0.05


def completed(recipe: Recipe, model: Model, training: Split, steps: int | None) -> Recipe:
    """The recipe with every choice made. `model` has only the weights that it brought."""
    by_hand = recipe.lr is not None or recipe.momentum is not None
    recipe = _filled(recipe, optimizer="sgd" if by_hand else "adamw")
    samples = len(training)
    batch, per_epoch = min(recipe.batch_size, samples), ceil_div(samples, recipe.batch_size)
    scale = math.sqrt(batch / _USUAL_BATCH)
    fewest = _FEWEST_STEPS if by_hand else round(_FEWEST_STEPS / max(scale, 1))
    epochs = recipe.epochs or max(_EPOCHS, ceil_div(max(fewest, steps or 0), per_epoch))
    if recipe.weight_decay is not None:
        recipe = _filled(recipe, weight_decay_on="all")
    if recipe.lr is None:
        length = epochs * per_epoch
        growth = min(scale, _MOST_GROWTH, max(math.sqrt(length / _FEW_STEPS), 1))
        normalised = _takes_statistics(recipe, model)
        rate, head = (_rounded(r * growth) for r in _rates(recipe.optimizer, model, normalised))
        recipe = _filled(recipe, lr=rate, warmup=int(_WARMUP_SHARE * length))
        recipe = _filled(recipe, head_lr=None if head == rate else head)
        if normalised and batch <= _TINY_BATCH:
            recipe = _filled(recipe, batch_norm_steps=math.ceil(_STATISTICS_SHARE * length))
        if recipe.optimizer == "sgd":
            recipe = _filled(recipe, clip=_SGD_CLIP)
        elif normalised:
            recipe = _filled(recipe, momentum=_NORMALISED_BETA)
        if recipe.optimizer == "adamw":
            recipe = _filled(recipe, weight_decay=_WEIGHT_DECAY, weight_decay_on="weights")
    return _filled(recipe, epochs=epochs, momentum=_MOMENTUM, weight_decay=0.0, **FORMAT_1)


def _takes_statistics(recipe: Recipe, model: Model) -> bool:
    """Whether a batch norm that trains follows at least half of the hidden layers."""
    trained = model.graph.parameters.keys() - frozen_parameters(model.graph, recipe)
    norms = sum(name.endswith(".running_mean") for name in trained)
    return 2 * norms >= max(len(weight_names(model)) - 1, 1)


def _rates(optimizer: str | None, model: Model, normalised: bool) -> tuple[float, float]:
    """The rate at the usual batch, and the last layer's."""
    names, trained = weight_names(model), is_trained(model)
    if optimizer == "sgd":
        return _SGD_RATES[trained, normalised], _SGD_RATES[False, normalised]
    fan_ins = [math.prod(model.graph.parameters[name][1:]) for name in names] or [1]
    rate = _adam_rate(max(fan_ins), _NORMALISED_GAIN if normalised else 1)
    new_head_rate = _adam_rate(fan_ins[-1], _NEW_HEAD_GAIN)
    *body, head = [model.weights.get(name) for name in names] or [None]
    sizes = [float(np.median(abs(w[w != 0]))) for w in body if w is not None and w.any()]
    if not (trained and sizes):
        # Batch norm holds the features' size, so the last layer must make the outputs grow.
        return rate, new_head_rate if normalised else rate
    rate = min(rate / 2, _TUNING_SHARES[normalised] * statistics.median(sizes))
    is_new = head is None or not (model.bits or is_correlated(head))
    return rate, max(rate, new_head_rate if is_new else _adam_rate(fan_ins[-1], 0.5))


def _adam_rate(fan_in: int, gain: float) -> float:
    return min(gain * max(_ADAM_RATE / math.sqrt(fan_in), _LOWEST_ADAM_RATE), _HIGHEST_ADAM_RATE)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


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
        f"batch norm frozen after {recipe.batch_norm_steps} steps": recipe.batch_norm_steps,
    }
    length = f"{recipe.epochs:,} x {steps_per_epoch:,} steps at batch {recipe.batch_size:,}"
    return f"Recipe: {', '.join(text for text, used in parts.items() if used)}; {length}"


def _filled(recipe: Recipe, **defaults: Any) -> Recipe:
    missing = {name: value for name, value in defaults.items() if getattr(recipe, name) is None}
    return dataclasses.replace(recipe, **missing)
