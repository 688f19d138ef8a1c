"""The operations of a model graph: their settings, output shapes and parameters."""

import math
from dataclasses import dataclass

from ftrain.errors import FtrainError
from ftrain.ir import functions
from ftrain.ir.functions import Expression
from ftrain.ir.window import Padding, Shape, Window

MAX_POOL_TAPS = 1 << 15
# What a batch norm stores beside its weights, under PyTorch's names.
STATISTICS = ("running_mean", "running_var")


@dataclass(frozen=True)
class Op:
    """By default: one input, the same shape out, no parameters."""

    def output_shape(self, *inputs: Shape) -> Shape:
        (shape,) = inputs
        return shape

    def parameter_shapes(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        """The arrays that the layer stores, under PyTorch's names and in its layout."""
        return {}

    def parameter_count(self, shape: Shape) -> int:
        shapes = self.parameter_shapes(shape)
        return sum(math.prod(size) for role, size in shapes.items() if role not in STATISTICS)


@dataclass(frozen=True)
class Conv(Op):
    channels: int
    window: Window
    groups: int = 1
    bias: bool = True

    def output_shape(self, *inputs: Shape) -> Shape:
        ((channels, rows, columns),) = inputs
        if self.groups < 1 or channels % self.groups or self.channels % self.groups:
            raise FtrainError(
                f"{self.groups} groups do not divide {channels} and {self.channels} channels"
            )
        return (self.channels, *self.window.positions(rows, columns))

    def parameter_shapes(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        return _weights((self.channels, shape[0] // self.groups, *self.window.kernel), self.bias)


@dataclass(frozen=True)
class Dense(Op):
    """Reads its input flattened in channel, row, column order."""

    features: int
    bias: bool = True

    def output_shape(self, *inputs: Shape) -> Shape:
        return (self.features, 1, 1)

    def parameter_shapes(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        return _weights((self.features, math.prod(shape)), self.bias)


@dataclass(frozen=True)
class ScaleShift(Op):
    """One trainable scale and shift a channel."""

    bias: bool = True

    def parameter_shapes(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        return _weights((shape[0],), self.bias)


@dataclass(frozen=True)
class Normalise(ScaleShift):
    """A scale and shift that is never trained."""


@dataclass(frozen=True)
class InputScaling(Normalise):
    """A fixed scale and shift of the model's input, which nothing else may read.

    The host applies it before it rounds the samples, so that no feature is lost to its unit.
    """


@dataclass(frozen=True)
class BatchNorm(Op):
    """PyTorch's batch normalisation, over the samples, rows and columns of each channel."""

    eps: float = 1e-5
    momentum: float | None = 0.1  # the batch's share of the running statistics; None averages all
    affine: bool = True

    def __post_init__(self) -> None:
        if not (self.eps >= 0 and 0 <= (self.momentum or 0) <= 1):
            raise FtrainError("batch norm needs an eps of 0 or more, and a momentum from 0 to 1")

    def parameter_shapes(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        trained = _weights(shape[:1], bias=True) if self.affine else {}
        return trained | dict.fromkeys(STATISTICS, shape[:1])


@dataclass(frozen=True)
class Dropout(Op):
    """In training, zeroes each value with probability `p`, and divides the others by `1 - p`."""

    p: float = 0.5
    by_channel: bool = False  # drops whole channels, as Dropout2d does

    def __post_init__(self) -> None:
        if not 0 <= self.p <= 1:
            raise FtrainError(f"dropout's probability must be from 0 to 1, not {self.p}")


@dataclass(frozen=True)
class Pool(Op):
    window: Window

    def output_shape(self, *inputs: Shape) -> Shape:
        ((channels, rows, columns),) = inputs
        window = self.window
        if any(pad >= size for pad, size in zip(window.padding, window.kernel * 2, strict=True)):
            raise FtrainError("a pool's padding must be smaller than its kernel")
        if window.taps > MAX_POOL_TAPS:
            raise FtrainError(f"a pool's window may hold {MAX_POOL_TAPS} values, not {window.taps}")
        return (channels, *window.positions(rows, columns))


@dataclass(frozen=True)
class MaxPool(Pool):
    pass


@dataclass(frozen=True)
class AvgPool(Pool):
    """Divides by the taps that fall on the input or on `counted`, a part of the padding."""

    counted: Padding = (0, 0, 0, 0)

    def __post_init__(self) -> None:
        if not all(0 <= n <= pad for n, pad in zip(self.counted, self.window.padding, strict=True)):
            raise FtrainError(f"a pool cannot count {self.counted} of {self.window.padding} pads")


@dataclass(frozen=True)
class Relu(Op):
    pass


@dataclass(frozen=True)
class Activation(Op):
    """Any function of one value, through a table. `kind` is only what `inspect` calls it."""

    function: Expression
    kind: str = "table"

    def __post_init__(self) -> None:
        functions.check(self.function)


@dataclass(frozen=True)
class Flatten(Op):
    def output_shape(self, *inputs: Shape) -> Shape:
        (shape,) = inputs
        return (math.prod(shape), 1, 1)


@dataclass(frozen=True)
class Add(Op):
    def output_shape(self, *inputs: Shape) -> Shape:
        if len(inputs) != 2 or inputs[0] != inputs[1]:
            raise FtrainError(f"add takes two inputs of one shape, not {inputs}")
        return inputs[0]


@dataclass(frozen=True)
class Concat(Op):
    """Joins its inputs along the channels."""

    def output_shape(self, *inputs: Shape) -> Shape:
        if len({shape[1:] for shape in inputs}) != 1:
            raise FtrainError(f"concat takes inputs of equal rows and columns, not {inputs}")
        return (sum(shape[0] for shape in inputs), *inputs[0][1:])


def _weights(shape: tuple[int, ...], bias: bool) -> dict[str, tuple[int, ...]]:
    return {"weight": shape, "bias": shape[:1]} if bias else {"weight": shape}
