"""How a kernel's source refers to memory. Identifiers are made here; no user's name gets in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ftrain.backends.emu.layout import Form, Layout, Layouts
from ftrain.backends.emu.programs import render
from ftrain.ir import specs
from ftrain.ir.specs import Array, Program, Spec, Tensor
from ftrain.numbers import ceil_div

C_TYPES = {"int16": "short", "int32": "int", "int64": "long"}

# A kernel's last tile may read this many entries and rows beyond an array's end.
_SLACK, _SLACK_ROWS = 64, 12


class Region(NamedTuple):
    """A piece of memory: a form of a tensor, an array, or something that a spec needs."""

    name: str  # of that tensor, array or spec
    role: str
    size: int = 0  # in bytes, where the memory does not know it

    @classmethod
    def of(cls, operand: Layout | Array, role: str = "") -> "Region":
        if isinstance(operand, Layout):
            return cls(operand.name, operand.form.value, operand.size)
        slack = _SLACK + min(_SLACK_ROWS, operand.shape[0]) * math.prod(operand.shape[1:])
        return cls(operand.name, role, (operand.size + slack) * np.dtype(operand.dtype).itemsize)


class Control:
    """The int32 array of a step's settings: the sample count, each spec's arguments and report."""

    SAMPLES = 0

    def __init__(self, program: Program) -> None:
        self.arguments: dict[str, int] = {}
        end = 1
        for spec in program.specs:
            self.arguments[spec.name] = end
            end += 2 + (len(spec.parts) if isinstance(spec, specs.Add | specs.Concat) else 0)
        observed = (spec.name for spec in program.specs if spec.observed)
        self.reports = {name: end + 2 * index for index, name in enumerate(observed)}
        self.array = Array(":control", (end + 2 * len(self.reports),), "int32")


class Source(NamedTuple):
    """What one work-item does, given its `id` and the pointers `p0`, `p1` and so on."""

    body: str
    types: tuple[str, ...]


class Kernel(NamedTuple):
    source: Source
    pointers: tuple[tuple[Region, int], ...]  # with offsets in bytes
    items: int
    samples: int  # that so many items take; 0 if they take all
    prepares: bool = False  # it reorders an operand, which once in a step is enough

    def renamed(self, names: Mapping[str, str]) -> "Kernel":
        """For other operands of the same shapes."""
        pointers = tuple(
            (Region(names.get(name, name), role, size), offset)
            for (name, role, size), offset in self.pointers
        )
        return Kernel(self.source, pointers, self.items, self.samples, self.prepares)

    def items_for(self, samples: int) -> int:
        return self.items * ceil_div(samples, self.samples) if self.samples else self.items


@dataclass(frozen=True)
class TensorPointer:
    identifier: str
    layout: Layout

    @property
    def channel_stride(self) -> int:
        return self.layout.vector_strides[1]

    def at(self, channel: Any = "channel", row: Any = "row", column: Any = "column") -> str:
        """The expression for one vector of the kernel's `block`."""
        coordinates = zip(("block", channel, row, column), self.layout.vector_strides, strict=True)
        terms = " + ".join(f"({value}) * {stride}L" for value, stride in coordinates)
        return f"{self.identifier}[{terms}]"

    def word(self) -> str:
        """The address of the word at the kernel's `sample`, `channel` and `position`."""
        (block, channel, _, position), samples = self.layout.strides, self.layout.block_samples
        return (
            f"(global short *){self.identifier} + sample / {samples} * {block}L"
            f" + sample % {samples} + channel * {channel}L + position * {position}L"
        )


class Operands:
    """The parameters of one kernel. Addresses are arguments, so equal layers share a kernel."""

    def __init__(self, layouts: Layouts, control: Control, form: Form, lanes: int) -> None:
        self._layouts = layouts
        self._control = control
        self._form = form
        self._pointers: list[tuple[Region, str, int]] = []  # with C type and offset in bytes
        self._firsts: dict[str, str] = {}
        self.by_channel = form is Form.CHANNELS
        self.block_samples = 1 if self.by_channel else lanes

    def kernel(self, template: str, items: int, per_block: bool = True, **values: Any) -> Kernel:
        samples = f"{self.array(self._control.array)}[{Control.SAMPLES}]"
        body = render(template, samples=samples, items=items, by_channel=self.by_channel, **values)
        source = Source(body, tuple(c_type for _, c_type, _ in self._pointers))
        pointers = tuple((region, offset) for region, _, offset in self._pointers)
        return Kernel(source, pointers, items, self.block_samples * per_block)

    def fresh(self) -> "Operands":
        """For another kernel."""
        return Operands(self._layouts, self._control, self._form, self.block_samples)

    def pointer(self, region: Region, c_type: str, offset: int = 0) -> str:
        entry = (region, c_type, offset)
        if entry not in self._pointers:
            self._pointers.append(entry)
        return f"p{self._pointers.index(entry)}"

    def array(self, array: Array | None) -> str | None:
        return self.pointer(Region.of(array), C_TYPES[array.dtype]) if array else None

    def tables(self, spec: specs.Resample) -> tuple[str, str | None]:
        """The indices of its map, and the weights."""
        indices = self.pointer(Region(spec.name, "indices"), "int")
        weighs = spec.map.weights is not None
        return indices, self.pointer(Region(spec.name, "weights"), "short") if weighs else None

    def layout(self, tensor: Tensor) -> Layout:
        return self._layouts.of(tensor, self._form)

    def tensor(self, tensor: Tensor | Layout) -> TensorPointer:
        layout = self.layout(tensor) if isinstance(tensor, Tensor) else tensor
        return TensorPointer(self.pointer(Region.of(layout), "words"), layout)

    def in_use(self, tensor: Tensor) -> str:
        """The expression for the lanes that hold something, at the kernel's place."""
        if self.by_channel:
            return f"lanes_in_use({tensor.shape[0]}, channel)"
        return "block_lanes"

    def arguments(self, spec: Spec) -> str:
        return self._setting(spec, "arguments", self._control.arguments)

    def report(self, spec: Spec) -> str:
        return self._setting(spec, "report", self._control.reports)

    def _setting(self, spec: Spec, role: str, places: Mapping[str, int]) -> str:
        """Those of a module's specs are neighbours, so one pointer serves them all."""
        first = self._firsts.setdefault(role, spec.name)
        return f"({self.pointer(Region(first, role), 'int')} + {places[spec.name] - places[first]})"
