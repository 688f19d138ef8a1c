"""The compiler's entry point: a program, compiled for one design of the core."""

import dataclasses
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from ftrain.compiler import requirements
from ftrain.compiler.descriptors import Compute, Schedule, encode
from ftrain.compiler.fusion import Fusion
from ftrain.compiler.memory import MemoryMap, Region
from ftrain.compiler.module_jobs import build_jobs
from ftrain.errors import FtrainError
from ftrain.ir.specs import Arguments, Program, Report
from ftrain.isa import formats
from ftrain.isa.design import ADDRESS_BITS, Design, Unit
from ftrain.numbers import ceil_div

Bytes = Iterator[tuple[int, np.ndarray]]  # addresses in beats, and what goes there


class Stream(NamedTuple):
    """The encoded descriptors of one engine, for every job, and where they lie in memory."""

    address: int
    beats: int  # in each
    starts: list[int]  # of each job, and the end of the last
    data: np.ndarray


class JobReport(NamedTuple):
    """What the core says of a job that it has run."""

    reports: dict[str, Report]  # by observed spec
    cycles: int


class Image:
    """A compiled program: its jobs, and all that memory must hold to run them.

    Addresses are in beats from the start of the program's memory. `eager` is for test benches: see
    `Fusion`.
    """

    def __init__(self, program: Program, design: Design, eager: bool = False) -> None:
        requirements.check(program, design)
        self.program, self.design = program, design
        self.memory = memory = MemoryMap(design, program.capacity)
        self.fusion = fusion = Fusion(program, design.units, eager)
        self.jobs = [job for module in fusion.modules for job in build_jobs(module, fusion, memory)]
        for job in self.jobs:
            if missing := [unit.name for unit in Unit if unit & job.units & ~design.units]:
                raise FtrainError(
                    f"{job.module.name} needs the unit {missing[0]}, which the design leaves out; "
                    "build one for this model"
                )
        # Where each job's settings and reports begin, and the last one's end.
        self._settings = self._take(len(job.stages) + len(job.load_settings) for job in self.jobs)
        self._reports = self._take(len(job.stages) * formats.REPORT_BEATS for job in self.jobs)
        self._schedules: dict[int, list[Schedule]] = {}
        check_size(memory.beats * design.beat_bytes)

    def _take(self, sizes: Iterable[int]) -> list[int]:
        edges = [0, *itertools.accumulate(sizes)]
        start = self.memory.take(edges[-1])
        return [start + edge for edge in edges]

    def design_for(self, indices: Sequence[int]) -> Design:
        """The whole design for all the jobs; for some, just the units that they use."""
        return self.design if len(indices) == len(self.jobs) else self.reduced(indices)

    def reduced(self, indices: Sequence[int]) -> Design:
        """The design with only the units that these jobs use."""
        units = reduce(operator.or_, (self.jobs[index].units for index in indices))
        return dataclasses.replace(self.design, units=units)

    def schedules(self, samples: int) -> list[Schedule]:
        """Each job's descriptors."""
        blocks = ceil_div(samples, self.design.lanes)
        if blocks not in self._schedules:
            self._schedules[blocks] = [self.schedule(n, blocks) for n in range(len(self.jobs))]
        return self._schedules[blocks]

    @cached_property
    def size(self) -> int:
        """The bytes of memory that it takes, descriptors included."""
        loads, computes, stores, *_ = (layout.beats for layout in formats.formats(self.design))
        beats = self.memory.beats + sum(
            len(s.loads) * loads + len(s.computes) * computes + len(s.stores) * stores
            for s in self.schedules(self.program.capacity)
        )
        size = (beats + 3 * self.design.burst) * self.design.beat_bytes
        check_size(size)
        return size

    def streams(self, samples: int, base: int) -> list[Stream]:
        """Loads, computes and stores, for memory that begins at the byte address `base`."""
        design, address, streams = self.design, self.memory.beats, []
        encoded = [encode(schedule, design, base) for schedule in self.schedules(samples)]
        for parts, layout in zip(zip(*encoded, strict=True), formats.formats(design), strict=False):
            starts = np.cumsum([0, *map(len, parts)]) // (layout.beats * design.beat_bytes)
            data = np.frombuffer(b"".join(parts), np.uint8)
            streams.append(Stream(address, layout.beats, starts.tolist(), data))
            address += ceil_div(len(data), design.beat_bytes * design.burst) * design.burst
        return streams

    def settings(self, span: range, arguments: Mapping[str, Arguments], samples: int) -> Bytes:
        """What to write to memory before a run of the jobs of `span`: shifts, modes and factors."""
        chosen, layouts = self.jobs[span.start : span.stop], formats.formats(self.design)
        tail_lanes = (samples - 1) % self.design.lanes + 1
        of_stages, of_loads, is_stage = [], [], []
        for job in chosen:
            index_shift = arguments[job.indexed.name].index_shift if job.indexed else 0
            common = {"index_shift": index_shift, "tail_lanes": tail_lanes}
            for spec, modes in job.stages:
                of_stages.append({**modes, **common, "shift": arguments[spec.name].shift})
            of_loads += [each.fields(arguments, self.design.bits) for each in job.load_settings]
            is_stage += [True] * len(job.stages) + [False] * len(job.load_settings)
        beats = np.empty((len(is_stage), self.design.beat_bytes), np.uint8)
        beats[np.array(is_stage)] = _packed(layouts.settings, of_stages)
        beats[~np.array(is_stage)] = _packed(layouts.load_settings, of_loads)
        yield self._settings[span.start], beats.reshape(-1)
        for job in chosen:
            if job.factors is not None:
                given = (arguments[stage.spec.name].factors for stage in job.stages)
                rows = [self.memory.weight_rows(np.array(own)) for own in given if own]
                yield job.factors, np.concatenate(rows).reshape(-1).view(np.uint8)

    def report_region(self, span: range) -> Region:
        """Where the jobs of `span` leave their reports."""
        start = self._reports[span.start]
        return Region(start, self._reports[span.stop] - start)

    def reports(self, span: range, data: np.ndarray) -> list[JobReport]:
        """Decode the bytes of the `report_region` of `span`."""
        counts = not self.program.training
        beats = data.view("<u8").reshape(-1, formats.REPORT_BEATS, self.design.beat_bytes // 8)
        records, found = iter(beats[:, :, 0].tolist()), []
        for job in self.jobs[span.start : span.stop]:
            reports, total = {}, 0
            for (spec, _), (bits, saturations, cycles) in zip(job.stages, records, strict=False):
                total += cycles
                if spec.observed:
                    reports[spec.name] = Report(bits.bit_length(), saturations * counts)
            found.append(JobReport(reports, total))
        return found

    def schedule(self, index: int, blocks: int) -> Schedule:
        """One job's descriptors. It waits for all that it starts, so a run can begin at any job."""
        job, settings = self.jobs[index], self._settings[index]
        schedule = Schedule([stage.modes for stage in job.stages], settings, self._reports[index])
        schedule.load(formats.SETTINGS, settings, 0, len(job.stages))
        job.add_to(schedule, blocks)
        # Computes cannot wait for stores, so the report waits for a load that does.
        schedule.drain()
        schedule.load(formats.SETTINGS, settings, 0, 1)
        schedule.compute(Compute(beats=formats.REPORT_BEATS, report=True))
        schedule.store_report(0)
        schedule.drain()
        schedule.load(formats.FENCE, settings, 0, 1)
        return schedule


def _packed(layout: formats.BitFields, records: Sequence[Mapping[str, int]]) -> np.ndarray:
    """The bytes of each record. A field that it leaves out is zero."""
    fields = {name: [record.get(name, 0) for record in records] for name in layout.widths}
    return np.frombuffer(layout.pack(fields, len(records)), np.uint8).reshape(-1, layout.bits // 8)


def check_size(size: int) -> None:
    if size >> ADDRESS_BITS:
        raise FtrainError(
            f"a step needs {size / 2**30:.1f} GiB of device memory, and the core addresses "
            f"{1 << ADDRESS_BITS - 30} GiB; use a smaller --batch-size"
        )
