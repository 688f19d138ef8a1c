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
    shape = graph.shapes[layer.name]
    return LayerSummary(layer.name, _operation(layer.op), layer.inputs, shape, parameters, macs)


def _operation(op: ops.Op) -> str:
    if isinstance(op, ops.Activation):
        return op.kind
    words = [re.sub(r"(?<=.)(?=[A-Z])", "-", type(op).__name__).lower()]
    if isinstance(op, ops.Conv | ops.Pool):
        words += _window(op.window)
    if isinstance(op, ops.Conv) and op.groups > 1:
        words.append(f"groups {op.groups}")
    return " ".join(words)


def _window(window: Window) -> list[str]:
    words = ["{}x{}".format(*window.kernel)]
    for name, values, plain in (("stride", window.stride, 1), ("pad", window.padding, 0)):
        if set(values) != {plain}:
            words.append(
                f"{name} {','.join(map(str, values if len(set(values)) > 1 else values[:1]))}"
            )
    return words
