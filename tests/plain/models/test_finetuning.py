import numpy as np
import pytest

import ftrain
from ftrain import zoo
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.models.finetuning import frozen_parameters, with_more_classes, with_new_head
from ftrain.models.model import Model
from ftrain.options import Recipe

QUICK = {"backend": "ref", "steps": 2, "progress": False}


@pytest.mark.parametrize(
    ("globs", "layers"),
    [
        (["conv1"], {"conv1"}),
        (["block1"], {"block1.conv1", "block1.bn1", "block1.conv2", "block1.bn2"}),
        (["*.skip", "f?"], {"block2.skip", "block3.skip", "fc"}),
    ],
)
def test_globs_name_layers_and_blocks(globs, layers):
    expected = {f"{layer}.{role}" for layer in layers for role in ("weight", "bias")}
    norms = [layer for layer in layers if ".bn" in layer]
    expected |= {f"{layer}.{role}" for layer in norms for role in ops.STATISTICS}
    assert frozen_parameters(zoo.build("resnet8"), Recipe(freeze=globs)) == expected


def test_globs_name_parameters():
    assert frozen_parameters(zoo.build("lenet5"), Recipe(freeze=["fc*.bias"])) == {
        "fc1.bias",
        "fc2.bias",
    }


@pytest.mark.parametrize("glob", ["conv", "pool1", "FC1"])
def test_a_glob_that_matches_nothing_is_an_error(glob):
    with pytest.raises(ftrain.FtrainError, match="those are conv1, conv2, fc1, fc2"):
        frozen_parameters(zoo.build("lenet5"), Recipe(freeze=["conv1", glob]))


def test_a_run_file_with_frozen_layers_and_a_new_head(digits, tmp_path):
    first = ftrain.train("mlp", digits, out=tmp_path / "first.h5", **QUICK)
    three = {**digits, "y_train": digits["y_train"] % 3, "y_test": digits["y_test"] % 3}
    second = ftrain.train(tmp_path / "first.h5", three, classes=3, freeze="fc1", **QUICK)
    np.testing.assert_array_equal(second.weights["fc1.weight"], first.weights["fc1.weight"])
    change = np.abs(second.weights["fc2.weight"] - first.weights["fc2.weight"]).max()
    assert 0 < change < 0.01
    assert second.weights["fc3.weight"].shape == (3, 128)


def test_a_new_head_is_untrained_and_leaves_the_old_model_whole():
    model = ftrain.load_model("mlp")
    model.initialise(0)
    assert model.weights.keys() - with_new_head(model, 10).weights.keys() == {
        "fc3.weight",
        "fc3.bias",
    }
    assert with_new_head(model, 1).graph.loss == "sigmoid"
    assert (model.graph.output_count, len(model.weights)) == (10, 6)


def test_a_model_that_ends_in_a_join_has_no_head():
    graph = Graph((4, 1, 1))
    graph.add("sum", ops.Add(), graph.add("fc", ops.Dense(4)), "input")
    with pytest.raises(ftrain.FtrainError, match="none follows sum"):
        with_new_head(Model("model", graph), 2)


def test_a_new_last_layer_does_not_start_as_the_old_one_did():
    x = np.random.default_rng(0).normal(size=(30, 4))
    data, unmoved = (x, np.arange(30) % 3), {**QUICK, "lr": 0}
    old = ftrain.train("mlp", data, **unmoved)
    new = ftrain.train(old, data, classes=3, **unmoved)
    pair = [run.weights["fc3.weight"].ravel() for run in (old, new)]
    assert abs(np.corrcoef(pair)[0, 1]) < 0.3


def test_a_last_layer_that_shares_weights_keeps_its_classes_when_it_gains_one():
    graph = Graph((3, 1, 1))
    graph.add("first", ops.Dense(3))
    graph.add("last", ops.Dense(3), shares="first")
    model = Model("tied", graph, classes=("a", "b", "c"))
    model.initialise(0)
    grown = with_more_classes(model, ("d",))
    for role in ("weight", "bias"):
        np.testing.assert_array_equal(
            grown.weights[f"last.{role}"][:3], model.weights[f"first.{role}"]
        )
        assert len(grown.weights[f"last.{role}"]) == 4 and len(grown.weights[f"first.{role}"]) == 3
