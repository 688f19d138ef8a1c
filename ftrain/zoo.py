"""Ready-made networks. Each sizes itself to the data."""

import math
from collections.abc import Callable
from typing import NamedTuple

from ftrain.ir import functions, ops, padding
from ftrain.ir.graph import Graph
from ftrain.ir.window import Shape, Window

_TANH = ops.Activation(functions.TANH, "tanh")
_HALVE = Window.square(2, stride=2)


def lenet5(graph: Graph, outputs: int) -> None:
    """F-CNN's LeNet-5: conv 20 and 50, dense 500, with max-pools and tanh."""
    for stage, channels in enumerate((20, 50), 1):
        graph.add(f"conv{stage}", ops.Conv(channels, Window.square(5)))
        graph.add(f"pool{stage}", ops.MaxPool(_HALVE))
        graph.add(f"tanh{stage}", _TANH)
    graph.add("fc1", ops.Dense(500))
    graph.add("tanh3", _TANH)
    graph.add("fc2", ops.Dense(outputs))


def lenet5_classic(graph: Graph, outputs: int) -> None:
    """LeCun's sizes: conv 6 and 16, dense 120 and 84, with average pools and tanh."""
    border = 2 if min(graph.input_shape[1:]) < 32 else 0
    for stage, conv in enumerate(
        (ops.Conv(6, Window.square(5, padding=border)), ops.Conv(16, Window.square(5))), 1
    ):
        graph.add(f"conv{stage}", conv)
        graph.add(f"tanh{stage}", _TANH)
        graph.add(f"pool{stage}", ops.AvgPool(_HALVE))
    for stage, features in enumerate((120, 84), 1):
        graph.add(f"fc{stage}", ops.Dense(features))
        graph.add(f"tanh{stage + 2}", _TANH)
    graph.add("fc3", ops.Dense(outputs))


def mlp(graph: Graph, outputs: int) -> None:
    """Dense 256 and 128, with ReLU."""
    for stage, features in enumerate((256, 128), 1):
        graph.add(f"fc{stage}", ops.Dense(features))
        graph.add(f"relu{stage}", ops.Relu())
    graph.add("fc3", ops.Dense(outputs))


def vgg(graph: Graph, outputs: int) -> None:
    """A small VGG: two 3x3 convolutions and a max-pool at 32, 64 and 128 channels; dense 256."""
    _convolution_pairs(graph, (32, 64, 128))
    graph.add("fc1", ops.Dense(256))
    graph.add("relu4", ops.Relu())
    graph.add("fc2", ops.Dense(outputs))


def cnn1x(graph: Graph, outputs: int) -> None:
    """The 1X network of FPGA training papers: pairs of 16, 32 and 64 channels; one dense layer."""
    _convolution_pairs(graph, (16, 32, 64))
    graph.add("fc", ops.Dense(outputs))


def _convolution_pairs(graph: Graph, widths: tuple[int, ...]) -> None:
    for stage, channels in enumerate(widths, 1):
        for index in (1, 2):
            graph.add(f"conv{stage}_{index}", ops.Conv(channels, Window.square(3, padding=1)))
            graph.add(f"relu{stage}_{index}", ops.Relu())
        graph.add(f"pool{stage}", ops.MaxPool(_HALVE))


def resnet8(graph: Graph, outputs: int) -> None:
    """MLPerf Tiny's ResNet-8: a residual block of 16, 32 and 64 channels, with batch norm."""
    _resnet(graph, outputs, depth=1, as_mlperf=True)


def resnet20(graph: Graph, outputs: int) -> None:
    """He et al.'s ResNet-20: three blocks each of 16, 32 and 64 channels; projection shortcuts."""
    _resnet(graph, outputs, depth=3, as_mlperf=False)


