"""Every tensor's exponent: predicted before a step, and checked against the reports after it."""

import heapq
import math
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ftrain.errors import DivergedError
from ftrain.ir import specs
from ftrain.ir.lowering import Lowered
from ftrain.ir.rewrites import owner
from ftrain.ir.specs import Arguments, Array, Report, Tensor
from ftrain.numbers import Format
from ftrain.quant import tables
from ftrain.quant.parameters import DeviceParameters

HISTORY_STEPS = 16
_LARGEST_RANGE = 100
_NONE = -math.inf

Weighted = specs.Conv | specs.BatchNormGradient | specs.TransposedConv
Writer = Callable[[Array, np.ndarray], None]


def slack_bits(words: Format) -> int:
    """A range that was meant for other values is given up once it wastes this many bits."""
    return max(words.bits // 3, 3)


class History:
    """The ranges that each observed tensor had in the last accepted steps."""

    def __init__(
        self, stored: Mapping[str, Iterable[int]] | None = None, steps: int | None = HISTORY_STEPS
    ) -> None:
        self._steps = steps
        self.ranges = {name: deque(ranges, steps) for name, ranges in (stored or {}).items()}

    def record(self, ranges: Mapping[str, int]) -> None:
        for name, range_exponent in ranges.items():
            if name not in self.ranges:
                self.ranges[name] = deque(maxlen=self._steps)
            self.ranges[name].append(range_exponent)

    def largest(self, spare: int) -> dict[str, int]:
        return {name: max(ranges) + spare for name, ranges in self.ranges.items()}

    def predict(self, words: Format | None) -> dict[str, int]:
        """For the next training step."""
        if words and words.is_narrow:
            return {name: sorted(seen)[len(seen) // 2] for name, seen in self.ranges.items()}
        return self.largest(words.spare_bits if words else 0)


@dataclass
class Scaling:
    """The exponents of one attempt at a step, by operand name, and each spec's arguments."""

    exponents: dict[str, int]
    ranges: dict[str, int]  # the predictions behind them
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
        self._places = {spec.name: index for index, spec in enumerate(program.specs)}
        # The places of the specs that depend on each operand's exponent, and on each range.
        self._by_operand: dict[str, list[int]] = defaultdict(list)
        self._by_range: dict[str, list[int]] = defaultdict(list)
        for index, spec in enumerate(program.specs):
            for handle in spec.inputs:
                self._by_operand[handle.name].append(index)
            for name in (spec.name, *self._table_range(spec)):
                self._by_range[name].append(index)
        if program.words:
            self.words = program.words
            for spec in program.specs:
                if isinstance(spec, specs.SummingSpec) and spec.observed:
                    spare = spec.bound(self.words).bit_length() - (self.words.bits - 1)
                    self._safe_shifts[spec.name] = max(spare, 0)

    def ranged(self, some: Sequence[specs.Spec]) -> frozenset[str]:
        """The names of the ranges that these specs run at."""
        own = (spec.name for spec in some if spec.observed)
        return frozenset((*own, *(name for spec in some for name in self._table_range(spec))))

    def scale(self, given: Mapping[str, int], ranges: Mapping[str, int]) -> Scaling:
        """`given` has the exponents of the host's tensors, `ranges` the predictions so far."""
        self._parameters.refresh()
        premises = (given, ranges, *self._parameters.ranges)
        if premises != self._premises:  # few change from one step to the next
            known, self._premises = self._premises, ()  # in case an error leaves it half done
            if known:
                self._scaling = self._revised(given, ranges, self._affected(known, premises))
            else:
                start = Scaling(dict(given), dict(ranges))
                self._scaling = self._work_out(start, self._program.specs)
            self._premises = tuple(map(dict, premises))
        for spec in self._weighted:
            self._write_parameters(spec, self._scaling.exponents)
        return self._scaling

    def rescale(self, spec: Weighted) -> Scaling:
        """Write the new factors that a barrier gave `spec`. Only later exponents can change."""
        exponents = self._scaling.exponents
        places = {self._places[spec.name]}
        if self._weight_exponent(spec, exponents) != exponents[spec.weight.name]:
            known, self._premises = self._premises, ()
            self._scaling = self._revised(known[0], known[1], places)
            self._premises = known
        for index in places:
            if isinstance(later := self._program.specs[index], Weighted):
                self._write_parameters(later, self._scaling.exponents)
        return self._scaling

    def advance(self, scaling: Scaling, some: Sequence[specs.Spec]) -> None:
        """Bring `scaling` up to date for these specs alone, and write what they read."""
        self._premises = ()
        self._work_out(scaling, some)
        for spec in some:
            if isinstance(spec, Weighted):
                self._write_parameters(spec, scaling.exponents)

    def _affected(
        self, known: Sequence[Mapping[str, Any]], premises: Sequence[Mapping[str, Any]]
    ) -> set[int]:
        """The places of the specs that depend directly on a premise that has changed."""
        places: set[int] = set()
        for number, (old, new) in enumerate(zip(known, premises, strict=True)):
            dependants = self._by_range if number == 1 else self._by_operand
            for name, _ in old.items() ^ new.items() if old != new else ():
                places.update(dependants.get(name, ()))
        return places

    def _revised(
        self, given: Mapping[str, int], ranges: Mapping[str, int], places: set[int]
    ) -> Scaling:
        """The last scaling, with the specs at `places` worked out anew, and all that they move.

        Those are added to `places`. Most changes end at the next spec that rounds.
        """
        last, waiting = self._scaling, sorted(places)
        scaling = Scaling({**last.exponents, **given}, dict(ranges), dict(last.arguments))
        while waiting:
            index = heapq.heappop(waiting)
            spec = self._program.specs[index]
            self._work_out(scaling, (spec,))
            for handle in (*spec.outputs, *([spec.weight] if isinstance(spec, Weighted) else ())):
                if scaling.exponents.get(handle.name) != last.exponents.get(handle.name):
                    for reader in self._by_operand.get(handle.name, ()):
                        if reader > index and reader not in places:
                            places.add(reader)
                            heapq.heappush(waiting, reader)
        return scaling

    def _work_out(self, scaling: Scaling, some: Sequence[specs.Spec]) -> Scaling:
        exponents, ranges = scaling.exponents, scaling.ranges
        for spec in some:
            exponent, arguments = self._unrounded(spec, exponents, ranges)
            if spec.name in self._safe_shifts:
                shift = self._shift(spec, exponent, ranges.get(spec.name))
                arguments = Arguments(shift, arguments.index_shift, arguments.factors)
            exponents[spec.outputs[0].name] = exponent + arguments.shift
            scaling.arguments[spec.name] = arguments
        return scaling

    def observed_ranges(
        self,
        scaling: Scaling,
        reports: Mapping[str, Report],
        read: Callable[[Tensor], np.ndarray],
        some: Sequence[specs.Spec] | None = None,
    ) -> dict[str, int]:
        """After `some` specs have run, or all. An all-zero tensor has no range, and is left out."""
        exponents, arguments = scaling.exponents, scaling.arguments
        ranges = {
            name: exponents[name] - arguments[name].shift + report.magnitude
            for name, report in reports.items()
            if report.magnitude
        }
        for name in ranges.keys() & self._ceilings.keys():
            ranges[name] = min(ranges[name], self._ceilings[name])
        steep = {owner(s.name) for s in some if self._table_range(s)} if some else self._steep
        for layer in steep:
            x, function = self._steep[layer]
            sizes = tables.magnitudes(function, exponents[x.name], self.words)
            peaks = sizes[:, read(x).ravel().astype(np.int64) + self.words.limit].max(axis=1)
            for key, peak in zip(_table_ranges(layer), peaks.tolist(), strict=True):
                if peak:
                    ranges[key] = math.frexp(peak)[1]
        return ranges

    def corrections(
        self,
        scaling: Scaling,
        ranges: Mapping[str, int],
        tight: bool,
        spare: int,
        some: Sequence[specs.Spec] | None = None,
    ) -> dict[str, int]:
        """New predictions for a replay; none if the step stands.

        Only overflows count, unless `tight` asks for every tensor to have just `spare` bits spare.
        """
        exponents, predicted = scaling.exponents, scaling.ranges
        if not ranges:
            return {}
        # In training, narrow words let a peak of up to twice their range saturate.
        reach = (
            self.words.bits - 1 + (self.words.is_narrow and self._program.training and not tight)
        )
        overflowed = {
            name
            for name, range_exponent in ranges.items()
            if range_exponent
            > (exponents[name] + reach if name in exponents else predicted.get(name, _NONE))
        }
        if not (overflowed or tight):
            return {}
        spoiled: set[str] = set()
        corrected = {}
        for spec in some or self._program.specs:
            if any(handle.name in spoiled for handle in spec.inputs):
                spoiled.update(handle.name for handle in spec.outputs)
                continue
            for name in filter(ranges.__contains__, (*self._table_range(spec), spec.name)):
                wanted = ranges[name] + spare
                if name in overflowed:
                    spoiled.add(spec.name)
                    corrected[name] = wanted
                elif tight and self._differs(spec, name, scaling, wanted):
                    corrected[name] = wanted
        return corrected

    def _differs(self, spec: specs.Spec, name: str, scaling: Scaling, range_exponent: int) -> bool:
        """Whether the prediction for `name` would change what the spec computes."""
        if name != spec.name:
            return scaling.ranges[name] != range_exponent
        shift = scaling.arguments[name].shift
        return shift != self._shift(spec, scaling.exponents[name] - shift, range_exponent)

    def _table_range(self, spec: specs.Spec) -> tuple[str, ...]:
        """The name of the range that scales the spec's table, if its function is steep."""
        if isinstance(spec, specs.Lookup | specs.LookupGradient):
            if (layer := owner(spec.name)) in self._steep:
                values, slopes = _table_ranges(layer)
                return (values if isinstance(spec, specs.Lookup) or spec.tangent else slopes,)
        return ()

    def _shift(self, spec: specs.Spec, sum_exponent: int, range_exponent: int | None) -> int:
        safe = self._safe_shifts[spec.name]
        if range_exponent is None:
            # A first guess: sums of random terms grow with the root of their number.
            assert isinstance(spec, specs.SummingSpec)
            return max(safe - spec.terms.bit_length() // 2 - 2, 0)
        range_exponent = min(range_exponent, self._ceilings.get(spec.name, range_exponent))
        if range_exponent > _LARGEST_RANGE:
            raise DivergedError(f"{spec.name} reached 2**{range_exponent}")
        range_exponent = max(range_exponent, -_LARGEST_RANGE)  # of a gradient that vanishes
        return min(max(range_exponent - (self.words.bits - 1) - sum_exponent, 0), safe)

    def _unrounded(
        self, spec: specs.Spec, exponents: dict[str, int], ranges: Mapping[str, int]
    ) -> tuple[int, Arguments]:
        """The exponent of the spec's exact result, and the arguments that lead to it."""
        index_shift = 0
        if isinstance(spec, Weighted):
            exponents[spec.weight.name] = self._weight_exponent(spec, exponents)
        elif isinstance(spec, specs.ConvWeightGradient) and spec.bias_sums:
            exponents[spec.bias_sums.name] = exponents[spec.dy.name]
        elif isinstance(spec, specs.AvgPool):
            exponents[spec.reciprocals.name] = self._reciprocals(spec)
        elif isinstance(spec, specs.Lookup | specs.LookupGradient | specs.SoftmaxGradient):
            ceiling = next((ranges.get(name) for name in self._table_range(spec)), None)
            table = _table_of(spec, exponents[spec.x.name], self.words, ceiling)
            if self._is_stale(spec.table, (exponents[spec.x.name], ceiling)):
                self._write(spec.table, table.entries)
            exponents[spec.table.name], index_shift = table.exponent, table.index_shift
        exponent, (shift, _, factors) = spec.exponent(exponents, self.words)
        return exponent, Arguments(shift, index_shift, factors)

    def _weight_exponent(self, spec: Weighted, exponents: dict[str, int]) -> int:
        bias, source = spec.bias.name if spec.bias else None, exponents[spec.multiplied[0].name]
        weights = self._parameters.holder(spec.weight)
        return weights.exponent(spec.weight.name, bias, source, self.words)

    def _write_parameters(self, spec: Weighted, exponents: dict[str, int]) -> None:
        weights, weight, bias = self._parameters.holder(spec.weight), spec.weight, spec.bias
        exponent = exponents[weight.name]
        if round_on_device := self._parameters.resident.get(weight.name):
            round_on_device(exponent)
        elif self._is_stale(weight, (weights.versions[weight.name], exponent)):
            self._write(weight, weights.weight_words(weight.name, exponent, self.words))
        exponent += exponents[spec.multiplied[0].name]
        if bias and self._is_stale(bias, (weights.versions[bias.name], exponent)):
            self._write(bias, weights.bias_words(bias.name, exponent))

    def _reciprocals(self, spec: specs.AvgPool) -> int:
        table = tables.reciprocals(spec.x.shape, spec.window, spec.counted, self._program.words)
        if self._is_stale(spec.reciprocals, 0):
            self._write(spec.reciprocals, table.entries)
        return table.exponent

    def _is_stale(self, array: Array, content: Hashable) -> bool:
        stale = self._written.get(array.name) != content
        self._written[array.name] = content
        return stale


class FloatScaler(Scaler):
    """For the float32 baseline: every exponent is zero, and weights go out as they are."""

    def _unrounded(
        self, spec: specs.Spec, exponents: dict[str, int], ranges: Mapping[str, int]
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


def _table_of(
    spec: specs.Lookup | specs.LookupGradient | specs.SoftmaxGradient,
    exponent: int,
    words: Format,
    range_exponent: int | None,
) -> tables.Table:
    if isinstance(spec, specs.SoftmaxGradient):
        return tables.softmax_table(exponent, words)
    is_value = isinstance(spec, specs.Lookup)
    if spec.tangent:
        return tables.tangent_tables(spec.function, exponent, words, range_exponent)[is_value]
    make = tables.value_table if is_value else tables.slope_table
    return make(spec.function, exponent, words, range_exponent)
