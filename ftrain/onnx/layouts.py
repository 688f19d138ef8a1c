"""Nodes that move values without changing them, and the layout of the model's input."""

import dataclasses
import math

import numpy as np
from onnx import TensorProto

from ftrain.datasets.layout import Layout
from ftrain.errors import FtrainError
from ftrain.ir.graph import Graph
from ftrain.ir.window import Shape
from ftrain.onnx.builder import Builder
from ftrain.onnx.folding import Folded, Node
from ftrain.onnx.views import Unsupported, View, in_order

RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_SPATIAL = ("Conv", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool")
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
    sample, transposed, weaker = folded.shapes[folded.input][1:], False, None
    for node in folded.nodes:
        shape = folded.shapes.get(node.outputs[0], ())[1:]
        if node.op in _SPATIAL:
            return (sample, transposed) if len(sample) in (2, 3) else None
        if node.op in ("Gemm", "MatMul"):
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
    return builder.view(node, padded=True)


def cast(builder: Builder, node: Node) -> View:
    if node.attributes["to"] != TensorProto.FLOAT:
        raise Unsupported("only a cast to floating point can be trained through")
    return identity(builder, node)


def transpose(builder: Builder, node: Node) -> View:
    view = builder.view(node, padded=True)
    axes = list(node.attributes.get("perm", range(view.order.ndim)[::-1]))
    if axes[0] != 0:
        raise Unsupported("it moves the batch axis")
    pads = None if view.pads is None else view.pads[:, axes]
    return dataclasses.replace(view, order=view.order.transpose(axes), pads=pads)


def reshape(builder: Builder, node: Node) -> View:
    view = builder.view(node, padded=True)
    builder.constant(node, 1)
    shape = builder.folded.shapes.get(node.outputs[0])
    if view.pads is not None and shape and shape[0] == builder.batch:
        return _padded_reshape(view, view.pads, (1, *shape[1:]))
    view = builder.view(node)
    if shape is None or math.prod(shape) != builder.batch * view.order.size:
        raise FtrainError("the shape of its output is unknown, or does not fit its input")
    if builder.batch > 1 and shape[0] != builder.batch:
        raise FtrainError("it mixes the samples of a batch")
    order = view.order.reshape((1, *shape[1:]) if builder.batch > 1 else shape)
    return dataclasses.replace(view, order=order)


def _padded_reshape(view: View, pads: np.ndarray, shape: tuple[int, ...]) -> View:
    """Axes of one value may come and go between a Pad and its convolution, as in Keras's Conv1D."""
    padded, sizes = view.order.shape + pads.sum(axis=0), np.array(shape)
    if not np.array_equal(padded[padded > 1], sizes[sizes > 1]):
        raise FtrainError("it follows a Pad, which only a convolution or a pool can take")
    moved = np.zeros((2, len(shape)), int)
    moved[:, sizes > 1] = pads[:, padded > 1]
    return dataclasses.replace(view, order=view.order.reshape(sizes - moved.sum(0)), pads=moved)


def pad(builder: Builder, node: Node) -> View:
    if node.attributes.get("mode", "constant") != "constant":
        raise Unsupported(f"padding is with zeros, not in mode {node.attributes['mode']!r}")
    view = builder.computed(builder.view(node, padded=True))
    pads = np.zeros((2, view.order.ndim), int)
    axes = builder.constant(node, 3)
    pads[:, slice(None) if axes is None else axes] = np.reshape(
        np.asarray(builder.setting(node, "pads", 1)), (2, -1)
    )
    if not pads.any():
        return view
    if np.any(builder.setting(node, "value", 2)) or pads.min() < 0:
        raise Unsupported("padding must add zeros")
    return dataclasses.replace(view, pads=pads if view.pads is None else pads + view.pads)
