"""Module specs: the immutable operations that every backend executes, and their operands.

`ftrain.backends.ref` defines what each one computes. Names are for people and for look-up: they
come from users, so they never go into a kernel or into HDL.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

from ftrain.ir.functions import Expression
from ftrain.ir.maps import Map
from ftrain.ir.window import Padding, Shape, Window
from ftrain.numbers import SOFTMAX_FRACTION_BITS, Format


@dataclass(frozen=True)
class Tensor:
    """Words for each sample of a minibatch.

    Tensors of one name are views of the same values, in channel, row, column order.
    """

    name: str
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def flattened(self) -> "Tensor":
        return Tensor(self.name, (self.size, 1, 1))


@dataclass(frozen=True)
class Array:
    """Integers that all samples share: weights and tables going in, gradient sums coming back."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "int16"

    @property
    def size(self) -> int:
        return math.prod(self.shape)


Handle = Tensor | Array


class Arguments(NamedTuple):
    """What a spec is told at each run, because it follows from the exponents."""

    shift: int = 0  # from the exact sum to the output word
    index_shift: int = 0  # from a word to its table index
    factors: tuple[int, ...] = ()  # that align the inputs of Add and Concat


class Report(NamedTuple):
    """What an observed spec says of its run, over the samples in use."""

    magnitude: int  # of the unrounded sums; see `ftrain.numbers.magnitude`
    saturations: int = 0  # counted in inference programs only


@dataclass(frozen=True)
class Spec:
    name: str

    @cached_property
    def handles(self) -> tuple[Handle, ...]:
        """Every operand, read or written."""
        fields = (getattr(self, name) for name in self.__match_args__)
        flat = (item for f in fields for item in (f if isinstance(f, tuple) else (f,)))
        return tuple(item for item in flat if isinstance(item, Tensor | Array))

    @property
    def outputs(self) -> tuple[Handle, ...]:
        raise NotImplementedError

    @cached_property
    def inputs(self) -> tuple[Handle, ...]:
        return tuple(handle for handle in self.handles if handle not in self.outputs)

    @property
    def observed(self) -> bool:
        """Whether it rounds sums by a predicted shift, saturates them, and reports."""
        return False

    @property
    def multiplied(self) -> tuple[Handle, ...]:
        """The operands whose exponents add up to that of its exact result."""
        raise NotImplementedError

    @property
    def macs(self) -> int:
        """A sample's dense multiply-accumulates, as convolutions and dense layers count them."""
        return 0

    def exponent(self, exponents: Mapping[str, int], words: Format) -> tuple[int, Arguments]:
        """That of its exact result, given its operands'; and the arguments that lead to it."""
        return sum(exponents[handle.name] for handle in self.multiplied), Arguments()


@dataclass(frozen=True)
class TensorSpec(Spec):
    """A spec that writes the tensor `out`."""

    out: Tensor

    @property
    def outputs(self) -> tuple[Handle, ...]:
        return (self.out,)


@dataclass(frozen=True)
class SummingSpec(TensorSpec):
    """A spec whose every output is an exact sum, rounded once."""

    @property
    def observed(self) -> bool:
        return True

    @property
    def terms(self) -> int:
        """The most terms in one sum."""
        return 1

    def bound(self, words: Format) -> int:
        """No sum, partial or whole, is further from zero than this."""
        return self.terms * words.limit**2


@dataclass(frozen=True)
class Conv(SummingSpec):
    """Also dense layers (flat input, 1x1 window) and scale-shift (1x1, a group a channel)."""

    x: Tensor
    weight: Array  # out channel, in channel of its group, row, column
    bias: Array | None  # int32, at the sum's exponent
    window: Window
    groups: int

    @property
    def terms(self) -> int:
        return math.prod(self.weight.shape[1:])

    def bound(self, words: Format) -> int:
        return super().bound(words) + (1 << words.bias_bits if self.bias else 0)

    @property
    def multiplied(self) -> tuple[Handle, ...]:
        return self.x, self.weight

    @property
    def macs(self) -> int:
        return _macs(self.weight, self.out, self.groups)


@dataclass(frozen=True)
class ConvInputGradient(SummingSpec):
    dy: Tensor
    weight: Array
    window: Window
    groups: int

    @property
    def terms(self) -> int:
        return self.dy.shape[0] // self.groups * self.window.overlaps

    @property
    def multiplied(self) -> tuple[Handle, ...]:
        return self.dy, self.weight

    @property
    def macs(self) -> int:
        return _macs(self.weight, self.dy, self.groups)


