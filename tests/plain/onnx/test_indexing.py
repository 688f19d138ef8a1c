"""Nodes that move, repeat or join values, against onnxruntime."""

import numpy as np
import pytest

import ftrain
from tests.helpers.onnx_models import Net, assert_computes, assert_round_trip

RING, TO_NHWC = [0, 0, 1, 2, 0, 0, 2, 1], {"perm": (0, 2, 3, 1)}


def shuffle(net, x):
    groups = net("Transpose", net("Reshape", x, [-1, 2, 2, 4, 6]), perm=(0, 2, 1, 3, 4))
    return net("Reshape", groups, [-1, 4, 4, 6])


def resize(scales=(), sizes=(), **settings):
    given = [np.array([1, 1, *scales], float)] if scales else ["", [3, 4, *sizes]]
    return lambda net, x: net("Resize", x, "", *given, **settings)


# Each takes samples of (4, 4, 6).
CASES = {
    "transposed": lambda net, x: net("Transpose", x, perm=(0, 3, 1, 2)),
    "reshaped": lambda net, x: net("Reshape", x, [-1, 2, 8, 6]),
    "shuffled": shuffle,
    "sliced": lambda net, x: net("Slice", x, [1, -1], [9, -9], [1, 3], [2, -2]),
    "gathered": lambda net, x: net("Gather", x, [3, 0, 0, -2], axis=1),
    "tiled": lambda net, x: net("Tile", x, [1, 2, 1, 2]),
    "pixel shuffle": lambda net, x: net("DepthToSpace", x, blocksize=2, mode="CRD"),
    "depth to space": lambda net, x: net("DepthToSpace", x, blocksize=2),
    "space to depth": lambda net, x: net("SpaceToDepth", x, blocksize=2),
    **{m: lambda net, x, m=m: net("Pad", x, RING, mode=m) for m in ("reflect", "edge", "wrap")},
    "padded with 2": lambda net, x: net("Pad", x, RING, 2.0),
    "padded channels": lambda net, x: net("Pad", x, [0, 1, -1, 0, 0, 0, 0, 1]),
    "function of zeros": lambda net, x: net("Sigmoid", net("Pad", x, RING)),
    "zeros that win": lambda net, x: net("MaxPool", net("Pad", x, RING), kernel_shape=(2, 2)),
    "joined rows": lambda net, x: net("Concat", x, net("Tanh", x), axis=2),
    "joined columns": lambda net, x: net("Concat", x, shuffle(net, x), axis=3),
    "mean of channels": lambda net, x: net("ReduceMean", x, [1]),
    "most of channels": lambda net, x: net("ReduceMax", x, [1]),
    "sum of rows": lambda net, x: net("ReduceSum", x, [2]),
    "mean of channels and columns": lambda net, x: net("ReduceMean", x, [1, 3]),
    "gated by channel": lambda net, x: net("Mul", net("GlobalMaxPool", x), x),
    "gated by pixel": lambda net, x: net("Mul", x, net("Sigmoid", net("ReduceMean", x, [1]))),
    "outer sum": lambda net, x: net("Sub", net("ReduceMean", x, [2]), net("ReduceMax", x, [3])),
    "product in two orders": lambda net, x: net("Mul", x, shuffle(net, x)),
    "prelu": lambda net, x: net("PRelu", x, net.weight(4, 1, 1)),
    "prelu by column": lambda net, x: net("PRelu", x, net.weight(6)),
    "dilated": lambda net, x: net.conv(x, 4, 2, dilations=(2, 3), pads=(1, 2, 2, 3)),
    "upconvolved": lambda net, x: net(
        "ConvTranspose", x, net.weight(4, 3, 3, 2), net.weight(6), group=2, strides=(2, 3)
    ),
    "upconvolved, same": lambda net, x: net(
        "ConvTranspose", x, net.weight(4, 2, 3, 3), strides=(2, 2), auto_pad="SAME_UPPER"
    ),
    "linear at each pixel": lambda net, x: net(
        "Add", net("MatMul", net("Transpose", x, **TO_NHWC), net.weight(4, 3)), net.weight(3)
    ),
    "linear along the columns": lambda net, x: net("MatMul", x, net.weight(6, 3)),
    "nearest": resize((2, 1.5)),
    "nearest, to a size": resize(sizes=(7, 4), coordinate_transformation_mode="asymmetric"),
    "linear": resize((1.7, 0.6), mode="linear"),
    "corners": resize(sizes=(7, 9), mode="linear", coordinate_transformation_mode="align_corners"),
}


@pytest.mark.parametrize("name", CASES)
def test_it_computes_trains_and_exports_with_or_without_its_file(tmp_path, name):
    net = Net(3, 2, 6, 8, opset=19)
    x = CASES[name](net, net.conv(net.x, 2, 4))
    net.conv(x, _channels(net), 2, 1)
    model, _, _ = assert_round_trip(net.save(tmp_path))
    model.origin = b""
    ftrain.export(model, tmp_path / "own.onnx")
    assert_computes(model, tmp_path / "own.onnx")
    again = ftrain.load_model(tmp_path / "own.onnx")
    assert again.graph.to_json() == model.graph.to_json()


def _channels(net):
    return net.proto().graph.output[0].type.tensor_type.shape.dim[1].dim_value


def test_a_softmax_over_the_last_axis_is_by_pixel(tmp_path):
    net = Net("n", 2, 6, 8)
    net("Softmax", net("Transpose", net.conv(net.x, 2, 3), **TO_NHWC))
    model = ftrain.load_model(net.save(tmp_path))
    assert [type(layer.op).__name__ for layer in model.graph.layers] == ["Conv"]
    assert (model.output_shape, model.output_channels_last) == ((4, 6, 3), True)
