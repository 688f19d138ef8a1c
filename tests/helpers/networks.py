"""Seeded random networks and data, for the property tests of every backend."""

import numpy as np

import ftrain
from ftrain.datasets.dataset import Dataset, Split
from ftrain.ir import functions, ops
from ftrain.ir.graph import Graph
from ftrain.ir.window import Window

FUNCTIONS = (
    functions.TANH,
    functions.SIGMOID,
    functions.GELU,
    functions.leaky_relu(0.1),
    functions.selu(),
    functions.clip(0.0, 6.0),
)
KINDS = (
    *("conv", "grouped", "max", "average", "relu", "table", "scale", "residual", "concat"),
    *("norm", "dropout"),
)
# Layers that lowering spells out in several specs.
COMPOSITE_KINDS = (
    *("gate", "select", "split", "prelu", "dilated", "transposed", "nearest", "bilinear"),
    *("transpose", "mean", "shared", "lstm", "gru", "rnn", "pruned"),
)
ALL_KINDS = (*KINDS, *COMPOSITE_KINDS)


def random_window(random, shape, most=4):
    """Kernel, stride and padding differ by axis and by side."""
    kernel = tuple(int(random.randint(1, min(most, size) + 1)) for size in shape[1:])
    if random.rand() < 0.3:
        return Window(kernel, kernel)
    stride = tuple(int(random.choice([1, 1, 2, 3])) for _ in kernel)
    return Window(kernel, stride, tuple(int(random.randint(size)) for size in kernel * 2))


def add_random(graph, kind, random):
    name, source = f"{kind}{len(graph.layers)}", graph.output
    shape = graph.shapes[source]
    window, bias = random_window(random, shape), bool(random.rand() < 0.8)
    if kind == "conv":
        graph.add(name, ops.Conv(int(random.randint(1, 15)), window, 1, bias))
    elif kind == "grouped":
        groups = int(random.choice([g for g in range(1, shape[0] + 1) if shape[0] % g == 0]))
        graph.add(name, ops.Conv(groups * int(random.randint(1, 3)), window, groups, bias))
    elif kind == "max":
        graph.add(name, ops.MaxPool(window))
    elif kind == "average":
        graph.add(name, ops.AvgPool(window, window.padding if bias else (0, 0, 0, 0)))
    elif kind == "relu":
        graph.add(name, ops.Relu())
    elif kind == "table":
        graph.add(name, ops.Activation(FUNCTIONS[random.randint(len(FUNCTIONS))]))
    elif kind == "scale":
        graph.add(name, ops.ScaleShift(bias))
    elif kind == "norm":
        graph.add(name, ops.BatchNorm(1e-5 if bias else 1e-3, 0.25, affine=random.rand() < 0.8))
    elif kind == "dropout":
        graph.add(name, ops.Dropout(float(random.choice([0.1, 0.25, 0.5])), by_channel=not bias))
    elif kind == "residual":
        body = graph.add(f"{name}.conv", ops.Conv(shape[0], Window.square(3, padding=1)))
        graph.add(name, ops.Add(), body, source)
    elif kind in COMPOSITE_KINDS:
        add_composite(graph, kind, name, random)
    else:
        body = graph.add(f"{name}.conv", ops.Conv(int(random.randint(1, 4)), Window()))
        graph.add(name, ops.Concat(), source, body)


