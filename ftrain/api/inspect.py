"""`inspect`: a model's layers, with their shapes and costs."""

import re
from dataclasses import dataclass
from typing import Any

from ftrain.ir import ops
from ftrain.ir.graph import Graph, Layer
from ftrain.ir.lowering import count_macs
from ftrain.ir.window import Shape, Window
from ftrain.loading import model_sources, pairing
from ftrain.options import Recipe


@dataclass(frozen=True)
class LayerSummary:
    name: str
    operation: str
    inputs: tuple[str, ...]
    shape: Shape
    parameters: int
    macs: int  # forward, for one sample


@dataclass(frozen=True)
class Summary:
    name: str
    input_shape: Shape
    loss: str
    layers: list[LayerSummary]
    parameters: int
    macs: int
    training_macs: int
    notes: tuple[str, ...]


def inspect(model: Any, data: Any = None, **settings: Any) -> Summary:
    """Describe the model, sized to `data` if that is given."""
    recipe = Recipe(**settings)
    if data is None:
        loaded = model_sources.load_model(model, outputs=recipe.classes, loss=recipe.loss)
    else:
        loaded, _ = pairing.model_and_data(model, data, recipe)
    graph = loaded.graph
    forward, training = count_macs(graph)
    layers = [_summarise(graph, layer, forward[layer.name]) for layer in graph.layers]
    macs = sum(layer.macs for layer in layers)
    return Summary(
        loaded.name,
        graph.input_shape,
        graph.loss,
        layers,
        graph.parameter_count,
        macs,
        training,
        loaded.notes,
    )


def _summarise(graph: Graph, layer: Layer, macs: int) -> LayerSummary:
    parameters = layer.op.parameter_count(graph.shapes[layer.inputs[0]])
    operation, shape = _operation(layer.op), graph.shapes[layer.name]
    if layer.shares:
        operation, parameters = f"{operation}, shares {layer.shares}", 0
    return LayerSummary(layer.name, operation, layer.inputs, shape, parameters, macs)


def _operation(op: ops.Op) -> str:
    if isinstance(op, ops.Activation):
        return op.kind
    if isinstance(op, ops.Recurrent):
        cell = op.cell if op.cell in ("lstm", "gru") else f"rnn {op.cell}"
        return cell + " reversed" * op.reverse
    kind = re.sub(r"(?<=[a-z])(?=[A-Z])", "-", type(op).__name__).lower()
    words = ["bilinear" if isinstance(op, ops.Interpolate) else kind]
    if isinstance(op, ops.Conv | ops.ConvTranspose | ops.Pool):
        words += _window(op.window)
    if isinstance(op, ops.Conv):
        words += _setting("dilation", op.dilation, 1)
    if isinstance(op, ops.Conv | ops.ConvTranspose):
        words += _setting("groups", (op.groups,), 1)
    if isinstance(op, ops.Select):
        words += [axis for axis, chosen in vars(op).items() if chosen is not None]
    if op == ops.Concat(axis=2):
        words.append("columns")
    return " ".join(words)


def _window(window: Window) -> list[str]:
    kernel = "{}x{}".format(*window.kernel)
    return [kernel, *_setting("stride", window.stride, 1), *_setting("pad", window.padding, 0)]


def _setting(name: str, values: tuple[int, ...], plain: int) -> list[str]:
    shown = ",".join(map(str, values if len(set(values)) > 1 else values[:1]))
    return [] if set(values) == {plain} else [f"{name} {shown}"]
