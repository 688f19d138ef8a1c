"""Matching a data set's labels to a model's outputs, and refusing labels that cannot be."""

import dataclasses
import logging
import math
from typing import Any

import numpy as np

from ftrain.datasets.dataset import Dataset, Split
from ftrain.datasets.labels import class_place
from ftrain.errors import FtrainError
from ftrain.ir.losses import IGNORED
from ftrain.loading import class_maps, model_sources, reconstruction
from ftrain.models.finetuning import with_loss, with_more_classes
from ftrain.models.model import Model
from ftrain.options import Recipe

log = logging.getLogger(__name__)

_NAMES_SHOWN = 12
_FEWEST_PIXELS = 64
_BY_POSITION = ("unet", "lstm")  # the networks of the zoo that can give an output at each position


def loss_for(dataset: Dataset) -> str | None:
    """The loss that the labels call for. Classes leave that to the model."""
    return {"quantities": "squared", "multilabel": "sigmoid"}.get(dataset.label_kind)


def sized_for(
    source: Any, shapes: list[tuple[int, ...]], dataset: Dataset, recipe: Recipe
) -> Model:
    """A model that sizes itself, with the outputs and the loss that the labels call for."""
    name = source if isinstance(source, str) else ""
    if name == "autoencoder":
        model = model_sources.load_model(source, shapes, loss=recipe.loss or "squared")
        return dataclasses.replace(model, reconstructs=True)
    if name in _BY_POSITION and (found := _zoo_by_position(name, shapes, dataset, recipe)):
        return found
    if not dataset.classes and (class_maps.are_whole(dataset) or not dataset.outputs):
        # What such labels mean depends on the shape of the output.
        model = model_sources.load_model(source, shapes, max(dataset.outputs, 2), recipe.loss)
        if not dataset.outputs or class_maps.read(dataset, model, recipe.ignore_class):
            return model
        if model.loss_is_open:
            return with_loss(model, loss_for(dataset) or model.graph.loss)
    loss = recipe.loss or loss_for(dataset)
    count = len(_without_ignored(dataset, recipe.ignore_class).classes)
    outputs = 1 if loss == "sigmoid" and count == 2 else count or dataset.outputs
    return model_sources.load_model(source, shapes, outputs, loss)


def match(
    dataset: Dataset, model: Model, training: bool, recipe: Recipe | None = None
) -> tuple[Model, Dataset]:
    """The model and the data, with the data's labels following the model's outputs.

    For `training`, the model gains the classes that it lacks.
    """
    recipe = recipe or Recipe()
    ignored = model.ignored_class if recipe.ignore_class is None else recipe.ignore_class
    if reconstruction.applies(dataset, model):
        model = reconstruction.as_autoencoder(model, dataset.train.x, recipe.loss == "sigmoid")
        return model, reconstruction.without_labels(dataset)
    if not dataset.outputs:
        raise FtrainError(f"{_name(dataset)}: {dataset.unlabelled or 'it has no labels'}")
    if maps := class_maps.read(dataset, model, ignored):
        return _fit_maps(maps[0], dataclasses.replace(model, ignored_class=maps[1]), training)
    if model.loss_is_open:
        model = with_loss(model, loss_for(dataset) or model.graph.loss)
    if dataset.classes:
        _check_one_for_each_sample(dataset, model)
        model = dataclasses.replace(model, ignored_class=ignored)
        count = max(model.graph.output_count, 2)
        return _fit_classes(_without_ignored(dataset, ignored), model, training, count)
    if recipe.ignore_class is not None:
        raise FtrainError(f"--ignore-class needs classes, but {_name(dataset)} has other labels")
    return _fit_targets(dataset, model, training)


def describe_positions(model: Model) -> str:
    """A sentence to follow the list of classes; empty unless each position has one."""
    if not model.by_position:
        return ""
    _, rows, columns = model.graph.shapes[model.graph.output]
    where = f"{rows}x{columns} pixels" if rows > 1 else f"{columns:,} time steps"
    ignored = "" if model.ignored_class is None else f"; label {model.ignored_class} is left out"
    return f"Each of the {where} has one{ignored}."


