"""Two ways to run a list of kernels in order."""

import itertools
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from ftrain.backends.emu.memory import Buffers
from ftrain.backends.emu.operands import Kernel, Source
from ftrain.backends.emu.programs import build, render

# Ints from one of the workers' counters to the next, so that no two share a cache line.
_SPACING = 32
# How long a worker waits for the others, and about how long one launch runs.
_SPINS = 20_000
_LAUNCH_SECONDS = 3e-3
# PoCL inlines all that a kernel calls, and its time to compile grows faster than the result.
_MOST_FUNCTIONS = 40


class Launcher(ABC):
    """The built kernels of one program. `bind` gives them their memory."""

    def __init__(self, queue: cl.CommandQueue, preamble: str, kernels: list[Kernel]) -> None:
        self._queue, self._kernels = queue, kernels
        sources = list(dict.fromkeys(kernel.source for kernel in kernels))
        numbers = {source: number for number, source in enumerate(sources)}
        self._functions = [numbers[kernel.source] for kernel in kernels]
        self._built = build(queue.context, preamble + self._render(sources))

    @abstractmethod
    def _render(self, sources: list[Source]) -> str: ...

    @abstractmethod
    def bind(self, memory: Buffers) -> None: ...

    @abstractmethod
    def run(self, memory: Buffers, chosen: Sequence[int], samples: int) -> None:
        """Run the kernels of these numbers, and wait for them."""


class Queued(Launcher):
    """A launch for each kernel, on any device."""

    def _render(self, sources: list[Source]) -> str:
        return render("launches.cl", sources=sources, chained=False)

    def bind(self, memory: Buffers) -> None:
        self._bound = [cl.Kernel(self._built, f"kernel{number}") for number in self._functions]
        for bound, kernel in zip(self._bound, self._kernels, strict=True):
            for index, (region, offset) in enumerate(kernel.pointers):
                place = memory.place(region)
                bound.set_arg(2 * index, place.buffer)
                bound.set_arg(2 * index + 1, np.uint64(place.offset + offset))

    def run(self, memory: Buffers, chosen: Sequence[int], samples: int) -> None:
        # A CPU runs one work-item's loops best when nothing wraps them.
        group = (1,) if self._queue.device.type & cl.device_type.CPU else None
        uploading = memory.upload()  # PyOpenCL waits for it when this name goes
        for number in chosen:
            size = (self._kernels[number].items_for(samples),)
            cl.enqueue_nd_range_kernel(self._queue, self._bound[number], size, group)
        memory.download()
        del uploading


class Chained(Launcher):
    """Many kernels in one launch, on a CPU: waking its threads costs more than a small kernel."""

    def _render(self, sources: list[Source]) -> str:
        self._workers = self._queue.device.max_compute_units
        self._row = 2 + max(len(source.types) for source in sources)
        functions: list[set[int]] = [set()]
        self._chain_of: list[int] = []
        for function in self._functions:
            if function not in functions[-1] and len(functions[-1]) == _MOST_FUNCTIONS:
                functions.append(set())
            functions[-1].add(function)
            self._chain_of.append(len(functions) - 1)
        sizes = {"workers": self._workers, "row": self._row, "spacing": _SPACING, "spins": _SPINS}
        chains = [sorted(own) for own in functions]
        return render("launches.cl", sources=sources, chained=True, chains=chains, **sizes)

    def bind(self, memory: Buffers) -> None:
        self._table = np.zeros((len(self._kernels), self._row), np.uint64)
        self._table[:, 0] = self._functions
        for row, kernel in zip(self._table, self._kernels, strict=True):
            addresses = [memory.place(region).address + at for region, at in kernel.pointers]
            row[2 : 2 + len(addresses)] = addresses
        self._chains = [
            _Chain(self._queue, cl.Kernel(self._built, f"run_phases{number}"))
            for number in range(self._chain_of[-1] + 1)
        ]
        self._runs: dict[tuple[tuple[int, ...], int], list[tuple[_Chain, _Run]]] = {}

    def run(self, memory: Buffers, chosen: Sequence[int], samples: int) -> None:
        key = (tuple(chosen), samples)
        if (runs := self._runs.get(key)) is None:
            runs = self._runs[key] = [
                (self._chains[chain], self._tables(list(numbers), samples))
                for chain, numbers in itertools.groupby(chosen, self._chain_of.__getitem__)
            ]
        for chain, run in runs:
            chain.run(run)

    def _tables(self, chosen: list[int], samples: int) -> "_Run":
        phases = self._table[chosen]
        phases[:, 1] = [self._kernels[number].items_for(samples) for number in chosen]
        counters = np.zeros((len(chosen), self._workers + 2, _SPACING), np.int32)
        header = np.array([phases.ctypes.data, counters.ctypes.data, len(chosen)], np.uint64)
        return _Run(header, phases, counters[:, :, 0])


@dataclass
class _Run:
    """The tables of one list of kernels, and how long it took last."""

    header: np.ndarray
    phases: np.ndarray
    counters: np.ndarray
    seconds: float = 0.0


class _Chain:
    """The OpenCL kernel that runs one stretch of a program."""

    def __init__(self, queue: cl.CommandQueue, kernel: cl.Kernel) -> None:
        self._queue, self._kernel = queue, kernel
        # Twice the workers, as a runtime may give one thread two of them.
        self._size = (2 * queue.device.max_compute_units,)
        # Setting a kernel's argument is slow, so those that change are read from memory.
        self._header = np.zeros(3, np.uint64)
        kernel.set_arg(0, np.uint64(self._header.ctypes.data))
        self._launch: tuple[int, int] | None = None

    def run(self, run: _Run) -> None:
        run.counters.fill(0)
        self._header[:] = run.header
        # A worker that gives up waiting is back at the next launch, so long steps get several.
        started = time.perf_counter()
        launches = min(int(run.seconds / _LAUNCH_SECONDS) + 1, len(run.phases))
        try:
            for launch in range(launches):
                if self._launch != (launch, launches):
                    self._kernel.set_arg(1, np.int32(launch))
                    self._kernel.set_arg(2, np.int32(launches))
                    self._launch = (launch, launches)
                cl.enqueue_nd_range_kernel(self._queue, self._kernel, self._size, (1,))
        finally:
            self._queue.finish()  # they use memory that only Python keeps alive
        run.seconds = time.perf_counter() - started
