"""Applying an optimiser's rule to every weight."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ftrain.ir.specs import Array, Tensor
from ftrain.numbers import peak

# Passes over a piece of this many values stay in the CPU's cache.
_PIECE = 1 << 16
# Rounded to this many bits, a piece's squares add up exactly in float64, in any order.
_NORM_BITS = 18

SUM_TYPES = tuple(map(np.dtype, ("int32", "int64", "float32")))
NUMBERS = ("factor", "rate", "decay", "rounder")


class Parameter(NamedTuple):
    """Contiguous arrays of one size, and the parameter's own numbers for the rule."""

    weight: np.ndarray
    sums: np.ndarray  # of a type in `SUM_TYPES`
    words: np.ndarray  # get the low 16 bits of what the rule leaves in `spare`
    state: Sequence[np.ndarray]
    numbers: Sequence[float]  # those that `NUMBERS` names; the rule gets them in float32


class Learning(NamedTuple):
    """What training will do with a program, so that a backend can spare its link."""

    samples: Tensor | None = None  # the input, which may be written ahead
    changing: Sequence[Array] = ()  # the weights that each step changes
    resident: Mapping[Array, Array] = {}  # those that the device may update, with their sums
    slots: int = 1  # the values of state that the optimiser has for a weight


class Coefficients(NamedTuple):
    """One step of any optimiser, as the update engine takes it. Each operation is in float32.

        gradient = sums * factor, plus weight * decay if it `penalises`
        mean = mean * momentum + gradient * gain
        square = square * second_momentum + gradient * gradient * second_gain
        direction = mean, over sqrt(square) / correction + epsilon if it `adapts`
        weight = weight, times decay if it `shrinks`, less direction * rate

    If it `flushes`, a negligible mean or square then becomes zero. The defaults move no weight.
    """

    factor: float = 0
    rate: float = 0
    decay: float = 0
    momentum: float = 1
    gain: float = 1
    second_momentum: float = 1
    second_gain: float = 1
    correction: float = 1
    epsilon: float = 1
    penalises: bool = False
    shrinks: bool = False
    adapts: bool = False
    flushes: bool = False


# It takes `weight`, `change` (the sums in float32), `spare`, the `NUMBERS` and the state,
# and works in place, by NumPy's elementwise functions alone.
Rule = Callable[..., None]
# It returns each weight's new peak.
Update = Callable[[Rule, Sequence[Parameter]], list[float]]


def in_numpy(rule: Rule, parameters: Sequence[Parameter]) -> list[float]:
    scratch = np.empty((2, _PIECE), np.float32)
    peaks = []
    with np.errstate(all="ignore"):
        for weights, sums, words, state, numbers in parameters:
            found, own = [], np.array(numbers, np.float32)
            for start in range(0, weights.size, _PIECE):
                piece = slice(start, start + _PIECE)
                weight = weights.reshape(-1)[piece]
                change, spare = scratch[:, : weight.size]
                np.copyto(change, sums.reshape(-1)[piece], casting="unsafe")
                rule(weight, change, spare, *own, *(slot[piece] for slot in state))
                np.copyto(words[piece], spare.view(np.int32), casting="unsafe")
                found.append(peak(weight))
            peaks.append(float(np.max(found)))
    return peaks


def sum_of_squares(values: np.ndarray) -> float:
    """Good to about one part in 100,000, and the same on every machine."""
    flat, parts = values.reshape(-1), []
    for start in range(0, flat.size, _PIECE):
        piece = flat[start : start + _PIECE].astype(np.float64)
        exponent = math.frexp(peak(piece))[1] - _NORM_BITS
        piece *= 2.0**-exponent
        np.rint(piece, out=piece)
        parts.append(math.ldexp(np.einsum("i,i", piece, piece), 2 * exponent))
    return math.fsum(parts)
