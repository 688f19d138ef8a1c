from collections import Counter

import numpy as np
import pytest

from ftrain import FtrainError, Model, zoo
from ftrain.backends.ref import RefBackend
from ftrain.controllers.data import Minibatch
from ftrain.controllers.module import ModuleController
from ftrain.controllers.runtime import RuntimeController
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.ir.lowering import lower_training
from ftrain.ir.specs import Report
from ftrain.numbers import Format
from ftrain.quant.exponents import HISTORY_STEPS, History
from ftrain.quant.master_weights import MasterWeights

WORDS = Format(12)


@pytest.fixture
def runtime():
    model = Model("mlp", zoo.build("mlp", (20, 1, 1), 4))
    model.initialise(0)
    lowered = lower_training(model.graph, WORDS, 16)
    return RuntimeController(ModuleController(RefBackend()), lowered, MasterWeights(model.weights))


def batch(scale):
    x = np.random.RandomState(0).uniform(-scale, scale, (16, 20, 1, 1)).astype(np.float32)
    return Minibatch(WORDS.quantise(x, -3), -3, np.eye(4)[np.arange(16) % 4])


def spare_bits(done):
    shifts = {name: arguments.shift for name, arguments in done.scaling.arguments.items()}
    reports = done.outcome.reports.items()
    return {name: WORDS.bits - 1 + shifts[name] - report.magnitude for name, report in reports}


def test_the_first_step_replays_until_every_tensor_has_one_spare_bit(runtime):
    spare = spare_bits(runtime.run_exactly(batch(1), History()))
    assert spare.pop(":loss") in (0, 1)  # it cannot overflow, so it may need none
    assert set(spare.values()) == {1}


def test_an_overflow_is_replayed_and_nothing_is_clipped(runtime):
    history = History()
    history.record(runtime.run_exactly(batch(1), history).ranges)
    before = runtime.counters.replays
    runtime.run_exactly(batch(1.2), history)
    assert runtime.counters.replays == before
    done = runtime.run_exactly(batch(200), history)
    assert runtime.counters.replays > before
    assert min(spare_bits(done).values()) >= 0
    found = runtime.outputs(done)
    np.testing.assert_allclose(
        found, runtime.outputs(runtime.run_exactly(batch(200), History())), atol=0.1
    )


def test_a_prediction_is_the_largest_recent_top_and_one_bit():
    history = History()
    for range_exponent in [9] + [3] * (HISTORY_STEPS - 1):
        history.record({"x": range_exponent})
    assert history.predict(WORDS) == {"x": 10}
    history.record({})  # an all-zero tensor reports no range_exponent, and keeps its exponent
    assert history.predict(WORDS) == {"x": 10}
    history.record({"x": 2})
    assert history.predict(WORDS) == {"x": 4}


def test_the_first_step_runs_each_module_a_few_times_however_deep_the_network(monkeypatch):
    graph = Graph((20, 1, 1))
    for depth in range(60):
        graph.add(f"fc{depth}", ops.Dense(4 if depth == 59 else 20))
    model, runs, run = Model("deep", graph), Counter(), RefBackend.run
    model.initialise(0)
    monkeypatch.setattr(RefBackend, "run", lambda *given: (runs.update([given[1]]), run(*given)))
    modules, lowered = ModuleController(RefBackend()), lower_training(graph, WORDS, 16)
    RuntimeController(modules, lowered, MasterWeights(model.weights)).run_exactly(
        batch(1), History()
    )
    assert max(runs.values()) <= 3


def test_a_stuck_report_stops_the_replays(runtime, monkeypatch):
    def stuck(self, spec, sums, shift):
        self._outcome.reports[spec.name] = Report(40)
        return sums * 0

    monkeypatch.setattr(RefBackend, "_round", stuck)
    with pytest.raises(FtrainError, match="fc1 still overflows"):
        runtime.run_exactly(batch(1), History())
