"""The `rtl` backend: the emitted Verilog, in Verilator."""

from functools import partial

from ftrain.backends.base import Backend
from ftrain.backends.core.backend import CoreBackend
from ftrain.backends.rtl.link import ModelledLink
from ftrain.backends.rtl.simulator import Simulator
from ftrain.cost.designs import choose_design
from ftrain.options import Hardware
from ftrain.targets import load_target


def open_backend(hardware: Hardware) -> Backend:
    link = ModelledLink(Simulator(hardware.waveform), load_target(hardware.target))
    return CoreBackend(link, partial(choose_design, hardware=hardware))
