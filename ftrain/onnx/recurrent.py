"""LSTM, GRU and RNN nodes. Each direction becomes a layer."""

import dataclasses

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.ir.arrangement import in_order
from ftrain.ir.views import View
from ftrain.nn.recurrent import BATCH_AS_STEPS, NO_CELL_STATE
from ftrain.onnx import gates
from ftrain.onnx.builder import Builder, Weights, Writer, weighted_name
from ftrain.onnx.errors import Unsupported
from ftrain.onnx.folding import Node

_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_ROLES = {1: ("weight_ih",), 2: ("weight_hh",), 3: ("bias_ih", "bias_hh")}  # of each input


def recurrent(builder: Builder, node: Node) -> list[View | None]:
    """The state after each step, and after the last."""
    directions = _DIRECTIONS[node.attributes.get("direction", "forward")]
    cell, batch_first = _cell(node, len(directions)), node.attributes.get("layout", 0)
    view = builder.view(node, partial=True)
    view = view.transposed((1, 0, 2)) if batch_first else view
    steps, samples, _ = view.order.shape
    if samples != 1 or (view.batch != 1 and steps * builder.batch > 1):
        raise FtrainError(BATCH_AS_STEPS)
    _check_inputs(builder, node, steps)
    x = builder.arranged(view, view.order.transpose())
    layers = [_direction(builder, node, cell, x, *each) for each in enumerate(directions)]
    order = in_order((builder.graph.shapes[layers[0]][0], steps)).T
    states = [View(layer, order[:, None, None], batch=2) for layer in layers]
    last = [
        View(layer, order[0 if reverse else -1][None, None], batch=1, partial=steps > 1)
        for layer, reverse in zip(layers, directions, strict=True)
    ]
    outputs: list[View | None] = [None] * len(node.outputs)
    for index, (parts, axes) in enumerate(((states, (2, 0, 1, 3)), (last, (1, 0, 2)))):
        if index < len(outputs) and builder.is_read(node.outputs[index]):
            joined = builder.joined(parts, -1)
            split = joined.order.reshape(*joined.order.shape[: 1 - index], len(layers), 1, -1)
            joined = dataclasses.replace(joined, order=split)
            outputs[index] = joined.transposed(axes) if batch_first else joined
    if any(map(builder.is_read, node.outputs[2:])):
        raise Unsupported(NO_CELL_STATE)
    return outputs


def _cell(node: Node, directions: int) -> str:
    get = node.attributes.get
    if node.op == "GRU" and not get("linear_before_reset"):
        raise Unsupported(
            "linear_before_reset=0 is not supported; in Keras, give the GRU reset_after=True"
        )
    for name in ("clip", "input_forget"):
        if get(name):
            raise Unsupported(f"{name} is not supported")
    for cell, (operator, activations) in gates.OPERATORS.items():
        wanted = list(activations) * directions
        given = [name.capitalize() for name in get("activations", wanted)]
        if operator == node.op and given[: len(wanted)] == wanted:
            return cell
    raise Unsupported(f"its activations {list(get('activations', ()))} are not supported")


def _check_inputs(builder: Builder, node: Node, steps: int) -> None:
    for index, name in enumerate(node.inputs[4:], 4):
        values = builder.folded.constants.get(name)
        if not name or (values is not None and np.all(values == (steps if index == 4 else 0))):
            continue
        if index == 4:
            raise Unsupported("sequence_lens is not supported; all samples have the same steps")
        raise Unsupported("peepholes are not supported" if index == 7 else gates.ZERO_STATE)


def _direction(builder: Builder, node: Node, cell: str, x: str, part: int, reverse: bool) -> str:
    inputs = [index for index in _ROLES if builder.constant(node, index) is not None]
    given = {index: builder.weight(node, index)[part] for index in inputs}
    op = ops.Recurrent(cell, given[2].shape[-1], 3 in given, reverse)
    rows = gates.onnx_rows(cell, op.features)
    weights = {
        role: values[np.argsort(rows)]
        for index in inputs
        for role, values in zip(
            _ROLES[index], np.split(given[index], len(_ROLES[index])), strict=True
        )
    }
    name = weighted_name(node)
    shares = builder.owner(node, weights, part)
    name = builder.add(
        node.op.lower(), op, x, name=name and name + "_reverse" * part, shares=shares
    )
    for index in inputs:
        roles = _ROLES[index]

        def to_file(trained: Weights, roles: tuple[str, ...] = roles) -> np.ndarray:
            return np.concatenate([trained[role][rows] for role in roles])[None]

        builder.bind(f"{name}.{roles[0]}", weights[roles[0]], node, index, part=part)
        builder.bindings[name].writers[node.slot(index)] = Writer(roles, to_file)
    if op.bias and not shares:
        builder.weights[f"{name}.bias_hh"] = weights["bias_hh"]
        frozen = node.hint.frozen if node.hint.may_train(3) else _ROLES[3]
        builder.frozen.update(f"{name}.{role}" for role in frozen)
    return name
