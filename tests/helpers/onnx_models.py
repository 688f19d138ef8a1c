"""Small ONNX models, and the check that one survives import, training and export."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

import ftrain
from ftrain.ir.losses import LOSSES
from tests.helpers.networks import random_data

FLOAT = {"backend": "ref", "bits": "float"}


class Net:
    """`net("Conv", net.x, net.weight(4, 3, 3, 3))` adds a node. Arrays become initializers."""

    x = "x"

    def __init__(self, *shape, opset=17, dtype=np.float32):
        self.shape, self.opset, self.dtype = shape, opset, dtype
        self.nodes, self.tensors = [], []
        self.random = np.random.RandomState(0)

    def constant(self, values, name=None):
        values = np.asarray(values)
        values = values.astype(self.dtype if values.dtype.kind == "f" else np.int64)
        self.tensors.append(numpy_helper.from_array(values, name or f"c{len(self.tensors)}"))
        return self.tensors[-1].name

    def weight(self, *shape, name=None):
        return self.constant(self.random.uniform(-0.5, 0.5, shape), name)

    def positive(self, *shape):
        return self.constant(self.random.uniform(0.5, 2, shape))

    def __call__(self, op, *inputs, name=None, **attributes):
        inputs = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        self.nodes.append(helper.make_node(op, inputs, [f"t{len(self.nodes)}"], name, **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x, channels, out, kernel=3, **attributes):
        weight = self.weight(out, channels, kernel, kernel)
        return self("Conv", x, weight, self.weight(out), **attributes)

    def head(self, x, features, out=3):
        return self("Gemm", self("Flatten", x), self.weight(features, out), self.weight(out))

    def proto(self):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        inputs = [helper.make_tensor_value_info("x", kind, self.shape)]
        if self.opset < 9:
            inputs += [
                helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in self.tensors
            ]
        output = helper.make_tensor_value_info(self.nodes[-1].output[0], kind, None)
        model = helper.make_model(
            helper.make_graph(self.nodes, "net", inputs, [output], self.tensors),
            opset_imports=[helper.make_opsetid("", self.opset)],
            ir_version=3 if self.opset < 9 else 10,
        )
        model = onnx.shape_inference.infer_shapes(model)
        if not model.graph.output[0].type.tensor_type.HasField("shape"):
            output = helper.make_tensor_value_info(output.name, kind, ["n", "m"])
            model.graph.output[0].CopyFrom(output)
        return model

    def save(self, folder, **options):
        onnx.save(self.proto(), folder / "net.onnx", **options)
        return folder / "net.onnx"


def run_onnx(path, x, channels_last=False):
    """onnxruntime's outputs for channel-first samples, in batches of the file's own size."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    # Its optimiser would remove a Dropout that is left in training mode.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    (sample,) = session.get_inputs()
    batch = sample.shape[0] if isinstance(sample.shape[0], int) else len(x)
    x = (np.moveaxis(x, 1, -1) if channels_last else x).reshape(-1, batch, *sample.shape[1:])
    x = x.astype(np.float16 if "16" in sample.type else np.float32)
    outputs = np.array([session.run(None, {sample.name: part})[0] for part in x])
    return outputs.reshape(len(x) * batch, -1)


def run_ftrain(model, x):
    return ftrain.predict(model, x, **FLOAT).outputs


def ended(outputs, ending):
    """What a graph's last node makes of the outputs that ftrain gives to its loss."""
    if ending == "Sigmoid":
        return 1 / (1 + np.exp(-outputs))
    scores = LOSSES["softmax"].scores(outputs)
    return {None: outputs, "Softmax": scores, "LogSoftmax": np.log(scores)}[ending]


def samples(model, count=6):
    shape = (count, *model.graph.input_shape)
    return np.random.RandomState(1).standard_normal(shape).astype(np.float32)


def train(model, classes=None, **options):
    graph = ftrain.load_model(model).graph
    data = random_data(graph, 12)
    if classes or graph.output_count == 1:
        names = tuple(map(str, range(max(classes or 0, 2))))
        splits = [type(s)(s.x, np.arange(len(s)) % len(names)) for s in (data.train, data.test)]
        data = type(data)("", *splits, names)
    options = {"steps": 2, "lr": 0.02, "evaluate": False, "progress": False, **FLOAT, **options}
    return ftrain.train(model, data, classes=classes, **options)


def assert_computes(model, path, channels_last=False, ending=None, tolerance=2e-4):
    x = samples(model)
    expected = run_onnx(path, x, channels_last)
    actual = ended(run_ftrain(model, x).reshape(len(x), -1), ending)
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max())


def assert_round_trip(path, channels_last=False, ending=None, tolerance=2e-4):
    """It computes what onnxruntime does, before training and, exported, after it."""
    model = ftrain.load_model(path)
    assert_computes(model, path, channels_last, ending, tolerance)
    run = train(path)
    assert run.model.weights_sha256 != model.weights_sha256
    out = path.with_name("trained.onnx")
    ftrain.export(run, out)
    onnx.checker.check_model(out, full_check=True)
    assert_computes(run.model, out, channels_last, ending)
    before, after = onnx.load(path).graph, onnx.load(out).graph
    assert (after.input[0].name, after.output[0].name) == (
        before.input[0].name,
        before.output[0].name,
    )
    assert all(
        t.data_type in (TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL)
        for t in after.initializer
    )
    return model, before, after
