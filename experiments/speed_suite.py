"""The networks and data of the speed benchmark."""

from collections.abc import Callable

import numpy as np

from ftrain import zoo
from ftrain.ir import functions, ops
from ftrain.ir.graph import Graph
from ftrain.ir.window import Shape, Window

CLASSES = 10
_HALVE = ops.MaxPool(Window.square(2, 2))
_RELU, _TANH = ops.Relu(), ops.Activation(functions.TANH)


def conv(channels: int, kernel: int, stride: int = 1, groups: int = 1) -> list[ops.Op]:
    return [ops.Conv(channels, Window.square(kernel, stride, kernel // 2), groups), _RELU]


def chain(shape: Shape, *layers: ops.Op) -> Graph:
    graph = Graph(shape)
    for number, layer in enumerate((*layers, ops.Dense(CLASSES))):
        graph.add(f"layer{number}", layer)
    return graph


def _mean(side: int) -> ops.Op:
    return ops.AvgPool(Window.square(side), (0, 0, 0, 0))


def _separable(inputs: int, outputs: int, stride: int) -> list[ops.Op]:
    return [*conv(inputs, 3, stride, groups=inputs), *conv(outputs, 1)]


NETWORKS: dict[str, Callable[[], Graph]] = {
    "lenet5": lambda: zoo.build("lenet5", None, CLASSES, "softmax"),
    "vgg": lambda: zoo.build("vgg", None, CLASSES, "softmax"),
    "resnet8": lambda: zoo.build("resnet8", None, CLASSES, "softmax"),
    "1x1": lambda: chain((8, 14, 14), *conv(56, 1), *conv(112, 1), *conv(80, 1), _mean(14)),
    "7x7": lambda: chain((3, 36, 36), *conv(24, 7), _HALVE, *conv(40, 7), _HALVE),
    "strided": lambda: chain((3, 48, 48), *conv(24, 5, 2), *conv(48, 3, 2), *conv(96, 3, 2)),
    "depthwise": lambda: chain(
        (3, 40, 40),
        *conv(24, 3, 2),
        *_separable(24, 48, 1),
        *_separable(48, 96, 2),
        *_separable(96, 96, 1),
        _mean(10),
    ),
    "odd": lambda: chain(
        (5, 27, 23),
        *conv(13, 3),
        ops.MaxPool(Window.square(3, 2)),
        ops.Conv(37, Window.square(3)),
        _TANH,
        *conv(51, 3),
    ),
    "96x96": lambda: chain(
        (3, 96, 96), *conv(16, 3), _HALVE, *conv(32, 3), _HALVE, *conv(64, 3), _HALVE, _mean(12)
    ),
    "mlp": lambda: zoo.build("mlp", None, CLASSES, "softmax"),
    "wide-mlp": lambda: chain((1, 28, 28), ops.Dense(1800), _RELU, ops.Dense(1100), _RELU),
}


def is_convolutional(graph: Graph) -> bool:
    return any(isinstance(layer.op, ops.Conv) for layer in graph.layers)


def random_images(shape: Shape, samples: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    x, y = (
        random.integers(256, size=(samples, *shape), dtype=np.uint8),
        np.arange(samples) % CLASSES,
    )
    return {"x_train": x, "y_train": y, "x_test": x[:64], "y_test": y[:64]}
