"""The networks and data of the speed benchmark."""

from collections.abc import Callable

import numpy as np

from ftrain import zoo
from ftrain.ir import functions, ops
from ftrain.ir.graph import Graph
from ftrain.ir.window import Shape, Window

CLASSES = 10
_PIXEL_CLASSES = 11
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


def _gru() -> Graph:
    return chain((24, 1, 32), ops.Recurrent("gru", 128), ops.Select(columns=(31,)))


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
    "lstm": lambda: zoo.build("lstm", (24, 1, 32), CLASSES),
    "gru": _gru,
    "ds-cnn": lambda: zoo.build("ds-cnn", (1, 32, 24), CLASSES),
    "unet": lambda: zoo.build("unet", (3, 72, 96), _PIXEL_CLASSES),
    "autoencoder": lambda: zoo.build("autoencoder", (640, 1, 1), loss="squared"),
}
# The zoo's kinds of network, for a short run.
SHORT = ("lenet5", "vgg", "resnet8", "lstm", "gru", "ds-cnn", "unet", "autoencoder")


def is_convolutional(graph: Graph) -> bool:
    return any(isinstance(layer.op, ops.Conv) for layer in graph.layers)


def random_images(shape: Shape, samples: int) -> dict[str, np.ndarray]:
    x = np.random.default_rng(0).integers(256, size=(samples, *shape), dtype=np.uint8)
    return _data(x, np.arange(samples) % CLASSES)


def random_data(network: str, samples: int) -> dict[str, np.ndarray]:
    """Images are bytes; series and features are floats."""
    shape, random = NETWORKS[network]().input_shape, np.random.default_rng(1)
    if shape[1] == 1:
        x = random.standard_normal((samples, *(size for size in shape if size > 1)), np.float32)
        return _data(x, None if network == "autoencoder" else np.arange(samples) % CLASSES)
    data = random_images(shape, samples)
    if network == "unet":
        masks = random.integers(_PIXEL_CLASSES, size=(samples, *shape[1:]), dtype=np.uint8)
        return _data(data["x_train"], masks)
    return data


def _data(x: np.ndarray, y: np.ndarray | None) -> dict[str, np.ndarray]:
    labels = {} if y is None else {"y_train": y, "y_test": y[:64]}
    return {"x_train": x, "x_test": x[:64], **labels}
