"""The number format: symmetric integer words with one power-of-two exponent a tensor.

A word `q` with exponent `e` stands for `q * 2**e`. A tensor's *range exponent* `t` says that its
values lie below `2**t`; `ranges` holds those by name. docs/numbers.md states every rule.
"""

import math
from dataclasses import dataclass
from typing import Any, overload

import numpy as np

from ftrain.errors import FtrainError

MIN_BITS, MAX_BITS, DEFAULT_BITS = 8, 16, 12
MAX_INDEX_BITS, MAX_NARROW_BITS = 12, 10
# Softmax: exp(0) in its table, and the fraction bits of its quotient.
SOFTMAX_ONE = 32767
SOFTMAX_FRACTION_BITS = 20
# AdamW's averages become zero below two to this power.
NEGLIGIBLE_EXPONENT = -70


@dataclass(frozen=True)
class Format:
    """Everything that follows from the word width."""

    bits: int = DEFAULT_BITS

    def __post_init__(self) -> None:
        if not MIN_BITS <= self.bits <= MAX_BITS:
            raise FtrainError(f"--bits must be from {MIN_BITS} to {MAX_BITS}, not {self.bits}")

    @property
    def limit(self) -> int:
        """The largest word; its negative is the smallest."""
        return (1 << self.bits - 1) - 1

    @property
    def bias_bits(self) -> int:
        """A bias has at most this many bits besides its sign: eight products' worth, in int32."""
        return min(2 * self.bits + 1, 31)

    @property
    def is_narrow(self) -> bool:
        """Whether bits are too few to keep one spare. Then a tensor's rare peaks may saturate."""
        return self.bits <= MAX_NARROW_BITS

    @property
    def spare_bits(self) -> int:
        """What a range leaves free above the largest value that was seen."""
        return 0 if self.is_narrow else 1

    @property
    def index_bits(self) -> int:
        """A table has `2**index_bits` entries."""
        return min(self.bits, MAX_INDEX_BITS)

    def exponent_for(self, peak: float) -> int:
        """The smallest exponent whose words reach `peak`."""
        return math.frexp(peak)[1] - (self.bits - 1)

    def quantise(self, values: np.ndarray, exponent: int) -> np.ndarray:
        """The nearest words, ties to even, saturated."""
        if values.dtype == np.float32 and abs(exponent) <= 100:
            reach = np.float32(math.ldexp(self.limit, exponent))
            rounded = values.clip(-reach, reach)
            rounded += rounder(exponent)
            return rounded.view(np.int32).astype(np.int16)
        scaled = np.rint(np.ldexp(values, -exponent))
        return np.maximum(np.minimum(scaled, self.limit), -self.limit).astype(np.int16)

    def evenly_rounded(self, filters: np.ndarray) -> np.ndarray:
        """Weights by output, input and tap, as words whose errors cancel in each kernel and filter.

        Neighbouring inputs are alike, so that is what their sums feel (SQuant; Guo et al., 2022).
        """
        exponent = self.exponent_for(peak(filters))
        exact = np.ldexp(filters, -exponent)
        kernels = exact.cumsum(axis=2)[:, :, -1]  # unlike `sum`, in one order on every machine
        words = _rounded_to_total(kernels, np.rint(kernels.cumsum(axis=1)[:, -1]))[:, :, None]
        if filters.shape[2] > 1:
            words = _rounded_to_total(exact, words[:, :, 0])
        return np.ldexp(words.clip(-self.limit, self.limit), exponent)


def _rounded_to_total(values: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Whole numbers that add up to `totals` along the last axis: the nearest to a tie give way."""
    rounded = np.rint(values).reshape(-1, values.shape[-1])
    excess = rounded.sum(axis=1, dtype=np.float64) - totals.ravel()
    (rows,) = excess.nonzero()
    sign = np.sign(excess[rows, None]).astype(rounded.dtype)
    gains = (values.reshape(rounded.shape)[rows] - rounded[rows]) * sign
    order = gains.argsort(axis=1, kind="stable")
    rounded[rows[:, None], order] -= sign * (np.arange(order.shape[1]) < np.abs(excess[rows, None]))
    return rounded.reshape(values.shape)


def rounder(exponent: int) -> np.float32:
    """Adding this rounds a float32 to a word, ties to even, and leaves that in its low bits."""
    return np.float32(math.ldexp(1.5, min(23 + exponent, 126)))


def round_shift(sums: np.ndarray, shift: int) -> np.ndarray:
    """`sums / 2**shift` to the nearest integer, ties to even: the one rounding rule."""
    if shift == 0:
        return sums
    return (sums + ((1 << shift - 1) - 1) + ((sums >> shift) & 1)) >> shift


def magnitude(sums: np.ndarray) -> int:
    """The bits besides the sign that hold every one of `sums` in two's complement."""
    return max(int(sums.max()), ~int(sums.min()), 0).bit_length()


def peak(values: np.ndarray) -> float:
    """The largest absolute value; NaN if there is one."""
    return max(float(values.max()), -float(values.min()))


def word_format(bits: int | str) -> Format | None:
    """The format that `--bits` names; None for the float32 baseline."""
    if bits == "float":
        return None
    if not isinstance(bits, int):
        raise FtrainError(f"--bits must be a whole number or 'float', not {bits!r}")
    return Format(bits)


def integer_words(words: Format | None) -> Format:
    """The format, for all that has no float32 baseline: every backend but `ref` on one device."""
    if words is None:
        raise FtrainError(
            "--bits float runs only on --backend ref, on one device in one process, since float "
            "sums depend on their order; elsewhere choose a width from 8 to 16"
        )
    return words


@overload
def ceil_div(count: int, size: int) -> int: ...  # type: ignore[overload-overlap]
@overload
def ceil_div(count: np.ndarray | int, size: np.ndarray | int) -> np.ndarray: ...
def ceil_div(count: Any, size: Any) -> Any:
    """How many pieces of `size` it takes to hold `count`."""
    return (count + size - 1) // size
