"""Writing trained weights back into the graph that they were imported from."""

from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.models.model import Model
from ftrain.onnx import hints, importer, reading
from ftrain.onnx.folding import Node, Slot
from ftrain.onnx.layouts import RESHAPES

_ENDINGS = {"softmax": "Softmax", "sigmoid": "Sigmoid", "squared": "Identity"}
_ROLES = ("weight", "bias", *ops.STATISTICS, "statistics.weight", "statistics.bias")
# Run files of format 1 hold a batch norm as fixed statistics and a ScaleShift.
_KINDS = {ops.Conv: "conv", ops.Dense: "dense", ops.ScaleShift: "norm", ops.BatchNorm: "norm"}


def rewrite(model: Model) -> onnx.ModelProto:
    proto = reading.parse(model.origin)
    imported = importer.convert(proto)
    editor = _Editor(proto)
    _check_constants_fit(imported.graph, model.graph)
    layers = _counterparts(imported.graph, model.graph)
    # Backwards, so that the first of the layers that share a tensor keeps its name.
    for name, own in reversed(layers.items()):
        weights = {r: model.weights[f"{own}.{r}"] for r in _ROLES if f"{own}.{r}" in model.weights}
        for slot, (role, values) in imported.bindings[name].writers.items():
            if role in weights and _may_differ(f"{own}.{role}", f"{name}.{role}", model, imported):
                editor.write(slot, np.asarray(values(weights), np.float32), f"{name}.{role}")
    if not _scalings_after_head(model.graph):  # a new head replaces them
        for name in _scalings_after_head(imported.graph):
            for node in imported.bindings[name].nodes:
                editor.replace(node, "Identity")
    for layer in imported.graph.layers:
        if isinstance(layer.op, ops.Dropout):
            editor.restate_dropout(imported.bindings[layer.name].nodes[0], layer.op.p)
    editor.leave_training_mode()
    other_loss = model.graph.loss != imported.graph.loss
    if imported.ending and other_loss and importer.KEPT_SIGMOID not in model.graph.shapes:
        editor.replace(imported.ending[0], _ENDINGS[model.graph.loss])
        for node in imported.ending[1:]:
            editor.replace(node, "Identity")
    if model.graph.output_count != imported.graph.output_count:
        head = [name for name in layers if name not in _scalings_after_head(imported.graph)][-1]
        position, _ = min(imported.bindings[head].writers)
        editor.resize_output(position, imported.graph.output_count, model.graph.output_count)
    editor.finish()
    return proto


def _counterparts(imported: Graph, trained: Graph) -> dict[str, str]:
    """The trained model's layer for each imported one with weights to write.

    They are paired by their order: a run file keeps the names that its own import gave.
    """
    theirs, ours = (
        [layer for layer in graph.layers if type(layer.op) in _KINDS]
        for graph in (imported, trained)
    )
    gone = [] if _scalings_after_head(trained) else _scalings_after_head(imported)
    theirs = [layer for layer in theirs if layer.name not in gone]
    if [_KINDS[type(layer.op)] for layer in theirs] != [_KINDS[type(layer.op)] for layer in ours]:
        raise FtrainError("the model's layers no longer match the ONNX graph that it came from")
    return {old.name: new.name for old, new in zip(theirs, ours, strict=True)}


def _check_constants_fit(imported: Graph, trained: Graph) -> None:
    kinds = {layer.name: type(layer.op) for layer in trained.layers}
    for name in _scalings_after_head(trained):
        is_constant = kinds[name] is ops.Normalise and not name.endswith(".statistics")
        if is_constant and trained.output_count != imported.output_count:
            raise FtrainError(
                f"the constants of {name} have no values for the new classes; "
                "train with --classes, which replaces them"
            )


def _scalings_after_head(graph: Graph) -> list[str]:
    """The batch norms and scalings behind the last dense layer or convolution."""
    names: list[str] = []
    for layer in reversed(graph.layers):
        if isinstance(layer.op, ops.Conv | ops.Dense):
            return names
        if isinstance(layer.op, ops.ScaleShift | ops.BatchNorm):
            names.append(layer.name)
    return []


def _may_differ(own: str, theirs: str, model: Model, imported: importer.Imported) -> bool:
    return own not in model.graph.frozen or not np.array_equal(
        model.weights[own], imported.weights[theirs]
    )


