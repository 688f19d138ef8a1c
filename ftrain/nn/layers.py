"""The layers, with the arguments of their namesakes in `torch.nn`.

An input size may be None, to take it from the layer before.
"""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.ir import padding as modes
from ftrain.ir.arrangement import in_order, is_in_order
from ftrain.ir.functions import Expression
from ftrain.ir.window import Window
from ftrain.nn import functional
from ftrain.nn.functional import Pair, one_row, pair
from ftrain.nn.module import UNTRACKED_STATISTICS, Module
from ftrain.nn.tensor import IMAGE, SERIES, Misfit, Tensor


class Leaf(Module):
    """A module without parts, whose layer takes the module's own name."""

    def __call__(self, *inputs: Any) -> Any:
        if len(inputs) != 1 or not isinstance(inputs[0], Tensor):
            return super().__call__(*inputs)
        trace = inputs[0].trace
        trace.leaf = trace.paths.get(id(self), "")
        try:
            return self.forward(*inputs)
        finally:
            trace.leaf = ""


class _Weighted(Leaf):
    kind: ClassVar[str]
    in_size: int | None

    def op(self, x: Tensor) -> ops.Op:
        raise NotImplementedError

    def forward(self, *inputs: Any) -> Tensor:
        (x,) = inputs
        op = self.op(x)
        check_size(self, x, self.in_size, 1)
        return x.of(x.trace.add_weighted(self, self.kind, op, x.channels_first(), x.trace.leaf))


def check_size(module: Module, x: Tensor, size: int | None, dim: int) -> None:
    """Refuse a tensor that has another size along `dim` than the module takes."""
    if size not in (None, x.shape[x.axis(dim)]):
        unit = "features" if x.flat or dim == -1 else "channels"
        raise Misfit(
            f"{x.trace.leaf or type(module).__name__} takes {size} {unit}, but gets "
            f"{x.shape[dim]} from samples of {x.trace.graph.input_shape}; "
            "None in place of that size fits any data"
        )


class _Sliding(_Weighted):
    rank: ClassVar[int] = IMAGE

    def _pair(self, value: Pair, rows: int = 1) -> tuple[int, int]:
        return pair(value) if self.rank == IMAGE else one_row(value, rows)


@dataclasses.dataclass(eq=False)
class Conv2d(_Sliding):
    in_channels: int | None
    out_channels: int
    kernel_size: Pair
    stride: Pair = 1
    padding: Pair | str = 0  # or "same" or "valid"
    dilation: Pair = 1
    groups: int = 1
    bias: bool = True
    padding_mode: str = "zeros"
    kind = "conv"

    def op(self, x: Tensor) -> ops.Conv:
        self.in_size, size = self.in_channels, functional.image_size(x, self.rank)
        window = Window(self._pair(self.kernel_size), self._pair(self.stride))
        pads, dilation = (0, 0, 0, 0), self._pair(self.dilation)
        if not isinstance(self.padding, str):
            pads = self._pair(self.padding, 0) * 2
        elif self.padding == "same":
            pads = modes.same(window.dilated(dilation), size).padding
        elif self.padding != "valid":
            raise FtrainError(f"padding is a size, 'same' or 'valid', not {self.padding!r}")
        window = dataclasses.replace(window, padding=pads)
        return ops.Conv(int(self.out_channels), window, int(self.groups), bool(self.bias), dilation)

    def forward(self, *inputs: Any) -> Tensor:
        if self.padding_mode == "zeros":
            return super().forward(*inputs)
        (x,), op = inputs, self.op(*inputs)
        check_size(self, x, self.in_size, 1)
        top, left, bottom, right = op.window.padding
        x = functional.pad(x, (left, right, top, bottom)[: 2 * x.ndim - 4], self.padding_mode)
        op = dataclasses.replace(op, window=Window(op.window.kernel, op.window.stride))
        return x.of(x.trace.add_weighted(self, self.kind, op, x.channels_first(), x.trace.leaf))


class LazyConv2d(Conv2d):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(None, *arguments, **keywords)


class Conv1d(Conv2d):
    rank = SERIES


class LazyConv1d(LazyConv2d):
    rank = SERIES


@dataclasses.dataclass(eq=False)
class ConvTranspose2d(_Sliding):
    in_channels: int | None
    out_channels: int
    kernel_size: Pair
    stride: Pair = 1
    padding: Pair = 0
    output_padding: Pair = 0
    groups: int = 1
    bias: bool = True
    dilation: Pair = 1
    kind = "upconv"

    def op(self, x: Tensor) -> ops.Op:
        self.in_size, _ = self.in_channels, functional.image_size(x, self.rank)
        if self._pair(self.dilation) != (1, 1):
            raise FtrainError("a transposed convolution cannot be dilated")
        pads, extra = self._pair(self.padding, 0) * 2, self._pair(self.output_padding, 0)
        window = Window(self._pair(self.kernel_size), self._pair(self.stride), pads)
        channels, groups = int(self.out_channels), int(self.groups)
        return ops.ConvTranspose(channels, window, groups, bool(self.bias), extra)


class ConvTranspose1d(ConvTranspose2d):
    rank = SERIES


@dataclasses.dataclass(eq=False)
class PReLU(_Weighted):
    """Its slopes start at 0.25."""

    num_parameters: int | None = 1
    kind = "prelu"

    def op(self, x: Tensor) -> ops.Op:
        self.in_size = None if self.num_parameters == 1 else self.num_parameters
        return ops.PRelu(by_channel=self.num_parameters != 1)


