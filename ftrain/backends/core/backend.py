"""The backend for a core, simulated or on a board. Only the transport differs."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ftrain.backends.base import DRIVER_COUNTS, Backend, Outcome
from ftrain.backends.core.driver import Driver
from ftrain.backends.core.session import Session
from ftrain.backends.core.transport import Transport
from ftrain.compiler.image import Image
from ftrain.errors import FtrainError
from ftrain.ir.fusion import Module
from ftrain.ir.specs import Arguments, Handle, Program
from ftrain.isa.design import Design
from ftrain.numbers import integer_words
from ftrain.quant.updates import Learning


class _Queue(NamedTuple):
    """Neighbouring jobs, which one start runs."""

    span: range
    arguments: Mapping[str, Arguments]


class CoreBackend(Backend):
    """`choose` gives a program its design, which is kept for later programs that it can run."""

    def __init__(self, transport: Transport, choose: Callable[[Program], Design]) -> None:
        self.transport = transport
        self.design: Design | None = None
        self._choose = choose
        self._driver = Driver(transport)
        self._loaded: Design | None = None
        self._queue: _Queue | None = None
        self._samples = 0
        self._outcome = Outcome()
        self._learning = Learning()
        # Training and testing take turns.
        self._image_of = lru_cache(maxsize=2)(Image)

    def expect(self, learning: Learning) -> None:
        self._learning = learning

    def allocate(self, program: Program) -> list[Module]:
        self._queue, self._outcome = None, Outcome()
        self.image = self._fitted(program)
        self.design = self.image.design
        if self._loaded:
            self._driver.settle()  # after an interrupt, it may still be using the old memory
        learning, self._learning = self._learning, Learning()
        self.session = Session(self.transport, self._driver, self.image, learning)
        self.residents = self.session.engine if self.session.engine.names else None
        self._indices: dict[Module, int] = {job.module: n for n, job in enumerate(self.image.jobs)}
        return list(self._indices)

    def configure(self, modules: Sequence[Module]) -> None:
        """A design for part of a program has only the units that its modules use."""
        self._flush()
        self._load(self.image.design_for([self._indices[module] for module in modules]))

    def write(self, handle: Handle, values: np.ndarray) -> None:
        self._flush()
        self.session.write(handle, values)

    def write_ahead(self, handle: Handle, values: np.ndarray) -> None:
        self.session.write_ahead(handle, values)

    def run(self, module: Module, arguments: Mapping[str, Arguments], samples: int) -> None:
        index, queue = self._indices[module], self._queue
        if (
            queue
            and (queue.span.stop, samples) == (index, self._samples)
            and queue.arguments is arguments
        ):
            self._queue = _Queue(range(queue.span.start, index + 1), arguments)
        else:
            self._flush()
            self._queue, self._samples = _Queue(range(index, index + 1), arguments), samples

    def wait(self) -> Outcome:
        self._flush()
        outcome, self._outcome = self._outcome, Outcome()
        return outcome

    def read(self, handle: Handle) -> np.ndarray:
        self._flush()
        return self.session.read(handle, self._samples)

    def describe(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"device": self.transport.name}
        if self.design:
            facts.update(multipliers=self.design.multipliers, design=self.design.parameters())
        facts.update((name, getattr(self._driver, name)) for name in DRIVER_COUNTS)
        if self.transport.seconds is not None:
            facts["simulated_seconds"] = self.transport.seconds
        return facts

    def close(self) -> None:
        self.transport.close()

    def _fitted(self, program: Program) -> Image:
        integer_words(program.words)
        if self.design:
            try:
                return self._image_of(program, self.design)
            except FtrainError:
                pass  # another design may do
        return self._image_of(program, self._choose(program))

    def _load(self, design: Design) -> None:
        self.transport.configure(design)
        self._driver.settle()
        self._loaded = design

    def _flush(self) -> None:
        if not self._queue:
            return
        (span, arguments), self._queue = self._queue, None
        image, jobs = self.image, self.image.jobs[span.start : span.stop]
        loaded, needed = self._loaded, image.design_for(span)
        if not (loaded and all(loaded.has(job.units) for job in jobs)) or (
            dataclasses.replace(loaded, units=needed.units) != needed
        ):
            self._load(image.design)
        data, cycles = self.session.run(span, arguments, self._samples)
        names, reports = [job.module.name for job in jobs], image.reports(span, data)
        # Starting and stopping the core belong to no job; the first one pays for them.
        overhead = cycles - sum(report.cycles for report in reports)
        for name, (observed, own) in zip(names, reports, strict=True):
            self._outcome.reports.update(observed)
            self._outcome.cycles[name] = self._outcome.cycles.get(name, 0) + own + overhead
            overhead = 0
