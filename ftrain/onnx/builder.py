"""The state of one import: the layers so far, and the way back from their weights to the file."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.ir.arrangement import in_order, is_in_order
from ftrain.ir.graph import INPUT, Graph, Layer
from ftrain.ir.views import MIXES_SAMPLES, View, ViewBuilder
from ftrain.ir.window import Shape
from ftrain.onnx import gates, names
from ftrain.onnx.errors import Unsupported
from ftrain.onnx.folding import Folded, Node, Slot

Weights = dict[str, np.ndarray]
ToFile = Callable[[np.ndarray], np.ndarray]
_WEIGHTED = (
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "Mul", "PRelu"),
    *gates.RECURRENT,
)


class Writer(NamedTuple):
    """Gives a constant of the user's graph from a layer's weights, which are keyed by role."""

    roles: tuple[str, ...]  # of the parameters that the constant stands for
    values: Callable[[Weights], np.ndarray]


@dataclass
class Binding:
    """Where a layer came from."""

    nodes: list[Node] = field(default_factory=list)
    writers: dict[Slot, Writer] = field(default_factory=dict)


class Builder(ViewBuilder):
    """`graph` is for its shapes; `layers` has the biases that came later."""

    def __init__(self, folded: Folded, input_shape: Shape, opset: int, sharing: bool) -> None:
        super().__init__(Graph(input_shape))
        self.sharing = sharing  # without it, each reader of a weight gets a copy
        self.folded = folded
        self.opset = opset
        self.batch = folded.shapes[folded.input][0]
        self.layers: dict[str, Layer] = {}
        self.weights: Weights = {}
        self.frozen: set[str] = set()
        self.bindings: dict[str, Binding] = defaultdict(Binding)
        self.views: dict[str, View] = {}
        self.trainable: set[str] = set()  # layers with trained weights in or before them
        # For each of the user's weights, and each direction in it: the parameters that hold it.
        self.holders: dict[tuple[str, int], list[str]] = defaultdict(list)
        self.matrix_uses: dict[str, list[tuple[bool, bool]]] = defaultdict(list)
        self.readers: dict[str, list[Node]] = defaultdict(list)
        self._counts: Counter[str] = Counter()
        self._reserved = {weighted_name(node) for node in folded.nodes if node.op in _WEIGHTED}
        for node in folded.nodes:
            for name in node.inputs:
                self.readers[name].append(node)
            if node.op in ("Gemm", "MatMul") and len(node.sources) > 1:
                self.matrix_uses[source(node, 1)].append(self.matrix_use(node))

    def matrix_use(self, node: Node) -> tuple[bool, bool]:
        """Whether a product reads its matrix transposed, and whether its input is flat."""
        shape = self.folded.shapes.get(node.inputs[0], ())
        is_flat = math.prod(shape[:-1]) <= self.batch
        return node.sources[1].transposed != bool(node.attributes.get("transB")), is_flat

    def is_read(self, name: str) -> bool:
        return bool(name and (self.readers[name] or name == self.folded.output))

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
        return values.astype(np.float32)

    def setting(self, node: Node, name: str, index: int) -> np.ndarray | None:
        """What is an attribute in early opsets, and an input in later ones."""
        if name in node.attributes:
            return np.array(node.attributes[name])
        return self.constant(node, index)

    def view(self, node: Node, index: int = 0, padded: bool = False, partial: bool = False) -> View:
        """The node's input. The flags say that it may still have `pads`, or be `partial`."""
        name = node.inputs[index]
        view = self.views[name] if name in self.views else self._zeros(name)
        view = view if len(self.readers[name]) == 1 else dataclasses.replace(view, sole=False)
        view = view if padded else self.with_zeros(view)
        return view if partial else self.whole(view)

    def _zeros(self, name: str) -> View:
        """A cell's first state."""
        values = self.folded.constants.get(name)
        if values is None or values.any() or values.ndim < 2 or self.batch not in values.shape:
            raise Unsupported(f"its input {name!r} must come from the model's input")
        batch = values.shape.index(self.batch)
        order = np.full(values.take([0], batch).shape, -1, np.int32)
        return View(INPUT, order, batch=batch, partial=True)

    def with_zeros(self, view: View) -> View:
        """The view, with its `pads` as a part of its order."""
        if view.pads is None:
            return view
        return self.padded(dataclasses.replace(view, pads=None), view.pads, "constant")

    def image(self, node: Node, padded: bool = True) -> View:
        """The node's first input, as a layer's output in its own order, or that padded."""
        view = self.view(node, padded=padded, partial=True)
        if view.pads is not None and view.pads[:, :2].any():
            view = self.with_zeros(view)
        if view.order.ndim not in (3, 4):
            raise FtrainError(f"it takes an image or a series, not {view.order.shape[1:]}")
        if len(view.order) > 1 or (view.batch and self.batch > 1):
            raise FtrainError(MIXES_SAMPLES)
        if padded and self.is_turned(view) and not view.partial and is_in_order(view.order):
            return self.computed(view)
        return self.channels_first(dataclasses.replace(view, batch=0))

    def is_turned(self, view: View) -> bool:
        """Whether the tensor has as a column what its layer has as a row, or the reverse.

        TensorFlow convolves a time series as a row, and pools it as a column.
        """
        channels, rows, columns = self.shape(view)
        is_series = min(rows, columns) == 1 and rows != columns
        return is_series and view.order.shape[1:] == (channels, columns, rows)

    def like_input(self, layer: str, like: View) -> View:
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

    def add(self, kind: str, op: ops.Op, *inputs: str, name: str = "", shares: str = "") -> str:
        name = self.unused(name, kind)
        self.graph.add(name, op, *inputs, shares=shares)
        self.layers[name] = self.graph.layers[-1]
        has_weights = "weight" in "".join(op.parameter_shapes(self.graph.shapes[inputs[0]]))
        if self.trainable.intersection(inputs) or (has_weights and type(op) is not ops.Normalise):
            self.trainable.add(name)
        return name

    def add_node(self, node: Node, kind: str, op: ops.Op, *inputs: str, shares: str = "") -> str:
        """A layer under the node's name."""
        has_weights = op.parameter_shapes(self.graph.shapes[inputs[0]])
        name = weighted_name(node) if has_weights else plain_name(node)
        return self.add(kind, op, *inputs, name=name, shares=shares)

    def owner(self, node: Node, weights: Weights, part: int = 0, index: int = 1) -> str:
        """The earlier layer that has these weights from the node's input, or nothing.

        Exporters merge tensors that are filled with one value, which says nothing of sharing.
        """
        is_filled = all(values.min() == values.max() for values in weights.values())
        if not self.sharing or (is_filled and not node.hint.is_from_module):
            return ""
        for parameter in self.holders[source(node, index), part]:
            layer = parameter.rpartition(".")[0]
            if not isinstance(self.layers[layer].op, ops.BatchNorm) and all(
                np.array_equal(self.weights.get(f"{layer}.{role}", ()), values)
                for role, values in weights.items()
            ):
                return layer
        return ""

    def holds(self, parameter: str, node: Node, index: int) -> bool:
        return parameter in self.holders[source(node, index), 0]

    def bind(
        self,
        parameter: str,
        values: np.ndarray,
        node: Node,
        index: int,
        to_file: ToFile = lambda values: values,
        part: int = 0,
    ) -> None:
        """Give a parameter its first values, and say how it goes back into the node's input."""
        layer, _, role = parameter.rpartition(".")
        parameter = self.layers[layer].parameter(role)
        self.weights[parameter] = np.ascontiguousarray(values, np.float32)
        if parameter not in (holders := self.holders[source(node, index), part]):
            holders.append(parameter)
        self.bindings[layer].writers[node.slot(index)] = Writer(
            (role,), lambda weights: to_file(weights[role])
        )
        if not node.hint.may_train(index):
            self.frozen.add(parameter)

    def by_channel(
        self, role: str, x: str, values: np.ndarray, node: Node, index: int, to_file: ToFile
    ) -> str:
        """A layer that has only a trained scale ("weight"), or only a trained shift ("bias")."""
        shares = self.owner(node, {role: values}, index=index)
        if shares and not isinstance(self.layers[shares].op, ops.ScaleShift):
            shares = ""
        name = self.add_node(node, "scale", ops.ScaleShift(role == "bias"), x, shares=shares)
        if role == "bias" and not shares:
            self.weights[f"{name}.weight"] = np.ones(values.size, np.float32)
            self.frozen.add(f"{name}.weight")
        self.bind(f"{name}.{role}", values, node, index, to_file)
        return name

    def stand_in(self, node: Node) -> View:
        """A guess at a refused node's output, so that the nodes after it can be checked."""
        known = next((self.views[n] for n in node.inputs if n in self.views), None)
        name = f":{len(self.graph.shapes)}"
        self.graph.shapes[name] = self.shape(known) if known else self.graph.shapes[INPUT]
        if not known:
            return View(name, in_order((1, *self.graph.shapes[name])))
        return View(name, known.order, batch=known.batch, partial=known.partial)


def weighted_name(node: Node) -> str:
    """The user's name for a layer with weights, or nothing."""
    return node.hint.name or names.given_name(node.name, "".join(node.given_inputs[1:2]))


def plain_name(node: Node) -> str:
    """The user's name for a layer without weights, or nothing."""
    return names.given_name(node.name, None)


def source(node: Node, index: int) -> str:
    """The name of the user's weight that is the node's input."""
    return (node.hint.trained or {}).get(index) or node.sources[index].name
