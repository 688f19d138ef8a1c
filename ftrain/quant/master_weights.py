"""The float32 master weights, and the words that the device gets from them."""

import math
from collections.abc import Mapping

import numpy as np

from ftrain.errors import DivergedError
from ftrain.numbers import Format, peak, rounder

_LARGEST_WEIGHT = 2.0**48
_LOWEST_EXPONENT = -120
_NO_ROUNDER = np.float32(0)


class MasterWeights:
    """Owns a copy of the parameters. Whoever alters one calls `changed`.

    The update also makes `words`, with the last of `rounders`, as exponents seldom change.
    """

    def __init__(self, values: Mapping[str, np.ndarray]) -> None:
        self.values = {name: np.array(v, np.float32, order="C") for name, v in values.items()}
        self.versions = dict.fromkeys(values, 0)
        self._peaks = {name: peak(value) for name, value in self.values.items()}
        self.ranges = {name: _range_exponent(found) for name, found in self._peaks.items()}
        self.words = {name: np.empty(v.size, np.int16) for name, v in self.values.items()}
        self.rounders = dict.fromkeys(values, _NO_ROUNDER)

    def changed(self, name: str, new_peak: float) -> None:
        if not new_peak < _LARGEST_WEIGHT:
            raise DivergedError(f"{name} reached {new_peak:.3g}")
        self._peaks[name], self.ranges[name] = new_peak, _range_exponent(new_peak)
        self.versions[name] += 1

    def replace(self, name: str, values: np.ndarray) -> None:
        """Hold these values under the name, which may be new."""
        self.values[name] = values = np.array(values, np.float32, order="C")
        if name not in self.versions:
            self.versions[name], self.words[name] = 0, np.empty(values.size, np.int16)
        self.rewritten(name)

    def rewritten(self, name: str) -> None:
        """Its values were changed by other means than the update, which also makes the words."""
        self.rounders[name] = _NO_ROUNDER
        self.changed(name, peak(self.values[name]))

    def keep_words_in(self, name: str, memory: np.ndarray) -> None:
        self.words[name], self.rounders[name] = memory.reshape(-1), _NO_ROUNDER

    def exponent(self, weight: str, bias: str | None, input_exponent: int, words: Format) -> int:
        """The smallest exponent that holds the weight, and the bias at the sum's exponent."""
        exponent = max(words.exponent_for(self._peaks[weight]), _LOWEST_EXPONENT)
        if bias and (bias_range := self.ranges[bias]) is not None:
            return max(exponent, bias_range - words.bias_bits - input_exponent)
        return exponent

    def weight_words(self, name: str, exponent: int, words: Format) -> np.ndarray:
        """What `Format.quantise` gives. Valid until the next update or call."""
        flat = self.values[name].reshape(-1)
        if math.ldexp(self._peaks[name], -exponent) >= words.limit + 0.5:
            self.rounders[name] = _NO_ROUNDER  # the result may be written over `words`
            return words.quantise(flat, exponent)
        if (wanted := rounder(exponent)) != self.rounders[name]:
            self.words[name][:], self.rounders[name] = words.quantise(flat, exponent), wanted
        return self.words[name]

    def bias_words(self, name: str, exponent: int) -> np.ndarray:
        return np.rint(np.ldexp(self.values[name], -exponent)).astype(np.int32)


def _range_exponent(largest: float) -> int | None:
    return math.frexp(largest)[1] if largest else None
