"""Seeded random dense models, for the tests of deployment."""

import numpy as np

from ftrain import nn
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.models.model import Model
from tests.helpers.networks import FUNCTIONS

KINDS = ("dense", "relu", "table", "scale", "residual", "concat")


def chain(*sizes, weights=None):
    """Dense layers with ReLU between them. `weights` replace the first layer's."""
    graph = Graph((sizes[0], 1, 1))
    for number, size in enumerate(sizes[1:], 1):
        if number > 1:
            graph.add(f"relu{number - 1}", ops.Relu())
        graph.add(f"fc{number}", ops.Dense(size))
    model = Model("chain", graph, {} if weights is None else {"fc1.weight": np.float32(weights)})
    model.initialise(0)
    return model


def random_model(seed, kinds=None):
    """Some weights are zero or a power of two, and biases are of very different sizes."""
    random = np.random.RandomState(seed)
    graph = Graph(((int(random.randint(1, 7)), 1, 1), (2, 1, 2))[seed % 4 == 3], "squared")
    for number, kind in enumerate(kinds or [*random.choice(KINDS, 4), "dense"]):
        name, source = f"{kind}{number}", graph.output
        if kind in ("residual", "concat") and graph.shapes[source][1:] != (1, 1):
            source = graph.add(f"{name}.flatten", ops.Flatten())
        dense = ops.Dense(int(random.randint(1, 7)), bool(random.rand() < 0.8))
        if kind == "residual":
            body = graph.add(f"{name}.fc", ops.Dense(graph.shapes[source][0]))
            graph.add(name, ops.Add(), body, source)
        elif kind == "gated":
            picked = tuple(int(n) for n in random.randint(-1, graph.shapes[source][0], 3))
            x = graph.add(f"{name}.picked", ops.Select(picked))
            graph.add(name, ops.Mul(), x, graph.add(f"{name}.mean", ops.ChannelMean()))
        elif kind == "concat":
            graph.add(name, ops.Concat(), source, graph.add(f"{name}.fc", dense))
        else:
            table = ops.Activation(FUNCTIONS[random.randint(len(FUNCTIONS))])
            known = {"dense": dense, "relu": ops.Relu(), "table": table, "scale": ops.ScaleShift()}
            graph.add(name, known[kind])
    weights = {}
    for name, shape in graph.parameters.items():
        values = random.standard_normal(shape)
        values = np.choose(random.choice([0, 0, 0, 1, 2], shape), [values, 0, np.sign(values) / 2])
        scale = random.choice([0.01, 1, 1, 1, 30]) if name.endswith("bias") else 1
        weights[name] = np.float32(values * scale)
    return Model("random", graph, weights)


def samples(model, count=40):
    shape = (count, *model.graph.input_shape)
    return np.random.RandomState(1).standard_normal(shape).astype(np.float32)


def pima_network():
    """DNN2FPGA's network for the Pima diabetes table."""
    return nn.Sequential(
        *(nn.Linear(8, 8), nn.ReLU()),
        *(nn.Linear(8, 8), nn.ReLU()),
        *(nn.Linear(8, 4), nn.ReLU()),
        nn.Linear(4, 1),
    )
