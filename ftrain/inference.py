"""Running a model forward at stored exponents."""

from collections.abc import Iterator

import numpy as np

from ftrain.controllers.data import DataController, input_top, ordered_batches
from ftrain.controllers.module import ModuleController
from ftrain.controllers.runtime import RuntimeController
from ftrain.exponents import HEADROOM_BITS, History
from ftrain.graph import INPUT
from ftrain.lowering import lower_inference
from ftrain.model import Model
from ftrain.numbers import Format
from ftrain.weights import MasterWeights

# Fixed, so that the exponents that calibration finds do not depend on an option.
CALIBRATION_BATCH = 64
_SAMPLES_THAT_SHOW_THE_RANGE = 500


class Inference:
    """Loads the model's forward program on the device, in place of the last program."""

    def __init__(
        self, modules: ModuleController, model: Model, words: Format | None, batch_size: int
    ) -> None:
        assert model.preprocess
        self.model = model
        self._preprocess = model.preprocess
        self._words = words
        self._batch_size = batch_size
        lowered = lower_inference(model.graph, words, batch_size)
        self._runtime = RuntimeController(modules, lowered, MasterWeights(model.weights))
        self._observed = [spec.name for spec in lowered.program.specs if spec.observed]
        self.saturations = 0

    @property
    def calibrated(self) -> bool:
        tops = self.model.tops
        return INPUT in tops and (len(tops) > 1 or not self._observed)

    def calibrate(self, x: np.ndarray) -> None:
        """Give the model exponents that hold every tensor of these samples."""
        top = input_top(self._preprocess, x)
        data = DataController(self._preprocess, self._words, top)
        history = History(steps=None)
        for part in ordered_batches(len(x), min(CALIBRATION_BATCH, self._batch_size)):
            history.record(self._runtime.run_exactly(data.minibatch(x[part]), history).tops)
        spare = HEADROOM_BITS if len(x) < _SAMPLES_THAT_SHOW_THE_RANGE else 0
        self.model.tops = {**history.predict(spare), INPUT: top}

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """The model's outputs for raw samples, in float64, a row for each."""
        outputs = np.empty((len(x), self.model.graph.output_count))
        for samples, values in self.batches(x):
            outputs[samples] = values
        return outputs

    def batches(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The numbers of a few samples and their outputs, until all are done, in any order."""
        if not self.calibrated:
            self.calibrate(x)
        data = DataController(self._preprocess, self._words, self.model.tops[INPUT])
        self.saturations += data.saturations(x)
        for part in ordered_batches(len(x), self._batch_size):
            done = self._runtime.run_saturating(data.minibatch(x[part]), self.model.tops)
            self.saturations += sum(report.saturations for report in done.outcome.reports.values())
            yield np.arange(*part.indices(len(x))), self._runtime.outputs(done)
