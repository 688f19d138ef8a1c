"""The executors of specs. Each is imported only when it is asked for."""

from importlib import import_module

from ftrain.backends.base import Backend
from ftrain.options import Hardware

# Each of these modules has `open_backend(hardware: Hardware) -> Backend`.
_MODULES = {
    "ref": "ftrain.backends.ref",
    "emu": "ftrain.backends.emu.runtime",
    "rtl": "ftrain.backends.rtl",
    "board": "ftrain.backends.board",
}


def open_backend(hardware: Hardware) -> Backend:
    return import_module(_MODULES[hardware.backend]).open_backend(hardware)