def _resnet(graph: Graph, outputs: int, depth: int, as_mlperf: bool) -> None:
    """MLPerf's convolutions have biases, and its shortcuts have no batch norm."""

    def normalised_conv(prefix: str, index: int, channels: int, stride: int = 1) -> str:
        window = Window.square(3, stride, padding=1)
        graph.add(f"{prefix}conv{index}", ops.Conv(channels, window, bias=as_mlperf))
        return graph.add(f"{prefix}bn{index}", ops.BatchNorm())

    normalised_conv("", 1, 16)
    skip = graph.add("relu1", ops.Relu())
    for index in range(3 * depth):
        block, channels = f"block{index + 1}.", 16 << index // depth
        stride = channels // graph.shapes[skip][0]
        normalised_conv(block, 1, channels, stride)
        graph.add(f"{block}relu1", ops.Relu())
        body = normalised_conv(block, 2, channels)
        if stride > 1:
            projection = ops.Conv(channels, Window.square(1, stride), bias=as_mlperf)
            skip = graph.add(f"{block}skip", projection, skip)
            if not as_mlperf:
                skip = graph.add(f"{block}skip_bn", ops.BatchNorm())
        graph.add(f"{block}add", ops.Add(), body, skip)
        skip = graph.add(f"{block}relu2", ops.Relu())
    graph.add("pool", ops.AvgPool(Window(graph.shapes[skip][1:])))
    graph.add("fc", ops.Dense(outputs))


def ds_cnn(graph: Graph, outputs: int) -> None:
    """MLPerf Tiny's keyword spotter: four depthwise-separable convolutions of 64 channels."""
    first = padding.same(Window((10, 4), (2, 2)), graph.input_shape[1:])
    _normalised(graph, "", "conv", ops.Conv(64, first))
    graph.add("dropout1", ops.Dropout(0.2))
    for block in range(1, 5):
        depthwise = ops.Conv(64, Window.square(3, padding=1), groups=64)
        _normalised(graph, f"block{block}.depthwise.", "conv", depthwise)
        _normalised(graph, f"block{block}.pointwise.", "conv", ops.Conv(64, Window()))
    last = graph.add("dropout2", ops.Dropout(0.4))
    graph.add("pool", ops.AvgPool(Window(graph.shapes[last][1:])))
    graph.add("fc", ops.Dense(outputs))


def _normalised(graph: Graph, prefix: str, name: str, op: ops.Op) -> str:
    """A layer, a batch norm and a ReLU."""
    graph.add(prefix + name, op)
    graph.add(f"{prefix}bn", ops.BatchNorm())
    return graph.add(f"{prefix}relu", ops.Relu())


def lstm(graph: Graph, outputs: int, each_step: bool = False) -> None:
    """An LSTM of 128 cells, and a dense layer on its last state, or on each.

    It reads an image row by row, and a vector value by value.
    """
    channels, rows, columns = graph.input_shape
    if rows > 1:
        graph.add("by_row", ops.Transpose((0, 2, 1)))
        graph.add("series", ops.Reshape((channels * columns, 1, rows)))
    elif columns == 1:
        graph.add("series", ops.Reshape((1, 1, channels)))
    steps = graph.shapes[graph.add("lstm", ops.Recurrent("lstm", 128))][2]
    if each_step:
        graph.add("fc", ops.Conv(outputs, Window()))
    else:
        graph.add("last", ops.Select(columns=(steps - 1,)))
        graph.add("fc", ops.Dense(outputs))


def unet(graph: Graph, outputs: int) -> None:
    """A small U-Net, with `outputs` channels at each pixel: 8, 16 and 32 channels, and back."""

    def block(prefix: str, channels: int) -> str:
        window = _window(graph.shapes[graph.output], kernel=3, stride=1)
        return _normalised(graph, prefix, "conv", ops.Conv(channels, window, bias=False))

    skips = []
    for stage, channels in enumerate((8, 16, 32), 1):
        skips.append(block(f"down{stage}.", channels))
        graph.add(f"down{stage}.pool", ops.MaxPool(_window(graph.shapes[skips[-1]], 2, 2)))
    block("bottom.", 32)
    for stage, channels in enumerate((16, 8, 8), 1):
        skip = skips.pop()
        doubling = ops.ConvTranspose(channels, _window(graph.shapes[skip], 2, 2))
        graph.add(f"up{stage}.concat", ops.Concat(), graph.add(f"up{stage}.double", doubling), skip)
        block(f"up{stage}.", channels)
    graph.add("head", ops.Conv(outputs, Window()))


