"""The emulator: the hardware's arithmetic as OpenCL kernels."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ftrain.backends.base import Backend, Outcome
from ftrain.backends.emu import update
from ftrain.backends.emu.codegen import Generator
from ftrain.backends.emu.fusion import fuse
from ftrain.backends.emu.isa import Isa
from ftrain.backends.emu.launchers import Chained, Launcher, Queued
from ftrain.backends.emu.layout import Layouts
from ftrain.backends.emu.memory import Buffers
from ftrain.backends.emu.operands import Control, Kernel
from ftrain.backends.emu.programs import context_of
from ftrain.ir.fusion import Module
from ftrain.ir.specs import Arguments, Array, Handle, Program, Report
from ftrain.numbers import integer_words
from ftrain.quant.updates import Update


class _Compiled(NamedTuple):
    layouts: Layouts
    control: Control
    launcher: Launcher
    kernels: dict[Module, range]  # their numbers


class EmuBackend(Backend):
    def __init__(self, device: cl.Device, isa: Isa) -> None:
        self._device = device
        self._isa = isa
        self._queue = cl.CommandQueue(context_of(device))
        # Training and testing take turns.
        self._compiled_of = lru_cache(maxsize=4)(self._compile)
        self._queued: list[int] = []
        self._observed: list[str] = []

    def allocate(self, program: Program) -> list[Module]:
        integer_words(program.words)
        layouts, self._control, self._launcher, self._kernels = self._compiled_of(program)
        self._memory = Buffers(self._queue, program, layouts, self._control.array)
        self._settings = self._memory.host_view(self._control.array).data  # quick to index
        self._launcher.bind(self._memory)
        return list(self._kernels)

    def write(self, handle: Handle, values: np.ndarray) -> None:
        self._memory.write(handle, values)

    def run(self, module: Module, arguments: Mapping[str, Arguments], samples: int) -> None:
        self._samples = self._settings[Control.SAMPLES] = samples
        for spec in module.specs:
            shift, index_shift, factors = arguments[spec.name]
            start = self._control.arguments[spec.name]
            self._settings[start], self._settings[start + 1] = shift, index_shift
            for place, factor in enumerate(factors, start + 2):
                self._settings[place] = factor
            if (report := self._control.reports.get(spec.name)) is not None:
                self._settings[report] = self._settings[report + 1] = 0
                self._observed.append(spec.name)
        self._queued += self._kernels[module]

    def wait(self) -> Outcome:
        queued, observed, self._queued, self._observed = self._queued, self._observed, [], []
        self._launcher.run(self._memory, queued, self._samples)
        values, at = self._settings, self._control.reports
        return Outcome({name: Report(values[at[name]], values[at[name] + 1]) for name in observed})

    def read(self, handle: Handle) -> np.ndarray:
        return self._memory.read(handle, self._samples)

    def describe(self) -> dict[str, Any]:
        cores = self._device.max_compute_units
        return {"device": f"{self._device.name.strip()} ({self._isa.name}, {cores} cores)"}

    def window(self, array: Array) -> np.ndarray:
        return self._memory.host_view(array)

    def host_update(self) -> Update:
        if self._isa.x86 and update.is_exact(self._device):
            return update.CompiledUpdate(self._queue)
        return super().host_update()

    def _compile(self, program: Program) -> _Compiled:
        modules, control = fuse(program), Control(program)
        layouts = Layouts(program, modules, self._isa.lanes)
        generator = Generator(program, self._isa, layouts, control, self._device.max_compute_units)
        kernels: list[Kernel] = []
        numbers = {}
        for module in modules:
            own = generator.kernels(module)
            numbers[module] = range(len(kernels), len(kernels) + len(own))
            kernels += own
        kind = Chained if self._isa.x86 else Queued
        return _Compiled(
            layouts, control, kind(self._queue, generator.preamble(), kernels), numbers
        )
