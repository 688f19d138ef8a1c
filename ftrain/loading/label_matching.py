"""Matching a data set's labels to a model's outputs, and refusing labels that cannot be."""

import dataclasses
import logging
from collections.abc import Callable

import numpy as np

from ftrain.datasets.dataset import Dataset, Split
from ftrain.errors import FtrainError
from ftrain.models.finetuning import with_loss, with_more_classes
from ftrain.models.model import Model

log = logging.getLogger(__name__)

_NAMES_SHOWN = 12


def loss_for(dataset: Dataset) -> str | None:
    """The loss that the labels call for. Classes leave that to the model."""
    return {"quantities": "squared", "multilabel": "sigmoid"}.get(dataset.label_kind)


def match(dataset: Dataset, model: Model, training: bool) -> tuple[Model, Dataset]:
    """The model and the data, with the data's labels following the model's outputs.

    For `training`, the model gains the classes that it lacks.
    """
    if model.loss_is_open:
        model = with_loss(model, loss_for(dataset) or model.graph.loss)
    if dataset.classes:
        return _fit_classes(dataset, model, training)
    return _fit_targets(dataset, model, training)


def announce(model: Model, dataset: Dataset) -> None:
    """Print how the model and the data were read."""
    for note in (*model.notes, *dataset.notes):
        log.info("%s", note)


def listed(names: tuple[str, ...]) -> str:
    """Names for a message. Line breaks and terminal codes in them are shown, not obeyed."""
    shown = [name if name.isprintable() else repr(name) for name in names[:_NAMES_SHOWN]]
    more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    return ", ".join(shown) + more


def _fit_targets(dataset: Dataset, model: Model, training: bool) -> tuple[Model, Dataset]:
    name, loss, outputs = _name(dataset), model.graph.loss, model.graph.output_count
    remedy = f"; --classes {dataset.outputs} gives it a new last layer" if training else ""
    kind = "several labels for a sample" if dataset.multilabel else "quantities as labels"
    if model.classes and not (dataset.multilabel and loss != "softmax"):
        raise FtrainError(f"{name} has {kind}, but {model.name} predicts classes{remedy}")
    outside = any(((part.y < 0) | (part.y > 1)).any() for part in _parts(dataset))
    if loss == "softmax" or (loss == "sigmoid" and outside):
        raise FtrainError(
            f"{name} has {kind}, which {loss} cannot fit; use --loss {loss_for(dataset)}"
        )
    if dataset.outputs != outputs:
        raise FtrainError(f"{name} has {dataset.outputs} targets, but the model {outputs}{remedy}")
    names = model.target_names
    if names != dataset.targets and sorted(names) == sorted(dataset.targets):
        order = [dataset.targets.index(target) for target in names]
        dataset = dataclasses.replace(_relabelled(dataset, lambda y: y[:, order]), targets=names)
    names = (dataset.targets or names) if training else (names or dataset.targets)
    multi_label = model.multi_label or (dataset.multilabel and not model.target_scale)
    model = dataclasses.replace(model, classes=(), target_names=names, multi_label=multi_label)
    return model, dataset


def _fit_classes(dataset: Dataset, model: Model, training: bool) -> tuple[Model, Dataset]:
    if model.target_scale or model.target_names or model.multi_label:
        kind = "several labels for a sample" if model.multi_label else "quantities"
        remedy = f"; --classes {dataset.outputs} gives it a new last layer" if training else ""
        raise FtrainError(f"{_name(dataset)} has classes, but {model.name} predicts {kind}{remedy}")
    if model.graph.output_count == 1 and model.graph.loss == "softmax":
        raise FtrainError("softmax needs two outputs or more; for one, use --loss sigmoid")
    known = model.classes or _first_names(dataset, model)
    numbers = _numbers(dataset.classes, known)
    if dataset.classes == _numbered(len(known)) and not any(map(_is_number, known)):
        log.warning("The labels are numbers, and are taken to count through: %s.", listed(known))
        numbers = np.arange(len(known))
    used = np.unique(np.concatenate([part.y for part in _parts(dataset)]))
    strangers = used[numbers[used] < 0]
    new = tuple(dataset.classes[number] for number in strangers)
    if new and not (training and model.classes):
        count = len(dataset.classes)
        remedy = f"; --classes {count} gives it a new last layer" if training else ""
        raise FtrainError(
            f"{model.name} has no class {new[0]!r}, which {_name(dataset)} has; "
            f"its {len(known):,} classes are {listed(known)}{remedy}"
        )
    model = dataclasses.replace(model, classes=known)
    if new:
        numbers[strangers] = len(known) + np.arange(len(new))
        model = with_more_classes(model, new)
        log.info("The model keeps its %d classes, and gains %s.", len(known), listed(new))
    dataset = _relabelled(dataset, lambda y: numbers[y])
    return model, dataclasses.replace(dataset, classes=model.classes)


def _first_names(dataset: Dataset, model: Model) -> tuple[str, ...]:
    """A model without names takes the data's, if it has as many outputs. Else they are numbered."""
    count = max(model.graph.output_count, 2)
    return dataset.classes if len(dataset.classes) == count else _numbered(count)


def _numbers(names: tuple[str, ...], known: tuple[str, ...]) -> np.ndarray:
    """Each name's place among `known`, or -1. Case and leading zeros count only where they must."""
    exact = {name: number for number, name in enumerate(known)}
    loose = {_plain(name): number for name, number in exact.items()}
    if len(loose) < len(known):
        loose = {}
    return np.array([exact.get(name, loose.get(_plain(name), -1)) for name in names], np.int64)


def _plain(name: str) -> str:
    return (name.lstrip("0") or "0") if name.isdecimal() else name.casefold()


def _is_number(name: str) -> bool:
    return name.lstrip("-").isdecimal()


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _parts(dataset: Dataset) -> list[Split]:
    return [part for part in (dataset.train, dataset.validation, dataset.test) if part]


def _relabelled(dataset: Dataset, change: Callable[[np.ndarray], np.ndarray]) -> Dataset:
    parts = {name: getattr(dataset, name) for name in ("train", "validation", "test")}
    changed = {n: Split(part.x, change(part.y)) for n, part in parts.items() if part is not None}
    return dataclasses.replace(dataset, **changed)  # type: ignore[arg-type]


def _name(dataset: Dataset) -> str:
    return dataset.source or "the data"
