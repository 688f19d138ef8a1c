"""The emulator: the hardware's arithmetic as OpenCL kernels."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import compress
from operator import is_not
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

_UNCOUNTED = [Report(magnitude) for magnitude in range(65)]


class _Compiled(NamedTuple):
    layouts: Layouts
    control: Control
    launcher: Launcher
    kernels: dict[Module, range]  # their numbers


class _Batch(NamedTuple):
    """What one `wait` runs."""

    kernels: tuple[int, ...]
    names: list[str]  # of its specs
    observed: list[str]
    reports: np.ndarray  # where those specs report
    span: slice  # of the settings, around those places


class EmuBackend(Backend):
    def __init__(self, device: cl.Device, isa: Isa) -> None:
        self._device = device
        self._isa = isa
        self._queue = cl.CommandQueue(context_of(device))
        # Training and testing take turns.
        self._compiled_of = lru_cache(maxsize=4)(self._compile)
        self._queued: list[Module] = []

    def allocate(self, program: Program) -> list[Module]:
        integer_words(program.words)
        layouts, self._control, self._launcher, self._kernels = self._compiled_of(program)
        self._memory = Buffers(self._queue, program, layouts, self._control)
        self._settings = self._memory.host_view(self._control.array)
        self._slots = self._settings.data  # quicker to index
        self._written: dict[str, Arguments] = {}
        self._batches: dict[tuple[Module, ...], _Batch] = {}
        self._counts = not program.training
        self._launcher.bind(self._memory)
        return list(self._kernels)

    def write(self, handle: Handle, values: np.ndarray) -> None:
        self._memory.write(handle, values)

    def run(self, module: Module, arguments: Mapping[str, Arguments], samples: int) -> None:
        self._arguments, self._samples = arguments, samples
        self._queued.append(module)

    def wait(self) -> Outcome:
        queued, self._queued = tuple(self._queued), []
        if not queued:
            return Outcome()
        if (batch := self._batches.get(queued)) is None:
            batch = self._batches[queued] = self._batch(queued)
        self._write_arguments(batch.names)
        self._slots[Control.SAMPLES] = self._samples
        self._settings[batch.span] = 0
        self._launcher.run(self._memory, batch.kernels, self._samples)
        magnitudes = self._settings[batch.reports].tolist()
        if self._counts:
            reports = map(Report, magnitudes, self._settings[batch.reports + 1].tolist())
        else:
            reports = map(_UNCOUNTED.__getitem__, magnitudes)
        return Outcome(dict(zip(batch.observed, reports, strict=True)))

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

    def _write_arguments(self, names: list[str]) -> None:
        """Few change from one step to the next."""
        wanted, written = map(self._arguments.__getitem__, names), map(self._written.get, names)
        for name in compress(names, map(is_not, wanted, written)):
            self._written[name] = shift, index_shift, factors = self._arguments[name]
            place = self._control.arguments[name]
            for index, value in enumerate((shift, index_shift, *factors), place):
                self._slots[index] = value

    def _batch(self, modules: tuple[Module, ...]) -> _Batch:
        kernels = tuple(number for module in modules for number in self._kernels[module])
        observed = [spec.name for module in modules for spec in module.specs if spec.observed]
        reports = np.array([self._control.reports[name] for name in observed], np.intp)
        span = slice(reports.min(), reports.max() + 2) if observed else slice(0)
        names = [spec.name for module in modules for spec in module.specs]
        return _Batch(kernels, names, observed, reports, span)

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
