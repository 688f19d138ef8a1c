"""A stand-in for the `pynq` package, with the simulated core as its programmable logic.

It keeps the rules of PYNQ's `overlay.py`, `mmio.py` and `buffer.py`, and has the worst cache that
an ARM may have: it holds every line for ever, and writes dirty ones back at the worst moment.
"""

import dataclasses
import json
from pathlib import Path

import numpy as np

from ftrain.backends.rtl.simulator import Simulator
from ftrain.isa import registers
from ftrain.isa.design import Design
from ftrain.numbers import ceil_div

LINE_BYTES = 64
_REGISTERS_AT, _REGISTER_BYTES = 0xA000_0000, 4096
# As in a .hwh of Vivado's, which makes 100 MHz by dividing 1,500.
_TIMED = '<PARAMETER NAME="PCW_ACT_FPGA0_PERIPHERAL_FREQMHZ" VALUE="100.000000"/>'
_DIVISOR = 15


def write_overlay(folder, design, cell="ftrain", name="ftrain"):
    """Its bitstream holds the design's parameters, and its .hwh the cell's name and the clock."""
    Path(folder, f"{name}.hwh").write_text(f"{cell}\n{_TIMED}")
    Path(folder, f"{name}.bit").write_text(json.dumps(dataclasses.asdict(design)))
    return str(Path(folder, f"{name}.bit"))


def write_sensor(folder, microwatts, name="ina260_u14"):
    """As in /sys/class/hwmon. Returns the file that holds the power."""
    own = Path(folder, f"hwmon-{name}")
    own.mkdir()
    (own / "name").write_text(f"{name}\n")
    (own / "power1_input").write_text(f"{microwatts}\n")
    return own / "power1_input"


class _Clocks:
    """As in `ps.py`: whole divisors of the PLL that the board booted with."""

    def __init__(self, pll_mhz):
        self._pll_mhz, self.divisor = pll_mhz, _DIVISOR

    @property
    def fclk0_mhz(self):
        return self._pll_mhz / self.divisor

    @fclk0_mhz.setter
    def fclk0_mhz(self, mhz):
        self.divisor = round(self._pll_mhz / mhz)


class Pynq:
    """Goes in `sys.modules["pynq"]`."""

    def __init__(self, base=0x3780_0000, contiguous_bytes=128 << 20, pll_mhz=1500):
        self.logic = Simulator(base=base)
        self.contiguous_bytes = contiguous_bytes
        self.Clocks = _Clocks(pll_mhz)
        self.loaded = []  # each design, in turn
        self.buffer = None

    def Overlay(self, bitfile_name, dtbo=None, download=True):
        return _Overlay(self, Path(bitfile_name), download)

    def MMIO(self, base_addr, length=4):
        assert (base_addr, length) == (_REGISTERS_AT, _REGISTER_BYTES)
        return _Mmio(self)

    def allocate(self, shape, dtype="u4", cacheable=0):
        assert self.buffer is None, "the last buffer was not freed"
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if size > self.contiguous_bytes:
            raise RuntimeError("Allocate failed")
        self.buffer = _Buffer(self, size, dtype)
        return self.buffer

    def busy(self):
        return self.logic.read_register(registers.OFFSETS["status"]) & registers.BUSY


class _Overlay:
    def __init__(self, pynq, path, download):
        self._pynq, self._design = pynq, Design(**json.loads(path.read_text()))
        cell = {"phys_addr": _REGISTERS_AT, "addr_range": _REGISTER_BYTES}
        self.ip_dict = {path.with_suffix(".hwh").read_text().split()[0]: cell}
        if download:
            self.download()

    def download(self):
        assert not (self._pynq.loaded and self._pynq.busy()), "the core is in mid-burst"
        self._pynq.logic.configure(self._design)
        self._pynq.Clocks.divisor = _DIVISOR
        self._pynq.loaded.append(self._design)


class _Mmio:
    def __init__(self, pynq):
        self._pynq = pynq

    def read(self, offset=0):
        self._check(offset)
        if self._pynq.busy():
            self._pynq.logic.pause()
            if not self._pynq.busy() and self._pynq.buffer:
                self._pynq.buffer.evict()
        return self._pynq.logic.read_register(offset)

    def write(self, offset, data):
        self._check(offset)
        if type(data) is not int:
            raise ValueError("Data type must be int or bytes.")
        self._pynq.logic.write_register(offset, int(np.uint32(data)))

    def _check(self, offset):
        assert self._pynq.loaded, "with no bitstream, the bus hangs"
        assert self._pynq.Clocks.fclk0_mhz <= 100, "the logic is overclocked"
        if offset % 4 or not 0 <= offset < _REGISTER_BYTES:
            raise MemoryError("Unaligned or out of range")


class _Buffer:
    """Indexing gives the cache's view. DRAM is the simulator's memory."""

    def __init__(self, pynq, size, dtype):
        self._pynq, lines = pynq, ceil_div(size, LINE_BYTES)
        self.device_address = pynq.logic.reserve(lines * LINE_BYTES)
        self._dram = pynq.logic.memory.reshape(lines, LINE_BYTES)
        self._dram[:] = np.random.RandomState(0).randint(0, 256, self._dram.shape, np.uint8)
        # Linux cleared the pages through the cache, so every line starts dirty.
        self._cache, self._clean = np.zeros_like(self._dram), self._dram.copy()
        self._view = self._cache.reshape(-1)[:size].view(dtype)

    def __getitem__(self, index):
        assert self._pynq.buffer is self, "the buffer was freed"
        assert not self._pynq.busy(), "the core is using the buffer"
        return self._view[index]

    def evict(self):
        dirty = (self._cache != self._clean).any(axis=1)
        self._dram[dirty] = self._clean[dirty] = self._cache[dirty]

    def flush(self):
        self.evict()

    def invalidate(self):
        self._cache[:] = self._clean[:] = self._dram

    def freebuffer(self):
        assert not self._pynq.busy(), "the core would write to freed memory"
        self._pynq.buffer = None
