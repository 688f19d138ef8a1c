"""One training step after another: the device's gradients, then the CPU's update."""

import dataclasses

import numpy as np

from ftrain import interrupts, seeds
from ftrain.controllers.data import DataController, Minibatch, input_top, shuffled_batches
from ftrain.controllers.module import ModuleController
from ftrain.controllers.runtime import Counters, RuntimeController
from ftrain.datasets.augment import crop_and_flip
from ftrain.datasets.dataset import Split
from ftrain.errors import DivergedError
from ftrain.exponents import History
from ftrain.finetuning import frozen_parameters
from ftrain.graph import INPUT
from ftrain.losses import LOSSES
from ftrain.lowering import lower_training
from ftrain.model import Model
from ftrain.numbers import word_format
from ftrain.optimisers import learning_rate, optimiser_for
from ftrain.options import Hardware
from ftrain.run import Progress, Run
from ftrain.weights import MasterWeights

# A loss this many times the first one, or than 1 if that is more, has diverged.
_DIVERGED = 1000


class Trainer:
    """Advances `run` on the samples of `split`."""

    def __init__(
        self, run: Run, split: Split, modules: ModuleController, hardware: Hardware
    ) -> None:
        recipe, model = run.recipe, run.model
        assert recipe.epochs and recipe.lr is not None and model.preprocess
        self.run = run
        self.words = word_format(recipe.bits)
        self.counters = Counters()
        self.overlap = 0  # of the cycles counted, those that passed while others did
        self._split = split
        self._modules = modules
        self._loss = LOSSES[model.graph.loss]
        self._horizon = recipe.epochs * run.steps_per_epoch
        self._history = History(run.progress.tops)
        self._weights = MasterWeights(run.progress.weights)
        self._optimiser = optimiser_for(recipe, self._weights)
        self._optimiser.state.update(run.progress.optimiser)
        self._update = modules.backend.host_update()
        if INPUT not in model.tops:
            model.tops = {INPUT: input_top(model.preprocess, split.x)}
        self._data = DataController(model.preprocess, self.words, model.tops[INPUT])
        frozen = frozen_parameters(model.graph, recipe)
        capacity = min(recipe.batch_size, len(split))
        self.lowered = lower_training(model.graph, self.words, capacity, frozen)
        self._batches: tuple[int, list[np.ndarray]] = (-1, [])
        self.load()

    def load(self) -> None:
        """Put the training program on the device; call it again after any other has run."""
        self._runtime = RuntimeController(self._modules, self.lowered, self._weights, self.counters)

    def step(self) -> int:
        """Train on the next minibatch, and return its size."""
        recipe, step, losses = self.run.recipe, self.run.steps, self.run.history["loss"]
        batch = self._split.take(self._samples(step))
        x = batch.x
        if recipe.augment:
            x = crop_and_flip(x, seeds.generator(recipe.seed, "augment", step))
        targets = self.run.model.targets(batch.y)
        done = self._runtime.run_exactly(self._minibatch(x, targets), self._history)
        loss = float(self._loss.values(self._runtime.outputs(done), targets).sum() / len(batch))
        if not loss < _DIVERGED * max(losses[0] if losses else loss, 1):
            raise DivergedError(f"the loss reached {loss:.3g} at step {step + 1}")
        gradients = self._runtime.gradients(done, self._loss)
        rate = learning_rate(recipe, step, self._horizon)
        with interrupts.held():
            self._optimiser.update(gradients, rate, step + 1, self._update)
            self._history.record(done.tops)
            losses.append(loss)
            self.overlap += done.outcome.overlap
        return len(batch)

    def latest_model(self) -> Model:
        """The model as it stands, sharing the weights that the next step changes."""
        tops = {name: top for name, top in self._history.predict().items() if ":" not in name}
        tops[INPUT] = self.run.model.tops[INPUT]
        return dataclasses.replace(self.run.model, weights=dict(self._weights.values), tops=tops)

    def update_run(self) -> None:
        """Bring `run` up to date, to be saved or returned."""
        latest = self.latest_model()
        tops = {name: list(recent) for name, recent in self._history.tops.items()}
        self.run.progress = Progress(latest.weights, self._optimiser.state, tops)
        if self.run.best_epoch is None:
            self.run.model = latest

    def _minibatch(self, x: np.ndarray, targets: np.ndarray) -> Minibatch:
        """Samples that another rank trains on are left as zeros."""
        own = self._modules.backend.share(len(x))
        batch = self._data.minibatch(x[own], targets)
        if batch.samples == len(x):
            return batch
        words = np.zeros((len(x), *batch.words.shape[1:]), batch.words.dtype)
        words[own] = batch.words
        return dataclasses.replace(batch, words=words)

    def _samples(self, step: int) -> np.ndarray:
        epoch, position = divmod(step, self.run.steps_per_epoch)
        if self._batches[0] != epoch:
            recipe = self.run.recipe
            batches = shuffled_batches(len(self._split), recipe.batch_size, recipe.seed, epoch)
            self._batches = (epoch, batches)
        return self._batches[1][position]
