"""Exported files in onnxruntime."""

import json

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import ftrain
from ftrain.cli import main
from tests.helpers.networks import ALL_KINDS, random_graph
from tests.helpers.onnx_models import Net, assert_computes, samples, train


@pytest.mark.parametrize("seed", range(25))
def test_random_networks_export_and_come_back(tmp_path, seed):
    model, out = train(random_graph(seed, among=ALL_KINDS)).model, tmp_path / "out.onnx"
    ftrain.export(model, out)
    onnx.checker.check_model(out, full_check=True)
    assert_computes(model, out)
    again = ftrain.load_model(out)
    assert_computes(again, out)
    assert (again.graph.loss, again.classes) == (model.graph.loss, model.classes)


def test_the_command_records_the_preprocessing_and_overwrites_nothing(tmp_path, capsys):
    run, out = tmp_path / "run.h5", tmp_path / "out.onnx"
    train(random_graph(0), mean=0.25, std=2.0, out=run)
    assert main(["export", str(run), "-o", str(out), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    stored = {entry.key: json.loads(entry.value) for entry in onnx.load(out).metadata_props}
    assert stored["ftrain.preprocess"] == facts["preprocess"]
    assert stored["ftrain.classes"][:2] == ["0", "1"]
    preprocess = ftrain.load_model(out).preprocess
    assert (preprocess.mean, preprocess.std) == ((0.25,), (2.0,))
    assert main(["export", str(run), "-o", str(out)]) == 2
    assert "--force" in capsys.readouterr().err
    assert main(["export", str(run), "-o", str(out), "--force"]) == 0
    assert "less 0.25; then divided by 2." in capsys.readouterr().out


def test_a_model_without_weights_is_refused(tmp_path):
    with pytest.raises(ftrain.FtrainError, match="train it"):
        ftrain.export("lenet5", tmp_path / "out.onnx")


def batch_norm_last(net, x):
    statistics = (net.positive(3) for _ in range(4))
    net("LogSoftmax", net("BatchNormalization", net.head(x, 36), *statistics))
    return "LogSoftmax"


def mul_and_add_last(net, x):
    net("Add", net("Mul", net.positive(3), net.head(x, 36)), net.weight(3))


def reshaped_matrix(net, x):
    matrix = net("Reshape", net.weight(4, 3, 3, 3), [36, 3])
    net("Add", net("MatMul", net("Reshape", x, [1, 36]), matrix), net.weight(1, 3))


def convolution_last(net, x):
    x = net("Add", net("Conv", x, net.weight(3, 4, 1, 1)), net.weight(3, 1, 1))
    net("Softmax", net("Reshape", net("GlobalAveragePool", net("Tanh", x)), [1, 3]))
    return "Softmax"


def one_output(net, x):
    net("Sigmoid", net("Add", net("MatMul", net("Flatten", x), net.weight(36, 1)), net.weight(1)))
    return "Sigmoid"


@pytest.mark.parametrize("opset", [8, 17])
@pytest.mark.parametrize("classes", [3, 5])
@pytest.mark.parametrize(
    "head", [batch_norm_last, mul_and_add_last, reshaped_matrix, convolution_last, one_output]
)
def test_a_new_head_goes_into_the_users_graph(tmp_path, head, classes, opset):
    net = Net(1, 2, 5, 5, opset=opset)
    ending = head(net, net("Relu", net.conv(net.x, 2, 4, name="mine")))
    train(net.save(tmp_path), classes, out=tmp_path / "run.h5")
    (tmp_path / "net.onnx").unlink()
    out = tmp_path / "out.onnx"
    ftrain.export(tmp_path / "run.h5", out)
    onnx.checker.check_model(out, full_check=True)
    model = ftrain.load_model(tmp_path / "run.h5")
    assert model.graph.output_count == classes
    assert_computes(model, out, ending=ending)
    assert onnx.load(out).graph.node[0] == net.nodes[0]


@pytest.mark.parametrize(("loss", "ending"), [("sigmoid", "Sigmoid"), ("squared", None)])
def test_another_loss_changes_the_last_node(tmp_path, loss, ending):
    net = Net("n", 4)
    net("Log", net("Softmax", net.head(net.x, 4)))
    model = train(net.save(tmp_path), loss=loss).model
    ftrain.export(model, tmp_path / "out.onnx")
    assert_computes(model, tmp_path / "out.onnx", ending=ending)


def imported(folder):
    net = Net("n", 2, 5, 5)
    batch_norm_last(net, net("Tanh", net.conv(net.x, 2, 4)))
    return net.save(folder)


@pytest.mark.parametrize("source", [0, 1, 3, "imported"])
def test_an_export_predicts_the_runs_own_bits(tmp_path, source):
    model = imported(tmp_path) if source == "imported" else random_graph(source)
    run, out = train(model, bits=10), tmp_path / "out.onnx"
    ftrain.export(run, out)
    x = 3 * samples(run.model)
    ours, theirs = (ftrain.predict(m, x, backend="ref") for m in (run, out))
    np.testing.assert_array_equal(theirs.outputs, ours.outputs)
    assert theirs.saturations == ours.saturations


def test_an_edited_export_loses_its_ranges(tmp_path):
    out = tmp_path / "out.onnx"
    ftrain.export(train(imported(tmp_path), bits=12), out)
    assert ftrain.load_model(out).ranges
    proto = onnx.load(out)
    tensor = proto.graph.initializer[0]
    tensor.CopyFrom(numpy_helper.from_array(100 * numpy_helper.to_array(tensor), tensor.name))
    onnx.save(proto, out)
    assert not ftrain.load_model(out).ranges
