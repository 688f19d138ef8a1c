"""A small network and minibatches for the `digits` fixture."""

from ftrain.ir import ops
from ftrain.ir.graph import Graph


def small_network(norm=False):
    graph = Graph((1, 8, 8))
    graph.add("hidden", ops.Dense(12))
    if norm:
        graph.add("norm", ops.BatchNorm())
    graph.add("relu", ops.Relu())
    graph.add("last", ops.Dense(4))
    return graph


def minibatches(digits, size, part="train"):
    x, y = digits[f"x_{part}"], digits[f"y_{part}"]
    return [(x[start : start + size], y[start : start + size]) for start in range(0, len(x), size)]
