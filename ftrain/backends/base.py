"""What a backend is: a device that executes specs. It knows no layer, optimiser or data set."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ftrain.ir.fusion import Module
from ftrain.ir.specs import Arguments, Array, Handle, Program, Report
from ftrain.quant.updates import Coefficients, Learning, Update, in_numpy

# The facts in `Backend.describe` that a core's driver counts, from when it is opened.
DRIVER_COUNTS = ("link_bytes", "round_trips", "update_cycles")


@dataclass
class Outcome:
    """What the modules that ran since the last `wait` have to say."""

    reports: dict[str, Report] = field(default_factory=dict)  # by observed spec
    cycles: dict[str, int] = field(default_factory=dict)  # by module, where there is a clock
    overlap: int = 0  # of those cycles, how many passed while another device's did

    def extend(self, later: "Outcome") -> None:
        """Take in the outcome of other modules."""
        self.reports.update(later.reports)
        self.cycles.update(later.cycles)
        self.overlap += later.overlap


class Residents(ABC):
    """Master weights that a device holds and updates, with the optimiser's state for them."""

    names: Collection[str]

    @abstractmethod
    def put(self, name: str, values: Sequence[np.ndarray]) -> None:
        """Hand over a weight's values, then those of each slot of its state."""

    @abstractmethod
    def round(self, name: str, exponent: int) -> None:
        """From now on, modules read its words at this exponent."""

    @abstractmethod
    def update(self, coefficients: Mapping[str, Coefficients]) -> None:
        """Update all of them from the last run's sums, before any module reads them again."""

    @abstractmethod
    def peaks(self) -> dict[str, float]:
        """Their largest magnitudes, if an update has changed them since the last call."""

    @abstractmethod
    def fetch(self, with_state: bool) -> dict[str, list[np.ndarray]]:
        """Flat copies of what `put` takes, after every update so far."""


class Backend(ABC):
    """A step is: `write` what changed, `run` every module in order, `wait`, `read` the results."""

    residents: Residents | None = None  # of the loaded program

    def expect(self, learning: Learning) -> None:  # noqa: B027
        """Hear what will be done with the program that is allocated next."""

    @abstractmethod
    def allocate(self, program: Program) -> list[Module]:
        """Give up the last program's memory, lay out this one's, and group its specs."""

    def configure(self, modules: Sequence[Module]) -> None:  # noqa: B027
        """Load a design that can run `modules`. Only memory survives this."""

    @abstractmethod
    def write(self, handle: Handle, values: np.ndarray) -> None:
        """Copy in an array, or a tensor with the samples along its first axis."""

    def write_ahead(self, handle: Handle, values: np.ndarray) -> None:  # noqa: B027
        """Hear that a `write` after the next `wait` will bring this very array, unchanged."""

    @abstractmethod
    def run(self, module: Module, arguments: Mapping[str, Arguments], samples: int) -> None:
        """Queue a module on the first `samples` samples. `arguments` is by spec name.

        Both stay the same until `wait`.
        """

    @abstractmethod
    def wait(self) -> Outcome:
        """Finish all that is queued."""

    @abstractmethod
    def read(self, handle: Handle) -> np.ndarray:
        """An array, or a tensor's samples of the last run. Valid until the next `run`."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Facts for a run's report: at least `device`, in words."""

    def share(self, samples: int) -> slice:
        """The samples of a minibatch that it reads from the tensors written in this process."""
        return slice(0, samples)

    def window(self, array: Array) -> np.ndarray | None:
        """Memory that the host may fill between runs, which makes a `write` of it free."""
        return None

    def host_update(self) -> Update:
        """How the CPU applies an optimiser's rule. Any way gives the same bits."""
        return in_numpy

    def close(self) -> None:  # noqa: B027
        """Release the device."""


class Group(Backend):
    """Several devices that act as one. It configures itself, and its modules are the segments."""

    def run(self, module: Module, arguments: Mapping[str, Arguments], samples: int) -> None:
        self._segment = self._segments[module]
        self._arguments, self._samples = arguments, samples

    def _segments_of(self, program: Program, hidden: Iterable[str]) -> list[Module]:
        hidden = frozenset(hidden)
        self._segments = {Module(specs, hidden): n for n, specs in enumerate(program.segments())}
        return list(self._segments)

    @property
    @abstractmethod
    def reconfigurations(self) -> int:
        """Of all its devices, so far."""
