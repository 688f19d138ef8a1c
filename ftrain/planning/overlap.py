"""A step on one device, with the transfers that the driver makes, in its order.

`ftrain.backends.core.session` is the original.
"""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ftrain.backends.core import traffic
from ftrain.backends.core.driver import CYCLES, PROGRESS, idle_registers
from ftrain.compiler.memory import Region
from ftrain.compiler.update import TILE_BEATS
from ftrain.controllers.module import segment_spans
from ftrain.cost.designs import beat_cycles
from ftrain.ir.specs import Array, Tensor
from ftrain.isa.commands import PAIR_CYCLES, numbers_format
from ftrain.isa.design import Unit
from ftrain.isa.registers import REGISTER_BYTES, STREAMS
from ftrain.planning.concurrency import Concurrency, Work
from ftrain.planning.devices import ModelledDevice
from ftrain.quant.updates import Learning

# The commands of a tile of the update, and their share of the beats that a gather moves.
_TILE_COMMANDS, _GATHER_COMMANDS = 5.4, 0.05
# Cycles that a tile of the update loses, and that a task takes to fill and empty the pipeline.
_TILE_GAP, _UPDATE_LATENCY, _GATHER_LATENCY = 8, 1100, 900


class OverlappedStep:
    """`frozen` arrays are never sent."""

    def __init__(self, device: ModelledDevice, frozen: frozenset[str], learning: Learning) -> None:
        self._device, self._image, self._design = device, device.image, device.design
        self._beat = beat_cycles(device.design, device.target)
        self.time = Concurrency(device.target)
        image, design, samples = self._image, self._design, device.image.program.capacity
        self.resident = learning.resident if design.has(Unit.UPDATE) else {}
        self._slots, self._needs, self._tasks = learning.slots, dict[Region, int](), list[Work]()
        for array in device.sent_arrays(frozen):
            self._add_array(array, array in learning.changing)
        self._tasks.sort(key=lambda task: task.job)
        self._results = traffic.Results(image, set(self.resident.values()))
        given = [handle for handle in image.program.given if isinstance(handle, Tensor)]
        self._ahead = 0
        if (
            learning.samples
            and device.target.link_overlaps
            and traffic.goes_ahead(learning.samples, image)
        ):
            self._ahead = self._bytes([image.memory.region(learning.samples, samples)])
            given = [tensor for tensor in given if tensor.name != learning.samples.name]
        self._needs.update((image.memory.region(tensor, samples), 0) for tensor in given)
        for span in segment_spans([job.module for job in image.jobs], image.program):
            self._run(span, samples)
            self._needs, self._tasks, self._ahead = {}, [], 0

    def _add_array(self, array: Array, changes: bool) -> None:
        """Note what must be sent of it, and what the engine must do, for which job."""
        first, *others = copies = self._device.copies(array)
        # Each kind of spec that reads it has a layout of its own.
        readers: dict[type, int] = {}
        for number, job in enumerate(self._image.jobs if changes else ()):
            for spec in job.module.specs:
                if array in spec.inputs:
                    readers.setdefault(type(spec), number)
        early, late = min(readers.values(), default=0), max(readers.values(), default=0)
        if array in self.resident:
            self._tasks += self._update(array, first, early)
        else:
            self._needs[first] = early
        if changes and self._design.has(Unit.GATHER):
            self._tasks += (self._gather(array, first, copy, late) for copy in others)
        else:
            self._needs.update(dict.fromkeys(copies[1:], late))

    def _update(self, array: Array, words: Region, job: int) -> Iterator[Work]:
        design, sums = self._design, self.resident[array]
        read = self._image.memory.region(sums, 0).beats
        weights = read * 4 / np.dtype(sums.dtype).itemsize  # their beats, with any padding
        tiles = weights / TILE_BEATS
        beats = read + weights * (2 * (1 + self._slots) + 0.5) + tiles * _TILE_COMMANDS
        cycles = weights * design.bus_bits / 64 * PAIR_CYCLES + tiles * _TILE_GAP
        yield self._task(array.name, job, cycles, beats, _UPDATE_LATENCY)
        if design.columns * np.dtype(sums.dtype).itemsize < design.beat_bytes:
            yield self._gather(array, Region(0, int(weights / 2)), words, job)

    def _gather(self, array: Array, source: Region, target: Region, job: int) -> Work:
        beats = (source.beats + target.beats) * (1 + _GATHER_COMMANDS)
        cycles = target.beats * self._design.beat_words
        return self._task(f"{array.name}:copy", job, cycles, beats, _GATHER_LATENCY)

    def _task(self, label: str, job: int, cycles: float, beats: float, latency: int) -> Work:
        cycles = max(cycles, beats * self._beat) + latency
        return Work(label, job, self._device.seconds(cycles), beats * self._beat / cycles)

    def _run(self, span: range, samples: int) -> None:
        time, image, beat_bytes = self.time, self._image, self._design.beat_bytes
        costs = self._device.costs(span, samples, resident=True)
        jobs = [
            Work(
                image.jobs[number].module.name,
                number,
                self._device.seconds(cost.cycles),
                min(cost.beats * self._beat / cost.cycles, 1),
            )
            for number, cost in zip(span, costs, strict=True)
        ]
        updates = len(self.resident) * (not span.start)
        overlaps = self._device.target.link_overlaps
        needs = self._needs if overlaps and not updates else dict.fromkeys(self._needs, 0)
        first, *others = traffic.uploads(needs, span, beat_bytes)
        held = [*(batch.job for batch in others), math.inf]
        registers = len(idle_registers()) - 1 + len(STREAMS) + bool(self._tasks)
        records = len(span) + updates * numbers_format(self._design).beats
        size = self._bytes(first.regions) + records * beat_bytes + registers * REGISTER_BYTES
        time.send("shifts", size, partial(time.release, held[0]))
        time.send("start", REGISTER_BYTES, partial(time.start, jobs, self._tasks))
        for batch, still_held in zip(others, held[1:], strict=True):
            time.send("weights", self._bytes(batch.regions))
            time.send("release", REGISTER_BYTES, partial(time.release, still_held))
        if self._ahead:
            time.send("samples", self._ahead)
        *early, last = self._results.downloads(span, samples, overlaps)
        for job, regions in early:
            time.wait(len(PROGRESS) * REGISTER_BYTES, job)
            time.send("gradients", self._bytes(regions))
        time.wait(len(PROGRESS) * REGISTER_BYTES)
        size = self._bytes([*last.regions, image.report_region(span)]) + updates * beat_bytes
        time.send("reports", size + len(CYCLES) * REGISTER_BYTES)

    def _bytes(self, regions: list[Region]) -> int:
        return sum(region.beats for region in regions) * self._design.beat_bytes
