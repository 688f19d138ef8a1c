"""The update engine's part of a compiled program: its commands, and the memory that they use."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ftrain.compiler import reordering
from ftrain.compiler.image import Image
from ftrain.compiler.memory import Region
from ftrain.compiler.reordering import NO_WEIGHT, Copy, Tile
from ftrain.ir.specs import Array
from ftrain.isa.commands import (
    ALL_JOBS,
    HALF_BEATS,
    HOLE,
    PAIR_CYCLES,
    Kind,
    command_format,
    numbers_format,
)
from ftrain.isa.design import Design, Unit
from ftrain.numbers import ceil_div
from ftrain.quant.updates import Learning

# Of master weights in one tile. With Adam's two averages they nearly fill half a buffer.
TILE_BEATS = 80


class Resident(NamedTuple):
    """A weight whose master values lie in device memory, with the optimiser's state.

    They are in the order of the gradient's sums: two weights, then two of each kind of state.
    """

    array: Array
    sums: Array
    sum_beats: np.ndarray  # the addresses of those that hold its sums
    words: Copy  # which the update writes
    state: Region
    weights: Region  # where an export leaves them, without the state

    def packed(self, values: Sequence[np.ndarray]) -> np.ndarray:
        """The bytes of `state`, from the weights and then each slot."""
        holes = np.array([HOLE, *[0] * (len(values) - 1)], "<u4").view("<f4")
        pairs = self.words.numbers.reshape(-1, 2)
        ordered = [np.append(v, hole)[pairs] for v, hole in zip(values, holes, strict=True)]
        return np.stack(ordered, axis=1).reshape(-1).view(np.uint8)

    def unpacked(self, data: np.ndarray) -> list[np.ndarray]:
        """The flat values in the bytes of `state` or of `weights`."""
        pairs = data.view("<f4").reshape(len(self.words.numbers) // 2, -1, 2)
        places = reordering.places_in(self.words, self.array)[:NO_WEIGHT]
        return [values.ravel()[places] for values in pairs.swapaxes(0, 1)]


class _Task(NamedTuple):
    job: int  # the first that needs it
    add: Callable[["_Commands"], None]
    peak: int | None = None  # where to report one


class _Commands:
    """A list of commands in the making. Addresses are in beats from the program's start."""

    def __init__(self, design: Design) -> None:
        self.design, self.half, self.permitted = design, 0, 0
        self.rows: list[tuple[int, int, int, int]] = []

    def add(self, kind: Kind, region: Region, place: int = 0) -> None:
        self.rows.append((kind, region.address, place, region.beats - 1))

    def load_values(self, beats: np.ndarray) -> None:
        place = self.half
        for run in reordering.runs(beats):
            self.add(Kind.LOAD_VALUES, run, place)
            place += run.beats

    def compute(self, kind: Kind, cycles: int) -> None:
        """On the halves that were just loaded. Later loads fill the others."""
        self.rows.append((kind, 0, self.half, cycles - 1))
        self.half ^= HALF_BEATS

    def permit(self, jobs: int) -> None:
        self.permitted = jobs
        self.rows.append((Kind.PERMIT, jobs, 0, 0))

    def encoded(self, base: int) -> np.ndarray:
        kind, address, place, run = np.array(self.rows, np.int64).T
        address += base // self.design.beat_bytes * (kind <= Kind.STORE_WORDS)
        fields = {"kind": kind, "address": address, "place": place, "run": run}
        return np.frombuffer(command_format(self.design).pack(fields, len(kind)), np.uint8)


