"""Telling the user when a run ends no better than guessing, and the likely cause."""

import math

import numpy as np

from ftrain.datasets.dataset import Split
from ftrain.inference.scoring import Evaluation
from ftrain.ir import ops
from ftrain.ir.losses import IGNORED
from ftrain.models.model import Model
from ftrain.numbers import ceil_div
from ftrain.runs.run import Run

_DEVIATIONS = 2  # by which a score must beat chance
_LEAST_R2 = 0.02
_FEW_STEPS = 100
_RECENT_SAMPLES = 2048
_MOST_TARGETS = 1 << 21
# Training losses, as shares of the best constant answer's.
_FITTED, _UNMOVED, _BLOWN_UP = 0.8, 0.97, 3


def warning(run: Run, training: Split | None, test: Evaluation | None) -> str | None:
    """Why the run is no better than guessing, if it is not. Without a test, its loss decides."""
    if not training:
        return None
    guess = _loss_of_guessing(run.model, training)
    losses = run.history["loss"]
    window = min(ceil_div(_RECENT_SAMPLES, run.recipe.batch_size), ceil_div(len(losses), 4))
    recent = float(np.mean(losses[-window:]))
    if test:
        symptom = _test_symptom(test)
    elif recent > _UNMOVED * guess > 0 and not (
        run.recipe.label_smoothing or run.recipe.class_weights
    ):
        symptom = f"training loss {recent:.4g}, against {guess:.4g} for one answer to all"
    else:
        symptom = None
    if not symptom:
        return None
    return f"The model is no better than guessing ({symptom}). {_cause(run, recent, guess)}."


def _test_symptom(test: Evaluation) -> str | None:
    if test.accuracy is None or test.balanced_accuracy is None:
        varies = test.r2 is not None and (not test.labels.size or np.ptp(test.labels, axis=0).any())
        return f"R2 {test.r2:.3f}" if varies and (test.r2 or 0) < _LEAST_R2 else None
    if test.labels.dtype.kind == "f":  # several labels, each of which applies or does not
        if _beats(test.balanced_accuracy, 0.5, 0.25 / test.labels.size):
            return None
        return f"balanced accuracy {test.balanced_accuracy:.1%}"
    counts = np.unique(test.labels[test.labels != IGNORED], return_counts=True)[1]
    majority, even = counts.max() / counts.sum(), 1 / len(counts)
    # Finding rare classes is worth something, even if the accuracy does not show it.
    if (
        len(counts) == 1
        or _beats(test.accuracy, majority, majority * (1 - majority) / counts.sum())
        or _beats(test.balanced_accuracy, even, even**3 * (1 - even) * (1 / counts).sum())
    ):
        return None
    return f"accuracy {test.accuracy:.1%}, where the commonest class is {majority:.1%}"


def _beats(score: float, chance: float, variance: float) -> bool:
    """However few the samples, half of the way to a perfect score is enough."""
    return score > chance + min(_DEVIATIONS * math.sqrt(variance), (1 - chance) / 2)


def _loss_of_guessing(model: Model, training: Split) -> float:
    """The loss of the best answer that ignores the input."""
    count = min(_RECENT_SAMPLES, max(_MOST_TARGETS // model.graph.output_count, 2))
    some = training.take(slice(None, None, ceil_div(len(training), count) | 1))
    if model.by_position or (model.graph.loss == "softmax" and some.y.dtype.kind != "f"):
        labels = some.y if model.by_position else training.y
        counts = np.bincount(labels[labels != IGNORED])
        return _entropy(counts / max(float(counts.sum()), 1))
    targets = model.targets(some.y, some.x[:] if model.reconstructs else None)
    if model.graph.loss == "squared":
        return float(targets.var(axis=0).mean())
    shares = targets.mean(axis=0)
    if model.graph.loss == "sigmoid":
        return _entropy(np.concatenate([shares, 1 - shares])) / len(shares)
    return _entropy(shares)


def _entropy(shares: np.ndarray) -> float:
    shares = shares[shares > 0]
    return float(-(shares * np.log(shares)).sum())


def _cause(run: Run, recent: float, guess: float) -> str:
    recipe, losses = run.recipe, run.history["loss"]
    # One sample's loss can be large in a healthy run.
    width = min(ceil_div(32, recipe.batch_size), len(losses))
    smooth = np.convolve(losses, np.ones(width) / width, "valid")
    if smooth.max() > _BLOWN_UP * max(losses[0], guess):
        return f"Its loss rose, so the rate of {recipe.lr:g} is likely too high; lower --lr"
    if recent < _FITTED * guess:
        normalises = any(isinstance(layer.op, ops.BatchNorm) for layer in run.model.graph.layers)
        if normalises and recipe.batch_norm != "frozen" and recipe.batch_size < 8:
            return "Batch norm's statistics need larger minibatches; raise --batch-size"
        return (
            "It fits its training samples only: they may be too few, unlike the test samples, "
            "or have labels that do not follow from the inputs"
        )
    if run.steps < max(_FEW_STEPS, recipe.warmup or 0):
        longer = "--steps" if run.steps == run.step_limit else "--epochs"
        return f"The run is likely too short; raise {longer}"
    suspects = {
        f"the rate of {recipe.lr:g} may not suit it (leave out --lr)": not recipe.warmup,
        "--freeze may leave too little to train": recipe.freeze,
        "it may need more --bits": recipe.bits in (8, 9),
        "the inputs may need scaling (--mean, --std), or say nothing of the labels": True,
    }
    return "Its loss hardly fell: " + "; or ".join(text for text, fits in suspects.items() if fits)
