"""The runtime controller: gives each module its weights and shifts, and collects what returns."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from ftrain.backends.base import Group, Outcome
from ftrain.controllers.data import Minibatch
from ftrain.controllers.module import ModuleController
from ftrain.controllers.update import ResidentWeights
from ftrain.errors import DivergedError, FtrainError
from ftrain.ir.fusion import Module
from ftrain.ir.losses import Loss
from ftrain.ir.lowering import Lowered
from ftrain.ir.specs import Arguments, Array, Conv, Spec
from ftrain.numbers import peak
from ftrain.quant.exponents import FloatScaler, History, Scaler, Scaling
from ftrain.quant.master_weights import MasterWeights
from ftrain.quant.optimisers import Gradient, Optimiser
from ftrain.quant.parameters import DeviceParameters, Offsets, learning


class Pass(NamedTuple):
    """An accepted run of the program. Device memory holds its tensors until the next one."""

    scaling: Scaling
    outcome: Outcome
    samples: int
    ranges: dict[str, int]  # as observed; record them once the step counts
    batch: Minibatch
    given: Mapping[str, int]  # the exponents of the host's tensors
    unit: float = 1.0  # what the gradient of a loss on the host was divided by


class _Part(NamedTuple):
    """The whole program, or what comes before or after a loss on the host."""

    segments: range
    modules: list[Module]
    specs: list[Spec]
    ranged: frozenset[str]  # the names of the ranges that its specs run at


@dataclass
class Counters:
    """Cycles are those of accepted steps, by module."""

    replays: int = 0
    restarts: int = 0  # because the device's update moved a weight's exponent
    cycles: Counter[str] = field(default_factory=Counter)


class RuntimeController:
    """Runs one program. Making it loads that program, in place of the device's last.

    If an `optimiser` is given, the device takes over those weights that it can update by it.
    """

    def __init__(
        self,
        modules: ModuleController,
        lowered: Lowered,
        weights: MasterWeights,
        counters: Counters | None = None,
        offsets: Offsets | None = None,
        optimiser: Optimiser | None = None,
    ) -> None:
        self._modules = modules
        self._backend = modules.backend
        self.lowered = lowered
        self.parameters = DeviceParameters(lowered, weights, offsets or {})
        slots = len(optimiser.slots) if optimiser else None
        use = learning(lowered, offsets or {}, slots) if lowered.program.training else None
        modules.load(lowered.program, use)
        self.resident: ResidentWeights | None = None
        if optimiser and (residents := self._backend.residents):
            self.resident = ResidentWeights(residents, optimiser, self.parameters, lowered)
        for spec in lowered.program.specs:
            if isinstance(spec, Conv) and (window := self._backend.window(spec.weight)) is not None:
                self.parameters.holder(spec.weight).keep_words_in(spec.weight.name, window)
        scaler = Scaler if lowered.program.words else FloatScaler
        self._scaler = scaler(lowered, self.parameters, self._backend.write)
        self.counters = counters or Counters()
        words = lowered.program.words
        self._spare = words.spare_bits if words else 0
        self._gradient_exponent = 1 - words.bits if words else 0
        self._settles = bool(words) and not isinstance(self._backend, Group)
        self._norm_barriers = lowered.program.barriers - {lowered.output.name}
        self._held: Pass | None = None  # the forward pass that the device can go on from
        count = len(modules.segments)
        self._whole = self._part(range(count))
        if lowered.output_gradient:
            ends = [segment[-1].specs[-1].name for segment in modules.segments]
            cut = ends.index(lowered.output.name) + 1
            self._forward, self._backward = self._part(range(cut)), self._part(range(cut, count))

    def run_exactly(self, batch: Minibatch, history: History, spare: int | None = None) -> Pass:
        """Replay until nothing overflows; with no history, until all have `spare` bits spare."""
        return self._counted(self._run_from_start(batch, history, self._whole, spare))

    def run_saturating(self, batch: Minibatch, ranges: Mapping[str, int]) -> Pass:
        """Run once at stored exponents, so that no sample's result depends on another's."""
        return self._attempt(batch, self._place(batch), ranges, self._whole.segments)

    def forward(self, batch: Minibatch, history: History) -> Pass:
        """As `run_exactly`, up to the outputs of a program whose loss is on the host."""
        self._held = self._run_from_start(batch, history, self._forward)
        return self._held

    def backward(self, done: Pass, dy: np.ndarray, history: History) -> Pass:
        """Finish the pass that `forward` returned, given the loss's gradient at its outputs.

        Other passes may have run since, but the weights must be as they were. The pass is linear
        in `dy`, which is scaled to lie below 1, so the ranges do not depend on the loss's scale.
        """
        words, part, batch = self.lowered.program.words, self._backward, done.batch
        if not math.isfinite(largest := peak(dy)):
            raise DivergedError(f"the loss's gradient reached {largest}")
        rounded = Minibatch.of(dy, words, largest)
        unit = 2.0 ** (rounded.exponent - self._gradient_exponent)
        tight = not any(spec.name in history.ranges for spec in part.specs)
        predicted = {n: r for n, r in done.scaling.ranges.items() if n not in part.ranged}
        predicted.update((n, r) for n, r in self._predicted(history).items() if n in part.ranged)
        if self._held is not done:
            self._place(batch)
        if tight and self._settles:
            if self._held is not done:
                self._attempt(batch, done.given, predicted, self._forward.segments)
            self._write_gradient(rounded.words)
            start = Scaling(dict(done.scaling.exponents), predicted)
            predicted = self._first_ranges(start, part, batch.samples, self._spare)

        def attempt() -> Pass:
            if self._held is done:
                return self._attempt(
                    batch, done.given, predicted, part.segments, rounded.words, done.outcome
                )
            return self._attempt(batch, done.given, predicted, self._whole.segments, rounded.words)

        finished = self._replayed(attempt, predicted, part, tight, self._spare)
        return self._counted(finished._replace(unit=unit))

    def outputs(self, done: Pass, dtype: type = np.float64) -> np.ndarray:
        """The model's outputs, a row for each sample."""
        output = self.lowered.output
        words = self._backend.read(output).reshape(done.samples, -1)
        # In one order on every backend, as the float sums of the loss depend on it.
        unit = 2.0 ** done.scaling.exponents[output.name]
        return np.multiply(words, unit, dtype=dtype, order="C")

    def saturations(self, done: Pass) -> int:
        """The values that an inference pass clipped, other than where that changes nothing."""
        reports, harmless = done.outcome.reports, self.lowered.ceilings
        tables = (f"{layer}:values" for layer in self.lowered.steep)
        predicted = done.scaling.ranges
        return sum(r.saturations for name, r in reports.items() if name not in harmless) + sum(
            done.ranges[name] > predicted[name]
            for name in tables
            if name in done.ranges.keys() & predicted
        )

    def gradients(self, done: Pass, loss: Loss | None = None) -> dict[str, Gradient]:
        """For each trained parameter: of the minibatch's mean `loss`, or else of the host's."""
        factor = loss.gradient_factor(self.lowered.output.size) / done.samples if loss else 1
        return self.parameters.gradients(
            self._backend.read, done.scaling.exponents, factor * done.unit, done.samples
        )

    def input_gradient(self, done: Pass) -> Gradient:
        """That of the host's loss, by the values that the minibatch's words stand for."""
        tensor = self.lowered.input_gradient
        assert tensor
        words = self._backend.read(tensor).reshape(-1, *self.lowered.input.shape)
        return Gradient(words, math.ldexp(done.unit, done.scaling.exponents[tensor.name]))

    def _part(self, segments: range) -> _Part:
        modules = [module for n in segments for module in self._modules.segments[n]]
        specs = [spec for module in modules for spec in module.specs]
        return _Part(segments, modules, specs, self._scaler.ranged(specs))

    def _place(self, batch: Minibatch) -> dict[str, int]:
        self._held = None
        given = batch.place(self._backend, self.lowered)
        if gradient := self.lowered.output_gradient:
            given[gradient.name] = self._gradient_exponent
        return given

    def _write_gradient(self, dy: np.ndarray) -> None:
        tensor = self.lowered.output_gradient
        assert tensor
        self._backend.write(tensor, dy.reshape(-1, *tensor.shape))

    def _run_from_start(
        self, batch: Minibatch, history: History, part: _Part, spare: int | None = None
    ) -> Pass:
        given, tight = self._place(batch), not history.ranges
        spare = self._spare if spare is None else spare
        predicted = self._predicted(history)
        if tight and self._settles:
            predicted = self._first_ranges(Scaling(dict(given), {}), part, batch.samples, spare)
        attempt = partial(self._attempt, batch, given, predicted, part.segments)
        return self._replayed(attempt, predicted, part, tight, spare)

    def _replayed(
        self,
        attempt: Callable[[], Pass],
        predicted: dict[str, int],
        part: _Part,
        tight: bool,
        spare: int,
    ) -> Pass:
        """Correct `predicted`, which `attempt` runs at, until the part's ranges stand."""
        while True:
            done = attempt()
            wanted = self._scaler.corrections(done.scaling, done.ranges, tight, spare, part.specs)
            if wanted and not tight:
                wanted = self.lowered.with_ties(wanted)
            if not _corrected(predicted, wanted):
                break
            self.counters.replays += not tight
        if self.lowered.program.training:
            for names in self.lowered.tied:  # one range stands for all time steps
                if seen := [done.ranges.pop(name) for name in names if name in done.ranges]:
                    done.ranges[names[0]] = max(seen)
        return done

    def _predicted(self, history: History) -> dict[str, int]:
        return self.lowered.with_ties(history.predict(self.lowered.program.words))

    def _counted(self, done: Pass) -> Pass:
        if done.outcome.cycles:
            self.counters.cycles.update(done.outcome.cycles)
        return done

    def _first_ranges(
        self, scaling: Scaling, part: _Part, samples: int, spare: int
    ) -> dict[str, int]:
        """Settle one module after another, so that depth costs no replays of the whole."""
        scaler, self._held = self._scaler, None
        self._peaks_moved()
        self.parameters.refresh()
        for module in part.modules:
            while True:
                scaler.advance(scaling, module.specs)
                reports = self._modules.run_alone(module, scaling.arguments, samples).reports
                seen = scaler.observed_ranges(scaling, reports, self._backend.read, module.specs)
                corrections = scaler.corrections(scaling, seen, True, spare, module.specs)
                if not _corrected(scaling.ranges, corrections):
                    break
            scaling.ranges.update((name, seen[name] + spare) for name in reports if name in seen)
            if (last := module.specs[-1].name) in self._norm_barriers:
                self.parameters.at_barrier(last, self._read_sums, scaling.exponents, samples)
        return scaling.ranges

    def _attempt(
        self,
        batch: Minibatch,
        given: Mapping[str, int],
        ranges: Mapping[str, int],
        segments: range,
        dy: np.ndarray | None = None,
        earlier: Outcome | None = None,
    ) -> Pass:
        """Run the segments once. `earlier` is the outcome of those before them."""
        scaling, samples, self._held = self._scaler.scale(given, ranges), batch.samples, None

        def at_barrier(name: str) -> Mapping[str, Arguments]:
            nonlocal scaling
            if name in self._norm_barriers:
                spec = self.parameters.at_barrier(name, self._read_sums, scaling.exponents, samples)
                scaling = self._scaler.rescale(spec)
            else:
                assert dy is not None
                self._write_gradient(dy)
            return scaling.arguments

        outcome = Outcome()
        outcome.extend(earlier or Outcome())
        outcome.extend(self._modules.run(scaling.arguments, samples, at_barrier, segments[:1]))
        # The device's update ran beside that segment, at the exponents of the weights before it.
        if self._peaks_moved() and self._scaler.scale(given, ranges).exponents != scaling.exponents:
            self.counters.restarts += 1
            return self._attempt(batch, given, ranges, segments, dy, earlier)
        outcome.extend(self._modules.run(scaling.arguments, samples, at_barrier, segments[1:]))
        observed = self._scaler.observed_ranges(scaling, outcome.reports, self._backend.read)
        return Pass(scaling, outcome, samples, observed, batch, given)

    def _peaks_moved(self) -> bool:
        return bool(self.resident and self.resident.take_peaks())

    def _read_sums(self, sums: Array) -> np.ndarray:
        return self._backend.read(sums).astype(np.float64).ravel()


def _corrected(predicted: dict[str, int], corrections: Mapping[str, int]) -> bool:
    """Apply the corrections, and say whether there were any."""
    if corrections and corrections.items() <= predicted.items():
        raise FtrainError(
            f"{next(iter(corrections))} still overflows at the exponent that its own report "
            "asked for: the device is faulty; check it with `ftrain verify`"
        )
    predicted.update(corrections)
    return bool(corrections)
