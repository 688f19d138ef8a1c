"""No channel may cost the others their bits."""

import numpy as np
import pytest
import torch

import ftrain
from ftrain import Model
from ftrain.ir import functions, ops
from ftrain.ir.graph import Graph
from ftrain.ir.window import Window
from tests.helpers.torch_twin import Twin

REF = {"backend": "ref"}
X = np.random.RandomState(0).standard_normal((32, 3, 8, 8)).astype(np.float32)
Y = np.arange(32) % 4


def with_odd_channel(kind):
    graph = Graph(X.shape[1:])
    graph.add("conv", ops.Conv(8, Window.square(3)))
    if "norm" in kind:
        graph.add("norm", ops.BatchNorm())
    skip = graph.add("f", ops.Activation(functions.TANH) if "tanh" in kind else ops.Relu())
    graph.add("add", ops.Add(), graph.add("inner", ops.Conv(8, Window())), skip)
    graph.add("pool", ops.AvgPool(Window.square(2, 2)))
    graph.add("fc", ops.Dense(4))
    model = Model("odd", graph)
    model.initialise(0)
    weights = model.weights
    factor = {"plain": 1, "dead": 0, "small": 1e-4, "large": 1e4}[kind.split()[0]]
    weights["conv.weight"][2] *= factor
    weights["conv.bias"][2] *= factor
    if "norm" in kind:
        weights["norm.bias"][2] = 0.5
        weights["norm.running_mean"][:] = weights["conv.bias"]
        weights["norm.running_var"][:] = np.square(weights["conv.weight"]).sum((1, 2, 3))
    elif "tanh" not in kind:
        weights["inner.weight"][2] *= factor
        weights["inner.bias"][2] *= factor
        weights["inner.weight"][:, 2] /= factor
        weights["fc.weight"][:, 18:27] /= factor
    return model


def error_of(model, x):
    wanted = Twin(model.graph, model.weights).eval()(torch.tensor(x)).detach().numpy()
    return (ftrain.predict(model, x, **REF).outputs - wanted).std() / wanted.std()


KINDS = ["large", "small", "large tanh", "large norm", "dead norm", "dead norm tanh"]


@pytest.mark.parametrize("kind", KINDS)
def test_outputs_stay_near_floats(kind):
    assert error_of(with_odd_channel(kind), X) < 0.02


def gradient_error(model, batch_norm):
    """Of the first layer's other channels."""
    twin = Twin(model.graph, model.weights).double().train(batch_norm == "train")
    twin.loss(torch.tensor(X).double(), torch.tensor(Y)).backward()
    options = {"optimizer": "sgd", "lr": 1, "steps": 1, "batch_size": 32, "evaluate": False}
    run = ftrain.train(model, ((X, Y), (X, Y)), batch_norm=batch_norm, **options, **REF)
    others = np.arange(8) != 2
    found = (model.weights["conv.weight"] - run.weights["conv.weight"])[others]
    wanted = twin.named["conv.weight"].grad.numpy()[others]
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("batch_norm", ["train", "frozen"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_other_channels_gradients_are_as_exact_as_without_it(kind, batch_norm):
    plain = with_odd_channel("plain " + kind.partition(" ")[2])
    allowed = 2 * gradient_error(plain, batch_norm) + 0.02
    assert gradient_error(with_odd_channel(kind), batch_norm) < allowed < 0.2


def features(scales, count=400):
    x = np.random.RandomState(1).standard_normal((count, len(scales)))
    return (x * scales).astype(np.float32)[:, :, None, None], (x[:, 1] + x[:, 2] > 0).astype(int)


def test_a_batch_norm_on_the_input_sees_features_of_any_size():
    graph = Graph((6, 1, 1))
    graph.add("norm", ops.BatchNorm())
    graph.add("fc", ops.Dense(2))
    x, y = features([1e4, 1, 1, 1, 1e4, 1])
    run = ftrain.train(graph, (x, y), lr=0.1, epochs=10, std=1, progress=False, **REF)
    assert run.test_accuracy > 0.95


def test_weights_that_undo_the_features_sizes_lose_none_of_them():
    scales = np.array([1e4, 1, 1e-3, 1, 1e2, 1], np.float32)
    model = Model("linear", Graph((6, 1, 1)))
    model.graph.add("fc", ops.Dense(3))
    model.initialise(0)
    model.weights["fc.weight"] /= scales
    assert error_of(model, features(scales, 20)[0]) < 0.01


def test_a_run_whose_offsets_change_resumes_to_the_same_bits(tmp_path):
    model, data = with_odd_channel("dead norm"), ((X, Y), (X, Y))
    options = {"batch_size": 8, "epochs": 3, "lr": 0.01, "progress": False, **REF}
    whole = ftrain.train(model, data, **options)
    first = ftrain.train(model, data, steps=1, out=tmp_path / "run.h5", **options)
    assert first.progress.offsets and first.progress.offsets != whole.progress.offsets
    resumed = ftrain.train(data=data, resume=tmp_path / "run.h5", **options)
    assert resumed.model.weights_sha256 == whole.model.weights_sha256
    assert resumed.model.ranges == whole.model.ranges
