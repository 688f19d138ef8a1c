"""What PyTorch's two exporters write, and its modules taken directly."""

import copy

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import ftrain
from ftrain.ir import ops
from tests.helpers.onnx_models import FLOAT, assert_computes, assert_round_trip, run_ftrain, train

SHAPE = (3, 10, 10)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU6())
        self.depthwise = nn.Conv2d(4, 4, 3, padding="same", groups=4)
        self.pool = nn.MaxPool2d(3, 2, ceil_mode=True)
        self.fc1, self.norm, self.fc2 = nn.Linear(72, 6), nn.BatchNorm1d(6), nn.Linear(6, 3)
        for norm in (self.stem[1], self.norm):
            norm.running_mean.normal_()
            norm.running_var.uniform_(0.1, 30)

    def forward(self, x):
        x = self.stem(x)
        y = self.pool(x + nn.functional.gelu(self.depthwise(nn.functional.pad(x, (0, 0, 0, 0)))))
        means = torch.cat([x, x], 1).mean((2, 3))
        x = torch.cat([y.view(y.size(0), -1), means], 1)
        return self.fc2(nn.functional.dropout(self.norm(self.fc1(x)).tanh(), 0.5, self.training))


@pytest.fixture
def net():
    torch.manual_seed(0)
    return Net().eval()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [10, 13, 17, None])
def test_both_exporters(net, tmp_path, opset):
    legacy = {"dynamo": False, "opset_version": opset} if opset else {}
    torch.onnx.export(net, (torch.zeros(2, *SHAPE),), tmp_path / "net.onnx", **legacy)
    model, _, _ = assert_round_trip(tmp_path / "net.onnx")
    assert {"stem.0", "depthwise", "fc1", "fc2"} <= model.graph.shapes.keys()


def layers_of(model, kind):
    return {layer.name: layer.op for layer in model.graph.layers if isinstance(layer.op, kind)}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [12, 17])
def test_a_file_in_training_mode_trains_so_and_exports_for_inference(net, tmp_path, opset):
    net.norm.momentum, path, out = 0.3, tmp_path / "net.onnx", tmp_path / "out.onnx"
    settings = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
    torch.onnx.export(
        net, (torch.zeros(2, *SHAPE),), path, dynamo=False, opset_version=opset, **settings
    )
    model = train(path).model
    assert layers_of(model, ops.BatchNorm)["norm"] == ops.BatchNorm(momentum=0.3)
    assert list(layers_of(model, ops.Dropout).values()) == [ops.Dropout(0.5)]
    ftrain.export(model, out)
    onnx.checker.check_model(out, full_check=True)
    assert_computes(model, out)
    assert ftrain.load_model(out).graph.to_json() == model.graph.to_json()


@pytest.mark.filterwarnings("ignore")
def test_dropout2d_in_a_file_in_training_mode(tmp_path):
    net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Dropout2d(0.2), nn.Flatten(), nn.Linear(256, 3))
    torch.onnx.export(net, (torch.zeros(2, *SHAPE),), tmp_path / "net.onnx", verbose=False)
    model = train(tmp_path / "net.onnx").model
    ftrain.export(model, tmp_path / "out.onnx")
    assert_computes(model, tmp_path / "out.onnx")
    for found in (model, ftrain.load_model(tmp_path / "out.onnx")):
        assert list(layers_of(found, ops.Dropout).values()) == [ops.Dropout(0.2, by_channel=True)]


@pytest.mark.filterwarnings("ignore")
def test_equal_tensors_keep_their_own_names(tmp_path):
    net = nn.Sequential(nn.BatchNorm1d(4), nn.Tanh(), nn.BatchNorm1d(4), nn.Linear(4, 3)).eval()
    torch.onnx.export(net, (torch.zeros(2, 4),), tmp_path / "net.onnx", dynamo=False)
    model, _, _ = assert_round_trip(tmp_path / "net.onnx")
    assert model.weights.keys() == {n for n in net.state_dict() if "tracked" not in n}
    assert not model.notes
    assert ftrain.load_model(tmp_path / "trained.onnx").weights.keys() == model.weights.keys()


