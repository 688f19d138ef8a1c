"""The runtime controller: gives each module its weights and shifts, and collects what returns."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ftrain.backends.base import Group, Outcome
from ftrain.controllers.data import Minibatch
from ftrain.controllers.module import ModuleController
from ftrain.errors import FtrainError
from ftrain.ir.losses import Loss
from ftrain.ir.lowering import Lowered
from ftrain.ir.specs import Arguments, Array, Conv
from ftrain.quant.exponents import FloatScaler, History, Scaler, Scaling
from ftrain.quant.master_weights import MasterWeights
from ftrain.quant.optimisers import Gradient
from ftrain.quant.parameters import DeviceParameters, Offsets


class Pass(NamedTuple):
    """An accepted run of the program. Device memory holds its tensors until the next one."""

    scaling: Scaling
    outcome: Outcome
    samples: int
    ranges: dict[str, int]  # as observed; record them once the step counts


@dataclass
class Counters:
    """Cycles are those of accepted steps, by module."""

    replays: int = 0
    cycles: Counter[str] = field(default_factory=Counter)


class RuntimeController:
    """Runs one program. Making it loads that program, in place of the device's last."""

    def __init__(
        self,
        modules: ModuleController,
        lowered: Lowered,
        weights: MasterWeights,
        counters: Counters | None = None,
        offsets: Offsets | None = None,
    ) -> None:
        self._modules = modules
        self._backend = modules.backend
        self.lowered = lowered
        self.parameters = DeviceParameters(lowered, weights, offsets or {})
        modules.load(lowered.program)
        for spec in lowered.program.specs:
            if isinstance(spec, Conv) and (window := self._backend.window(spec.weight)) is not None:
                self.parameters.holder(spec.weight).keep_words_in(spec.weight.name, window)
        scaler = Scaler if lowered.program.words else FloatScaler
        self._scaler = scaler(lowered, self.parameters, self._backend.write)
        self.counters = counters or Counters()

    def run_exactly(self, batch: Minibatch, history: History, spare: int | None = None) -> Pass:
        """Replay until nothing overflows; with no history, until all have `spare` bits spare."""
        given = batch.place(self._backend, self.lowered)
        tight, words = not history.ranges, self.lowered.program.words
        spare = (words.spare_bits if words else 0) if spare is None else spare
        predicted = (
            self._first_ranges(given, batch.samples, spare) if tight else history.predict(words)
        )
        while True:
            attempt = self._attempt(given, predicted, batch.samples)
            corrections = self._scaler.corrections(attempt.scaling, attempt.ranges, tight, spare)
            if not _corrected(predicted, corrections):
                break
            self.counters.replays += not tight
        if attempt.outcome.cycles:
            self.counters.cycles.update(attempt.outcome.cycles)
        return attempt

    def _first_ranges(self, given: Mapping[str, int], samples: int, spare: int) -> dict[str, int]:
        """Settle one module after another, so that depth costs no replays of the whole."""
        scaling, scaler, barriers = (
            Scaling(dict(given), {}),
            self._scaler,
            self.lowered.program.barriers,
        )
        if isinstance(self._backend, Group) or not self.lowered.program.words:
            return {}
        for module in self._modules.modules:
            while True:
                scaler.advance(scaling, module.specs)
                reports = self._modules.run_alone(module, scaling.arguments, samples).reports
                seen = scaler.observed_ranges(scaling, reports, self._backend.read)
                corrections = scaler.corrections(scaling, seen, True, spare, module.specs)
                if not _corrected(scaling.ranges, corrections):
                    break
            scaling.ranges.update(
                (name, seen[name] + spare) for name in reports.keys() & seen.keys()
            )
            if (last := module.specs[-1].name) in barriers:
                self.parameters.at_barrier(last, self._read_sums, scaling.exponents, samples)
        return scaling.ranges

    def run_saturating(self, batch: Minibatch, ranges: Mapping[str, int]) -> Pass:
        """Run once at stored exponents, so that no sample's result depends on another's."""
        return self._attempt(batch.place(self._backend, self.lowered), ranges, batch.samples)

    def outputs(self, done: Pass) -> np.ndarray:
        """The model's outputs in float64, a row for each sample."""
        output = self.lowered.output
        words = self._backend.read(output).reshape(done.samples, -1)
        # In one order on every backend, as the float sums of the loss depend on it.
        return np.ldexp(words.astype(np.float64, order="C"), done.scaling.exponents[output.name])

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

    def gradients(self, done: Pass, loss: Loss) -> dict[str, Gradient]:
        """The gradient of the minibatch's mean loss, for each trained parameter."""
        factor = loss.gradient_factor(self.lowered.output.size) / done.samples
        return self.parameters.gradients(
            self._backend.read, done.scaling.exponents, factor, done.samples
        )

    def _attempt(self, given: Mapping[str, int], ranges: Mapping[str, int], samples: int) -> Pass:
        scaling = self._scaler.scale(given, ranges)

        def at_barrier(name: str) -> Mapping[str, Arguments]:
            nonlocal scaling
            spec = self.parameters.at_barrier(name, self._read_sums, scaling.exponents, samples)
            scaling = self._scaler.rescale(spec)
            return scaling.arguments

        outcome = self._modules.run(scaling.arguments, samples, at_barrier)
        observed = self._scaler.observed_ranges(scaling, outcome.reports, self._backend.read)
        return Pass(scaling, outcome, samples, observed)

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
