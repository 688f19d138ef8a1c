from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ftrain import FtrainError
from ftrain.numbers import Format, magnitude, peak, round_shift
from ftrain.quant.master_weights import MasterWeights

sums = st.integers(-(2**55), 2**55)


@given(sums, st.integers(0, 40))
def test_rounding_is_to_the_nearest_with_ties_to_even(value, shift):
    tie = value >> shift << shift | (1 << shift) >> 1
    for exact in (value, tie):
        assert round_shift(np.array([exact]), shift)[0] == round(Fraction(exact, 1 << shift))


@given(st.lists(sums, min_size=1))
def test_magnitude_is_the_fewest_bits_that_hold_every_sum(values):
    bits = magnitude(np.array(values))
    assert all(-(1 << bits) <= value < 1 << bits for value in values)
    assert bits == 0 or not all(-(1 << bits - 1) <= value < 1 << bits - 1 for value in values)


@given(st.integers(8, 16), st.integers(-30, 20), st.booleans())
def test_weights_are_quantised_as_any_value_is(bits, scale, touches_the_limit):
    words = Format(bits)
    values = np.random.RandomState(bits).uniform(-0.9, 0.9, 70_000).astype(np.float32)
    values[:64] = (np.arange(-32, 32) + 0.5) / (words.limit + 1)
    values[-1] = 0.999999 if touches_the_limit else 0.9
    values = np.ldexp(values, scale)
    weights = MasterWeights({"w": values})
    exponent = weights.exponent("w", None, 0, words)
    assert exponent == words.exponent_for(peak(values))
    found = weights.weight_words("w", exponent, words)
    np.testing.assert_array_equal(found, words.quantise(values, exponent))
    assert words.limit // 2 <= np.abs(found).max() <= words.limit


@pytest.mark.parametrize("bits", [8, 12, 16])
def test_a_large_bias_coarsens_the_weights_and_is_not_clipped(bits):
    words = Format(bits)
    weights = MasterWeights({"w": np.full(4, 1e-6), "b": np.array([1000.0])})
    exponent = weights.exponent("w", "b", -20, words) - 20
    (bias,) = weights.bias_words("b", exponent)
    assert 0 < bias < 1 << words.bias_bits
    assert bias * 2.0**exponent == pytest.approx(1000, rel=1e-4)


@pytest.mark.parametrize("bits", [7, 17])
def test_other_widths_are_refused(bits):
    with pytest.raises(FtrainError, match=f"8 to 16, not {bits}"):
        Format(bits)
