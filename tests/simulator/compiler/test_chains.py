"""Chains of specs, and loads that concatenate, as the emitted Verilog runs them, against `ref`."""

import numpy as np
import pytest

from ftrain import zoo
from ftrain.ir import functions, specs
from ftrain.ir.lowering import lower_inference, lower_training
from ftrain.ir.specs import Array, Program, Tensor
from ftrain.ir.window import Window
from ftrain.isa.design import STAGES
from tests.helpers.cores import CRAMPED, NARROW, assert_program_equals_ref
from tests.helpers.costs import MODULE_ERROR, cycle_errors

each_design = pytest.mark.parametrize("design", [CRAMPED, NARROW], ids=["cramped", "narrow"])


def stages(design, chosen, results=(), training=True, seed=0):
    """The names of each job's stages. What nothing reads is a result too."""
    read = {handle.name for spec in chosen for handle in spec.inputs}
    unread = (h for spec in chosen for h in spec.outputs if h.name not in read)
    samples = 2 * design.lanes + 1
    program = Program(tuple(chosen), design.words, samples, (*results, *unread), training)
    image = assert_program_equals_ref(design, program, samples, seed=seed, stall_percent=20)
    return [[stage.spec.name for stage in job.stages] for job in image.jobs]


def random_links(values, count, design, random):
    """Element-wise specs on `values` and on each other's results, some through tables."""
    given, shape = [Tensor(f"given{n}", values[0].shape) for n in range(3)], values[0].shape
    values, chosen = [*values, *given], []
    for number in range(count):
        name, kind = f"link{number}", random.randint(5)
        out, first = Tensor(name, shape), values[random.randint(len(values))]
        second, loaded = values[random.randint(len(values))], given[random.randint(3)]
        table = Array(f"table{random.randint(3)}", (1 << design.words.index_bits,))
        if kind == 4:
            second = Tensor(f"{name}:looked-up", shape)
            chosen.append(specs.Lookup(second.name, second, loaded, table, functions.TANH))
        chosen.append(
            [
                specs.Add(name, out, (first, second)),
                specs.Product(name, out, first, second),
                specs.ReluGradient(name, out, first, loaded),
                specs.LookupGradient(name, out, first, loaded, table, functions.TANH),
                specs.Add(name, out, (first, second)),
            ][kind]
        )
        values.append(out)
    return chosen


@each_design
@pytest.mark.parametrize("size", [1, 5, 50])
def test_random_chains_and_their_reports(design, size):
    random = np.random.RandomState(size)
    links = random_links([Tensor("x", (size, 1, 1))], STAGES + 2, design, random)
    found = stages(design, links, [Tensor("link3", (size, 1, 1))], training=False, seed=size)
    assert list(map(len, found)) == [STAGES, 2]


@each_design
@pytest.mark.parametrize("sends", [False, True], ids=["kept", "also-sent"])
def test_a_convolution_heads_a_chain(design, sends, eager):
    x, y = Tensor("x", (2, 5, 4)), Tensor("y", (5, 5, 4))
    window = Window((2, 2), (1, 1), (1, 0, 0, 1))
    conv = specs.Conv("y", y, x, Array("w", (5, 2, 2, 2)), Array("b", (5,), "int32"), window, 1)
    added = specs.Add("added", Tensor("added", y.shape), (y, Tensor("other", y.shape)))
    relu = specs.Relu("relu", Tensor("relu", y.shape), added.out)
    assert stages(design, [conv, added, relu], [y] if sends else []) == [["y", "added"]]


@each_design
def test_a_strided_input_gradient_heads_a_chain(design, eager):
    dy, dx, window = Tensor("dy", (3, 3, 3)), Tensor("dx", (2, 6, 6)), Window.square(2, stride=2)
    back = specs.ConvInputGradient("dx", dx, dy, Array("w", (3, 2, 2, 2)), window, 1)
    masked = specs.ReluGradient("masked", Tensor("masked", dx.shape), dx, Tensor("y", dx.shape))
    assert stages(design, [back, masked]) == [["dx", "masked"]]


@each_design
def test_loads_align_two_concats_and_a_third_runs(design):
    def concat(name, parts, axis):
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return specs.Concat(name, Tensor(name, tuple(shape)), tuple(parts), axis)

    third = concat("third", [Tensor("a", (1, 3, 2)), Tensor("b", (1, 3, 2))], 0)
    inner = concat("inner", [third.out, Tensor("c", (3, 3, 2))], 0)
    outer = concat("outer", [Tensor("d", (5, 3, 1)), inner.out, Tensor("e", (5, 3, 4))], 2)
    window, y = Window.square(3, padding=1), Tensor("y", (2, 3, 7))
    conv = specs.Conv("y", y, outer.out, Array("w", (2, 5, 3, 3)), None, window, 1)
    sums = Array("sums", conv.weight.shape, "int64")
    gradient = specs.ConvWeightGradient("gradient", sums, None, outer.out, y, window, 1)
    for seed in range(3):
        found = stages(design, [third, inner, outer, conv, gradient], seed=seed)
        assert found == [["third"], ["y"], ["gradient"]]


@pytest.mark.parametrize("lower", [lower_inference, lower_training])
def test_an_lstms_chains_are_planned_within_a_hundredth(lower):
    program = lower(zoo.build("lstm", (5, 1, 3)), NARROW.words, 20).program
    _, step, modules = cycle_errors(program, NARROW)
    assert abs(step) <= 0.01 and max(map(abs, modules.values())) <= MODULE_ERROR
