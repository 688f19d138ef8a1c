"""The backend for a core, simulated or on a board. Only the transport differs."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ftrain.backends.base import Backend, Outcome
from ftrain.backends.core.driver import Driver, start_registers
from ftrain.backends.core.transport import Transport
from ftrain.compiler.image import Image, Stream
from ftrain.compiler.memory import Region
from ftrain.errors import FtrainError
from ftrain.ir.fusion import Module
from ftrain.ir.specs import Arguments, Handle, Program
from ftrain.isa.design import Design
from ftrain.numbers import ceil_div, integer_words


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
        # Training and testing take turns.
        self._image_of = lru_cache(maxsize=2)(Image)

    def allocate(self, program: Program) -> list[Module]:
        self._queue, self._outcome = None, Outcome()
        self.image = self._fitted(program)
        self.design = self.image.design
        if self._loaded:
            self._driver.settle()  # after an interrupt, it may still be using the old memory
        self.base = self.transport.reserve(self.image.size)
        self._indices: dict[Module, int] = {job.module: n for n, job in enumerate(self.image.jobs)}
        self._streams_of = lru_cache(maxsize=2)(partial(self.image.streams, base=self.base))
        self._streams: list[Stream] | None = None
        self._fetched: tuple[Region, np.ndarray] | None = None
        self._write(self.image.memory.constants)
        return list(self._indices)

    def configure(self, modules: Sequence[Module]) -> None:
        """A design for part of a program has only the units that its modules use."""
        self._flush()
        self._load(self.image.design_for([self._indices[module] for module in modules]))

    def write(self, handle: Handle, values: np.ndarray) -> None:
        self._flush()
        self._write(self.image.memory.encode(handle, values))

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
        memory = self.image.memory
        region = memory.region(handle, self._samples)
        # A layer's weight and bias sums lie among each other.
        if not self._fetched or self._fetched[0] != region:
            self._fetched = (region, self._read(region))
        return memory.decode(handle, self._samples, self._fetched[1])

    def describe(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"device": self.transport.name}
        if self.design:
            facts.update(multipliers=self.design.multipliers, design=self.design.parameters())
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
        (span, arguments), self._queue, self._fetched = self._queue, None, None
        image, jobs = self.image, self.image.jobs[span.start : span.stop]
        loaded, needed = self._loaded, image.design_for(span)
        if not (loaded and all(loaded.has(job.units) for job in jobs)) or (
            dataclasses.replace(loaded, units=needed.units) != needed
        ):
            self._load(image.design)
        streams = self._streams_of(ceil_div(self._samples, image.design.lanes) * image.design.lanes)
        if streams is not self._streams:
            self._write((stream.address, stream.data) for stream in streams)
            self._streams = streams
        self._write(image.settings(span, arguments, self._samples))
        names = [job.module.name for job in jobs]
        cycles = self._driver.run(start_registers(streams, span, self.base, image.design), names)
        reports = image.reports(span, self._read(image.report_region(span)))
        # Starting and stopping the core belong to no job; the first one pays for them.
        overhead = cycles - sum(report.cycles for report in reports)
        for name, (observed, own) in zip(names, reports, strict=True):
            self._outcome.reports.update(observed)
            self._outcome.cycles[name] = self._outcome.cycles.get(name, 0) + own + overhead
            overhead = 0

    def _write(self, pieces: Iterable[tuple[int, np.ndarray]]) -> None:
        self._fetched = None
        for address, data in pieces:
            self.transport.write_memory(self.base + address * self.image.design.beat_bytes, data)

    def _read(self, region: Region) -> np.ndarray:
        size = self.image.design.beat_bytes
        return self.transport.read_memory(self.base + region.address * size, region.beats * size)
