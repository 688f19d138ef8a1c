"""The specs of a module, as the kernels' templates see them."""

import dataclasses
from types import SimpleNamespace
from typing import Any, NamedTuple

from ftrain.backends.emu.fusion import covered, is_scale, pointwise_inputs
from ftrain.backends.emu.operands import Operands
from ftrain.backends.emu.tiling import INT32_MAX
from ftrain.ir import specs
from ftrain.ir.fusion import Module
from ftrain.ir.specs import Array, Program, Spec, Tensor
from ftrain.numbers import Format


def make_stages(module: Module, operands: Operands, program: Program) -> list[SimpleNamespace]:
    """Each spec, with its operands as pointers. An output that is hidden is None."""
    assert program.words
    stages: list[SimpleNamespace] = []
    made: dict[str, _Variable] = {}

    def point(value: Any) -> Any:
        if isinstance(value, tuple):
            return [point(item) for item in value]
        if isinstance(value, Tensor):
            hidden = value.name in module.hidden
            return made.get(value.name) or (None if hidden else operands.tensor(value))
        return operands.array(value) if isinstance(value, Array) else None

    for index, spec in enumerate(module.specs):
        assert isinstance(spec, specs.TensorSpec)
        pointwise = pointwise_inputs(spec) is not None
        # A head's weights are left to the kernel, which may take them packed.
        skipped = ("function",) if pointwise else ("weight",)
        names = (f.name for f in dataclasses.fields(spec) if f.name not in skipped)
        fields = {"bias": None} | {name: point(getattr(spec, name)) for name in names}
        if isinstance(spec, specs.Resample):
            fields["indices"], fields["weights"] = operands.tables(spec)
        wide = isinstance(spec, specs.SummingSpec) and _is_wide(spec, program.words)
        factors = ("first", "second") if isinstance(spec, specs.Add) else ()
        stages.append(
            SimpleNamespace(
                **fields,
                spec=spec,
                kind=_kind(spec),
                index=index,
                wide=wide,
                sums="longs" if wide else "ints",
                counts=spec.observed and not program.training,
                slots=("shift", "index_shift", *factors),
                arguments=operands.arguments(spec),
                report=operands.report(spec) if spec.observed else None,
                reshape=_reshape(module.specs[index - 1], spec) if index and pointwise else None,
                in_use=operands.in_use(spec.out),
                by_channel=operands.by_channel,
            )
        )
        made[spec.out.name] = _Variable(f"value{index}")
    return stages


class _Variable(NamedTuple):
    """What an earlier stage has made at the kernel's place."""

    identifier: str

    def at(self) -> str:
        return self.identifier


def _kind(spec: Spec) -> str:
    scales = isinstance(spec, specs.Conv | specs.ConvInputGradient) and is_scale(spec)
    return "Scale" if scales else type(spec).__name__


def _is_wide(spec: specs.SummingSpec, words: Format) -> bool:
    bound = spec.bound(words)
    rounding = bound >> words.bits - 1
    return bound + rounding + 1 > INT32_MAX


def _reshape(previous: Spec, spec: Spec) -> dict[str, Any] | None:
    """How to renumber a place, where a stage sees the values in another shape."""
    before, shape = covered(previous).shape, covered(spec).shape
    feature = f"(channel * {before[1]} + row) * {before[2]} + column"
    return None if shape == before else {"feature": feature, "rows": shape[1], "columns": shape[2]}
