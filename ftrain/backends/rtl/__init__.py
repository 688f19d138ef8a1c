"""The `rtl` backend: the emitted Verilog, in Verilator."""

from functools import partial

from ftrain.backends.base import Backend
from ftrain.backends.core.backend import CoreBackend
from ftrain.backends.rtl.simulator import Simulator
from ftrain.cost.designs import choose_design
from ftrain.options import Hardware


def open_backend(hardware: Hardware) -> Backend:
    return CoreBackend(Simulator(hardware.waveform), partial(choose_design, hardware=hardware))
