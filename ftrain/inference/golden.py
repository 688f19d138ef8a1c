"""Steps worked out on `ref`, with all their operands, for other executors to be checked against."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ftrain.backends.base import Backend
from ftrain.backends.ref import RefBackend
from ftrain.controllers.data import DataController, Minibatch
from ftrain.controllers.module import ModuleController
from ftrain.controllers.runtime import RuntimeController
from ftrain.datasets.dataset import Split
from ftrain.ir.losses import LOSSES
from ftrain.ir.lowering import Lowered
from ftrain.ir.specs import Arguments, Handle, Program, Report, Tensor
from ftrain.models.model import Model
from ftrain.quant.exponents import History
from ftrain.quant.master_weights import MasterWeights
from ftrain.utilities import seeds


@dataclass(frozen=True)
class GoldenStep:
    """One accepted run of a program."""

    program: Program
    samples: int
    arguments: dict[str, Arguments]
    reports: dict[str, Report]
    operands: dict[str, np.ndarray]  # every one, by name

    def values(self, handle: Handle) -> np.ndarray:
        """As a backend reads this view of an operand."""
        samples = (self.samples,) if isinstance(handle, Tensor) else ()
        return self.operands[handle.name].reshape(*samples, *handle.shape)

    def place(self, backend: Backend) -> None:
        """Write all that the host gives."""
        for handle in self.program.given:
            backend.write(handle, self.values(handle))


class GoldenModel:
    """Runs a model's program on `ref`. Its samples are those of `split`, or else random."""

    def __init__(self, model: Model, lowered: Lowered, seed: int, split: Split | None = None):
        self._model, self._lowered, self._split = model, lowered, split
        self._random = seeds.generator(seed, "rehearsal")
        self._ref = RefBackend()
        weights = MasterWeights(model.weights)
        self._runtime = RuntimeController(ModuleController(self._ref), lowered, weights)
        self._history = History()

    def step(self, samples: int) -> GoldenStep:
        program = self._lowered.program
        batch = self._minibatch(samples)
        if self._lowered.output_gradient:  # any gradient will do for a loss on the host
            dy = self._random.standard_normal((samples, self._lowered.output.size))
            forward = self._runtime.forward(batch, self._history)
            done = self._runtime.backward(forward, dy, self._history)
        else:
            done = self._runtime.run_exactly(batch, self._history)
        self._history.record(done.ranges)
        if not program.training:
            # Exponents that are a bit too small, so that values saturate and are counted.
            done = self._runtime.run_saturating(batch, {n: t - 1 for n, t in done.ranges.items()})
        operands = {name: self._ref.read(handle) for name, handle in program.handles.items()}
        return GoldenStep(program, samples, done.scaling.arguments, done.outcome.reports, operands)

    def _minibatch(self, samples: int) -> Minibatch:
        graph, words, random = self._model.graph, self._lowered.program.words, self._random
        assert words
        loss, outputs = LOSSES[graph.loss], graph.output_count
        if self._split is None:
            x = random.randint(-words.limit, words.limit + 1, (samples, *graph.input_shape))
            labels = random.randint(max(outputs, 2), size=samples)
            return Minibatch(x.astype(np.int16), 1 - words.bits, loss.targets(labels, outputs))
        batch = self._split.take(random.randint(len(self._split), size=samples))
        x = np.asarray(batch.x)
        rounded = Minibatch.of(DataController(self._model, words).values(x), words)
        return dataclasses.replace(rounded, targets=self._model.targets(batch.y, x))
