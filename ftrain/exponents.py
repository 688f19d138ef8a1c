"""Every tensor's exponent: predicted before a step, and checked against the reports after it."""

import math
import statistics
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ftrain import specs, tables
from ftrain.errors import DivergedError
from ftrain.lowering import Lowered
from ftrain.numbers import SOFTMAX_FRACTION_BITS, Format
from ftrain.parameters import DeviceParameters
from ftrain.rewrites import owner
from ftrain.specs import Arguments, Array, Report, Tensor

HISTORY_STEPS = 16
_LARGEST_TOP = 100
_NONE = -math.inf

Weighted = specs.Conv | specs.BatchNormGradient
Writer = Callable[[Array, np.ndarray], None]


class History:
    """The tops that each observed tensor had in the last accepted steps."""

    def __init__(
        self, stored: Mapping[str, Iterable[int]] | None = None, steps: int | None = HISTORY_STEPS
    ) -> None:
        self._steps = steps
        self.tops = {name: deque(tops, steps) for name, tops in (stored or {}).items()}

    def record(self, tops: Mapping[str, int]) -> None:
        for name, top in tops.items():
            if name not in self.tops:
                self.tops[name] = deque(maxlen=self._steps)
            self.tops[name].append(top)

    def largest(self, spare: int) -> dict[str, int]:
        return {name: max(tops) + spare for name, tops in self.tops.items()}

    def predict(self, words: Format | None) -> dict[str, int]:
        """For the next training step."""
        if words and words.is_narrow:
            return {name: statistics.median_high(tops) for name, tops in self.tops.items()}
        return self.largest(words.spare_bits if words else 0)


@dataclass
class Scaling:
    """The exponents of one attempt at a step, by operand name, and each spec's arguments."""

    exponents: dict[str, int]
    tops: dict[str, int]  # the predictions behind them
    arguments: dict[str, Arguments] = field(default_factory=dict)


