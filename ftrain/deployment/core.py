"""A deployed core, as its user sees it."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ftrain.controllers.data import DataController
from ftrain.isa.netlist import LANE_BITS
from ftrain.loading.samples import read_samples
from ftrain.models.model import Model
from ftrain.numbers import Format
from ftrain.options import Recipe
from ftrain.synthesis import Project


@dataclass(frozen=True, repr=False)
class Deployed:
    """What both kinds of core have."""

    model: Model  # with the ranges that the core uses: `predict` on it gives the core's results
    top: str
    hdl: str
    sources: list[str]  # paths, in the order to compile them
    testbench: str
    bits: int
    input_exponent: int
    output_exponent: int
    latency_cycles: int
    multipliers: int

    def encode(self, samples: Any) -> np.ndarray:
        """The input words for whatever `predict` takes, a row for each sample."""
        x = read_samples([samples], Recipe(), self.model)[1]
        return self._data.minibatch(np.asarray(x)).words.reshape(len(x), -1)

    def decode(self, words: np.ndarray) -> np.ndarray:
        """The network's outputs from its output words, a quantity in its own unit."""
        return self.model.in_own_unit(np.ldexp(np.asarray(words, np.float64), self.output_exponent))

    @property
    def _data(self) -> DataController:
        return DataController.stored(self.model, Format(self.bits))

    @property
    def project(self) -> Project:
        """For `ftrain.synthesis.build`, which reads Verilog."""
        return Project(self.top, {Path(path).name: Path(path).read_text() for path in self.sources})

    @property
    def facts(self) -> dict[str, Any]:
        """For JSON."""
        model, channels = self.model, self.model.graph.input_shape[0]
        assert model.preprocess
        return {
            **vars(self),
            "model": model.name,
            "weights_sha256": model.weights_sha256,
            "input_shape": model.graph.input_shape,
            "output_count": model.graph.output_count,
            "preprocess": dataclasses.asdict(model.preprocess),
            "input_scale": np.broadcast_to(self._data.scale, channels).tolist(),
            "input_shift": np.broadcast_to(self._data.shift, channels).tolist(),
            "loss": model.graph.loss,
            "classes": model.classes,
            "targets": model.target_names,
            "multi_label": model.multi_label,
            "target_scale": model.target_scale and dataclasses.asdict(model.target_scale),
        }

    def __repr__(self) -> str:
        kind = type(self).__name__
        return f"<{kind} {self.top} of {self.model.name}: {self.multipliers} multipliers>"


@dataclass(frozen=True, repr=False)
class Core(Deployed):
    """A pipelined core.

    Its latency is from the clock edge that takes a sample to the first that can take its result.
    """

    graph: str
    dot: str
    interval: int
    adders: int
    tables: int

    @property
    def facts(self) -> dict[str, Any]:
        basis = {"latency_cycles": "modelled; the test bench checks it"}
        return {**super().facts, "kind": "pipelined", "lane_bits": LANE_BITS, "basis": basis}

    def __str__(self) -> str:
        pace = "clock" if self.interval == 1 else f"{self.interval} clocks"
        unit = ""
        if (self._data.scale != 1).any() or self._data.shift.any():
            unit = "Each input also takes the manifest's input_scale and input_shift\n"
        if scale := self.model.target_scale:
            std, mean = (" ".join(f"{v:.9g}" for v in part) for part in (scale.std, scale.mean))
            unit += f"The quantity is the output times ({std}), plus ({mean})\n"
        return (
            f"{self.top}: one result every {pace}, {self.latency_cycles} clocks after its sample\n"
            f"{self.multipliers:,} multipliers, {self.adders:,} adders, {self.tables:,} tables\n"
            f"Words of {self.bits} bits: inputs in units of 2^{self.input_exponent} after "
            f"preprocessing, outputs in units of 2^{self.output_exponent}\n{unit}"
            f"Sources: {' '.join(self.sources)}\nTest bench: {self.testbench}\n"
            f"Graph: {self.graph} {self.dot}"
        )
