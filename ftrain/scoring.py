"""Scoring a model's outputs against the labels."""

from dataclasses import dataclass

import numpy as np

from ftrain.datasets.dataset import Split
from ftrain.inference import Inference
from ftrain.losses import LOSSES

_MOST_CLASSES_IN_CONFUSION = 2000


@dataclass(frozen=True)
class Evaluation:
    accuracy: float | None  # None where the targets are numbers
    loss: float
    samples: int
    saturations: int
    confusion: np.ndarray | None  # true class by predicted class
    classes: tuple[str, ...]
    labels: np.ndarray
    scores: np.ndarray  # for each sample and class; the outputs, where the targets are numbers


def score(inference: Inference, split: Split) -> Evaluation:
    before = inference.saturations
    outputs = inference.outputs(split.x)
    loss = LOSSES[inference.model.graph.loss]
    mean_loss = float(loss.values(outputs, loss.targets(split.y, outputs.shape[1])).mean())
    accuracy, confusion, scores = None, None, outputs
    if split.y.dtype.kind != "f":
        scores = loss.scores(outputs)
        predicted, classes = scores.argmax(axis=1), scores.shape[1]
        accuracy = float((predicted == split.y).mean())
        if classes <= _MOST_CLASSES_IN_CONFUSION:
            counts = np.bincount(split.y * classes + predicted, minlength=classes**2)
            confusion = counts.reshape(classes, classes)
    saturations = inference.saturations - before
    names = inference.model.classes
    return Evaluation(
        accuracy, mean_loss, len(split), saturations, confusion, names, split.y, scores
    )
