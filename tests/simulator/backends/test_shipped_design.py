"""The design of the manual's figures: `lenet5` on 32 x 4 multipliers."""

import pytest

import ftrain
from tests.helpers.costs import STEP_ERROR
from tests.helpers.networks import assert_same_run

ARRAY = {"multipliers": 128, "lanes": 32}
# If this changes on purpose, so do the figures of docs/hardware.md and the README.
CYCLES = 1_205_670


def test_a_step_takes_its_known_cycles_and_gives_the_references_bits():
    options = {"batch_size": 32, "steps": 1, "evaluate": False, "progress": False}
    run = ftrain.train("lenet5", backend="rtl", **ARRAY, **options)
    assert_same_run(run, ftrain.train("lenet5", backend="ref", **options))
    assert run.report["cycles"] == CYCLES
    planned = ftrain.plan("lenet5", batch_size=32, **ARRAY).facts["cycles_per_step"]
    assert planned == pytest.approx(CYCLES, STEP_ERROR)
