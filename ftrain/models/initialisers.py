"""The random first weights of a layer that brings none."""

import math

import numpy as np

from ftrain.ir import ops
from ftrain.ir.graph import Graph, Layer

_DEEP = 5  # convolutions and dense layers


def draw(graph: Graph, layer: Layer, role: str, random: np.random.RandomState) -> np.ndarray:
    """A convolution's or dense layer's "weight" or "bias", from PyTorch's default distribution.

    That shrinks the signal's variance sixfold at each ReLU, which stalls a deep network that has
    no batch norm or skips. The hidden layers of such a network get He's initialisation.
    """
    shape = graph.parameters[f"{layer.name}.{role}"]
    reach = 1 / math.sqrt(math.prod(graph.parameters[f"{layer.name}.weight"][1:]))
    weighted = [each for each in graph.layers if isinstance(each.op, ops.Conv | ops.Dense)]
    kinds = {type(each.op) for each in graph.layers}
    plain = ops.Relu in kinds and not kinds & {ops.BatchNorm, ops.Add}
    if plain and len(weighted) >= _DEEP and layer is not weighted[-1]:
        reach *= math.sqrt(6) if role == "weight" else 0
    return random.uniform(-reach, reach, shape).astype(np.float32)
