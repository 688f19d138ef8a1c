"""Constant folding, which leaves only the nodes that compute on the input."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnxscript import optimizer

from ftrain.errors import FtrainError
from ftrain.onnx import hints
from ftrain.onnx.reading import MAX_BYTES, STANDARD_DOMAINS

_POSITION = "ftrain.position"
_MASK = ["Div", "Cast", "Less", "RandomUniformLike"]  # from the product back

# The place of a constant in the user's graph: a node's position, and which of its inputs.
Slot = tuple[int, int]
RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


class Source(NamedTuple):
    """The tensor of the user's graph that an input only rearranges."""

    name: str
    transposed: bool


@dataclass(frozen=True, eq=False)
class Node:
    """A node that folding left."""

    op: str
    name: str
    position: int | None  # in the user's graph, unless folding made it
    inputs: tuple[str, ...]  # empty where an optional one is left out
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    data_input: int  # the first that is no constant
    hint: hints.Hint
    given_inputs: tuple[str, ...]  # in the user's graph, where equal weights still have own names
    sources: tuple[Source, ...]

    def slot(self, index: int) -> Slot:
        if self.position is None:
            raise FtrainError("it has weights, and lies in a branch of an If")
        return self.position, index


@dataclass(frozen=True)
class Folded:
    nodes: list[Node]
    constants: dict[str, np.ndarray]
    shapes: dict[str, tuple[int, ...]]  # where they are known; the batch is first
    input: str
    output: str
    integers: set[str]  # the tensors of whole numbers


def fold(proto: onnx.ModelProto) -> Folded:
    model = ir.from_proto(proto)
    graph = model.graph
    for position, node in enumerate(graph):
        node.meta[_POSITION] = position
        for value in node.outputs:
            value.shape = None  # the file's own may be stale, or name a free batch size
    _keep_dropout(model)
    _fix_input(graph)
    ir.passes.common.RemoveUnusedNodesPass()(model)
    budget = MAX_BYTES // 8

    def within_budget(node: ir.Node) -> bool:
        nonlocal budget
        shape = _static_shape(node.outputs[0])
        if node.op_type == "Dropout" or _weights_zeros(node):
            return False
        if shape is None:
            return node.op_type not in ("ConstantOfShape", "Expand", "Range", "Tile", "Pad")
        budget -= math.prod(shape)
        if budget < 0:
            raise FtrainError(f"its constants grow past {MAX_BYTES // 8:,} values")
        return True

    optimizer.fold_constants(
        model, onnx_shape_inference=True, output_size_limit=MAX_BYTES, should_fold=within_budget
    )
    ir.passes.common.RemoveUnusedNodesPass()(model)
    values = {v.name: v for node in graph for v in (*node.inputs, *node.outputs) if v and v.name}
    tensors = {name: ir.convenience.get_const_tensor(value) for name, value in values.items()}
    constants = {name: tensor.numpy() for name, tensor in tensors.items() if tensor is not None}
    shapes = {n: s for n, value in values.items() if (s := _static_shape(value)) is not None}
    producers = {name: node for node in proto.graph.node for name in node.output}
    nodes = [_node(node, proto, producers) for node in graph if node.op_type != "Constant"]
    return Folded(
        _constant_factors_last(_masks_as_dropout(nodes, constants, shapes), constants),
        constants,
        shapes,
        graph.inputs[0].name or "",
        graph.outputs[0].name or "",
        {name for name, value in values.items() if value.dtype and value.dtype.is_integer()},
    )


def _weights_zeros(node: ir.Node) -> bool:
    """Whether it is a layer on a cell's first state. Its bias is trained, so it is no constant."""
    if node.op_type not in ("Gemm", "MatMul", "Conv") or not node.inputs[0]:
        return False
    state = ir.convenience.get_const_tensor(node.inputs[0])
    return state is not None and not state.numpy().any()


def _keep_dropout(model: ir.Model) -> None:
    """Put every Dropout in training mode, as folding removes the others."""
    if max(model.opset_imports.get(domain, 0) for domain in STANDARD_DOMAINS) < 12:
        return
    for node in [node for node in model.graph if node.op_type == "Dropout"]:
        mode = ir.node("Constant", [], {"value": ir.tensor(np.array(True))})
        mode.outputs[0].name = f"{node.outputs[0].name} in training"
        model.graph.insert_before(node, mode)
        node.resize_inputs(3)
        node.replace_input_with(2, mode.outputs[0])


