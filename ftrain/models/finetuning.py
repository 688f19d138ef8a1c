"""Adapting a trained model: a new last layer, another loss, and frozen layers."""

import dataclasses
import logging
from fnmatch import fnmatchcase

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.ir.graph import INPUT, Graph, Layer
from ftrain.models.model import Model
from ftrain.options import Recipe

log = logging.getLogger(__name__)

_NAMES_IN_MESSAGE = 30


def with_loss(model: Model, loss: str) -> Model:
    graph = model.graph.with_layers(model.graph.layers, loss)
    return dataclasses.replace(model, graph=graph, loss_is_open=False)


def with_new_head(model: Model, outputs: int) -> Model:
    """`--classes`: the model with a new, untrained last layer.

    A batch norm behind that layer has statistics for the old classes, and goes with it.
    """
    graph = model.graph
    head, *tail = _replaceable_head(graph, "--classes replaces")
    layers = [layer for layer in graph.layers if layer not in (head, *tail)]
    layers.append(_resized(head, outputs))
    removed = [layer.name for layer in tail if isinstance(layer.op, ops.ScaleShift | ops.BatchNorm)]
    for layer in tail:
        if layer.name not in removed:
            layers.append(Layer(layer.name, layer.op, (layers[-1].name,)))
    had_classes = not (model.target_names or model.target_scale or model.multi_label)
    loss = graph.loss if had_classes else "softmax"
    new = graph.with_layers(layers, "sigmoid" if (outputs, loss) == (1, "softmax") else loss)
    new.frozen -= {f"{head.name}.weight", f"{head.name}.bias"}
    has_positions = len(model.output_shape) > 1
    if (new.shapes[new.output][0] if has_positions else new.output_count) != outputs:
        raise FtrainError(
            f"--classes: with {outputs} channels in {head.name}, the model would have "
            f"{new.output_count} outputs"
        )
    kept = new.parameters.keys() - {f"{head.name}.weight", f"{head.name}.bias"}
    also = f"; it also replaces {', '.join(removed)}" if removed else ""
    log.info("%s is new, with %d outputs%s.", head.name, outputs, also)
    return dataclasses.replace(
        model,
        graph=new,
        weights={name: weight for name, weight in model.weights.items() if name in kept},
        ranges={},
        offsets={},
        classes=(),
        target_names=(),
        target_scale=None,
        multi_label=False,
        reconstructs=False,
        declared_output=_with_channels(model, outputs),
        loss_is_open=True,
    )


def with_more_classes(model: Model, names: tuple[str, ...]) -> Model:
    """The model with an output for each new class after those that it has, which stay as they are.

    A new output starts as the mean of the others, so no sample changes its class.
    """
    graph, classes = model.graph, (*model.classes, *names)
    head = _replaceable_head(graph, f"the new class {names[0]!r} needs")[0]
    if head.shares:
        return with_more_classes(_untied(model, head), names)
    was_binary = model.class_outputs == 1
    new = graph.with_layers(
        [_resized(head, len(classes)) if layer is head else layer for layer in graph.layers],
        "softmax" if was_binary and graph.loss == "sigmoid" else None,
    )
    if new.output_count * model.class_outputs != len(classes) * graph.output_count:
        raise FtrainError(f"{head.name} cannot gain an output for the new class {names[0]!r}")
    grown = [name for name in model.weights if new.parameters[name] != graph.parameters[name]]
    weights = {name: outputs_first(graph, name, model.weights[name]) for name in grown}
    for name in grown:
        mean = weights[name].mean(axis=0, keepdims=True)
        added = mean.repeat(len(classes) - len(weights[name]), axis=0)
        weights[name] = np.concatenate([weights[name], added])
    if was_binary:  # its one output was the second class's lead over the first
        last = [name for name in new.parameters if name in grown and name.endswith(".weight")][-1]
        shares = np.array([-0.5, 0.5] + [0] * len(names), np.float32)
        for name in {last, last.removesuffix("weight") + "bias"}.intersection(weights):
            weights[name] = (weights[name].T * shares).T
    weights = model.weights | {
        name: np.ascontiguousarray(outputs_first(graph, name, w)) for name, w in weights.items()
    }
    return dataclasses.replace(
        model,
        graph=new,
        weights=weights,
        classes=classes,
        ranges={},
        offsets={},
        declared_output=_with_channels(model, len(classes)),
    )


