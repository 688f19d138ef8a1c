"""Batch norm and dropout in whole steps, against plain PyTorch."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import ftrain
from ftrain import zoo
from ftrain.backends.ref import RefBackend
from ftrain.controllers.data import Minibatch
from ftrain.ir import ops, specs
from ftrain.ir.graph import Graph
from ftrain.ir.lowering import lower_inference, lower_training
from ftrain.numbers import Format
from tests.helpers.networks import assert_same_run, random_graph, train_briefly

REF = {"backend": "ref", "progress": False}


def network():
    torch.manual_seed(0)
    module = nn.Sequential(
        *(nn.Conv2d(2, 6, 3), nn.BatchNorm2d(6, eps=1e-3, momentum=0.3), nn.ReLU()),
        *(nn.Conv2d(6, 4, 3, bias=False), nn.BatchNorm2d(4, momentum=None), nn.Flatten()),
        *(nn.Linear(36, 8), nn.BatchNorm1d(8, affine=False), nn.Tanh(), nn.Linear(8, 3)),
    )
    for norm in (module[1], module[4]):
        norm.weight.data.uniform_(0.5, 2), norm.bias.data.normal_()
        norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2)
    return module


def samples(count=32):
    x = np.random.RandomState(0).standard_normal((count, 2, 7, 7)).astype(np.float32) + 1
    return x, np.arange(count) % 3


def one_step(module, bits, **options):
    x, y = samples()
    options |= {"optimizer": "sgd", "lr": 0.5, "steps": 1, "batch_size": len(x), "bits": bits}
    return ftrain.train(module, ((x, y), (x + 1, y)), **options, **REF)


def stepped_by_pytorch(module):
    x, y = map(torch.tensor, samples())
    nn.functional.cross_entropy(module(x), y).backward()
    torch.optim.SGD(module.parameters(), 0.5).step()
    return module.state_dict()


def assert_same_step(run, before, after, tolerance):
    scale = max(float((after[name] - before[name]).norm()) for name in run.weights) / 100
    for name, found in run.weights.items():
        change = (after[name] - before[name]).numpy()
        error = np.linalg.norm(found - before[name].numpy() - change)
        assert error <= tolerance * max(np.linalg.norm(change), scale), name


@pytest.mark.parametrize(("bits", "tolerance"), [("float", 1e-4), (16, 0.01)])
def test_a_step_is_pytorchs_with_its_running_statistics(bits, tolerance):
    module = network()
    after = stepped_by_pytorch(copy.deepcopy(module))
    run = one_step(module, bits)
    assert {"1.running_mean", "4.running_var", "7.running_var"} <= run.weights.keys()
    assert_same_step(run, module.state_dict(), after, tolerance)


@pytest.mark.parametrize(("bits", "tolerance"), [("float", 1e-4), (16, 0.01)])
def test_frozen_statistics_are_those_of_pytorchs_eval_mode(bits, tolerance):
    module = network()
    after = stepped_by_pytorch(copy.deepcopy(module).eval())
    run = one_step(module, bits, batch_norm="frozen")
    assert_same_step(run, module.state_dict(), after, tolerance)
    np.testing.assert_array_equal(run.weights["1.running_var"], module[1].running_var)


def test_a_frozen_layer_keeps_its_statistics_and_the_others_move():
    module = network()
    run = one_step(module, 12, freeze=["1"])
    np.testing.assert_array_equal(run.weights["1.running_mean"], module[1].running_mean)
    assert not np.array_equal(run.weights["4.running_mean"], module[4].running_mean)


def test_inference_follows_the_running_statistics_after_a_single_step():
    module, (x, _) = network(), samples()
    run = one_step(module, 12)
    run.load_into(module)
    wanted = module.eval()(torch.tensor(x)).detach().numpy()
    found = ftrain.predict(run, x, backend="ref")
    assert found.saturations == 0
    assert np.abs(found.outputs - wanted).max() < 0.02 * wanted.std()


def test_inference_folds_each_batch_norm_into_its_convolution():
    graph = zoo.build("resnet8")
    weighted = [layer for layer in graph.layers if isinstance(layer.op, ops.Conv | ops.Dense)]
    program = lower_inference(graph, Format(), 1).program
    assert sum(isinstance(spec, specs.Conv) for spec in program.specs) == len(weighted)
    assert not program.barriers


def test_a_last_minibatch_of_one_sample_leaves_the_statistics_of_features():
    module, (x, y) = network(), samples(33)
    options = {"batch_size": 32, "epochs": 1, **REF}
    whole, first = (ftrain.train(module, ((x, y), (x, y)), steps=n, **options) for n in (2, 1))
    np.testing.assert_array_equal(whole.weights["7.running_var"], first.weights["7.running_var"])
    assert not np.array_equal(whole.weights["1.running_var"], first.weights["1.running_var"])


@pytest.mark.parametrize(("devices", "parallel"), [(3, "data"), (2, "pipeline"), (4, "pipeline")])
def test_several_devices_give_the_bits_of_one(devices, parallel):
    graph = random_graph(devices, kinds=["norm", "relu", "dropout", "residual", "norm"])
    several = train_briefly(graph, backend="ref", devices=devices, parallel=parallel)
    assert_same_run(several, train_briefly(graph, backend="ref"))


def masks(op, step, count=400):
    graph = Graph((5, 4, 4))
    graph.add("drop", op)
    graph.add("fc", ops.Dense(2))
    backend, lowered = RefBackend(), lower_training(graph, Format(), count)
    backend.allocate(lowered.program)
    batch = Minibatch(np.zeros((count, 5, 4, 4)), 0, np.zeros((count, 2)), (7, step))
    exponent = batch.place(backend, lowered)["drop:mask"]
    return backend._memory["drop:mask"] * 2.0**exponent


def test_dropout_drops_its_share_anew_at_each_step_and_keeps_the_mean():
    first, second = (masks(ops.Dropout(0.3), step) for step in range(2))
    assert (first == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.015)
    assert ((first == 0) & (second == 0)).mean() == pytest.approx(0.09, abs=0.01)
    np.testing.assert_array_equal(first[:9], masks(ops.Dropout(0.3), 0, count=9))


def test_dropout_by_channel_drops_whole_channels():
    mask = masks(ops.Dropout(0.5, by_channel=True), 0)
    assert (mask.min(axis=(2, 3)) == mask.max(axis=(2, 3))).all()
    assert (mask == 0).mean() == pytest.approx(0.5, abs=0.04)