def add_composite(graph, kind, name, random):
    source = graph.output
    channels, *size = shape = graph.shapes[source]
    bias, count = bool(random.rand() < 0.8), int(random.randint(2, 7))

    def indices(length, low=0):
        return tuple(int(n) for n in random.randint(low, length, random.randint(1, length + 2)))

    def pair(low, high):
        return tuple(int(n) for n in random.randint(low, high, 2))

    if kind == "gate":
        squeeze = ops.AvgPool(Window(tuple(size))) if bias else ops.Conv(1, Window())
        graph.add(f"{name}.squeeze", squeeze)
        graph.add(name, ops.Mul(), source, graph.add(f"{name}.gate", ops.Activation(FUNCTIONS[1])))
    elif kind == "select":
        strided = tuple(range(random.randint(size[1]), size[1], 2))
        graph.add(
            name, ops.Select((0, *indices(channels, -1)), (0, *indices(size[0], -1)), strided)
        )
    elif kind == "split":
        wide = graph.add(f"{name}.conv", ops.Conv(2 * count, Window()))
        halves = (ops.Select(tuple(range(start, start + count))) for start in (0, count))
        parts = [graph.add(f"{name}.{n}", half, wide) for n, half in enumerate(halves)]
        graph.add(name, ops.Mul() if bias else ops.Concat(axis=2), *parts)
    elif kind == "prelu":
        graph.add(name, ops.PRelu(by_channel=bias))
    elif kind == "dilated":
        window = Window(pair(2, 4), pair(1, 3), (*pair(3, 5), *pair(3, 5)))
        graph.add(name, ops.Conv(count, window, 1, bias, dilation=pair(1, 4)))
    elif kind == "transposed":
        window = Window(pair(3, 5), pair(1, 3), pair(0, 2) * 2)
        groups, extra = (1 if bias else channels), tuple(stride - 1 for stride in window.stride)
        graph.add(name, ops.ConvTranspose(2 * groups, window, groups, bias, extra))
    elif kind == "nearest":
        graph.add(name, ops.Select(None, *(tuple(n // 2 for n in range(2 * own)) for own in size)))
    elif kind == "bilinear":
        graph.add(name, ops.Interpolate(pair(2, 12), align_corners=not bias))
    elif kind == "transpose":
        graph.add(name, ops.Transpose(tuple(int(axis) for axis in random.permutation(3))))
    elif kind == "mean":
        graph.add(name, ops.ChannelMean())
    elif kind == "shared":
        op = ops.Conv(channels, Window.square(3, padding=1), 1, bias)
        graph.add(f"{name}.first", op)
        graph.add(f"{name}.tanh", ops.Activation(FUNCTIONS[0]))
        graph.add(name, op, shares=f"{name}.first")
    elif kind == "pruned":
        graph.add(f"{name}.wide", ops.Conv(int(random.randint(8, 12)), Window()))
        graph.sparse[
            graph.add(name, ops.Conv(count + 2, random_window(random, shape), 1, bias))
        ] = (1, 4) if bias else (2, 3)
    else:
        graph.add(f"{name}.short", ops.Select(columns=tuple(range(min(size[1], 4)))))
        graph.add(f"{name}.series", ops.Reshape((channels * size[0], 1, min(size[1], 4))))
        cell = ("tanh", "relu")[count % 2] if kind == "rnn" else kind
        graph.add(name, ops.Recurrent(cell, count, bias, reverse=bool(random.rand() < 0.3)))
        if random.rand() < 0.4:
            graph.add(f"{name}.last", ops.Select(columns=(graph.shapes[name][2] - 1,)))


def random_weights(graph, seed):
    model = ftrain.Model("random", graph)
    model.initialise(seed)
    return model


def random_graph(seed, depth=4, kinds=None, among=KINDS):
    """A convolution, then `kinds` or `depth` layers of `among`, then a dense layer and a loss."""
    random = np.random.RandomState(seed)
    shape = (int(random.randint(1, 5)), *(int(size) for size in random.randint(6, 13, 2)))
    graph = Graph(shape, ("softmax", "softmax", "sigmoid", "squared")[random.randint(4)])
    chosen = list(random.choice(among, depth) if kinds is None else kinds)
    for kind in ("conv", *chosen):
        add_random(graph, str(kind), random)
    if random.rand() < 0.5:
        graph.add("flatten", ops.Flatten())
        add_random(graph, ("relu", "table", "scale")[random.randint(3)], random)
        for kind in ("norm", "dropout"):
            if kind in chosen and random.rand() < 0.5:
                add_random(graph, kind, random)
    graph.add("fc", ops.Dense(int(random.randint(2, 12))))
    return graph


def random_data(graph, samples, seed=0):
    random = np.random.RandomState(seed)
    classes = graph.output_count

    def split(count):
        x = random.standard_normal((count, *graph.input_shape)).astype(np.float32)
        return Split(x, random.randint(classes, size=count).astype(np.int64))

    return Dataset("", split(samples), split(9), tuple(map(str, range(classes))))


def train_briefly(graph, samples=50, **options):
    """Three steps, the second one short, and a test."""
    options = {"batch_size": 37, "steps": 3, "lr": 0.01, **options}
    return ftrain.train(graph, random_data(graph, samples), progress=False, **options)


def assert_same_run(run, reference):
    for name, weight in reference.weights.items():
        np.testing.assert_array_equal(run.weights[name], weight, err_msg=name)
    np.testing.assert_equal(run.history, reference.history)
    for key in ("replays", "saturations", "test_loss", "weights_sha256"):
        assert run.report[key] == reference.report[key], key
