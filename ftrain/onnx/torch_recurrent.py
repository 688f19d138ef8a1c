"""Exports PyTorch's LSTM, GRU and RNN as a node for each layer and direction.

PyTorch's exporter would trace every step, and would merge the weights under new names.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.onnx.ops import symbolic, symbolic_multi_out

from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.nn.recurrent import BATCH_AS_STEPS
from ftrain.onnx import gates

CELLS = {torch.lstm: "lstm", torch.gru: "gru", torch.rnn_tanh: "tanh", torch.rnn_relu: "relu"}
# A recurrent module's path, a parameter's role, and its layer and direction.
PARAMETER = re.compile(r"(.*\.|)((?:weight|bias)_[ih]h)_(l\d+(?:_reverse)?)")


class Call(NamedTuple):
    """The arguments of the functions in `CELLS`."""

    x: torch.Tensor
    state: Any
    parameters: list[torch.Tensor]
    has_bias: bool
    layers: int
    dropout: float
    training: bool
    bidirectional: bool
    batch_first: bool

    def check(self, batch: int) -> None:
        if not isinstance(self.parameters[0], torch.Tensor) or not isinstance(self.has_bias, bool):
            raise FtrainError("packed sequences are not supported; pad them to one length")
        if len(self.parameters) > self.layers * (1 + self.bidirectional) * 2 * (1 + self.has_bias):
            raise FtrainError("an LSTM's proj_size is not supported")
        if self.x.shape[int(self.batch_first)] == batch != self.x.shape[1 - self.batch_first]:
            raise FtrainError(f"a recurrent layer is refused, as {BATCH_AS_STEPS}")


def exported(
    cell: str, call: Call, dropout: Callable[[torch.Tensor], torch.Tensor]
) -> tuple[torch.Tensor, ...]:
    """What the function returns: the output, and each kind of last state."""
    x = call.x.transpose(0, 1) if call.batch_first else call.x
    initial = call.state if cell == "lstm" else (call.state,)
    count = 4 if call.has_bias else 2
    last: list[list[torch.Tensor]] = []
    for layer in range(call.layers):
        x, outputs = dropout(x) if layer else x, []
        for reverse in (False, True)[: 1 + call.bidirectional]:
            index = len(last)
            op = ops.Recurrent(cell, initial[0].shape[-1], call.has_bias, reverse)
            parameters = call.parameters[index * count : (index + 1) * count]
            output, *states = _node(op, x, parameters, [own[index : index + 1] for own in initial])
            outputs.append(output.squeeze(1))
            last.append(states)
        x = torch.cat(outputs, 2)
    output = x.transpose(0, 1) if call.batch_first else x
    return output, *(torch.cat(states) for states in zip(*last, strict=True))


def _node(
    op: ops.Recurrent, x: torch.Tensor, parameters: list[torch.Tensor], initial: list[torch.Tensor]
) -> Any:
    rows = torch.tensor(gates.onnx_rows(op.cell, op.features).tolist())
    first, second, *biases = (
        symbolic("Gather", (p, rows), dtype=p.dtype, shape=p.shape) for p in parameters
    )
    bias = torch.cat(biases).unsqueeze(0) if biases else None
    steps, batch, _ = x.shape
    return symbolic_multi_out(
        gates.OPERATORS[op.cell][0],
        (x, first.unsqueeze(0), second.unsqueeze(0), bias, None, *initial),
        gates.attributes(op),
        dtypes=[x.dtype] * (1 + len(initial)),
        shapes=[(steps, 1, batch, op.features), *[(1, batch, op.features)] * len(initial)],
    )
