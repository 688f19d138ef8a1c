"""Training steps on a stream: minibatches that nobody has seen in advance."""

import dataclasses
import logging
import math
from collections import deque

import numpy as np

from ftrain.controllers.data import Minibatch
from ftrain.controllers.module import ModuleController
from ftrain.controllers.runtime import Pass
from ftrain.datasets.dataset import Split
from ftrain.ir.graph import INPUT
from ftrain.loading import label_matching
from ftrain.loading.minibatches import augmented
from ftrain.models.seen import fingerprints
from ftrain.numbers import ceil_div, peak
from ftrain.options import Hardware
from ftrain.runs.run import Run
from ftrain.training.reader import Reader
from ftrain.training.step import Stepper

log = logging.getLogger(__name__)


class StreamStepper(Stepper):
    """A `Stepper` that follows its data, whose range, classes and minibatch size may all change.

    `example` sets the input's usual range in a new run. A run that goes on needs none.
    """

    def __init__(
        self,
        run: Run,
        reader: Reader,
        example: Split | None,
        modules: ModuleController,
        hardware: Hardware,
    ) -> None:
        assert run.stream
        super().__init__(run, example.x if example else np.empty(0), modules, hardware)
        if run.stream.input_exponent is None:
            run.stream.input_exponent = self._data.range_exponent
        self.reader = reader
        self.clipped_inputs = run.report.get("clipped_inputs", 0)
        self._data = self._quantiser(run.stream.input_exponent)
        self._exponent = run.stream.input_exponent  # of the minibatch in hand
        self._recent: deque[Split] = deque(maxlen=ceil_div(self._calibration_size, self._capacity))
        self._prints: list[np.ndarray] = []
        if run.steps and run.best_epoch is None:
            self._latest = (run.steps, run.model)  # with the ranges that earlier samples gave it

    @property
    def recent(self) -> Split | None:
        """The samples of the last few steps."""
        if not self._recent:
            return None
        x, y = zip(*((batch.x, batch.y) for batch in self._recent), strict=True)
        if len({part.dtype for part in x}) > 1:
            return self._recent[-1]
        return Split(np.concatenate(x), np.concatenate(y))

    def step(self, x: np.ndarray, y: np.ndarray) -> float:
        """Train on a minibatch that `reader` has read."""
        run = self.run
        if self.reader.classes is not run.model.classes or len(x) > self._capacity:
            self.adapt(len(x))
        changed = augmented(x, y, run.model, run.recipe, run.steps)
        loss = super().step(*changed)
        self._remember(Split(x.copy(), y.copy()))  # the caller may fill its arrays again
        return loss

    def adapt(self, batch_size: int = 0) -> None:
        """Give the model the classes that `reader` has met, and room for so many samples."""
        run = self.run
        self._collect()
        latest = dataclasses.replace(run.model, weights=dict(self._weights.values))
        model = self.reader.adapted(latest)
        if gained := model.classes[len(latest.classes) :]:
            log.warning("The model gains an output for: %s.", label_matching.listed(gained))
            model.ranges, run.model, run.best_epoch = {INPUT: self._input_exponent}, model, None
        else:
            run.model = dataclasses.replace(run.model, classes=model.classes)
        self._latest = None
        if not gained and batch_size <= self._capacity:
            return
        run.progress = progress = self._progress(model.weights)
        for name, state in progress.optimiser.items():
            size = model.weights[name.rpartition(".")[0]].size
            progress.optimiser[name] = np.pad(state, (0, size - state.size))
        if gained:  # the last layer's channels are more now, and the next step balances them anew
            progress.offsets = {
                name: offsets
                for name, offsets in progress.offsets.items()
                if model.graph.shapes.get(name) == latest.graph.shapes.get(name)
            }
        weights = run.recipe.class_weights
        run.recipe = dataclasses.replace(
            run.recipe,
            batch_size=max(batch_size, run.recipe.batch_size),
            class_weights=weights and (*weights, *[1.0] * len(gained)),
        )
        run.data["training_samples"] = max(batch_size, run.data["training_samples"])
        self._read_run()
        self._load(self._lower(self._offsets))

    def update_run(self) -> None:
        super().update_run()
        if self._prints and (seen := self.run.model.seen):
            new = np.setdiff1d(np.concatenate(self._prints), seen.trained)
            self.run.model.seen, self._prints = seen.extended(new, new[:0], False), []
            self.latest_model().seen = self.run.model.seen

    def _remember(self, batch: Split) -> None:
        model = self.run.model
        assert model.preprocess
        self._recent.append(batch)
        if model.seen:  # a list of its training samples must stay complete
            self._prints.append(fingerprints(batch, model.classes, model.preprocess))
        if model.preprocess.clips and (clipped := model.preprocess.clipped(batch.x)):
            if not self.clipped_inputs:
                log.warning("Some inputs are clipped, as outliers were when the model was trained.")
            self.clipped_inputs += clipped

    def _quantised(self, x: np.ndarray, own: slice) -> Minibatch:
        """At the usual range, unless that would clip the samples or cost half of their bits."""
        batch, usual = self._data.minibatch(x), self._data.range_exponent
        self._exponent = usual
        if words := self.words:
            lowest = usual - words.bits // 2
            if not 1 << (words.bits - words.bits // 2 - 1) <= peak(batch.words) < words.limit:
                needed = math.frexp(max(float(part.max()) for part in self._data.peaks(x)))
                if needed[0] and not lowest < needed[1] <= usual:
                    self._exponent = needed[1]
                    batch = self._quantiser(needed[1]).minibatch(x)
        return Minibatch(batch.words[own], batch.exponent)

    def _record(self, done: Pass) -> None:
        super()._record(done)
        self._history.record({INPUT: self._exponent})

    @property
    def _input_exponent(self) -> int:
        return max(self._history.ranges.get(INPUT, [self._data.range_exponent]))

    def _calibration_samples(self) -> np.ndarray | None:
        recent = self.recent
        return recent.x[-self._calibration_size :] if recent else None
