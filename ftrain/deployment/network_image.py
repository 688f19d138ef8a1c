"""A trained network as the core's memory holds it: descriptors, weights and tables.

The compiler alone knows where anything lies. What a driver must know of that is found here by
comparing the compiler's outputs, so no layout is written down twice.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ftrain.backends.core.driver import start_registers
from ftrain.backends.core.transport import PAGE_BYTES
from ftrain.compiler.image import Image, Stream
from ftrain.deployment.frozen import stored_scaling
from ftrain.ir.specs import Array, Tensor
from ftrain.isa.design import Design
from ftrain.numbers import ceil_div
from ftrain.planning.forward import Forward

Pieces = list[tuple[int, np.ndarray]]  # addresses in bytes, and the bytes that go there


class Field(NamedTuple):
    """A number inside a 64-bit word of memory."""

    address: int
    lowest_bit: int


class Places(NamedTuple):
    """The bytes at which a tensor's words lie: `first[value] + block * b + lane * l`."""

    first: np.ndarray
    block: int
    lane: int


class NetworkImage:
    """It holds two programs: for a whole batch, and for one block, which is a sample a lane.

    Addresses are in bytes, for memory that begins at 0.
    """

    def __init__(self, forward: Forward, design: Design) -> None:
        self.model, self.lowered, self.design = forward.model, forward.lowered, design
        self._image = image = Image(forward.program, design)
        self._jobs = range(len(image.jobs))
        self.batch = ceil_div(forward.program.capacity, design.lanes) * design.lanes
        self._room = ceil_div(image.size, PAGE_BYTES) * PAGE_BYTES
        self._arrays: dict[Array, np.ndarray] = {}
        self.scaling = stored_scaling(self.model, self.lowered, self._keep)

    @property
    def pieces(self) -> Pieces:
        """All that memory must hold before the first run."""
        memory = self._image.memory
        arrays = (piece for item in self._arrays.items() for piece in memory.encode(*item))
        fixed = self._in_bytes((*memory.constants, *arrays))
        return [*fixed, *self._settings(self.design.lanes), *self._descriptors(0)]

    @property
    def memory_bytes(self) -> int:
        return max(self._room, *(address + len(data) for address, data in self._descriptors(0)))

    def start(self, samples: int, base: int = 0) -> dict[str, int]:
        """The registers to write, in order, for the program that takes this many samples."""
        return start_registers(self._streams(samples, base), self._jobs, base, self.design)

    def inputs(self, words: np.ndarray) -> Pieces:
        """What a run of these samples needs beside `pieces`."""
        encoded = self._image.memory.encode(self.lowered.input, words)
        return [*self._in_bytes(encoded), *self._settings(len(words))]

    def addresses(self) -> list[Field]:
        """The fields that grow by one for each beat by which the memory's start moves."""
        return _steps(self._descriptors(0), self._descriptors(self.design.beat_bytes))

    def tails(self) -> list[Field]:
        """The fields that count the samples in the last block. In `pieces`, that is full."""
        return _steps(self._settings(1), self._settings(2))

    def saturation_counts(self) -> list[int]:
        """Where the jobs count the values that they clip, unless clipping changes nothing."""
        image, size = self._image, self.design.beat_bytes
        region = image.report_region(self._jobs)
        own = region.address * size + 8 * np.arange(region.beats * size // 8, dtype="<u8")
        return [
            report.saturations
            for job in image.reports(self._jobs, own.view(np.uint8))
            for name, report in job.reports.items()
            if name not in self.lowered.ceilings
        ]

    def places(self, tensor: Tensor) -> Places:
        """Decoding a region that holds its own addresses shows where each word lies."""
        memory, lanes = self._image.memory, self.design.lanes
        start, size = (n * self.design.beat_bytes for n in memory.region(tensor, self.batch))
        own = np.arange(start, start + size, 2)
        low, high = (
            memory.decode(tensor, self.batch, half.astype("<u2").view(np.uint8)).astype(np.int64)
            for half in (own, own >> 16)
        )
        found = ((high & 0xFFFF) << 16 | low & 0xFFFF).reshape(-1, lanes, tensor.size)
        first = found[0, 0]
        block, lane = (int(at[0] - first[0]) for at in (found[1 % len(found), 0], found[0, 1]))
        blocks, samples = np.ogrid[: len(found), :lanes]
        assert (found == first + (blocks * block + samples * lane)[..., None]).all()
        return Places(first, block, lane)

    def _keep(self, array: Array, values: np.ndarray) -> None:
        self._arrays[array] = values.copy()

    def _streams(self, samples: int, base: int) -> list[Stream]:
        """The descriptors for one block lie behind those for the batch."""
        if samples > self.design.lanes or self.batch == self.design.lanes:
            return self._image.streams(self.batch, base)
        streams = self._image.streams(self.design.lanes, base)
        moved = self._room // self.design.beat_bytes - streams[0].address
        return [stream._replace(address=stream.address + moved) for stream in streams]

    def _descriptors(self, base: int) -> Pieces:
        sizes = sorted({self.batch, self.design.lanes}, reverse=True)
        return self._in_bytes((s.address, s.data) for n in sizes for s in self._streams(n, base))

    def _settings(self, samples: int) -> Pieces:
        return self._in_bytes(self._image.settings(self._jobs, self.scaling.arguments, samples))

    def _in_bytes(self, pieces: Iterable[tuple[int, np.ndarray]]) -> Pieces:
        return [(address * self.design.beat_bytes, data) for address, data in pieces]


def _steps(before: Pieces, after: Pieces) -> list[Field]:
    """The fields that are larger by one in `after`, which differs in nothing else."""
    fields = []
    for (address, old), (_, new) in zip(before, after, strict=True):
        gains = new.view("<u8") - old.view("<u8")
        for word in np.flatnonzero(gains).tolist():
            gain = int(gains[word])
            fields += [Field(address + 8 * word, n) for n in range(64) if gain >> n & 1]
    return fields
