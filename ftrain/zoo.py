"""Ready-made networks. Each sizes itself to the data."""

from collections.abc import Callable
from typing import NamedTuple

from ftrain.ir import functions, ops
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
    padding = 2 if min(graph.input_shape[1:]) < 32 else 0
    for stage, conv in enumerate(
        (ops.Conv(6, Window.square(5, padding=padding)), ops.Conv(16, Window.square(5))), 1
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


class Entry(NamedTuple):
    build: Callable[[Graph, int], None]  # adds the layers to an empty graph
    input_shape: Shape  # where no data is given


ZOO = {
    "lenet5": Entry(lenet5, (1, 28, 28)),
    "lenet5-classic": Entry(lenet5_classic, (1, 28, 28)),
    "mlp": Entry(mlp, (1, 28, 28)),
    "vgg": Entry(vgg, (3, 32, 32)),
    "cnn1x": Entry(cnn1x, (3, 32, 32)),
    "resnet8": Entry(resnet8, (3, 32, 32)),
    "resnet20": Entry(resnet20, (3, 32, 32)),
}


def build(
    name: str, input_shape: Shape | None = None, outputs: int = 10, loss: str = "softmax"
) -> Graph:
    graph = Graph(input_shape or ZOO[name].input_shape, loss)
    ZOO[name].build(graph, outputs)
    return graph
