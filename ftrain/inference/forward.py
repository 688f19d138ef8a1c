"""Running a model forward, so that no sample's answer depends on the others in the call."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from ftrain.controllers.data import DataController, Minibatch, ordered_batches
from ftrain.controllers.module import ModuleController
from ftrain.controllers.runtime import RuntimeController
from ftrain.datasets import lazy
from ftrain.inference import input_range
from ftrain.inference.sample_ranges import PerSample
from ftrain.ir.graph import INPUT
from ftrain.ir.lowering import lower_inference
from ftrain.models.model import Model
from ftrain.numbers import Format
from ftrain.quant.balancing import channel_offsets
from ftrain.quant.exponents import History
from ftrain.quant.master_weights import MasterWeights

# Fixed, so that the exponents that calibration finds do not depend on an option.
CALIBRATION_BATCH = 64
_SAMPLES_THAT_SHOW_THE_RANGE = 500


class Inference:
    """Loads the model's forward program on the device when it runs, in place of the last program.

    A model with stored ranges runs at those, and saturates. Without, each sample gets its own.
    """

    def __init__(
        self, modules: ModuleController, model: Model, words: Format | None, batch_size: int
    ) -> None:
        self.model = model
        self._modules, self._words, self._batch_size = modules, words, batch_size
        self._lower = partial(lower_inference, model.graph, words, batch_size)
        self._runtime: RuntimeController | None = None
        self.saturations = 0
        self.cycles = 0  # of the passes that gave answers, on a device with a clock

    @property
    def calibrated(self) -> bool:
        """Whether the model has stored a range for all that needs one at this width."""
        model = self.model
        return not self._words or set(self._lower(model.offsets).ranged) <= model.ranges.keys()

    def calibrate(
        self,
        x: lazy.Samples,
        range_exponent: int | None = None,
        input_offsets: Sequence[int] | None = None,
    ) -> None:
        """Store ranges in the model that hold every tensor of these samples.

        `range_exponent` and `input_offsets` keep the input's range as it is.
        """
        model = self.model
        sizes = input_range.usual_sizes(model, x)
        model.offsets = channel_offsets(
            model.graph, model.weights, self._lower, sizes, input_offsets
        )
        offsets = model.offsets.get(INPUT, (0,))
        if range_exponent is None:
            range_exponent = input_range.range_exponent(model, self._words, x, offsets)
        data, history = (
            DataController(model, self._words, range_exponent, offsets),
            History(steps=None),
        )
        self._runtime = None
        runtime = self._loaded()
        for part in ordered_batches(len(x), min(CALIBRATION_BATCH, self._batch_size)):
            history.record(runtime.run_exactly(data.minibatch(x[part]), history).ranges)
        few = len(x) < _SAMPLES_THAT_SHOW_THE_RANGE
        spare = self._words.spare_bits if self._words and few else 0
        model.ranges = complete(
            runtime.lowered.ranged,
            {**runtime.lowered.with_ties(history.largest(spare)), INPUT: range_exponent},
        )

    def outputs(self, x: lazy.Samples) -> np.ndarray:
        """The model's outputs for raw samples, in float64, a row for each."""
        outputs = np.empty((len(x), self.model.graph.output_count))
        for samples, values in self.batches(x):
            outputs[samples] = values
        return outputs

    def batches(self, x: lazy.Samples) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The numbers of a few samples and their outputs, until all are done, in any order."""
        model, words = self.model, self._words
        if not (self._runtime or self.calibrated):
            assert words
            self.saturations += DataController(model, None).saturations(x)
            yield from PerSample(self._modules, model, words, self._batch_size).batches(x)
            return
        if not words:
            self.model = model = dataclasses.replace(model, ranges={INPUT: 0}, offsets={})
        runtime, data = self._loaded(), DataController.stored(model, words)
        self.saturations += data.saturations(x)
        size = self._batch_size
        for part, some in zip(ordered_batches(len(x), size), lazy.pieces(x, size), strict=True):
            done = runtime.run_saturating(data.minibatch(some), model.ranges)
            self.cycles += sum(done.outcome.cycles.values()) - done.outcome.overlap
            self.saturations += runtime.saturations(done)
            yield np.arange(*part.indices(len(x))), runtime.outputs(done)

    def of_words(self, batch: Minibatch) -> np.ndarray:
        """The outputs of a calibrated model, for one minibatch of input words as they are."""
        runtime = self._loaded()
        return runtime.outputs(runtime.run_saturating(batch, self.model.ranges))

    def _loaded(self) -> RuntimeController:
        if not self._runtime:
            model = self.model
            self._runtime = RuntimeController(
                self._modules,
                self._lower(model.offsets),
                MasterWeights(model.weights),
                offsets=model.offsets,
            )
        return self._runtime


def complete(needed: Sequence[str], ranges: Mapping[str, int]) -> dict[str, int]:
    """The ranges that inference needs. A tensor that was always zero gets the widest of them."""
    known = {name: ranges[name] for name in needed if name in ranges}
    return dict.fromkeys(needed, max(known.values())) | known
