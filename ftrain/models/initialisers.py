"""The random first weights of a layer that brings none."""

import math

import numpy as np

from ftrain.ir import ops
from ftrain.ir.graph import INPUT, Graph, Layer

_DEEP = 5  # convolutions and dense layers
_MANY_SKIPS, _BRANCH_SCALE = 4, 0.2


def draw(graph: Graph, layer: Layer, role: str, random: np.random.RandomState) -> np.ndarray:
    """A convolution's or dense layer's "weight" or "bias", from PyTorch's default distribution.

    That shrinks the signal's variance sixfold at each ReLU, which stalls a deep network that has
    no batch norm or skips. The hidden layers of such a network get He's initialisation.
    """
    shape = graph.parameters[f"{layer.name}.{role}"]
    if isinstance(layer.op, ops.PRelu):
        return np.full(shape, 0.25, np.float32)
    if isinstance(layer.op, ops.Recurrent):
        reach = 1 / math.sqrt(layer.op.features)
        return random.uniform(-reach, reach, shape).astype(np.float32)
    reach = 1 / math.sqrt(math.prod(graph.parameters[f"{layer.name}.weight"][1:]))
    weighted = [each for each in graph.layers if isinstance(each.op, ops.Conv | ops.Dense)]
    kinds = {type(each.op) for each in graph.layers}
    plain = ops.Relu in kinds and not kinds & {ops.BatchNorm, ops.Add}
    if plain and len(weighted) >= _DEEP and layer is not weighted[-1]:
        reach *= math.sqrt(6) if role == "weight" else 0
    return random.uniform(-reach, reach, shape).astype(np.float32)


def scale(graph: Graph, layer: Layer) -> float:
    """A batch norm's first scale: 1, but less at the end of a deep residual network's branches.

    The network then starts as a shallow one, which learns even from single samples.
    """
    joins = [each.inputs for each in graph.layers if isinstance(each.op, ops.Add)]
    if len(joins) < _MANY_SKIPS or not isinstance(layer.op, ops.BatchNorm):
        return 1
    depths = {INPUT: 0}
    for each in graph.layers:
        depths[each.name] = 1 + max(depths[name] for name in each.inputs)
    branches = {max(inputs, key=depths.__getitem__) for inputs in joins}
    return _BRANCH_SCALE if layer.name in branches else 1