@dataclasses.dataclass(eq=False)
class Linear(Leaf):
    """Over the last dimension: of a series or an image, that is a 1x1 convolution."""

    in_features: int | None
    out_features: int
    bias: bool = True

    def forward(self, *inputs: Any) -> Tensor:
        (x,) = inputs
        trace, view, features = x.trace, x.values, int(self.out_features)
        if x.ndim > SERIES and self.in_features != x.shape[-1]:
            raise Misfit(f"Linear takes flat features, not {x.shape}; put a Flatten before it")
        check_size(self, x, self.in_features, -1)

        def add(op: ops.Op, source: str) -> str:
            return trace.add_weighted(self, "fc", op, source, trace.leaf)

        if not x.flat:
            op = ops.Conv(features, Window(), bias=bool(self.bias))
            return x.like(trace.at_each_position(view, lambda source: add(op, source)))
        is_ready = not view.partial and is_in_order(view.order)
        source = trace.computed(view).layer if is_ready else x.channels_first()
        layer = add(ops.Dense(features, bool(self.bias)), source)
        return x.like(view.of(layer, in_order((1, features))))


class LazyLinear(Linear):
    def __init__(self, out_features: int, bias: bool = True) -> None:
        super().__init__(None, out_features, bias)


@dataclasses.dataclass(eq=False)
class BatchNorm2d(_Weighted):
    num_features: int | None = None
    eps: float = 1e-5
    momentum: float | None = 0.1
    affine: bool = True
    track_running_stats: bool = True
    kind = "norm"

    def op(self, x: Tensor) -> ops.Op:
        self.in_size = self.num_features
        if not self.track_running_stats:
            raise FtrainError(f"{x.trace.leaf or type(self).__name__}: {UNTRACKED_STATISTICS}")
        momentum = None if self.momentum is None else float(self.momentum)
        return ops.BatchNorm(float(self.eps), momentum, bool(self.affine))


class LazyBatchNorm2d(BatchNorm2d):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(None, *arguments, **keywords)


BatchNorm1d, LazyBatchNorm1d = BatchNorm2d, LazyBatchNorm2d


@dataclasses.dataclass(eq=False)
class Dropout(Leaf):
    p: float = 0.5
    inplace: bool = False

    def forward(self, *inputs: Any) -> Tensor:
        return functional.dropout(inputs[0], self.p)


class Dropout2d(Dropout):
    def forward(self, *inputs: Any) -> Tensor:
        return functional.dropout2d(inputs[0], self.p)


Dropout1d = Dropout2d


def _from_function(name: str, function: Callable[..., Tensor]) -> type[Module]:
    """A module that is built with the function's arguments after the first."""
    signature = inspect.signature(function)

    def remember(self: Any, *arguments: Any, **keywords: Any) -> None:
        self.settings = signature.bind(None, *arguments, **keywords)

    def forward(self: Any, x: Tensor) -> Tensor:
        return function(x, *self.settings.args[1:], **self.settings.kwargs)

    remember.__signature__ = signature  # type: ignore[attr-defined]
    members = {"__init__": remember, "forward": forward, "__module__": "ftrain.nn"}
    return type(name, (Leaf,), members)


def _activation(x: Tensor, function: Expression | Callable[[Tensor], Tensor]) -> Tensor:
    return function(x) if callable(function) else x.apply(function)


Activation = _from_function("Activation", _activation)
AdaptiveAvgPool1d = _from_function("AdaptiveAvgPool1d", functional.adaptive_avg_pool1d)
AdaptiveAvgPool2d = _from_function("AdaptiveAvgPool2d", functional.adaptive_avg_pool2d)
AdaptiveMaxPool1d = _from_function("AdaptiveMaxPool1d", functional.adaptive_max_pool1d)
AdaptiveMaxPool2d = _from_function("AdaptiveMaxPool2d", functional.adaptive_max_pool2d)
AvgPool1d = _from_function("AvgPool1d", functional.avg_pool1d)
AvgPool2d = _from_function("AvgPool2d", functional.avg_pool2d)
ChannelShuffle = _from_function("ChannelShuffle", functional.channel_shuffle)
ELU = _from_function("ELU", functional.elu)
Flatten = _from_function("Flatten", functional.flatten)
GELU = _from_function("GELU", functional.gelu)
Hardsigmoid = _from_function("Hardsigmoid", functional.hardsigmoid)
Hardswish = _from_function("Hardswish", functional.hardswish)
Hardtanh = _from_function("Hardtanh", functional.hardtanh)
Identity = _from_function("Identity", lambda x: x)
LeakyReLU = _from_function("LeakyReLU", functional.leaky_relu)
LogSoftmax = _from_function("LogSoftmax", functional.log_softmax)
MaxPool1d = _from_function("MaxPool1d", functional.max_pool1d)
MaxPool2d = _from_function("MaxPool2d", functional.max_pool2d)
Mish = _from_function("Mish", functional.mish)
PixelShuffle = _from_function("PixelShuffle", functional.pixel_shuffle)
ReLU = _from_function("ReLU", functional.relu)
ReLU6 = _from_function("ReLU6", functional.relu6)
SELU = _from_function("SELU", functional.selu)
Sigmoid = _from_function("Sigmoid", functional.sigmoid)
SiLU = _from_function("SiLU", functional.silu)
Softmax = _from_function("Softmax", functional.softmax)
Softplus = _from_function("Softplus", functional.softplus)
Tanh = _from_function("Tanh", functional.tanh)
Unflatten = _from_function("Unflatten", Tensor.unflatten)
Upsample = _from_function("Upsample", functional.interpolate)