def _window(shape: Shape, kernel: int, stride: int) -> Window:
    """With "same" padding, and along only the axes that have more than one value."""
    (rows, down), (columns, across) = ((kernel, stride) if n > 1 else (1, 1) for n in shape[1:])
    return padding.same(Window((rows, columns), (down, across)), shape[1:])


def autoencoder(graph: Graph, outputs: int) -> None:
    """Gives its input back through a narrow code, so `outputs` is not used."""
    if graph.input_shape[1:] == (1, 1):
        _dense_autoencoder(graph)
    else:
        _convolutional_autoencoder(graph)


def _dense_autoencoder(graph: Graph) -> None:
    """MLPerf Tiny's sizes: four layers of 128 on either side of a code of 8."""
    for side, name, features in (
        ("encoder", "code", _code_size(graph, 8)),
        ("decoder", "fc", graph.input_shape[0]),
    ):
        for index in range(1, 5):
            _normalised(graph, f"{side}{index}.", "fc", ops.Dense(128))
        graph.add(name, ops.Dense(features))


def _convolutional_autoencoder(graph: Graph) -> None:
    """Halves the image until no side is above 8, to a code of 32, and doubles it back."""
    shapes = [graph.input_shape]
    while len(shapes) == 1 or max(shapes[-1][1:]) > 8:
        halving = ops.Conv(min(8 << len(shapes), 64), _window(shapes[-1], 4, 2))
        graph.add(f"encoder{len(shapes)}", halving)
        shapes.append(graph.shapes[graph.add(f"encoder{len(shapes)}_relu", ops.Relu())])
    graph.add("code", ops.Dense(_code_size(graph, 32)))
    graph.add("fc", ops.Dense(math.prod(shapes[-1])))
    graph.add("unflatten", ops.Reshape(shapes.pop()))
    for stage, shape in enumerate(reversed(shapes), 1):
        graph.add(f"decoder{stage}_relu", ops.Relu())
        graph.add(f"decoder{stage}", ops.ConvTranspose(shape[0], _window(shape, 4, 2)))


def _code_size(graph: Graph, most: int) -> int:
    """A code as wide as the input could copy anything, anomalies too."""
    return max(min(most, math.prod(graph.input_shape) // 2), 1)


class Entry(NamedTuple):
    build: Callable[[Graph, int], None]  # adds the layers to an empty graph
    input_shape: Shape  # where no data is given
    prefers: str = "image"  # of the forms that the data may have; or "series", or "any"


ZOO = {
    "lenet5": Entry(lenet5, (1, 28, 28)),
    "lenet5-classic": Entry(lenet5_classic, (1, 28, 28)),
    "mlp": Entry(mlp, (1, 28, 28), prefers="any"),
    "vgg": Entry(vgg, (3, 32, 32)),
    "cnn1x": Entry(cnn1x, (3, 32, 32)),
    "resnet8": Entry(resnet8, (3, 32, 32)),
    "resnet20": Entry(resnet20, (3, 32, 32)),
    "ds-cnn": Entry(ds_cnn, (1, 49, 10)),
    "lstm": Entry(lstm, (24, 1, 32), prefers="series"),
    "unet": Entry(unet, (3, 72, 96)),
    "autoencoder": Entry(autoencoder, (640, 1, 1), prefers="any"),
}


def build(
    name: str,
    input_shape: Shape | None = None,
    outputs: int = 10,
    loss: str = "softmax",
    each_step: bool = False,
) -> Graph:
    """With `each_step`, `lstm` gives its outputs at each time step."""
    graph = Graph(input_shape or ZOO[name].input_shape, loss)
    if each_step and name == "lstm":
        lstm(graph, outputs, each_step)
    else:
        ZOO[name].build(graph, outputs)
    return graph
