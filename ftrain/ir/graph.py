"""The model graph: a DAG of named layers from one input to one output and its loss."""

import dataclasses
import json
import math
from collections.abc import Iterable, Sequence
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
MAX_SPARSE_PERIOD = 20


@dataclass(frozen=True)
class Layer:
    name: str
    op: ops.Op
    inputs: tuple[str, ...]
    shares: str = ""  # the earlier layer whose parameters it uses, in place of its own
    suffix: str = ""  # of their names, where it is a part of a recurrent layer
    second_bias: str = ""  # the name of one that such a part adds besides its own

    def parameter(self, role: str) -> str:
        """The name of its "weight" or "bias"."""
        return f"{self.shares or owner(self.name)}.{role}{self.suffix}"


def owner(name: str) -> str:
    """The user's layer that a layer, spec or tensor belongs to. Lowering adds a colon and more."""
    return name.partition(":")[0]


def needed(layers: Sequence[Layer], output: str) -> list[Layer]:
    """The layers that `output` depends on, and those whose parameters they use."""
    names = {output}
    for layer in reversed(layers):
        if layer.name in names:
            names.update((*layer.inputs, layer.shares))
    return [layer for layer in layers if layer.name in names]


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
        # For each pruned layer: an output reads n of every m inputs. See `ftrain.ir.sparsity`.
        self.sparse: dict[str, tuple[int, int]] = {}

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
            graph.add(layer.name, layer.op, *layer.inputs, shares=layer.shares)
        graph.frozen = self.frozen & graph.parameters.keys()
        graph.sparse = {n: kept for n, kept in self.sparse.items() if n in graph.shapes}
        return graph

    def pruned(self, output: str | None = None) -> "Graph":
        """The graph without the layers that `output`, by default the last one, does not need."""
        return self.with_layers(needed(self.layers, output or self.output))

    def add(self, name: str, op: ops.Op, *inputs: str, shares: str = "") -> str:
        """Append a layer that reads `inputs`, by default the last layer. Returns its name.

        With `shares`, it has no parameters of its own, and uses those of that earlier layer.
        """
        inputs = inputs or (self.output,)
        try:
            self._check_names(name, inputs)
            shape = _checked(op.output_shape(*(self.shapes[source] for source in inputs)))
            parameters = op.parameter_shapes(self.shapes[inputs[0]])
            count = self.parameter_count + op.parameter_count(self.shapes[inputs[0]])
            if shares:
                self._check_sharing(op, shares, parameters)
                parameters, count = {}, self.parameter_count
            if count > MAX_PARAMETERS:
                raise FtrainError(f"a model may have {MAX_PARAMETERS:,} parameters, not {count:,}")
        except FtrainError as error:
            raise FtrainError(f"layer {name!r}: {error}") from None
        self.layers.append(Layer(name, op, inputs, shares))
        self.shapes[name] = shape
        self.parameters.update({f"{name}.{role}": size for role, size in parameters.items()})
        self.parameter_count = count
        return name

    def _check_sharing(self, op: ops.Op, other: str, shapes: dict[str, tuple[int, ...]]) -> None:
        if isinstance(op, ops.BatchNorm | ops.Normalise) or not shapes:
            raise FtrainError(f"a {type(op).__name__} cannot share parameters")
        for role, shape in shapes.items():
            if self.parameters.get(f"{other}.{role}") != shape:
                raise FtrainError(f"{other!r} has no {role} of shape {shape} to share")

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
                "shares": layer.shares,
            }
            for layer in self.layers
        ]
        stored = {"input_shape": self.input_shape, "loss": self.loss, "layers": layers}
        return json.dumps({**stored, "frozen": sorted(self.frozen), "sparse": self.sparse})

    @classmethod
    def from_json(cls, text: str) -> "Graph":
        stored = json.loads(text)
        graph = cls(strict_json.parse(Shape, stored["input_shape"]), stored["loss"])
        for layer in stored["layers"]:
            op = strict_json.parse(_OPS[layer["op"]], _tuples(layer["settings"]))
            graph.add(layer["name"], op, *layer["inputs"], shares=layer.get("shares", ""))
        graph.frozen = set(strict_json.parse(list[str], stored.get("frozen", [])))
        graph.sparse = strict_json.parse(dict[str, tuple[int, int]], stored.get("sparse", {}))
        if not all(0 < kept < every <= MAX_SPARSE_PERIOD for kept, every in graph.sparse.values()):
            raise FtrainError("its pruning pattern is out of range")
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
