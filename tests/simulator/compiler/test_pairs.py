"""Winograd's inner product as the emitted Verilog runs it, against `ref`."""

import pytest

from ftrain.ir import specs
from ftrain.ir.specs import Array, Program, Tensor
from ftrain.ir.window import Window
from tests.helpers.cores import CRAMPED, NARROW, assert_program_equals_ref
from tests.helpers.costs import MODULE_ERROR, cycle_errors
from tests.helpers.extremes import FILLS

each_design = pytest.mark.parametrize("design", [CRAMPED, NARROW], ids=["cramped", "narrow"])
LAYERS = {
    "padded": ((6, 3, 4), 6, Window.square(3, padding=1), 1),
    "strided": ((6, 5, 8), 6, Window.square(3, stride=2, padding=1), 1),
    "grouped-and-odd": ((10, 3, 3), 14, Window.square(2), 2),
    "beyond-the-edge": ((6, 2, 1), 6, Window((2, 2), (1, 1), (2, 2, 0, 2)), 1),
}


def all_three(design, samples, shape, channels, window, groups):
    """A convolution and its two gradients."""
    x, dy = Tensor("x", shape), Tensor("dy", (channels, *window.positions(*shape[1:])))
    weight = Array("w", (channels, shape[0] // groups, *window.kernel))
    bias, sums = Array("b", (channels,), "int32"), Array("dw", weight.shape, "int64")
    every = (
        specs.Conv("y", Tensor("y", dy.shape), x, weight, bias, window, groups),
        specs.ConvInputGradient("dx", Tensor("dx", shape), dy, weight, window, groups),
        specs.ConvWeightGradient(
            "dw", sums, Array("db", (channels,), "int64"), x, dy, window, groups
        ),
    )
    return Program(every, design.words, samples, tuple(h for s in every for h in s.outputs))


@each_design
@pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)
def test_paired_sums_are_exact_at_extreme_values(design, layer, eager):
    samples = design.lanes + 1
    program = all_three(design, samples, *layer)
    for seed, fill in enumerate(FILLS):
        image = assert_program_equals_ref(design, program, samples, fill, seed, stall_percent=20)
    assert [job.settings.get("pairs") for job in image.jobs] == [True] * 3


@each_design
@pytest.mark.parametrize("padding", [0, 1])
def test_a_pool_takes_paired_sums_as_they_leave(design, padding, eager):
    samples, shape = design.lanes + 1, (2, 6 - 2 * padding, 8 - 2 * padding)
    conv = all_three(design, samples, shape, 9, Window.square(3, padding=padding), 1).specs[0]
    out, argmax = Tensor("pool", (9, 2, 3)), Tensor("argmax", (9, 2, 3))
    pool = specs.MaxPool("pool", out, conv.out, argmax, Window.square(2, stride=2))
    program = Program((conv, pool), design.words, samples, (out, argmax))
    (job,) = assert_program_equals_ref(design, program, samples, stall_percent=20).jobs
    assert job.settings["pairs"]


def test_pairs_pay_and_are_planned_within_a_hundredth():
    layer = (8, 2, 16), 16, Window((1, 5)), 1
    program = all_three(NARROW, NARROW.lanes, *layer)
    cycles, step, modules = cycle_errors(program, NARROW)
    assert abs(step) <= 0.01 and max(map(abs, modules.values())) <= MODULE_ERROR
    # There is no padding to skip, so only pairs can beat a product for each multiplier and cycle.
    assert program.macs * program.capacity > cycles * NARROW.multipliers
