"""The recurrent layers, with the arguments and results of their namesakes in `torch.nn`."""

import dataclasses
from typing import Any

from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.nn import functional
from ftrain.nn.layers import check_size
from ftrain.nn.module import Module
from ftrain.nn.tensor import BATCH, SERIES, Misfit, Tensor

BATCH_AS_STEPS = "it takes the batch for its steps: use batch_first=True, or transpose its input"
NO_CELL_STATE = "an LSTM's cell state (c_n) cannot be read; use its hidden state"


@dataclasses.dataclass(eq=False)
class _Recurrent(Module):
    """Returns the last layer's state after each step, and each layer's last state."""

    input_size: int | None
    hidden_size: int
    num_layers: int = 1
    bias: bool = True
    batch_first: bool = False
    dropout: float = 0.0  # between its layers
    bidirectional: bool = False
    cell = ""

    def forward(self, *inputs: Any) -> Any:
        x, *state = inputs
        label = x.trace.paths.get(id(self)) or type(self).__name__
        if any(given is not None for given in state):
            raise FtrainError(f"{label} starts from a state of zeros, and takes no other")
        if x.ndim != SERIES:
            raise Misfit(f"{label} takes a time series, not samples of {x.shape[1:]}")
        x = x if self.batch_first else x.transpose(0, 1)
        if x.shape[0] != BATCH:
            raise FtrainError(f"{label}: {BATCH_AS_STEPS}")
        check_size(self, x, self.input_size, -1)
        x, last = x.transpose(1, 2), []
        for layer in range(self.num_layers):
            x = functional.dropout(x, self.dropout if layer else 0)
            directions = (False, True)[: 1 + self.bidirectional]
            states = [self._direction(x, layer, reverse) for reverse in directions]
            last += [own[..., end] for own, end in zip(states, (-1, 0), strict=False)]
            x = functional.cat(states)
        output = x.transpose(1, 2) if self.batch_first else x.permute(2, 0, 1)
        return output, functional.stack(last, 0)

    def _direction(self, x: Tensor, layer: int, reverse: bool) -> Tensor:
        op = ops.Recurrent(self.cell, int(self.hidden_size), bool(self.bias), reverse)
        name = f"{x.trace.scopes[-1]}.l{layer}{'_reverse' * reverse}".lstrip(".")
        key = (self, layer, reverse)
        return x.of(x.trace.add_weighted(key, self.cell, op, x.channels_first(), name))


class GRU(_Recurrent):
    cell = "gru"


class LSTM(_Recurrent):
    cell = "lstm"

    def forward(self, *inputs: Any) -> Any:
        output, last = super().forward(*inputs)
        return output, (last, dataclasses.replace(last, refusal=NO_CELL_STATE))


class RNN(_Recurrent):
    def __init__(
        self,
        input_size: int | None,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *arguments: Any,
        **keywords: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise FtrainError(f"an RNN's nonlinearity is 'tanh' or 'relu', not {nonlinearity!r}")
        super().__init__(input_size, hidden_size, num_layers, *arguments, **keywords)
        self.cell = nonlinearity
