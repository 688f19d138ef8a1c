"""Nodes with a constant for each channel: biases, batch norm, PReLU and fixed scaling."""

import dataclasses
from typing import NamedTuple

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.ir.arrangement import channels_along
from ftrain.ir.functions import X
from ftrain.ir.views import View
from ftrain.onnx.builder import Builder, ToFile, Weights, Writer, weighted_name
from ftrain.onnx.errors import Unsupported
from ftrain.onnx.folding import Node
from ftrain.onnx.layers import as_written


class _Aligned(NamedTuple):
    """A view whose channels run along one axis of the ONNX tensor."""

    view: View
    channels: np.ndarray  # at each index of that axis

    def from_file(self, values: np.ndarray) -> np.ndarray:
        return values.ravel()[np.argsort(self.channels)]

    def to_file(self, values: np.ndarray) -> np.ndarray:
        """A last layer that has gained outputs has more values, which are in order."""
        return values[self.channels] if len(values) == len(self.channels) else values


def batch_norm(builder: Builder, node: Node) -> View:
    if not node.attributes.get("spatial", 1):
        raise Unsupported("spatial=0 keeps statistics for each value; ftrain's are by channel")
    aligned = _aligned(builder, builder.view(node), 1)
    eps = as_written(node.attributes.get("epsilon", 1e-5))
    op = ops.BatchNorm(eps, _momentum(node), node.hint.affine)
    name = builder.add_node(node, "norm", op, aligned.view.layer)
    for index, role in enumerate(("weight", "bias", *ops.STATISTICS), 1):
        if op.affine or role in ops.STATISTICS:
            values = builder.weight(node, index)
            if values.size != aligned.channels.size:
                raise FtrainError(
                    f"it has {values.size} values for {aligned.channels.size} channels"
                )
            builder.bind(f"{name}.{role}", aligned.from_file(values), node, index, aligned.to_file)
    if not (builder.weights[f"{name}.running_var"] + eps > 0).all():
        raise Unsupported("its variances must be above zero")
    builder.bindings[name].nodes.append(node)
    return aligned.view.of(name)


def _momentum(node: Node) -> float | None:
    """ONNX states the old statistics' share. PyTorch writes 1 for its `momentum=None`."""
    momentum = round(1 - as_written(node.attributes.get("momentum", 0.9)), 9)
    return momentum if momentum or node.hint.momentum == 0 else None


def is_bias(builder: Builder, node: Node, index: int) -> bool:
    """Whether the node adds its constant input `index` to a layer that has no bias yet."""
    view = builder.view(node, 1 - index)
    layer = builder.layers.get(view.layer)
    return bool(
        node.op == "Add"
        and view.sole
        and view.function == X
        and layer
        and isinstance(layer.op, ops.Conv | ops.ConvTranspose | ops.Dense | ops.ScaleShift)
        and not layer.op.bias
        and builder.folded.constants[node.inputs[index]].size == builder.shape(view)[0]
    )


def prelu(builder: Builder, node: Node) -> View:
    slopes = builder.weight(node, 1)
    aligned = _along(builder, builder.computed(builder.view(node)), slopes)[0]
    own = aligned.from_file(slopes)
    shares = builder.owner(node, {"weight": own})
    op = ops.PRelu(by_channel=slopes.size > 1)
    name = builder.add_node(node, "prelu", op, aligned.view.layer, shares=shares)
    builder.bind(f"{name}.weight", own, node, 1, _shaped(aligned, slopes))
    return aligned.view.of(name)


def _along(builder: Builder, view: View, constant: np.ndarray) -> tuple[_Aligned, int]:
    """The view with its channels along the constant's values, and that axis, from the end."""
    axes = [axis - constant.ndim for axis, size in enumerate(constant.shape) if size > 1] or [-1]
    if (
        len(axes) > 1
        or constant.ndim > view.order.ndim
        or (constant.size > 1 and constant.size != view.order.shape[axes[0]])
    ):
        raise Unsupported("its constant must hold one value, or one for each channel")
    if constant.size == 1:
        return _Aligned(view, np.zeros(1, int)), -1
    return _aligned(builder, view, axes[0]), axes[0]


def _shaped(aligned: _Aligned, constant: np.ndarray) -> ToFile:
    return lambda trained: aligned.to_file(trained).reshape(_open_shape(constant))


def per_channel(builder: Builder, node: Node, index: int) -> View:
    """Add, Sub, Mul or Div of a tensor and the constant input `index`."""
    view, constant = builder.view(node, 1 - index), builder.folded.constants[node.inputs[index]]
    if (node.op, index) == ("Div", 0):
        raise Unsupported("it divides by a tensor")
    aligned, axis = _along(builder, view, constant)
    view, values = aligned.view, aligned.from_file(constant).astype(np.float64)
    if view.layer == builder.view(node, 1 - index).layer and is_bias(builder, node, index):
        shares = builder.layers[view.layer].shares
        if shares and not builder.holds(f"{shares}.bias", node, index):
            return _parameter(builder, node, index, aligned)
        return _bias(builder, node, index, aligned, -1 - axis)
    if node.op in ("Mul", "Add") and index in (node.hint.trained or {}):
        return _parameter(builder, node, index, aligned)
    readers, from_file = builder.readers[node.outputs[0]], node.hint.trained is None
    if node.op == "Mul" and from_file and view.layer in builder.trainable and len(readers) == 1:
        shifts = [builder.folded.constants.get(name, 0) for name in readers[0].inputs]
        if readers[0].op == "Add" and constant.shape in [np.shape(shift) for shift in shifts]:
            return _folded_batch_norm(builder, node, index, readers[0], aligned)
    ones = np.ones_like(values)
    with np.errstate(divide="ignore"):
        scale, shift = {
            "Add": (ones, values),
            "Sub": (ones, -values) if index else (-ones, values),
            "Mul": (values, 0 * ones),
            "Div": (1 / values, 0 * ones),
        }[node.op]
    return view.of(_normalise(builder, node, view, scale, shift, ""))


