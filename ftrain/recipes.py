"""The default recipe: what fills in the options that the user left open."""

import dataclasses
import math
import statistics
from typing import Any

import numpy as np

from ftrain import noise, ops, seeds
from ftrain.datasets.dataset import Split
from ftrain.datasets.preprocess import Preprocess
from ftrain.finetuning import frozen_parameters
from ftrain.model import Model
from ftrain.options import Recipe

# How format-1 runs were trained, in the options that their files lack.
FORMAT_1 = {"warmup": 0, "clip": 0.0, "weight_decay_on": "all"}
# The options that a completed recipe never leaves as None, beside those that have a default.
CHOSEN = ("epochs", "optimizer", "lr", "momentum", "weight_decay", *FORMAT_1)

_EPOCHS, _FEWEST_STEPS = 10, 600
_MOMENTUM = 0.9
_WARMUP_SHARE = 0.2
_USUAL_BATCH = 64
# A larger minibatch raises the rate by at most this, and by nothing in a run of few steps.
_MOST_GROWTH, _FEW_STEPS = 2, 100

# Adam moves every weight by about the rate, so a wide layer's output moves the most.
_ADAM_RATE = 0.06  # over the root of the largest fan-in
_LOWEST_ADAM_RATE, _HIGHEST_ADAM_RATE = 0.001, 0.03
# Trained weights may move by this share of their size, with batch statistics and without.
_TUNING_SHARES = {True: 0.03, False: 0.01}
_NORMALISED_GAIN = _NEW_HEAD_GAIN = 4
# By whether the network is trained, and whether it takes batch statistics.
_SGD_RATES = {(False, False): 0.05, (False, True): 0.1, (True, False): 0.005, (True, True): 0.02}
_SGD_CLIP = 1.0

_WEIGHT_DECAY = 0.05
_NOISE_DECAY, _MOST_NOISE_DECAY = 40, 0.04  # times the rate: for one sample of pure noise; at most
_WIDE = 128  # units

# Random weights pass for trained ones with a probability below exp(-this).
_SURPRISE = 16
_MOST_ROWS, _MOST_COLUMNS = 256, 4096


def completed(recipe: Recipe, model: Model, training: Split, steps: int | None) -> Recipe:
    """The recipe with every choice made. `model` has only the weights that it brought."""
    by_hand = recipe.lr is not None or recipe.momentum is not None
    recipe = _filled(recipe, optimizer="sgd" if by_hand else "adamw", momentum=_MOMENTUM)
    samples = len(training)
    batch, per_epoch = min(recipe.batch_size, samples), -(-samples // recipe.batch_size)
    scale = math.sqrt(batch / _USUAL_BATCH)
    fewest = _FEWEST_STEPS if by_hand else round(_FEWEST_STEPS / max(scale, 1))
    epochs = recipe.epochs or max(_EPOCHS, -(-max(fewest, steps or 0) // per_epoch))
    if recipe.weight_decay is not None:
        recipe = _filled(recipe, weight_decay_on="all")
    if recipe.lr is None:
        length = epochs * per_epoch
        growth = min(scale, _MOST_GROWTH, max(math.sqrt(length / _FEW_STEPS), 1))
        rate, head_rate = (r and _rounded(r * growth) for r in _rates(recipe, model))
        recipe = _filled(recipe, lr=rate, head_lr=head_rate, warmup=int(_WARMUP_SHARE * length))
        if recipe.optimizer == "sgd":
            recipe = _filled(recipe, clip=_SGD_CLIP)
        if recipe.optimizer == "adamw" and recipe.weight_decay is None:
            noisy = _decay_for_noise(model, training)
            decay = max(_WEIGHT_DECAY, noisy * min(scale, 1) ** 2 / (rate or 1))
            recipe = _filled(recipe, weight_decay=_rounded(decay), weight_decay_on="weights")
    return _filled(
        recipe, epochs=epochs, weight_decay=0.0, weight_decay_on="all", warmup=0, clip=0.0
    )


def _rates(recipe: Recipe, model: Model) -> tuple[float, float | None]:
    """The rate at the usual batch, and the last layer's if that differs."""
    shapes = {name: model.graph.parameters[name] for name in _weight_names(model)}
    fan_ins = [math.prod(shape[1:]) for shape in shapes.values()] or [1]
    frozen = frozen_parameters(model.graph, recipe)
    norms = sum(name.endswith(".running_mean") for name in model.graph.parameters.keys() - frozen)
    normalised, trained = 2 * norms >= max(len(shapes) - 1, 1), is_trained(model)
    if recipe.optimizer == "sgd":
        return _SGD_RATES[trained, normalised], _SGD_RATES[False, False] if trained else None
    rate = _adam_rate(max(fan_ins), _NORMALISED_GAIN if normalised else 1)
    *body, head = [model.weights.get(name) for name in shapes] or [None]
    sizes = [float(np.median(abs(w[w != 0]))) for w in body if w is not None and w.any()]
    if not (trained and sizes):
        return rate, None
    rate = min(rate / 2, _TUNING_SHARES[normalised] * statistics.median(sizes))
    is_new = head is None or not (model.bits or _is_correlated(head))
    return rate, max(rate, _adam_rate(fan_ins[-1], _NEW_HEAD_GAIN if is_new else 0.5))


def _adam_rate(fan_in: int, gain: float) -> float:
    return min(gain * max(_ADAM_RATE / math.sqrt(fan_in), _LOWEST_ADAM_RATE), _HIGHEST_ADAM_RATE)


def _decay_for_noise(model: Model, training: Split) -> float:
    """The share that each step takes off the weights, lest a wide network memorise a noisy table.

    As in ridge regression, it grows with the noise and falls with the number of samples.
    A narrow or deep network would not survive as much.
    """
    graph = model.graph
    hidden = [graph.parameters[name][0] for name in _weight_names(model)[:-1]]
    if graph.input_shape[1:] != (1, 1) or not hidden or is_trained(model):
        return 0
    order = seeds.generator(0, "noise").permutation(len(training))
    some = training.take(order[: noise.MOST_SAMPLES])
    x = (model.preprocess or Preprocess()).apply(some.x).reshape(len(some), -1)
    share = noise.unexplained_share(x, model.targets(some.y))
    capacity = min(min(hidden) / _WIDE, 1) * min(2 / len(hidden), 1)
    return capacity * min(_NOISE_DECAY * share**1.5 / len(training), _MOST_NOISE_DECAY)


def _weight_names(model: Model) -> list[str]:
    layers = model.graph.layers
    return [
        f"{layer.name}.weight" for layer in layers if isinstance(layer.op, ops.Conv | ops.Dense)
    ]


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
    brought = map(model.weights.get, _weight_names(model))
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
