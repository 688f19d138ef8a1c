"""Runs that came from no module, loaded into one."""

import copy

import numpy as np
import pytest
import torch

import ftrain
from ftrain import nn
from tests.helpers.onnx_models import run_ftrain, train


def network(nn, hidden=4):
    body = nn.Conv1d(2, hidden, 3), nn.BatchNorm1d(hidden), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*body, nn.Linear(4 * hidden, 3))


@pytest.fixture(scope="module")
def run():
    return train(ftrain.load_model(network(nn), (2, 6)))


def test_a_pytorch_twin_agrees_with_predict(run):
    x = torch.randn(5, 2, 6)
    expected = run.load_into(network(torch.nn)).eval()(x).detach().numpy()
    np.testing.assert_allclose(run_ftrain(run, x[:, :, None].numpy()), expected, atol=1e-5)


OTHERS = {
    "other shapes than the run for 0.bias": lambda: network(torch.nn, 5),
    "lacks 4.bias": lambda: network(torch.nn)[:4],
    "no weights for 5.bias": lambda: network(torch.nn).append(torch.nn.Linear(3, 3)),
}


@pytest.mark.parametrize("cause", OTHERS)
def test_another_module_is_refused_and_left_alone(run, cause):
    module = OTHERS[cause]()
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(ftrain.FtrainError, match=cause):
        run.load_into(module)
    torch.testing.assert_close(module.state_dict(), before)
