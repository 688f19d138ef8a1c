"""A graph as plain PyTorch in float32: the peer in benchmarks, and the judge in tests."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ftrain.ir import functions, ops, sparsity
from ftrain.ir.graph import INPUT, Graph, Layer
from ftrain.ir.window import Window

ACTIVATIONS = {
    functions.TANH: torch.tanh,
    functions.SIGMOID: torch.sigmoid,
    functions.GELU: functional.gelu,
    functions.selu(): functional.selu,
    functions.clip(0.0, 6.0): functional.relu6,
    functions.leaky_relu(0.1): lambda x: functional.leaky_relu(x, 0.1),
}


class Twin(nn.Module):
    def __init__(self, graph: Graph, weights: dict[str, np.ndarray]) -> None:
        super().__init__()
        self.graph = graph
        stored = {name: torch.tensor(weights[name]) for name in graph.parameters}
        self.statistics = {n: v for n, v in stored.items() if n.endswith(ops.STATISTICS)}
        self.named = {n: nn.Parameter(v) for n, v in stored.items() if n not in self.statistics}
        self.registered = nn.ParameterList(self.named.values())
        self.kept = {name: torch.tensor(mask) for name, mask in sparsity.masks(graph).items()}
        self.masks: dict[str, Tensor] = {}  # by layer; dropout draws its own where there is none

    def forward(self, x: Tensor) -> Tensor:
        values = {INPUT: x}
        for layer in self.graph.layers:
            inputs = [values[source] for source in layer.inputs]
            weight, bias = (self._parameter(layer, role) for role in ("weight", "bias"))
            values[layer.name] = self.apply_layer(layer, inputs, weight, bias)
        return values[self.graph.output].flatten(1)

    def _parameter(self, layer: Layer, role: str) -> Tensor | None:
        name = layer.parameter(role)
        return self.named[name] * self.kept[name] if name in self.kept else self.named.get(name)

    def _recurrent(self, layer: Layer, op: ops.Recurrent, x: Tensor) -> Tensor:
        """By PyTorch's own module."""
        kind = {"lstm": nn.LSTM, "gru": nn.GRU}.get(op.cell, partial(nn.RNN, nonlinearity=op.cell))
        module = kind(x.shape[1], op.features, bias=op.bias, batch_first=True, dtype=x.dtype)
        own = {n: self._parameter(layer, n.removesuffix("_l0")) for n in module.state_dict()}
        series = x[:, :, 0].transpose(1, 2)
        states, _ = torch.func.functional_call(
            module, own, series.flip(1) if op.reverse else series
        )
        return (states.flip(1) if op.reverse else states).transpose(1, 2)[:, :, None]

    def apply_layer(self, layer: Layer, inputs: list[Tensor], *parameters: Tensor) -> Tensor:
        op, x = layer.op, inputs[0]
        if isinstance(op, ops.BatchNorm):
            names = [f"{layer.name}.{role}" for role in ops.STATISTICS]
            self.statistics.update((name, self.statistics[name].to(x.dtype)) for name in names)
            training = self.training and names[0] not in self.graph.frozen
            running = (self.statistics[name] for name in names)
            return functional.batch_norm(x, *running, *parameters, training, op.momentum, op.eps)
        if isinstance(op, ops.Recurrent):
            return self._recurrent(layer, op, x)
        if isinstance(op, ops.Dropout):
            if self.training and layer.name in self.masks:
                return x * self.masks[layer.name] / (1 - op.p)
            drop = functional.dropout2d if op.by_channel else functional.dropout
            return drop(x, op.p, self.training)
        return _apply(op, inputs, *parameters)

    def loss(self, x: Tensor, labels: Tensor) -> Tensor:
        outputs = self(x)
        if self.graph.loss == "softmax":
            return functional.cross_entropy(outputs, labels)
        count = outputs.shape[1]
        targets = (functional.one_hot(labels, count) if count > 1 else labels[:, None]).to(x.dtype)
        if self.graph.loss == "sigmoid":
            return functional.binary_cross_entropy_with_logits(outputs, targets)
        return functional.mse_loss(outputs, targets)


def _apply(op: ops.Op, inputs: list[Tensor], weight: Tensor, bias: Tensor | None) -> Tensor:
    x = inputs[0]
    match op:
        case ops.Conv():
            x, padding = _padded(x, op.window, 0.0, any_amount=True)
            return functional.conv2d(
                x, weight, bias, op.window.stride, padding, op.dilation, op.groups
            )
        case ops.Dense():
            return functional.linear(x.flatten(1), weight, bias)[:, :, None, None]
        case ops.ScaleShift():
            return x * weight[:, None, None] + (0 if bias is None else bias[:, None, None])
        case ops.MaxPool():
            x, _ = _padded(x, op.window, -torch.inf)
            return functional.max_pool2d(x, op.window.kernel, op.window.stride)
        case ops.AvgPool():
            return _average(x, op)
        case ops.Relu():
            return functional.relu(x)
        case ops.Activation():
            return ACTIVATIONS[op.function](x)
        case ops.Flatten():
            return x.flatten(1)[:, :, None, None]
        case ops.Add():
            return x + inputs[1]
        case ops.Concat():
            return torch.cat(inputs, 1 + op.axis)
        case ops.Mul():
            return x * inputs[1]
        case ops.ConvTranspose():
            geometry = (op.window.stride, op.window.padding[:2], op.output_padding, op.groups)
            return functional.conv_transpose2d(x, weight, bias, *geometry)
        case ops.PRelu():
            return functional.prelu(x, weight)
        case ops.Reshape():
            return x.reshape(-1, *op.shape)
        case ops.Transpose():
            return x.permute(0, *(1 + axis for axis in op.axes))
        case ops.Select():
            channels, rows, columns = map(list, op.indices(x.shape[1:]))
            return functional.pad(x, (0, 1) * 3)[:, channels][:, :, rows][:, :, :, columns]
        case ops.Interpolate():
            return functional.interpolate(x, op.size, None, "bilinear", op.align_corners)
        case ops.ChannelMean():
            return x.mean(1, keepdim=True)
    raise NotImplementedError(op)


def _padded(
    x: Tensor, window: Window, value: float, any_amount: bool = False
) -> tuple[Tensor, tuple[int, int]]:
    """Pad here only what PyTorch's own, faster padding cannot express."""
    top, left, bottom, right = window.padding
    if (top, left) == (bottom, right) and (any_amount or top == left == 0):
        return x, (top, left)
    return functional.pad(x, (left, right, top, bottom), value=value), (0, 0)


def _average(x: Tensor, op: ops.AvgPool) -> Tensor:
    def pool(values: Tensor) -> Tensor:
        padded, _ = _padded(values, op.window, 0.0)
        return functional.avg_pool2d(padded, op.window.kernel, op.window.stride)

    return pool(x) if op.counted == op.window.padding else pool(x) / pool(torch.ones_like(x))
