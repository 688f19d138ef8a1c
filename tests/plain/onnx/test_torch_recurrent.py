"""Modules with recurrent layers, shared weights and slices take PyTorch's own step."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import ftrain
from ftrain.ir import ops
from tests.helpers.onnx_models import FLOAT, run_ftrain, run_onnx


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(3, 4)
        self.lstm = nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)
        self.gru, self.rnn = nn.GRU(6, 6), nn.RNN(6, 2, nonlinearity="relu", bias=False)
        self.attend, self.fc = nn.Linear(6, 1), nn.Linear(26, 3)
        self.lstm.bias_hh_l1.requires_grad = False

    def forward(self, x):
        zeros = x.new_zeros(4, x.size(0), 3)
        x, (h, _) = self.lstm(self.embed(x), (zeros, zeros))
        y, _ = self.gru(x.transpose(0, 1))
        y, last = self.gru(y)
        weighted = (y * self.attend(y).sigmoid()).sum(0)
        pooled = x[:, -1], h[-2], h[-1], weighted, last.squeeze(0), self.rnn(y)[0][-1]
        return self.fc(torch.cat(pooled, 1))


class Cells(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru, self.fc = nn.LSTMCell(3, 4), nn.GRUCell(4, 2), nn.Linear(2, 3)

    def forward(self, x):
        state, h, steps = None, None, []
        for t in range(x.size(1)):
            state = self.lstm(x[:, t], state)
            steps.append(h := self.gru(state[0], h))
        steps = torch.stack(steps, 1)
        return self.fc(steps.reshape(-1, 2)).view(x.size(0), -1, 3).mean(1)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.act = nn.Conv1d(4, 4, 3, padding=2, dilation=2), nn.PReLU()
        self.encode, self.twin = nn.Linear(12, 3), nn.Linear(12, 3)
        self.twin.weight = self.encode.weight
        self.up = nn.ConvTranspose1d(4, 4, 2, bias=False)

    def forward(self, x):
        x = F.interpolate(self.up(x), scale_factor=1.5, mode="linear")[..., ::2]
        x = self.act(self.conv(self.act(self.conv(x))))
        decoded = F.linear(self.encode(x.flatten(1)).tanh(), self.encode.weight.t())
        return self.twin(decoded)


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(2, 8, 3, padding=1, padding_mode="reflect")
        self.act, self.gate = nn.PReLU(8), nn.Linear(8, 8)
        self.up, self.head = nn.ConvTranspose2d(2, 4, 3, 2, 1, 1), nn.Conv2d(4, 3, 1)

    def forward(self, x):
        x = self.act(self.conv(x))
        x = x * self.gate(x.mean((2, 3))).sigmoid().view(-1, 8, 1, 1).expand_as(x)
        a, b = x.chunk(2, 1)
        x = F.channel_shuffle(torch.cat([a * b, x[:, ::2].flip(2)], 1), 2)
        x = F.interpolate(self.up(F.pixel_shuffle(x, 2)), size=(7, 5))
        x = F.interpolate(x[:, [0, 2, 1, 3]].roll(1, 2), scale_factor=1.5, mode="bilinear")
        return self.head(x).amax(2)[..., 1:].mean(2)


@pytest.mark.parametrize(
    ("kind", "shape"), [(Sequences, (5, 3)), (Cells, (3, 3)), (Tied, (4, 3)), (Images, (2, 4, 5))]
)
def test_a_step_is_pytorchs_and_goes_back_into_the_module(tmp_path, kind, shape):
    torch.manual_seed(0)
    net = kind()
    before, x, y = copy.deepcopy(net), torch.randn(6, *shape), torch.arange(6) % 3
    model = ftrain.load_model(net, shape)
    recipe = {"optimizer": "sgd", "lr": 0.5, "momentum": 0, "steps": 1, "batch_size": 6}
    data = {"x_train": x.numpy(), "y_train": y.numpy(), "x_test": x.numpy(), "y_test": y.numpy()}
    run = ftrain.train(model, data, mean=0, std=1, progress=False, **recipe, **FLOAT)

    F.cross_entropy(net(x), y).backward()
    torch.optim.SGD(net.parameters(), 0.5).step()
    torch.testing.assert_close(run.load_into(before).state_dict(), net.state_dict())
    expected = net(x).detach().numpy()
    rounded = ftrain.predict(run.model, x.numpy(), backend="ref", bits=16).outputs
    np.testing.assert_allclose(rounded, expected, atol=0.01)

    ftrain.export(run, tmp_path / "out.onnx")
    np.testing.assert_allclose(run_onnx(tmp_path / "out.onnx", x.numpy()), expected, atol=1e-5)
    assert ftrain.load_model(tmp_path / "out.onnx").graph.to_json() == run.model.graph.to_json()


class Tagger(nn.Module):
    def __init__(self, **settings):
        super().__init__()
        self.lstm, self.fc = nn.LSTM(3, 4, 2, **settings), nn.LazyLinear(5)

    def forward(self, x):
        return self.fc(self.lstm(x)[0]).log_softmax(-1)


def test_a_thousand_steps_are_one_layer_with_an_output_at_each():
    net, x = Tagger(batch_first=True, dropout=0.25).eval(), torch.randn(1, 1000, 3)
    expected = net(x).detach()
    model = ftrain.load_model(net, [(1, 1000, 3), (1000, 3)])
    lstm = ops.Recurrent("lstm", 4)
    assert [layer.op for layer in model.graph.layers[:-1]] == [lstm, ops.Dropout(0.25), lstm]
    assert next(iter(model.weights)) == "lstm.l0.weight_ih"
    outputs = torch.tensor(run_ftrain(model, x.numpy())).log_softmax(-1)
    np.testing.assert_allclose(outputs, expected, atol=1e-5)


NORM = nn.BatchNorm1d(7)
REFUSED = {
    "use batch_first=True": Tagger(),
    "proj_size": Tagger(batch_first=True, proj_size=2),
    "used twice": nn.Sequential(NORM, nn.Tanh(), NORM),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_would_train_otherwise_is_refused(cause):
    with pytest.raises(ftrain.FtrainError, match=cause):
        ftrain.load_model(REFUSED[cause], (7, 3))