class Particular(nn.Module):
    """Each layer has something that ONNX cannot say."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, bias=False)
        self.averaged = nn.BatchNorm2d(4, eps=1e-3, momentum=None, affine=False)
        self.kept = nn.BatchNorm2d(4).eval()
        self.gain = nn.Parameter(torch.rand(4, 1, 1) + 0.5)
        self.register_buffer("blur", torch.full((4, 1, 2, 2), 0.25))
        self.idle = nn.Dropout(0.9).eval()
        self.fc1, self.norm = nn.Linear(196, 6), nn.BatchNorm1d(6, momentum=0.3)
        self.fc2, self.unused = nn.Linear(6, 3), nn.Linear(2, 2)
        self.fc1.bias.requires_grad = False

    def forward(self, x):
        x = self.kept(self.averaged(self.conv((x - 1) / 3)).tanh()) * self.gain
        x = F.conv2d(self.idle(x), self.blur, groups=4).permute(0, 2, 3, 1).flatten(1)
        return self.fc2(self.norm(self.fc1(x)).relu())


def test_a_module_takes_pytorchs_own_step_and_gets_it_back(tmp_path):
    torch.manual_seed(0)
    net = Particular()
    before, x, y = copy.deepcopy(net), torch.randn(8, *SHAPE), torch.arange(8) % 3
    data = {"x_train": x.numpy(), "y_train": y.numpy(), "x_test": x.numpy(), "y_test": y.numpy()}
    recipe = {"optimizer": "sgd", "lr": 0.1, "momentum": 0, "steps": 1, "batch_size": 8}
    ftrain.train(net, data, out=tmp_path / "run.h5", progress=False, **recipe, **FLOAT)
    torch.testing.assert_close(net.state_dict(), before.state_dict())
    assert (net.training, net.kept.training) == (True, False)

    F.cross_entropy(net(x), y).backward()
    torch.optim.SGD(net.parameters(), 0.1).step()
    run = ftrain.Run.load(tmp_path / "run.h5")
    loaded = run.load_into(before)
    for name, expected in net.state_dict().items():
        if "tracked" not in name:
            torch.testing.assert_close(loaded.state_dict()[name], expected, msg=name)
    expected = loaded.eval()(x).detach().numpy()
    np.testing.assert_allclose(run_ftrain(run, x.numpy()), expected, atol=1e-5)

    assert "conv.bias" not in run.weights
    assert layers_of(run.model, ops.BatchNorm)["averaged"] == ops.BatchNorm(1e-3, None, False)
    ftrain.export(run, tmp_path / "out.onnx")
    assert_computes(run.model, tmp_path / "out.onnx")
    assert ftrain.load_model(tmp_path / "out.onnx").graph.to_json() == run.model.graph.to_json()
    assert __file__.encode() not in (tmp_path / "out.onnx").read_bytes()


class Drops(nn.Module):
    def __init__(self, noise=False):
        super().__init__()
        self.maps, self.fc1, self.noise = nn.Dropout2d(0.25), nn.Linear(300, 3), noise

    def forward(self, x):
        if self.noise and self.training:
            x = x + torch.randn_like(x)
        return self.fc1(F.dropout(self.maps(x).flatten(1), 0.1, self.training))


@pytest.mark.parametrize("noise", [False, True])
def test_a_module_in_eval_mode_keeps_its_dropout(noise):
    state = torch.get_rng_state()
    with torch.random.fork_rng():
        net = Drops(noise).eval()
    model = ftrain.load_model(net, SHAPE)
    assert [*layers_of(model, ops.Dropout).values()] == [ops.Dropout(0.25, True), ops.Dropout(0.1)]
    assert any("in train() alone" in note for note in model.notes) == noise
    assert torch.equal(state, torch.get_rng_state())


class Series(nn.Module):
    """It takes (N, L, C)."""

    def __init__(self):
        super().__init__()
        first = nn.Conv1d(2, 4, 3, padding=1), nn.BatchNorm1d(4), nn.ReLU(), nn.MaxPool1d(2)
        self.body = nn.Sequential(*first, nn.Conv1d(4, 4, 1), nn.AvgPool1d(2, padding=1))
        self.head = nn.Sequential(nn.Linear(16, 3), nn.BatchNorm1d(3))

    def forward(self, x):
        x = self.body(x.transpose(1, 2))
        pooled = F.adaptive_max_pool1d(x, 1), F.adaptive_avg_pool1d(x, 2), x.mean(2, keepdim=True)
        return self.head(torch.cat([part.flatten(1) for part in pooled], 1))


def test_a_time_series_with_a_new_last_layer_goes_back_into_the_module():
    net = Series()
    model = ftrain.load_model(net, [(1, 12, 2), (2, 12), (12, 2)])
    assert (model.graph.input_shape, model.declared_input.layout.shape) == ((2, 1, 12), (12, 2))
    run = train(model, classes=5)
    run.load_into(net)
    assert (net.head[0].out_features, type(net.head[1])) == (5, nn.Identity)
    x = torch.randn(4, 12, 2)
    actual = run_ftrain(run, x.transpose(1, 2)[:, :, None].numpy())
    np.testing.assert_allclose(actual, net.eval()(x).detach().numpy(), atol=1e-5)


def test_lazy_layers_take_the_datas_size():
    net = nn.Sequential(nn.LazyBatchNorm1d(), nn.LazyLinear(3))
    run, x = train(ftrain.load_model(net, (4,))), torch.randn(5, 4)
    expected = run.load_into(net).eval()(x).detach().numpy()
    np.testing.assert_allclose(run_ftrain(run, x.numpy()), expected, atol=1e-5)


class Tempered(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)
        self.temperature = nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        return super().forward(x) / self.temperature


REFUSED = {
    r"cannot take samples of \(4,\)": nn.Linear(5, 3),
    "0: batch norm needs track_running_stats": nn.Sequential(
        nn.BatchNorm1d(4, track_running_stats=False)
    ),
    "'temperature' cannot be trained": Tempered(),
    "original.' cannot be trained": nn.utils.parametrizations.weight_norm(nn.Linear(4, 3)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_module_that_would_not_train_as_written_is_refused(cause):
    with pytest.raises(ftrain.FtrainError, match=cause):
        ftrain.load_model(REFUSED[cause], (4,))
