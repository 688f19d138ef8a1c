"""Autoencoders: telling that a model is to give its input back, and in which unit."""

import dataclasses
import math

import numpy as np

from ftrain.datasets import layout
from ftrain.datasets.dataset import Dataset
from ftrain.datasets.labels import FEW_CLASSES
from ftrain.datasets.lazy import Samples
from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.ir.functions import SIGMOID
from ftrain.ir.graph import Graph
from ftrain.models.finetuning import with_loss
from ftrain.models.model import Model, TargetScale
from ftrain.numbers import ceil_div

_SURVEYED_SAMPLES = 512
_REACH = {"sigmoid": (0.0, 1.0), "tanh": (-1.0, 1.0)}


def may_reconstruct(model: Model) -> bool:
    """Whether the model itself suggests an autoencoder, before its data is known.

    A few outputs for as many features are more likely classes, unless a narrower layer precedes.
    """
    if model.reconstructs:
        return True
    graph = model.graph
    if model.bits or not _gives_its_inputs_shape(model):
        return False
    narrowest = min(map(math.prod, graph.shapes.values()))
    is_flat = layout.is_flat(graph.input_shape)
    return not is_flat or graph.output_count > FEW_CLASSES or narrowest < graph.output_count


def applies(dataset: Dataset, model: Model) -> bool:
    """Whether the model's targets are its samples: the data has no others that would suit it."""
    if not (model.reconstructs or _gives_its_inputs_shape(model)):
        return False
    if dataset.classes:
        is_classifier = len(dataset.classes) == model.graph.output_count or not may_reconstruct(
            model
        )
        return model.reconstructs or not is_classifier
    if dataset.outputs == model.graph.output_count:
        return _has_samples_as_targets(dataset)
    return model.reconstructs or not dataset.outputs


def without_labels(dataset: Dataset) -> Dataset:
    bare = dataset.with_labels(lambda y: np.zeros((len(y), 0), np.float32))
    return dataclasses.replace(bare, classes=(), targets=(), multilabel=False)


def as_autoencoder(model: Model, x: Samples, keeps_loss: bool = False) -> Model:
    """The model with its input as its target. `x` holds raw samples.

    Its loss becomes the squared error, unless it `keeps_loss` and that is the sigmoid's.
    """
    if model.reconstructs and model.bits:
        return model
    ends_in_sigmoid = model.graph.loss == "sigmoid" and not model.loss_is_open
    if not (ends_in_sigmoid and keeps_loss):
        model = with_loss(model, "squared")
        if ends_in_sigmoid:
            from ftrain.onnx.importer import KEPT_SIGMOID  # onnx is slow to import

            model.graph.add(KEPT_SIGMOID, ops.Activation(SIGMOID, "sigmoid"))
            model.notes = tuple(note for note in model.notes if "left to the loss" not in note)
    model = dataclasses.replace(model, reconstructs=True)
    return dataclasses.replace(model, target_scale=_scale(model, x))


def reach(graph: Graph) -> tuple[float, float]:
    """The lowest and the highest answer that the last activation allows."""
    if graph.loss == "sigmoid":
        return _REACH["sigmoid"]
    layers = (layer.op for layer in reversed(graph.layers))
    last = next((op for op in layers if not isinstance(op, ops.Flatten | ops.Dropout)), None)
    if isinstance(last, ops.Activation) and last.kind in _REACH:
        return _REACH[last.kind]
    return 0 if isinstance(last, ops.Relu) else -math.inf, math.inf


def _scale(model: Model, x: Samples) -> TargetScale | None:
    """That of the prepared input; failing that, one that the last activation can reach."""
    assert model.preprocess
    (low, high), shape = reach(model.graph), (1, *model.graph.input_shape)
    x = x[:: ceil_div(len(x), _SURVEYED_SAMPLES)]
    truth = model.truth(np.zeros((len(x), 0)), x)

    def scale_of(*by_channel: np.ndarray | tuple[float, ...]) -> TargetScale:
        planes = (
            np.broadcast_to(np.array(v, np.float32).reshape(-1, 1, 1), shape) for v in by_channel
        )
        return TargetScale(*(tuple(model.as_outputs(plane)[0].tolist()) for plane in planes))

    def is_reached(targets: np.ndarray) -> bool:
        return bool(low - 1e-6 <= targets.min() and targets.max() <= high + 1e-6)

    mean, std = model.preprocess.mean, model.preprocess.std
    if (mean, std) != ((0,), (1,)) and model.graph.loss == "squared":
        prepared = scale_of(mean, std)
        if is_reached(prepared.applied(truth)):
            return prepared
    if is_reached(truth):
        return None
    if model.graph.loss != "squared":
        raise FtrainError("a sigmoid cannot give back samples outside 0 to 1; use --loss squared")
    plain = model.unscaled(x)
    lowest, spans = plain.min(axis=(0, 2, 3)), np.ptp(plain, axis=(0, 2, 3))
    return scale_of(lowest, np.where(spans > 0, spans, 1))


def _gives_its_inputs_shape(model: Model) -> bool:
    graph = model.graph
    given, taken = graph.shapes[graph.output], graph.input_shape
    has_targets = model.classes or model.target_names or model.target_scale or model.multi_label
    if has_targets or (graph.loss == "softmax" and not model.loss_is_open):
        return False
    alike = given == taken or layout.is_flat(given) or layout.is_flat(taken)
    return alike and math.prod(given) == math.prod(taken) > 1


def _has_samples_as_targets(dataset: Dataset) -> bool:
    """Whether `y` is `x`, which by now may have been rearranged and divided."""
    some = dataset.train.take(slice(None, None, ceil_div(len(dataset.train), _SURVEYED_SAMPLES)))
    order, divisor = dataset.preprocess.layout, dataset.preprocess.integer_scale
    y = order.arrange(some.y, dataset.shape) if order else some.y.reshape(some.x.shape)
    x = np.asarray(some.x)
    return any(np.allclose(x, y / np.float32(d), rtol=1e-6, atol=0) for d in (1, divisor))
