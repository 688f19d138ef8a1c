"""The backend of an accelerated module, which its programs take turns on."""

import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from ftrain.controllers.module import ModuleController
from ftrain.ir.specs import Program
from ftrain.options import Hardware
from ftrain.parallel.groups import check_devices, open_devices

Runner = TypeVar("Runner")


class Device:
    """It opens with its first program, and closes when nothing refers to it."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._modules: ModuleController | None = None
        self._loaded: tuple[Hashable, Any] | None = None

    def modules(self, program: Callable[[], Program]) -> ModuleController:
        """The planner chooses what the options leave open, for the first program."""
        if not self._modules:
            hardware = self._hardware
            if hardware.devices > 1 or hardware.backend == "rtl":
                from ftrain.planning.timeline import settled

                check_devices(hardware)
                hardware = settled(program(), hardware)
            backend = open_devices(hardware)
            weakref.finalize(self, backend.close)
            self._modules = ModuleController(backend, hardware.strategy or "resident")
        return self._modules

    def holding(self, key: Hashable, load: Callable[[], Runner]) -> Runner:
        """What `load` gave, if `key` was the last to be loaded; or else what it gives now."""
        if not self._loaded or self._loaded[0] != key:
            self._loaded = None
            self._loaded = key, load()
        return self._loaded[1]
