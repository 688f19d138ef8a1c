"""Sparse maps, views and shared weights as the emitted Verilog runs them, against `ref`."""

import numpy as np
import pytest

from ftrain.ir import functions, maps, specs
from ftrain.ir.maps import CHANNELS, POSITIONS, Map
from ftrain.ir.specs import Array, Program, Tensor
from ftrain.ir.window import Window
from ftrain.isa.design import Unit
from tests.helpers.cores import CRAMPED, NARROW, SMALL, assert_program_equals_ref

DESIGNS = {"small": SMALL, "cramped": CRAMPED, "narrow": NARROW}
each_design = pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
X = Tensor("x", (6, 5, 7))


def run(design, *chosen, fills=("random", "extreme")):
    """The names of the specs that ran. Those that nothing reads are the results."""
    read = {handle.name for spec in chosen for handle in spec.inputs}
    results = tuple(h for spec in chosen for h in spec.outputs if h.name not in read)
    program = Program(chosen, design.words, design.lanes + 1, results)
    for fill in fills:
        image = assert_program_equals_ref(design, program, design.lanes + 1, fill, stall_percent=20)
    return [job.spec.name for job in image.jobs]


def resample(name, x, mapping):
    count = len(mapping.indices)
    shape = (count, *x.shape[1:]) if mapping.axis == CHANNELS else (x.shape[0], 1, count)
    return specs.Resample(name, Tensor(name, shape), x, mapping)


def conv(name, x, window, groups=1, weight="w"):
    out = Tensor(name, (2 * groups, *window.positions(*x.shape[1:])))
    filters = Array(weight, (2 * groups, x.shape[0] // groups, *window.kernel))
    return specs.Conv(name, out, x, filters, None, window, groups)


def lookup(name, x, design):
    table = Array(f"{name}:table", (1 << design.words.index_bits,))
    return specs.Lookup(name, Tensor(name, x.shape), x, table, functions.TANH)


@each_design
def test_regular_maps_and_their_transposes(design):
    smooth = [maps.bilinear((5, 7), (10, 14), corners, None) for corners in (False, True)]
    every = [
        Map.of(CHANNELS, 6, np.array([0, 3, 1, 4, 2, 5])),
        Map.of(CHANNELS, 6, np.array([-1, -1, 5, 4, 3, -1])),
        Map.of(CHANNELS, 6, np.full(150, 2)),
        maps.grid((5, 7), np.arange(15) // 3, np.arange(14) // 2),
        maps.grid((5, 7), [-1, 0, 2, 4, -1], [6, 3, 0, -1]),
        Map.of(POSITIONS, 35, np.full(2100, 34)),
        *(m.with_weights(np.round(m.weights * design.words.limit)) for m in smooth),
    ]
    forward = [resample(f"map{n}", X, mapping) for n, mapping in enumerate(every)]
    backward = [
        resample(f"back{n}", Tensor(f"dy{n}", spec.out.shape), spec.map.transposed)
        for n, spec in enumerate(forward)
    ]
    assert len(run(design, *forward, *backward)) == 2 * len(every)


@each_design
def test_random_maps(design):
    random, limit, chosen = np.random.RandomState(0), design.words.limit, []
    for axis, inputs in ((CHANNELS, 6), (POSITIONS, 35)):
        for terms in (1, 2, 5, 15):
            indices = random.randint(-2, inputs, (random.randint(1, 40), terms)).clip(-1)
            for weights in (None, random.randint(-limit, limit + 1, indices.shape)):
                chosen.append(
                    resample(f"m{len(chosen)}", X, Map.of(axis, inputs, indices, weights))
                )
    assert len(run(design, *chosen)) == 16


@each_design
def test_loads_slice_shuffle_broadcast_and_look_up(design):
    part = specs.Slice("part", Tensor("part", (4, 5, 7)), X, 1)
    tanh = lookup("tanh", part.out, design)
    shuffled = resample("shuffled", tanh.out, Map.of(CHANNELS, 4, np.array([0, 2, 1, 3])))
    grouped = conv("grouped", shuffled.out, Window.square(3, padding=1), groups=2)
    sums = Array("sums", grouped.weight.shape, "int64")
    gradient = specs.ConvWeightGradient(
        "gradient", sums, None, shuffled.out, grouped.out, grouped.window, 2
    )
    spread = resample("spread", Tensor("gate", (4, 1, 1)), Map.of(POSITIONS, 1, np.zeros(35)))
    gated = specs.Product(
        "gated", Tensor("gated", spread.out.shape), spread.out, Tensor("shuffled", spread.out.shape)
    )
    dense = conv("dense", shuffled.out.flattened(), Window(), weight="v")
    ran = run(design, part, tanh, shuffled, grouped, gradient, spread, gated, dense)
    assert ran == ["grouped", "gradient", "gated", "dense"]


@each_design
def test_what_a_load_cannot_do_is_run(design):
    first, second = lookup("first", X, design), lookup("second", X, design)
    both = specs.Product("both", Tensor("both", X.shape), first.out, second.out)
    turned = resample("turned", both.out, Map.of(POSITIONS, 35, np.arange(35)[::-1]))
    window = conv("window", Tensor("turned", X.shape), Window.square(2))
    ran = run(design, first, second, both, turned, window, fills=["random"])
    # Without fusion, a job has one table.
    assert ran == ["first", "both", "turned", "window"][design.has(Unit.FUSION) :]


@each_design
@pytest.mark.parametrize("widths", [(3, 1, 70), (1,) * 70], ids=["wide", "many"])
def test_concat_along_columns(design, widths):
    parts = tuple(Tensor(f"x{n}", (3, 2, width)) for n, width in enumerate(widths))
    joined = specs.Concat("joined", Tensor("joined", (3, 2, sum(widths))), parts, axis=2)
    assert run(design, joined) == ["joined"]
