"""No channel may cost the others their bits."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import ftrain

REF = {"backend": "ref"}
X = np.random.RandomState(0).standard_normal((32, 3, 8, 8)).astype(np.float32)
Y = np.arange(32) % 4


class Residual(nn.Module):
    def __init__(self, norm, activation):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.inner = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 1)
        self.norm = nn.BatchNorm2d(8) if norm else nn.Identity()
        self.activation, self.fc = activation(), nn.Linear(72, 4)

    def forward(self, x):
        x = self.activation(self.norm(self.conv(x)))
        return self.fc(nn.functional.max_pool2d(x + self.inner(x), 2).flatten(1))


@torch.no_grad()
def with_odd_channel(kind):
    module = Residual("norm" in kind, nn.Tanh if "tanh" in kind else nn.ReLU)
    factor = 0 if "dead" in kind else 1e-4 if "small" in kind else 1e4
    module.conv.weight[2] *= factor
    module.conv.bias[2] *= factor
    if "norm" in kind:
        module.norm.momentum = 1.0
        module(torch.tensor(X))
    elif "tanh" not in kind:
        module.inner.weight[2] *= factor
        module.inner.bias[2] *= factor
        module.inner.weight[:, 2] /= factor
        module.fc.weight[:, 18:27] /= factor
    return module


KINDS = ["large", "small", "large tanh", "large norm", "dead norm", "dead norm tanh"]


@pytest.mark.parametrize("kind", KINDS)
def test_outputs_stay_near_floats(kind):
    module = with_odd_channel(kind).eval()
    wanted = module(torch.tensor(X)).detach().numpy()
    error = ftrain.predict(module, X, **REF).outputs - wanted
    assert error.std() < 0.02 * wanted.std()


@pytest.mark.parametrize("batch_norm", ["train", "frozen"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_other_channels_gradients_stay_near_floats(kind, batch_norm):
    module = with_odd_channel(kind)
    twin = copy.deepcopy(module).double().train(batch_norm == "train")
    nn.functional.cross_entropy(twin(torch.tensor(X).double()), torch.tensor(Y)).backward()
    options = {"optimizer": "sgd", "lr": 1, "steps": 1, "batch_size": 32, "evaluate": False}
    run = ftrain.train(module, ((X, Y), (X, Y)), batch_norm=batch_norm, **options, **REF)
    others = np.arange(8) != 2
    found = (module.conv.weight.detach().numpy() - run.weights["conv.weight"])[others]
    wanted = twin.conv.weight.grad.numpy()[others]
    assert np.linalg.norm(found - wanted) < (0.15 if "tanh" in kind else 0.08) * np.linalg.norm(
        wanted
    )


def features(scales, count=400):
    x = np.random.RandomState(1).standard_normal((count, len(scales)))
    return (x * scales).astype(np.float32), (x[:, 1] + x[:, 2] > 0).astype(int)


def test_a_batch_norm_on_the_input_sees_features_of_any_size():
    x, y = features([1e4, 1, 1, 1, 1e4, 1])
    module = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 2))
    run = ftrain.train(module, (x, y), lr=0.1, epochs=10, progress=False, **REF)
    assert run.test_accuracy > 0.95


def test_weights_that_undo_the_features_sizes_lose_none_of_them():
    scales = np.array([1e4, 1, 1e-3, 1, 1e2, 1], np.float32)
    x, _ = features(scales, 20)
    torch.manual_seed(0)
    module = nn.Linear(6, 3)
    module.weight.data /= torch.tensor(scales)
    wanted = module(torch.tensor(x)).detach().numpy()
    assert (ftrain.predict(module, x, **REF).outputs - wanted).std() < 0.01 * wanted.std()


def test_a_run_with_offsets_resumes_to_the_same_bits(tmp_path):
    module, data = with_odd_channel("dead norm"), ((X, Y), (X, Y))
    options = {"batch_size": 8, "epochs": 3, "progress": False, **REF}
    whole = ftrain.train(module, data, **options)
    first = ftrain.train(module, data, steps=1, out=tmp_path / "run.h5", **options)
    assert first.progress.offsets and first.progress.offsets != whole.progress.offsets
    resumed = ftrain.train(data=data, resume=tmp_path / "run.h5", **options)
    assert resumed.model.weights_sha256 == whole.model.weights_sha256
    assert resumed.model.tops == whole.model.tops
