import numpy as np
import pytest

import ftrain
from experiments.torch_training import TorchTraining


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "sgd", "momentum": 0.0, "schedule": "constant"},
        {"optimizer": "sgd", "weight_decay": 0.01},
        {"optimizer": "adam"},
        {"optimizer": "adam", "weight_decay": 0.01, "momentum": 0.8},
        {"optimizer": "adamw", "lr": 0.002, "weight_decay": 2.0, "warmup": 4},
        {"optimizer": "adamw", "weight_decay": 2.0, "weight_decay_on": "weights"},
        {"lr": 0.1, "clip": 0.3},
        {},
    ],
)
def test_a_float_run_follows_pytorch(digits, options):
    options = {"epochs": 3, "batch_size": 50, **options}
    run = ftrain.train("mlp", digits, backend="ref", bits="float", progress=False, **options)
    peer = TorchTraining("mlp", digits, **options)
    assert peer.finish() == run.test_accuracy
    np.testing.assert_allclose(run.history["loss"], peer.losses, rtol=1e-4)
    for name, parameter in peer.twin.named.items():
        np.testing.assert_allclose(run.weights[name], parameter.detach(), atol=2e-5)
