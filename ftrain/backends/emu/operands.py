"""How a kernel's source refers to memory. Identifiers are made here; no user's name gets in."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ftrain.backends.emu.layout import Form, Layout, Layouts
from ftrain.backends.emu.programs import render
from ftrain.ir import specs
from ftrain.ir.specs import Array, Program, Spec, Tensor
from ftrain.numbers import ceil_div

C_TYPES = {"int16": "short", "int32": "int", "int64": "long"}

Operand = Layout | Array


class Control:
    """The int32 array of a step's settings: the sample count, each spec's arguments and report."""

    SAMPLES = 0

    def __init__(self, program: Program) -> None:
        self.arguments: dict[str, int] = {}
        end = 1
        for spec in program.specs:
            self.arguments[spec.name] = end
            end += 2 + (len(spec.parts) if isinstance(spec, specs.Add | specs.Concat) else 0)
        self.first_report = end
        observed = (spec.name for spec in program.specs if spec.observed)
        self.reports = {name: end + 2 * index for index, name in enumerate(observed)}
        self.array = Array(":control", (end + 2 * len(self.reports),), "int32")


class Source(NamedTuple):
    """What one work-item does, given its `id` and the pointers `p0`, `p1` and so on."""

    body: str
    types: tuple[str, ...]


class Kernel(NamedTuple):
    source: Source
    pointers: list[tuple[Operand, int]]  # with offsets in bytes
    items: int
    samples: int  # that so many items take; 0 if they take all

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
        self._pointers: list[tuple[Operand, str, int]] = []  # with C type and offset in bytes
        self.by_channel = form is Form.CHANNELS
        self.block_samples = 1 if self.by_channel else lanes

    def kernel(self, template: str, items: int, per_block: bool = True, **values: Any) -> Kernel:
        samples = f"{self._setting(Control.SAMPLES)}[0]"
        body = render(template, samples=samples, items=items, by_channel=self.by_channel, **values)
        source = Source(body, tuple(c_type for _, c_type, _ in self._pointers))
        pointers = [(operand, offset) for operand, _, offset in self._pointers]
        return Kernel(source, pointers, items, self.block_samples * per_block)

    def fresh(self) -> "Operands":
        """For another kernel."""
        return Operands(self._layouts, self._control, self._form, self.block_samples)

    def pointer(self, operand: Operand, c_type: str, offset: int = 0) -> str:
        entry = (operand, c_type, offset)
        if entry not in self._pointers:
            self._pointers.append(entry)
        return f"p{self._pointers.index(entry)}"

    def array(self, array: Array | None) -> str | None:
        return self.pointer(array, C_TYPES[array.dtype]) if array else None

    def layout(self, tensor: Tensor) -> Layout:
        return self._layouts.of(tensor, self._form)

    def tensor(self, tensor: Tensor | Layout) -> TensorPointer:
        layout = self.layout(tensor) if isinstance(tensor, Tensor) else tensor
        return TensorPointer(self.pointer(layout, "words"), layout)

    def in_use(self, tensor: Tensor) -> str:
        """The expression for the lanes that hold something, at the kernel's place."""
        if self.by_channel:
            return f"lanes_in_use({tensor.shape[0]}, channel)"
        return "block_lanes"

    def arguments(self, spec: Spec) -> str:
        return self._setting(self._control.arguments[spec.name])

    def report(self, spec: Spec) -> str:
        return self._setting(self._control.reports[spec.name])

    def _setting(self, index: int) -> str:
        return self.pointer(self._control.array, "int", 4 * index)
