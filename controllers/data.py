"""The data controller: shuffles, cuts minibatches, and puts each one into device memory.

The device holds one minibatch at a time, so a data set of any size streams through it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ftrain.backends.base import Backend
from ftrain.datasets import lazy
from ftrain.datasets.lazy import Samples
from ftrain.ir import ops
from ftrain.ir.graph import INPUT
from ftrain.ir.lowering import Lowered
from ftrain.ir.specs import Tensor
from ftrain.models.model import Model
from ftrain.numbers import Format, peak
from ftrain.utilities import seeds

# Passes over this many stay in the CPU's cache.
_CACHED_VALUES = 1 << 16


@dataclass(frozen=True)
class Minibatch:
    words: np.ndarray  # sample, channel, row, column
    exponent: int
    targets: np.ndarray | None = None  # float64, a row for each sample
    draw: tuple[int, int] = (0, 0)  # the seed and the step that dropout's masks follow from

    @classmethod
    def of(cls, values: np.ndarray, words: Format | None, largest: float = 0) -> "Minibatch":
        """At the smallest exponent that holds these values, whose peak the caller may know."""
        if not words:
            return cls(values, 0)
        exponent = words.exponent_for(largest or peak(values))
        rounded = np.empty(values.shape, np.int16)
        for part in _cached_parts(values):
            rounded[part] = words.quantise(values[part], exponent)
        return cls(rounded, exponent)

    @property
    def samples(self) -> int:
        return len(self.words)

    def place(self, backend: Backend, lowered: Lowered) -> dict[str, int]:
        """Write the tensors that the program expects, and return their exponents."""
        backend.write(lowered.input, self.words)
        exponents = {lowered.input.name: self.exponent}
        if lowered.targets:
            assert self.targets is not None
            negated, exponent = -self.targets, 0
            if words := lowered.program.words:
                exponent = words.exponent_for(peak(negated))
                negated = words.quantise(negated, exponent)
            backend.write(lowered.targets, negated.reshape(-1, *lowered.targets.shape))
            exponents[lowered.targets.name] = exponent
        for mask, op in lowered.masks.items():
            values, exponents[mask.name] = self._mask(mask, op, lowered.program.words)
            backend.write(mask, values)
        return exponents

    def _mask(self, mask: Tensor, op: ops.Dropout, words: Format | None) -> tuple[np.ndarray, int]:
        """Zero for each value that is dropped, and `1 / (1 - p)` for the others."""
        drawn = (mask.shape[0], 1, 1) if op.by_channel else mask.shape
        seed, step = self.draw
        chances = seeds.random_words(seed, mask.name, step, self.samples * math.prod(drawn))
        kept = chances.reshape(-1, *drawn) >= np.uint16(min(round(op.p * 65536), 65535))
        scale, exponent = np.array([1 / (1 - op.p) if op.p < 1 else 0], np.float32), 0
        if words:
            exponent = words.exponent_for(peak(scale))
            scale = words.quantise(scale, exponent)
        return np.broadcast_to(kept * scale[0], (self.samples, *mask.shape)), exponent


class DataController:
    """Turns a model's raw samples into minibatches of words that lie below `2**range_exponent`.

    `offsets` is what each channel adds to that exponent.
    """

    def __init__(
        self,
        model: Model,
        words: Format | None,
        range_exponent: int = 0,
        offsets: Sequence[int] = (0,),
    ) -> None:
        assert model.preprocess
        self._preprocess = model.preprocess
        self._words = words
        self.range_exponent = range_exponent
        # What takes each channel from its preprocessed value to the value that is rounded.
        self.scale, self.shift = np.ldexp(1.0, -np.array(offsets)), np.zeros(1)
        for layer in model.graph.layers:
            if isinstance(layer.op, ops.InputScaling):
                self.shift = self.scale * model.weights.get(f"{layer.name}.bias", 0)
                self.scale = self.scale * model.weights[f"{layer.name}.weight"]
        self._is_scaled = bool((self.scale != 1).any() or self.shift.any())

    @classmethod
    def stored(cls, model: Model, words: Format | None) -> "DataController":
        """By the input's range that the model has stored."""
        return cls(model, words, model.ranges[INPUT], model.offsets.get(INPUT, (0,)))

    def values(self, x: np.ndarray) -> np.ndarray:
        """The samples as they are just before they are rounded."""
        values = self._preprocess.apply(x)
        if not self._is_scaled:
            return values
        return (values * self.scale[:, None, None] + self.shift[:, None, None]).astype(np.float32)

    def minibatch(self, x: np.ndarray, targets: np.ndarray | None = None) -> Minibatch:
        if not self._words:
            return Minibatch(self.values(x), 0, targets)
        words, exponent = np.empty(x.shape, np.int16), self.range_exponent - (self._words.bits - 1)
        for part in _cached_parts(x):
            words[part] = self._words.quantise(self.values(x[part]), exponent)
        return Minibatch(words, exponent, targets)

    def peaks(self, x: Samples) -> Iterator[np.ndarray]:
        """The largest magnitude in each channel of each sample, for a few samples at a time."""
        for extremes in lazy.extremes(x):
            yield np.abs(self.values(extremes[..., None])).max(axis=(2, 3))

    def saturations(self, x: Samples) -> int:
        """How many of the values in `x` are clipped on their way in."""
        count, reach = self._preprocess.clipped(x), 2.0**self.range_exponent
        if self._words and len(x):
            beyond = np.concatenate([peaks.max(axis=1) >= reach for peaks in self.peaks(x)])
            for some in lazy.pieces(lazy.take(x, beyond)):
                count += int(np.count_nonzero(np.abs(self.values(some)) >= reach))
        return count


def _cached_parts(x: np.ndarray) -> Iterator[slice]:
    return ordered_batches(len(x), max(_CACHED_VALUES // math.prod(x.shape[1:]), 1))


def shuffled_batches(count: int, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
    """The samples of each minibatch in an epoch. The last one may be short."""
    order = seeds.generator(seed, "shuffle", epoch).permutation(count)
    return [order[part] for part in ordered_batches(count, batch_size)]


def ordered_batches(count: int, batch_size: int) -> Iterator[slice]:
    return (slice(start, start + batch_size) for start in range(0, count, batch_size))
