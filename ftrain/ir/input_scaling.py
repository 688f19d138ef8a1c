"""Finding the fixed scale and shift that a model starts with, so that the host can apply it."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from ftrain.ir import functions, ops
from ftrain.ir.functions import Expression, X
from ftrain.ir.graph import INPUT, Graph, Layer

NAME = "input_scaling"


def gathered(
    graph: Graph, weights: Mapping[str, np.ndarray]
) -> tuple[Graph, dict[str, np.ndarray]]:
    """The graph with its leading constant scalings as one `InputScaling`, and that one's weights.

    A scaling counts only if nothing reads the values before it.
    """
    readers = defaultdict(list)
    for layer in graph.layers:
        for source in set(layer.inputs):
            readers[source].append(layer)
    scale, shift = np.ones(graph.input_shape[0]), np.zeros(graph.input_shape[0])
    last, absorbed, changed = INPUT, {INPUT}, {}
    while following := readers[last]:
        first = following[0]
        if len(following) == 1 and type(first.op) is ops.Normalise:
            factor, offset = weights[f"{first.name}.weight"], weights[f"{first.name}.bias"]
            inner: Expression = X
        elif (inner := _shared_line(following)) != X:
            factor, offset = _line(inner)
            changed = {layer.name: _after(layer.op, inner) for layer in following}
        else:
            break
        scale, shift = scale * factor, shift * factor + offset
        absorbed.update([first.name] if inner == X else (n for n in changed if not changed[n]))
        if len(following) > 1 or first.name not in absorbed:
            break
        last = first.name
    scaling = np.array([scale, shift], np.float32)
    if graph.output in absorbed or not (changed or last != INPUT) or not np.isfinite(scaling).all():
        return graph, {}
    name = NAME
    while name in graph.shapes:
        name += "_"
    layers = [Layer(name, ops.InputScaling(), (INPUT,))]
    for layer in graph.layers:
        if layer.name not in absorbed:
            inputs = tuple(name if source in absorbed else source for source in layer.inputs)
            op = changed.get(layer.name) or layer.op
            layers.append(dataclasses.replace(layer, op=op, inputs=inputs))
    return graph.with_layers(layers), {f"{name}.weight": scaling[0], f"{name}.bias": scaling[1]}


def _shared_line(layers: list[Layer]) -> Expression:
    """The linear function that all these layers apply first; X if there is none."""
    found: set[Expression] = set()
    for layer in layers:
        found |= _lines_in(layer.op.function) if isinstance(layer.op, ops.Activation) else {X}
    return found.pop() if len(found) == 1 else X


def _lines_in(function: Expression) -> set[Expression]:
    """The largest linear parts that depend on X."""
    if _is_line(function):
        return {function}
    return set().union(*map(_lines_in, function[1:])) if isinstance(function, tuple) else set()


def _is_line(function: Expression) -> bool:
    if not isinstance(function, tuple):
        return function == X
    primitive, *operands = function
    variable = [operand for operand in operands if not isinstance(operand, int | float)]
    if primitive == "Div" and (operands[1] in variable or not operands[1]):
        return False
    is_linear = primitive in ("Add", "Sub", "Mul", "Div", "Neg") and len(variable) == 1
    return is_linear and _is_line(variable[0])


def _line(function: Expression) -> tuple[np.ndarray, np.ndarray]:
    """The slope and offset of a linear function."""
    offset, slope = functions.evaluate(function, np.zeros(1))
    return slope, offset


def _after(op: ops.Op, inner: Expression) -> ops.Op | None:
    """What is left of an activation once `inner` has been applied; None if nothing is."""
    assert isinstance(op, ops.Activation)

    def outer(function: Expression) -> Expression:
        if function == inner:
            return X
        return (function[0], *map(outer, function[1:])) if isinstance(function, tuple) else function

    function = outer(op.function)
    if function == X:
        return None
    return ops.Relu() if function == functions.RELU else dataclasses.replace(op, function=function)
