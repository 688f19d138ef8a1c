"""Nodes that move values without changing them, and the layout of the model's input."""

import dataclasses
import math

import numpy as np
from onnx import TensorProto

from ftrain.datasets.layout import Layout
from ftrain.errors import FtrainError
from ftrain.ir.arrangement import in_order
from ftrain.ir.graph import Graph
from ftrain.ir.views import MIXES_SAMPLES, View
from ftrain.ir.window import Shape
from ftrain.onnx import gates
from ftrain.onnx.builder import Builder
from ftrain.onnx.errors import Unsupported
from ftrain.onnx.folding import RESHAPES, Folded, Node

_SPATIAL = (
    *("Conv", "ConvTranspose", "MaxPool", "AveragePool"),
    *("GlobalAveragePool", "GlobalMaxPool"),
)
_MOST_COLOURS = 4


def input_layout(folded: Folded) -> tuple[Shape, Layout]:
    """The sample's channel-first shape, and how the file's input holds it."""
    declared = folded.shapes[folded.input][1:]
    if found := _channel_axis(folded):
        sample, channels_last = found
        channels, *size = (sample[-1], *sample[:-1]) if channels_last else sample
    elif len(declared) == 2:  # a grey image, for dense layers
        channels_last, channels, size = False, 1, list(declared)
    else:
        channels_last = len(declared) == 3 and declared[2] <= _MOST_COLOURS < declared[0]
        channels, *size = (declared[-1], *declared[:-1]) if channels_last else declared
    if len(declared) == 2 and found and 1 in size:  # a time series is a row
        size = [math.prod(size)]
    *_, rows, columns = (1, 1, *size)
    return Graph((channels, rows, columns)).input_shape, Layout(declared, channels_last)


def input_order(shape: Shape, layout: Layout) -> np.ndarray:
    """Where each value of the file's input lies in the channel-first sample."""
    order = np.moveaxis(in_order(shape), 0, -1) if layout.channels_last else in_order(shape)
    return order.reshape(1, *layout.shape)


def _channel_axis(folded: Folded) -> tuple[tuple[int, ...], bool] | None:
    """The input's shape where a node first tells its channels apart, and whether they are last.

    A convolution or a pool decides; failing that, the first other node that works by channel.
    """
    declared = sample = folded.shapes[folded.input][1:]
    transposed, weaker = False, None
    for node in folded.nodes:
        shape = folded.shapes.get(node.outputs[0], ())[1:]
        if node.op in _SPATIAL:
            return (sample, transposed) if len(sample) in (2, 3) else None
        if node.op in ("Gemm", "MatMul", *gates.RECURRENT):
            if node.inputs[0] in folded.constants:  # a cell's first state
                continue
            features = folded.shapes.get(node.inputs[0], (0,))[-1]
            if len(declared) == 2 and declared[0] > 1 and features in declared:
                if features < math.prod(declared):  # it reads one step at a time
                    return weaker or (declared, features == declared[1])
            break
        if node.op == "Transpose":
            transposed = True
        elif node.op in RESHAPES and not transposed and math.prod(shape) == math.prod(sample):
            sample = shape
        elif len(sample) in (2, 3) and (last := _works_on_last_axis(folded, node)) is not None:
            weaker = weaker or (sample, last != transposed)
            if node.op.startswith("Reduce"):
                break
    return weaker


def _works_on_last_axis(folded: Folded, node: Node) -> bool | None:
    """Whether the node takes the last axis for the channels, or the first; None if neither."""
    source = folded.shapes.get(node.inputs[node.data_input], ()) if node.inputs else ()
    rank = len(source)
    constants = [folded.constants[name] for name in node.inputs if name in folded.constants]
    kept: set[int] = set()
    if node.op == "BatchNormalization":
        kept = {1}
    elif node.op in ("ReduceMean", "ReduceMax") and rank:
        axes = node.attributes.get("axes", constants[0].ravel() if constants else ())
        kept = set(range(1, rank)) - {int(axis) % rank for axis in axes}
        if len(kept) > 1:
            kept = {axis for axis in kept if source[axis] > 1}
    elif node.op in ("Add", "Sub", "Mul", "Div") and constants:
        sizes = enumerate(constants[0].shape, rank - constants[0].ndim)
        kept = {axis for axis, size in sizes if size > 1}
    return kept == {rank - 1} if rank > 2 and kept in ({1}, {rank - 1}) else None


def identity(builder: Builder, node: Node) -> View:
    return builder.view(node, padded=True, partial=True)


def cast(builder: Builder, node: Node) -> View:
    if node.attributes["to"] != TensorProto.FLOAT:
        raise Unsupported("only a cast to floating point can be trained through")
    return identity(builder, node)


def transpose(builder: Builder, node: Node) -> View:
    view = identity(builder, node)
    return view.transposed(node.attributes.get("perm", range(view.order.ndim)[::-1]))


def reshape(builder: Builder, node: Node) -> View:
    view = identity(builder, node)
    builder.constant(node, 1)
    shape = builder.folded.shapes.get(node.outputs[0])
    if view.pads is not None and shape and shape[0] == builder.batch and not view.batch:
        if still_padded := _padded_reshape(view, view.pads, (1, *shape[1:])):
            return still_padded
    view = builder.with_zeros(view)
    if shape is None or math.prod(shape) != builder.batch * view.order.size:
        raise FtrainError("the shape of its output is unknown, or does not fit its input")
    batch = _batch_axis(builder, node, view, shape)
    sizes = [size // builder.batch if axis == batch else size for axis, size in enumerate(shape)]
    return dataclasses.replace(view, order=view.order.reshape(sizes), batch=batch)


def _batch_axis(builder: Builder, node: Node, view: View, shape: tuple[int, ...]) -> int:
    """Where the samples lie after a reshape. A batch of one could be any axis of one value."""
    before = math.prod(view.order.shape[: view.batch])
    axes = [
        axis
        for axis, size in enumerate(shape)
        if math.prod(shape[:axis]) == before and not size % builder.batch
    ]
    if not axes and builder.batch > 1:
        raise FtrainError(MIXES_SAMPLES)
    likely = view.batch
    if node.op.endswith("queeze") and (given := builder.setting(node, "axes", 1)) is not None:
        if node.op == "Squeeze":
            likely -= int((given % view.order.ndim < view.batch).sum())
        elif view.order.ndim:
            likely = int(np.delete(np.arange(len(shape)), given)[view.batch])
    return min(axes, key=lambda axis: (shape[axis] > 1, abs(axis - likely)), default=0)


def _padded_reshape(view: View, pads: np.ndarray, shape: tuple[int, ...]) -> View | None:
    """Axes of one value may come and go between a Pad and its convolution, as in Keras's Conv1D."""
    padded, sizes = view.order.shape + pads.sum(axis=0), np.array(shape)
    if not np.array_equal(padded[padded > 1], sizes[sizes > 1]):
        return None
    moved = np.zeros((2, len(shape)), int)
    moved[:, sizes > 1] = pads[:, padded > 1]
    return dataclasses.replace(view, order=view.order.reshape(sizes - moved.sum(0)), pads=moved)
