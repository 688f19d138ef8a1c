"""`evaluate` and `predict`: a model that has weights, on data."""

import dataclasses
import io
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ftrain.api.signatures import takes_options
from ftrain.controllers.data import ordered_batches
from ftrain.controllers.module import ModuleController
from ftrain.datasets import lazy
from ftrain.errors import FtrainError
from ftrain.inference.forward import Inference
from ftrain.inference.scoring import Evaluation, score
from ftrain.ir.losses import LOSSES, HostCrossEntropy
from ftrain.loading import holdout, pairing, reconstruction, run_data
from ftrain.loading.pairing import open_source, read_labelled, read_unlabelled
from ftrain.models.model import Model
from ftrain.numbers import word_format
from ftrain.options import Hardware, Recipe
from ftrain.parallel.groups import open_devices
from ftrain.runs.run import Run
from ftrain.utilities import files
from ftrain.utilities.files import PathLike

_AT_ONCE = 64  # samples whose errors are computed together
_OPTIONS = (
    "mean std image_size batch_size loss bits "
    "backend device target multipliers lanes parameters strategy board"
)


@dataclass(frozen=True)
class Predictions:
    inputs: list[str]  # a name for each sample
    # Of the last layer, in the model's own shape: what the hardware computes, in the labels' unit.
    outputs: np.ndarray
    # By sample, class and any positions: probabilities, unless the loss is squared error.
    scores: np.ndarray | None
    classes: tuple[str, ...]
    saturations: int
    multi_label: bool = False  # any number of `classes` may apply to a sample
    is_guess: bool = False  # the model does not say that its outputs are classes
    errors: np.ndarray | None = None  # of an autoencoder: each sample's loss

    @property
    def class_maps(self) -> np.ndarray | None:
        """The place in `classes` of the likeliest class at each pixel or time step."""
        return None if self.scores is None or self.scores.ndim < 3 else self.scores.argmax(axis=1)

    @property
    def labels(self) -> list[Any]:
        """Each sample's likeliest class or classes, by name; empty for quantities."""
        if self.scores is None:
            return []
        if self.multi_label:
            return [[self.classes[n] for n in np.flatnonzero(row > 0.5)] for row in self.scores]
        return np.array(self.classes, object)[self.scores.argmax(axis=1)].tolist()

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write a .npz file of `inputs` and `outputs`, and of the other arrays that apply."""
        files.refuse_to_overwrite(path, force)
        names = ("inputs", "outputs", "scores", "class_maps", "errors", "classes")
        arrays = {name: getattr(self, name) for name in names}
        content = io.BytesIO()
        np.savez(content, **{k: v for k, v in arrays.items() if v is not None and len(v)})
        files.write_atomically(path, content.getbuffer())


@takes_options("label ignore_class", _OPTIONS)
def evaluate(model: Any, data: Any = None, **settings: Any) -> Evaluation:
    """Score the model on the test samples of `data`, by default the data that it was trained on.

    Data without a test set counts whole. Samples that the model was trained on are left out.
    """
    with opened_for_test(model, data, settings) as (inference, test):
        scored = score(inference, test.split)
    seen = test.seen if inference.model.seen else None
    return dataclasses.replace(
        scored, left_out=test.left_out, seen=seen, cycles=inference.cycles or None
    )


@contextmanager
def opened_for_test(
    model: Any, data: Any, settings: dict[str, Any]
) -> Iterator[tuple[Inference, holdout.Test]]:
    """The model on its backend, and the samples that `evaluate` scores."""
    source, recipe, hardware = open_source(model, settings)
    if data is None and isinstance(source, Run):
        data = run_data.own_data(source)
    trained, dataset = read_labelled(source, data, recipe)
    run_data.recall_samples(source, trained, data, dataset)
    test = holdout.test_samples(dataset, trained)
    if not test.split:
        raise FtrainError("the data has no test samples")
    recipe = pairing.with_width(trained, recipe, settings)
    pairing.check_width(trained, recipe, test.split.x)
    with _inference(trained, recipe, hardware) as inference:
        yield inference, test


@takes_options(_OPTIONS)
def predict(model: Any, *inputs: Any, **settings: Any) -> Predictions:
    """Run the model on arrays, on image, array or table files, and on folders of images."""
    source, recipe, hardware = open_source(model, settings)
    trained, names, x = read_unlabelled(source, inputs, recipe)
    recipe = pairing.with_width(trained, recipe, settings)
    pairing.check_width(trained, recipe, x)
    with _inference(trained, recipe, hardware) as inference:
        return predictions(inference, names, x)


def predictions(inference: Inference, names: list[str], x: lazy.Samples) -> Predictions:
    """What the model says of these raw samples."""
    model, raw = inference.model, inference.outputs(x)
    outputs, errors = model.in_own_unit(raw), None
    if reconstruction.may_reconstruct(model):
        parts = zip(ordered_batches(len(x), _AT_ONCE), lazy.pieces(x, _AT_ONCE), strict=True)
        errors = np.concatenate([_errors(model, raw[part], some) for part, some in parts])
    loss, scores, classes = LOSSES[model.graph.loss], None, model.classes
    channels, rows, columns = model.graph.shapes[model.graph.output]
    is_shaped_guess = not classes and rows * columns > 1 and len(model.output_shape) > 1
    if model.multi_label:
        scores, classes = loss.each(outputs), model.target_names
    elif model.reconstructs or (model.graph.loss == "squared" and not classes):
        scores = None
    elif model.by_position or is_shaped_guess:
        positions = (rows, columns) if rows > 1 else (columns,)
        scores = HostCrossEntropy(channels).scores(outputs).reshape(len(x), -1, *positions)
    else:
        scores = loss.scores(outputs)
    if scores is not None:
        classes = classes or tuple(map(str, range(scores.shape[1])))
    return Predictions(
        names,
        model.as_declared(outputs),
        scores,
        classes,
        inference.saturations,
        model.multi_label,
        model.loss_is_open,
        errors,
    )


def _errors(model: Model, outputs: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Each sample's loss as an autoencoder, also for a model that only looks like one."""
    loss = LOSSES[model.graph.loss]
    if model.reconstructs:
        return loss.values(outputs, model.targets(np.zeros(0), x))
    ends_in_sigmoid = model.graph.loss == "sigmoid" and not model.loss_is_open
    assert model.preprocess
    given = model.unscaled(x) if ends_in_sigmoid else model.preprocess.apply(x)
    answers = loss.each(outputs) if ends_in_sigmoid else outputs
    return LOSSES["squared"].values(answers, model.as_outputs(given))


@contextmanager
def _inference(model: Model, recipe: Recipe, hardware: Hardware) -> Iterator[Inference]:
    words = word_format(recipe.bits)
    with closing(open_devices(hardware)) as backend:
        modules = ModuleController(backend, hardware.strategy or "resident")
        yield Inference(modules, model, words, recipe.batch_size)
