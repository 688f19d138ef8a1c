"""Exports of runs whose layers are not those that their file gives today."""

import dataclasses

import numpy as np
import onnx
import pytest

import ftrain
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.models import finetuning
from tests.helpers.onnx_models import Net, assert_computes, train


def test_a_run_of_format_1_holds_batch_norm_as_two_layers(tmp_path):
    net = Net("n", 4)
    x = net("Dropout", net.head(net("Mul", net.x, 0.5), 4))
    statistics = [net.positive(3) for _ in range(4)]
    net.head(net("BatchNormalization", x, *statistics), 3)
    today = ftrain.load_model(net.save(tmp_path))
    graph = Graph((4, 1, 1))
    graph.add("table1", ops.Activation(("Mul", "x", 0.5)))
    graph.add("fc1", ops.Dense(3))
    graph.add("norm1.statistics", ops.Normalise())
    graph.add("norm1", ops.ScaleShift())
    graph.add("fc2", ops.Dense(3))
    scale = 1 / np.sqrt(today.weights["norm1.running_var"] + 1e-5)
    weights = today.weights | {
        "norm1.statistics.weight": scale,
        "norm1.statistics.bias": -scale * today.weights["norm1.running_mean"],
    }
    old = dataclasses.replace(today, graph=graph, weights={n: weights[n] for n in graph.parameters})
    model = train(old).model
    assert not np.array_equal(model.weights["norm1.weight"], weights["norm1.weight"])
    ftrain.export(model, tmp_path / "out.onnx")
    assert_computes(model, tmp_path / "out.onnx")


def with_a_fourth_class(net, tmp_path):
    model = dataclasses.replace(ftrain.load_model(net.save(tmp_path)), classes=("a", "b", "c"))
    return finetuning.with_more_classes(model, ("d",))


def test_a_batch_norm_as_mul_and_add_grows_with_the_last_layer(tmp_path):
    net = Net("n", 4)
    net("Add", net("Mul", net.head(net.x, 4), net.positive(3)), net.weight(3))
    model = with_a_fourth_class(net, tmp_path)
    ftrain.export(model, tmp_path / "out.onnx")
    assert_computes(model, tmp_path / "out.onnx")


def test_constants_behind_the_last_layer_cannot_grow(tmp_path):
    net = Net("n", 4)
    net("Div", net.head(net.x, 4), net.positive(3))
    with pytest.raises(ftrain.FtrainError, match="no values for the new classes"):
        ftrain.export(with_a_fourth_class(net, tmp_path), tmp_path / "out.onnx")


def test_an_own_export_comes_back_exactly_unless_it_was_edited(tmp_path):
    model, out = ftrain.load_model("resnet8", (1, 4, 4)), tmp_path / "out.onnx"
    model.initialise(0)
    ftrain.export(model, out)
    assert ftrain.load_model(out).graph.to_json() == model.graph.to_json()
    proto = onnx.load(out)
    next(node for node in proto.graph.node if node.op_type == "Relu").op_type = "Tanh"
    onnx.save(proto, out)
    edited = ftrain.load_model(out)
    assert edited.graph.parameters == model.graph.parameters
    assert_computes(edited, out)
