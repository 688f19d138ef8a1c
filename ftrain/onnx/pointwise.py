"""Elementwise nodes. However many act on one tensor, they become one function and one table."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir import functions, ops
from ftrain.ir.functions import PRIMITIVES, Expression, X
from ftrain.ir.views import View
from ftrain.onnx import scaling
from ftrain.onnx.builder import Builder, plain_name
from ftrain.onnx.errors import Unsupported
from ftrain.onnx.folding import Node

# Each takes the `get` of the node's attributes.
_ACTIVATIONS: dict[str, Callable[[Callable[..., Any]], Expression]] = {
    "Relu": lambda _: functions.RELU,
    "LeakyRelu": lambda get: functions.leaky_relu(get("alpha", 0.01)),
    "Elu": lambda get: functions.elu(get("alpha", 1.0)),
    "Celu": lambda get: functions.celu(get("alpha", 1.0)),
    "Selu": lambda get: functions.selu(get("alpha", 1.6732632), get("gamma", 1.050701)),
    "Gelu": lambda get: functions.GELU_TANH if get("approximate") == "tanh" else functions.GELU,
    "HardSigmoid": lambda get: functions.hard_sigmoid(get("alpha", 0.2), get("beta", 0.5)),
    "HardSwish": lambda _: functions.hard_swish(),
    "Swish": lambda get: ("Mul", X, ("Sigmoid", ("Mul", X, get("alpha", 1.0)))),
    "Mish": lambda _: functions.MISH,
    "Softsign": lambda _: functions.SOFTSIGN,
    "ThresholdedRelu": lambda get: ("Where", ("Greater", X, get("alpha", 1.0)), X, 0.0),
    "Reciprocal": lambda _: ("Div", 1.0, X),
    "Erfc": lambda _: ("Sub", 1.0, ("Erf", X)),
    "Not": lambda _: ("Sub", 1.0, X),
}
OPERATORS = (*_ACTIVATIONS, *PRIMITIVES, "Clip", "Sum")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")


def pointwise(builder: Builder, node: Node) -> View:
    if node.op in _ACTIVATIONS or node.op == "Clip":
        view = builder.view(node)
        outer = (
            _clip(builder, node)
            if node.op == "Clip"
            else _ACTIVATIONS[node.op](node.attributes.get)
        )
        return _with_function(view, node, functions.compose(outer, view.function))
    constants = {
        index: builder.folded.constants[name]
        for index, name in enumerate(node.inputs)
        if name in builder.folded.constants
    }
    indices = [index for index in range(len(node.inputs)) if index not in constants]
    parts = [builder.view(node, index, partial=True) for index in indices]
    if not (same := builder.same_values(parts)):
        return _of_several(builder, node, parts)
    views = dict(zip(indices, same, strict=True))
    first = views[indices[0]]
    for index, constant in constants.items():
        if node.op in _ARITHMETIC and not _is_filled(node, index, constant):
            if constant.size > 1 or scaling.is_bias(builder, node, index):
                return scaling.per_channel(builder, node, index)
        shape = builder.folded.shapes.get(node.outputs[0], ())
        grows = (
            constant.ndim > first.order.ndim or math.prod(shape) > builder.batch * first.order.size
        )
        if constant.min() != constant.max() or grows:
            raise Unsupported("its constant must be one number")
    operands = [
        views[i].function if i in views else float(constants[i].flat[0])
        for i in range(len(node.inputs))
    ]
    if node.op in ("Sum", "Max", "Min"):
        name = "Add" if node.op == "Sum" else node.op
        return _with_function(first, node, functools.reduce(lambda a, b: (name, a, b), operands))
    return _with_function(first, node, (node.op, *operands))


def _is_filled(node: Node, index: int, constant: np.ndarray) -> bool:
    """Whether the constant stands for one number, as a cell's first state does."""
    if index in (node.hint.trained or {}) or constant.min() != constant.max():
        return False
    is_state = not constant.any() and (node.op == "Mul" or (node.op, index) == ("Sub", 0))
    return is_state or sum(size > 1 for size in constant.shape) > 1


def _of_several(builder: Builder, node: Node, views: list[View]) -> View:
    if node.op not in ("Add", "Sum", "Sub", "Mul") or len(views) < len(node.inputs):
        raise Unsupported("two different tensors can only be added, subtracted or multiplied")
    if node.op == "Sub":
        negated = builder.applied(views[1], ("Neg", X))
        views[1] = dataclasses.replace(negated, kind="neg")
    op = ops.Mul() if node.op == "Mul" else ops.Add()
    return functools.reduce(lambda a, b: builder.combined(op, a, b, plain_name(node)), views)


def _clip(builder: Builder, node: Node) -> Expression:
    function: Expression = X
    for index, (name, primitive) in enumerate((("min", "Max"), ("max", "Min")), 1):
        bound = builder.setting(node, name, index)
        if bound is not None and math.isfinite(bound.item()):
            function = (primitive, function, float(bound.item()))
    return function


def _with_function(view: View, node: Node, function: Expression) -> View:
    try:
        functions.check(function)
    except FtrainError as error:
        raise Unsupported(str(error)) from None
    alone = view.function == X and (len(node.inputs) == 1 or node.op == "Clip")
    return dataclasses.replace(view, function=function, kind=node.op.lower() if alone else "table")
