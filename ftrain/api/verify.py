"""`verify`: a backend against `ref`, tensor by tensor."""

import logging
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from ftrain import options
from ftrain.backends.base import Backend, Outcome
from ftrain.backends.checks import Check, SelfTesting
from ftrain.controllers.module import ModuleController
from ftrain.errors import FtrainError
from ftrain.inference.golden import GoldenModel, GoldenStep
from ftrain.ir.fusion import Module
from ftrain.ir.lowering import has_host_loss, lower_inference, lower_training
from ftrain.ir.specs import Handle
from ftrain.loading import pairing
from ftrain.models.finetuning import frozen_parameters
from ftrain.numbers import integer_words, word_format
from ftrain.options import Recipe
from ftrain.parallel.groups import open_devices

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verification:
    """The checks that ran, in order. They stop at the first that fails."""

    model: str
    backend: str
    device: str
    checks: tuple[Check, ...]

    @property
    def failure(self) -> Check | None:
        return next((check for check in self.checks if check.fault), None)

    @property
    def passed(self) -> bool:
        return self.failure is None

    def __bool__(self) -> bool:
        return self.passed


def verify(model: Any, data: Any = None, *, steps: int = 2, **settings: Any) -> Verification:
    """Check `steps` training steps and one of inference, on `data` or else on random samples.

    `settings` are the fields of `Recipe` and `Hardware`; the backend is `rtl` unless they name one.
    """
    given, hardware = options.split({**settings, "backend": settings.get("backend") or "rtl"})
    recipe = Recipe(**given)
    words = integer_words(word_format(recipe.bits))
    if steps < 1:
        raise FtrainError(f"--steps must be above 0, not {steps}")
    if data is None:
        loaded, split = pairing.sized_model(model, None, recipe), None
    else:
        loaded, dataset = pairing.model_and_data(model, data, recipe)
        split = dataset.train
    loaded.initialise(recipe.seed)
    graph, size = loaded.graph, recipe.batch_size
    frozen = frozen_parameters(graph, recipe)
    on_host = has_host_loss(graph, bool(recipe.label_smoothing or recipe.class_weights))
    lowered = lower_training(graph, words, size, frozen, host_loss=on_host)
    training = GoldenModel(loaded, lowered, recipe.seed, split)
    inference = GoldenModel(loaded, lower_inference(graph, words, size), recipe.seed, split)

    def checks(backend: Backend) -> Iterator[Check]:
        if isinstance(backend, SelfTesting):
            yield from backend.self_test()
        checker = _Checker(ModuleController(backend, hardware.strategy or "resident"))
        for number in range(1, steps + 1):
            if number % 2:
                yield from checker.one_by_one(f"step {number}", training.step(size))
            else:
                yield from checker.queued(f"step {number}", training.step(size // 3 + 1))
        yield from checker.one_by_one("inference", inference.step(size))

    done = []
    with closing(open_devices(hardware)) as backend:
        for check in checks(backend):
            done.append(check)
            if check.fault:
                break
        device = backend.describe()["device"]
    return Verification(loaded.name, hardware.backend, device, tuple(done))


class _Checker:
    def __init__(self, modules: ModuleController) -> None:
        self._modules = modules
        self._backend = modules.backend
        self._last: GoldenStep | None = None

    def one_by_one(self, stage: str, step: GoldenStep) -> Iterator[Check]:
        """Wait for each module, so that a fault is seen before another module can spread it."""
        self._start(stage, step)
        for module in self._modules.modules:
            if not self._modules.resident:
                self._backend.configure([module])
            self._backend.run(module, step.arguments, step.samples)
            yield self._check(stage, module, module.kept, step, self._backend.wait())

    def queued(self, stage: str, step: GoldenStep) -> Iterator[Check]:
        """Queue every module at once, as training does. Only the results need outlast that."""
        self._start(stage, step)
        outcome = self._modules.run(step.arguments, step.samples)
        results = {handle.name for handle in step.program.results}
        checks = []
        for module in self._modules.modules:
            kept = [h for spec in module.specs for h in spec.outputs if h.name in results]
            checks.append(self._check(stage, module, kept, step, outcome))
        if any(check.fault for check in checks):
            # The cause may lie in an earlier tensor, which only this can see.
            yield from (check for check in self.one_by_one(stage, step) if check.fault)
        yield from checks

    def _start(self, stage: str, step: GoldenStep) -> None:
        log.info("Checking %s, with %d samples", stage, step.samples)
        if not self._last or self._last.program is not step.program:
            self._modules.load(step.program)
        self._last = step
        step.place(self._backend)

    def _check(
        self, stage: str, module: Module, kept: list[Handle], step: GoldenStep, outcome: Outcome
    ) -> Check:
        faults = [_difference(h.name, self._backend.read(h), step.values(h)) for h in kept]
        observed = [spec.name for spec in module.specs if spec.observed]
        faults += [
            f"{name} gave {outcome.reports.get(name)}, and ref {step.reports[name]}"
            for name in observed
            if outcome.reports.get(name) != step.reports[name]
        ]
        values = sum(step.values(handle).size for handle in kept) + len(observed)
        fault = next(filter(None, faults), None)
        return Check(stage, module.name, values, fault, outcome.cycles.get(module.name))


def _difference(name: str, found: np.ndarray, wanted: np.ndarray) -> str | None:
    if found.shape != wanted.shape:
        return f"{name} has the shape {found.shape}, and on ref {wanted.shape}"
    wrong = found != wanted
    if not wrong.any():
        return None
    first = np.unravel_index(wrong.argmax(), wrong.shape)
    return (
        f"{name} differs in {np.count_nonzero(wrong):,} of {wrong.size:,} values; "
        f"the first, at {list(map(int, first))}, is {found[first]}, and on ref {wanted[first]}"
    )
