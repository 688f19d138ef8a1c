"""Ranges at inference: whose they are, what they clip, and when a width is refused."""

import re

import numpy as np
import pytest
import torch
from torch import nn

import ftrain
from ftrain import FtrainError, Model
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.ir.window import Window
from tests.helpers.networks import ALL_KINDS, random_graph, random_weights


@pytest.mark.parametrize("seed", range(12))
def test_without_stored_ranges_an_answer_depends_on_its_own_sample_alone(seed):
    model = Model("random", random_graph(seed, depth=2 + seed, among=ALL_KINDS))
    model.initialise(seed)
    random, bits = np.random.RandomState(seed), (12, 16)[seed % 2]
    x = random.standard_normal((9, *model.graph.input_shape)).astype(np.float32)
    x[2] *= 1e4
    x[5] *= 1e-3
    together = ftrain.predict(model, x, backend="ref", bits=bits).outputs
    for part in (slice(0, 1), slice(3, 9)):
        alone = ftrain.predict(model, x[part], backend="ref", bits=bits, batch_size=3).outputs
        np.testing.assert_array_equal(alone, together[part])
    exact = ftrain.predict(model, x, backend="ref", bits="float").outputs
    assert np.median(np.abs(together - exact).max(axis=1) / np.abs(exact).max(axis=1)) < 0.02


@pytest.mark.parametrize("glitches", [1, 40])
def test_a_sentinel_is_clipped_and_counted_and_erases_no_other_sample(glitches):
    x = np.random.RandomState(0).standard_normal((500, 6)).astype(np.float32)
    y = (x[:, 0] + x[:, 1] > 0).astype(int)
    x[:glitches, 4] = 9999
    data = ((x[:400], y[:400]), (x[400:], y[400:]))
    run = ftrain.train("mlp", data, steps=100, backend="ref", progress=False)
    assert run.test_accuracy > 0.93
    assert ftrain.predict(run, x[:50], backend="ref").saturations >= glitches


def test_a_width_that_cannot_hold_a_model_is_refused_with_the_layer_and_a_width_that_can():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 3))
    with torch.no_grad():  # the signal rides on a level that the last layer takes off again
        module[0].bias += 2
        module[2].bias += 3000
        module[4].bias -= 3000 * module[4].weight.sum(1)
    x = np.random.RandomState(0).standard_normal((20, 6)).astype(np.float32) * 8
    with pytest.raises(FtrainError, match=r"12 bits cannot hold .* at the layer 4;") as refusal:
        ftrain.predict(module, x, backend="ref")
    bits = int(re.search(r"bits.(\d+) holds it", str(refusal.value))[1])
    wanted = module(torch.tensor(x)).detach().numpy()
    found = ftrain.predict(module, x, backend="ref", bits=bits).outputs
    assert (found - wanted).std() < 0.1 * wanted.std()


def test_a_model_of_images_that_needs_wider_words_gets_them_unless_a_width_is_given():
    def outputs(x, **options):
        return ftrain.predict(model, x, backend="ref", **options).outputs

    graph = Graph((2, 6, 6))
    graph.add("conv", ops.Conv(6, Window.square(3)))
    graph.add("fc", ops.Dense(3))
    model = random_weights(graph, 0)
    x = np.random.RandomState(0).standard_normal((20, 2, 6, 6)).astype(np.float32)
    np.testing.assert_array_equal(outputs(x), outputs(x, bits=12))
    model.weights["fc.weight"] = np.round(model.weights["fc.weight"] * 64) / 64  # words hold them
    model.weights["conv.bias"] += 600
    model.weights["fc.bias"] -= 600 * model.weights["fc.weight"].reshape(3, -1).sum(axis=1)
    with pytest.raises(FtrainError, match="12 bits cannot hold"):
        outputs(x, bits=12)
    found, wanted = outputs(x), outputs(x, bits="float")
    assert (found - wanted).std() < 0.05 * wanted.std()
    np.testing.assert_array_equal(outputs(x[:1]), found[:1])
