"""Scoring a model's outputs against the labels. The figures are defined as in scikit-learn."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ftrain.datasets.dataset import Split
from ftrain.inference.forward import Inference
from ftrain.ir.losses import LOSSES

FIGURES = ("accuracy", "balanced_accuracy", "macro_f1", "rmse", "mae", "r2")
_MOST_CLASSES_IN_CONFUSION = 2000
_MOST_SCORES_KEPT = 1 << 23
# A class is pointed out if less than this share of it is found, and the accuracy hides that.
_POOR_RECALL, _HIDDEN = 0.5, 0.1


@dataclass(frozen=True)
class Evaluation:
    """A model's figures on some samples. Those that do not apply to its labels are None."""

    loss: float
    samples: int
    labels: np.ndarray
    # For each sample and class, unless those are very many; for quantities, the predictions.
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
    predicted: np.ndarray | None = None  # each sample's class,
    confidence: np.ndarray | None = None  # its score,
    true_scores: np.ndarray | None = None  # and the true class's
    left_out: int = 0  # samples of the data that the model had seen
    seen: int | None = None  # those among `samples`; None if the model has no record

    @property
    def held_out(self) -> bool | None:
        return None if self.seen is None else not self.seen

    @property
    def figures(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in (*FIGURES, "loss")}

    @property
    def missed_class(self) -> dict[str, Any] | None:
        """The class that is found least, if the accuracy hides that most of it is missed."""
        if self.accuracy is None:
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
    scored = (_score_targets if split.y.dtype.kind == "f" else _score_classes)(inference, split)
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
    figures = describe({name: facts[f"test_{name}"] for name in (*FIGURES, "loss")})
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
    right = predicted == labels
    hits, true, said = (
        np.bincount(v, minlength=classes) for v in (labels[right], labels, predicted)
    )
    by_class = _detection(hits, true, said)
    confusion = None
    if classes <= _MOST_CLASSES_IN_CONFUSION:
        confusion = np.bincount(labels * classes + predicted, minlength=classes**2)
    return Evaluation(
        float(losses.mean()),
        count,
        labels,
        kept,
        accuracy=float(right.mean()),
        balanced_accuracy=float(by_class["recall"][true > 0].mean()),
        macro_f1=float(by_class["f1"][true + said > 0].mean()),
        confusion=None if confusion is None else confusion.reshape(classes, classes),
        by_output=by_class,
        predicted=predicted,
        confidence=confidence,
        true_scores=true_scores,
    )


def _score_targets(inference: Inference, split: Split) -> Evaluation:
    model, loss = inference.model, LOSSES[inference.model.graph.loss]
    outputs = model.in_own_unit(inference.outputs(split.x))
    truth = loss.targets(split.y, outputs.shape[1])
    values = loss.each(outputs)
    figures = _label_figures(values, truth) if model.multi_label else _errors(values, truth)
    mean_loss = float(loss.values(outputs, truth).mean())
    return Evaluation(mean_loss, len(split), split.y, values, **figures)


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


def _errors(values: np.ndarray, truth: np.ndarray) -> dict[str, Any]:
    squared, spread = np.square(values - truth).mean(axis=0), truth.var(axis=0)
    absolute = np.abs(values - truth).mean(axis=0)
    r2 = np.where(spread > 0, 1 - _share(squared, spread), squared == 0)
    return {
        "rmse": float(np.sqrt(squared.mean())),
        "mae": float(absolute.mean()),
        "r2": float(r2.mean()) if len(truth) > 1 else None,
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
