"""The state of one import: the layers so far, and the way back from their weights to the file."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir import functions, ops
from ftrain.ir.functions import Expression, X
from ftrain.ir.graph import INPUT, Graph, Layer
from ftrain.ir.window import Shape
from ftrain.onnx import names
from ftrain.onnx.folding import Folded, Node, Slot
from ftrain.onnx.views import Unsupported, View, in_order, is_in_order

Weights = dict[str, np.ndarray]
_WEIGHTED = ("Conv", "Gemm", "MatMul", "BatchNormalization", "Mul")


class Writer(NamedTuple):
    """Gives a constant of the user's graph from a layer's weights, which are keyed by role."""

    role: str  # of the parameter that the constant stands for
    values: Callable[[Weights], np.ndarray]


@dataclass
class Binding:
    """Where a layer came from."""

    nodes: list[Node] = field(default_factory=list)
    writers: dict[Slot, Writer] = field(default_factory=dict)


class Builder:
    def __init__(self, folded: Folded, input_shape: Shape, opset: int) -> None:
        self.folded = folded
        self.opset = opset
        self.batch = folded.shapes[folded.input][0]
        self.graph = Graph(input_shape)  # for its shapes; `layers` has the biases that came later
        self.layers: dict[str, Layer] = {}
        self.weights: Weights = {}
        self.frozen: set[str] = set()
        self.bindings: dict[str, Binding] = defaultdict(Binding)
        self.views: dict[str, View] = {}
        self.trainable: set[str] = set()  # layers with trained weights in or before them
        self.weight_uses: Counter[str] = Counter()
        self.readers: dict[str, list[Node]] = defaultdict(list)
        self._tables: dict[tuple[str, Expression], str] = {}
        self._counts: Counter[str] = Counter()
        self._reserved = {weighted_name(node) for node in folded.nodes if node.op in _WEIGHTED}
        for node in folded.nodes:
            for name in node.inputs:
                self.readers[name].append(node)

    def constant(self, node: Node, index: int) -> np.ndarray | None:
        """The node's input, which must be constant; None if it is left out."""
        name = node.inputs[index] if index < len(node.inputs) else ""
        if name and name not in self.folded.constants:
            raise Unsupported(f"its input {name!r} must be a constant")
        return self.folded.constants[name] if name else None

    def weight(self, node: Node, index: int) -> np.ndarray:
        values = self.constant(node, index)
        if values is None or not np.isfinite(values).all():
            raise Unsupported("its weights are missing, or are not all finite")
        self.weight_uses[node.given_inputs[index]] += 1
        return values.astype(np.float32)

    def setting(self, node: Node, name: str, index: int) -> np.ndarray | None:
        """What is an attribute in early opsets, and an input in later ones."""
        if name in node.attributes:
            return np.array(node.attributes[name])
        return self.constant(node, index)

    def view(self, node: Node, index: int = 0, padded: bool = False) -> View:
        name = node.inputs[index]
        if name not in self.views:
            raise Unsupported(f"its input {name!r} must come from the model's input")
        view = self.views[name]
        if view.pads is not None and not padded:
            raise FtrainError("it follows a Pad, which only a convolution or a pool can take")
        return view if len(self.readers[name]) == 1 else dataclasses.replace(view, sole=False)

    def shape(self, view: View) -> Shape:
        return self.graph.shapes[view.layer]

    def computed(self, view: View) -> View:
        """The view with its function applied by a layer."""
        if view.function == X:
            return view
        key = (view.layer, view.function)
        if key not in self._tables:
            is_relu = view.function == functions.RELU
            op = ops.Relu() if is_relu else ops.Activation(view.function, view.kind)
            self._tables[key] = self.add("relu" if is_relu else view.kind, op, view.layer)
        return dataclasses.replace(view, layer=self._tables[key], function=X, kind="")

    def flattened(self, view: View) -> View:
        """The view, of a layer whose every value is a channel."""
        view = self.computed(view)
        if self.shape(view)[1:] == (1, 1):
            return view
        return dataclasses.replace(view, layer=self.add("flatten", ops.Flatten(), view.layer))

    def image(self, node: Node) -> View:
        """The node's first input, which must be a layer's output as it is, or that padded."""
        view = self.computed(self.view(node, padded=True))
        _, channels, *size = view.order.shape
        fits = (channels, *[1] * (2 - len(size)), *size) == self.shape(view)
        if not size or not (fits or self.is_turned(view)):
            found = "x".join(map(str, view.order.shape[1:]))
            raise FtrainError(f"its input is reshaped to {found} from {self.shape(view)}")
        if not is_in_order(view.order):
            raise FtrainError("its input's channels, rows or columns are shuffled")
        return view

    def is_turned(self, view: View) -> bool:
        """Whether the tensor has as a column what its layer has as a row, or the reverse.

        TensorFlow convolves a time series as a row, and pools it as a column.
        """
        channels, rows, columns = self.shape(view)
        is_series = min(rows, columns) == 1 and rows != columns
        return is_series and view.order.shape[1:] == (channels, columns, rows)

    def channel_first(self, layer: str, like: View) -> View:
        """The output of a convolution or pool, with the axes of its input `like`."""
        channels, *size = self.graph.shapes[layer]
        if self.is_turned(like):
            if min(size) > 1:
                raise Unsupported("a time series cannot be padded to more than one row")
            size.reverse()
        return View(layer, in_order((1, channels, *size[4 - like.order.ndim :])))

    def unused(self, name: str, kind: str) -> str:
        """`name`, or where that is empty or taken, a numbered one."""
        stem, numbered = f"{name}_" if name else kind, False
        while not name or name in self.graph.shapes or (numbered and name in self._reserved):
            self._counts[stem] += 1
            name, numbered = f"{stem}{self._counts[stem]}", True
        return name

    def add(self, kind: str, op: ops.Op, *inputs: str, name: str = "") -> str:
        name = self.unused(name, kind)
        self.graph.add(name, op, *inputs)
        self.layers[name] = self.graph.layers[-1]
        has_weights = f"{name}.weight" in self.graph.parameters
        if self.trainable.intersection(inputs) or (has_weights and type(op) is not ops.Normalise):
            self.trainable.add(name)
        return name

    def add_node(self, node: Node, kind: str, op: ops.Op, *inputs: str) -> str:
        """A layer under the node's name."""
        has_weights = isinstance(op, ops.Conv | ops.Dense | ops.ScaleShift | ops.BatchNorm)
        name = weighted_name(node) if has_weights else names.given_name(node.name, None)
        return self.add(kind, op, *inputs, name=name)

    def bind(
        self,
        parameter: str,
        values: np.ndarray,
        node: Node,
        index: int,
        to_file: Callable[[np.ndarray], np.ndarray] = lambda values: values,
    ) -> None:
        """Give a parameter its first values, and say how it goes back into the node's input."""
        layer, _, role = parameter.rpartition(".")
        self.weights[parameter] = np.ascontiguousarray(values, np.float32)
        self.bindings[layer].writers[node.slot(index)] = Writer(
            role, lambda weights: to_file(weights[role])
        )
        if not node.hint.may_train(index):
            self.frozen.add(parameter)

    def stand_in(self, node: Node) -> View:
        """A guess at a refused node's output, so that the nodes after it can be checked."""
        source = next((self.views[n] for n in node.inputs if n in self.views), None)
        name = f":{len(self.graph.shapes)}"
        self.graph.shapes[name] = self.shape(source) if source else self.graph.shapes[INPUT]
        return View(name, source.order if source else in_order((1, *self.graph.shapes[name])))


def weighted_name(node: Node) -> str:
    """The user's name for a layer with weights, or nothing."""
    return node.hint.name or names.given_name(node.name, "".join(node.given_inputs[1:2]))
