"""Elementwise nodes. However many act on one tensor, they become one function and one table."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

from ftrain.errors import FtrainError
from ftrain.ir import functions
from ftrain.ir.functions import PRIMITIVES, Expression, X
from ftrain.onnx import layers, scaling
from ftrain.onnx.builder import Builder
from ftrain.onnx.folding import Node
from ftrain.onnx.views import Unsupported, View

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
    views = {i: builder.view(node, i) for i in range(len(node.inputs)) if i not in constants}
    first, *others = views.values()
    if any(v.layer != first.layer or not _same_order(v, first) for v in others):
        return _of_several(builder, node, list(views.values()))
    for index, constant in constants.items():
        if node.op in _ARITHMETIC and (constant.size > 1 or scaling.is_bias(builder, node, index)):
            return scaling.per_channel(builder, node, index)
        if constant.min() != constant.max() or constant.ndim > first.order.ndim:
            raise Unsupported("its constant must be one number")
    operands = [
        views[i].function if i in views else float(constants[i].flat[0])
        for i in range(len(node.inputs))
    ]
    if node.op in ("Sum", "Max", "Min"):
        name = "Add" if node.op == "Sum" else node.op
        return _with_function(first, node, functools.reduce(lambda a, b: (name, a, b), operands))
    return _with_function(first, node, (node.op, *operands))


def _same_order(view: View, other: View) -> bool:
    return view.order.shape == other.order.shape and bool((view.order == other.order).all())


def _of_several(builder: Builder, node: Node, views: list[View]) -> View:
    if node.op not in ("Add", "Sum", "Sub") or len(views) < len(node.inputs):
        raise Unsupported("two different tensors can only be added, subtracted or concatenated")
    if node.op == "Sub":
        views[1] = dataclasses.replace(views[1], function=("Neg", views[1].function), kind="neg")
    return layers.add(builder, node, views)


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
