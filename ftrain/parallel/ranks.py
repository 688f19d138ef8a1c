"""The devices of several processes as one backend. Each rank takes a share of the minibatch.

All ranks get the same sums and make the same update, so no weight is ever sent.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ftrain.backends.base import Backend, Group, Outcome
from ftrain.controllers.module import ModuleController
from ftrain.ir.fusion import Module
from ftrain.ir.specs import Array, Handle, Program, Report, Spec
from ftrain.parallel.data import shard
from ftrain.parallel.devices import share
from ftrain.quant.updates import Update


class Ranks(Group):
    """`add_up(*buffers)` replaces each buffer with its sum over the ranks.

    That one operation does all: what is gathered has a place for each rank, and zeros elsewhere.
    """

    def __init__(
        self, own: Backend, strategy: str, rank: int, size: int, add_up: Callable[..., None]
    ) -> None:
        self._own = ModuleController(own, strategy)
        self._rank, self._size = rank, size
        self._add_up = add_up
        self._reconfigurations = 0

    @property
    def reconfigurations(self) -> int:
        return self._reconfigurations

    def share(self, samples: int) -> slice:
        return share(samples, self._size, self._rank)

    def allocate(self, program: Program) -> list[Module]:
        self._own.load(shard(program, self._size))
        self._exchanges = [_Exchange.of(program, specs, self._size) for specs in program.segments()]
        self._views = {name: view for e in self._exchanges for name, view in e.views.items()}
        return self._segments_of(program, program.handles.keys() - self._views.keys())

    def write(self, handle: Handle, values: np.ndarray) -> None:
        own = values if isinstance(handle, Array) else values[self.share(len(values))]
        if len(own):
            self._own.backend.write(handle, own)

    def wait(self) -> Outcome:
        exchange = self._exchanges[self._segment]
        own = self._run_own_share(exchange)
        table = exchange.views[":reports"]
        table[...] = 0
        table[self._rank] = [
            (self._own.reconfigurations, sum(own.cycles.values()) - own.overlap),
            *(own.reports.get(name, (0, 0)) for name in exchange.observed),
        ]
        self._add_up(*exchange.buffers)
        largest, total = table.max(axis=0).tolist(), table.sum(axis=0).tolist()
        self._reconfigurations = total[0][0]
        reports = {
            name: Report(largest[row][0], total[row][1])
            for row, name in enumerate(exchange.observed, 1)
        }
        return Outcome(reports, own.cycles, sum(own.cycles.values()) - largest[0][1])

    def read(self, handle: Handle) -> np.ndarray:
        values = self._views[handle.name]
        if isinstance(handle, Array):
            return values
        return values[: self._samples].reshape(-1, *handle.shape)

    def describe(self) -> dict[str, Any]:
        facts = self._own.backend.describe()
        return {**facts, "device": f"{self._size} ranks of {facts['device']}", "ranks": self._size}

    def window(self, array: Array) -> np.ndarray | None:
        return self._own.backend.window(array)

    def host_update(self) -> Update:
        return self._own.backend.host_update()

    def close(self) -> None:
        self._own.backend.close()

    def _run_own_share(self, exchange: "_Exchange") -> Outcome:
        own = self.share(self._samples)
        samples = own.stop - own.start
        if not samples:
            for buffer in exchange.buffers:
                buffer[...] = 0
            return Outcome()
        outcome = self._own.run_segment(self._segment, self._arguments, samples)
        for handle in exchange.results:
            view, values = self._views[handle.name], self._own.backend.read(handle)
            if isinstance(handle, Array):
                view[...] = values
            else:
                view[...] = 0
                view[own] = values.reshape(samples, -1)
        return outcome


class _Exchange(NamedTuple):
    """What the ranks add up at the end of one segment."""

    observed: list[str]
    results: list[Handle]
    buffers: list[np.ndarray]
    views: dict[str, np.ndarray]

    @classmethod
    def of(cls, program: Program, specs: tuple[Spec, ...], ranks: int) -> "_Exchange":
        observed = [spec.name for spec in specs if spec.observed]
        made = {handle.name for spec in specs for handle in spec.outputs}
        results = [handle for handle in program.results if handle.name in made]
        layout = {
            h.name: (h.dtype, h.shape)
            if isinstance(h, Array)
            else ("int32", (program.capacity, h.size))
            for h in results
        }
        # For each rank: its reconfigurations, its cycles, and each report's two numbers.
        layout[":reports"] = "int64", (ranks, 1 + len(observed), 2)
        return cls(observed, results, *_packed(layout))


def _packed(
    layout: Mapping[str, tuple[str, tuple[int, ...]]],
) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """One buffer for each type, and a view into it for each name, type and shape of `layout`."""
    buffers, views = [], {}
    for dtype in sorted({dtype for dtype, _ in layout.values()}):
        shapes = {name: shape for name, (kind, shape) in layout.items() if kind == dtype}
        ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
        buffers.append(np.zeros(ends[-1], dtype))
        for (name, shape), part in zip(
            shapes.items(), np.split(buffers[-1], ends[:-1]), strict=True
        ):
            views[name] = part.reshape(shape)
    return buffers, views
