"""The data controller's other job: moving tensors between devices with separate memories.

As in F-CNN, a tensor goes up one device's link to the host, and down another's.
"""

import dataclasses
import threading
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Any

import numpy as np

from ftrain.controllers.module import Stage
from ftrain.ir.specs import Array, Handle, Program, Spec, Tensor


@dataclass(frozen=True)
class Partition:
    """A stage as its device sees it. Stages share no tensor, even on one device."""

    device: int
    segment: int  # how many barriers come before it
    specs: tuple[Spec, ...]
    receives: dict[str, Tensor]  # the stage's own copy of each tensor, by its name in the program
    sends: tuple[Handle, ...]

    def traffic(self, microbatch: int) -> tuple[list[tuple[str, int]], list[tuple[str, int]]]:
        """The keys of what it receives for one microbatch, and of what it sends."""
        received = [(name, microbatch) for name in self.receives]
        return received, [(handle.name, microbatch) for handle in self.sends]


def cut(program: Program, stages: Sequence[Stage]) -> list[Partition]:
    """What each stage runs, and what crosses its device's link for each microbatch.

    A barrier cuts a stage in two, as every microbatch must reach it before any goes on.
    """
    results = {handle.name for handle in program.results}
    parts = [(device, part) for device, specs in stages for part in program.segments(specs)]
    pieces, segment = [], 0
    for index, (device, specs) in enumerate(parts):
        names = {spec.name for spec in specs}
        written = {handle.name: handle for spec in specs for handle in spec.outputs}
        receives = {
            handle.name: Tensor(f"{handle.name}:stage{index}", handle.shape)
            for spec in specs
            for handle in spec.inputs
            if isinstance(handle, Tensor) and handle.name not in written
        }
        sends = tuple(
            handle
            for name, handle in written.items()
            if name in results or any(spec.name not in names for spec in program.readers[name])
        )
        own = tuple(_reading_copies(spec, receives) for spec in specs)
        pieces.append(Partition(device, segment, own, receives, sends))
        segment += specs[-1].name in program.barriers
    return pieces


def _reading_copies(spec: Spec, copies: dict[str, Tensor]) -> Spec:
    def renamed(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(renamed, value))
        if isinstance(value, Tensor) and value.name in copies:
            return Tensor(copies[value.name].name, value.shape)
        return value

    fields = dataclasses.fields(spec)
    return dataclasses.replace(spec, **{f.name: renamed(getattr(spec, f.name)) for f in fields})


class Exchange:
    """The host's memory for what is on its way during one step. Any thread may use it."""

    def __init__(self, pieces: Sequence[Partition], results: Sequence[Handle]) -> None:
        self._takers = Counter(name for piece in pieces for name in piece.receives)
        self._takers.update(handle.name for handle in results)
        self._waiting: dict[tuple[str, int], list[np.ndarray]] = {}
        self._changed = threading.Condition()
        self._cancelled = False
        self.sums: dict[str, np.ndarray] = {}

    def send(self, handle: Handle, microbatch: int, values: np.ndarray) -> None:
        """Keep a copy of a tensor for those that will take it; add up an array's integers."""
        if not isinstance(handle, Array):
            references = [values.copy()] * self._takers[handle.name]
            with self._changed:
                self._waiting[handle.name, microbatch] = references
                self._changed.notify_all()
        elif microbatch:
            self.sums[handle.name] += values
        else:
            self.sums[handle.name] = values.copy()

    def take(self, name: str, microbatch: int) -> np.ndarray:
        """Wait for a tensor. Its memory is freed once all have taken it."""
        with self._changed:
            self._changed.wait_for(lambda: self._cancelled or (name, microbatch) in self._waiting)
            if self._cancelled:
                raise CancelledError
            return self._waiting[name, microbatch].pop()

    def cancel(self) -> None:
        """Make every `take` raise, so that no device waits for one that has failed."""
        with self._changed:
            self._cancelled = True
            self._changed.notify_all()
