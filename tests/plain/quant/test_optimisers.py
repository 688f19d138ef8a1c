import numpy as np
import pytest

import ftrain
from ftrain.options import Recipe
from ftrain.quant.master_weights import MasterWeights
from ftrain.quant.optimisers import AdamW, Gradient
from ftrain.quant.updates import sum_of_squares
from tests.helpers.torch_training import TorchTraining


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


def test_the_last_layer_takes_its_own_rate(digits):
    options = {"epochs": 2, "lr": 0.01, "head_lr": 0.1}
    run = ftrain.train("mlp", digits, backend="ref", bits="float", progress=False, **options)
    peer = TorchTraining("mlp", digits, **options)
    peer.finish()
    np.testing.assert_allclose(run.history["loss"], peer.losses, rtol=1e-4)


def test_the_norm_does_not_depend_on_the_order_of_its_sum():
    sums = np.random.RandomState(0).randint(-(1 << 40), 1 << 40, 50_000)
    assert sum_of_squares(sums) == sum_of_squares(sums[::-1])
    assert sum_of_squares(sums) == pytest.approx(np.square(sums, dtype=float).sum(), rel=1e-5)


def test_a_dead_unit_leaves_no_denormal_state():
    optimiser = AdamW(MasterWeights({"w": np.ones(1)}), Recipe(momentum=0.9))
    for step in range(1, 1000):
        optimiser.update({"w": Gradient(np.array([int(step == 1)]), 1.0)}, 0.001, step)
    (mean,) = optimiser.state["w.mean"]
    assert mean == 0 or mean >= np.finfo(np.float32).smallest_normal
