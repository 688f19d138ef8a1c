"""The update as a kernel, against the same rule in NumPy."""

import numpy as np
import pytest

from ftrain.backends import open_backend
from ftrain.errors import DivergedError
from ftrain.numbers import Format
from ftrain.options import Hardware, Recipe
from ftrain.quant.master_weights import MasterWeights
from ftrain.quant.optimisers import OPTIMISERS, Gradient
from ftrain.quant.updates import in_numpy

SIZES = {"one": 1, "short": 23, "long": 70_001, "floats": 37}


def trained(kind, decay, apply):
    random, words = np.random.RandomState(0), Format(12)
    weights = MasterWeights({name: random.standard_normal(size) for name, size in SIZES.items()})
    optimiser = OPTIMISERS[kind](weights, Recipe(momentum=0.9, weight_decay=decay))
    found = []
    # The smallest factors make denormal numbers.
    for step, factor in enumerate((1e-48, 1e-30, 1e-9, 1e-12, 3e-8), 1):
        gradients = {
            name: Gradient(random.randint(-(1 << bits), 1 << bits, size).astype(dtype), factor)
            for (name, size), (bits, dtype) in zip(
                SIZES.items(),
                ((40, "int64"), (40, "int64"), (30, "int32"), (40, "float32")),
                strict=True,
            )
        }
        optimiser.update(gradients, 0.1, step, apply)
        for name, values in weights.values.items():
            exponent = weights.exponent(name, None, 0, words)
            quantised = weights.weight_words(name, exponent, words)
            np.testing.assert_array_equal(quantised, words.quantise(values, exponent))
            found.append((exponent, values.tobytes()))
        found += [state.tobytes() for state in optimiser.state.values()]
    return found


@pytest.mark.parametrize(
    ("kind", "decay"), [("sgd", 0), ("sgd", 0.01), ("adam", 0), ("adamw", 0.1)]
)
def test_it_gives_numpys_bits(kind, decay):
    compiled = open_backend(Hardware()).host_update()
    assert trained(kind, decay, compiled) == trained(kind, decay, in_numpy)


@pytest.mark.parametrize("place", [3, 22])
def test_a_nan_is_found(place):
    weights = MasterWeights({"w": np.ones(23)})
    optimiser = OPTIMISERS["sgd"](weights, Recipe(momentum=0.9))
    optimiser.state["w.velocity"][place] = np.nan
    gradients = {"w": Gradient(np.ones(23, np.int32), 1.0)}
    with pytest.raises(DivergedError, match="w reached nan"):
        optimiser.update(gradients, 0.1, 1, open_backend(Hardware()).host_update())
