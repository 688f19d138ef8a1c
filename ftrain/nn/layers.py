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
from ftrain.ir.functions import Expression
from ftrain.ir.window import Window
from ftrain.nn import functional
from ftrain.nn.functional import Pair, one_row, pair
from ftrain.nn.module import UNTRACKED_STATISTICS, Module
from ftrain.nn.tensor import IMAGE, SERIES, Misfit, Tensor


class _Layer(Module):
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


class _Weighted(_Layer):
    kind: ClassVar[str]
    in_size: int | None

    def op(self, x: Tensor) -> ops.Op:
        raise NotImplementedError

    def forward(self, *inputs: Any) -> Tensor:
        (x,) = inputs
        x.check_channels_first()
        op, label = self.op(x), x.trace.leaf or type(self).__name__
        if self in x.trace.weighted:
            raise FtrainError(f"{label} is called twice, and layers cannot share weights")
        x.trace.weighted.add(self)
        if self.in_size not in (None, x.shape[1]):
            raise Misfit(
                f"{label} takes {self.in_size} {'features' if x.flat else 'channels'}, but gets "
                f"{x.shape[1]} from samples of {x.trace.graph.input_shape}; "
                "None in place of that size fits any data"
            )
        return x.through(op, self.kind)


@dataclasses.dataclass(eq=False)
class Conv2d(_Weighted):
    in_channels: int | None
    out_channels: int
    kernel_size: Pair
    stride: Pair = 1
    padding: Pair | str = 0  # or "same" or "valid"
    dilation: Pair = 1
    groups: int = 1
    bias: bool = True
    kind = "conv"
    rank: ClassVar[int] = IMAGE

    def _pair(self, value: Pair, rows: int = 1) -> tuple[int, int]:
        return pair(value) if self.rank == IMAGE else one_row(value, rows)

    def op(self, x: Tensor) -> ops.Op:
        self.in_size, size = self.in_channels, functional.image_size(x, self.rank)
        if self._pair(self.dilation) != (1, 1):
            raise FtrainError("dilated kernels are not supported")
        window = Window(self._pair(self.kernel_size), self._pair(self.stride))
        if not isinstance(self.padding, str):
            window = dataclasses.replace(window, padding=self._pair(self.padding, 0) * 2)
        elif self.padding == "same":
            window = modes.same(window, size)
        elif self.padding != "valid":
            raise FtrainError(f"padding is a size, 'same' or 'valid', not {self.padding!r}")
        return ops.Conv(int(self.out_channels), window, int(self.groups), bool(self.bias))


class LazyConv2d(Conv2d):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(None, *arguments, **keywords)


class Conv1d(Conv2d):
    rank = SERIES


class LazyConv1d(LazyConv2d):
    rank = SERIES


@dataclasses.dataclass(eq=False)
class Linear(_Weighted):
    in_features: int | None
    out_features: int
    bias: bool = True
    kind = "fc"

    def op(self, x: Tensor) -> ops.Op:
        self.in_size = self.in_features
        if not x.flat:
            raise Misfit(f"Linear takes flat features, not {x.shape}; put a Flatten before it")
        return ops.Dense(int(self.out_features), bool(self.bias))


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
class Dropout(_Layer):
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
    return type(name, (_Layer,), members)


def _activation(x: Tensor, function: Expression | Callable[[Tensor], Tensor]) -> Tensor:
    return function(x) if callable(function) else x.apply(function)


Activation = _from_function("Activation", _activation)
AdaptiveAvgPool1d = _from_function("AdaptiveAvgPool1d", functional.adaptive_avg_pool1d)
AdaptiveAvgPool2d = _from_function("AdaptiveAvgPool2d", functional.adaptive_avg_pool2d)
AdaptiveMaxPool1d = _from_function("AdaptiveMaxPool1d", functional.adaptive_max_pool1d)
AdaptiveMaxPool2d = _from_function("AdaptiveMaxPool2d", functional.adaptive_max_pool2d)
AvgPool1d = _from_function("AvgPool1d", functional.avg_pool1d)
AvgPool2d = _from_function("AvgPool2d", functional.avg_pool2d)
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
ReLU = _from_function("ReLU", functional.relu)
ReLU6 = _from_function("ReLU6", functional.relu6)
SELU = _from_function("SELU", functional.selu)
Sigmoid = _from_function("Sigmoid", functional.sigmoid)
SiLU = _from_function("SiLU", functional.silu)
Softmax = _from_function("Softmax", functional.softmax)
Softplus = _from_function("Softplus", functional.softplus)
Tanh = _from_function("Tanh", functional.tanh)
