"""One training step of a graph, against the same step in PyTorch."""

import numpy as np
import pytest
import torch

import ftrain
from ftrain.backends.ref import RefBackend
from ftrain.controllers.data import Minibatch, shuffled_batches
from ftrain.ir.lowering import lower_training
from tests.helpers.networks import random_data, random_weights
from tests.helpers.torch_twin import Twin

SAMPLES = 24


def masks(graph, seed, order):
    """What each dropout layer keeps in the first step, for samples that came in that order."""
    backend, lowered = RefBackend(), lower_training(graph, None, SAMPLES)
    backend.allocate(lowered.program)
    blank = np.zeros((SAMPLES, *graph.input_shape))
    Minibatch(blank, 0, np.zeros((SAMPLES, graph.output_count)), (seed, 0)).place(backend, lowered)
    kept = {mask.name: backend._memory[mask.name][np.argsort(order)] != 0 for mask in lowered.masks}
    return {name.partition(":")[0]: torch.tensor(mask) for name, mask in kept.items()}


def worst_error(gradients, twin):
    wanted = {name: _gradient(parameter) for name, parameter in twin.named.items()}
    floor = max(map(np.linalg.norm, wanted.values())) / 10  # a bias's terms can cancel to nothing
    return max(
        np.linalg.norm(gradients[name].ravel() - exact) / max(np.linalg.norm(exact), floor)
        for name, exact in wanted.items()
    )


def step_error(graph, bits, seed):
    """How far one plain SGD step is from PyTorch's, which here goes its own way throughout."""
    model = random_weights(graph, seed)
    data = random_data(graph, SAMPLES, seed)
    options = {"lr": 1.0, "momentum": 0, "steps": 1, "batch_size": SAMPLES, "evaluate": False}
    run = ftrain.train(model, data, backend="ref", bits=bits, progress=False, **options)
    twin = Twin(graph, model.weights).double()
    twin.masks = masks(graph, 0, shuffled_batches(SAMPLES, SAMPLES, 0, 0)[0])
    loss = twin.loss(torch.tensor(data.train.x).double(), torch.tensor(data.train.y))
    loss.backward()
    assert run.history["loss"][0] == pytest.approx(loss.item(), rel=0.01)
    for name, running in twin.statistics.items():
        tolerance = 1e-5 if bits == "float" else 2.0 ** (7 - bits)
        np.testing.assert_allclose(run.weights[name], running, rtol=tolerance, atol=tolerance)
    return worst_error({n: weight - run.weights[n] for n, weight in model.weights.items()}, twin)


def _gradient(parameter):
    """A recurrent weight that only ever meets the first state of zeros has none."""
    return np.zeros(parameter.numel()) if parameter.grad is None else parameter.grad.numpy().ravel()
