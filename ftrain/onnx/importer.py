"""From an ONNX model to a `Model`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from ftrain.datasets.layout import DeclaredInput, Layout
from ftrain.errors import FtrainError
from ftrain.ir import input_scaling, ops
from ftrain.ir.functions import SIGMOID
from ftrain.ir.graph import INPUT, Graph
from ftrain.ir.views import MIXES_SAMPLES, View
from ftrain.models.model import Model, TargetScale
from ftrain.onnx import (
    foreign_operators,
    gates,
    hints,
    indexing,
    layers,
    layouts,
    metadata,
    pointwise,
    reading,
    recurrent,
    scaling,
    writer,
)
from ftrain.onnx.builder import Binding, Builder, Weights
from ftrain.onnx.errors import Unsupported
from ftrain.onnx.folding import RESHAPES, Folded, Node, fold

_HANDLERS: dict[str, Callable[[Builder, Node], View | Sequence[View | None]]] = {
    "Conv": layers.conv,
    "Concat": layers.concat,
    "BatchNormalization": scaling.batch_norm,
    "Cast": layouts.cast,
    "Dropout": layers.dropout,
    "Identity": layouts.identity,
    "ConvTranspose": layers.conv_transpose,
    "Pad": indexing.pad,
    "PRelu": scaling.prelu,
    "Slice": indexing.slice_,
    "Split": indexing.split,
    **dict.fromkeys(("Gather", "GatherND"), indexing.gather),
    **dict.fromkeys(("Expand", "Tile"), indexing.repeat),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), indexing.depth_and_space),
    **dict.fromkeys(("Resize", "Upsample"), indexing.resize),
    **dict.fromkeys(gates.RECURRENT, recurrent.recurrent),
    "Transpose": layouts.transpose,
    **dict.fromkeys(("Gemm", "MatMul"), layers.dense),
    **dict.fromkeys(("MaxPool", "AveragePool"), layers.pool),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool"), layers.reduce),
    **dict.fromkeys(("ReduceMean", "ReduceMax", "ReduceSum"), layers.reduce),
    **dict.fromkeys(RESHAPES, layouts.reshape),
    **dict.fromkeys(pointwise.OPERATORS, pointwise.pointwise),
}
KEPT_SIGMOID = "last sigmoid"  # no name from a file has a space
LOSS_OF = {"Softmax": "softmax", "LogSoftmax": "softmax", "Sigmoid": "sigmoid"}
# What onnx, its optimiser and NumPy raise for nodes and tensors that break ONNX's rules.
_MALFORMED = (
    onnx.checker.ValidationError,
    *(ArithmeticError, AssertionError, AttributeError, LookupError),
    *(RuntimeError, TypeError, ValueError),
)
_NAMES_IN_NOTE = 6
# These truncate or wrap round on whole numbers.
_ARITHMETIC = (
    *("Add", "Sub", "Mul", "Div", "Pow", "Sum", "Neg", "Abs"),
    *("Gemm", "MatMul", "ReduceMean", "ReduceSum", "PRelu", "Resize"),
)


@dataclass(frozen=True)
class Imported:
    graph: Graph
    weights: Weights
    notes: tuple[str, ...]
    bindings: dict[str, Binding]  # by layer
    ending: list[Node]  # the last nodes, which the loss stands for
    layout: Layout  # of the input
    output_shape: tuple[int, ...]
    output_channels_last: bool


def load(path: Path, loss: str | None = None) -> Model:
    try:
        return to_model(reading.read(path), path.stem, loss)
    except FtrainError as error:
        raise FtrainError(f"{path}: {error}") from None


def to_model(proto: onnx.ModelProto, name: str, loss: str | None = None) -> Model:
    try:
        scale = metadata.take_target_scale(proto)
        if model := writer.read_back(proto, name):
            model = metadata.read(proto, model, loss, scale)
        else:
            model = _foreign_model(proto, name, loss, scale)
        metadata.restore_ranges(proto, model)
    except _MALFORMED as error:
        raise FtrainError(f"it is damaged: {reading.first_line(error)}") from None
    return model


def _foreign_model(
    proto: onnx.ModelProto, name: str, loss: str | None, scale: TargetScale | None
) -> Model:
    widened = reading.make_float32(proto)
    imported = convert(proto)
    notes = ("The weights are now float32, as its export will be.",) if widened else ()
    model = Model(
        name,
        imported.graph,
        imported.weights,
        origin=proto.SerializeToString(),
        notes=(*notes, *imported.notes),
        declared_input=DeclaredInput(imported.layout, in_file=True),
        declared_output=imported.output_shape,
        output_channels_last=imported.output_channels_last,
        loss_is_open=not imported.ending,
    )
    model = metadata.read(proto, model, loss, scale)
    last = imported.ending[0].op if imported.ending else None
    if (last, model.graph.loss) == ("Sigmoid", "squared"):  # the error is that of the probabilities
        model.graph.add(KEPT_SIGMOID, ops.Activation(SIGMOID, "sigmoid"))
    elif last:
        model.notes += (f"The last {last} is left to the loss.",)
    return model


def convert(proto: onnx.ModelProto, sharing: bool = True) -> Imported:
    """The same model always gives the same layers, so an export can find its way back.

    Without `sharing`, each layer that reads a tensor gets a copy of it.
    """
    foreign_operators.refuse(proto)
    folded = fold(proto)
    if folded.input not in folded.shapes:
        raise FtrainError("its output does not depend on its input")
    shape, layout = layouts.input_layout(folded)
    builder = Builder(folded, shape, reading.opset(proto), sharing)
    builder.views[folded.input] = View(INPUT, layouts.input_order(shape, layout))
    ending = _ending(folded)
    _convert_nodes(builder, ending)
    output = builder.with_zeros(builder.views[folded.output])
    if builder.batch > 1 and (output.batch or len(output.order) > 1):
        raise FtrainError(f"its output must have the batch first, and alone: {MIXES_SAMPLES}")
    output, channels_last = builder.as_output(output)
    loss = LOSS_OF[ending[0].op] if ending else "softmax" if output.order.size > 1 else "sigmoid"
    graph = builder.graph.with_layers(builder.layers.values(), loss)
    graph.frozen = builder.frozen
    graph = graph.pruned(output.layer)
    _check_all_trained(proto, builder)
    for name, size in graph.parameters.items():
        weight = builder.weights[name]
        if weight.shape != size or not np.isfinite(weight).all():
            raise FtrainError(f"{name} must be finite and of shape {size}; it has {weight.shape}")
    graph, scaling_weights = input_scaling.gathered(graph, builder.weights)
    known = builder.weights | scaling_weights
    weights = {name: known[name] for name in graph.parameters}
    notes, sizes = tuple(_notes(builder, graph)), output.order.shape
    sample = sizes[1:] if sizes[:1] == (1,) else sizes
    return Imported(graph, weights, notes, builder.bindings, ending, layout, sample, channels_last)


def _check_all_trained(proto: onnx.ModelProto, builder: Builder) -> None:
    """No parameter of a module may become a constant, or be trained as two."""
    bound = {slot for binding in builder.bindings.values() for slot in binding.writers}
    for position, node in enumerate(proto.graph.node):
        hint = hints.read({entry.key: entry.value for entry in node.metadata_props})
        for index, name in (hint.trained or {}).items():
            if (position, index) not in bound:
                raise hints.untrainable(name, f"it goes into a {node.op_type}")
            if builder.sharing and len(builder.holders[name, 0]) > 1:
                cause = f"it is used twice, and {node.op_type} cannot share it in that way"
                raise hints.untrainable(name, cause)


def _ending(folded: Folded) -> list[Node]:
    producers = {node.outputs[0]: node for node in folded.nodes}
    last = producers.get(folded.output)
    while last and last.op in ("Identity", "Cast", *RESHAPES):
        last = producers.get(last.inputs[0])
    if last and last.op == "Log":
        before = producers.get(last.inputs[0])
        return [before, last] if before and before.op == "Softmax" else []
    return [last] if last and last.op in LOSS_OF else []


def _convert_nodes(builder: Builder, ending: list[Node]) -> None:
    refusals = []
    guessed: set[str] = set()  # tensors after a refused node, whose shapes prove nothing
    for node in builder.folded.nodes:
        in_doubt = not guessed.isdisjoint(node.inputs)
        try:
            if node.op in _ARITHMETIC and node.outputs[0] in builder.folded.integers:
                raise Unsupported("it computes in whole numbers; cast them to float before it")
            if node.outputs[0] not in builder.views:
                handler = _leave_to_loss if node in ending else _HANDLERS.get(node.op, _refuse)
                made = handler(builder, node)
                views = zip(node.outputs, [made] if isinstance(made, View) else made, strict=False)
                builder.views.update((name, view) for name, view in views if view)
            if any(builder.is_read(name) and name not in builder.views for name in node.outputs):
                raise Unsupported("only its first output can be used")
        except (FtrainError, *_MALFORMED) as error:
            if isinstance(error, Unsupported) or not in_doubt:
                cause = reading.first_line(error)
                if not isinstance(error, FtrainError):
                    cause = f"its inputs or attributes are malformed ({cause:.150})"
                refusals.append(
                    f"{node.op!r:.60} node {node.name or node.outputs[0]!r:.100}: {cause}"
                )
            builder.views.update(dict.fromkeys(node.outputs, builder.stand_in(node)))
            in_doubt = True
        if in_doubt:
            guessed.update(node.outputs)
        for name in node.inputs:
            if builder.readers[name][-1] is node:  # its order is as large as a sample
                builder.views.pop(name, None)
    if refusals:
        count = f"{len(refusals)} nodes" if len(refusals) > 1 else "1 node"
        raise FtrainError("\n  ".join([f"{count} cannot be trained:", *refusals]))


def _refuse(builder: Builder, node: Node) -> View:
    if node.op in LOSS_OF:
        raise Unsupported("it can only be the model's last step, as part of the loss")
    if node.op.startswith(("Random", "Bernoulli")):
        raise Unsupported("only dropout may be random; export the model in evaluation mode")
    raise Unsupported("ftrain has no such operation")


def _leave_to_loss(builder: Builder, node: Node) -> View:
    view = builder.view(node)
    if "Softmax" in node.op:
        shape = view.order.shape
        axis = node.attributes.get("axis", 1 if builder.opset < 13 else -1) % len(shape)
        covered = np.prod(shape[axis:]) if builder.opset < 13 else shape[axis]
        if axis == view.batch and len(shape) > 1:
            raise FtrainError(MIXES_SAMPLES)
        if covered != view.order.size:
            if covered != shape[axis] or axis not in (1, len(shape) - 1):
                raise FtrainError("it must cover a sample's outputs, or those at one position")
            return builder.channels_first(view, axis)
    return view


def _notes(builder: Builder, graph: Graph) -> Iterable[str]:
    kinds = {layer.name: type(layer.op) for layer in graph.layers}
    fixed = [name for name, kind in kinds.items() if kind is ops.Normalise]
    merged = [name.removesuffix(".statistics") for name in fixed if name.endswith(".statistics")]
    fixed = [name for name in fixed if not name.endswith(".statistics")]
    shared = [name for (name, _), holders in builder.holders.items() if holders[1:]]
    for names, text in (
        (merged, "Batch norm exported as Mul and Add keeps its stored statistics"),
        (fixed, "Constant scaling of the channels is kept, and not trained"),
        (shared, "Layers that cannot share a tensor each train their own copy"),
    ):
        if names:
            shown = [name if name.isprintable() else repr(name) for name in names[:_NAMES_IN_NOTE]]
            more = f" and {len(names) - len(shown)} more" if len(names) > len(shown) else ""
            yield f"{text}: {', '.join(shown)}{more}."