class Scaler:
    """Works out a program's exponents, and writes the weights and tables that depend on them."""

    words: Format

    def __init__(self, lowered: Lowered, parameters: DeviceParameters, write: Writer) -> None:
        self._program = program = lowered.program
        self._ceilings, self._steep = lowered.ceilings, lowered.steep
        self._parameters = parameters
        self._write = write
        self._written: dict[str, Hashable] = {}
        self._safe_shifts: dict[str, int] = {}
        self._weighted = [spec for spec in program.specs if isinstance(spec, Weighted)]
        self._premises: tuple[Mapping[str, Any], ...] = ()
        if program.words:
            self.words = program.words
            for spec in program.specs:
                if isinstance(spec, specs.SummingSpec) and spec.observed:
                    spare = spec.bound(self.words).bit_length() - (self.words.bits - 1)
                    self._safe_shifts[spec.name] = max(spare, 0)

    def scale(self, given: Mapping[str, int], tops: Mapping[str, int]) -> Scaling:
        """`given` has the exponents of the host's tensors, `tops` the predictions so far."""
        self._parameters.refresh()
        premises = (given, tops, *self._parameters.tops)
        if premises != self._premises:  # they seldom change from one step to the next
            self._premises = tuple(map(dict, premises))
            self._scaling = self._work_out(Scaling(dict(given), dict(tops)), self._program.specs)
        for spec in self._weighted:
            self._write_parameters(spec, self._scaling.exponents)
        return self._scaling

    def rescale(self, spec: Weighted) -> Scaling:
        """Write the new factors that a barrier gave `spec`. Only later exponents can change."""
        exponents = self._scaling.exponents
        if self._weight_exponent(spec, exponents) == exponents[spec.weight.name]:
            self._write_parameters(spec, exponents)
            return self._scaling
        given, tops, *_ = self._premises
        self._premises = ()
        return self.scale(given, tops)

    def advance(self, scaling: Scaling, some: Sequence[specs.Spec]) -> None:
        """Bring `scaling` up to date for these specs alone, and write what they read."""
        self._parameters.refresh()
        self._premises = ()
        self._work_out(scaling, some)
        for spec in some:
            if isinstance(spec, Weighted):
                self._write_parameters(spec, scaling.exponents)

    def _work_out(self, scaling: Scaling, some: Sequence[specs.Spec]) -> Scaling:
        exponents, tops = scaling.exponents, scaling.tops
        for spec in some:
            exponent, arguments = self._unrounded(spec, exponents, tops)
            if spec.name in self._safe_shifts:
                shift = self._shift(spec, exponent, tops.get(spec.name))
                arguments = Arguments(shift, arguments.index_shift, arguments.factors)
            exponents[spec.outputs[0].name] = exponent + arguments.shift
            scaling.arguments[spec.name] = arguments
        return scaling

    def observed_tops(
        self, scaling: Scaling, reports: Mapping[str, Report], read: Callable[[Tensor], np.ndarray]
    ) -> dict[str, int]:
        """An all-zero tensor says nothing about its range, and is left out."""
        exponents, arguments = scaling.exponents, scaling.arguments
        tops = {
            name: exponents[name] - arguments[name].shift + report.magnitude
            for name, report in reports.items()
            if report.magnitude
        }
        tops.update((n, min(tops[n], top)) for n, top in self._ceilings.items() if n in tops)
        for layer, (x, function) in self._steep.items():
            if x.name not in exponents:
                continue  # the first step has not come so far yet
            sizes = tables.magnitudes(function, exponents[x.name], self.words)
            peaks = sizes[:, read(x).ravel().astype(np.int64) + self.words.limit].max(axis=1)
            for key, peak in zip(_table_ranges(layer), peaks.tolist(), strict=True):
                if peak:
                    tops[key] = math.frexp(peak)[1]
        return tops

    def corrections(
        self,
        scaling: Scaling,
        tops: Mapping[str, int],
        tight: bool,
        spare: int,
        some: Sequence[specs.Spec] | None = None,
    ) -> dict[str, int]:
        """New predictions for a replay; none if the step stands.

        Only overflows count, unless `tight` asks for every tensor to have just `spare` bits spare.
        """
        exponents, predicted = scaling.exponents, scaling.tops
        if not tops:
            return {}
        # In training, narrow words let a peak of up to twice their range saturate.
        reach = (
            self.words.bits - 1 + (self.words.is_narrow and self._program.training and not tight)
        )
        overflowed = {
            name
            for name, top in tops.items()
            if top > (exponents[name] + reach if name in exponents else predicted.get(name, _NONE))
        }
        if not (overflowed or tight):
            return {}
        spoiled: set[str] = set()
        corrected = {}
        for spec in some or self._program.specs:
            if any(handle.name in spoiled for handle in spec.inputs):
                spoiled.update(handle.name for handle in spec.outputs)
                continue
            for name in filter(tops.__contains__, (*self._table_range(spec), spec.name)):
                wanted = tops[name] + spare
                if name in overflowed:
                    spoiled.add(spec.name)
                    corrected[name] = wanted
                elif tight and self._differs(spec, name, scaling, wanted):
                    corrected[name] = wanted
        return corrected

    def _differs(self, spec: specs.Spec, name: str, scaling: Scaling, top: int) -> bool:
        """Whether the prediction `top` for `name` would change what the spec computes."""
        if name != spec.name:
            return scaling.tops[name] != top
        shift = scaling.arguments[name].shift
        return shift != self._shift(spec, scaling.exponents[name] - shift, top)

    def _table_range(self, spec: specs.Spec) -> tuple[str, ...]:
        """The name of the range that scales the spec's table, if its function is steep."""
        if isinstance(spec, specs.Lookup | specs.LookupGradient):
            if (layer := owner(spec.name)) in self._steep:
                values, slopes = _table_ranges(layer)
                return (values if isinstance(spec, specs.Lookup) or spec.tangent else slopes,)
        return ()

    def _shift(self, spec: specs.Spec, sum_exponent: int, top: int | None) -> int:
        safe = self._safe_shifts[spec.name]
        if top is None:
            # A first guess: sums of random terms grow with the root of their number.
            assert isinstance(spec, specs.SummingSpec)
            return max(safe - spec.terms.bit_length() // 2 - 2, 0)
        top = min(top, self._ceilings.get(spec.name, top))
        if top > _LARGEST_TOP:
            raise DivergedError(f"{spec.name} reached 2**{top}")
        return min(max(top - (self.words.bits - 1) - sum_exponent, 0), safe)

    def _unrounded(
        self, spec: specs.Spec, exponents: dict[str, int], tops: Mapping[str, int]
    ) -> tuple[int, Arguments]:
        """The exponent of the spec's exact result, and the arguments that lead to it."""
        match spec:
            case specs.Conv() | specs.BatchNormGradient():
                exponents[spec.weight.name] = self._weight_exponent(spec, exponents)
                return exponents[_source(spec)] + exponents[spec.weight.name], _PLAIN
            case specs.Product():
                return exponents[spec.x.name] + exponents[spec.factor.name], _PLAIN
            case specs.ConvInputGradient():
                return exponents[spec.dy.name] + exponents[spec.weight.name], _PLAIN
            case specs.ConvWeightGradient():
                if spec.bias_sums:
                    exponents[spec.bias_sums.name] = exponents[spec.dy.name]
                return exponents[spec.x.name] + exponents[spec.dy.name], _PLAIN
            case specs.MaxPool() | specs.Relu() | specs.Slice():
                return exponents[spec.x.name], _PLAIN
            case specs.MaxPoolGradient() | specs.ReluGradient():
                return exponents[spec.dy.name], _PLAIN
            case specs.Lookup() | specs.LookupGradient():
                top = next((tops.get(name) for name in self._table_range(spec)), None)
                table = _function_table(spec, exponents[spec.x.name], self.words, top)
                arguments = self._table(spec.table, table, (exponents[spec.x.name], top))
                dy = exponents[spec.dy.name] if isinstance(spec, specs.LookupGradient) else 0
                return dy + table.exponent, arguments
            case specs.SoftmaxGradient():
                exponent = exponents[spec.x.name]
                table = tables.softmax_table(exponent, self.words)
                return -SOFTMAX_FRACTION_BITS, self._table(spec.table, table, exponent)
            case specs.AvgPool():
                exponents[spec.reciprocals.name] = self._reciprocals(spec)
                return exponents[spec.x.name] + exponents[spec.reciprocals.name], _PLAIN
            case specs.AvgPoolGradient():
                return exponents[spec.dy.name] + exponents[spec.reciprocals.name], _PLAIN
            case specs.Add() | specs.Concat():
                return self._aligned([exponents[part.name] for part in spec.parts])
        raise NotImplementedError(type(spec).__name__)

    def _aligned(self, exponents: list[int]) -> tuple[int, Arguments]:
        """Factors are words: powers of two, or zero for a part below the largest part's unit."""
        room = self.words.bits - 2
        base = max(exponents) - room
        factors = tuple(1 << e - base if e >= base else 0 for e in exponents)
        return base, Arguments(room, 0, factors)

    def _weight_exponent(self, spec: Weighted, exponents: dict[str, int]) -> int:
        bias, source = spec.bias.name if spec.bias else None, exponents[_source(spec)]
        weights = self._parameters.holder(spec.weight)
        return weights.exponent(spec.weight.name, bias, source, self.words)

    def _write_parameters(self, spec: Weighted, exponents: dict[str, int]) -> None:
        weights, weight, bias = self._parameters.holder(spec.weight), spec.weight, spec.bias
        exponent = exponents[weight.name]
        if self._is_stale(weight, (weights.versions[weight.name], exponent)):
            self._write(weight, weights.weight_words(weight.name, exponent, self.words))
        exponent += exponents[_source(spec)]
        if bias and self._is_stale(bias, (weights.versions[bias.name], exponent)):
            self._write(bias, weights.bias_words(bias.name, exponent))

    def _reciprocals(self, spec: specs.AvgPool) -> int:
        table = tables.reciprocals(spec.x.shape, spec.window, spec.counted, self._program.words)
        self._table(spec.reciprocals, table, 0)
        return table.exponent

    def _table(self, array: Array, table: tables.Table, content: Hashable) -> Arguments:
        if self._is_stale(array, content):
            self._write(array, table.entries)
        return Arguments(0, table.index_shift)

    def _is_stale(self, array: Array, content: Hashable) -> bool:
        stale = self._written.get(array.name) != content
        self._written[array.name] = content
        return stale


class FloatScaler(Scaler):
    """For the float32 baseline: every exponent is zero, and weights go out as they are."""

    def _unrounded(
        self, spec: specs.Spec, exponents: dict[str, int], tops: Mapping[str, int]
    ) -> tuple[int, Arguments]:
        exponents.update((handle.name, 0) for handle in spec.outputs)
        if isinstance(spec, specs.AvgPool):
            self._reciprocals(spec)
        return 0, Arguments(factors=(1,) * len(spec.inputs))

    def rescale(self, spec: Weighted) -> Scaling:
        self._write_parameters(spec, {})
        return self._scaling

    def _write_parameters(self, spec: Weighted, exponents: dict[str, int]) -> None:
        weights = self._parameters.holder(spec.weight)
        for array in filter(None, (spec.weight, spec.bias)):
            if self._is_stale(array, weights.versions[array.name]):
                self._write(array, weights.values[array.name])


def _table_ranges(layer: str) -> tuple[str, str]:
    """The names of the ranges of a steep function's values and slopes."""
    return f"{layer}:values", f"{layer}:slopes"


def _function_table(
    spec: specs.Lookup | specs.LookupGradient, exponent: int, words: Format, top: int | None
) -> tables.Table:
    is_value = isinstance(spec, specs.Lookup)
    if spec.tangent:
        return tables.tangent_tables(spec.function, exponent, words, top)[is_value]
    make = tables.value_table if is_value else tables.slope_table
    return make(spec.function, exponent, words, top)


def _source(spec: Weighted) -> str:
    """The tensor whose exponent, with the weight's, is that of the sums."""
    return spec.x.name if isinstance(spec, specs.Conv) else spec.dy.name


_PLAIN = Arguments()
