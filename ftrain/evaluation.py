"""`evaluate` and `predict`: a model that has weights, on data."""

import dataclasses
import logging
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ftrain import matching, options, samples, sources
from ftrain.backends import open_backend
from ftrain.controllers.module import ModuleController
from ftrain.datasets.dataset import Split
from ftrain.errors import FtrainError
from ftrain.inference import Inference
from ftrain.losses import LOSSES
from ftrain.model import Model
from ftrain.numbers import word_format
from ftrain.options import Hardware, Recipe
from ftrain.run import Run
from ftrain.scoring import Evaluation, score

log = logging.getLogger(__name__)

_CALIBRATION_SAMPLES = 4096


@dataclass(frozen=True)
class Predictions:
    inputs: list[str]  # a name for each sample
    outputs: np.ndarray  # of the last layer: exactly what the hardware computes
    scores: np.ndarray | None  # for each class: probabilities, unless the loss is squared error
    classes: tuple[str, ...]
    saturations: int

    @property
    def labels(self) -> list[str]:
        """The likeliest class of each sample; empty where the model predicts quantities."""
        return [] if self.scores is None else [self.classes[n] for n in self.scores.argmax(axis=1)]


def evaluate(model: Any, data: Any = None, **settings: Any) -> Evaluation:
    """Score the model on the test samples of `data`, by default the data that it was trained on.

    Data without a test set counts whole, unless the model was trained on the rest of it.
    """
    run, trained, recipe, hardware = _open(model, settings)
    if data is None and run:
        data = run.data["source"]
        if not data:
            raise FtrainError("the run was trained on arrays; pass them again as `data`")
    dataset = matching.fit(samples.read_data(data, recipe, trained), trained)
    split = dataset.test
    if not (dataset.own_split or (run and run.data["sha256"] == dataset.sha256)):
        both = (dataset.train, dataset.test)
        split = Split(np.concatenate([s.x for s in both]), np.concatenate([s.y for s in both]))
        dataset = dataclasses.replace(dataset, notes=dataset.notes[:-1])
    if not split:
        raise FtrainError("the data has no test samples")
    matching.adopt(trained, dataset, recipe)
    with _inference(trained, recipe, hardware) as inference:
        if not inference.calibrated:
            inference.calibrate(dataset.train.x[:: -(-len(dataset.train) // _CALIBRATION_SAMPLES)])
        return score(inference, split)


def predict(model: Any, *inputs: Any, **settings: Any) -> Predictions:
    """Run the model on arrays, on image, array or table files, and on folders of images."""
    _, trained, recipe, hardware = _open(model, settings)
    names, x = samples.read_samples(inputs, recipe, trained)
    with _inference(trained, recipe, hardware) as inference:
        outputs = inference.outputs(x)
    scores, classes = None, trained.classes
    if classes or trained.graph.loss != "squared":
        scores = LOSSES[trained.graph.loss].scores(outputs)
        classes = classes or tuple(map(str, range(scores.shape[1])))
    return Predictions(names, outputs, scores, classes, inference.saturations)


def _open(source: Any, settings: dict[str, Any]) -> tuple[Run | None, Model, Recipe, Hardware]:
    """A run brings its own word width, seed and label as the defaults."""
    given, hardware = options.split(settings)
    if isinstance(source, str | os.PathLike) and Run.is_file(source):
        source = Run.load(source)
    run = source if isinstance(source, Run) else None
    model = sources.load_model(source, loss=given.get("loss"))
    if missing := [name for name in model.graph.parameters if name not in model.weights]:
        raise FtrainError(f"{model.name} has no weights for {missing[0]}; train it first")
    if run:
        given = {"seed": run.recipe.seed, "bits": run.recipe.bits, **given}
        if given["bits"] == "float" and "backend" not in settings:
            hardware = dataclasses.replace(hardware, backend="ref")
    return run, model, Recipe(**given), hardware


@contextmanager
def _inference(model: Model, recipe: Recipe, hardware: Hardware) -> Iterator[Inference]:
    words = word_format(recipe.bits)
    with closing(open_backend(hardware)) as backend:
        modules = ModuleController(backend, hardware.strategy or "resident")
        yield Inference(modules, model, words, recipe.batch_size)
