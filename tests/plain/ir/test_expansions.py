"""Each composite layer, on random shapes, against PyTorch."""

import numpy as np
import pytest

from ftrain.ir import ops, specs
from ftrain.ir.graph import Graph
from ftrain.ir.lowering import count_macs, lower_training
from ftrain.ir.window import Window
from ftrain.numbers import Format
from tests.helpers.networks import COMPOSITE_KINDS, random_graph
from tests.helpers.torch_step import step_error


@pytest.mark.parametrize("kind", COMPOSITE_KINDS)
def test_a_float_step_is_pytorchs(kind):
    for seed in range(6):
        assert step_error(random_graph(seed, kinds=[kind]), "float", seed) < 1e-4


@pytest.mark.parametrize("kind", COMPOSITE_KINDS)
def test_a_step_at_16_bits_is_within_its_quantisation_error(kind):
    errors = [step_error(random_graph(seed, kinds=[kind]), 16, seed) for seed in range(3)]
    assert np.median(errors) < 0.005


def recurrent(cell, steps, features=16):
    graph = Graph((8, 1, steps))
    graph.add("rnn", ops.Recurrent(cell, features))
    graph.add("last", ops.Select(columns=(steps - 1,)))
    graph.add("fc", ops.Dense(3))
    return graph


@pytest.mark.parametrize("cell", ["lstm", "gru", "tanh"])
@pytest.mark.parametrize("pattern", [(1, 4), (3, 5)])
def test_a_pruned_recurrent_layer_steps_as_pytorchs_with_a_mask(cell, pattern):
    graph = recurrent(cell, 4, features=11)
    graph.sparse["rnn"] = pattern
    assert step_error(graph, "float", 0) < 1e-4


def test_pruned_weights_take_no_product():
    graph = recurrent("lstm", 5)
    dense = count_macs(graph)[0]["rnn"]
    graph.sparse["rnn"] = (1, 4)
    assert count_macs(graph)[0]["rnn"] == dense / 4 == (5 * 8 + 4 * 16) * 64 / 4


def test_a_program_grows_in_step_with_the_sequence_and_sums_each_weight_once():
    short, middle, long = (
        lower_training(recurrent("lstm", steps), Format(), 4).program.specs
        for steps in (10, 20, 100)
    )
    assert len(long) - len(short) == 9 * (len(middle) - len(short))
    assert sum(isinstance(spec, specs.ConvWeightGradient) for spec in long) == 3  # biases share one


@pytest.mark.parametrize("window", [Window.square(3, padding=1), Window.square(1, 2)])
def test_the_uses_of_a_shared_convolution_on_one_pixel_stay_apart(window):
    graph = Graph((3, 1, 1))
    graph.add("first", ops.Conv(3, window))
    graph.add("second", ops.Conv(3, window), shares="first")
    assert step_error(graph, "float", 0) < 1e-4
