"""`--parallel pipeline`: each device runs some of the modules, on one microbatch after another.

The forward and backward modules make one line, which may be cut anywhere. So a layer's three
passes can lie on three devices, and no device keeps a microbatch that it is done with.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from ftrain.backends.base import Backend, Outcome
from ftrain.controllers.data import ordered_batches
from ftrain.controllers.module import Placement
from ftrain.controllers.transfer import Exchange, Partition, cut
from ftrain.ir.fusion import Module
from ftrain.ir.specs import Array, Handle, Program
from ftrain.numbers import integer_words
from ftrain.parallel.devices import Devices, merged
from ftrain.parallel.schedule import COMPUTE, Task, makespan, schedule


def device_programs(
    program: Program, pieces: Sequence[Partition], capacity: int
) -> dict[int, Program]:
    """All that each device runs, by its number."""
    programs = {}
    for device in dict.fromkeys(piece.device for piece in pieces):
        own = [piece for piece in pieces if piece.device == device]
        specs = tuple(spec for piece in own for spec in piece.specs)
        results = tuple(handle for piece in own for handle in piece.sends)
        programs[device] = dataclasses.replace(
            program, specs=specs, capacity=capacity, results=results
        )
    return programs


class Pipeline(Devices):
    mode = "pipeline"

    def __init__(
        self, devices: Sequence[Backend], strategy: str, place: Callable[[Program], Placement]
    ) -> None:
        super().__init__(devices, strategy)
        self._place = place

    def allocate(self, program: Program) -> list[Module]:
        integer_words(program.words)
        stages, self._microbatch = self._place(program)
        self._pieces = cut(program, stages)
        self._programs = device_programs(program, self._pieces, self._microbatch)
        for device, own in self._programs.items():
            self._devices[device].load(own)
        self._modules = [self._modules_of(piece) for piece in self._pieces]
        self._wanted = program.results
        self._given: dict[str, tuple[Handle, np.ndarray]] = {}
        # The first segment that takes each tensor: the host may write it until then.
        self._due = {name: p.segment for p in reversed(self._pieces) for name in p.receives}
        hidden = program.handles.keys() - {handle.name for handle in program.results}
        return self._segments_of(program, hidden)

    def write(self, handle: Handle, values: np.ndarray) -> None:
        if not isinstance(handle, Array):
            self._given[handle.name] = (handle, values.copy())
            return
        for device, own in self._programs.items():
            if handle.name in own.handles:
                self._devices[device].backend.write(handle, values)

    def wait(self) -> Outcome:
        """The pipeline fills and drains within this call, so it is empty at every barrier."""
        if self._segment == 0:
            self._start()
        self._send_given()
        exchange = self._exchange
        self._running = [n for n, p in enumerate(self._pieces) if p.segment == self._segment]
        self._outcomes: dict[int, list[Outcome]] = {number: [] for number in self._running}
        sent = {handle.name for n in self._running for handle in self._pieces[n].sends}
        try:
            self._at_once(self._drive, {self._pieces[n].device for n in self._running})
        except BaseException:
            exchange.cancel()
            raise
        self._results |= exchange.sums | {
            handle.name: np.concatenate(
                [exchange.take(handle.name, m) for m in range(len(self._sizes))]
            )
            for handle in self._wanted
            if handle.name in sent and not isinstance(handle, Array)
        }
        return self._outcome()

    def _start(self) -> None:
        self._exchange = Exchange(self._pieces, self._wanted)
        self._results: dict[str, np.ndarray] = {}
        self._parts = list(ordered_batches(self._samples, self._microbatch))
        self._sizes = [len(range(self._samples)[part]) for part in self._parts]

    def _send_given(self) -> None:
        for name, (handle, values) in self._given.items():
            if self._due.get(name) == self._segment:
                for microbatch, part in enumerate(self._parts):
                    self._exchange.send(handle, microbatch, values[: self._samples][part])

    def read(self, handle: Handle) -> np.ndarray:
        values = self._results[handle.name]
        return values.reshape(handle.shape if isinstance(handle, Array) else (-1, *handle.shape))

    def _modules_of(self, piece: Partition) -> list[Module]:
        names = {spec.name for spec in piece.specs}
        return [m for m in self._devices[piece.device].modules if m.specs[0].name in names]

    def _drive(self, device: int) -> None:
        controller, exchange = self._devices[device], self._exchange
        backend = controller.backend
        for number, outcomes in self._outcomes.items():
            piece, modules = self._pieces[number], self._modules[number]
            if piece.device != device:
                continue
            controller.prepare(modules)  # while other devices still compute its inputs
            for microbatch, samples in enumerate(self._sizes):
                for name, copy in piece.receives.items():
                    values = exchange.take(name, microbatch)
                    backend.write(copy, values.reshape(samples, *copy.shape))
                for module in modules:
                    backend.run(module, self._arguments, samples)
                outcomes.append(backend.wait())
                for handle in piece.sends:
                    exchange.send(handle, microbatch, backend.read(handle))

    def _outcome(self) -> Outcome:
        outcomes = [outcome for stage in self._outcomes.values() for outcome in stage]
        reports = merged(outcome.reports for outcome in outcomes)
        cycles: Counter[str] = Counter()
        for outcome in outcomes:
            cycles.update(outcome.cycles)
        if not cycles:
            return Outcome(reports)
        jobs = [
            Task(
                piece.device, COMPUTE, "", sum(outcome.cycles.values()), *piece.traffic(microbatch)
            )
            for piece, stage in ((self._pieces[n], self._outcomes[n]) for n in self._running)
            for microbatch, outcome in enumerate(stage)
        ]
        return Outcome(reports, dict(cycles), cycles.total() - int(makespan(schedule(jobs))))
