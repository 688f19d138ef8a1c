"""The transport to a core in Verilator."""

import ctypes
from functools import cache
from pathlib import Path

import numpy as np

from ftrain.backends.core.transport import Transport
from ftrain.backends.rtl import build
from ftrain.errors import FtrainError
from ftrain.hdl import verilator
from ftrain.isa.design import MEMORY_LATENCY, Design
from ftrain.isa.registers import OFFSETS

# Short enough that Ctrl-C is seen at once.
PAUSE_CYCLES = 20_000


class _Memory(ctypes.Structure):
    _fields_ = (
        ("bytes", ctypes.c_void_p),
        ("base", ctypes.c_uint64),
        ("size", ctypes.c_uint64),
        ("beat_cycles", ctypes.c_uint32),
        ("latency", ctypes.c_uint32),
        ("stall_percent", ctypes.c_uint32),
    )


@cache
def _harness(design: Design, traced: bool) -> ctypes.CDLL:
    library = ctypes.CDLL(str(build.library(design, traced)))
    library.open_core.restype = ctypes.c_void_p
    library.read_register.restype = library.write_register.restype = ctypes.c_int64
    return library


class Simulator(Transport):
    """`memory` begins at the address `base`; anything outside it answers with a bus error.

    With `stall_percent`, the memory holds back that often, and its latency is random.
    """

    name = "the Verilog in Verilator"
    is_concurrent = True

    def __init__(self, waveform: str | None = None, stall_percent: int = 0, base: int = 0) -> None:
        verilator.find_verilator()
        if waveform and Path(waveform).suffix.lower() != ".fst":
            raise FtrainError(f"--waveform must name an .fst file, not {waveform}")
        self.memory = np.zeros(0, np.uint8)
        self._model = _Memory(None, base, 0, 1, MEMORY_LATENCY, stall_percent)
        self._waveform = waveform and Path(waveform)
        self._core: ctypes.c_void_p | None = None
        self._configurations, self._is_started = 0, False

    def configure(self, design: Design) -> None:
        self.close()
        self._library = _harness(design, bool(self._waveform))
        self._model.beat_cycles = round(design.beat_cycles)
        self._configurations += 1
        opened = self._library.open_core(ctypes.byref(self._model), self._next_waveform())
        self._core = ctypes.c_void_p(opened)

    def reserve(self, size: int) -> int:
        self.memory = np.zeros(size, np.uint8)
        self._model.bytes, self._model.size = self.memory.ctypes.data, size
        return self._model.base

    def read_register(self, offset: int) -> int:
        return self._answered(self._library.read_register(self._core, offset))

    def write_register(self, offset: int, value: int) -> None:
        self._answered(self._library.write_register(self._core, offset, ctypes.c_uint32(value)))
        self._is_started |= offset == OFFSETS["jobs"]

    def read_memory(self, address: int, size: int) -> np.ndarray:
        return self.memory[address - self._model.base :][:size].copy()

    def write_memory(self, address: int, data: np.ndarray) -> None:
        self.memory[address - self._model.base :][: len(data)] = data

    def pause(self) -> None:
        self.run(PAUSE_CYCLES)

    def run(self, cycles: int) -> int:
        """Clock the core for so long, or until its run ends. Returns for how long it was."""
        count = 0
        while self._is_started and count < cycles:
            wanted = min(cycles - count, PAUSE_CYCLES)
            count += (ran := self._library.run_core(self._core, wanted))
            self._is_started = ran == wanted
        return count

    def close(self) -> None:
        if self._core:
            self._library.close_core(self._core)
            self._core, self._is_started = None, False

    def _answered(self, value: int) -> int:
        if value < 0:
            raise FtrainError("the simulated core's control port does not answer")
        return value

    def _next_waveform(self) -> bytes | None:
        """Each configuration after the first gets a numbered file."""
        if not (path := self._waveform):
            return None
        if self._configurations > 1:
            path = path.with_stem(f"{path.stem}.{self._configurations}")
        try:
            path.touch(exist_ok=False)
        except OSError as error:
            raise FtrainError(f"cannot record a waveform in {path}: {error.strerror}") from None
        return bytes(path)