class UpdateImage:
    """Three lists of commands, for memory after that of `image`.

    `updating` updates the resident weights, and makes every copy of those that change. `copying`
    makes only the further copies of those that the host sends. `exporting` sets the master weights
    apart from their state. A design without the engine has none, and the host sends every copy.
    """

    def __init__(self, image: Image, learning: Learning) -> None:
        self._image, self.design, self.slots = image, image.design, learning.slots
        self.beats = 0
        self.take(ceil_div(image.size, self.design.beat_bytes))
        self.residents: dict[str, Resident] = {}
        self.copied: dict[str, int] = {}  # by weight, the address of the one copy that is sent
        self._patterns: dict[bytes, Region] = {}
        self._readers = first_readers(image) if learning.changing else None
        own, copying = [], []
        for array in learning.changing if self.design.has(Unit.GATHER) else ():
            if not (copies := reordering.copies_of(array, image.memory)):
                continue
            if array in learning.resident and self.design.has(Unit.UPDATE):
                own.append((self._resident(array, learning.resident[array], copies), copies))
            elif len(copies) > 1 and (reordering.places_in(copies[0], array)[:-1] >= 0).all():
                self.copied[array.name] = copies[0].region.address
                copying += self._gathers(copies[0], copies, array)
        record = numbers_format(self.design).beats
        self.numbers, self.peaks = self.take(len(own) * record), self.take(len(own))
        updating = []
        for index, (resident, copies) in enumerate(own):
            numbers = Region(self.numbers.address + index * record, record)
            job = min(self.first_reader(copy.region) for copy in copies)
            update = partial(self._update, resident, numbers)
            updating.append(_Task(job, update, self.peaks.address + index))
            updating += self._gathers(resident.words, copies, resident.array)
        exporting = [_Task(0, partial(self._export, resident)) for resident, _ in own]
        self._lists: list[tuple[Region, _Commands]] = []
        self.updating = self._listed(updating and updating + copying)
        self.copying, self.exporting = self._listed(copying), self._listed(exporting)

    def take(self, beats: int) -> Region:
        """Reserve `beats` beats, starting at a whole burst."""
        region = Region(self.beats, beats)
        self.beats += ceil_div(beats, self.design.burst) * self.design.burst
        return region

    def constants(self, base: int) -> Iterable[tuple[int, np.ndarray]]:
        """The commands and patterns, for memory that begins at the byte address `base`."""
        for pattern, region in self._patterns.items():
            yield region.address, np.frombuffer(pattern, np.uint8)
        for region, commands in self._lists:
            yield region.address, commands.encoded(base)

    def first_reader(self, region: Region) -> int:
        """The number of the first job that loads from there."""
        assert self._readers
        addresses, jobs = self._readers
        first, end = np.searchsorted(addresses, (region.address, region.address + region.beats))
        return int(jobs[first:end].min(initial=len(self._image.jobs) - 1))

    def _resident(self, array: Array, sums: Array, copies: list[Copy]) -> Resident:
        design, memory = self.design, self._image.memory
        in_beat = design.beat_bytes // np.dtype(sums.dtype).itemsize
        beats, places = np.divmod(reordering.places_of_sums(sums, memory), in_beat)
        is_used = np.bincount(beats) > 0
        count = ceil_div(int(is_used.sum()) * in_beat, design.beat_words)
        numbers = np.full(count * design.beat_words, NO_WEIGHT, np.int32)
        numbers[(is_used.cumsum() - 1)[beats] * in_beat + places] = np.arange(array.size)
        alike = (copy for copy in copies if np.array_equal(copy.numbers, numbers))
        self.residents[array.name] = resident = Resident(
            array,
            sums,
            np.flatnonzero(is_used) + memory.region(sums, 0).address,
            next(alike, None) or Copy(self.take(count), numbers),
            self.take(2 * count * (1 + self.slots)),
            self.take(2 * count),
        )
        return resident

    def _update(self, resident: Resident, numbers: Region, commands: _Commands) -> None:
        commands.add(Kind.LOAD_NUMBERS, numbers)
        sum_beats = np.dtype(resident.sums.dtype).itemsize // 4
        for first, beats, state in self._state_tiles(resident):
            commands.load_values(resident.sum_beats[first * sum_beats :][: beats * sum_beats])
            commands.add(Kind.LOAD_STATE, state, commands.half)
            commands.compute(Kind.UPDATE, beats * self.design.bus_bits // 64 * PAIR_CYCLES)
            commands.add(Kind.STORE_STATE, state)
            words = Region(resident.words.region.address + first // 2, beats // 2)
            commands.add(Kind.STORE_WORDS, words)

    def _export(self, resident: Resident, commands: _Commands) -> None:
        by_beats: dict[int, list[Tile]] = {}
        for first, beats, state in self._state_tiles(resident):
            sources, targets = np.arange(state.beats) + state.address, np.arange(beats) + first
            by_beats.setdefault(beats, []).append(Tile(sources, targets))
        for beats, tiles in by_beats.items():
            words = np.arange(beats * self.design.beat_words * (1 + self.slots), dtype="<u2")
            pattern = words.reshape(-1, 1 + self.slots, 4)[:, 0].tobytes()
            self._add_tiles(commands, pattern, tiles, 0, resident.weights.address)

    def _state_tiles(self, resident: Resident) -> Iterable[tuple[int, int, Region]]:
        """Each tile's first beat and its beats, were the weights alone; and its state."""
        each = 1 + self.slots
        for first in range(0, resident.weights.beats, TILE_BEATS):
            beats = min(TILE_BEATS, resident.weights.beats - first)
            yield first, beats, Region(resident.state.address + first * each, beats * each)

    def _gathers(self, source: Copy, copies: list[Copy], array: Array) -> list[_Task]:
        def gather(target: Copy, tiles: dict[bytes, list[Tile]], commands: _Commands) -> None:
            for pattern, alike in tiles.items():
                addresses = source.region.address, target.region.address
                self._add_tiles(commands, pattern, alike, *addresses)

        return [
            _Task(
                self.first_reader(copy.region),
                partial(gather, copy, reordering.tiles(source, copy, array)),
            )
            for copy in copies
            if copy is not source
        ]

    def _add_tiles(
        self, commands: _Commands, pattern: bytes, tiles: list[Tile], source: int, target: int
    ) -> None:
        if pattern not in self._patterns:
            self._patterns[pattern] = self.take(len(pattern) // self.design.beat_bytes)
        commands.permit(commands.permitted)  # the last pattern is then no longer in use
        commands.add(Kind.LOAD_STATE, self._patterns[pattern])
        for tile in tiles:
            commands.load_values(tile.sources + source)
            commands.compute(Kind.GATHER, len(pattern) // 2)
            for run in reordering.runs(tile.targets + target):
                commands.add(Kind.STORE_WORDS, run)

    def _listed(self, tasks: list[_Task]) -> Region:
        """Where the commands of these tasks lie. The core follows them, job by job."""
        if not tasks:
            return Region(0, 0)
        commands, tasks = _Commands(self.design), sorted(tasks, key=lambda task: task.job)
        commands.permit(tasks[0].job)
        later = [*(task.job for task in tasks[1:]), len(self._image.jobs)]
        for task, jobs in zip(tasks, later, strict=True):
            task.add(commands)
            commands.permit(jobs)
            if task.peak is not None:
                commands.compute(Kind.REPORT, self.design.beat_words)
                commands.add(Kind.STORE_WORDS, Region(task.peak, 1))
                commands.permit(jobs)
        commands.permit(ALL_JOBS)
        self._lists.append((self.take(len(commands.rows)), commands))
        return self._lists[-1][0]


def first_readers(image: Image) -> tuple[np.ndarray, np.ndarray]:
    """The first address of every load, in ascending order, and the number of its job."""
    schedules = image.schedules(image.program.capacity)
    addresses = np.array([load.address for schedule in schedules for load in schedule.loads])
    jobs = np.arange(len(schedules)).repeat([len(schedule.loads) for schedule in schedules])
    order = addresses.argsort()
    return addresses[order], jobs[order]