def announce(model: Model, dataset: Dataset) -> None:
    """Print how the model and the data were read."""
    for note in (*model.notes, *dataset.notes):
        log.info("%s", note)


def listed(names: tuple[str, ...]) -> str:
    """Names for a message. Line breaks and terminal codes in them are shown, not obeyed."""
    shown = [name if name.isprintable() else repr(name) for name in names[:_NAMES_SHOWN]]
    more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
    return ", ".join(shown) + more


def _zoo_by_position(
    name: str, shapes: list[tuple[int, ...]], dataset: Dataset, recipe: Recipe
) -> Model | None:
    """With an output at each position, if the labels have those positions."""

    def load(channels: int, loss: str | None) -> Model:
        model = model_sources.load_model(name, shapes, channels, loss, each_step=True)
        if not (model.declared_input and model.declared_input.layout.channels_last):
            return model
        # A series goes out as it came in: by time step, then by channel.
        steps = model.graph.shapes[model.graph.output][2]
        return dataclasses.replace(
            model, declared_output=(steps, channels), output_channels_last=True
        )

    given = dataset.target_shape
    if math.prod(given) < 2 or dataset.targets or (dataset.classes and len(given) == 1):
        return None
    positions = load(1, None).graph.output_count
    if math.prod(given) % positions or (len(given) == 1 and given != (positions,)):
        return None
    channels, are_classes = class_maps.outputs_for(dataset, positions, recipe.ignore_class)
    if not recipe.loss:
        return load(channels, "softmax" if are_classes else loss_for(dataset) or "sigmoid")
    if math.prod(given) == positions:
        wanted = recipe.loss == "softmax" and class_maps.are_whole(dataset)
        channels = len(class_maps.class_numbers(dataset, recipe.ignore_class)[0]) if wanted else 1
    return load(channels, recipe.loss)


def _fit_maps(dataset: Dataset, model: Model, training: bool) -> tuple[Model, Dataset]:
    channels = model.graph.shapes[model.graph.output][0]
    if channels > 1 and model.graph.loss != "softmax" and not model.loss_is_open:
        raise FtrainError(f"a class among {channels} at each position needs --loss softmax")
    model = with_loss(model, "softmax" if channels > 1 else "sigmoid")
    return _fit_classes(dataset, model, training, max(channels, 2))


