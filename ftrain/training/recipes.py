"""The default recipe: what fills in the options that the user left open."""

import dataclasses
import math
import statistics
from typing import Any

import numpy as np

from ftrain.ir import ops
from ftrain.models.finetuning import frozen_parameters
from ftrain.models.model import Model
from ftrain.models.pretrained import is_correlated, is_trained
from ftrain.numbers import ceil_div
from ftrain.options import Recipe
from ftrain.quant.optimisers import WEIGHTED
from ftrain.runs.storage import FORMAT_1

_EPOCHS, _FEWEST_STEPS = 10, 600
_MOMENTUM = 0.9
_NORMALISED_BETA = 0.6  # at the high rates that batch norm allows, more momentum overshoots
_WARMUP_SHARE = 0.3
# With no known length, the warm-up is short. A rate that will never fall starts lower.
_OPEN_WARMUP, _ENDLESS_GAIN = 20, 0.5
_CYCLE_MOMENTA, _GAMMA = (0.95, 0.85), 0.1  # the defaults of PyTorch's OneCycleLR and StepLR
_USUAL_BATCH = 64
# So few samples' statistics are unlike the stored ones, so the run ends by training with those.
_TINY_BATCH, _STATISTICS_SHARE = 2, 0.3
# One sample's own statistics hide it from a global pool, so they only set the stored ones.
_SINGLE_SAMPLE_STEPS = 50
# A larger minibatch raises the rate by at most this, and by nothing in a run of few steps.
_MOST_GROWTH, _FEW_STEPS = 2, 100

# Adam moves every weight by about the rate, so a wide layer's output moves the most.
_ADAM_RATE = 0.06  # over the root of the largest fan-in
_LOWEST_ADAM_RATE, _HIGHEST_ADAM_RATE = 0.001, 0.03
# Trained weights may move by this share of their size, with batch statistics and without.
_TUNING_SHARES = {True: 0.015, False: 0.005}
_MOST_HASTE = 2.5  # a short run moves them faster, by up to this
_NORMALISED_GAIN, _NEW_HEAD_GAIN = 2.5, 4
_LEAST_KEPT = 0.25  # the weights that a pruned recurrent layer keeps must grow to stand for all
# By whether the network is trained, and whether it takes batch statistics.
_SGD_RATES = {(False, False): 0.05, (False, True): 0.1, (True, False): 0.005, (True, True): 0.02}
_CLIP = 1.0  # for SGD, and for recurrent layers, whose gradients can grow with each time step

_WEIGHT_DECAY = 0.05


