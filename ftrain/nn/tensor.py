"""The stand-in that `forward` computes with, and the trace that it leaves."""

import dataclasses
import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

from ftrain.errors import FtrainError
from ftrain.ir import functions, ops
from ftrain.ir.functions import Expression, X
from ftrain.ir.graph import Graph
from ftrain.ir.window import Window

BATCH = -1
FLAT, SERIES, IMAGE = 2, 3, 4  # the ranks of tensors


class Misfit(FtrainError):
    """The input has another size than the module expects."""


class ChannelsLast(FtrainError):
    """A layer got a time series by step and channel."""


class Trace:
    """The graph so far, and the modules that are running."""

    def __init__(self, graph: Graph, paths: dict[int, str]) -> None:
        self.graph = graph
        self.paths = paths  # of each module, by its id
        self._reserved = set(paths.values())
        self.scopes: list[str] = [""]  # the paths of the modules with parts
        self.leaf = ""  # the path of the module without parts that is running, if any
        self.weighted: set[object] = set()  # the modules with weights that have run
        self.tables: dict[tuple[str, Expression], str] = {}
        self._counts: Counter[str] = Counter()

    def add(self, op: ops.Op, *inputs: str, kind: str, name: str = "") -> str:
        """A layer called `name`, or where that is empty or taken, numbered in its module."""
        stem = f"{self.scopes[-1]}.{kind}".lstrip(".") if not name else f"{name}_"
        numbered = False
        while not name or name in self.graph.shapes or (numbered and name in self._reserved):
            self._counts[stem] += 1
            name, numbered = f"{stem}{self._counts[stem]}", True
        return self.graph.add(name, op, *inputs)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A batch of a layer's outputs. It has a shape, but no values."""

    trace: Trace
    layer: str
    rank: int = IMAGE  # a series is a layer of one row
    channels_last: bool = False  # a series that is seen by step and channel
    function: Expression = X  # still to be applied; functions in a row share one table
    kind: str = "table"
    name: str = ""  # for the layer that applies the function
    is_softmax: bool = False

    @property
    def flat(self) -> bool:
        return self.rank == FLAT

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch size is -1."""
        sample = self.trace.graph.shapes[self.layer]
        if self.rank == SERIES:
            return (BATCH, *sample[:: -2 if self.channels_last else 2])
        return (BATCH, math.prod(sample)) if self.flat else (BATCH, *sample)

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def computed(self) -> str:
        """The layer that holds these values."""
        if self.is_softmax:
            raise FtrainError("softmax can only be the model's last step, as part of the loss")
        if self.function == X:
            return self.layer
        key, tables = (self.layer, self.function), self.trace.tables
        if key not in tables:
            is_relu = self.function == functions.RELU
            op = ops.Relu() if is_relu else ops.Activation(self.function, self.kind)
            tables[key] = self.trace.add(op, self.layer, kind=self.kind, name=self.name)
        return tables[key]

    def features(self) -> str:
        """The layer that holds these values, with a channel for each if the tensor is flat."""
        if self.flat and self.trace.graph.shapes[self.layer][1:] != (1, 1):
            return self.trace.add(ops.Flatten(), self.computed(), kind="flatten")
        return self.computed()

    def check_channels_first(self) -> None:
        if self.channels_last:
            raise ChannelsLast(
                "a time series must be (batch, channels, steps) here; use transpose(1, 2)"
            )

    def through(self, op: ops.Op, kind: str) -> "Tensor":
        """The output of a new layer."""
        if not isinstance(op, ops.Dropout) or op.by_channel:
            self.check_channels_first()
        source = self.computed() if isinstance(op, ops.Dense) else self.features()
        layer = self.trace.add(op, source, kind=kind, name=self.trace.leaf)
        return Tensor(self.trace, layer, self.rank, self.channels_last)

    def apply(self, function: Expression, kind: str = "table") -> "Tensor":
        """Any function of one value; see `ftrain.functions`."""
        if self.is_softmax:
            self.computed()
        composed = functions.limited(functions.compose(function, self.function))
        kind = kind if self.function == X else "table"
        name = self.trace.leaf or self.name
        return dataclasses.replace(self, function=composed, kind=kind, name=name)

    def flatten(self, start_dim: int = 1) -> "Tensor":
        if start_dim != 1:
            raise FtrainError(f"flatten starts at dimension 1, not {start_dim}")
        self.check_channels_first()
        return dataclasses.replace(self, rank=FLAT)

    def transpose(self, first: int, second: int) -> "Tensor":
        if self.rank != SERIES or {first % SERIES, second % SERIES} != {1, 2}:
            raise Misfit(f"only a time series' steps and channels can be swapped, not {self.shape}")
        return dataclasses.replace(self, channels_last=not self.channels_last)

    def permute(self, *axes: Any) -> "Tensor":
        batch, *others = axes[0] if len(axes) == 1 else axes
        if (batch, *others) == tuple(range(self.rank)):
            return self
        if batch or len(others) != 2:
            raise Misfit(f"only a time series' steps and channels can be swapped, not {self.shape}")
        return self.transpose(*others)

    def squeeze(self, dim: int) -> "Tensor":
        if self.shape[dim] != 1:
            return self
        if self.rank != SERIES or dim % SERIES != 2 - self.channels_last:
            raise Misfit(f"only a time series of one step can be squeezed, not {self.shape}")
        return dataclasses.replace(self, rank=FLAT, channels_last=False)

    def view(self, *shape: Any) -> "Tensor":
        shape = shape[0] if len(shape) == 1 and not isinstance(shape[0], int) else shape
        if tuple(shape) == self.shape:
            return self
        if tuple(shape) not in ((BATCH, -1), self.flatten().shape):
            raise FtrainError(f"a tensor of {self.shape} can be flattened, but not seen as {shape}")
        return self.flatten()

    reshape = view

    def mean(self, dim: int | tuple[int, ...], keepdim: bool = False) -> "Tensor":
        """Over an image's rows and columns, or over a time series' steps."""
        axes = {axis % self.rank for axis in ((dim,) if isinstance(dim, int) else dim)}
        if self.rank == SERIES and axes == {1}:
            pooled = self.transpose(1, 2).mean(2, keepdim)
            return pooled.transpose(1, 2) if keepdim else pooled
        if self.flat or axes != set(range(2, self.rank)):
            raise Misfit("a mean must be over the rows and columns, dim=(2, 3), or over time")
        pooled = self.through(ops.AvgPool(Window(self.trace.graph.shapes[self.layer][1:])), "pool")
        return pooled if keepdim else pooled.flatten()

    def _combine(self, primitive: str, other: "Tensor | float", swap: bool = False) -> "Tensor":
        if isinstance(other, Tensor) and (
            other.shape != self.shape or other.channels_last != self.channels_last
        ):
            raise FtrainError(f"tensors of {self.shape} and {other.shape} do not match")
        if not isinstance(other, Tensor):
            operands = (float(other), X) if swap else (X, float(other))
            return self.apply((primitive, *operands))
        if other.layer == self.layer and not (self.is_softmax or other.is_softmax):
            function = functions.limited((primitive, self.function, other.function))
            return dataclasses.replace(self, function=function, kind="table")
        if primitive not in ("Add", "Sub"):
            raise FtrainError("two different tensors can only be added, subtracted or concatenated")
        parts = self.features(), (-other if primitive == "Sub" else other).features()
        layer = self.trace.add(ops.Add(), *parts, kind="add")
        return Tensor(self.trace, layer, self.rank, self.channels_last)

    def __add__(self, other: "Tensor | float") -> "Tensor":
        return self._combine("Add", other)

    def __radd__(self, other: float) -> "Tensor":
        return self + other if other else self  # `sum` starts from 0

    def __sub__(self, other: "Tensor | float") -> "Tensor":
        return self._combine("Sub", other)

    def __rsub__(self, other: float) -> "Tensor":
        return self._combine("Sub", other, swap=True)

    def __mul__(self, other: "Tensor | float") -> "Tensor":
        return self._combine("Mul", other)

    __rmul__ = __mul__

    def __truediv__(self, other: "Tensor | float") -> "Tensor":
        return self._combine("Div", other)

    def __pow__(self, other: float) -> "Tensor":
        return self._combine("Pow", other)

    def __neg__(self) -> "Tensor":
        return self.apply(("Neg", X), "neg")

    def __bool__(self) -> bool:
        raise FtrainError("`forward` runs once, to record the layers, and cannot branch on values")
