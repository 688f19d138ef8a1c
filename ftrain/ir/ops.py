"""The operations of a model graph: their settings, output shapes and parameters."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ftrain.errors import FtrainError
from ftrain.ir import functions
from ftrain.ir.functions import Expression
from ftrain.ir.window import Padding, Shape, Window

MAX_POOL_TAPS = 1 << 15
# The gates of each recurrent cell, which lie in its weights in PyTorch's order.
GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
MAX_STEPS = 5000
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
    dilation: tuple[int, int] = (1, 1)

    def output_shape(self, *inputs: Shape) -> Shape:
        ((channels, rows, columns),) = inputs
        _check_groups(self.groups, channels, self.channels)
        return (self.channels, *self.window.dilated(self.dilation).positions(rows, columns))

    def parameter_shapes(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        return _weights((self.channels, shape[0] // self.groups, *self.window.kernel), self.bias)


@dataclass(frozen=True)
class ConvTranspose(Op):
    """A convolution's input gradient, as a layer. The window's padding is cut off the output."""

    channels: int
    window: Window
    groups: int = 1
    bias: bool = True
    output_padding: tuple[int, int] = (0, 0)

    def output_shape(self, *inputs: Shape) -> Shape:
        ((channels, *size),), window = inputs, self.window
        _check_groups(self.groups, channels, self.channels)
        if not all(0 <= n < s for n, s in zip(self.output_padding, window.stride, strict=True)):
            raise FtrainError("the output's padding must be smaller than the stride")
        rows, columns = (
            (size[axis] - 1) * window.stride[axis]
            + window.kernel[axis]
            - sum(window.padding[axis::2])
            + self.output_padding[axis]
            for axis in range(2)
        )
        return self.channels, rows, columns

    def parameter_shapes(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        weight = (shape[0], self.channels // self.groups, *self.window.kernel)
        return {"weight": weight, "bias": (self.channels,)} if self.bias else {"weight": weight}


@dataclass(frozen=True)
class Recurrent(Op):
    """One layer and direction of PyTorch's RNN, LSTM or GRU, from a state of zeros.

    It takes (channels, 1, steps), and gives its state after each step: (features, 1, steps).
    """

    cell: str  # a key of GATES
    features: int
    bias: bool = True
    reverse: bool = False

    def output_shape(self, *inputs: Shape) -> Shape:
        ((_, rows, steps),) = inputs
        if self.cell not in GATES:
            raise FtrainError(f"a recurrent cell is one of {', '.join(GATES)}, not {self.cell!r}")
        if rows != 1 or steps > MAX_STEPS:
            raise FtrainError(f"it takes a series of up to {MAX_STEPS:,} steps, not {rows}x{steps}")
        return self.features, 1, steps

    def parameter_shapes(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        rows = GATES[self.cell] * self.features
        weights = {"weight_ih": (rows, shape[0]), "weight_hh": (rows, self.features)}
        return weights | dict.fromkeys(("bias_ih", "bias_hh") if self.bias else (), (rows,))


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
class PRelu(Op):
    """A ReLU whose slope below zero is trained: one for each channel, or one for all."""

    by_channel: bool = True

    def parameter_shapes(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        return {"weight": (shape[0] if self.by_channel else 1,)}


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
class Reshape(Op):
    """The same values in channel, row, column order, under another shape."""

    shape: Shape

    def output_shape(self, *inputs: Shape) -> Shape:
        (shape,) = inputs
        if math.prod(shape) != math.prod(self.shape):
            raise FtrainError(f"a sample of {shape} cannot be seen as {self.shape}")
        return self.shape


@dataclass(frozen=True)
class Transpose(Op):
    axes: tuple[int, int, int]  # the input's axis that each of the output's is

    def output_shape(self, *inputs: Shape) -> Shape:
        (shape,) = inputs
        if sorted(self.axes) != [0, 1, 2]:
            raise FtrainError(f"{self.axes} is no order of channels, rows and columns")
        return shape[self.axes[0]], shape[self.axes[1]], shape[self.axes[2]]


@dataclass(frozen=True)
class Select(Op):
    """Takes the listed channels, rows and columns; -1 gives zeros, and None takes all.

    That is a slice, a split, a shuffle, a flip, padding of any kind, or nearest upsampling.
    """

    channels: tuple[int, ...] | None = None
    rows: tuple[int, ...] | None = None
    columns: tuple[int, ...] | None = None

    def indices(self, shape: Shape) -> list[Sequence[int]]:
        listed = zip((self.channels, self.rows, self.columns), shape, strict=True)
        return [range(size) if chosen is None else chosen for chosen, size in listed]

    def output_shape(self, *inputs: Shape) -> Shape:
        (shape,) = inputs
        channels, rows, columns = indices = self.indices(shape)
        if not all(-1 <= n < size for own, size in zip(indices, shape, strict=True) for n in own):
            raise FtrainError(f"it selects values that a sample of {shape} does not have")
        return len(channels), len(rows), len(columns)


@dataclass(frozen=True)
class Interpolate(Op):
    """Bilinear resizing to `size`, as PyTorch's without antialiasing."""

    size: tuple[int, int]
    align_corners: bool = False
    scales: tuple[float, float] | None = None  # where they, and not the sizes, place the outputs

    def output_shape(self, *inputs: Shape) -> Shape:
        (shape,) = inputs
        if self.scales and not min(self.scales) > 0:
            raise FtrainError(f"its scales must be above zero, not {self.scales}")
        return shape[0], *self.size


@dataclass(frozen=True)
class ChannelMean(Op):
    def output_shape(self, *inputs: Shape) -> Shape:
        (shape,) = inputs
        return 1, *shape[1:]


@dataclass(frozen=True)
class Elementwise(Op):
    """Of two inputs. Along an axis where one has a single value, that serves all the other's."""

    def output_shape(self, *inputs: Shape) -> Shape:
        sizes = list(zip(*inputs, strict=True))
        if len(inputs) != 2 or any(len({*pair, 1}) > 2 for pair in sizes):
            kind = type(self).__name__.lower()
            raise FtrainError(f"{kind} takes two inputs of one shape, or that broadcast: {inputs}")
        channels, rows, columns = map(max, sizes)
        return channels, rows, columns


@dataclass(frozen=True)
class Add(Elementwise):
    pass


@dataclass(frozen=True)
class Mul(Elementwise):
    pass


@dataclass(frozen=True)
class Concat(Op):
    """Joins its inputs along the channels (axis 0) or the columns (axis 2)."""

    axis: int = 0

    def output_shape(self, *inputs: Shape) -> Shape:
        if self.axis not in (0, 2):
            raise FtrainError("concat joins along the channels or the columns")
        if len({shape[1:] if self.axis == 0 else shape[:2] for shape in inputs}) != 1:
            others = "rows and columns" if self.axis == 0 else "channels and rows"
            raise FtrainError(f"concat takes inputs of equal {others}, not {inputs}")
        (channels, rows, columns), total = inputs[0], sum(shape[self.axis] for shape in inputs)
        return (total, rows, columns) if self.axis == 0 else (channels, rows, total)


def _check_groups(groups: int, inputs: int, outputs: int) -> None:
    if groups < 1 or inputs % groups or outputs % groups:
        raise FtrainError(f"{groups} groups do not divide {inputs} and {outputs} channels")


def _weights(shape: tuple[int, ...], bias: bool) -> dict[str, tuple[int, ...]]:
    return {"weight": shape, "bias": shape[:1]} if bias else {"weight": shape}
