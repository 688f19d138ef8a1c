"""The host's side of the update engine: what it must do at the next start, and what it reported."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from ftrain.backends.base import Residents
from ftrain.compiler.memory import Region
from ftrain.compiler.update import UpdateImage
from ftrain.errors import FtrainError
from ftrain.isa.commands import FLOATS, MODES, numbers_format
from ftrain.numbers import rounder
from ftrain.quant.updates import Coefficients


class Link(Protocol):
    """What the engine needs of its backend. Addresses are in beats from the program's start."""

    def post(self, address: int, data: np.ndarray) -> None: ...

    def run_engine(self, commands: Region | None = None) -> None: ...

    def fetch(self, regions: Sequence[Region]) -> list[np.ndarray]: ...


class Engine(Residents):
    """An update waits for the next start of the core, and runs beside its first jobs.

    It must run exactly once. From its start until its end is seen, the weights are in doubt.
    """

    def __init__(self, image: UpdateImage, link: Link) -> None:
        self.image, self._link = image, link
        self.names = image.residents.keys()
        self.has_stale_copies = False  # of weights that the host has sent
        self._wanted: dict[str, int] = {}  # the words' exponents
        self._made: dict[str, int] = {}
        self._update: Mapping[str, Coefficients] | None = None
        self._is_in_doubt = False
        self._peaks: dict[str, float] = {}

    def put(self, name: str, values: Sequence[np.ndarray]) -> None:
        resident = self.image.residents[name]
        self._link.post(resident.state.address, resident.packed(values))
        self._made = {}

    def round(self, name: str, exponent: int) -> None:
        self._wanted[name] = exponent

    def update(self, coefficients: Mapping[str, Coefficients]) -> None:
        assert self._update is None
        self._update = coefficients

    def peaks(self) -> dict[str, float]:
        if self._update is not None or self._is_in_doubt:
            self._link.run_engine()
        peaks, self._peaks = self._peaks, {}
        return peaks

    def fetch(self, with_state: bool) -> dict[str, list[np.ndarray]]:
        self._link.run_engine()
        if not with_state:
            self._link.run_engine(self.image.exporting)
        residents = self.image.residents.values()
        data = self._link.fetch([r.state if with_state else r.weights for r in residents])
        return {r.array.name: r.unpacked(own) for r, own in zip(residents, data, strict=True)}

    def prepare(self) -> Region | None:
        """Post the numbers for the next start, and return its commands."""
        if self._is_in_doubt:
            raise FtrainError(
                "the device failed while it was updating the weights, so they are lost; "
                "go on from the run's last checkpoint"
            )
        if self._update is not None or self._wanted != self._made:
            self._link.post(self.image.numbers.address, self._numbers())
            return self.image.updating
        return self.image.copying if self.has_stale_copies else None

    def starting(self) -> None:
        """The commands that `prepare` gave are about to run."""
        self._is_in_doubt, self._update = self._update is not None, None
        self._making, self._made = dict(self._wanted), {}

    def finished(self, peaks: np.ndarray | None) -> None:
        """They ran to their end. `peaks` has the bytes of `reported`."""
        if peaks is not None:
            found = peaks.view("<f4").reshape(len(self.names), -1)[:, 0].tolist()
            self._peaks = dict(zip(self.names, found, strict=True))
        self._made, self._is_in_doubt = self._making, False

    @property
    def reported(self) -> Region | None:
        """Where the update that is under way leaves its peaks."""
        return self.image.peaks if self._is_in_doubt else None

    def _numbers(self) -> np.ndarray:
        keeping = Coefficients(adapts=self.image.slots > 1)
        records = [
            {
                **(self._update[name] if self._update else keeping)._asdict(),
                "rounder": rounder(self._wanted[name]),
                "wide": resident.sums.dtype == "int64",
                "keeps": not self._update,
            }
            for name, resident in self.image.residents.items()
        ]
        with np.errstate(over="ignore"):
            floats = {n: np.array([r[n] for r in records], "<f4").view("<u4") for n in FLOATS}
        fields = floats | {name: np.array([r[name] for r in records]) for name in MODES}
        return np.frombuffer(numbers_format(self.image.design).pack(fields, len(records)), np.uint8)
