"""Reading data and inputs in the form that a model takes."""

import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ftrain import datasets
from ftrain.datasets.dataset import Dataset, Reading, Split
from ftrain.datasets.preprocess import Preprocess
from ftrain.errors import FtrainError
from ftrain.model import Model
from ftrain.options import Recipe

log = logging.getLogger(__name__)

# Under squared error, whole-numbered labels with more values than this are quantities.
_MOST_CLASSES_UNDER_SQUARED_ERROR = 20


def read_data(data: Any, recipe: Recipe, model: Model | None = None) -> Dataset:
    options: dict[str, Any] = {"label": recipe.label, "seed": recipe.seed}
    if (model.graph.loss if model else recipe.loss) == "squared":
        options["most_classes"] = _MOST_CLASSES_UNDER_SQUARED_ERROR
    if model:
        options["shape"] = model.graph.input_shape
        options["columns"] = model.preprocess.columns if model.preprocess else ()
        if model.classes:
            options["most_classes"] = math.inf
        elif model.graph.loss == "squared" and model.graph.output_count == 1:
            options["most_classes"] = 0
    return datasets.load(data, **options)


def prepare(dataset: Dataset, model: Model, recipe: Recipe, training: bool = False) -> Dataset:
    """The data as the model takes it. Settles the model's preprocessing, if it has none yet."""
    dataset = shaped(dataset, model)
    settle_preprocessing(model, dataset, recipe)
    return dataset


def input_shapes(dataset: Dataset) -> list[tuple[int, ...]]:
    """The shapes in which a model that sizes itself could take this data, the likeliest first."""
    return [dataset.shape[:1] if dataset.shape[1:] == (1, 1) else dataset.shape]


def unlabelled_shapes(inputs: Sequence[Any], recipe: Recipe) -> list[tuple[int, ...]]:
    """As `input_shapes`, for the inputs of `predict`."""
    return []


def shaped(dataset: Dataset, model: Model) -> Dataset:
    """The data with its samples in the model's input shape."""
    name, shape = dataset.source or "the data", model.graph.input_shape
    if dataset.shape != shape and (math.prod(dataset.shape), 1, 1) != shape:
        raise FtrainError(
            f"{name} has samples of {_text(dataset.shape)}, but {model.name} takes {_text(shape)}"
        )
    train, test = (Split(s.x.reshape(len(s), *shape), s.y) for s in (dataset.train, dataset.test))
    return dataclasses.replace(dataset, train=train, test=test)


def settle_preprocessing(model: Model, dataset: Dataset, recipe: Recipe) -> None:
    """Give the model the data's preprocessing, unless it has its own."""
    model.use((model.preprocess or dataset.preprocess).overridden(recipe.mean, recipe.std))


def read_samples(
    inputs: Sequence[Any], recipe: Recipe, model: Model
) -> tuple[list[str], np.ndarray]:
    """The names of unlabelled samples, and their values as the preprocessing takes them."""
    from ftrain.datasets.inputs import read_inputs

    stored = model.preprocess or Preprocess()
    model.use(stored.overridden(recipe.mean, recipe.std))
    reading = Reading(shape=model.graph.input_shape, columns=stored.columns)
    notes: list[str] = []
    parts = [part for source in inputs for part in read_inputs(source, reading, notes)]
    if not parts:
        raise FtrainError("name at least one input")
    for note in notes:
        log.info("%s", note)
    arrays = [x for _, x in parts]
    if len({x.dtype for x in arrays}) > 1:
        arrays = [Preprocess().apply(x) for x in arrays]
    return [name for names, _ in parts for name in names], np.concatenate(arrays)


def _text(shape: tuple[int, ...]) -> str:
    return f"{shape[0]} features" if shape[1:] == (1, 1) else "x".join(map(str, shape))
