"""The model graph: a DAG of named layers from one input to one output and its loss."""

import dataclasses
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.ir.losses import LOSSES
from ftrain.ir.window import Shape
from ftrain.utilities import strict_json

INPUT = "input"
MAX_LAYERS = 5000
MAX_PARAMETERS = 1 << 29
MAX_SAMPLE_VALUES = 1 << 25


@dataclass(frozen=True)
class Layer:
    name: str
    op: ops.Op
    inputs: tuple[str, ...]


class Graph:
    """Layers in an order that computes them. The last one's output goes into the loss.

    Grow it with `add`, which checks each layer against the shapes so far.
    """

    def __init__(self, input_shape: Shape, loss: str = "softmax") -> None:
        if loss not in LOSSES:
            raise FtrainError(f"unknown loss {loss!r}; choose from {', '.join(LOSSES)}")
        self.loss = loss
        self.layers: list[Layer] = []
        self.shapes: dict[str, Shape] = {INPUT: _checked(input_shape)}
        self.parameters: dict[str, tuple[int, ...]] = {}
        self.parameter_count = 0  # without running statistics, as PyTorch counts
        self.frozen: set[str] = set()  # parameters that the model's author keeps from training

    @property
    def input_shape(self) -> Shape:
        return self.shapes[INPUT]

    @property
    def output(self) -> str:
        return self.layers[-1].name if self.layers else INPUT

    @property
    def output_count(self) -> int:
        return math.prod(self.shapes[self.output])

    @property
    def trainable(self) -> set[str]:
        """The parameters and running statistics that training may change."""
        fixed = {layer.name for layer in self.layers if isinstance(layer.op, ops.Normalise)}
        return {n for n in self.parameters if n.rpartition(".")[0] not in fixed} - self.frozen

    def with_layers(self, layers: Iterable[Layer], loss: str | None = None) -> "Graph":
        """A graph of the same input with these layers. What was frozen stays so."""
        graph = Graph(self.input_shape, loss or self.loss)
        for layer in layers:
            graph.add(layer.name, layer.op, *layer.inputs)
        graph.frozen = self.frozen & graph.parameters.keys()
        return graph

    def pruned(self, output: str | None = None) -> "Graph":
        """The graph without the layers that `output`, by default the last one, does not need."""
        needed = {output or self.output}
        for layer in reversed(self.layers):
            if layer.name in needed:
                needed.update(layer.inputs)
        return self.with_layers(layer for layer in self.layers if layer.name in needed)

    def add(self, name: str, op: ops.Op, *inputs: str) -> str:
        """Append a layer that reads `inputs`, by default the last layer. Returns its name."""
        inputs = inputs or (self.output,)
        try:
            self._check_names(name, inputs)
            shape = _checked(op.output_shape(*(self.shapes[source] for source in inputs)))
            parameters = op.parameter_shapes(self.shapes[inputs[0]])
            count = self.parameter_count + op.parameter_count(self.shapes[inputs[0]])
            if count > MAX_PARAMETERS:
                raise FtrainError(f"a model may have {MAX_PARAMETERS:,} parameters, not {count:,}")
        except FtrainError as error:
            raise FtrainError(f"layer {name!r}: {error}") from None
        self.layers.append(Layer(name, op, inputs))
        self.shapes[name] = shape
        self.parameters.update({f"{name}.{role}": size for role, size in parameters.items()})
        self.parameter_count = count
        return name

    def _check_names(self, name: str, inputs: tuple[str, ...]) -> None:
        # Run files use "/" between names, and lowering uses ":" for the names that it derives.
        if not name or not name.isprintable() or "/" in name or ":" in name:
            raise FtrainError("a name must be printable and hold no '/' or ':'")
        if name in self.shapes:
            raise FtrainError("that name is taken")
        if len(self.layers) >= MAX_LAYERS:
            raise FtrainError(f"a model may have {MAX_LAYERS} layers")
        for source in inputs:
            if source not in self.shapes:
                raise FtrainError(f"its input {source!r} is no earlier layer")

    def to_json(self) -> str:
        layers = [
            {
                "name": layer.name,
                "op": type(layer.op).__name__,
                "settings": dataclasses.asdict(layer.op),
                "inputs": layer.inputs,
            }
            for layer in self.layers
        ]
        stored = {"input_shape": self.input_shape, "loss": self.loss, "layers": layers}
        return json.dumps({**stored, "frozen": sorted(self.frozen)})

    @classmethod
    def from_json(cls, text: str) -> "Graph":
        stored = json.loads(text)
        graph = cls(strict_json.parse(Shape, stored["input_shape"]), stored["loss"])
        for layer in stored["layers"]:
            op = strict_json.parse(_OPS[layer["op"]], _tuples(layer["settings"]))
            graph.add(layer["name"], op, *layer["inputs"])
        graph.frozen = set(strict_json.parse(list[str], stored.get("frozen", [])))
        return graph


_OPS = {
    name: kind
    for name, kind in vars(ops).items()
    if isinstance(kind, type) and issubclass(kind, ops.Op)
}


def _checked(shape: Shape) -> Shape:
    if min(shape) < 1 or math.prod(shape) > MAX_SAMPLE_VALUES:
        raise FtrainError(f"a sample's shape must hold 1 to {MAX_SAMPLE_VALUES:,} values: {shape}")
    channels, rows, columns = map(int, shape)  # NumPy's integers cannot be stored as JSON
    return channels, rows, columns


def _tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _tuples(item) for key, item in value.items()}
    return tuple(map(_tuples, value)) if isinstance(value, list) else value
