"""Scoring a model's outputs against the labels. The figures are defined as in scikit-learn."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ftrain.controllers.data import ordered_batches
from ftrain.datasets.dataset import Split
from ftrain.errors import FtrainError
from ftrain.inference.forward import Inference
from ftrain.ir.losses import IGNORED, LOSSES, HostCrossEntropy
from ftrain.models.model import Model

FIGURES = ("accuracy", "balanced_accuracy", "macro_f1", "mean_iou", "rmse", "mae", "r2")
_MOST_CLASSES_IN_CONFUSION = 2000
_MOST_SCORES_KEPT = 1 << 23
_VALUES_AT_ONCE = 1 << 18
_MOST_FEATURES_APART = 64  # beyond this, the channels of an image or a copy share their figures
# A class is pointed out if less than this share of it is found, and the accuracy hides that.
_POOR_RECALL, _HIDDEN = 0.5, 0.1


@dataclass(frozen=True)
class Evaluation:
    """A model's figures on some samples. Those that do not apply to its labels are None."""

    loss: float
    samples: int
    labels: np.ndarray
    # For each sample and class; for quantities, the predictions. None where they are very many.
    scores: np.ndarray | None
    classes: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()  # the outputs' names, where they are no classes
    saturations: int = 0
    accuracy: float | None = None  # with several labels, the share of samples with all right
    balanced_accuracy: float | None = None
    macro_f1: float | None = None
    rmse: float | None = None
    mae: float | None = None
    r2: float | None = None
    confusion: np.ndarray | None = None  # true class by predicted class
    by_output: dict[str, np.ndarray] = field(default_factory=dict)  # figures for each of them
    predicted: np.ndarray | None = None  # each sample's class or class map,
    confidence: np.ndarray | None = None  # its score,
    true_scores: np.ndarray | None = None  # and the true class's
    left_out: int = 0  # samples of the data that the model had seen
    seen: int | None = None  # those among `samples`; None if the model has no record
    mean_iou: float | None = None  # where each pixel or time step has a class
    cycles: int | None = None  # that these samples took, on a backend that has a clock
    errors: np.ndarray | None = None  # of an autoencoder: each sample's loss

    @property
    def held_out(self) -> bool | None:
        return None if self.seen is None else not self.seen

    @property
    def figures(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in (*FIGURES, "loss")}

    @property
    def missed_class(self) -> dict[str, Any] | None:
        """The class that is found least, if the accuracy hides that most of it is missed."""
        if self.accuracy is None or self.mean_iou is not None:
            return None
        counts, recall = self.by_output["samples"], self.by_output["recall"]
        worst = int(np.where(counts > 0, recall, 1).argmin())
        hidden = self.accuracy - (self.balanced_accuracy or 0) > _HIDDEN
        if not (hidden and counts[worst] and recall[worst] < _POOR_RECALL):
            return None
        names, count = self.classes or self.targets, int(counts[worst])
        name = names[worst] if names else str(worst)
        return {"class": name, "found": round(count * float(recall[worst])), "samples": count}


def score(inference: Inference, split: Split) -> Evaluation:
    before, model = inference.saturations, inference.model
    if split.y.dtype.kind == "f":
        scored = (_score_labels if model.multi_label else _score_quantities)(inference, split)
    else:
        scored = (_score_maps if model.by_position else _score_classes)(inference, split)
    saturations = inference.saturations - before
    return dataclasses.replace(
        scored, classes=model.classes, targets=model.target_names, saturations=saturations
    )


def report(test: Evaluation | None, data: dict[str, Any]) -> dict[str, Any]:
    """What a run's report says of its test. `data` is the run's record of its data."""
    figures = test.figures if test else dict.fromkeys((*FIGURES, "loss"))
    return {
        **{f"test_{name}": value for name, value in figures.items()},
        "test_samples": test.samples if test else 0,
        "test_samples_seen": data.get("seen_test_samples", 0) if test else 0,
        "test_missed_class": test.missed_class if test else None,
        "saturations": test.saturations if test else 0,
    }


def summary(facts: dict[str, Any]) -> list[str]:
    """The lines that `train` prints on the test in a run's report."""
    if not facts["test_samples"]:
        return []
    figures = describe({name: facts.get(f"test_{name}") for name in (*FIGURES, "loss")})
    best = f", at the best epoch, {facts['best_epoch']}" if facts["best_epoch"] else ""
    samples = describe_samples(facts["test_samples"], facts["test_samples_seen"])
    lines = [f"Test {figures} (measured on {samples}{best})"]
    if facts["test_missed_class"]:
        lines.append(describe_missed(facts["test_missed_class"]))
    if facts["saturations"]:
        lines.append(f"{facts['saturations']:,} values saturated in that test")
    return lines


