"""The transport on a Zynq or a Kria, through PYNQ. The host is the board's own ARM."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from ftrain.backends.board.board import Board
from ftrain.backends.core.driver import Driver
from ftrain.errors import FtrainError
from ftrain.isa import registers
from ftrain.isa.design import ADDRESS_BITS

_POLL_SECONDS = 1e-4


class PynqBoard(Board):
    """The core does not see the ARM's caches, and PYNQ can only maintain a whole buffer.

    So the buffer is flushed once before a start, and invalidated once after it.
    """

    tested_bytes = 1 << 22

    def __init__(self, bitstream: str) -> None:
        path = Path(bitstream).expanduser().absolute()
        self.name = f"the overlay {path.name}"
        for needed in (path, path.with_suffix(".hwh")):
            if not needed.is_file():
                raise FtrainError(
                    f"{needed} is missing; copy both files that {OVERLAY_SCRIPT} made"
                )
        try:
            import pynq
        except ImportError:
            raise FtrainError(
                "a .bit file needs PYNQ: run this on the board, in its Python"
            ) from None
        try:
            overlay = pynq.Overlay(str(path), download=False)
            if CELL not in overlay.ip_dict:
                raise FtrainError(f"{self.name} has no cell {CELL}; build it with {OVERLAY_SCRIPT}")
            overlay.download()
            cell = overlay.ip_dict[CELL]
            self._registers = pynq.MMIO(cell["phys_addr"], cell["addr_range"])
        except (OSError, RuntimeError) as error:
            raise FtrainError(
                f"PYNQ cannot load {path}: {error}; it needs root, and the environment of `sudo -i`"
            ) from None
        self._allocate = pynq.allocate
        self._buffer: Any = None
        self._dirty = self._stale = False

    def reserve(self, size: int) -> int:
        self.close()
        try:
            self._buffer = self._allocate((size,), np.uint8, cacheable=True)
        except (MemoryError, RuntimeError) as error:
            raise FtrainError(
                f"PYNQ cannot allocate {size:,} contiguous bytes ({error}); lower --batch-size, or "
                "raise cma= on the kernel's command line"
            ) from None
        self._base = int(self._buffer.device_address)
        self._dirty, self._stale = True, False  # Linux has just cleared it
        if self._base + size > 1 << ADDRESS_BITS:
            raise FtrainError(
                "PYNQ's contiguous memory lies above 4 GB, where the core cannot reach; put it "
                "lower with cma=512M@0-2G on the kernel's command line"
            )
        return self._base

    def read_register(self, offset: int) -> int:
        return self._registers.read(offset)

    def write_register(self, offset: int, value: int) -> None:
        if offset == registers.OFFSETS["jobs"]:
            if self._dirty:
                self._buffer.flush()
            self._dirty, self._stale = False, True
        self._registers.write(offset, int(value))  # it refuses NumPy's integers

    def read_memory(self, address: int, size: int) -> np.ndarray:
        return np.array(self._current(address, size))

    def write_memory(self, address: int, data: np.ndarray) -> None:
        # A write to part of a stale cache line would put all of that line back.
        self._current(address, len(data))[:] = data
        self._dirty = True

    def pause(self) -> None:
        time.sleep(_POLL_SECONDS)

    def close(self) -> None:
        if self._buffer is not None:
            Driver(self).settle()  # or the core would write to memory that Linux has taken back
            self._buffer.freebuffer()
            self._buffer = None

    def _current(self, address: int, size: int) -> np.ndarray:
        if self._stale:
            self._buffer.invalidate()
            self._stale = False
        return self._buffer[address - self._base :][:size]


OVERLAY_SCRIPT = "vivado_overlay.tcl"
# The core's name in a PYNQ overlay.
CELL = "ftrain"