@dataclass(frozen=True)
class TransposedConv(ConvInputGradient):
    """The same sums as a layer's forward pass, so that it is the first to read its weight."""

    bias: ClassVar[None] = None


@dataclass(frozen=True)
class ConvWeightGradient(Spec):
    """Exact sums over the samples in use, for the host."""

    weight_sums: Array
    bias_sums: Array | None
    x: Tensor
    dy: Tensor
    window: Window
    groups: int

    @property
    def outputs(self) -> tuple[Handle, ...]:
        return (self.weight_sums, self.bias_sums) if self.bias_sums else (self.weight_sums,)

    @property
    def multiplied(self) -> tuple[Handle, ...]:
        return self.x, self.dy

    @property
    def macs(self) -> int:
        return _macs(self.weight_sums, self.dy, self.groups)


@dataclass(frozen=True)
class BatchNormGradient(SummingSpec):
    """Batch norm's input gradient: `a * dy + b * x + c`, with the host's `a`, `b` and `c`."""

    dy: Tensor
    x: Tensor
    weight: Array  # `a` and `b`, for each channel
    bias: Array  # `c`: int32, at the sum's exponent

    @property
    def terms(self) -> int:
        return 2

    def bound(self, words: Format) -> int:
        return super().bound(words) + (1 << words.bias_bits)

    @property
    def multiplied(self) -> tuple[Handle, ...]:
        return self.dy, self.weight


@dataclass(frozen=True)
class MaxPool(TensorSpec):
    x: Tensor
    argmax: Tensor | None  # each window's winning tap, row-major; left out if nothing needs it
    window: Window

    @property
    def outputs(self) -> tuple[Handle, ...]:
        return (self.out, self.argmax) if self.argmax else (self.out,)

    @property
    def multiplied(self) -> tuple[Handle, ...]:
        return (self.x,)


@dataclass(frozen=True)
class MaxPoolGradient(SummingSpec):
    """Without overlapping windows this only moves words, and is not observed."""

    dy: Tensor
    argmax: Tensor
    window: Window

    @property
    def observed(self) -> bool:
        return self.terms > 1

    @property
    def terms(self) -> int:
        return self.window.overlaps

    def bound(self, words: Format) -> int:
        return self.terms * words.limit

    @property
    def multiplied(self) -> tuple[Handle, ...]:
        return (self.dy,)


@dataclass(frozen=True)
class AvgPool(SummingSpec):
    x: Tensor
    reciprocals: Array  # a word for each output row and column
    window: Window
    counted: Padding  # only the host needs this, to make the reciprocals

    @property
    def terms(self) -> int:
        return self.window.taps

    @property
    def multiplied(self) -> tuple[Handle, ...]:
        return self.x, self.reciprocals


@dataclass(frozen=True)
class AvgPoolGradient(SummingSpec):
    dy: Tensor
    reciprocals: Array
    window: Window

    @property
    def terms(self) -> int:
        return self.window.overlaps

    @property
    def multiplied(self) -> tuple[Handle, ...]:
        return self.dy, self.reciprocals


@dataclass(frozen=True)
class Relu(TensorSpec):
    x: Tensor

    @property
    def multiplied(self) -> tuple[Handle, ...]:
        return (self.x,)


@dataclass(frozen=True)
class ReluGradient(TensorSpec):
    dy: Tensor
    y: Tensor

    @property
    def multiplied(self) -> tuple[Handle, ...]:
        return (self.dy,)


@dataclass(frozen=True)
class Lookup(TensorSpec):
    """Each word's entry in a table. Only the host needs the last two fields, to make the table."""

    x: Tensor
    table: Array
    function: Expression
    tangent: bool = False  # the table has where the function's tangents cross the y axis

    @property
    def multiplied(self) -> tuple[Handle, ...]:
        return (self.table,)


@dataclass(frozen=True)
class LookupGradient(SummingSpec):
    """`dy` times the entry of `x` in the table of a function's derivative."""

    dy: Tensor
    x: Tensor
    table: Array
    function: Expression
    tangent: bool = False  # `dy` is `x`, and this is the other term of the tangent

    @property
    def multiplied(self) -> tuple[Handle, ...]:
        return self.dy, self.table


@dataclass(frozen=True)
class Product(SummingSpec):
    """The product of two tensors of one shape, value by value."""

    x: Tensor
    factor: Tensor

    @property
    def multiplied(self) -> tuple[Handle, ...]:
        return self.x, self.factor


