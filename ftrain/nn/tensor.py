"""The stand-in that `forward` computes with, and the trace that it leaves."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir import functions, ops
from ftrain.ir.arrangement import in_order
from ftrain.ir.functions import Expression, X
from ftrain.ir.graph import Graph
from ftrain.ir.views import MIXES_SAMPLES, View, ViewBuilder
from ftrain.numbers import ceil_div

BATCH = -1
FLAT, SERIES, IMAGE = 2, 3, 4  # the ranks of tensors


class Misfit(FtrainError):
    """The input has another size than the module expects."""


class Trace(ViewBuilder):
    """The graph so far, and the modules that are running."""

    def __init__(self, graph: Graph, paths: dict[int, str]) -> None:
        super().__init__(graph)
        self.paths = paths  # of each module, by its id
        self._reserved = set(paths.values())
        self.scopes: list[str] = [""]  # the paths of the modules with parts
        self.leaf = ""  # the path of the module without parts that is running, if any
        self.owners: dict[object, str] = {}  # the first layer of each module that has weights
        self._counts: Counter[str] = Counter()

    def add(self, kind: str, op: ops.Op, *inputs: str, name: str = "", shares: str = "") -> str:
        """A layer called `name`, or where that is empty or taken, numbered in its module."""
        stem = f"{self.scopes[-1]}.{kind}".lstrip(".") if not name else f"{name}_"
        numbered = False
        while not name or name in self.graph.shapes or (numbered and name in self._reserved):
            self._counts[stem] += 1
            name, numbered = f"{stem}{self._counts[stem]}", True
        return self.graph.add(name, op, *inputs, shares=shares)

    def add_weighted(self, key: object, kind: str, op: ops.Op, x: str, name: str) -> str:
        """Layers with one `key`, as those of a module that is called twice, share their weights."""
        layer = self.add(kind, op, x, name=name, shares=self.owners.get(key, ""))
        self.owners.setdefault(key, layer)
        return layer


@dataclass(frozen=True, eq=False)
class Tensor:
    """A batch of a layer's outputs. It has a shape, but no values."""

    trace: Trace
    _view: View
    softmax_axis: int | None = None
    refusal: str = ""  # why it cannot be computed with

    @property
    def values(self) -> View:
        if self.softmax_axis is not None:
            raise FtrainError("softmax can only be the model's last step, as part of the loss")
        if self.refusal:
            raise FtrainError(self.refusal)
        return self._view

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch size is -1."""
        sizes = enumerate(self._view.order.shape)
        return tuple(BATCH if axis == self._view.batch else size for axis, size in sizes)

    @property
    def ndim(self) -> int:
        return self._view.order.ndim

    @property
    def flat(self) -> bool:
        return self.ndim == FLAT

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        return self.ndim

    def like(self, view: View) -> "Tensor":
        return Tensor(self.trace, view)

    def axis(self, dim: int) -> int:
        """The axis, counted from the front. It must not be the batch's."""
        if not -self.ndim <= dim < self.ndim:
            raise Misfit(f"a tensor of {self.shape} has no dimension {dim}")
        if dim % self.ndim == self._view.batch:
            raise FtrainError(f"dimension {dim} of {self.shape} is the batch: {MIXES_SAMPLES}")
        return dim % self.ndim

    def channels_first(self) -> str:
        """A layer that holds these values in their order, with dimension 1 as its channels."""
        return self.trace.channels_first(self.values, self.axis(1)).layer

    def of(self, layer: str) -> "Tensor":
        """A layer's output, with as many dimensions as this tensor."""
        channels, *size = self.trace.graph.shapes[layer]
        if self.values.batch or self.ndim > IMAGE:
            raise Misfit(f"a layer takes the batch and up to 3 more dimensions, not {self.shape}")
        return self.like(View(layer, in_order((1, channels, *size[IMAGE - self.ndim :]))))

    def through(self, op: ops.Op, kind: str) -> "Tensor":
        """The output of a new layer without weights."""
        return self.of(self.trace.add(kind, op, self.channels_first(), name=self.trace.leaf))

    def apply(self, function: Expression, kind: str = "table") -> "Tensor":
        """Any function of one value; see `ftrain.ir.functions`."""
        view = self.trace.applied(self.values, function, kind)
        return self.like(dataclasses.replace(view, name=self.trace.leaf or view.name))

    def relu(self) -> "Tensor":
        return self.apply(functions.RELU, "relu")

    def sigmoid(self) -> "Tensor":
        return self.apply(functions.SIGMOID, "sigmoid")

    def tanh(self) -> "Tensor":
        return self.apply(functions.TANH, "tanh")

    def contiguous(self) -> "Tensor":
        return self

    def view(self, *shape: Any) -> "Tensor":
        sizes, view = _sizes(shape), self.values
        before = math.prod(view.order.shape[: view.batch])
        for batch, size in enumerate(sizes):
            if size == BATCH and math.prod(sizes[:batch]) == before:
                try:
                    order = view.order.reshape(*sizes[:batch], 1, *sizes[batch + 1 :])
                except ValueError:
                    break
                return self.like(dataclasses.replace(view, order=order, batch=batch))
        raise Misfit(f"a tensor of {self.shape} cannot be seen as {sizes}")

    reshape = view

    def flatten(self, start_dim: int = 1, end_dim: int = -1) -> "Tensor":
        axes = [self.axis(dim) for dim in range(start_dim % self.ndim, end_dim % self.ndim + 1)]
        merged = math.prod(self.shape[axis] for axis in axes)
        return self.view(*self.shape[: axes[0]], merged, *self.shape[axes[-1] + 1 :])

    def unflatten(self, dim: int, sizes: Sequence[int]) -> "Tensor":
        axis = self.axis(dim)
        return self.view(*self.shape[:axis], *sizes, *self.shape[axis + 1 :])

    def squeeze(self, dim: int | None = None) -> "Tensor":
        axes = range(self.ndim) if dim is None else [dim % self.ndim]
        return self.view([n for axis, n in enumerate(self.shape) if n != 1 or axis not in axes])

    def unsqueeze(self, dim: int) -> "Tensor":
        axis = dim % (self.ndim + 1)
        return self.view(*self.shape[:axis], 1, *self.shape[axis:])

    def permute(self, *dims: Any) -> "Tensor":
        axes = _sizes(dims)
        if sorted(axis + self.ndim * (axis < 0) for axis in axes) != list(range(self.ndim)):
            raise Misfit(f"{axes} is no order of the dimensions of {self.shape}")
        return self.like(self.values.transposed(axes))

    def transpose(self, dim0: int, dim1: int) -> "Tensor":
        if not all(-self.ndim <= dim < self.ndim for dim in (dim0, dim1)):
            raise Misfit(f"a tensor of {self.shape} has no dimensions {dim0} and {dim1}")
        axes = list(range(self.ndim))
        axes[dim0], axes[dim1] = axes[dim1], axes[dim0]
        return self.permute(axes)

    def take(self, dim: int, indices: Any) -> "Tensor":
        """Those indices of one dimension."""
        axis = self.axis(dim)
        try:
            return self.like(self.trace.taken(self.values, lambda order: order.take(indices, axis)))
        except IndexError as error:
            raise Misfit(f"in a tensor of {self.shape}, {error}") from None

    def __getitem__(self, key: Any) -> "Tensor":
        """Numbers, slices, `...`, None, and one list."""
        items = list(key) if isinstance(key, tuple) else [key]
        spare = self.ndim - sum(item is not None and item is not ... for item in items)
        if spare < 0:
            raise Misfit(f"a tensor of {self.shape} has too few dimensions for that index")
        if sum(isinstance(item, list) for item in items) > 1:
            raise FtrainError("an index may hold one list")
        x, axis = self, 0
        for item in items:
            if item is None:
                x, axis = x.unsqueeze(axis), axis + 1
            elif item is ... or item == slice(None):
                axis += spare if item is ... else 1
            elif isinstance(item, slice):
                x, axis = x.take(axis, np.arange(x.shape[x.axis(axis)])[item]), axis + 1
            elif isinstance(item, list):
                x, axis = x.take(axis, item), axis + 1
            else:
                x = x.take(axis, [item]).squeeze(axis)
        return x

    def split(self, split_size: int | Sequence[int], dim: int = 0) -> tuple["Tensor", ...]:
        length = self.shape[self.axis(dim)]
        if isinstance(split_size, int):
            ends = list(range(split_size, length, split_size))
        elif sum(split_size) == length:
            ends = np.cumsum(split_size)[:-1].tolist()
        else:
            raise Misfit(f"parts of {split_size} do not make dimension {dim} of {self.shape}")
        return tuple(self.take(dim, part) for part in np.split(np.arange(length), ends))

    def chunk(self, chunks: int, dim: int = 0) -> tuple["Tensor", ...]:
        return self.split(ceil_div(self.shape[self.axis(dim)], chunks), dim)

    def flip(self, *dims: Any) -> "Tensor":
        axes = tuple(map(self.axis, _sizes(dims)))
        return self.like(self.trace.taken(self.values, lambda order: np.flip(order, axes)))

    def expand_as(self, other: "Tensor") -> "Tensor":
        shape = self._broadcast_shape(other)
        return self.like(self.trace.taken(self.values, lambda order: np.broadcast_to(order, shape)))

    def mean(self, dim: int | Sequence[int], keepdim: bool = False) -> "Tensor":
        return self._reduced("mean", dim, keepdim)

    def sum(self, dim: int | Sequence[int], keepdim: bool = False) -> "Tensor":
        return self._reduced("sum", dim, keepdim)

    def amax(self, dim: int | Sequence[int], keepdim: bool = False) -> "Tensor":
        return self._reduced("max", dim, keepdim)

    def _reduced(self, kind: str, dim: int | Sequence[int], keepdim: bool) -> "Tensor":
        axes = [self.axis(each) for each in _sizes([dim])]
        return self.like(self.trace.reduced(self.values, kind, axes, keepdim, self.trace.leaf))

    def _broadcast_shape(self, other: "Tensor") -> tuple[int, ...]:
        pairs = list(zip(self.shape, other.shape, strict=False))
        if self.ndim != other.ndim or any(a != b and a * b != max(a, b) for a, b in pairs):
            raise FtrainError(f"tensors of {self.shape} and {other.shape} do not match")
        return tuple(max(*pair, 1) for pair in pairs)

    def _combine(self, primitive: str, other: "Tensor | float", swap: bool = False) -> "Tensor":
        if not isinstance(other, Tensor):
            operands = (float(other), X) if swap else (X, float(other))
            return self.apply((primitive, *operands))
        self._broadcast_shape(other)
        if same := self.trace.same_values([self.values, other.values]):
            function = functions.limited((primitive, same[0].function, same[1].function))
            return self.like(dataclasses.replace(same[0], function=function, kind="table"))
        if primitive not in ("Add", "Sub", "Mul"):
            raise FtrainError("two different tensors can only be added, subtracted or multiplied")
        op, second = ops.Mul() if primitive == "Mul" else ops.Add(), other
        if primitive == "Sub":
            second = -other
        return self.like(self.trace.combined(op, self.values, second.values))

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


def _sizes(given: Sequence[Any]) -> tuple[int, ...]:
    """Arguments that are numbers, or one sequence of them."""
    return tuple(map(int, given[0] if len(given) == 1 and np.ndim(given[0]) else given))
