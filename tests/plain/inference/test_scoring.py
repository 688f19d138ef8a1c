"""The figures, against scikit-learn."""

import json
import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

import ftrain
from ftrain import Model
from ftrain.cli import main
from ftrain.ir import ops
from ftrain.ir.graph import Graph

FLOAT = {"backend": "ref", "bits": "float"}


def echo(size, loss):
    """A model whose outputs are its inputs."""
    graph = Graph((size, 1, 1), loss)
    graph.add("fc", ops.Dense(size, bias=False))
    return Model("echo", graph, {"fc.weight": np.eye(size, dtype=np.float32)})


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_classes():
    random = np.random.RandomState(0)
    y = random.choice(3, 300, p=[0.7, 0.2, 0.1])
    x = random.standard_normal((300, 5)).astype(np.float32) + np.eye(5, dtype=np.float32)[y]
    x[:, 4] = -9  # class 3 is only ever predicted, and class 4 not even that
    score, said = ftrain.evaluate(echo(5, "softmax"), (x, y), **FLOAT), x.argmax(axis=1)
    assert score.accuracy == pytest.approx(metrics.accuracy_score(y, said))
    assert score.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(y, said))
    assert score.macro_f1 == pytest.approx(metrics.f1_score(y, said, average="macro"))
    assert score.held_out is None


def test_quantities():
    y = np.random.RandomState(0).standard_normal((100, 2)).astype(np.float32) * [1, 30]
    x = y + np.random.RandomState(1).standard_normal((100, 2))
    score = ftrain.evaluate(echo(2, "squared"), (x, y), **FLOAT)
    assert score.rmse**2 == pytest.approx(metrics.mean_squared_error(y, x))
    assert score.mae == pytest.approx(metrics.mean_absolute_error(y, x))
    assert score.r2 == pytest.approx(metrics.r2_score(y, x))


def test_several_labels():
    random = np.random.RandomState(0)
    y = (random.uniform(size=(200, 3)) < [0.5, 0.3, 0.1]).astype(int)
    x = (2 * y - 1 + random.standard_normal(y.shape)).astype(np.float32)
    score, said = ftrain.evaluate(echo(3, "sigmoid"), (x, y), **FLOAT), x > 0
    assert score.accuracy == pytest.approx(metrics.accuracy_score(y, said))
    assert score.macro_f1 == pytest.approx(metrics.f1_score(y, said, average="macro"))
    balanced = np.mean(
        [metrics.balanced_accuracy_score(*pair) for pair in zip(y.T, said.T, strict=True)]
    )
    assert score.balanced_accuracy == pytest.approx(balanced)


def test_several_labels_train_and_predict_with_no_options(tmp_path, capsys):
    x = np.random.RandomState(0).choice([-1, 1], (200, 3)) * np.linspace(1, 2, 200)[:, None]
    path = tmp_path / "run.h5"
    run = ftrain.train("mlp", (x, (x > 0).astype(int)), epochs=20, out=path, backend="ref")
    assert (run.model.graph.loss, run.test_accuracy) == ("sigmoid", 1)
    np.save(tmp_path / "x.npy", [[1.5, -1.5, 1.5], [-1.5, -1.5, -1.5]])
    assert main(["predict", str(path), str(tmp_path / "x.npy"), "--backend=ref", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)["predictions"]
    names = list(found[0]["probabilities"])
    assert [sample["labels"] for sample in found] == [names[::2], []]


def test_a_missed_rare_class_does_not_pass_as_accurate(tmp_path, capsys):
    y = (np.arange(1100) < 22).astype(int)
    x = np.tile(np.float32([1, 0]), (1100, 1))
    x[0] = 0, 1
    np.savez(tmp_path / "rare.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    ftrain.export(echo(2, "softmax"), tmp_path / "echo.onnx")
    given = [str(tmp_path / "echo.onnx"), "--data", str(tmp_path / "rare.npz"), "--backend=ref"]
    for command in (["eval"], ["train", "--lr=0", "--steps=1", "-o", str(tmp_path / "run.h5")]):
        assert main([*command, *given]) == 0
        text = capsys.readouterr().out
        assert "98.09%, balanced accuracy 52.27%" in text
        assert "Only 1 of the 22 samples of class '1' were found" in text


def test_memory_does_not_grow_with_samples_times_classes():
    graph = Graph((1, 1, 1))
    graph.add("fc", ops.Dense(3000))
    model = Model("wide", graph)
    model.initialise(0)
    data = (np.linspace(0, 1, 3000)[:, None], np.arange(3000))
    tracemalloc.start()
    score = ftrain.evaluate(model, data, **FLOAT)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score.samples == 3000
    assert peak < 3000 * 3000 * 8 / 3