def _fix_input(graph: ir.Graph) -> None:
    """Old files list their weights as inputs. A free batch size becomes 1."""
    for value in [value for value in graph.inputs if value.is_initializer()]:
        graph.inputs.remove(value)
    for kind, values in (("input", graph.inputs), ("output", graph.outputs)):
        if len(values) != 1:
            names = ", ".join(repr(value.name) for value in values[:8])
            hint = ""
            if kind == "input" and "/normalization" in names:
                hint = "; Keras left its Normalization's values out of the file: use Rescaling"
            raise FtrainError(f"it must have one {kind}, and has {len(values)} ({names}){hint}")
    (value,) = graph.inputs
    if value.shape is None or not 2 <= len(value.shape) <= 4:
        raise FtrainError(f"its input must have a batch axis and 1 to 3 more, not {value.shape}")
    batch, *sample = (size if isinstance(size, int) and size > 0 else 0 for size in value.shape)
    if not all(sample):
        raise FtrainError(f"its input is {value.shape}; export it with only the batch size free")
    value.shape = ir.Shape([batch or 1, *sample])


def _masks_as_dropout(
    nodes: list[Node], constants: dict[str, np.ndarray], shapes: dict[str, tuple[int, ...]]
) -> list[Node]:
    """In training mode, PyTorch exports Dropout2d as `x * (Cast(random < keep) / keep)`."""
    producers = {node.outputs[0]: node for node in nodes}
    replaced: dict[Node, list[Node]] = {}
    for product in (node for node in nodes if node.op == "Mul" and len(node.inputs) == 2):
        (x, mask), chain = product.inputs, [product.inputs[1]]
        while len(chain) <= len(_MASK) and chain[-1] in producers:
            chain.extend(producers[chain[-1]].inputs[:1] or [""])
        steps = [producers[name] for name in chain[:-1]]
        if [step.op for step in steps] != _MASK or x not in shapes:
            continue
        divisor, keep = (constants.get(step.inputs[-1], np.nan) for step in steps[::2])
        by_channel = (*shapes[x][:2], *[1] * (len(shapes[x]) - 2))
        if np.size(keep) == 1 and np.array_equal(divisor, keep) and shapes.get(mask) == by_channel:
            replaced.update({step: [] for step in steps})
            settings = {"ratio": round(1 - np.asarray(keep).item(), 6)}
            hint = hints.Hint(by_channel=True)
            replaced[product] = [
                replace(product, op="Dropout", inputs=(x,), attributes=settings, hint=hint)
            ]
    return [new for node in nodes for new in replaced.get(node, [node])]


def _constant_factors_last(nodes: list[Node], constants: dict[str, np.ndarray]) -> list[Node]:
    """`x * (y * c)` as `(x * y) * c`. TensorFlow moves a batch norm's scale into a swish."""
    reads = Counter(name for node in nodes for name in node.inputs)
    products = [node for node in nodes if node.op == "Mul" and len(node.inputs) == 2]
    scaled = {
        node.outputs[0]: node
        for node in products
        if reads[node.outputs[0]] == 1
        and np.size(constants.get(node.inputs[1 - node.data_input], 0)) > 1
    }
    replaced: dict[Node, list[Node]] = {}
    for outer in products:
        inner = next((scaled[name] for name in outer.inputs if name in scaled), None)
        if inner and constants.keys().isdisjoint(outer.inputs):
            y, between = inner.inputs[inner.data_input], inner.outputs[0]
            both = tuple(y if name == between else name for name in outer.inputs)
            factors = tuple(between if name == y else name for name in inner.inputs)
            replaced[inner] = []
            replaced[outer] = [
                replace(outer, inputs=both, outputs=(between,)),
                replace(inner, name=outer.name, inputs=factors, outputs=outer.outputs),
            ]
    return [new for node in nodes for new in replaced.get(node, [node])]


def _static_shape(value: ir.Value) -> tuple[int, ...] | None:
    return value.shape.numpy() if value.shape is not None and value.shape.is_static() else None


def _source(name: str, producers: dict[str, onnx.NodeProto]) -> Source:
    """Exporters give equal weights one tensor and an Identity each, so that is not followed."""
    transposed = False
    for _ in producers:
        node = producers.get(name)
        if not node or node.op_type not in ("Transpose", "Cast", "Gather", *RESHAPES):
            break
        name, transposed = node.input[0], transposed != (node.op_type == "Transpose")
    return Source(name, transposed)


def _node(node: ir.Node, proto: onnx.ModelProto, producers: dict[str, onnx.NodeProto]) -> Node:
    position = node.meta.get(_POSITION)
    inputs = tuple((value.name or "") if value else "" for value in node.inputs)
    given = inputs if position is None else tuple(proto.graph.node[position].input)
    return Node(
        node.op_type if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}",
        node.name or "",
        position,
        inputs,
        tuple(value.name or "" for value in node.outputs),
        {name: attribute.value for name, attribute in node.attributes.items()},
        next((i for i, value in enumerate(node.inputs) if value and value.const_value is None), 0),
        hints.read(node.metadata_props),
        given,
        tuple(_source(name, producers) for name in given),
    )
