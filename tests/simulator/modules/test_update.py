"""The update engine's emitted Verilog against NumPy, bit for bit."""

import numpy as np
import pytest

from ftrain.options import Recipe
from ftrain.quant.master_weights import MasterWeights
from ftrain.quant.optimisers import OPTIMISERS, Gradient
from tests.helpers.cores import GuardedSimulator
from tests.helpers.engines import WITH_ENGINE, EngineBench
from tests.helpers.floats import assert_same_bits, check_arithmetic, edge_floats, edge_sums

WORDS = WITH_ENGINE.words


@pytest.mark.parametrize("wide", [False, True], ids=["32-bit sums", "64-bit sums"])
@pytest.mark.parametrize("slots", [1, 2], ids=["sgd", "adam"])
def test_random_and_edge_values_get_numpys_bits(slots, wide):
    """The benchmark has a million."""
    total, subnormal, finite = check_arithmetic(slots, wide, layers=8, features=15, rounds=8)
    assert subnormal > 0.005 * total and finite > 0.7 * total


@pytest.mark.parametrize(
    ("name", "decay"), [("sgd", 0), ("sgd", 0.01), ("adam", 0), ("adam", 0.01), ("adamw", 0.05)]
)
def test_it_gives_the_bits_of_the_hosts_optimisers_in_a_memory_that_stalls(name, decay):
    random, kind, count = np.random.RandomState(0), OPTIMISERS[name], 31**2
    bench = EngineBench(WITH_ENGINE, 2, 31, len(kind.slots), False, GuardedSimulator(30))
    master = MasterWeights({n: edge_floats(random, count, 120, 6) for n in bench.sums})
    optimiser = kind(master, Recipe(momentum=0.9, weight_decay=decay))
    for state in optimiser.state.values():
        state[:] = abs(edge_floats(random, count, 57, 60))

    def values():
        slots = kind.slots
        return {
            n: [w, *(optimiser.state[f"{n}.{s}"] for s in slots)] for n, w in master.values.items()
        }

    for step in range(1, 4):
        sums = {
            n: edge_sums(random, count, np.int32) * (np.arange(count) % 3 > 0) for n in bench.sums
        }
        coefficients = {n: optimiser.coefficients(n, 1e-12 / 3, 0.01, step) for n in sums}
        found = bench.update(values(), sums, coefficients, dict.fromkeys(sums, -12))
        optimiser.update({n: Gradient(own, 1e-12 / 3) for n, own in sums.items()}, 0.01, step)
        for n, wanted in values().items():
            assert_same_bits(found[n][0], wanted)
            np.testing.assert_array_equal(found[n][1], master.weight_words(n, -12, WORDS))
