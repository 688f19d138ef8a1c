"""Reading a model and its data, each to suit the other: the one way in for every command.

First comes whichever of the two fixes the shapes, then the other, then the labels are matched to
the outputs.
"""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ftrain import options, zoo
from ftrain.datasets import augment
from ftrain.datasets.dataset import Dataset
from ftrain.datasets.lazy import Samples
from ftrain.errors import FtrainError
from ftrain.inference import precision
from ftrain.loading import label_matching, model_sources, pairing, samples
from ftrain.loading.reconstruction import may_reconstruct
from ftrain.models.finetuning import with_loss, with_new_head
from ftrain.models.model import Model
from ftrain.numbers import word_format
from ftrain.options import Hardware, Recipe
from ftrain.runs.run import Run

_FOR_AUTOENCODERS = {"label_kind": "none", "needs_labels": False}


def opened(source: Any) -> Any:
    """The run in a run file; any other source of a model as it is."""
    is_run_file = isinstance(source, str | os.PathLike) and Run.is_file(source)
    return Run.load(source) if is_run_file else source


def read_both(source: Any, data: Any, recipe: Recipe) -> tuple[Model, Dataset]:
    """The model and the data, each read in the light of the other."""
    if not model_sources.sizes_itself(source):
        model = _with_head(model_sources.load_model(source, loss=recipe.loss), recipe)
        return model, samples.read_data(data, recipe, model)
    is_named = isinstance(source, str) and source in zoo.ZOO
    if source == "autoencoder":
        return _sized_by(source, data, recipe, **_FOR_AUTOENCODERS)
    try:
        return _sized_by(source, data, recipe, needs_labels=is_named)
    except FtrainError:
        if not is_named:  # only the data's shape shows whether a module is an autoencoder
            with suppress(FtrainError):
                model, dataset = _sized_by(source, data, recipe, **_FOR_AUTOENCODERS)
                if may_reconstruct(model):
                    return model, dataset
        raise


def _sized_by(source: Any, data: Any, recipe: Recipe, **reading: Any) -> tuple[Model, Dataset]:
    dataset = samples.read_data(data, recipe, **reading)
    model = label_matching.sized_for(source, samples.input_shapes(dataset), dataset, recipe)
    return _with_head(model, recipe), dataset


def fit(
    dataset: Dataset, model: Model, recipe: Recipe, training: bool = False
) -> tuple[Model, Dataset]:
    """The samples as the model takes them, and then the labels as it gives them."""
    prepared = samples.prepare(dataset, model, recipe, training=training)
    return label_matching.match(prepared, model, training, recipe)


def model_and_data(source: Any, data: Any, recipe: Recipe) -> tuple[Model, Dataset]:
    """Each made to suit the other, for training. The model may still lack weights."""
    model, dataset = read_both(source, data, recipe)
    if len(dataset.classes) == 1 and not model.classes and model.graph.output_count == 1:
        raise FtrainError(f"the data has one class only, {dataset.classes[0]!r}")
    model, dataset = fit(dataset, model, recipe, training=True)
    label_matching.announce(model, dataset)
    augment.check(recipe.augment, dataset.shape)
    return model, dataset


def sized_model(source: Any, data: Any, recipe: Recipe) -> Model:
    """The model as training would shape it. Without `data`, one of the zoo has its usual sizes."""
    if data is not None:
        return model_and_data(source, data, recipe)[0]
    return _with_head(model_sources.load_model(source, loss=recipe.loss), recipe)


def with_width(model: Model, recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """The recipe to run a model's weights by. Its width is the user's, the model's, or chosen."""
    if settings.get("bits") or model.bits:
        return recipe
    return dataclasses.replace(recipe, bits=precision.default_bits(model))


def check_width(model: Model, recipe: Recipe, x: Samples) -> None:
    """Compare the model with float on these samples, unless it was trained at this word width."""
    if model.bits != recipe.bits:
        precision.check(model, word_format(recipe.bits), x)


def _with_head(model: Model, recipe: Recipe) -> Model:
    if not recipe.classes:
        return model
    model = with_new_head(model, recipe.classes)
    is_kept = recipe.loss and (recipe.loss, recipe.classes) != ("softmax", 1)
    return with_loss(model, recipe.loss) if is_kept and recipe.loss else model


def open_source(source: Any, settings: dict[str, Any]) -> tuple[Any, Recipe, Hardware]:
    """The model's source, read if it is a file, and the options to use it with.

    A run or an export brings its own word width as the default, and a run its seed.
    """
    given, hardware = options.split(settings)
    source = pairing.opened(source)
    if isinstance(source, Run):
        given = {"seed": source.recipe.seed, "bits": source.recipe.bits, **given}
    elif not model_sources.sizes_itself(source):
        source = model_sources.load_model(source, loss=given.get("loss"))
        given = {"bits": source.bits, **given} if source.bits else given
    if given.get("bits") == "float" and "backend" not in settings:
        hardware = dataclasses.replace(hardware, backend="ref")
    return source, Recipe(**given), hardware


def read_labelled(source: Any, data: Any, recipe: Recipe) -> tuple[Model, Dataset]:
    """A model that has weights, and a data set that is fitted to it."""
    model, dataset = pairing.read_both(source, data, recipe)
    model, dataset = fit(dataset, checked(model), recipe)
    label_matching.announce(model, dataset)
    return model, dataset


def read_unlabelled(
    source: Any, inputs: Sequence[Any], recipe: Recipe
) -> tuple[Model, list[str], Samples]:
    """A model that has weights, and the names and samples of its inputs."""
    shapes = samples.unlabelled_shapes(inputs, recipe) if model_sources.sizes_itself(source) else []
    model = checked(model_sources.load_model(source, shapes, loss=recipe.loss))
    return model, *samples.read_samples(inputs, recipe, model)


def checked(model: Model) -> Model:
    """The model, if it has all its weights."""
    if missing := [name for name in model.graph.parameters if name not in model.weights]:
        raise FtrainError(f"{model.name} has no weights for {missing[0]}; train it first")
    return model