def _check_one_for_each_sample(dataset: Dataset, model: Model) -> None:
    graph = model.graph
    has_positions = min(len(model.output_shape), graph.output_count // model.output_shape[0]) > 1
    has_one_for_each = len(model.classes or dataset.classes) == graph.output_count
    if model.by_position or (has_positions and model.output_shape[0] > 1 and not has_one_for_each):
        raise FtrainError(
            f"{_name(dataset)} has one class for each sample, but the output of {model.name} has "
            f"the shape {model.output_shape}, which needs a target for each position"
        )


def _without_ignored(dataset: Dataset, ignored: int | None) -> Dataset:
    """Without that class's samples. As in PyTorch, it keeps its output if a later class has one."""
    place = class_place(dataset.classes, ignored)
    if place is None or ignored is None:
        return dataset
    parts = {name: getattr(dataset, name) for name in ("train", "validation", "test")}
    kept = {name: part.take(part.y != place) for name, part in parts.items() if part}
    dataset = dataclasses.replace(dataset, **kept)
    if dataset.classes[place] != str(ignored) or place == ignored < len(dataset.classes) - 1:
        return dataset
    classes = dataset.classes[:place] + dataset.classes[place + 1 :]
    return dataclasses.replace(dataset.with_labels(lambda y: y - (y > place)), classes=classes)


def _in_the_models_unit(dataset: Dataset, model: Model) -> Dataset:
    """Images of 8 bits as targets run up to 1, for a model that cannot give more."""
    is_bounded = reconstruction.reach(model.graph)[1] == 1
    takes_bytes = dataset.train.x.dtype == np.uint8 and model.preprocess
    if not (is_bounded or (model.reconstructs and model.bits and takes_bytes)):
        return dataset
    y = dataset.train.y
    if y.shape[1] < _FEWEST_PIXELS or not (y.min() >= 0 and 1 < y.max() <= 255):
        return dataset
    if not class_maps.are_whole(dataset):
        return dataset
    note = "The targets are taken for 8-bit images, and divided by 255."
    divided = dataset.with_labels(lambda y: y / np.float32(255))
    return dataclasses.replace(divided, notes=(*dataset.notes, note))


def _fit_targets(dataset: Dataset, model: Model, training: bool) -> tuple[Model, Dataset]:
    name, loss, outputs = _name(dataset), model.graph.loss, model.graph.output_count
    remedy = f"; --classes {dataset.outputs} gives it a new last layer" if training else ""
    kind = "several labels for a sample" if dataset.multilabel else "quantities as labels"
    if model.classes and not (dataset.multilabel and loss != "softmax"):
        raise FtrainError(f"{name} has {kind}, but {model.name} predicts classes{remedy}")
    dataset = _in_the_models_unit(class_maps.arranged(dataset, model), model)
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
        dataset = dataclasses.replace(dataset.with_labels(lambda y: y[:, order]), targets=names)
    names = (dataset.targets or names) if training else (names or dataset.targets)
    multi_label = model.multi_label or (dataset.multilabel and not model.target_scale)
    model = dataclasses.replace(
        model, classes=(), target_names=names, multi_label=multi_label, reconstructs=False
    )
    return model, dataset


def _fit_classes(
    dataset: Dataset, model: Model, training: bool, count: int
) -> tuple[Model, Dataset]:
    """`count` is the number of classes that the model scores."""
    if model.target_scale or model.target_names or model.multi_label:
        kind = "several labels for a sample" if model.multi_label else "quantities"
        remedy = f"; --classes {dataset.outputs} gives it a new last layer" if training else ""
        raise FtrainError(f"{_name(dataset)} has classes, but {model.name} predicts {kind}{remedy}")
    if model.graph.output_count == 1 and model.graph.loss == "softmax":
        raise FtrainError("softmax needs two outputs or more; for one, use --loss sigmoid")
    known = model.classes or _first_names(dataset, count)
    numbers = _numbers(dataset.classes, known)
    if dataset.classes == _numbered(len(known)) and not any(map(_is_number, known)):
        log.warning("The labels are numbers, and are taken to count through: %s.", listed(known))
        numbers = np.arange(len(known))
    used = np.unique(np.concatenate([np.unique(part.y) for part in _parts(dataset)]))
    used = used[used != IGNORED]
    strangers = used[numbers[used] < 0]
    new = tuple(dataset.classes[number] for number in strangers)
    if new and not (training and model.classes):
        remedy = f"; --classes {len(dataset.classes)} gives it a new last layer" * training
        if dataset.train.y.ndim > 1:
            remedy += f"; --ignore-class {new[0]} leaves that label out"
        raise FtrainError(
            f"{model.name} has no class {new[0]!r}, which {_name(dataset)} has; "
            f"its {len(known):,} classes are {listed(known)}{remedy}"
        )
    model = dataclasses.replace(model, classes=known)
    if new:
        numbers[strangers] = len(known) + np.arange(len(new))
        model = with_more_classes(model, new)
        log.info("The model keeps its %d classes, and gains %s.", len(known), listed(new))
    numbers = np.append(numbers, IGNORED)  # which indexes itself
    dataset = dataset.with_labels(lambda y: numbers.astype(y.dtype)[y])
    return model, dataclasses.replace(dataset, classes=model.classes)


def _first_names(dataset: Dataset, count: int) -> tuple[str, ...]:
    """A model without names takes the data's, if it has as many outputs. Else they are numbered."""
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


def _name(dataset: Dataset) -> str:
    return dataset.source or "the data"
