"""`evaluate` and `predict`: a model that has weights, on data."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ftrain import holdout, matching, options, preparation, samples, sources
from ftrain.backends import open_backend
from ftrain.controllers.module import ModuleController
from ftrain.datasets.dataset import Dataset
from ftrain.errors import FtrainError
from ftrain.inference import Inference
from ftrain.keywords import takes_options
from ftrain.losses import LOSSES
from ftrain.model import Model
from ftrain.numbers import word_format
from ftrain.options import Hardware, Recipe
from ftrain.run import Run
from ftrain.scoring import Evaluation, score

_OPTIONS = (
    "mean std image_size batch_size loss bits "
    "backend device target multipliers lanes strategy board"
)


@dataclass(frozen=True)
class Predictions:
    inputs: list[str]  # a name for each sample
    # Of the last layer, in the model's own shape: what the hardware computes, in the labels' unit.
    outputs: np.ndarray
    scores: np.ndarray | None  # for each class: probabilities, unless the loss is squared error
    classes: tuple[str, ...]
    saturations: int
    multi_label: bool = False  # any number of `classes` may apply to a sample
    is_guess: bool = False  # the model does not say that its outputs are classes

    @property
    def labels(self) -> list[Any]:
        """Each sample's likeliest class, or the list of its labels; empty for quantities."""
        if self.scores is None:
            return []
        if self.multi_label:
            return [[self.classes[n] for n in np.flatnonzero(row > 0.5)] for row in self.scores]
        return [self.classes[n] for n in self.scores.argmax(axis=1)]


@takes_options("label", _OPTIONS)
def evaluate(model: Any, data: Any = None, **settings: Any) -> Evaluation:
    """Score the model on the test samples of `data`, by default the data that it was trained on.

    Data without a test set counts whole. Samples that the model was trained on are left out.
    """
    source, recipe, hardware = open_source(model, settings)
    if data is None and isinstance(source, Run):
        data = preparation.own_data(source)
    trained, dataset = read_labelled(source, data, recipe)
    preparation.recall_samples(source, trained, data, dataset)
    test = holdout.test_samples(dataset, trained)
    if not test.split:
        raise FtrainError("the data has no test samples")
    preparation.check_width(trained, recipe, test.split.x)
    with _inference(trained, recipe, hardware) as inference:
        scored = score(inference, test.split)
    seen = test.seen if trained.seen else None
    return dataclasses.replace(scored, left_out=test.left_out, seen=seen)


@takes_options(_OPTIONS)
def predict(model: Any, *inputs: Any, **settings: Any) -> Predictions:
    """Run the model on arrays, on image, array or table files, and on folders of images."""
    source, recipe, hardware = open_source(model, settings)
    trained, names, x = read_unlabelled(source, inputs, recipe)
    preparation.check_width(trained, recipe, x)
    with _inference(trained, recipe, hardware) as inference:
        outputs = trained.in_own_unit(inference.outputs(x))
    loss, scores, classes = LOSSES[trained.graph.loss], None, trained.classes
    if trained.multi_label:
        scores, classes = loss.each(outputs), trained.target_names
    elif classes or trained.graph.loss != "squared":
        scores = loss.scores(outputs)
    if scores is not None:
        classes = classes or tuple(map(str, range(scores.shape[1])))
    return Predictions(
        names,
        outputs.reshape(len(outputs), *trained.output_shape),
        scores,
        classes,
        inference.saturations,
        trained.multi_label,
        trained.loss_is_open,
    )


def open_source(source: Any, settings: dict[str, Any]) -> tuple[Any, Recipe, Hardware]:
    """The model's source, read if it is a file, and the options to use it with.

    A run or an export brings its own word width as the default, and a run its seed.
    """
    given, hardware = options.split(settings)
    source = preparation.opened(source)
    if isinstance(source, Run):
        given = {"seed": source.recipe.seed, "bits": source.recipe.bits, **given}
    elif not sources.sizes_itself(source):
        source = sources.load_model(source, loss=given.get("loss"))
        given = {"bits": source.bits, **given} if source.bits else given
    if given.get("bits") == "float" and "backend" not in settings:
        hardware = dataclasses.replace(hardware, backend="ref")
    return source, Recipe(**given), hardware


def read_labelled(source: Any, data: Any, recipe: Recipe) -> tuple[Model, Dataset]:
    """A model that has weights, and a data set that is fitted to it."""
    model, dataset = preparation.read_both(source, data, recipe)
    model, dataset = matching.fit(dataset, checked(model), recipe)
    matching.announce(model, dataset)
    return model, dataset


def read_unlabelled(
    source: Any, inputs: Sequence[Any], recipe: Recipe
) -> tuple[Model, list[str], np.ndarray]:
    """A model that has weights, and the names and samples of its inputs."""
    shapes = samples.unlabelled_shapes(inputs, recipe) if sources.sizes_itself(source) else []
    model = checked(sources.load_model(source, shapes, loss=recipe.loss))
    return model, *samples.read_samples(inputs, recipe, model)


def checked(model: Model) -> Model:
    """The model, if it has all its weights."""
    if missing := [name for name in model.graph.parameters if name not in model.weights]:
        raise FtrainError(f"{model.name} has no weights for {missing[0]}; train it first")
    return model


@contextmanager
def _inference(model: Model, recipe: Recipe, hardware: Hardware) -> Iterator[Inference]:
    words = word_format(recipe.bits)
    with closing(open_backend(hardware)) as backend:
        modules = ModuleController(backend, hardware.strategy or "resident")
        yield Inference(modules, model, words, recipe.batch_size)
