"""Imported graphs against onnxruntime, before and after training."""

import numpy as np
import onnx
import pytest

import ftrain
from ftrain.datasets.layout import DeclaredInput, Layout
from ftrain.ir import ops
from ftrain.onnx import importer, names
from tests.helpers.onnx_models import (
    Net,
    assert_computes,
    assert_round_trip,
    run_onnx,
    samples,
    train,
)

TO_NCHW, TO_NHWC = {"perm": (0, 3, 1, 2)}, {"perm": (0, 2, 3, 1)}


def kinds(model):
    return [type(layer.op).__name__ for layer in model.graph.layers]


def ending_in_dense(net, x, tmp_path):
    features = run_onnx(net.save(tmp_path), np.zeros((1, *net.shape[1:]))).size
    net.head(x, features)
    return net.save(tmp_path)


def test_old_opset_with_listed_weights_and_separate_biases(tmp_path):
    net = Net(1, 2, 8, 8, opset=8)
    x = net("Conv", net.x, net.weight(4, 2, 4, 4), auto_pad="SAME_UPPER")
    x = net("Clip", net("Add", x, net.weight(4, 1, 1)), min=0.0, max=0.7)
    x = net("Pad", x, pads=(0, 0, 1, 0, 0, 0, 0, 1))
    x = net("AveragePool", net("Dropout", x), kernel_shape=(3, 3), strides=(3, 3))
    matrix = net("Reshape", net.weight(4, 3, 3, 5), [36, 5])
    net("Softmax", net("Add", net("MatMul", net("Reshape", x, [1, 36]), matrix), net.weight(1, 5)))
    model, before, after = assert_round_trip(net.save(tmp_path), ending="Softmax")
    assert kinds(model) == ["Conv", "Activation", "Dropout", "AvgPool", "Dense"]
    assert after.node == before.node
    shapes = [[(t.name, list(t.dims)) for t in graph.initializer] for graph in (before, after)]
    assert shapes[0] == shapes[1]
    assert model.graph.layers[2].op == ops.Dropout(0.5)


@pytest.mark.parametrize("opset", [9, 11, 13, 18, 22])
@pytest.mark.parametrize("batch", ["n", 3])
def test_shape_chains_fold_away(tmp_path, opset, batch):
    net = Net(batch, 2, 5, 5, opset=opset)
    x = net.conv(net.x, 2, 4)
    size = net("Gather", net("Shape", x), 0)
    size = net("Unsqueeze", size, axes=[0]) if opset < 13 else net("Unsqueeze", size, [0])
    x = net("Reshape", x, net("Concat", size, [-1], axis=0))
    matrix = net("Transpose", net.weight(3, 36))
    net("LogSoftmax", net("Gemm", x, matrix, net.weight(1), alpha=0.5, beta=2.0))
    model, before, after = assert_round_trip(net.save(tmp_path), ending="LogSoftmax")
    assert kinds(model) == ["Conv", "Dense"]
    assert after.node == before.node


