"""How the host reaches a core. A simulator and each kind of board have one of these."""

from abc import ABC, abstractmethod

import numpy as np

from ftrain.isa.design import Design

PAGE_BYTES = 4096


class Transport(ABC):
    """A core's control port and its memory. Addresses are the ones that the core uses.

    The driver touches memory only while the core is idle, in whole 64-bit words. Each call has
    taken effect when it returns.
    """

    name: str  # for people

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

    def pause(self) -> None:  # noqa: B027
        """Let the busy core work, before the driver asks for its status again."""

    def close(self) -> None:  # noqa: B027
        """Release the device."""
