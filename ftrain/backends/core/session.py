"""One program in a core's memory: what goes there before each start, and what comes back."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ftrain.backends.core import traffic
from ftrain.backends.core.driver import CYCLES, Driver, idle_registers, start_registers
from ftrain.backends.core.engine import Engine
from ftrain.backends.core.staging import Staging
from ftrain.backends.core.traffic import Batch, Results
from ftrain.backends.core.transport import Transport
from ftrain.compiler.image import Image, Stream, check_size
from ftrain.compiler.memory import Region
from ftrain.compiler.update import UpdateImage
from ftrain.errors import FtrainError
from ftrain.ir.specs import Arguments, Handle
from ftrain.numbers import ceil_div
from ftrain.quant.updates import Learning
from ftrain.utilities import interrupts


class Finished(NamedTuple):
    reports: np.ndarray  # the bytes of the jobs' `report_region`
    cycles: int


class _Posted(NamedTuple):
    data: np.ndarray
    job: int = 0  # no earlier one reads it


class Session:
    """Writes wait for the next start, and its results are fetched with its reports.

    So a start takes four round trips. Large transfers take more, and run beside its jobs.
    Addresses are in beats from the start of the program's memory.
    """

    def __init__(
        self, transport: Transport, driver: Driver, image: Image, learning: Learning
    ) -> None:
        self._driver, self._image, self._design = driver, image, image.design
        self._overlaps = transport.is_concurrent
        self._extra = extra = UpdateImage(image, learning)
        self._changing = frozenset(learning.changing)
        self._staging = None
        if learning.samples and self._overlaps and traffic.goes_ahead(learning.samples, image):
            self._staging = Staging(image, extra, learning.samples)
        check_size(size := extra.beats * self._design.beat_bytes)
        self.base = transport.reserve(size)
        self.engine = Engine(extra, self)
        self._results = Results(image, {resident.sums for resident in extra.residents.values()})
        self._streams_of = lru_cache(maxsize=2)(self._encoded_streams)
        self._streams: list[Stream] | None = None
        self._posted: dict[int, _Posted] = {}
        self._fetched: dict[Region, np.ndarray] = {}  # results
        self._is_running = False
        for address, data in (*image.memory.constants, *extra.constants(self.base)):
            self.post(address, data)

    def post(self, address: int, data: np.ndarray) -> None:
        """Have these bytes in memory by the next start."""
        self._posted[address] = _Posted(data)

    def write(self, handle: Handle, values: np.ndarray) -> None:
        staging, extra = self._staging, self._extra
        if staging and handle.name == staging.tensor.name and staging.takes_over(values):
            return
        only = extra.copied.get(handle.name)
        self.engine.has_stale_copies |= only is not None
        for address, data in self._image.memory.encode(handle, values):
            if only in (None, address):
                region = self._region(address + self._offset(handle), data)
                job = extra.first_reader(region) if handle in self._changing else 0
                self._posted[region.address] = _Posted(data, job)
                self._fetched.pop(region, None)

    def write_ahead(self, handle: Handle, values: np.ndarray) -> None:
        if self._staging and handle.name == self._staging.tensor.name:
            self._staging.coming = values

    def read(self, handle: Handle, samples: int) -> np.ndarray:
        whole, offset = self._image.memory.region(handle, samples), self._offset(handle)
        regions = self._results.regions(handle, samples)
        if offset or not all(region in self._fetched for region in regions):
            (data,) = self.fetch([Region(whole.address + offset, whole.beats)])
        elif regions == [whole]:
            data = self._fetched[whole]
        else:
            data = np.empty(self._bytes(whole), np.uint8)
            for region in regions:
                start = (region.address - whole.address) * self._design.beat_bytes
                data[start:][: self._bytes(region)] = self._fetched[region]
        return self._image.memory.decode(handle, samples, data)

    def fetch(self, regions: Sequence[Region]) -> list[np.ndarray]:
        """The bytes of these regions, once all that was posted is in memory."""
        self._recover()
        if self._posted:
            self._send(list(self._posted))
        return self._fetch(regions)[0]

    def run(self, span: range, arguments: Mapping[str, Arguments], samples: int) -> Finished:
        """Run the jobs of `span`, and beside them whatever the update engine has to do."""
        image, engine = self._image, self.engine
        self._recover()
        if span.start:  # the engine counts jobs from the program's first
            self.run_engine()
        commands = engine.prepare()
        for address, data in image.settings(span, arguments, samples):
            self.post(address, data)
        values = start_registers(self._posted_streams(samples), span, self.base, self._design)
        # The engine waits while the host holds jobs back, and an update should not.
        later = self._overlaps and commands != self._extra.updating
        needs = {self._region(at, data): job * later for at, (data, job) in self._posted.items()}
        first, *others = traffic.uploads(needs, span, self._design.beat_bytes)
        held = [*(span.stop - batch.job for batch in others), 0]
        self._start({**values, "held_jobs": held[0]}, (r.address for r in first.regions), commands)
        for batch, still_held in zip(others, held[1:], strict=True):
            self._send(region.address for region in batch.regions)
            self._driver.send((), {"held_jobs": still_held})
        self._send_ahead()
        *early, last = self._results.downloads(span, samples, self._overlaps)
        self._fetch_early(early, span)
        names = [job.module.name for job in image.jobs[span.start : span.stop]]
        (reports, *results), cycles = self._finish(
            names, [image.report_region(span), *last.regions]
        )
        self._fetched.update(zip(last.regions, results, strict=True))
        return Finished(reports, cycles)

    def run_engine(self, commands: Region | None = None) -> None:
        """Run these commands with no job; by default, those that are due."""
        self._recover()
        if commands := commands or self.engine.prepare():
            self._start(idle_registers(), list(self._posted), commands)
            self._finish([], [])

    def _start(
        self, values: dict[str, int], addresses: Iterable[int], commands: Region | None
    ) -> None:
        if commands:
            values.update(
                commands_address=self._at(commands.address), commands_count=commands.beats
            )
        jobs = values.pop("jobs")
        self._send(addresses, values)
        with interrupts.held():
            self.engine.starting()
            self._driver.write("jobs", jobs)
            self._is_running = True

    def _finish(self, names: Sequence[str], regions: list[Region]) -> tuple[list[np.ndarray], int]:
        """Wait for the end of the run, and return those regions' bytes and its cycles."""
        status, reported = self._driver.wait(), self.engine.reported
        try:
            self._driver.check(status, names)
        except FtrainError:
            self._is_running = False
            raise
        data, (low, high, waited) = self._fetch([*regions, *filter(None, [reported])], CYCLES)
        self._driver.update_cycles += waited
        with interrupts.held():
            self.engine.finished(data.pop() if reported else None)
            self.engine.has_stale_copies &= bool(self._posted)
            self._is_running = False
        return data, low | high << 32

    def _recover(self) -> None:
        """See the end of a run that an interrupt left alone."""
        if self._is_running:
            self._driver.settle()
            self._finish([], [])

    def _send_ahead(self) -> None:
        if (staging := self._staging) and staging.coming is not None:
            ((address, data),) = self._image.memory.encode(staging.tensor, staging.coming)
            self._driver.send([(self._at(address + staging.offset(free=True)), data)])
            staging.sent()

    def _fetch_early(self, batches: list[Batch], span: range) -> None:
        for job, regions in batches:
            self._driver.wait(job + 1 - span.start)
            self._fetched.update(zip(regions, self._fetch(regions)[0], strict=True))

    def _send(self, addresses: Iterable[int], values: Mapping[str, int] = {}) -> None:
        pieces = {address: self._posted[address].data for address in addresses}
        self._driver.send([(self._at(address), data) for address, data in pieces.items()], values)
        for address in pieces:
            del self._posted[address]

    def _fetch(
        self, regions: Sequence[Region], names: Sequence[str] = ()
    ) -> tuple[list[np.ndarray], list[int]]:
        return self._driver.fetch([(self._at(r.address), self._bytes(r)) for r in regions], names)

    def _posted_streams(self, samples: int) -> list[Stream]:
        """The descriptors for so many samples, and for the place that the input is in."""
        streams = self._streams_of(ceil_div(samples, self._design.lanes) * self._design.lanes)
        if streams is not self._streams:
            for stream in self._streams or ():
                self._posted.pop(stream.address, None)
            for stream in streams:
                self.post(stream.address, stream.data)
            self._streams = streams
        loads, computes, stores, *second = streams
        return [second[0] if self._staging and self._staging.offset() else loads, computes, stores]

    def _encoded_streams(self, samples: int) -> list[Stream]:
        streams = self._image.streams(samples, self.base)
        if self._staging:
            base_beat = self.base // self._design.beat_bytes
            streams.append(self._staging.second_loads(streams[0], base_beat))
        return streams

    def _offset(self, handle: Handle) -> int:
        staging = self._staging
        return staging.offset() if staging and handle.name == staging.tensor.name else 0

    def _at(self, address: int) -> int:
        return self.base + address * self._design.beat_bytes

    def _bytes(self, region: Region) -> int:
        return region.beats * self._design.beat_bytes

    def _region(self, address: int, data: np.ndarray) -> Region:
        return Region(address, len(data) // self._design.beat_bytes)
