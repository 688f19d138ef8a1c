"""Inference for a model without stored ranges: each sample runs at exponents of its own.

A sample's exponents follow from the model and its own values alone. It starts at ranges that
depend on its input's size, and is run again until each tensor fills its words. Samples that want
the same ranges run together.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ftrain.controllers.data import DataController, Minibatch, ordered_batches
from ftrain.controllers.module import ModuleController
from ftrain.controllers.runtime import Pass, RuntimeController
from ftrain.datasets import lazy
from ftrain.ir import specs
from ftrain.ir.graph import INPUT
from ftrain.ir.lowering import lower_inference
from ftrain.models.model import Model
from ftrain.numbers import Format
from ftrain.quant import tables
from ftrain.quant.balancing import channel_offsets
from ftrain.quant.exponents import History, slack_bits
from ftrain.quant.master_weights import MasterWeights
from ftrain.utilities import seeds

# In a network with more ranges than this, few samples share them all, so batches are small.
_FEW_RANGES, _SMALL_BATCH = 8, 4
# Bits beyond what noise needs, at the start; and what a tensor that saturated gains.
_START_BITS, _RAISE_BITS = 2, 3
# After this many passes, ranges only rise, so that the search ends.
_LOWERING_PASSES = 5
# Finer words move a peak a little, so one this near to the end of its range gets the next.
_MARGIN = 1.02

Ranges = tuple[int, ...]


class PerSample:
    """Making it loads a program on the device, in place of the last one.

    Given a batch of usual samples in `like`, each starts at their ranges and keeps those that
    waste only a few bits. Most samples then need one pass, in full batches.
    """

    def __init__(
        self,
        modules: ModuleController,
        model: Model,
        words: Format,
        batch_size: int,
        like: np.ndarray | None = None,
    ) -> None:
        self._model, self._words, self._backend = model, words, modules.backend
        self._like = like if like is not None and like.min() < like.max() else None
        self._lowering_step = 1 if like is None else slack_bits(words)
        self._starts: dict[int, Ranges] = {}
        self._offsets = channel_offsets(
            model.graph, model.weights, partial(lower_inference, model.graph, words, 1)
        )
        deep = len(lower_inference(model.graph, words, 1, self._offsets).ranged) > _FEW_RANGES
        self._batch_size = min(batch_size, _SMALL_BATCH) if deep and like is None else batch_size
        self._lowered = lowered = lower_inference(
            model.graph, words, self._batch_size, self._offsets, from_float=True
        )
        program = lowered.program
        self._names = lowered.ranged[1:]
        self._rounded = [
            s.out for s in program.specs if isinstance(s, specs.TensorSpec) and s.observed
        ]
        results = {handle.name: handle for handle in (*self._rounded, *program.results)}
        lowered.program = replace(program, results=tuple(results.values()))
        self._ceilings = np.array([lowered.ceilings.get(name, np.inf) for name in self._names])
        weights = MasterWeights(model.weights)
        self._runtime = RuntimeController(modules, lowered, weights, offsets=self._offsets)

    def batches(self, x: lazy.Samples) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The numbers of a few samples and their outputs, until all are done."""
        offsets = self._offsets.get(INPUT, (0,))
        peaks = DataController(self._model, self._words, 0, offsets).peaks(x)
        input_ranges = np.frexp(np.concatenate([part.max(axis=1) for part in peaks]))[1]
        for range_exponent in np.unique(input_ranges).tolist():
            data = DataController(self._model, self._words, range_exponent, offsets)
            if range_exponent not in self._starts:
                self._starts[range_exponent] = self._start(range_exponent)
            alike = np.flatnonzero(input_ranges == range_exponent).tolist()
            waiting = {self._starts[range_exponent]: alike}
            passes = 0
            while waiting:
                passes += 1
                again: dict[Ranges, list[int]] = defaultdict(list)
                for ranges, samples in waiting.items():
                    for part in ordered_batches(len(samples), self._batch_size):
                        numbers = np.array(samples[part])
                        yield self._run(data.minibatch(x[numbers]), numbers, ranges, passes, again)
                waiting = again

    def _start(self, input_range: int) -> Ranges:
        """Ample ranges for the usual samples, or else for noise, at the input's size."""
        words, model = self._words, self._model
        if self._like is None:
            shape, spare = (1, *model.graph.input_shape), _START_BITS
            x = seeds.generator(0, "ranges").randint(-words.limit, words.limit + 1, shape, np.int16)
        else:
            data = DataController(model, words, 0, self._offsets.get(INPUT, (0,)))
            x, spare = Minibatch.of(data.values(self._like), words).words, words.spare_bits
        batch = Minibatch(x, input_range - (words.bits - 1))
        found = self._runtime.run_exactly(batch, History()).ranges
        return tuple(found.get(name, input_range) + spare for name in self._names)

    def _run(
        self,
        batch: Minibatch,
        numbers: np.ndarray,
        ranges: Ranges,
        passes: int,
        again: dict[Ranges, list[int]],
    ) -> tuple[np.ndarray, np.ndarray]:
        """The samples that are done, and their outputs. The others go into `again`."""
        done = self._runtime.run_saturating(batch, dict(zip(self._names, ranges, strict=True)))
        wanted = np.minimum(self._wanted_ranges(done), self._ceilings).astype(np.int64)
        used = np.minimum(ranges, self._ceilings).astype(np.int64)
        wanted += np.maximum(used - wanted, 0) % self._lowering_step
        if passes > _LOWERING_PASSES:
            wanted = np.maximum(wanted, used)
        settled = (wanted == used).all(axis=1)
        for number, row in zip(numbers[~settled].tolist(), wanted[~settled].tolist(), strict=True):
            again[tuple(row)].append(number)
        return numbers[settled], self._runtime.outputs(done)[settled]

    def _wanted_ranges(self, done: Pass) -> np.ndarray:
        """By sample and range."""
        words, scaling, columns = self._words, done.scaling, []
        for tensor in self._rounded:
            values = self._backend.read(tensor)  # not reshaped, which would copy it
            peaks = np.maximum(values.max(axis=(1, 2, 3)), -values.min(axis=(1, 2, 3)))
            exponent, range_exponent = scaling.exponents[tensor.name], scaling.ranges[tensor.name]
            needed = np.frexp((peaks + 1) * _MARGIN)[1] + exponent
            # Without a shift, the words are the exact sums.
            lower = (
                np.minimum(needed, range_exponent)
                if scaling.arguments[tensor.name].shift
                else range_exponent
            )
            higher = max(exponent + words.bits - 1, range_exponent) + _RAISE_BITS
            columns.append(np.where(peaks == words.limit, higher, lower))
        for x, function in self._lowered.steep.values():
            sizes = tables.magnitudes(function, scaling.exponents[x.name], words)[0]
            indices = self._backend.read(x).reshape(done.samples, -1).astype(np.int64)
            columns.append(np.frexp(sizes[indices + words.limit].max(axis=1))[1])
        return np.array(columns, np.int64).reshape(-1, done.samples).T
