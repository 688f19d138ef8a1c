"""Reading data so that it suits a model, and refusing data that cannot."""

import dataclasses
import logging

import numpy as np

from ftrain import samples
from ftrain.datasets.dataset import Dataset, Split
from ftrain.errors import FtrainError
from ftrain.model import Model
from ftrain.options import Recipe

log = logging.getLogger(__name__)


def fit(dataset: Dataset, model: Model, may_rename: bool = False) -> Dataset:
    """The data in the model's input shape, with its classes numbered as the model's outputs.

    With `may_rename`, classes that the model does not know replace its own.
    """
    dataset = samples.shaped(dataset, model)
    classes = _classes(dataset, model, may_rename)
    positions = {known: number for number, known in enumerate(_keys(classes))}
    numbers = np.array([positions[key] for key in _keys(dataset.classes, classes)], np.int64)
    train, test = (
        Split(split.x, numbers[split.y] if classes else split.y)
        for split in (dataset.train, dataset.test)
    )
    return dataclasses.replace(dataset, train=train, test=test, classes=classes)


def adopt(model: Model, dataset: Dataset, recipe: Recipe) -> None:
    """Give the model the data's classes and, unless it has its own, the data's preprocessing."""
    samples.settle_preprocessing(model, dataset, recipe)
    model.classes = dataset.classes
    for note in (*model.notes, *dataset.notes):
        log.info("%s", note)


def _classes(dataset: Dataset, model: Model, may_rename: bool) -> tuple[str, ...]:
    """The name of each of the model's classes."""
    name, outputs = dataset.source or "the data", model.graph.output_count
    if not dataset.classes:
        if model.graph.loss == "softmax":
            raise FtrainError(f"{name} has quantities as labels, not classes; use --loss squared")
        if dataset.outputs != outputs:
            raise FtrainError(f"{name} has {dataset.outputs} targets, but the model {outputs}")
        return ()
    if outputs == 1 and model.graph.loss == "softmax":
        raise FtrainError("softmax needs two outputs or more; for one, use --loss sigmoid")
    count = max(outputs, 2)
    numbered = tuple(map(str, range(count)))
    for known in (model.classes, numbered):
        if set(_keys(dataset.classes, known)) <= set(_keys(known)):
            # A model that has names keeps them for data that only numbers its classes.
            if known is model.classes or may_rename or not model.classes or _are_names(model):
                return known
    if len(dataset.classes) == count and (may_rename or not _are_names(model)):
        return dataset.classes
    known = model.classes or numbered
    stranger = next(c for c in dataset.classes if c not in known)
    remedy = f"; --classes {len(dataset.classes)} gives it a new last layer" if may_rename else ""
    raise FtrainError(
        f"the label {stranger!r} of {name} is out of range: {model.name} has {count} classes, "
        f"from {known[0]!r} to {known[-1]!r}{remedy}"
    )


def _are_names(model: Model) -> bool:
    return not all(name.lstrip("-").isdecimal() for name in model.classes)


def _keys(classes: tuple[str, ...], among: tuple[str, ...] | None = None) -> list[str]:
    """Class names for comparing. Case counts only where it tells two of `among` apart."""
    among = classes if among is None else among
    by_case = len({name.casefold() for name in among}) < len(among)
    return [name if by_case else name.casefold() for name in classes]
