"""`evaluate` and `predict`: a model that has weights, on data."""

import dataclasses
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ftrain.api.signatures import takes_options
from ftrain.controllers.module import ModuleController
from ftrain.errors import FtrainError
from ftrain.inference.forward import Inference
from ftrain.inference.scoring import Evaluation, score
from ftrain.ir.losses import LOSSES
from ftrain.loading import holdout, pairing, run_data
from ftrain.loading.pairing import open_source, read_labelled, read_unlabelled
from ftrain.models.model import Model
from ftrain.numbers import word_format
from ftrain.options import Hardware, Recipe
from ftrain.parallel.groups import open_devices
from ftrain.runs.run import Run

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
        data = run_data.own_data(source)
    trained, dataset = read_labelled(source, data, recipe)
    run_data.recall_samples(source, trained, data, dataset)
    test = holdout.test_samples(dataset, trained)
    if not test.split:
        raise FtrainError("the data has no test samples")
    pairing.check_width(trained, recipe, test.split.x)
    with _inference(trained, recipe, hardware) as inference:
        scored = score(inference, test.split)
    seen = test.seen if trained.seen else None
    return dataclasses.replace(scored, left_out=test.left_out, seen=seen)


@takes_options(_OPTIONS)
def predict(model: Any, *inputs: Any, **settings: Any) -> Predictions:
    """Run the model on arrays, on image, array or table files, and on folders of images."""
    source, recipe, hardware = open_source(model, settings)
    trained, names, x = read_unlabelled(source, inputs, recipe)
    pairing.check_width(trained, recipe, x)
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


@contextmanager
def _inference(model: Model, recipe: Recipe, hardware: Hardware) -> Iterator[Inference]:
    words = word_format(recipe.bits)
    with closing(open_devices(hardware)) as backend:
        modules = ModuleController(backend, hardware.strategy or "resident")
        yield Inference(modules, model, words, recipe.batch_size)
