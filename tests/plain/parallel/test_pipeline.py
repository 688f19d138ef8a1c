import threading
from contextlib import closing

import pytest

from ftrain.backends.base import Outcome
from ftrain.backends.ref import RefBackend
from ftrain.controllers.module import Placement, Stage, alternating_stages
from ftrain.ir.fusion import Module
from ftrain.ir.lowering import lower_inference, lower_training
from ftrain.numbers import Format
from ftrain.parallel.pipeline import Pipeline
from tests.helpers.extremes import FILLS, assert_equals_ref
from tests.helpers.networks import ALL_KINDS, random_graph
from tests.helpers.parallel import random_placement

PROGRAM = lower_training(random_graph(0, kinds=["relu"]), Format(), 8).program


def halves(program):
    middle = len(program.specs) // 2
    return Placement((Stage(0, program.specs[:middle]), Stage(1, program.specs[middle:])), 2)


@pytest.mark.parametrize("seed", range(40))
def test_any_placement_gives_the_results_and_reports_of_one_device(seed):
    lower = lower_inference if seed % 5 == 0 else lower_training
    program = lower(random_graph(seed, among=ALL_KINDS), Format(8 + seed % 9), 11).program
    devices = [RefBackend() for _ in range(2 + seed % 2)]
    strategy = "per-module" if seed % 3 == 0 else "resident"
    with closing(Pipeline(devices, strategy, random_placement(seed, len(devices)))) as pipeline:
        assert_equals_ref(pipeline, program, 1 + seed % 11, FILLS[seed % 4], seed)


def test_devices_work_on_different_microbatches_at_once():
    meeting = threading.Barrier(2, timeout=60)

    class Meeting(RefBackend):
        def __init__(self, microbatch):
            self.left = microbatch

        def wait(self):
            if self.left == 0:
                meeting.wait()
            self.left -= 1
            return super().wait()

    devices = [Meeting(microbatch=1), Meeting(microbatch=0)]
    with closing(Pipeline(devices, "resident", halves)) as pipeline:
        assert_equals_ref(pipeline, PROGRAM, 8)
    assert [device.left for device in devices] == [-3, -4]


def test_an_idle_device_reconfigures_while_the_other_computes():
    names = [spec.name for spec in PROGRAM.specs]
    configured = {name: threading.Event() for name in names}

    class Waiting(RefBackend):
        """It finishes no module before the next one's device has been reconfigured."""

        def configure(self, modules):
            configured[modules[0].name].set()

        def run(self, module, arguments, samples):
            for following in names[names.index(module.name) + 1 :][:1]:
                assert configured[following].wait(60)
            super().run(module, arguments, samples)

    def place(program):
        return Placement(alternating_stages([Module((s,)) for s in program.specs], 2), 4)

    with closing(Pipeline([Waiting(), Waiting()], "per-module", place)) as pipeline:
        assert_equals_ref(pipeline, PROGRAM, 8)
        assert pipeline.reconfigurations == len(names)


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failing_device_stops_the_other(failing):
    class Failing(RefBackend):
        def wait(self):
            raise OSError("the card fell out")

    devices = [Failing() if index == failing else RefBackend() for index in range(2)]
    with closing(Pipeline(devices, "resident", halves)) as pipeline:
        with pytest.raises(OSError, match="fell out"):
            assert_equals_ref(pipeline, PROGRAM, 8)


def test_cycles_that_overlap_are_counted_once():
    outcomes = []

    class Clocked(RefBackend):
        def __init__(self, name, cycles):
            self.cycles = {name: cycles}

        def wait(self):
            return Outcome(super().wait().reports, self.cycles)

    class Watched(Pipeline):
        def wait(self):
            outcomes.append(super().wait())
            return outcomes[-1]

    with closing(Watched([Clocked("a", 10), Clocked("b", 30)], "resident", halves)) as pipeline:
        assert_equals_ref(pipeline, PROGRAM, 8)
    assert outcomes[0].cycles == {"a": 40, "b": 120}
    assert 160 - outcomes[0].overlap == 10 + 4 * 30