def completed(recipe: Recipe, model: Model, samples: int, steps: int | None) -> Recipe:
    """The recipe with every choice made, for so many training samples, or 0 if that is unknown.

    `model` has only the weights that it brought.
    """
    by_hand = recipe.lr is not None or recipe.momentum is not None
    recipe = _filled(recipe, optimizer="sgd" if by_hand else "adamw")
    batch = min(recipe.batch_size, samples or recipe.batch_size)
    per_epoch, scale = ceil_div(samples, recipe.batch_size), math.sqrt(batch / _USUAL_BATCH)
    fewest = _FEWEST_STEPS if by_hand else round(_FEWEST_STEPS / max(scale, 1))
    epochs = recipe.epochs or _default_epochs(per_epoch, max(fewest, steps or 0))
    recipe = _with_schedule(recipe, epochs)
    if recipe.weight_decay is not None:
        recipe = _filled(recipe, weight_decay_on="all")
    if recipe.lr is None:
        length = epochs * per_epoch or _FEWEST_STEPS
        # Each pixel or time step that has a class of its own counts as a sample.
        cases = batch * (model.graph.output_count // model.class_outputs)
        most = min(_MOST_GROWTH, max(math.sqrt(length / _FEW_STEPS), 1))
        growth = min(math.sqrt(cases / _USUAL_BATCH), most)
        growth *= _ENDLESS_GAIN if not samples and recipe.schedule == "constant" else 1
        warmup = int(_WARMUP_SHARE * length) if samples else _OPEN_WARMUP
        warmup = 0 if recipe.schedule == "one-cycle" else warmup
        normalised = _takes_statistics(recipe, model)
        recurs = any(isinstance(layer.op, ops.Recurrent) for layer in model.graph.layers)
        kept = max(1 - recipe.prune, _LEAST_KEPT) if recurs else 1
        rates = _rates(recipe.optimizer, model, normalised, kept, length)
        rate, head = (_rounded(r * growth) for r in rates)
        recipe = _filled(recipe, lr=rate, warmup=warmup)
        recipe = _filled(recipe, head_lr=None if head == rate else head)
        if normalised and batch <= _TINY_BATCH:
            until = math.ceil(_STATISTICS_SHARE * length)
            until = min(until, _SINGLE_SAMPLE_STEPS) if batch == 1 else until
            recipe = _filled(recipe, batch_norm_steps=until)
        if recipe.optimizer == "sgd" or recurs:
            recipe = _filled(recipe, clip=_CLIP)
        if recipe.optimizer != "sgd" and normalised:
            recipe = _filled(recipe, momentum=_NORMALISED_BETA)
        if recipe.optimizer == "adamw":
            recipe = _filled(recipe, weight_decay=_WEIGHT_DECAY, weight_decay_on="weights")
    return _filled(recipe, epochs=epochs, momentum=_MOMENTUM, weight_decay=0.0, **FORMAT_1)


def with_epochs_for(recipe: Recipe, steps_per_epoch: int, steps: int | None) -> Recipe:
    """The recipe with the default length, now that the first epoch has shown its own."""
    epochs = _default_epochs(steps_per_epoch, max(_FEWEST_STEPS, steps or 0))
    return dataclasses.replace(recipe, epochs=epochs)


def _default_epochs(steps_per_epoch: int, fewest_steps: int) -> int:
    """The length of a run that was given none. `steps_per_epoch` is 0 while it is unknown."""
    return max(_EPOCHS, ceil_div(fewest_steps, steps_per_epoch or fewest_steps))


def _with_schedule(recipe: Recipe, epochs: int) -> Recipe:
    if recipe.schedule == "step":
        return _filled(recipe, step_size=ceil_div(epochs, 3), gamma=_GAMMA)
    if recipe.schedule == "one-cycle" and recipe.momentum is None:
        return _filled(recipe, momentum=_CYCLE_MOMENTA[0], base_momentum=_CYCLE_MOMENTA[1])
    return recipe


def _takes_statistics(recipe: Recipe, model: Model) -> bool:
    """Whether a batch norm that trains follows at least half of the hidden layers."""
    trained = model.graph.parameters.keys() - frozen_parameters(model.graph, recipe)
    norms = sum(name.endswith(".running_mean") for name in trained)
    return 2 * norms >= max(len(_fan_ins(model)) - 1, 1)


def _rates(
    optimizer: str | None, model: Model, normalised: bool, kept: float, steps: int
) -> tuple[float, float]:
    """The rate at the usual batch, and the last layer's. `kept` is what pruning will leave."""
    by_weight, trained = _fan_ins(model), is_trained(model)
    if optimizer == "sgd":
        return _SGD_RATES[trained, normalised], _SGD_RATES[False, normalised]
    fan_ins = list(by_weight.values()) or [1]
    rate = _adam_rate(max(fan_ins), _NORMALISED_GAIN if normalised else 1 / kept)
    new_head_rate = _adam_rate(fan_ins[-1], _NEW_HEAD_GAIN)
    *body, head = [model.weights.get(name) for name in by_weight] or [None]
    sizes = [float(np.median(abs(w[w != 0]))) for w in body if w is not None and w.any()]
    if not (trained and sizes):
        # Batch norm holds the features' size, so the last layer must make the outputs grow.
        return rate, new_head_rate if normalised else rate
    haste = min(max(math.sqrt(_FEWEST_STEPS / steps), 1), _MOST_HASTE)
    rate = min(rate, haste * min(rate / 2, _TUNING_SHARES[normalised] * statistics.median(sizes)))
    is_new = head is None or not (model.bits or is_correlated(head))
    return rate, max(rate, new_head_rate if is_new else _adam_rate(fan_ins[-1], 0.5))


def _fan_ins(model: Model) -> dict[str, int]:
    """How many inputs one output of each layer sums, by the name of the layer's weight."""
    shapes, found = model.graph.parameters, {}
    for layer in model.graph.layers:
        op, name = layer.op, f"{layer.name}.weight"
        if isinstance(op, ops.Recurrent) and f"{name}_ih" in shapes:
            found[f"{name}_hh"] = shapes[f"{name}_ih"][1] + op.features
        elif isinstance(op, ops.ConvTranspose) and name in shapes:
            taps = math.prod(map(ceil_div, op.window.kernel, op.window.stride))
            found[name] = shapes[name][0] // op.groups * taps
        elif isinstance(op, WEIGHTED) and name in shapes:  # one that shares another's has none
            found[name] = math.prod(shapes[name][1:])
    return found


def _adam_rate(fan_in: int, gain: float) -> float:
    return min(gain * max(_ADAM_RATE / math.sqrt(fan_in), _LOWEST_ADAM_RATE), _HIGHEST_ADAM_RATE)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def describe(recipe: Recipe, steps_per_epoch: int) -> str:
    """A completed recipe in one line. `steps_per_epoch` is 0 if it is unknown."""
    parts = {
        f"{recipe.optimizer} at a learning rate of {recipe.lr:g}": True,
        f"{recipe.head_lr or 0:g} for the last layer": recipe.head_lr is not None,
        f"{recipe.warmup} steps of warm-up": recipe.warmup,
        f"{recipe.schedule} schedule": True,
        f"times {recipe.gamma} every {recipe.step_size} epochs": recipe.step_size,
        f"weight decay {recipe.weight_decay:g}": recipe.weight_decay,
        f"gradients clipped to a norm of {recipe.clip:g}": recipe.clip,
        "batch norm frozen": recipe.batch_norm == "frozen",
        f"batch norm frozen after {recipe.batch_norm_steps} steps": recipe.batch_norm_steps,
        f"label smoothing {recipe.label_smoothing:g}": recipe.label_smoothing,
        "class weights": recipe.class_weights,
        f"patience {recipe.patience}": recipe.patience,
        f"{recipe.prune:.0%} of the weights pruned": recipe.prune,
    }
    length = f"{recipe.epochs:,} x {steps_per_epoch:,} steps at " if steps_per_epoch else ""
    length += f"batch {recipe.batch_size:,}"
    return f"Recipe: {', '.join(text for text, used in parts.items() if used)}; {length}"


def _filled(recipe: Recipe, **defaults: Any) -> Recipe:
    missing = {name: value for name, value in defaults.items() if getattr(recipe, name) is None}
    return dataclasses.replace(recipe, **missing)
