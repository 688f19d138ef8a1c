"""Quantities are scaled inside, and keep their own unit wherever they come out."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import ftrain
from ftrain import FtrainError, nn
from tests.helpers.onnx_models import Net

ON_REF = {"backend": "ref"}
TRAIN = {"progress": False, "epochs": 25, "lr": 0.1, "momentum": 0.5, **ON_REF}


def samples(offsets=(300,), units=(5,)):
    x = np.random.RandomState(0).standard_normal((200, 3)).astype(np.float32)
    return x, (x[:, : len(units)] - 0.5 * x[:, 2:]) * units + offsets


def linear(outputs=1):
    return nn.Sequential(nn.Linear(3, outputs))


def line(folder):
    """Twice its input, with no loss of its own."""
    net = Net("n", 1)
    net("MatMul", net.x, np.full((1, 1), 2, np.float32))
    return net.save(folder)


@pytest.mark.parametrize(
    ("offsets", "units"), [((300,), (5,)), ((0,), (1e-6,)), ((2e6, -1), (3e5, 0.01))]
)
def test_any_unit_trains_and_comes_back_from_a_file_and_an_export(tmp_path, offsets, units):
    x, y = samples(offsets, units)
    path, export = tmp_path / "run.h5", tmp_path / "run.onnx"
    run = ftrain.train(linear(len(units)), (x, y), out=path, **TRAIN)
    assert ftrain.evaluate(run, (x, y), **ON_REF).r2 > 0.999
    outputs = ftrain.predict(path, x, **ON_REF).outputs
    assert np.abs((outputs - y) / units).max() < 0.02
    ftrain.export(path, export)
    onnx.checker.check_model(export, full_check=True)
    theirs = onnxruntime.InferenceSession(export).run(None, {"input": x})[0]
    assert np.abs((theirs - y) / units).max() < 0.02
    np.testing.assert_array_equal(ftrain.predict(export, x, **ON_REF).outputs, outputs)


def test_a_module_gets_weights_in_the_quantitys_unit():
    x, y = samples()
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(3, 1))
    run = ftrain.train(module, (x, y), epochs=2, progress=False, **ON_REF)
    assert run.model.target_scale
    outputs = run.load_into(module)(torch.tensor(x)).detach().numpy()
    np.testing.assert_allclose(outputs, ftrain.predict(run, x, **ON_REF).outputs, atol=0.05)


def test_a_core_carries_the_unit(tmp_path):
    x, y = samples()
    run = ftrain.train(linear(), (x, y), **TRAIN)
    core = ftrain.deploy(run, tmp_path / "core")
    manifest = json.loads((tmp_path / "core" / "manifest.json").read_text())
    (mean,), (std,) = (manifest["target_scale"][key] for key in ("mean", "std"))
    assert (mean, std) == pytest.approx((y.mean(), y.std()), rel=0.1)
    assert core.decode([[100]]) == 100 * 2.0**core.output_exponent * std + mean


def test_a_trained_model_from_elsewhere_is_not_rescaled(tmp_path):
    x = np.linspace(1, 5, 60, dtype=np.float32)[:, None]
    path = line(tmp_path)
    score = ftrain.evaluate(path, (x, 2 * x), bits="float", **ON_REF)
    assert (score.loss, score.rmse, score.r2, score.accuracy) == (0, 0, 1, None)
    assert (
        ftrain.train(path, (x, 2 * x), steps=1, progress=False, **ON_REF).model.target_scale is None
    )


def test_further_training_keeps_the_scale_unless_the_quantity_is_another():
    x, y = samples()
    run = ftrain.train(linear(), (x, y), **TRAIN)
    assert ftrain.train(run, (x + 1, y + 3), **TRAIN).model.target_scale == run.model.target_scale
    other = ftrain.train(run, (x, 1000 * y), **TRAIN)
    assert ftrain.evaluate(other, (x, 1000 * y), **ON_REF).r2 > 0.999


def test_a_classifier_needs_a_new_head_for_a_quantity():
    x, y = samples()
    run = ftrain.train(linear(2), (x, np.where(y > 300, "high", "low")), **TRAIN)
    with pytest.raises(FtrainError, match="classes=1 gives it a new last layer"):
        ftrain.train(run, (x, y), **TRAIN)
    assert (
        ftrain.evaluate(ftrain.train(run, (x, y), classes=1, **TRAIN), (x, y), **ON_REF).r2 > 0.99
    )


def test_whole_numbers_under_squared_error_are_one_quantity():
    x, y = samples((7,), (1,))
    run = ftrain.train("mlp", (x, y.round().astype(int)), loss="squared", steps=1, **TRAIN)
    assert (run.model.graph.output_count, run.model.classes) == (1, ())
