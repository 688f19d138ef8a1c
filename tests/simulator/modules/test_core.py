"""The emitted Verilog against `ref`, with stalls, random latency and guard bytes."""

import numpy as np
import pytest

from ftrain.ir import functions, ops
from ftrain.ir.graph import Graph
from ftrain.ir.specs import Arguments, Array, ConvWeightGradient, Program, Tensor
from ftrain.ir.window import Window
from tests.helpers.cores import CRAMPED, NARROW, SMALL, assert_core_equals_ref, core_backend
from tests.helpers.extremes import FILLS
from tests.helpers.networks import ALL_KINDS, COMPOSITE_KINDS, KINDS, random_graph

DESIGNS = {"small": SMALL, "cramped": CRAMPED, "narrow": NARROW}
each_design = pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)


def pooled_twice(side, padding):
    graph = Graph((2, side, side + 2), "softmax")
    for stage, (channels, after) in enumerate(
        ((3, ops.Activation(functions.TANH)), (5, ops.Relu()))
    ):
        graph.add(f"conv{stage}", ops.Conv(channels, Window.square(3, padding=padding)))
        graph.add(f"pool{stage}", ops.MaxPool(Window.square(2, stride=2)))
        graph.add(f"after{stage}", after)
    graph.add("fc", ops.Dense(7))
    return graph


@each_design
def test_every_kind_of_layer_at_extreme_values(design):
    for number, kind in enumerate(KINDS):
        for fill in FILLS:
            graph = random_graph(number, kinds=[kind])
            assert_core_equals_ref(design, graph, design.lanes + 1, fill, number, stall_percent=20)


@pytest.mark.parametrize(
    "design", [SMALL, pytest.param(CRAMPED, marks=pytest.mark.long), NARROW], ids=DESIGNS
)
def test_every_composite_layer(design):
    for number, kind in enumerate(COMPOSITE_KINDS):
        graph, fill = random_graph(number, kinds=[kind]), FILLS[number % 2]
        assert_core_equals_ref(design, graph, design.lanes + 1, fill, number, stall_percent=20)


@each_design
def test_random_networks_batches_and_stalls(design):
    for seed in range(16):
        samples = 1 + seed * 5 % (2 * design.lanes + 1)
        assert_core_equals_ref(
            design,
            random_graph(100 + seed, among=ALL_KINDS),
            samples,
            seed=seed,
            capacity=samples + seed % 3 * design.lanes,
            stall_percent=(0, 30, 70)[seed % 3],
            training=seed % 4 != 3,
        )


@each_design
@pytest.mark.parametrize(("side", "padding"), [(10, 0), (11, 0), (8, 1)])
def test_a_pools_zeros_are_skipped_in_both_gradients(design, side, padding):
    for fill in FILLS:
        graph = pooled_twice(side, padding)
        image = assert_core_equals_ref(design, graph, design.lanes + 3, fill, stall_percent=10)
    skipping = [type(job.spec).__name__ for job in image.jobs if job.settings.get("skips")]
    assert skipping == ["ConvWeightGradient", "ConvInputGradient", "ConvWeightGradient"]


def test_a_pool_is_fused_into_its_convolution():
    image = assert_core_equals_ref(SMALL, pooled_twice(14, 0), 5)
    assert image.jobs[0].module.name == "conv0+pool0"


def test_a_window_larger_than_every_buffer():
    graph = Graph((2, 12, 12), "squared")
    graph.add("first", ops.Conv(2, Window()))
    graph.add("wide", ops.Conv(3, Window.square(11, padding=5)))
    graph.add("largest", ops.MaxPool(Window.square(9, padding=4)))
    graph.add("mean", ops.AvgPool(Window.square(12), (0, 0, 0, 0)))
    graph.add("fc", ops.Dense(2))
    assert_core_equals_ref(CRAMPED, graph, 3)


def test_a_small_batch_leaves_out_what_its_unused_lanes_hold():
    x, dy, sums = Tensor("x", (2, 1, 1)), Tensor("dy", (1, 1, 1)), Array("w", (1, 2, 1, 1), "int32")
    spec = ConvWeightGradient("w", sums, None, x, dy, Window(), 1)
    backend = core_backend(SMALL)
    (module,) = backend.allocate(Program((spec,), SMALL.words, SMALL.lanes, (sums,)))
    for tensor in (x, dy):
        backend.write(tensor, np.full((SMALL.lanes, *tensor.shape), 10))
    backend.run(module, {"w": Arguments()}, samples=3)
    assert backend.read(sums).ravel().tolist() == [300, 300]
