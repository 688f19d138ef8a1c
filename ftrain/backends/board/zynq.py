"""The transport on a Zynq or a Kria, through PYNQ. The host is the board's own ARM."""

import dataclasses
import operator
import time
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from ftrain.backends.board import power
from ftrain.backends.board.board import Board
from ftrain.backends.board.overlays import Overlay, import_pynq
from ftrain.backends.core.driver import Driver
from ftrain.errors import FtrainError
from ftrain.isa import registers
from ftrain.isa.design import ADDRESS_BITS, Design, Unit

_POLL_SECONDS = 1e-4


def is_overlay(address: str) -> bool:
    """A folder is written with a slash, so that a host's name never means one."""
    is_folder = ("/" in address or address == ".") and Path(address).expanduser().is_dir()
    return is_folder or address.lower().endswith(".bit")


class PynqBoard(Board):
    """`address` is a .bit file, or a folder of them whose designs differ only in their units.

    The core does not see the ARM's caches, and PYNQ can only maintain a whole buffer. So the
    buffer is flushed once before a start, and invalidated once after it. It outlives an overlay.
    """

    tested_bytes = 1 << 22

    def __init__(self, address: str) -> None:
        path = Path(address).expanduser().absolute()
        self.name = f"the overlays in {path}" if path.is_dir() else f"the overlay {path.name}"
        paths = sorted(path.glob("*.bit")) if path.is_dir() else [path]
        if not paths:
            raise FtrainError(f"{path} holds no .bit file")
        self._overlays: dict[Design, Overlay] = {}
        self._unused: Overlay | None = None  # one that is loaded, and has run nothing
        for overlay in list(map(Overlay, paths)):  # none is loaded until all are known to be ours
            self._load(overlay)
            self._overlays[Driver(self).read_design()] = overlay
        units = reduce(operator.or_, (design.units for design in self._overlays))
        self._whole, *others = {dataclasses.replace(d, units=units) for d in self._overlays}
        if others:
            raise FtrainError(
                f"{self.name} differ in more than their units; keep only those of one `convert`"
            )
        self._buffer: Any = None
        self._dirty = self._stale = False
        self._meter = power.open_meter()

    def design(self) -> Design:
        return self._whole

    def configure(self, design: Design) -> None:
        """Load the overlay with the fewest units that has all of `design`'s."""
        able = [own for own in self._overlays if own.has(design.units)]
        if not able:
            units = ", ".join(str(unit.name) for unit in Unit if unit & design.units)
            raise FtrainError(
                f"none of {self.name} has all the units {units}; give --strategy per-module, and "
                "the overlays that `convert` made for this model"
            )
        overlay = self._overlays[min(able, key=lambda own: own.units.bit_count())]
        if overlay is not self._unused:
            Driver(self).settle()  # a burst that is cut off would hang the ARM's bus
            self._load(overlay)

    def measurements(self) -> dict[str, float]:
        return self._meter.facts() if self._meter else {}

    def reserve(self, size: int) -> int:
        self._free()
        try:
            self._buffer = import_pynq().allocate((size,), np.uint8, cacheable=True)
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
            self._dirty, self._stale, self._unused = False, True, None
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
        if self._meter:
            self._meter.close()
        self._free()

    def _load(self, overlay: Overlay) -> None:
        self._registers = overlay.load()
        self._unused = overlay

    def _free(self) -> None:
        if self._buffer is not None:
            Driver(self).settle()  # or the core would write to memory that Linux has taken back
            self._buffer.freebuffer()
            self._buffer = None

    def _current(self, address: int, size: int) -> np.ndarray:
        if self._stale:
            self._buffer.invalidate()
            self._stale = False
        return self._buffer[address - self._base :][:size]
