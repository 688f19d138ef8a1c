"""The module controller: orders the modules, places them, and decides when to reconfigure."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ftrain.backends.base import Backend, Group, Outcome
from ftrain.ir.fusion import Module
from ftrain.ir.specs import Arguments, Program, Spec
from ftrain.quant.updates import Learning

# The host's work at the barrier of this name. It gives the arguments for the specs after it.
Host = Callable[[str], Mapping[str, Arguments]]


class ModuleController:
    """Under `resident`, one design runs every module. Under `per-module`, each has its own."""

    def __init__(self, backend: Backend, strategy: str = "resident") -> None:
        self.backend = backend
        self.resident = strategy == "resident"
        self.modules: list[Module] = []
        self.segments: list[list[Module]] = []  # the modules, cut after each barrier
        self._reconfigurations = 0
        self._design: Sequence[Module] | None = None

    @property
    def reconfigurations(self) -> int:
        backend = self.backend
        return backend.reconfigurations if isinstance(backend, Group) else self._reconfigurations

    def load(self, program: Program, learning: Learning | None = None) -> None:
        if learning:
            self.backend.expect(learning)
        self.modules = self.backend.allocate(program)
        spans = segment_spans(self.modules, program)
        self.segments = [self.modules[span.start : span.stop] for span in spans]
        if self.resident:
            self.prepare(self.modules)

    def prepare(self, modules: Sequence[Module]) -> None:
        """Reconfigure the device, unless its design runs `modules` already."""
        if self._design is None or not (self.resident or self._design == modules):
            self.backend.configure(modules)
            self._design = modules
            self._reconfigurations += 1

    def run(
        self,
        arguments: Mapping[str, Arguments],
        samples: int,
        at_barrier: Host | None = None,
        segments: range | None = None,
    ) -> Outcome:
        """Run the loaded program once, with a round trip at each barrier and at no other place.

        `segments` runs only those. It starts at 0, or where the last run stopped.
        """
        outcome = Outcome()
        for index in range(len(self.segments)) if segments is None else segments:
            if index and at_barrier:
                arguments = at_barrier(self.segments[index - 1][-1].specs[-1].name)
            outcome.extend(self.run_segment(index, arguments, samples))
        return outcome

    def run_alone(
        self, module: Module, arguments: Mapping[str, Arguments], samples: int
    ) -> Outcome:
        self.prepare([module])
        self.backend.run(module, arguments, samples)
        return self.backend.wait()

    def run_segment(self, index: int, arguments: Mapping[str, Arguments], samples: int) -> Outcome:
        for module in self.segments[index]:
            self.prepare([module])
            self.backend.run(module, arguments, samples)
        return self.backend.wait()


def segment_spans(modules: Sequence[Module], program: Program) -> list[range]:
    """The numbers of the program's modules, cut after each barrier."""
    ends = (n for n, module in enumerate(modules, 1) if module.specs[-1].name in program.barriers)
    return list(itertools.starmap(range, itertools.pairwise(sorted({0, *ends, len(modules)}))))


class Stage(NamedTuple):
    """Specs that one device runs on each microbatch in turn."""

    device: int
    specs: tuple[Spec, ...]


class Placement(NamedTuple):
    stages: tuple[Stage, ...]  # each needs only those before it
    microbatch: int  # the most samples in one


def balanced_stages(
    modules: Sequence[Module], devices: int, costs: np.ndarray
) -> tuple[Stage, ...]:
    """For `resident`: a run of modules for each device, cut so that the slowest is quickest.

    `costs[start, stop]` is the time of a stage made of `modules[start:stop]`.
    """
    costs = np.where(np.tri(len(costs), dtype=bool), np.inf, costs)
    np.fill_diagonal(costs, 0)  # a device may stay unused
    slowest, starts = costs[0], []
    for _ in range(min(devices, len(modules)) - 1):
        with_one_more = np.maximum(slowest[:, None], costs)
        slowest = with_one_more.min(axis=0)
        starts.append(with_one_more.argmin(axis=0))
    edges = [len(modules)]
    for start in reversed(starts):
        edges.append(int(start[edges[-1]]))
    return tuple(
        Stage(device, tuple(spec for module in modules[start:stop] for spec in module.specs))
        for device, (start, stop) in enumerate(itertools.pairwise(sorted({0, *edges})))
    )


def alternating_stages(modules: Sequence[Module], devices: int) -> tuple[Stage, ...]:
    """For `per-module`: the devices take turns, so each reconfigures while the others compute."""
    return tuple(Stage(index % devices, module.specs) for index, module in enumerate(modules))