@pytest.mark.parametrize("seed", range(24))
def test_any_window(tmp_path, seed):
    random = np.random.RandomState(seed)
    net = Net("n", 4, *random.randint(6, 10, 2).tolist(), opset=22)
    op = ("Conv", "MaxPool", "AveragePool")[seed % 3]
    kernel = random.randint(2, 5, 2)
    settings = {"kernel_shape": kernel, "strides": [random.randint(1, k + 1) for k in kernel]}
    if seed % 2:
        settings["auto_pad"] = ("SAME_UPPER", "SAME_LOWER", "VALID")[seed // 6 % 3]
    else:
        settings["pads"] = [random.randint(k) for k in (*kernel, *kernel)]
    if op == "Conv":
        groups = int(random.choice([1, 2, 4]))
        x = net(op, net.x, net.weight(8, 4 // groups, *kernel), group=groups, **settings)
    else:
        counted = {"count_include_pad": seed // 6 % 2} if op == "AveragePool" else {}
        x = net(op, net.x, ceil_mode=1 - seed % 2, **counted, **settings)
    assert_round_trip(ending_in_dense(net, x, tmp_path))


@pytest.mark.parametrize("channels", [1, 3])
def test_channels_last(tmp_path, channels):
    net = Net("n", 6, 5, channels)
    x = net("Div", net("Sub", net.x, net.weight(channels)), net.positive(channels))
    if channels == 1:
        x = net("Reshape", x, [-1, 1, 6, 5])
    else:
        x = net("Transpose", net("Pad", x, [0, 1, 0, 0, 0, 0, 0, 0]), **TO_NCHW)
    x = net("Transpose", net("Conv", x, net.weight(4, channels, 2, 2)), **TO_NHWC)
    x = net("Relu", net("Add", x, net.weight(4)))
    x = net("Concat", x, net("Add", net("Mul", x, net.positive(4)), net.weight(4)), axis=-1)
    model, _, _ = assert_round_trip(ending_in_dense(net, x, tmp_path), channels_last=True)
    assert model.graph.input_shape == (channels, 6, 5)
    assert "conv1.bias" in model.weights


def test_input_scaling_is_not_trained(tmp_path):
    net = Net("n", 3, 4, 4)
    net.head(net("Mul", net("Sub", net.x, net.weight(3, 1, 1)), net.positive(1, 3, 1, 1)), 48)
    model, before, after = assert_round_trip(net.save(tmp_path))
    assert kinds(model) == ["InputScaling", "Dense"]
    assert after.initializer[:2] == before.initializer[:2]


@pytest.mark.parametrize(
    ("shape", "as_image", "expected"),
    [((6, 6, 3), None, (3, 6, 6)), ((6, 5), None, (1, 6, 5)), ((32,), (2, 4, 4), (2, 4, 4))],
)
def test_input_shapes(tmp_path, shape, as_image, expected):
    net = Net("n", *shape)
    x = net.conv(net("Reshape", net.x, [-1, *as_image]), 2, 2) if as_image else net("Tanh", net.x)
    model, _, _ = assert_round_trip(ending_in_dense(net, x, tmp_path), len(shape) == 3)
    assert model.graph.input_shape == expected


def test_one_dimension(tmp_path):
    net = Net("n", 2, 12)
    x = net("Conv", net.x, net.weight(4, 2, 3), net.weight(4), pads=(1, 2), strides=(2,))
    x = net("MaxPool", net("Relu", x), kernel_shape=(2,))
    model, _, _ = assert_round_trip(ending_in_dense(net, net("GlobalMaxPool", x), tmp_path))
    assert model.graph.input_shape == (2, 1, 12)


@pytest.mark.parametrize("pool_axis", [2, 3])
def test_a_time_series_as_keras_writes_it(tmp_path, pool_axis):
    net = Net("n", 12, 2)
    x = net("Unsqueeze", net("Pad", net.x, [0, 2, 0, 0, 0, 0]), [1])
    x = net("Squeeze", net("Conv", net("Transpose", x, **TO_NCHW), net.weight(4, 2, 1, 3)), [2])
    x = net("Unsqueeze", net("Relu", net("Add", x, net.weight(1, 4, 1))), [pool_axis])
    step = 1 if pool_axis == 2 else -1
    window = {"kernel_shape": (1, 3)[::step], "strides": (1, 2)[::step], "auto_pad": "SAME_UPPER"}
    x = net("Conv", net("MaxPool", x, **window), net.weight(4, 4, *(1, 2)[::step]))
    x = net("Transpose", net("Squeeze", x, [pool_axis]), perm=(0, 2, 1))
    model, _, _ = assert_round_trip(ending_in_dense(net, x, tmp_path), channels_last=True)
    assert model.graph.input_shape == (2, 1, 12)
    assert model.declared_input == DeclaredInput(Layout((12, 2), True), in_file=True)


BY_CHANNEL = {
    "mean": lambda net, x, axis: net("ReduceMean", x, axes=[3 - axis], keepdims=0),
    "scaling": lambda net, x, axis: net("Sub", x, net.weight(2, *[1] * (2 - axis))),
    "batch norm": lambda net, x, axis: net(
        "BatchNormalization",
        net("Transpose", x, perm=(0, 2, 1)) if axis == 2 else x,
        *(net.positive(2) for _ in range(4)),
    ),
}


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("first", BY_CHANNEL)
def test_a_time_series_without_convolutions(tmp_path, first, axis):
    net = Net("n", *((2, 7) if axis == 1 else (7, 2)))
    path = ending_in_dense(net, BY_CHANNEL[first](net, net.x, axis), tmp_path)
    model, _, _ = assert_round_trip(path, channels_last=axis == 2)
    assert model.graph.input_shape == (2, 1, 7)


def test_batch_norm_and_dropout_keep_their_settings(tmp_path):
    net = Net("n", 4)
    statistics = [net.positive(4) for _ in range(4)]
    x = net("BatchNormalization", net.x, *statistics, epsilon=1e-3, momentum=0.99)
    net.head(net("Dropout", net("Dropout", x, 0.1), 0.0), 4)
    model, before, after = assert_round_trip(net.save(tmp_path))
    assert [layer.op for layer in model.graph.layers[:-1]] == [
        ops.BatchNorm(1e-3, 0.01),
        ops.Dropout(0.1),
    ]
    assert all(a != b for a, b in zip(before.initializer[:4], after.initializer[:4], strict=True))


def test_statistics_for_each_value_are_refused(tmp_path):
    net = Net("n", 2, 3, 3, opset=8)
    net("BatchNormalization", net.x, *(net.positive(2, 3, 3) for _ in range(4)), spatial=0)
    with pytest.raises(ftrain.FtrainError, match="spatial=0"):
        ftrain.load_model(net.save(tmp_path))


def test_arithmetic_in_whole_numbers_is_refused(tmp_path):
    net = Net("n", 4, dtype=np.int64)
    net("Cast", net("Div", net.x, 2), to=onnx.TensorProto.FLOAT)
    with pytest.raises(ftrain.FtrainError, match="whole numbers"):
        ftrain.load_model(net.save(tmp_path))


def test_branches(tmp_path):
    net = Net("n", 2, 6, 6, opset=18)
    x = net("Relu", net.conv(net.x, 2, 4))
    left, right = net.conv(x, 4, 4, pads=(1,) * 4), net.conv(x, 1, 4, 1, group=4)
    x = net("Concat", net("Sum", x, left, right), net("Sub", left, x), axis=1)
    mean = net("ReduceMean", net("Transpose", x, **TO_NHWC), [1, -2], keepdims=0)
    flat = net("Flatten", net("Transpose", right, **TO_NHWC))
    x = net("Concat", mean, flat, net("Squeeze", net("GlobalAveragePool", x), [2, 3]), axis=1)
    x = net("BatchNormalization", x, *(net.weight(80) for _ in range(3)), net.positive(80))
    assert_round_trip(ending_in_dense(net, x, tmp_path))


ACTIVATIONS = {
    **{
        op: lambda net, x, op=op: net(op, x)
        for op in "Selu Elu Celu Gelu HardSigmoid HardSwish Mish Softplus Softsign Tanh".split()
    },
    "leaky": lambda net, x: net("LeakyRelu", x, alpha=0.2),
    "celu": lambda net, x: net("Celu", x, alpha=0.5),
    "prelu": lambda net, x: net("Where", net("Greater", x, 0.0), x, net("Mul", x, 0.3)),
    "relu6": lambda net, x: net("Clip", net("Mul", x, 5.0), 0.0, 6.0),
    "upper": lambda net, x: net("Clip", x, "", 0.2),
    "gelu-tanh": lambda net, x: net("Gelu", x, approximate="tanh"),
    "silu": lambda net, x: net("Mul", x, net("Sigmoid", x)),
    "gelu": lambda net, x: net("Mul", net("Add", net("Erf", net("Div", x, 1.414)), 1.0), x),
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_any_function_of_one_tensor_is_one_table(tmp_path, name):
    net = Net("n", 5, opset=20)
    net.head(ACTIVATIONS[name](net, net.head(net.x, 5, 8)), 8)
    model, _, _ = assert_round_trip(net.save(tmp_path))
    assert kinds(model) == ["Dense", "Activation", "Dense"]


def test_float16_with_batch_norm_as_mul_and_add(tmp_path):
    net = Net(1, 2, 5, 5, dtype=np.float16)
    x = net("Mul", net.conv(net.x, 2, 4), net.positive(1, 4, 1, 1))
    net.head(net("Relu", net("Add", net.weight(1, 4, 1, 1), x)), 36)
    model, before, after = assert_round_trip(net.save(tmp_path), tolerance=5e-3)
    assert kinds(model) == ["Conv", "Normalise", "ScaleShift", "Relu", "Dense"]
    assert after.node == before.node
    assert any("stored statistics" in note for note in model.notes)


def test_a_batch_norm_that_tensorflow_moved_into_a_swish(tmp_path):
    net = Net("n", 2, 5, 5)
    x = net.conv(net.x, 2, 4)
    x = net("Mul", x, net("Mul", net("Sigmoid", x), net.positive(1, 4, 1, 1)))
    net.head(net("Add", x, net.weight(1, 4, 1, 1)), 36)
    model, _, _ = assert_round_trip(net.save(tmp_path))
    assert kinds(model) == ["Conv", "Activation", "Normalise", "ScaleShift", "Dense"]


def test_layers_that_read_one_tensor_share_it(tmp_path):
    net = Net("n", 4)
    matrix, bias = net.weight(4, 4), net.weight(4)
    x = net("Tanh", net("Add", net("MatMul", net.x, matrix), bias))
    x = net("Tanh", net("Gemm", x, matrix, bias))
    net("Gemm", x, matrix, net.weight(4), transB=1)
    model, before, after = assert_round_trip(net.save(tmp_path))
    assert model.graph.parameter_count == 16 + 4 + 8
    assert after.node == before.node


def test_a_run_that_trained_copies_of_a_tensor_exports_them(tmp_path):
    net = Net("n", 4)
    matrix = net.weight(4, 4)
    net("MatMul", net("Tanh", net("MatMul", net.x, matrix)), matrix)
    model, copies = ftrain.load_model(net.save(tmp_path)), importer.convert(net.proto(), False)
    model.graph, model.weights = copies.graph, copies.weights
    trained = train(model).model
    ftrain.export(trained, tmp_path / "out.onnx")
    assert_computes(trained, tmp_path / "out.onnx")
    assert len(onnx.load(tmp_path / "out.onnx").graph.initializer) == 2


def test_last_sigmoid_is_the_loss_or_stays_under_squared_error(tmp_path):
    net = Net("n", 4)
    net("Sigmoid", net("Add", net("MatMul", net.x, net.weight(4, 1)), net.weight(1)))
    path = net.save(tmp_path)
    model, _, _ = assert_round_trip(path, ending="Sigmoid")
    assert (model.graph.loss, list(model.weights)) == ("sigmoid", ["fc1.weight", "fc1.bias"])
    squared = ftrain.load_model(path, loss="squared")
    assert isinstance(squared.graph.layers[-1].op, ops.Activation)
    ftrain.export(squared, tmp_path / "squared.onnx")
    assert_computes(squared, tmp_path / "squared.onnx")
    assert ftrain.load_model(tmp_path / "squared.onnx").graph.to_json() == squared.graph.to_json()


def test_every_refusal_is_listed_at_once(tmp_path):
    net = Net("n", 4, 8, 8)
    x = net("MaxPool", net.x, kernel_shape=(3, 3), dilations=(2, 2), name="dilated")
    x = net("LRN", net("Relu", x, name="fine"), size=3, name="lrn")
    x = net("Div", x, net.conv(x, 4, 4, 1), name="gate")
    x = net("Resize", x, "", [1, 1, 1.5, 1.5], mode="cubic", name="cubic")
    x = net("Softmax", net("Add", x, net.weight(4, 6, 6), name="map"), name="inner")
    net.head(net("Cast", x, to=onnx.TensorProto.INT32, name="round"), 144)
    with pytest.raises(ftrain.FtrainError, match=r"net\.onnx: 7 nodes cannot be trained") as raised:
        ftrain.load_model(net.save(tmp_path))
    listed = [line.split("'")[3] for line in str(raised.value).splitlines()[1:]]
    assert listed == ["dilated", "lrn", "gate", "cubic", "map", "inner", "round"]


def doubled(net, x):
    for _ in range(40):
        x = net("Mul", x, x)


REFUSED = {
    "mixes the samples": lambda net, x: net("Reshape", x, [1, -1]),
    "samples of a batch": lambda net, x: net("Slice", x, [0], [1], [0]),
    "batch first": lambda net, x: net("Transpose", x, perm=(1, 0, 2, 3)),
    "those at one position": lambda net, x: net("Softmax", x, axis=2),
    "cannot pad with -inf": lambda net, x: net("Pad", x, [0, 0, 1, 1] * 2, -np.inf),
    "may hold 33,554,432 values": lambda net, x: net("Tile", x, [1, 1, 10**5, 10**5]),
    "not all finite": lambda net, x: net("Conv", x, np.full((1, 4, 1, 1), np.nan)),
    "256 terms": doubled,
    "a row for each of 2 samples": lambda net, x: net(
        "Gemm", net("Flatten", x), net.weight(64, 3), net.weight(2, 3)
    ),
    "quantised model": lambda net, x: net("DequantizeLinear", net("QuantizeLinear", x, 0.1), 0.1),
    "evaluation mode": lambda net, x: net("Add", x, net("RandomNormalLike", x)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_would_compute_something_else_is_refused(tmp_path, cause):
    net = Net(2, 2, 6, 6)
    REFUSED[cause](net, net.conv(net.x, 2, 4))
    with pytest.raises(ftrain.FtrainError, match=cause):
        ftrain.load_model(net.save(tmp_path))


def test_twelve_bits_stay_close_to_onnxruntime(tmp_path):
    net = Net("n", 2, 6, 6)
    statistics = net.weight(4), net.weight(4), net.weight(4), net.positive(4)
    net.head(net("Selu", net("BatchNormalization", net.conv(net.x, 2, 4), *statistics)), 64)
    run = train(net.save(tmp_path), bits=12)
    ftrain.export(run, tmp_path / "out.onnx")
    x = samples(run.model)
    expected = run_onnx(tmp_path / "out.onnx", x)
    outputs = ftrain.predict(run, x, backend="ref").outputs
    np.testing.assert_allclose(outputs, expected, atol=0.01 * np.abs(expected).max())


@pytest.mark.parametrize(
    ("node", "weight", "name"),
    [
        ("node_conv2d", "layer1.0.conv1.weight", "layer1.0.conv1"),
        ("/layer1/layer1.0/conv1/Conv", "onnx::Conv_196", "layer1.0.conv1"),
        ("/body/block/block.0/block.0.1/Conv", "onnx::Conv_5", "body.block.0.1"),
        ("model/batch_normalization/batchnorm/mul_1", "const:0", "batch_normalization"),
        ("StatefulPartitionedCall/model/dense/MatMul", "w:0", "dense"),
        ('a:b"; */\n#x', None, ""),
        ('a:b";\n#x', None, "a_b_x"),
    ],
)
def test_names(node, weight, name):
    assert names.given_name(node, weight) == name
