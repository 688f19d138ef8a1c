"""Functions of one value keep the digits that the word width pays for."""

import numpy as np
import pytest

import ftrain
from ftrain import Model
from ftrain.ir import functions, ops
from ftrain.ir.functions import X
from ftrain.ir.graph import Graph
from ftrain.ir.window import Window
from tests.helpers.torch_step import step_error

STEEP = {
    "exp": (("Exp", X), [-10, -1, 0, 1]),
    "reciprocal": (("Div", 1.0, X), [0.5, 1, 1.25, 1.5]),
    "log": (("Log", X), [0.5, 1, 2, 7]),
    "cube": (("Pow", X, 3.0), [-2, 0.5, 1, 1.5]),
}


def error_of(function, x, bits):
    graph = Graph((x.shape[1], 1, 1), "squared")
    graph.add("f", ops.Activation(function))
    wanted, _ = functions.evaluate(function, x)
    found = ftrain.predict(Model("f", graph), x, bits=bits, backend="ref").outputs
    return np.abs(found - wanted).max() / np.abs(wanted).max()


@pytest.mark.parametrize("name", STEEP)
@pytest.mark.parametrize(("bits", "tolerance"), [(12, 2e-3), (16, 2e-4)])
def test_a_steep_function_is_scaled_to_the_inputs_that_occur(name, bits, tolerance):
    function, x = STEEP[name]
    assert error_of(function, np.array([x], np.float32), bits) < tolerance


@pytest.mark.parametrize("function", [functions.TANH, functions.GELU, functions.leaky_relu(0.1)])
def test_four_more_bits_make_a_table_eight_times_as_exact(function):
    x = np.random.RandomState(0).standard_normal((4, 500)).astype(np.float32) * 2
    assert error_of(function, x, 16) < error_of(function, x, 12) / 8


def pooled(function, window):
    graph = Graph((2, 12, 12))
    graph.add("conv", ops.Conv(6, Window.square(3)))
    graph.add("f", ops.Activation(function))
    graph.add("pool", ops.MaxPool(window))
    graph.add("fc", ops.Dense(4))
    return graph


@pytest.mark.parametrize("function", [functions.TANH, functions.SIGMOID, functions.GELU])
@pytest.mark.parametrize("window", [Window.square(2, 2), Window.square(3, 2, 1)])
def test_gradients_through_a_table_and_a_pool_gain_from_wide_words(function, window):
    errors = [step_error(pooled(function, window), 16, seed) for seed in range(5)]
    assert np.median(errors) < 0.015


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("inner", [("Exp", X), ("Log", ("Add", ("Softplus", X), 0.01))])
def test_a_steep_function_trains_as_in_float(inner, bits):
    graph = Graph((5, 1, 1))
    graph.add("first", ops.Dense(16))
    graph.add("f", ops.Activation(inner))
    graph.add("last", ops.Dense(3))
    x = np.random.RandomState(0).standard_normal((64, 5)).astype(np.float32) * 2
    options = {"data": (x, x[:, :3].argmax(1)), "lr": 0.005, "steps": 8, "backend": "ref"}
    exact, found = (ftrain.train(graph, bits=b, progress=False, **options) for b in ("float", bits))
    np.testing.assert_allclose(found.history["loss"], exact.history["loss"], rtol=2.0 ** (6 - bits))