def describe(figures: dict[str, Any]) -> str:
    formats = {
        "accuracy": "accuracy {:.2%}",
        "balanced_accuracy": "balanced accuracy {:.2%}",
        "macro_f1": "macro F1 {:.3f}",
        "mean_iou": "mean IoU {:.2%}",
        "rmse": "RMSE {:.6g}",
        "mae": "MAE {:.6g}",
        "r2": "R2 {:.4f}",
        "loss": "loss {:.4f}" if figures["rmse"] is None else "loss {:.6g}",
    }
    return ", ".join(formats[k].format(v) for k, v in figures.items() if v is not None)


def describe_samples(count: int, seen: int | None) -> str:
    if seen:
        share = "all" if seen == count else f"{seen:,}"
        return f"{count:,} samples, {share} of which the model was trained on"
    return f"{count:,} {'samples' if seen is None else 'held-out samples'}"


def describe_missed(missed: dict[str, Any]) -> str:
    return "Only {found:,} of the {samples:,} samples of class {class!r} were found".format(
        **missed
    )


def _score_classes(inference: Inference, split: Split) -> Evaluation:
    """Keeps a few numbers for each sample, so that memory does not grow with the classes."""
    model, labels, count = inference.model, split.y, len(split)
    loss, classes = LOSSES[model.graph.loss], max(model.graph.output_count, 2)
    losses, confidence, true_scores = np.empty((3, count))
    predicted = np.empty(count, np.int64)
    kept = np.empty((count, classes)) if count * classes <= _MOST_SCORES_KEPT else None
    for part, outputs in inference.batches(split.x):
        scores = loss.scores(outputs)
        losses[part] = loss.values(outputs, model.targets(labels[part]))
        predicted[part], confidence[part] = scores.argmax(axis=1), scores.max(axis=1)
        true_scores[part] = scores[np.arange(len(part)), labels[part]]
        if kept is not None:
            kept[part] = scores
    tally = _Tally(model)
    tally.add(labels, predicted)
    return Evaluation(
        float(losses.mean()),
        count,
        labels,
        kept,
        **tally.figures(),
        predicted=predicted,
        confidence=confidence,
        true_scores=true_scores,
    )


def _score_maps(inference: Inference, split: Split) -> Evaluation:
    """Every position that is not ignored counts as one case."""
    model, labels = inference.model, split.y
    loss, tally = HostCrossEntropy(model.class_outputs), _Tally(model)
    losses, predicted = np.empty(len(split)), np.empty_like(labels)
    for part, outputs in inference.batches(split.x):
        for sample, row in zip(part, outputs[:, None], strict=True):
            truth = labels[sample]
            losses[sample] = loss.total(row, truth[None])
            predicted[sample] = loss.logits(row).argmax(axis=1).reshape(truth.shape)
            tally.add(truth[truth != IGNORED], predicted[sample][truth != IGNORED])
    cases = int(tally.true.sum())
    if not cases:
        raise FtrainError("every label of these samples is ignored, so there is nothing to score")
    figures = tally.figures(with_iou=True)
    return Evaluation(
        float(losses.sum() / cases), len(split), labels, None, **figures, predicted=predicted
    )


class _Tally:
    """Counts how often each class was true, was said, and was both."""

    def __init__(self, model: Model) -> None:
        self._classes = classes = max(model.class_outputs, 2)
        self._ignored = model.ignored_output
        self.hits, self.true, self.said = np.zeros((3, classes), np.int64)
        is_kept = classes <= _MOST_CLASSES_IN_CONFUSION
        self._confusion = np.zeros((classes, classes), np.int64) if is_kept else None

    def add(self, labels: np.ndarray, predicted: np.ndarray) -> None:
        cases = (labels[labels == predicted], labels, predicted)
        for counts, values in zip((self.hits, self.true, self.said), cases, strict=True):
            counts += np.bincount(values, minlength=self._classes)
        if self._confusion is not None:
            np.add.at(self._confusion.reshape(-1), labels * np.intp(self._classes) + predicted, 1)

    def figures(self, with_iou: bool = False) -> dict[str, Any]:
        hits, true, said = self.hits, self.true, self.said
        by_class = _detection(hits, true, said)
        occurs = (true + said > 0) & (np.arange(self._classes) != self._ignored)
        if with_iou:
            by_class["iou"] = _share(hits, true + said - hits)
        return {
            "accuracy": float(hits.sum() / true.sum()),
            "balanced_accuracy": float(by_class["recall"][true > 0].mean()),
            "macro_f1": float(by_class["f1"][occurs].mean()),
            "mean_iou": float(by_class["iou"][occurs].mean()) if with_iou else None,
            "confusion": self._confusion,
            "by_output": by_class,
        }


