"""What labels stand for: classes, quantities, or a yes or no for each of several labels."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ftrain.datasets.dataset import Dataset
from ftrain.errors import FtrainError

MAX_CLASSES = 100_000
FEW_CLASSES = 20


@dataclass(frozen=True)
class Labels:
    """The labels of all of a data set's samples. The fields are those of `Split` and `Dataset`."""

    y: np.ndarray
    classes: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()
    multilabel: bool = False

    def by_part(self, counts: dict[str, int]) -> dict[str, np.ndarray]:
        return dict(zip(counts, np.split(self.y, np.cumsum([*counts.values()])[:-1]), strict=True))

    def named(self, dataset: Dataset) -> Dataset:
        return dataclasses.replace(dataset, targets=self.targets, multilabel=self.multilabel)


def of_rows(y: np.ndarray, names: tuple[str, ...], kind: str) -> Labels:
    """From several numbers for each sample. `kind` is `Reading.label_kind`."""
    binary = kind != "quantities" and bool(np.isin(y, (0, 1)).all())
    if binary and kind != "multilabel" and (y.sum(axis=1) == 1).all():
        return Labels(y.argmax(axis=1), names or tuple(map(str, range(y.shape[1]))))
    return Labels(y.astype(np.float32), (), names, binary and kind != "numbers")


def are_quantities(values: np.ndarray, kind: str, likely_classes: bool) -> bool:
    """Whether one number for each sample measures something, rather than naming a class.

    With `likely_classes`, numbers that count up from 0 or 1 are classes even if many are rare.
    """
    if kind == "quantities" or (values % 1).any():
        return True
    distinct, counts = np.unique(values, return_counts=True)
    if kind == "classes" or len(distinct) <= 2:
        return False
    counted = distinct[0] in (0, 1) and distinct[-1] < 2 * len(distinct)
    if kind == "numbers":
        return not (likely_classes and counted and len(distinct) <= FEW_CLASSES)
    if len(distinct) <= FEW_CLASSES:
        hardly_repeat = len(distinct) > 4 and 2 * len(distinct) > len(values)
        return hardly_repeat and not (counted or likely_classes)
    if likely_classes and counted and len(values) >= 2 * len(distinct):
        return False
    # Classes are each given many samples, while a quantity thins out towards its ends.
    return 10 * int((counts <= 2).sum()) >= len(distinct) or bool(counts[-1] * 10 < counts.max())


def of_array(
    y: np.ndarray,
    counts: dict[str, int],
    kind: str,
    names: tuple[str, ...],
    ignored: int | None = None,
) -> Labels:
    """From the labels of each part in turn, as an array with a row for each sample."""
    # An autoencoder needs no classes, and its test may hold anomalies that training lacks.
    training = len(y) if kind == "none" else counts["train"]
    if not y.shape[1]:
        return Labels(y.astype(np.float32))
    if y.dtype.kind in "buif":
        if y.shape[1] > 1:
            return of_rows(y, names, kind)
        counted = y[:, 0] != ignored
        if not counted[:training].any():
            raise FtrainError(f"--ignore-class {ignored} leaves nothing to train on")
        if are_quantities(y[counted, 0], kind, likely_classes=True):
            return Labels(y.astype(np.float32), (), names)
        values = y[:, 0].astype(np.int64)
        known = np.union1d(_class_numbers(values[:training][counted[:training]]), values[~counted])
        known = np.union1d(known, values) if kind == "none" else known
    elif y.shape[1] == 1:
        values = y[:, 0].astype(str)
        known = np.unique(values[:training])
    else:
        raise FtrainError("text labels must be one to a sample")
    for part, labels in Labels(values).by_part(counts).items():
        for index in np.flatnonzero(~np.isin(labels, known))[:1]:
            raise FtrainError(
                f"the label {labels[index]} of {spelt(part)} sample {index} is out of range: "
                f"the classes run from {known[0]} to {known[-1]}"
            )
    return Labels(np.searchsorted(known, values).astype(np.int64), tuple(map(str, known)))


def in_sorted_order(dataset: Dataset) -> Dataset:
    """Classes numbered as torchvision and Keras number folders: by `sorted`."""
    order = sorted(range(len(dataset.classes)), key=dataset.classes.__getitem__)
    renumbered = dataset.with_labels(lambda y: np.argsort(order)[y])
    return dataclasses.replace(renumbered, classes=tuple(sorted(dataset.classes)))


def as_quantities(dataset: Dataset) -> Dataset:
    """Each class as the number that names it, if all have one."""
    if not all(name.removeprefix("-").isdecimal() for name in dataset.classes):
        return dataset
    values = np.array(dataset.classes, np.float32)
    return dataclasses.replace(dataset.with_labels(lambda y: values[y, None]), classes=())


def as_classes(dataset: Dataset, count: int) -> Dataset:
    """One quantity as so many numbered classes, if each of its values is the number of one."""
    parts = (part for part in (dataset.train, dataset.validation, dataset.test) if part)
    if not all(part.y.shape[1] == 1 and np.isin(part.y, range(count)).all() for part in parts):
        return dataset
    numbered = dataset.with_labels(lambda y: y[:, 0].astype(np.int64))
    return dataclasses.replace(numbered, classes=tuple(map(str, range(count))), targets=())


def class_place(classes: tuple[str, ...], label: int | None) -> int | None:
    """Where the class with this number is: by name, or by place if the names are no numbers."""
    if label is None or str(label) in classes:
        return None if label is None else classes.index(str(label))
    has_numbers = any(name.removeprefix("-").isdecimal() for name in classes)
    return label if 0 <= label < len(classes) and not has_numbers else None


def spelt(part: str) -> str:
    return "training" if part == "train" else part


def _class_numbers(labels: np.ndarray) -> np.ndarray:
    """The labels that are classes. A rare one that lies outside the others' run is a mistake."""
    values, counts = np.unique(labels, return_counts=True)
    if len(values) > MAX_CLASSES:
        raise FtrainError(
            f"it has over {MAX_CLASSES:,} classes; for quantities, use --loss squared"
        )
    rare = counts * 4 <= np.median(counts)
    if len(values) > 2 and rare[-1] and values[-1] > values[-2] + 1:
        values = values[:-1]
    if len(values) > 2 and rare[0] and values[0] < 0:
        values = values[1:]
    counted_from_zero = values[0] == 0 and values[-1] < 2 * len(values)
    return np.arange(values[-1] + 1) if counted_from_zero else values
