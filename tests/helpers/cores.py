"""Small designs for the tests to share, so that each is built once, and ways to run them."""

import numpy as np

from ftrain.backends.core.backend import CoreBackend
from ftrain.backends.rtl.simulator import Simulator
from ftrain.ir.lowering import lower_inference, lower_training
from ftrain.isa.design import BASIC_UNITS, Design, Unit
from tests.helpers.extremes import assert_equals_ref

SMALL = Design(lanes=8, columns=2, bus_bits=64)
FAST_UNITS = BASIC_UNITS | Unit.FUSION | Unit.PAIRS
# Buffers so small that every layer is tiled, and long sums come in pieces.
CRAMPED = Design(
    bits=16,
    lanes=4,
    columns=4,
    bus_bits=64,
    burst=8,
    vectors=64,
    weight_rows=16,
    gradient_rows=16,
    sum_bits=48,
    gradient_bits=56,
    units=FAST_UNITS,
)
NARROW = Design(
    bits=8, lanes=16, columns=2, bus_bits=128, burst=64, vectors=256, sum_bits=30, units=FAST_UNITS
)
GUARD = 0xA5


class GuardedSimulator(Simulator):
    """Memory starts as guard bytes, away from address 0."""

    def __init__(self, stall_percent=0):
        super().__init__(stall_percent=stall_percent, base=0x8000_3000)

    def reserve(self, size):
        base = super().reserve(size)
        self.memory[:] = GUARD
        self._written = self.memory.copy()
        return base

    def write_memory(self, address, data):
        super().write_memory(address, data)
        self._written[address - 0x8000_3000 :][: len(data)] = data

    def assert_guards_intact(self, image, samples):
        """The core may change its outputs and its reports, and nothing else."""
        regions = [image.memory.region(h, samples) for job in image.jobs for h in job.module.kept]
        changed = (self.memory != self._written).reshape(-1, image.design.beat_bytes)
        for address, beats in (*regions, image.report_region(range(len(image.jobs)))):
            changed[address : address + beats] = False
        assert not np.flatnonzero(changed.any(axis=1)).tolist()


def core_backend(design, transport=None):
    return CoreBackend(transport or Simulator(), lambda program: design)


def assert_core_equals_ref(design, graph, samples, fill="random", seed=0, **options):
    """Returns the image that ran."""
    lower = lower_training if options.get("training", True) else lower_inference
    program = lower(graph, design.words, options.get("capacity", samples)).program
    return assert_program_equals_ref(design, program, samples, fill, seed, **options)


def assert_program_equals_ref(design, program, samples, fill="random", seed=0, **options):
    """Returns the image that ran."""
    simulator = GuardedSimulator(options.get("stall_percent", 0))
    backend = core_backend(design, simulator)
    assert_equals_ref(backend, program, samples, fill, seed, options.get("strategy", "resident"))
    simulator.assert_guards_intact(backend.image, samples)
    backend.close()
    return backend.image
