"""The scale of a quantity: the network trains on standardised targets, and users never see them."""

import dataclasses

import numpy as np

from ftrain.backends.ref import RefBackend
from ftrain.controllers.module import ModuleController
from ftrain.datasets.dataset import Split
from ftrain.inference.forward import Inference
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.models import pretrained
from ftrain.models.finetuning import head_and_tail
from ftrain.models.model import Model, TargetScale
from ftrain.numbers import ceil_div
from ftrain.options import Recipe

_TRIAL_SAMPLES = 64
# Targets this many deviations from the stored mean are another quantity.
_FAR = 20


def scale_for(model: Model, split: Split, recipe: Recipe) -> TargetScale | None:
    """The scale to train at. A last layer that has learnt the quantity's unit keeps it."""
    if model.reconstructs:
        return model.target_scale
    if split.y.dtype.kind != "f" or model.graph.loss != "squared" or model.multi_label:
        return None
    if model.target_scale and np.sqrt(np.square(model.targets(split.y)).mean()) < _FAR:
        return model.target_scale
    scale = _foldable_scale(model.graph, split.y)
    if not scale or model.target_scale:
        return scale
    if f"{head_and_tail(model.graph)[0].name}.weight" not in model.weights:
        return scale
    # With a rate of the user's, the steps from the user's weights are PyTorch's.
    as_it_is = recipe.lr is not None or model.bits or pretrained.is_trained(model)
    return None if as_it_is or _beats_the_mean(model, split) else scale


def guessed_spreads(mean: tuple[float, ...], std: tuple[float, ...]) -> tuple[float, ...]:
    """The deviations to scale a stream by, from those of its example.

    A value that did not vary there has the stand-in of 1, and is taken to vary by its own size.
    """
    return tuple(max(abs(m), 1.0) if s == 1 else s for m, s in zip(mean, std, strict=True))


def _foldable_scale(graph: Graph, y: np.ndarray) -> TargetScale | None:
    """A mean and deviation for each channel of the last layer, as far as that can hold them."""
    chain = head_and_tail(graph)
    tail = [layer.op for layer in chain[1:]]
    if not chain or not all(map(_keeps_scale, tail)):
        return None
    shifts = f"{chain[0].name}.bias" in graph.parameters and not any(
        isinstance(op, ops.Relu) or (isinstance(op, ops.AvgPool) and any(op.counted)) for op in tail
    )
    values = y.reshape(len(y), graph.shapes[chain[0].name][0], -1).astype(np.float64)
    mean = values.mean(axis=(0, 2), keepdims=True) * shifts
    std = np.sqrt(np.square(values - mean).mean(axis=(0, 2))).astype(np.float32)
    parts = (mean.ravel().astype(np.float32), np.where(std > 0, std, 1))  # as an export holds them
    return TargetScale(*(tuple(part.repeat(values.shape[2]).tolist()) for part in parts))


def _keeps_scale(op: ops.Op) -> bool:
    """Whether scaling one channel of the input scales the same stretch of the outputs."""
    if isinstance(op, ops.Select):
        return op.channels is None and -1 not in (*(op.rows or ()), *(op.columns or ()))
    moves = ops.Flatten | ops.Reshape | ops.Interpolate
    return isinstance(op, moves | ops.Dropout | ops.Pool | ops.Relu)


def _beats_the_mean(model: Model, split: Split) -> bool:
    """Whether the model is trained, by its answers: a small one's weights do not show that."""
    if model.graph.parameters.keys() - model.weights.keys():
        return False
    trial = split.take(slice(None, None, ceil_div(len(split), _TRIAL_SAMPLES)))
    modules = ModuleController(RefBackend(), "resident")
    outputs = Inference(modules, dataclasses.replace(model), None, 8).outputs(trial.x)
    targets = model.targets(trial.y)
    return bool(np.square(outputs - targets).mean() < targets.var(axis=0).mean())