class _Editor:
    """Nodes keep their positions until `finish`."""

    def __init__(self, proto: onnx.ModelProto) -> None:
        self._proto = proto
        self._graph = graph = proto.graph
        self._initializers = {tensor.name: tensor for tensor in graph.initializer}
        self._producers = {name: node for node in graph.node for name in node.output}
        self._reads = Counter(name for node in graph.node for name in node.input)
        self._shape_reads = Counter(n.input[0] for n in graph.node if n.op_type == "Shape")
        self._released: list[str] = []

    def write(self, slot: Slot, values: np.ndarray, parameter: str = "") -> None:
        """Into the tensor that the slot reads, or where others read that too, into a new one."""
        node, index = self._graph.node[slot[0]], slot[1]
        old = node.input[index]
        if self._overwrite(old, values, direct=True):
            return
        node.input[index] = self._add(parameter or f"{old}_trained", values)
        self._release(old)

    def _add(self, name: str, values: np.ndarray) -> str:
        """A new initializer, for one reader. Returns its name."""
        while name in self._initializers or name in self._producers:
            name += "_"
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        self._initializers[name] = self._graph.initializer[-1]
        self._reads[name] = 1
        return name

    def _overwrite(self, name: str, values: np.ndarray, direct: bool) -> bool:
        """Follows a constant back through the nodes that only rearrange it."""
        if self._reads[name] - self._shape_reads[name] > 1:
            return False
        tensor, node = self._initializers.get(name), self._producers.get(name)
        if node and node.op_type == "Constant" and node.attribute[0].HasField("t"):
            tensor = node.attribute[0].t
        if tensor is not None:
            if tensor.data_type != helper.np_dtype_to_tensor_dtype(values.dtype):
                return False
            if not direct and values.size != np.prod(tensor.dims):
                return False
            values = values if direct else values.reshape(tensor.dims)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
            return True
        if node and node.op_type == "Transpose" and direct:
            axes = next((a.ints for a in node.attribute), range(values.ndim)[::-1])
            return self._overwrite(node.input[0], values.transpose(np.argsort(axes)), direct)
        if node and node.op_type in ("Identity", "Cast", *RESHAPES):
            return self._overwrite(node.input[0], values, direct and node.op_type not in RESHAPES)
        return False

    def replace(self, old: Node, op_type: str) -> None:
        """Another operator, of the one input that is no constant."""
        assert old.position is not None
        node = self._graph.node[old.position]
        kept = node.input[old.data_input]
        for name in node.input:
            self._reads[name] += name == kept
            self._release(name)
        node.CopyFrom(helper.make_node(op_type, [kept], node.output[:1], node.name))

    def restate_dropout(self, old: Node, ratio: float) -> None:
        """A product with a random mask becomes a Dropout node."""
        if old.position is None or self._graph.node[old.position].op_type == "Dropout":
            return
        self.replace(old, "Dropout")
        node = self._graph.node[old.position]
        node.input.append(self._add(f"{node.output[0]}_ratio", np.array(ratio, np.float32)))
        node.metadata_props.add(key=hints.KEY, value=old.hint.to_json())

    def leave_training_mode(self) -> None:
        """Make dropout drop nothing, and batch norm use its stored statistics."""
        for node in self._graph.node:
            if node.op_type == "Dropout" and any(node.input[2:]):
                self._release(node.input.pop())
            elif node.op_type == "BatchNormalization":
                del node.output[1:]
                for attribute in node.attribute:
                    if attribute.name == "training_mode":
                        attribute.i = 0

    def resize_output(self, head: int, old: int, new: int) -> None:
        """Correct the sizes that the graph states after the node at `head`."""
        for position, node in enumerate(self._graph.node[head:], head):
            if node.op_type == "Reshape" and (tensor := self._constant(node.input[1])) is not None:
                self.write((position, 1), np.array(_resized(tensor.tolist(), old, new), np.int64))
        dims = self._graph.output[0].type.tensor_type.shape.dim
        for dim, size in zip(dims, _resized([d.dim_value for d in dims], old, new), strict=True):
            if size != dim.dim_value:
                dim.dim_value = size

    def _constant(self, name: str) -> np.ndarray | None:
        node = self._producers.get(name)
        if node and node.op_type == "Constant":
            value = helper.get_attribute_value(node.attribute[0])
            return np.array(value) if isinstance(value, list) else numpy_helper.to_array(value)
        return numpy_helper.to_array(self._initializers[name]) if node is None else None

    def _release(self, name: str) -> None:
        self._reads[name] -= 1
        if not self._reads[name]:
            self._released.append(name)
            node = self._producers.get(name)
            for source in node.input if node and len(node.output) == 1 else ():
                self._release(source)

    def finish(self) -> None:
        """Remove what the edits left unread, and state the sizes of the tensors anew."""
        graph, unread = self._graph, set(self._released)
        for index in reversed(range(len(graph.node))):
            if unread.issuperset(graph.node[index].output):
                del graph.node[index]
        for index in reversed(range(len(graph.initializer))):
            if graph.initializer[index].name in unread:
                del graph.initializer[index]
        listed = {value.name for value in graph.input}
        for value in [v for v in graph.input if v.name in self._initializers]:
            graph.input.remove(value)
        graph.input.extend(
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            for tensor in graph.initializer
            if tensor.name in listed or self._proto.ir_version < 4  # which lists them all
        )
        del graph.value_info[:]


def _resized(shape: list[int], old: int, new: int) -> list[int]:
    """The first axis after the batch that has the old size gets the new one."""
    if old not in shape[1:]:
        return shape
    axis = shape.index(old, 1)
    return [*shape[:axis], new, *shape[axis + 1 :]]
