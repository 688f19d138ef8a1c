"""How ONNX states the recurrent cells that ftrain has from PyTorch."""

from typing import Any

import numpy as np

from ftrain.ir import ops

# For each cell: its operator, and that operator's activations.
OPERATORS = {
    "lstm": ("LSTM", ("Sigmoid", "Tanh", "Tanh")),
    "gru": ("GRU", ("Sigmoid", "Tanh")),
    "tanh": ("RNN", ("Tanh",)),
    "relu": ("RNN", ("Relu",)),
}
RECURRENT = ("LSTM", "GRU", "RNN")
ZERO_STATE = "its initial state must be zeros"
# PyTorch's gates in ONNX's order: input, output, forget, cell; and update, reset, new.
_GATES = {"lstm": (0, 3, 1, 2), "gru": (1, 0, 2)}


def onnx_rows(cell: str, features: int) -> np.ndarray:
    """The row of PyTorch's weights that each of ONNX's is."""
    return (np.array(_GATES.get(cell, (0,)))[:, None] * features + np.arange(features)).ravel()


def attributes(op: ops.Recurrent) -> dict[str, Any]:
    return {
        "hidden_size": op.features,
        "direction": "reverse" if op.reverse else "forward",
        "activations": list(OPERATORS[op.cell][1]),
        **({"linear_before_reset": 1} if op.cell == "gru" else {}),
    }
