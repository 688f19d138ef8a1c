"""LSTM, GRU and RNN nodes, against onnxruntime."""

import numpy as np
import pytest
import torch

import ftrain
from ftrain.ir import ops
from tests.helpers.onnx_models import Net, assert_round_trip

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def recurrent(op, *more, direction="forward", last=False, batch="n", perm=(1, 0, 2), **settings):
    """Three cells over five steps of two features, and a dense layer."""
    net, count = Net(batch, 5, 2), 1 + (direction == "bidirectional")
    rows = 3 * GATES[op]
    weights = net.weight(count, rows, 2), net.weight(count, rows, 3), net.weight(count, 2 * rows)
    settings = ({"linear_before_reset": 1} if op == "GRU" else {}) | settings
    x = net("Transpose", net.x, perm=perm)
    x = net(op, x, *weights, *more, hidden_size=3, direction=direction, **settings)
    net.nodes[-1].output.extend(["h", "c"][: 1 + (op == "LSTM")])
    x = net("Transpose", last or x, perm=(1, 0, 2) if last else (2, 0, 1, 3))
    net.head(x, 3 * count * (1 if last else 5))
    return net


@pytest.mark.parametrize("last", [False, "h"])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("op", GATES)
def test_each_cell_and_direction(tmp_path, op, direction, last):
    net = recurrent(op, direction=direction, last=last, batch=3 if last else "n")
    model, before, after = assert_round_trip(net.save(tmp_path), channels_last=True)
    assert model.graph.input_shape == (2, 1, 5)
    assert after.node == before.node


REFUSED = {
    "linear_before_reset=0": lambda: recurrent("GRU", linear_before_reset=0),
    "peepholes": lambda: recurrent("LSTM", "", "", "", np.ones((1, 9))),
    "initial state must be zeros": lambda: recurrent("RNN", "", np.ones((1, 1, 3)), batch=1),
    "sequence_lens": lambda: recurrent("RNN", [4], batch=1),
    "cell state": lambda: recurrent("LSTM", last="c"),
    "clip": lambda: recurrent("LSTM", clip=1.0),
    "activations": lambda: recurrent("RNN", activations=["Sigmoid"]),
    "takes the batch for its steps": lambda: recurrent("RNN", perm=(0, 1, 2)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_the_layer_cannot_compute_is_refused(tmp_path, cause):
    with pytest.raises(ftrain.FtrainError, match=cause):
        ftrain.load_model(REFUSED[cause]().save(tmp_path))


class Stacked(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = torch.nn.LSTM(2, 3, 2, batch_first=True, bidirectional=True)
        self.gru, self.fc = torch.nn.GRU(6, 4, batch_first=True), torch.nn.Linear(10, 3)

    def forward(self, x):
        x, _ = self.lstm(x)
        return self.fc(torch.cat([x[:, -1], self.gru(x)[1][-1]], 1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("dynamo", "batch"), [(False, 1), (False, 2), (True, 2)])
def test_what_pytorchs_exporters_write(tmp_path, dynamo, batch):
    torch.manual_seed(0)
    path = tmp_path / "net.onnx"
    torch.onnx.export(Stacked().eval(), (torch.zeros(batch, 5, 2),), path, dynamo=dynamo)
    model, _, _ = assert_round_trip(path, channels_last=True)
    assert sum(isinstance(layer.op, ops.Recurrent) for layer in model.graph.layers) == 5