def _score_labels(inference: Inference, split: Split) -> Evaluation:
    loss, outputs = LOSSES[inference.model.graph.loss], inference.outputs(split.x)
    truth, values = loss.targets(split.y, outputs.shape[1]), loss.each(outputs)
    mean_loss = float(loss.values(outputs, truth).mean())
    return Evaluation(mean_loss, len(split), split.y, values, **_label_figures(values, truth))


def _score_quantities(inference: Inference, split: Split) -> Evaluation:
    """The figures of an image or a series are by channel, and its R2 is weighted by variance."""
    model, count = inference.model, len(split)
    loss, outputs = LOSSES[model.graph.loss], model.graph.output_count
    has_shape = len(model.output_shape) > 1 and not model.target_names
    groups = model.graph.shapes[model.graph.output][0] if has_shape else outputs
    if groups > _MOST_FEATURES_APART and (has_shape or model.reconstructs):
        groups = 1
    losses, (squared, absolute) = np.empty(count), np.empty((2, count, groups))
    is_kept = groups == outputs or count * outputs <= _MOST_SCORES_KEPT
    kept = np.empty((count, outputs)) if is_kept else None
    for part, raw in inference.batches(split.x):
        truth, own = _truth(model, split, part), model.in_own_unit(raw)
        values = loss.each(own)
        if model.reconstructs and model.target_scale:
            losses[part] = loss.values(raw, model.target_scale.applied(truth))
        else:
            losses[part] = loss.values(own, truth)
        misses = (values - truth).reshape(len(part), groups, -1)
        squared[part], absolute[part] = np.square(misses).mean(axis=2), abs(misses).mean(axis=2)
        if kept is not None:
            kept[part] = values
    spread = _variances(model, split).reshape(groups, -1).mean(axis=1)
    figures = _errors(squared.mean(axis=0), absolute.mean(axis=0), spread)
    if (has_shape or model.reconstructs) and spread.any():
        figures["r2"] = float(1 - squared.mean() / spread.mean())
    if count == 1:
        figures["r2"] = None
    errors = losses if model.reconstructs else None
    return Evaluation(float(losses.mean()), count, split.y, kept, **figures, errors=errors)


def _truth(model: Model, split: Split, part: np.ndarray | slice) -> np.ndarray:
    return model.truth(split.y[part], split.x[part] if model.reconstructs else None)


def _variances(model: Model, split: Split) -> np.ndarray:
    """Of each target. Taken about the first sample's, that of a constant is exactly zero."""
    first = _truth(model, split, slice(1))
    total, squares = np.zeros((2, first.size))
    for part in ordered_batches(len(split), max(_VALUES_AT_ONCE // first.size, 1)):
        shifted = _truth(model, split, part) - first
        total += shifted.sum(axis=0)
        squares += np.square(shifted).sum(axis=0)
    return squares / len(split) - np.square(total / len(split))


def _label_figures(scores: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    said, true = scores > 0.5, truth > 0.5
    by_label = _detection((said & true).sum(axis=0), true.sum(axis=0), said.sum(axis=0))
    by_label["accuracy"] = (said == true).mean(axis=0)
    rejected = _share((~said & ~true).sum(axis=0), (~true).sum(axis=0))
    cases = true.any(axis=0).astype(int) + (~true).any(axis=0)
    return {
        "accuracy": float((said == true).all(axis=1).mean()),
        "balanced_accuracy": float(((by_label["recall"] + rejected) / cases).mean()),
        "macro_f1": float(by_label["f1"].mean()),
        "by_output": by_label,
    }


def _errors(squared: np.ndarray, absolute: np.ndarray, spread: np.ndarray) -> dict[str, Any]:
    """From each output's mean squared error, mean absolute error and variance."""
    r2 = np.where(spread > 0, 1 - _share(squared, spread), squared == 0)
    return {
        "rmse": float(np.sqrt(squared.mean())),
        "mae": float(absolute.mean()),
        "r2": float(r2.mean()),
        "by_output": {"rmse": np.sqrt(squared), "mae": absolute, "r2": r2},
    }


def _detection(hits: np.ndarray, true: np.ndarray, said: np.ndarray) -> dict[str, np.ndarray]:
    return {
        "samples": true,
        "precision": _share(hits, said),
        "recall": _share(hits, true),
        "f1": _share(2 * hits, true + said),
    }


def _share(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)
