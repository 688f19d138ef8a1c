"""One network's source, run by `ftrain.nn` and by PyTorch."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import ftrain
from ftrain import nn
from ftrain.ir import ops
from tests.helpers.onnx_models import FLOAT, assert_computes, run_ftrain, samples, train

OURS = SimpleNamespace(nn=nn, F=nn.functional, cat=nn.cat)
TORCH = SimpleNamespace(nn=torch.nn, F=torch.nn.functional, cat=torch.cat)


def branches(api):
    nn, F = api.nn, api.F

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(4, 4, (3, 2), padding="same", groups=2, bias=False)
            self.norm = nn.BatchNorm2d(4)
            self.relu = nn.ReLU(inplace=True)

        def forward(self, x):
            return self.relu(x + 0.5 * self.relu(self.norm(self.conv(x))))

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(
                nn.Conv2d(2, 4, 3, stride=(1, 2), padding=1), nn.MaxPool2d(3, 2, 1, ceil_mode=True)
            )
            self.blocks = nn.ModuleList([Block(), Block()])
            self.pool = nn.AdaptiveAvgPool2d((2, 1))
            self.drop = nn.Dropout(0.1)
            self.fc = nn.Linear(52, 3)

        def forward(self, x):
            x = y = self.stem((x - 0.1) / 2)
            for block in self.blocks:
                y = block(y)
            x = api.cat([x * F.sigmoid(x), y - x], dim=1)
            corners = F.avg_pool2d(y, 3, 3, 1, ceil_mode=True)
            parts = [self.pool(x).flatten(1), corners.view(x.size(0), -1), y.mean((2, 3))]
            return self.fc(self.drop(api.cat([*parts, x.mean((-1, -2))], 1)))

    return Net()


def assert_same_as_torch(build, shape):
    theirs = build(TORCH).eval()
    model = ftrain.load_model(build(OURS), shape)
    parameters = {
        name: value.numpy()
        for name, value in theirs.state_dict().items()
        if not name.endswith("num_batches_tracked")
    }
    own = {n: shape for n, shape in model.graph.parameters.items() if n not in model.weights}
    assert {n: (*s[:2], s[3]) if len(shape) == 2 and s[3:] else s for n, s in own.items()} == {
        name: value.shape for name, value in parameters.items()
    }
    model.weights |= {name: value.reshape(own[name]) for name, value in parameters.items()}
    x = 4 * samples(model)
    given = np.moveaxis(x, 1, -1) if model.declared_input.layout.channels_last else x
    expected = theirs(torch.tensor(given.squeeze())).detach().numpy()
    np.testing.assert_allclose(run_ftrain(model, x), expected, atol=1e-4)
    return model


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_branches_have_pytorchs_names_and_values():
    model = assert_same_as_torch(branches, (2, 10, 14))
    assert {"stem.1", "blocks.1.add1", "blocks.1.relu"} <= model.graph.shapes.keys()
    layers = {layer.name: layer.op for layer in model.graph.layers}
    assert (layers["blocks.0.norm"], layers["drop"]) == (ops.BatchNorm(), ops.Dropout(0.1))
    assert model.graph.layers[0].op == ops.InputScaling()


@pytest.mark.parametrize(
    "name",
    "ELU GELU Hardsigmoid Hardswish Hardtanh Identity LeakyReLU Mish ReLU ReLU6 SELU SiLU Sigmoid "
    "Softplus Tanh".split(),
)
def test_activations(name):
    def build(api):
        layers = api.nn.Linear(5, 9), getattr(api.nn, name)(), api.nn.Linear(9, 2)
        return api.nn.Sequential(*layers)

    assert_same_as_torch(build, (5, 1, 1))


def test_it_sizes_itself_to_the_data_and_learns(digits):
    net = nn.Sequential(
        conv=nn.LazyConv2d(4, 3), act=nn.Tanh(), flat=nn.Flatten(), fc=nn.Linear(None, 4)
    )
    run = ftrain.train(net, digits, backend="ref", epochs=5, batch_size=16, progress=False)
    assert run.weights["fc.weight"].shape == (4, 144)
    assert run.test_accuracy > 0.9


@pytest.mark.parametrize(
    ("last", "asked", "loss", "layers"),
    [
        (nn.LogSoftmax(dim=1), None, "softmax", 1),
        (nn.Sigmoid(), None, "sigmoid", 1),
        (nn.Sigmoid(), "squared", "squared", 2),
    ],
)
def test_the_last_step_chooses_the_loss(last, asked, loss, layers):
    model = train(nn.Sequential(nn.Linear(4, 3), last, input_shape=4), loss=asked).model
    assert (model.graph.loss, len(model.graph.layers)) == (loss, layers)


def through(function):
    return nn.Sequential(nn.Conv2d(1, 2, 1), nn.Activation(function))


TWICE = nn.BatchNorm2d(1)
MISTAKES = {
    "0 takes 3 channels, but gets 1": nn.Sequential(nn.Conv2d(3, 4, 3)),
    "put a Flatten before it": nn.Sequential(nn.Linear(49, 4)),
    "take images": nn.Sequential(nn.Flatten(), nn.MaxPool2d(2)),
    "last step": nn.Sequential(nn.Flatten(), nn.Softmax(), nn.LazyLinear(2)),
    "cannot share parameters": nn.Sequential(TWICE, TWICE),
    "track_running_stats": nn.Sequential(nn.BatchNorm2d(1, track_running_stats=False)),
    "take time series": nn.Sequential(nn.Conv1d(1, 2, 3)),
    "dilated": nn.Sequential(nn.ConvTranspose2d(1, 1, 3, dilation=2)),
    "uneven windows": nn.Sequential(nn.AdaptiveAvgPool2d(5)),
    "only be added": through(lambda x: x / nn.functional.max_pool2d(x, 1)),
    "do not match": through(lambda x: x + nn.functional.max_pool2d(x, 2)),
    "cannot be seen as": through(lambda x: x.view(-1, 7)),
    "is the batch": through(lambda x: x[0]),
    "out of bounds": through(lambda x: x[:, 2]),
    "batch_first=True": through(lambda x: nn.GRU(7, 2)(x[:, 0])[0]),
    "cell state": through(lambda x: nn.LSTM(7, 2, batch_first=True)(x[:, 0])[1][1][0]),
    "cannot branch": through(lambda x: x or x),
    "one tensor": through(lambda x: (x, x)),
    "needs a `forward`": nn.Module(),
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_mistakes_are_named(cause):
    with pytest.raises(ftrain.FtrainError, match=cause):
        ftrain.load_model(MISTAKES[cause], (1, 7, 7))


def series(api, channels_last):
    nn, F = api.nn, api.F

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv1d(3, 4, 4, stride=2, padding=1)
            self.body = nn.Sequential(
                nn.BatchNorm1d(4, affine=False),
                nn.Dropout1d(0.2),
                nn.MaxPool1d(3, 2, 1, ceil_mode=True),
                nn.Conv1d(4, 4, 3, padding="same", groups=2),
                nn.AvgPool1d(3, 1, 1),
            )
            self.fc = nn.Linear(20, 2)

        def forward(self, x):
            x = self.body(self.conv(x.permute(0, 2, 1) if channels_last else x))
            parts = [x.mean(-1), x.transpose(1, 2).mean(1), F.adaptive_avg_pool1d(x, 2).flatten(1)]
            return self.fc(api.cat([*parts, F.adaptive_max_pool1d(x, 1).squeeze(-1)], 1))

    return Net()


@pytest.mark.parametrize("shape", [(3, 20), (20, 3)])
def test_time_series(tmp_path, shape):
    model = assert_same_as_torch(lambda api: series(api, shape == (20, 3)), shape)
    assert model.graph.input_shape == (3, 1, 20)
    assert ops.Dropout(0.2, by_channel=True) in [layer.op for layer in model.graph.layers]
    assert ftrain.export(model, tmp_path / "out.onnx")["input_shape"] == [None, *shape]
    assert_computes(model, tmp_path / "out.onnx", channels_last=shape == (20, 3))
    assert ftrain.load_model(tmp_path / "out.onnx").declared_input.layout == (
        model.declared_input.layout
    )


def test_batch_norm_takes_pytorchs_arguments():
    model = ftrain.load_model(nn.Sequential(nn.LazyBatchNorm1d(1e-3, None, False)), (4,))
    assert model.graph.layers[0].op == ops.BatchNorm(1e-3, None, affine=False)


def sequences(api):
    nn = api.nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Linear(3, 4)
            self.lstm = nn.LSTM(4, 3, 2, batch_first=True, dropout=0.1, bidirectional=True)
            self.gru, self.rnn = nn.GRU(6, 6), nn.RNN(6, 2, 1, "relu", False)
            self.head = nn.Linear(11, 4)

        def forward(self, x):
            x, (h, _) = self.lstm(self.embed(x))
            y, last = self.gru(self.gru(x.transpose(0, 1))[0])
            gate = (h[-1] + x[:, -1, :3] * y.mean(0)[:, ::2]) * last.squeeze(0).chunk(2, 1)[1]
            y = api.cat([y, self.rnn(y)[0]], -1).permute(1, 0, 2)
            return self.head(api.cat([y, gate.unsqueeze(1).expand_as(x[..., :3])], 2))

    return Net()


def images(api):
    nn, F = api.nn, api.F

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(8, 8, 3, padding="same", dilation=2, padding_mode="reflect")
            self.stem, self.act, self.gate = nn.Conv2d(2, 8, 1), nn.PReLU(8), nn.Linear(8, 8)
            self.up = nn.Sequential(
                nn.ChannelShuffle(2),
                nn.PixelShuffle(2),
                nn.ConvTranspose2d(2, 3, 3, 2, 1, 1),
                nn.PReLU(),
                nn.Upsample(scale_factor=0.7),
            )

        def forward(self, x):
            x = self.act(self.conv(self.act(self.conv(self.stem(x)))))
            x = x * self.gate(x.mean((2, 3))).sigmoid().view(-1, 8, 1, 1)
            a, b = x.split([3, 5], 1)
            x = self.up(api.cat([b.flip(2), a * x.amax(1, keepdim=True)], 1))
            x = F.interpolate(F.pad(x, (1, -2, 0, 1), value=0.5), (5, 9), mode="bilinear")
            return x[:, [2, 0], 1:] - x.mean(1)[:, None, :-1]

    return Net()


@pytest.mark.parametrize(("build", "shape"), [(sequences, (5, 3)), (images, (2, 4, 5))])
def test_a_twin_in_pytorch_takes_the_weights_and_gives_the_same(tmp_path, build, shape):
    run, x = train(ftrain.load_model(build(OURS), shape)), torch.randn(4, *shape)
    expected = run.load_into(build(TORCH)).eval()(x).detach()
    np.testing.assert_allclose(run_ftrain(run, x.numpy()), expected, atol=1e-5)
    assert not any(isinstance(layer.op, ops.Transpose) for layer in run.model.graph.layers[:3])

    ftrain.export(run, tmp_path / "out.onnx")
    assert_computes(run.model, tmp_path / "out.onnx", channels_last=len(shape) == 2)
    again = ftrain.load_model(tmp_path / "out.onnx")
    assert again.graph.to_json() == run.model.graph.to_json()
    np.testing.assert_allclose(
        ftrain.predict(again, x.numpy(), **FLOAT).outputs, expected, atol=1e-5
    )


def test_inspect_names_the_cells_and_counts_shared_weights_once():
    summary = ftrain.inspect(ftrain.load_model(sequences(OURS), (5, 3)))
    operations = {layer.operation for layer in summary.layers}
    assert {"lstm", "lstm reversed", "gru, shares gru.l0", "rnn relu"} <= operations
    count = sum(parameter.numel() for parameter in sequences(TORCH).parameters())
    assert sum(layer.parameters for layer in summary.layers) == summary.parameters == count


@pytest.mark.parametrize(("features", "shape"), [(None, (12, 1, 1)), (3, (3, 1, 4))])
def test_a_linear_layer_gets_whole_samples_unless_it_only_fits_their_steps(features, shape):
    shapes = [(1, 4, 3), (4, 3), (3, 4), (12,)]
    assert (
        ftrain.load_model(nn.Sequential(nn.Linear(features, 2)), shapes).graph.input_shape == shape
    )
