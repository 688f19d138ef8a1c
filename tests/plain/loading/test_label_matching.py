"""Classes match by name."""

import numpy as np
import pytest
from PIL import Image

import ftrain
from ftrain import FtrainError, Model
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from tests.helpers.onnx_models import Net, assert_computes

FLOAT = {"backend": "ref", "bits": "float"}
TRAIN = {"progress": False, "lr": 0.1, "epochs": 10, **FLOAT}
UNMOVED = {**TRAIN, "lr": 0, "epochs": 1}


def corners(names, seed=0):
    """Each class lights the feature that its place in "abcd" or "0123" names."""
    y = np.repeat(list(names), 20)
    x = np.random.RandomState(seed).normal(0, 0.1, (len(y), 4)).astype(np.float32)
    x[np.arange(len(y)), ["abcd0123".index(name.lower()) % 4 for name in y]] += 2
    return x, y


def linear(outputs, loss="softmax"):
    graph = Graph((4, 1, 1), loss)
    graph.add("fc", ops.Dense(outputs))
    return graph


@pytest.mark.parametrize(("known", "data"), [("123", "230"), ("012", "abc"), ("abc", "bcd")])
def test_eval_refuses_a_class_that_the_model_lacks(known, data):
    run = ftrain.train(linear(3), corners(known), **UNMOVED)
    with pytest.raises(FtrainError, match=f"has no class '{min(set(data) - set(known))}'"):
        ftrain.evaluate(run, corners(data), **FLOAT)


def test_eval_finds_a_subset_of_the_classes_in_any_case():
    run = ftrain.train(linear(3), corners("abc"), **TRAIN)
    score = ftrain.evaluate(run, corners("CB", seed=1), **FLOAT)
    assert score.confusion.diagonal().tolist() == [0, 20, 20]


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize(("first", "then"), [("012", "123"), ("bcd", "abc")])
def test_further_training_keeps_the_known_outputs_and_adds_new_ones(
    tmp_path, first, then, exported
):
    model = ftrain.train(linear(3), corners(first), **TRAIN)
    x = corners(first, seed=2)[0]
    before = ftrain.predict(model, x, **FLOAT)
    if exported:
        ftrain.export(model, tmp_path / "run.onnx")
        model = tmp_path / "run.onnx"
    grown = ftrain.train(model, corners(then, seed=1), **UNMOVED)
    assert grown.model.classes == (*first, *(set(then) - set(first)))
    after = ftrain.predict(grown, x, **FLOAT)
    np.testing.assert_allclose(after.outputs[:, :3], before.outputs, atol=1e-6)
    assert after.labels == before.labels
    assert ftrain.train(model, corners(then, seed=1), **TRAIN).test_accuracy == 1


def test_one_output_for_two_classes_grows_to_three():
    run = ftrain.train(linear(1, "sigmoid"), corners("ab"), **TRAIN)
    grown = ftrain.train(run, corners("abc"), **UNMOVED)
    before, after = (ftrain.predict(r, corners("ab")[0], **FLOAT).scores for r in (run, grown))
    np.testing.assert_allclose(after[:, 1] / after[:, :2].sum(axis=1), before[:, 1], atol=1e-6)


@pytest.mark.parametrize("head", ["batch norm", "sigmoid"])
def test_a_grown_head_goes_into_the_users_graph(tmp_path, head):
    net = Net("n", 4)
    if head == "sigmoid":
        net("Sigmoid", net("Add", net("MatMul", net.x, net.weight(4, 1)), net.weight(1)))
    else:
        statistics = [net.positive(3) for _ in range(4)]
        net("Softmax", net("BatchNormalization", net.head(net.x, 4), *statistics))
    first = ftrain.train(net.save(tmp_path), corners("abc"[: 2 + (head != "sigmoid")]), **UNMOVED)
    grown = ftrain.train(first, corners("abcd"), **TRAIN)
    ftrain.export(grown, tmp_path / "out.onnx")
    assert_computes(grown.model, tmp_path / "out.onnx", ending="Softmax")
    assert ftrain.load_model(tmp_path / "out.onnx").classes == tuple("abcd")


@pytest.mark.parametrize("names", [["Zebra", "ant", "bee"], ["1", "10", "2"]])
def test_a_model_from_elsewhere_has_its_folders_in_sorted_order(tmp_path, names):
    for number, name in enumerate(names):
        (tmp_path / "data" / name).mkdir(parents=True)
        for index in range(3):
            colour = tuple(200 * (channel == number) + index for channel in range(3))
            Image.new("RGB", (2, 2), colour).save(tmp_path / "data" / name / f"{index}.png")
    graph = Graph((3, 2, 2))
    graph.add("fc", ops.Dense(3, bias=False))
    model = Model("theirs", graph, {"fc.weight": np.eye(3, dtype=np.float32).repeat(4, axis=1)})
    ftrain.export(model, tmp_path / "theirs.onnx")
    score = ftrain.evaluate(tmp_path / "theirs.onnx", tmp_path / "data", **FLOAT)
    assert (score.accuracy, list(score.classes)) == (1, names)


def test_train_prints_the_classes(caplog):
    with caplog.at_level("INFO", "ftrain"):
        ftrain.train(linear(3), corners("abc"), **UNMOVED)
    assert "3 classes: a, b, c." in caplog.text
