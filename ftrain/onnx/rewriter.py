"""Writing trained weights back into the graph that they were imported from."""

from collections import Counter, defaultdict
from collections.abc import Collection

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.ir.graph import Graph, Layer
from ftrain.models.model import Model
from ftrain.onnx import hints, importer, reading
from ftrain.onnx.folding import RESHAPES, Node, Slot

_ENDINGS = {"softmax": "Softmax", "sigmoid": "Sigmoid", "squared": "Identity"}
_ROLES = (
    *("weight", "bias", *ops.STATISTICS, "statistics.weight", "statistics.bias"),
    *("weight_ih", "weight_hh", "bias_ih", "bias_hh"),
)
# Run files of format 1 hold a batch norm as fixed statistics and a ScaleShift.
_KINDS: dict[type, type] = {
    **{kind: kind for kind in (ops.Conv, ops.ConvTranspose, ops.Dense, ops.PRelu, ops.Recurrent)},
    **dict.fromkeys((ops.ScaleShift, ops.BatchNorm), ops.BatchNorm),
}
_MOVES = ("Identity", "Cast", "Transpose", "Gather", "Concat", *RESHAPES)


def rewrite(model: Model) -> onnx.ModelProto:
    proto = reading.parse(model.origin)
    imported = importer.convert(proto, sharing=any(layer.shares for layer in model.graph.layers))
    editor = _Editor(proto)
    _check_constants_fit(imported.graph, model.graph)
    layers = _counterparts(imported.graph, model.graph)
    _write_weights(editor, model, imported, layers)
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
        tail = _scalings_after_head(imported.graph)
        head = [layer.name for layer in layers if layer.name not in tail][-1]
        position, _ = min(imported.bindings[head].writers)
        old, new = (graph.shapes[graph.output][0] for graph in (imported.graph, model.graph))
        editor.resize_output(position, old, new, model.output_channels_last)
    editor.finish()
    return proto


def _write_weights(
    editor: "_Editor", model: Model, imported: importer.Imported, layers: dict[Layer, Layer]
) -> None:
    parts: dict[Slot, list[np.ndarray]] = defaultdict(list)  # a recurrent node's directions
    changed: dict[Slot, tuple[str, str]] = {}  # the parameter, as trained and as imported
    for theirs, own in layers.items():
        names = {role: own.parameter(role) for role in _ROLES}
        weights = {role: model.weights[n] for role, n in names.items() if n in model.weights}
        for slot, (roles, values) in imported.bindings[theirs.name].writers.items():
            if roles[0] not in weights:
                continue
            parts[slot].append(np.asarray(values(weights), np.float32))
            if any(_may_differ(names[r], theirs.parameter(r), model, imported) for r in roles):
                changed.setdefault(slot, (names[roles[0]], theirs.parameter(roles[0])))
    alike: dict[tuple[str, str], set[Slot]] = defaultdict(set)
    for slot, parameter in changed.items():
        alike[parameter].add(slot)
    # Backwards, so that the first of the layers that have copies of a tensor keeps its name.
    for slot, parameter in reversed(changed.items()):
        whole = np.concatenate(parts[slot]) if parts[slot][1:] else parts[slot][0]
        editor.write(slot, whole, parameter[1], alike[parameter])


