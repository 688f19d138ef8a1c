"""A target's link to its host, modelled in front of the simulated core."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from ftrain.backends.core.transport import Extent, Piece, Transport
from ftrain.backends.rtl.simulator import PAUSE_CYCLES, Simulator
from ftrain.isa.design import Design
from ftrain.isa.registers import REGISTER_BYTES
from ftrain.targets import Target


class ModelledLink(Transport):
    """Each call takes a round trip and its bytes' time, in which the core runs on.

    A write takes effect with its last byte, and a read with its first. The host takes no time.
    """

    seconds: float

    def __init__(self, simulator: Simulator, target: Target) -> None:
        self.name, self.seconds, self.is_concurrent = simulator.name, 0.0, target.link_overlaps
        self._simulator, self._target, self._hertz = simulator, target, target.clock_mhz * 1e6

    def configure(self, design: Design) -> None:
        self._simulator.configure(design)

    def reserve(self, size: int) -> int:
        return self._simulator.reserve(size)

    def read_register(self, offset: int) -> int:
        return self.fetch((), [offset])[1][0]

    def write_register(self, offset: int, value: int) -> None:
        self.send((), {offset: value})

    def read_memory(self, address: int, size: int) -> np.ndarray:
        return self.fetch([(address, size)], ())[0][0]

    def write_memory(self, address: int, data: np.ndarray) -> None:
        self.send([(address, data)], {})

    def send(self, pieces: Sequence[Piece], registers: Mapping[int, int]) -> None:
        self._cross(sum(len(data) for _, data in pieces) + REGISTER_BYTES * len(registers))
        self._simulator.send(pieces, registers)
        self._cross()

    def fetch(
        self, extents: Sequence[Extent], registers: Sequence[int]
    ) -> tuple[list[np.ndarray], list[int]]:
        self._cross()
        found = self._simulator.fetch(extents, registers)
        self._cross(sum(size for _, size in extents) + REGISTER_BYTES * len(registers))
        return found

    def pause(self) -> None:
        """The host asks without a pause; but on a quick link, simulating that would be slow."""
        cycles = PAUSE_CYCLES - round(self._target.link_latency_seconds * self._hertz)
        self.seconds += self._simulator.run(cycles) / self._hertz

    def close(self) -> None:
        self._simulator.close()

    def _cross(self, size: int = 0) -> None:
        """One way."""
        seconds = self._target.link_latency_seconds / 2 + size / self._target.link_bytes_per_second
        self._simulator.run(math.ceil(seconds * self._hertz))
        self.seconds += seconds
