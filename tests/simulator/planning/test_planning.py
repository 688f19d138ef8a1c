import itertools

import pytest

import ftrain
from ftrain.ir.lowering import lower_training
from tests.helpers.cores import NARROW, SMALL
from tests.helpers.costs import MODULE_ERROR, STEP_ERROR, cycle_errors
from tests.helpers.engines import WITH_ENGINE
from tests.helpers.networks import COMPOSITE_KINDS, assert_same_run, random_graph, train_briefly

ARRAY = {"multipliers": 16, "lanes": 8}


@pytest.mark.parametrize(
    ("design", "seed"),
    [*itertools.product([SMALL, NARROW], range(30, 36)), (WITH_ENGINE, 30)],
    ids=lambda value: str(int(getattr(value, "units", value))),
)
def test_the_cycle_model_is_near_the_verilog(design, seed):
    program = lower_training(random_graph(seed), design.words, 40).program
    _, step, modules = cycle_errors(program, design)
    assert abs(step) <= STEP_ERROR
    assert {name: error for name, error in modules.items() if abs(error) > MODULE_ERROR} == {}


@pytest.mark.parametrize("kind", COMPOSITE_KINDS)
def test_composite_layers_are_planned_within_a_hundredth(kind):
    program = lower_training(random_graph(1, kinds=[kind]), SMALL.words, 16).program
    assert abs(cycle_errors(program, SMALL)[1]) <= 0.01


@pytest.mark.parametrize("parallel", ["data", "pipeline"])
@pytest.mark.parametrize("devices", [1, 2, 3])
def test_simulated_devices_train_the_bits_of_ref_in_the_planned_cycles(devices, parallel):
    graph, options = random_graph(30), {"devices": devices, "parallel": parallel, **ARRAY}
    run = train_briefly(graph, 74, backend="rtl", steps=2, **options)
    assert_same_run(run, train_briefly(graph, 74, backend="ref", steps=2))
    planned = ftrain.plan(graph, batch_size=37, **options).step.cycles
    assert 2 * planned == pytest.approx(run.report["cycles"], STEP_ERROR)


@pytest.mark.parametrize("kind", ["lstm", "gate", "pruned"])
def test_a_pipeline_of_cores_cuts_through_what_loads_imply(kind):
    graph, options = random_graph(2, kinds=[kind]), {"devices": 3, "parallel": "pipeline", **ARRAY}
    run = train_briefly(graph, backend="rtl", steps=2, **options)
    assert_same_run(run, train_briefly(graph, backend="ref", steps=2))
