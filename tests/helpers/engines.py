"""The update engine in a simulated core, on weights and sums of the caller's choosing."""

import dataclasses

import numpy as np

from ftrain.backends.rtl.simulator import Simulator
from ftrain.compiler.reordering import places_in, places_of_sums
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.ir.lowering import lower_training
from ftrain.isa.design import ALL_UNITS
from ftrain.quant.parameters import learning
from tests.helpers.cores import SMALL, core_backend

WITH_ENGINE = dataclasses.replace(SMALL, units=ALL_UNITS)
# With these options, any small network runs on that design.
ON_DEVICE = {
    "backend": "rtl",
    "multipliers": 16,
    "lanes": 8,
    "parameters": {name: n for name, n in WITH_ENGINE.parameters().items() if name != "bits"},
    "update": "device",
}


class QuickMemory(Simulator):
    """A beat in every cycle, so that the engine runs at its own pace."""

    def configure(self, design):
        super().configure(design)
        self._model.beat_cycles = 1


class EngineBench:
    """`layers` square dense layers, whose sums have 64 bits if `wide`. The array never runs."""

    def __init__(self, design, layers, features, slots, wide, transport=None):
        graph = Graph((features, 1, 1), "squared")
        for number in range(layers):
            graph.add(f"fc{number}", ops.Dense(features))
        lowered = lower_training(graph, design.words, 1024 if wide else 1)
        self.backend = backend = core_backend(design, transport or QuickMemory())
        backend.expect(use := learning(lowered, {}, slots))
        backend.configure(backend.allocate(lowered.program))
        self.sums = {weight.name: sums for weight, sums in use.resident.items()}
        assert {sums.dtype for sums in self.sums.values()} == {"int64" if wide else "int32"}

    def update(self, values, sums, coefficients, exponents):
        """By name: the weights and their state after one update, their words, and their peak."""
        session, engine = self.backend.session, self.backend.residents
        memory = self.backend.image.memory
        for name, array in self.sums.items():
            region = memory.region(array, 0)
            data = np.full(region.beats * memory.design.beat_bytes, 0x5A, np.uint8)
            data.view(array.dtype)[places_of_sums(array, memory)] = sums[name]
            session.post(region.address, data)
            engine.put(name, values[name])
            engine.round(name, exponents[name])
        engine.update(coefficients)
        peaks, fetched = engine.peaks(), engine.fetch(with_state=True)
        return {name: (fetched[name], self.words(name), peaks[name]) for name in self.sums}

    def words(self, name):
        resident = self.backend.residents.image.residents[name]
        (data,) = self.backend.session.fetch([resident.words.region])
        return data.view("<i2")[places_in(resident.words, resident.array)[:-1]]
