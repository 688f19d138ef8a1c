"""Adapting a trained model: a new last layer, another loss, and frozen layers."""

import dataclasses
import logging
from fnmatch import fnmatchcase

from ftrain import ops
from ftrain.errors import FtrainError
from ftrain.graph import INPUT, Graph, Layer
from ftrain.model import Model
from ftrain.options import Recipe

log = logging.getLogger(__name__)

_NAMES_IN_MESSAGE = 30


def with_loss(model: Model, loss: str) -> Model:
    return dataclasses.replace(model, graph=model.graph.with_layers(model.graph.layers, loss))


def with_new_head(model: Model, outputs: int) -> Model:
    """`--classes`: the model with a new, untrained last layer.

    A batch norm behind that layer has statistics for the old classes, and goes with it.
    """
    graph = model.graph
    head, *tail = _head_and_tail(graph)
    size = {"features" if isinstance(head.op, ops.Dense) else "channels": outputs}
    layers = [layer for layer in graph.layers if layer not in (head, *tail)]
    layers.append(Layer(head.name, dataclasses.replace(head.op, **size), head.inputs))
    removed = [layer.name for layer in tail if isinstance(layer.op, ops.ScaleShift | ops.BatchNorm)]
    for layer in tail:
        if layer.name not in removed:
            layers.append(Layer(layer.name, layer.op, (layers[-1].name,)))
    new = graph.with_layers(layers, "sigmoid" if (outputs, graph.loss) == (1, "softmax") else None)
    new.frozen -= {f"{head.name}.weight", f"{head.name}.bias"}
    if new.output_count != outputs:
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
        tops={},
        offsets={},
        classes=(),
    )


def _head_and_tail(graph: Graph) -> list[Layer]:
    """The last dense layer or convolution, and the layers from there to the output."""
    layers = {layer.name: layer for layer in graph.layers}
    chain: list[Layer] = []
    name = graph.output
    while name != INPUT and len(layers[name].inputs) == 1:
        chain.append(layers[name])
        if isinstance(layers[name].op, ops.Dense | ops.Conv):
            return chain[::-1]
        (name,) = layers[name].inputs
    raise FtrainError(f"--classes replaces a last dense layer or convolution; none follows {name}")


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