def _bias(builder: Builder, node: Node, index: int, aligned: _Aligned, later_axes: int) -> View:
    layer = builder.layers[aligned.view.layer]
    op = dataclasses.replace(layer.op, bias=True)  # type: ignore[call-arg]
    builder.layers[layer.name] = dataclasses.replace(layer, op=op)
    constant, order = builder.weight(node, index), aligned.view.order
    builder.graph.parameters[layer.parameter("bias")] = (constant.size,)  # for others to share
    if constant.size == 1:  # so that a new head's longer bias finds the channels
        is_linear = any(
            n.op == "MatMul" and n.outputs[0] in node.inputs for n in builder.folded.nodes
        )
        is_conv = isinstance(op, ops.Conv | ops.ConvTranspose) and not is_linear
        later_axes = order.ndim - 2 if is_conv and order.shape[1] == 1 else 0
    shape = (*[1] * (constant.ndim - later_axes - 1), -1, *[1] * later_axes)

    def to_file(bias: np.ndarray) -> np.ndarray:
        return aligned.to_file(bias).reshape(shape)

    builder.bind(f"{layer.name}.bias", aligned.from_file(constant), node, index, to_file)
    return aligned.view


def _parameter(builder: Builder, node: Node, index: int, aligned: _Aligned) -> View:
    """A module's own trained scale, or shift, for each channel."""
    constant, role = builder.weight(node, index), "bias" if node.op == "Add" else "weight"
    values, to_file = aligned.from_file(constant), _shaped(aligned, constant)
    name = builder.by_channel(role, aligned.view.layer, values, node, index, to_file)
    builder.bindings[name].nodes.append(node)
    return aligned.view.of(name)


def _folded_batch_norm(
    builder: Builder, multiply: Node, index: int, add: Node, aligned: _Aligned
) -> View:
    """Mul and Add, whose statistics are lost: they stay, and a scale and shift start from 1 and 0.

    Trained as it is, the file's scale would learn at the rate times the variance.
    """
    shift_index = 1 - add.inputs.index(multiply.outputs[0])
    constant = builder.weight(multiply, index)
    scale, shift = aligned.from_file(constant), aligned.from_file(builder.weight(add, shift_index))
    name = builder.unused(weighted_name(multiply), "norm")
    fixed = _normalise(builder, multiply, aligned.view, scale, shift, f"{name}.statistics")
    name = builder.add("norm", ops.ScaleShift(), fixed, name=name)
    builder.weights[f"{name}.weight"] = np.ones_like(scale)
    builder.weights[f"{name}.bias"] = np.zeros_like(scale)

    def new_scale(weights: Weights) -> np.ndarray:
        values = weights["weight"] * weights.get("statistics.weight", scale)
        return aligned.to_file(values).reshape(_open_shape(constant))

    def new_shift(weights: Weights) -> np.ndarray:
        values = weights["weight"] * weights.get("statistics.bias", shift) + weights["bias"]
        return aligned.to_file(values).reshape(_open_shape(constant))

    binding = builder.bindings[name]
    binding.writers[multiply.slot(index)] = Writer(("weight",), new_scale)
    binding.writers[add.slot(shift_index)] = Writer(("bias",), new_shift)
    binding.nodes.append(add)
    builder.views[add.outputs[0]] = aligned.view.of(name)
    return builder.views[add.outputs[0]]


def _open_shape(constant: np.ndarray) -> list[int]:
    """The shape of a constant for each channel, for any number of channels."""
    return [-1 if size > 1 else 1 for size in constant.shape]


def _aligned(builder: Builder, view: View, axis: int) -> _Aligned:
    if axis % view.order.ndim == view.batch and builder.batch > 1:
        raise FtrainError("its constants must run along the channels, not along the batch")
    is_flat = view.order.shape[axis] == view.order.size
    view = builder.flattened(view) if is_flat else builder.computed(view)
    channels = channels_along(view.order, builder.shape(view), axis)
    if channels is None:
        view, channels = builder.channels_first(view, axis), np.arange(view.order.shape[axis])
    return _Aligned(view, channels)


def _normalise(
    builder: Builder, node: Node, view: View, scale: np.ndarray, shift: np.ndarray, name: str
) -> str:
    """A fixed layer, or more work for the one before."""
    weights, before = builder.weights, builder.layers.get(view.layer)
    if view.sole and before and isinstance(before.op, ops.Normalise):
        name = before.name
        scale, shift = scale * weights[f"{name}.weight"], scale * weights[f"{name}.bias"] + shift
    else:
        name = builder.add("scaling", ops.Normalise(), view.layer, name=name)
    weights[f"{name}.weight"], weights[f"{name}.bias"] = np.array([scale, shift], np.float32)
    builder.bindings[name].nodes.append(node)
    return name