@dataclass(frozen=True)
class Add(SummingSpec):
    parts: tuple[Tensor, Tensor]

    @property
    def terms(self) -> int:
        return 2

    def exponent(self, exponents: Mapping[str, int], words: Format) -> tuple[int, Arguments]:
        return _aligned([exponents[part.name] for part in self.parts], words)


@dataclass(frozen=True)
class Concat(SummingSpec):
    """Each part times its factor, rounded. That cannot overflow, so it is not observed."""

    parts: tuple[Tensor, ...]
    axis: int = 0  # the channels; or 2, the columns

    @property
    def observed(self) -> bool:
        return False

    def exponent(self, exponents: Mapping[str, int], words: Format) -> tuple[int, Arguments]:
        return _aligned([exponents[part.name] for part in self.parts], words)


@dataclass(frozen=True)
class Slice(TensorSpec):
    """The channels of `x` from `start` on, as many as `out` has."""

    x: Tensor
    start: int

    @property
    def multiplied(self) -> tuple[Handle, ...]:
        return (self.x,)


@dataclass(frozen=True)
class Resample(SummingSpec):
    """A fixed sparse map of channels or positions. If it only moves words, it is not observed."""

    x: Tensor
    map: Map  # its weights, if it has any, are words
    weight_exponent: int = 0

    @property
    def observed(self) -> bool:
        return self.terms > 1 or self.map.weights is not None

    @property
    def terms(self) -> int:
        return self.map.terms

    def bound(self, words: Format) -> int:
        return self.terms * words.limit ** (1 if self.map.weights is None else 2)

    def exponent(self, exponents: Mapping[str, int], words: Format) -> tuple[int, Arguments]:
        return exponents[self.x.name] + self.weight_exponent, Arguments()


@dataclass(frozen=True)
class SoftmaxGradient(SummingSpec):
    """Softmax minus the one-hot label."""

    x: Tensor
    targets: Tensor  # not zero at the label alone
    table: Array  # of exp(-distance from the largest logit); 15 bits at every word width

    def bound(self, words: Format) -> int:
        return 1 << SOFTMAX_FRACTION_BITS

    def exponent(self, exponents: Mapping[str, int], words: Format) -> tuple[int, Arguments]:
        return -SOFTMAX_FRACTION_BITS, Arguments()


@dataclass(frozen=True)
class Program:
    """The specs of one step, in order, for minibatches of 1 to `capacity` samples.

    The host writes `given` and reads `results`. A backend need keep no other tensor.
    """

    specs: tuple[Spec, ...]
    words: Format | None  # None is the float32 baseline, which only `ref` runs
    capacity: int
    results: tuple[Handle, ...]
    training: bool = True
    # The specs after which the host reads sums, and writes arrays that later specs need.
    barriers: frozenset[str] = frozenset()

    @property
    def macs(self) -> int:
        return sum(spec.macs for spec in self.specs)

    def segments(self, specs: Iterable[Spec] | None = None) -> list[tuple[Spec, ...]]:
        """The program's specs, or a run of them, cut after each barrier."""
        segments: list[list[Spec]] = [[]]
        for spec in self.specs if specs is None else specs:
            segments[-1].append(spec)
            if spec.name in self.barriers:
                segments.append([])
        return [tuple(segment) for segment in segments if segment]

    @cached_property
    def handles(self) -> dict[str, Handle]:
        """One view of each operand, by name, in order of first use."""
        found: dict[str, Handle] = {}
        for spec in self.specs:
            for handle in (*spec.inputs, *spec.outputs):
                found.setdefault(handle.name, handle)
        return found

    @cached_property
    def given(self) -> tuple[Handle, ...]:
        written = {handle.name for spec in self.specs for handle in spec.outputs}
        return tuple(handle for name, handle in self.handles.items() if name not in written)

    @cached_property
    def readers(self) -> dict[str, list[Spec]]:
        """The specs that read each operand, by its name."""
        found: dict[str, list[Spec]] = {name: [] for name in self.handles}
        for spec in self.specs:
            for handle in spec.inputs:
                found[handle.name].append(spec)
        return found


def _macs(weight: Array, y: Tensor, groups: int) -> int:
    """A scale for each channel, such as batch norm's, is no layer's work and does not count."""
    return 0 if weight.size == groups > 1 else weight.size * y.shape[1] * y.shape[2]


def _aligned(exponents: list[int], words: Format) -> tuple[int, Arguments]:
    """Factors are words: powers of two, or zero for a part below the largest part's unit."""
    room = words.bits - 2
    base = max(exponents) - room
    factors = tuple(1 << e - base if e >= base else 0 for e in exponents)
    return base, Arguments(room, 0, factors)
