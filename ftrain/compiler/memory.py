"""Where a program's operands lie in the core's memory, and in what form.

A tensor is 16-bit words by block of the batch, channel, row, column and lane.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from ftrain.compiler.buffers import Planes
from ftrain.ir.specs import Array, Handle, Tensor
from ftrain.isa.design import BANKS, Design
from ftrain.isa.formats import VECTORS
from ftrain.numbers import ceil_div

Convert = Callable[[np.ndarray], np.ndarray]


class Region(NamedTuple):
    """Consecutive beats of memory."""

    address: int  # in beats
    beats: int


class MemoryMap:
    """Gives each operand its address, and converts between NumPy's arrays and memory's bytes."""

    def __init__(self, design: Design, capacity: int) -> None:
        self.design = design
        self.blocks = ceil_div(capacity, design.lanes)
        self.beats = 0
        self.constants: list[tuple[int, np.ndarray]] = []
        self._constants: dict[bytes, int] = {}
        self._tensors: dict[str, int] = {}
        self._copies: dict[str, dict[Hashable, tuple[Region, Convert]]] = defaultdict(dict)
        self._results: dict[str, tuple[Region, Convert]] = {}

    def take(self, beats: int) -> int:
        """Reserve `beats` beats, starting at a whole burst, and return their address."""
        address = self.beats
        self.beats += ceil_div(beats, self.design.burst) * self.design.burst
        return address

    def planes(self, tensor: Tensor, target: int = VECTORS) -> Planes:
        """Where `tensor` lies. The first call for a name reserves its room."""
        _, rows, columns = tensor.shape
        vector = self.design.slices
        if tensor.name not in self._tensors:
            self._tensors[tensor.name] = self.take(self.blocks * tensor.size * vector)
        block, channel, row = (n * vector for n in (tensor.size, rows * columns, columns))
        return Planes(self._tensors[tensor.name], block, channel, row, vector, target)

    def constant(self, words: np.ndarray) -> int:
        """The address of words that never change. The backend writes them once."""
        data = self._bytes(words)
        if (key := data.tobytes()) not in self._constants:
            self._constants[key] = self.take(len(data) // self.design.beat_bytes)
            self.constants.append((self._constants[key], data))
        return self._constants[key]

    def copy(self, array: Array, beats: int, arrange: Convert, form: Hashable = None) -> int:
        """The address of a copy of `array`, which `arrange` lays out at each write.

        Jobs that name the same `form` share one copy, so a recurrent layer's weights are sent once.
        """
        copies = self._copies[array.name]
        if form not in copies:
            copies[form] = (Region(self.take(beats), beats), arrange)
        return copies[form][0].address

    def result(self, array: Array, region: Region, extract: Convert) -> None:
        """Note that the core leaves `array` in `region`, and that `extract` decodes it."""
        self._results[array.name] = (region, extract)

    def weight_rows(self, words: np.ndarray) -> np.ndarray:
        """Lay out `words` for the weight buffer: one at each address, for the first column."""
        rows = np.zeros((ceil_div(len(words), BANKS) * BANKS, self.design.columns), "<i2")
        rows[: len(words), 0] = words
        return rows

    def encode(self, handle: Handle, values: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """What a write of `values` puts in memory: addresses, and the bytes for each."""
        if isinstance(handle, Array):
            for region, arrange in self._copies[handle.name].values():
                yield region.address, self._bytes(arrange(values.reshape(handle.shape)))
            return
        lanes = self.design.lanes
        words = np.zeros((ceil_div(len(values), lanes) * lanes, handle.size), "<i2")
        words[: len(values)] = values.reshape(len(values), -1)
        by_lane = words.reshape(-1, lanes, handle.size).swapaxes(1, 2)
        yield self.planes(handle).address, self._bytes(by_lane)

    def region(self, handle: Handle, samples: int) -> Region:
        """What a read of `handle` must fetch."""
        if isinstance(handle, Array):
            return self._results[handle.name][0]
        planes = self.planes(handle)
        return Region(planes.address, ceil_div(samples, self.design.lanes) * planes.block)

    def decode(self, handle: Handle, samples: int, data: np.ndarray) -> np.ndarray:
        """The operand, from the bytes of its `region`."""
        if isinstance(handle, Array):
            return self._results[handle.name][1](data).reshape(handle.shape)
        by_lane = data.view("<i2").reshape(-1, handle.size, self.design.lanes)
        return by_lane.swapaxes(1, 2).reshape(-1, *handle.shape)[:samples]

    def _bytes(self, words: np.ndarray) -> np.ndarray:
        data = np.ascontiguousarray(words).reshape(-1).view(np.uint8)
        short = -len(data) % self.design.beat_bytes
        return np.pad(data, (0, short)) if short else data
