"""`--parallel data`: each device runs the whole program on its share of the minibatch."""

import dataclasses

import numpy as np

from ftrain.backends.base import Outcome
from ftrain.ir.fusion import Module
from ftrain.ir.specs import Array, Handle, Program
from ftrain.numbers import integer_words
from ftrain.parallel.devices import Devices, merged, share


def shard(program: Program, parts: int) -> Program:
    """The program for one share. Its sums stay wide enough for the whole minibatch."""
    integer_words(program.words)
    return dataclasses.replace(program, capacity=share(program.capacity, parts, 0).stop)


class DataParallel(Devices):
    mode = "data"

    def allocate(self, program: Program) -> list[Module]:
        own = shard(program, len(self._devices))
        used = self._devices[: program.capacity]
        for device in used:
            device.load(own)
        self._used = [device.backend for device in used]
        # The same arrays at every step, which spares the host's update binding new ones.
        self._sums: dict[str, np.ndarray] = {}
        hidden = (module.hidden for device in used for module in device.modules)
        return self._segments_of(program, frozenset().union(*hidden))

    def write(self, handle: Handle, values: np.ndarray) -> None:
        if isinstance(handle, Array):
            for backend in self._used:
                backend.write(handle, values)
            return
        for index, backend in enumerate(self._used[: len(values)]):
            backend.write(handle, values[share(len(values), len(self._used), index)])

    def wait(self) -> Outcome:
        outcomes = self._at_once(self._drive, range(min(len(self._used), self._samples)))
        slowest = max(outcomes, key=lambda outcome: sum(outcome.cycles.values()))
        return Outcome(merged(outcome.reports for outcome in outcomes), slowest.cycles)

    def read(self, handle: Handle) -> np.ndarray:
        parts = [backend.read(handle) for backend in self._used[: self._samples]]
        if not isinstance(handle, Array):
            return np.concatenate(parts)
        if (total := self._sums.get(handle.name)) is None:
            total = self._sums[handle.name] = np.empty(handle.shape, handle.dtype)
        total[...] = parts[0]
        for part in parts[1:]:
            total += part
        return total

    def _drive(self, index: int) -> Outcome:
        own = share(self._samples, len(self._used), index)
        return self._devices[index].run_segment(
            self._segment, self._arguments, own.stop - own.start
        )