def _untied(model: Model, head: Layer) -> Model:
    """The model whose last layer has its own copy of the parameters that it shared."""
    own = dataclasses.replace(head, shares="")
    graph = model.graph.with_layers(own if layer is head else layer for layer in model.graph.layers)
    copies = {
        name: model.weights[head.parameter(name.rpartition(".")[2])].copy()
        for name in graph.parameters.keys() - model.graph.parameters.keys()
    }
    return dataclasses.replace(model, graph=graph, weights=model.weights | copies)


def _with_channels(model: Model, channels: int) -> tuple[int, ...] | None:
    """The declared shape of the output, for a last layer of that many channels."""
    _, rows, columns = model.graph.shapes[model.graph.output]
    if rows * columns == 1 or not model.declared_output:
        return model.declared_output
    positions = (rows, columns) if rows > 1 else (columns,)
    return (*positions, channels) if model.output_channels_last else (channels, *positions)


def head_and_tail(graph: Graph) -> list[Layer]:
    """The last dense layer or convolution, and the layers after it. Empty if a join comes later."""
    layers = {layer.name: layer for layer in graph.layers}
    chain: list[Layer] = []
    name = graph.output
    while name != INPUT and len(layers[name].inputs) == 1:
        chain.append(layers[name])
        op = layers[name].op
        if isinstance(op, ops.Dense | ops.Conv) or (
            isinstance(op, ops.ConvTranspose) and op.groups == 1
        ):
            return chain[::-1]
        (name,) = layers[name].inputs
    return []


def outputs_first(graph: Graph, name: str, weight: np.ndarray) -> np.ndarray:
    """A view of that parameter with its outputs on the first axis, or of such a view as it was."""
    (layer,) = (layer for layer in graph.layers if layer.name == name.rpartition(".")[0])
    is_transposed = isinstance(layer.op, ops.ConvTranspose) and weight.ndim > 1
    return weight.swapaxes(0, 1) if is_transposed else weight


def _replaceable_head(graph: Graph, purpose: str) -> list[Layer]:
    if chain := head_and_tail(graph):
        return chain
    join = next((layer.name for layer in graph.layers[::-1] if len(layer.inputs) > 1), INPUT)
    raise FtrainError(f"{purpose} a last dense layer or convolution; none follows {join}")


def _resized(head: Layer, outputs: int) -> Layer:
    size = {"features" if isinstance(head.op, ops.Dense) else "channels": outputs}
    return Layer(head.name, dataclasses.replace(head.op, **size), head.inputs)


def frozen_parameters(graph: Graph, recipe: Recipe) -> set[str]:
    """What a run leaves as it is: all that `--freeze` names, and all that is never trained.

    A glob names a parameter, a layer, or a block: what stands before any dot of their names.
    A batch norm whose scale and shift are frozen keeps its running statistics too.
    """
    fixed = {layer.name for layer in graph.layers if isinstance(layer.op, ops.Normalise)}
    owners = {name: name.rpartition(".")[0] for name in graph.parameters}
    frozen = graph.parameters.keys() - graph.trainable
    for glob in recipe.freeze:
        named = {name for name in owners if _matches(name, glob)}
        if not named:
            layers = list(dict.fromkeys(o for o in owners.values() if o not in fixed))
            more = ", ..." if len(layers) > _NAMES_IN_MESSAGE else ""
            raise FtrainError(
                f"--freeze {glob!r} matches no layer with parameters; "
                f"those are {', '.join(layers[:_NAMES_IN_MESSAGE])}{more}"
            )
        frozen |= named
    for layer in (layer.name for layer in graph.layers if isinstance(layer.op, ops.BatchNorm)):
        statistics = {f"{layer}.{role}" for role in ops.STATISTICS}
        untrained = {f"{layer}.weight", f"{layer}.bias"} <= frozen
        if recipe.batch_norm == "frozen" or untrained or statistics & frozen:
            frozen |= statistics
    return frozen


def _matches(parameter: str, glob: str) -> bool:
    parts = parameter.split(".")
    return any(fnmatchcase(".".join(parts[: end + 1]), glob) for end in range(len(parts)))