def _counterparts(imported: Graph, trained: Graph) -> dict[Layer, Layer]:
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
    return dict(zip(theirs, ours, strict=True))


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
        if isinstance(layer.op, ops.Conv | ops.ConvTranspose | ops.Dense | ops.Recurrent):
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
        self._released: list[str] = []
        self._slots: dict[str, set[Slot]] = defaultdict(set)  # that read each tensor
        for position, node in enumerate(graph.node):
            for index, name in enumerate(node.input):
                if (node.op_type, index) not in (("Shape", 0), ("CastLike", 1)):
                    self._slots[name].add((position, index))
        self._copies: dict[tuple[str, str], str] = {}  # by the old tensor and the parameter

    def write(
        self, slot: Slot, values: np.ndarray, parameter: str = "", alike: Collection[Slot] = ()
    ) -> None:
        """Into the tensor that the slot reads, or where others read that too, into a new one.

        The slots `alike` get the same parameter, and do not count as others.
        """
        node, index = self._graph.node[slot[0]], slot[1]
        old = node.input[index]
        if self._overwrite(old, values, alike or {slot}, direct=True):
            return
        if new := self._copies.get((old, parameter)) if parameter else None:
            self._reads[new] += 1
        else:
            new = self._copies[old, parameter] = self._add(parameter or f"{old}_trained", values)
        node.input[index] = new
        self._slots[old].discard(slot)
        self._release(old)

    def _is_only_for(self, name: str, slots: Collection[Slot]) -> bool:
        nodes = (self._graph.node[slot[0]] for slot in self._slots[name] if slot not in slots)
        return all(n.op_type in _MOVES and self._is_only_for(n.output[0], slots) for n in nodes)

    def _add(self, name: str, values: np.ndarray) -> str:
        """A new initializer, for one reader. Returns its name."""
        while name in self._initializers or name in self._producers:
            name += "_"
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        self._initializers[name] = self._graph.initializer[-1]
        self._reads[name] = 1
        return name

    def _overwrite(
        self, name: str, values: np.ndarray, slots: Collection[Slot], direct: bool
    ) -> bool:
        """Follows a constant back through the nodes that only rearrange it."""
        if not self._is_only_for(name, slots):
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
        if node is None:
            return False
        if node.op_type == "Transpose" and direct:
            axes = next((a.ints for a in node.attribute), range(values.ndim)[::-1])
            return self._overwrite(node.input[0], values.transpose(np.argsort(axes)), slots, direct)
        if node.op_type in ("Identity", "Cast", *RESHAPES):
            direct = direct and node.op_type not in RESHAPES
            return self._overwrite(node.input[0], values, slots, direct)
        if node.op_type not in ("Gather", "Concat") or any(a.i for a in node.attribute):
            return False
        if node.op_type == "Concat":  # a recurrent layer's two biases
            parts = zip(node.input, np.array_split(values.ravel(), len(node.input)), strict=True)
            return all(self._overwrite(source, part, slots, False) for source, part in parts)
        rows = self._constant(node.input[1])  # its gates, in ONNX's order
        if rows is None or not np.array_equal(np.sort(rows, None), np.arange(rows.size)):
            return False
        values = values.reshape(rows.size, -1)[np.argsort(rows, None)]
        return self._overwrite(node.input[0], values, slots, False)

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

    def resize_output(self, head: int, old: int, new: int, last: bool) -> None:
        """Correct the sizes that the graph states after the node at `head`."""
        for position, node in enumerate(self._graph.node[head:], head):
            if node.op_type == "Reshape" and (tensor := self._constant(node.input[1])) is not None:
                sizes = _resized(tensor.tolist(), old, new, last)
                self.write((position, 1), np.array(sizes, np.int64))
        dims = self._graph.output[0].type.tensor_type.shape.dim
        for dim, size in zip(
            dims, _resized([d.dim_value for d in dims], old, new, last), strict=True
        ):
            if size != dim.dim_value:
                dim.dim_value = size

    def _constant(self, name: str) -> np.ndarray | None:
        node = self._producers.get(name)
        if node and node.op_type == "Constant":
            value = helper.get_attribute_value(node.attribute[0])
            return np.array(value) if isinstance(value, list) else numpy_helper.to_array(value)
        if node and node.op_type == "Identity":
            return self._constant(node.input[0])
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


def _resized(shape: list[int], old: int, new: int, last: bool) -> list[int]:
    """The first axis after the batch that has the old size, or the last, gets the new one."""
    if old not in shape[1:]:
        return shape
    axis = len(shape) - 1 if last and shape[-1] == old else shape.index(old, 1)
    return [*shape[:axis], new, *shape[axis + 1 :]]
