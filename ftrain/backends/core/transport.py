"""How the host reaches a core. A simulator and each kind of board have one of these."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from ftrain.isa.design import Design

PAGE_BYTES = 4096

Piece = tuple[int, np.ndarray]  # an address, and the bytes that go there
Extent = tuple[int, int]  # an address, and a count of bytes


class Transport(ABC):
    """A core's control port and its memory. Addresses are the ones that the core uses.

    The driver touches memory in whole 64-bit words. Each call has taken effect when it returns.
    """

    name: str  # for people
    # Whether the driver may touch memory while the core is busy.
    is_concurrent = False
    seconds: float | None = None  # that have passed, where time is simulated

    def configure(self, design: Design) -> None:  # noqa: B027
        """Load `design`, if this transport can. Only memory survives."""

    @abstractmethod
    def reserve(self, size: int) -> int:
        """Give up the last reservation, and return the page at which `size` bytes begin."""

    @abstractmethod
    def read_register(self, offset: int) -> int: ...

    @abstractmethod
    def write_register(self, offset: int, value: int) -> None:
        """Exactly once: writing `jobs` starts the core."""

    @abstractmethod
    def read_memory(self, address: int, size: int) -> np.ndarray:
        """A copy, as bytes."""

    @abstractmethod
    def write_memory(self, address: int, data: np.ndarray) -> None:
        """`data` is a contiguous array of bytes."""

    def send(self, pieces: Sequence[Piece], registers: Mapping[int, int]) -> None:
        """Write all these, in any order and perhaps twice. A link does so in one round trip.

        No two pieces share an aligned block of 64 bytes.
        """
        for piece in pieces:
            self.write_memory(*piece)
        for offset, value in registers.items():
            self.write_register(offset, value)

    def fetch(
        self, extents: Sequence[Extent], registers: Sequence[int]
    ) -> tuple[list[np.ndarray], list[int]]:
        """Read all these, in any order. A link does so in one round trip."""
        data = [self.read_memory(*extent) for extent in extents]
        return data, [self.read_register(offset) for offset in registers]

    def pause(self) -> None:  # noqa: B027
        """Let the busy core work, before the driver asks for its status again."""

    def close(self) -> None:  # noqa: B027
        """Release the device."""
