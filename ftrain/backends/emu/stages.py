"""The specs of a module, as the kernels' templates see them."""

import dataclasses
from types import SimpleNamespace
from typing import Any

from ftrain.backends.emu.fusion import pointwise_inputs
from ftrain.backends.emu.operands import Operands
from ftrain.backends.emu.tiling import INT32_MAX
from ftrain.ir import specs
from ftrain.ir.fusion import Module
from ftrain.ir.specs import Array, Program, Spec, Tensor
from ftrain.numbers import Format


def make_stages(module: Module, operands: Operands, program: Program) -> list[SimpleNamespace]:
    """Each spec, with its operands as pointers.

    The tensor that a stage gets from the one before, and an output that is hidden, are None.
    """
    assert program.words
    stages: list[SimpleNamespace] = []
    previous: Tensor | None = None
    for index, spec in enumerate(module.specs):
        assert isinstance(spec, specs.TensorSpec)
        handed = {previous.name} if previous else set()

        def point(value: Any, unused: set[str] = handed) -> Any:
            if isinstance(value, tuple):
                return [point(item) for item in value]
            if isinstance(value, Tensor):
                return None if value.name in module.hidden | unused else operands.tensor(value)
            return operands.array(value) if isinstance(value, Array) else None

        # Weights are left to the kernel, which may take them packed.
        names = (f.name for f in dataclasses.fields(spec) if f.name not in ("weight", "function"))
        wide = isinstance(spec, specs.SummingSpec) and _is_wide(spec, program.words)
        factors = ("first", "second") if isinstance(spec, specs.Add) else ()
        stages.append(
            SimpleNamespace(
                **{name: point(getattr(spec, name)) for name in names},
                spec=spec,
                kind=type(spec).__name__,
                index=index,
                wide=wide,
                sums="longs" if wide else "ints",
                counts=spec.observed and not program.training,
                slots=("shift", "index_shift", *factors),
                arguments=operands.arguments(spec),
                report=operands.report(spec) if spec.observed else None,
                reshape=_reshape(previous, spec),
                in_use=operands.in_use(spec.out),
            )
        )
        previous = spec.out
    return stages


def _is_wide(spec: specs.SummingSpec, words: Format) -> bool:
    bound = spec.bound(words)
    rounding = bound >> words.bits - 1
    return bound + rounding + 1 > INT32_MAX


def _reshape(previous: Tensor | None, spec: Spec) -> dict[str, Any] | None:
    """How to renumber a position, where a stage sees the value before it in another shape."""
    for tensor in pointwise_inputs(spec):
        if previous and tensor.name == previous.name and tensor.shape != previous.shape:
            feature = f"(channel * {previous.shape[1]} + row) * {previous.shape[2]} + column"
            return {"feature": feature, "rows": tensor.shape[1], "columns": tensor.shape[2]}
    return None
