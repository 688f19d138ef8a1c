"""Autoencoders, and images and series as targets."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn import metrics

import ftrain
from ftrain import FtrainError
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.ir.window import Window

FLOAT = {"backend": "ref", "bits": "float"}
TRAIN = {"progress": False, "epochs": 20, "batch_size": 16, **FLOAT}
ONE_STEP = {"progress": False, "steps": 1, **FLOAT}


def readings(count=200, seed=0):
    """Six sensors in very different units, which follow two causes."""
    mixing = np.random.default_rng(9).normal(size=(2, 6)) * np.logspace(-2, 3, 6)
    return (np.random.default_rng(seed).normal(size=(count, 2)) @ mixing + 50).astype(np.float32)


def images(count=30, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, 8, 10, 3), np.uint8)


def pointwise():
    graph = Graph((3, 8, 10), "squared")
    graph.add("conv", ops.Conv(3, Window.square(1)))
    return graph


def test_the_error_finds_an_anomaly_in_the_smallest_unit(tmp_path):
    pd.DataFrame(readings(), columns=list("abcdef")).to_csv(tmp_path / "normal.csv", index=False)
    ftrain.train("autoencoder", tmp_path / "normal.csv", out=tmp_path / "run.h5", **TRAIN)
    new, is_odd = readings(60, seed=1), np.arange(60) < 10
    new[is_odd, 0] += 5 * new[:, 0].std()
    found = ftrain.predict(tmp_path / "run.h5", new, **FLOAT)
    assert metrics.roc_auc_score(is_odd, found.errors) > 0.95
    assert metrics.r2_score(new[~is_odd], found.outputs[~is_odd]) > 0.9


def test_labels_make_no_difference():
    x = images()
    forms = [x, {"x": x}, (x, x), (x, np.zeros(30, int))]
    runs = [ftrain.train(pointwise(), data, **ONE_STEP) for data in forms]
    assert all(run.model.reconstructs for run in runs)
    assert len({run.model.weights_sha256 for run in runs}) == 1


def test_the_scores_are_scikit_learns_and_the_export_agrees(tmp_path):
    x, new = images(), images(seed=1)
    data = {"x_train": x, "x_test": new}
    run = ftrain.train(pointwise(), data, **ONE_STEP)
    ftrain.export(run, tmp_path / "run.onnx")
    for model in (run, tmp_path / "run.onnx"):
        score, found = ftrain.evaluate(model, data, **FLOAT), ftrain.predict(model, new, **FLOAT)
        truth = np.moveaxis(new, -1, 1) / 255
        pair = truth.reshape(30, -1), found.outputs.reshape(30, -1)
        assert score.rmse == pytest.approx(metrics.mean_squared_error(*pair) ** 0.5)
        assert score.r2 == pytest.approx(metrics.r2_score(*pair, multioutput="variance_weighted"))
        std = np.reshape(run.model.preprocess.std, (-1, 1, 1))
        errors = np.square((found.outputs - truth) / std).mean(axis=(1, 2, 3))
        np.testing.assert_allclose([score.errors, found.errors], [errors] * 2, rtol=1e-5)


@pytest.mark.parametrize("ending", [torch.nn.Identity, torch.nn.Sigmoid])
def test_a_modules_step_on_data_with_classes_is_pytorchs(ending):
    torch.manual_seed(0)
    module = torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(64, 4), torch.nn.Linear(4, 64), ending()
    )
    x = np.random.default_rng(0).random((12, 1, 8, 8), np.float32)
    data = ((x, np.arange(12) % 3), (x / 2, np.arange(12) % 3))
    run = ftrain.train(module, data, optimizer="sgd", lr=2, **ONE_STEP)

    given = torch.tensor(x)
    torch.nn.functional.mse_loss(module(given), given.flatten(1)).backward()
    torch.optim.SGD(module.parameters(), 2).step()
    expected = module(given).detach().numpy()
    np.testing.assert_allclose(ftrain.predict(run, x, **FLOAT).outputs, expected, atol=1e-5)


def test_a_classifier_with_as_many_outputs_as_features_stays_one():
    x = readings(60)
    module = torch.nn.Sequential(torch.nn.Linear(6, 3), torch.nn.Linear(3, 6))
    assert len(ftrain.train(module, (x, np.arange(60) % 6), **ONE_STEP).model.classes) == 6


def test_another_model_needs_labels():
    with pytest.raises(FtrainError, match="y_train"):
        ftrain.train("mlp", {"x": readings()}, **ONE_STEP)


def test_images_as_targets_keep_their_unit_and_their_channels():
    x = images()
    y = 255 - x[..., ::-1]
    run = ftrain.train(pointwise(), (x, y), lr=0.3, optimizer="adam", **{**TRAIN, "epochs": 60})
    outputs = ftrain.predict(run, x, **FLOAT).outputs
    np.testing.assert_allclose(np.moveaxis(outputs, 1, -1), y, atol=5)
    titles = [axes.get_ylabel() for axes in ftrain.plot_predictions(run, (x, y), count=1).axes]
    assert titles == ["Input", "Target", "Prediction"]


def test_a_series_of_quantities_is_exported_in_its_own_order_and_unit(tmp_path):
    x = np.random.default_rng(0).normal(size=(20, 5, 3)).astype(np.float32)
    run = ftrain.train("lstm", (x, x[..., :2] * (1, 100) + (0, 5000)), **ONE_STEP)
    outputs = ftrain.predict(run, x, **FLOAT).outputs
    assert outputs.shape == (20, 5, 2) and outputs[..., 0].max() < 10 < outputs[..., 1].min()
    ftrain.export(run, tmp_path / "run.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "run.onnx")
    prepared = run.model.preprocess.apply(x.swapaxes(1, 2)[:, :, None])[:, :, 0].swapaxes(1, 2)
    (exported,) = session.run(None, {session.get_inputs()[0].name: prepared})
    np.testing.assert_allclose(exported, outputs, rtol=1e-4, atol=1e-4)
    again = ftrain.predict(tmp_path / "run.onnx", x, **FLOAT).outputs
    np.testing.assert_allclose(again, outputs, rtol=1e-6)
