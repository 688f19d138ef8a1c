"""A model's leading scale and shift, which the host applies before it rounds."""

import numpy as np
import pytest

import ftrain
from ftrain import nn
from ftrain.nn import functional as F
from tests.helpers.onnx_models import Net, run_ftrain, run_onnx

# Each has what follows the scaling, and the kinds of the layers before the dense one.
STARTS = {
    "alone": (lambda y, x, F: y, ["InputScaling"]),
    "tanh": (lambda y, x, F: F.tanh(y), ["InputScaling", "Activation"]),
    "relu": (lambda y, x, F: F.relu(y), ["InputScaling", "Relu"]),
    "read twice": (lambda y, x, F: y * F.tanh(y), ["InputScaling", "Activation"]),
    "input read too": (lambda y, x, F: y * F.tanh(x), ["Activation"]),
}


class NumPy:
    tanh = np.tanh

    @staticmethod
    def relu(x):
        return np.maximum(x, 0)


@pytest.mark.parametrize("name", STARTS)
def test_a_scaling_in_forward(name):
    start, kinds = STARTS[name]
    first = nn.Activation(lambda x: start((100 - x) / 3, x, F))
    model = ftrain.load_model(nn.Sequential(first, nn.Linear(2, 2, bias=False)), (2,))
    assert [type(layer.op).__name__ for layer in model.graph.layers] == [*kinds, "Dense"]
    model.weights["1.weight"] = np.eye(2, dtype=np.float32)
    x = np.random.RandomState(0).normal(100, 3, (8, 2)).astype(np.float32)
    np.testing.assert_allclose(run_ftrain(model, x), start((100 - x) / 3, x, NumPy), atol=1e-4)


def test_a_small_feature_survives_beside_a_large_one(tmp_path):
    mean, std = np.array([5e4, 0.002]), np.array([1e3, 1e-4])
    net = Net("n", 2)
    net.head(net("Mul", net("Div", net("Sub", net("Neg", net.x), -mean), std), 0.5), 2)
    x = np.random.RandomState(0).normal(mean, std, (32, 2)).astype(np.float32)
    expected = run_onnx(net.save(tmp_path), x)
    outputs = ftrain.predict(net.save(tmp_path), x, backend="ref").outputs
    np.testing.assert_allclose(outputs, expected, atol=0.01)
