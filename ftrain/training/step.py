"""One training step after another: the device's gradients, then the CPU's update."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ftrain.backends import open_backend
from ftrain.controllers.data import DataController, Minibatch, shuffled_batches
from ftrain.controllers.module import ModuleController
from ftrain.controllers.runtime import Counters, RuntimeController
from ftrain.datasets.augment import crop_and_flip
from ftrain.datasets.dataset import Split
from ftrain.errors import DivergedError
from ftrain.inference import input_range
from ftrain.inference.forward import CALIBRATION_BATCH, Inference, complete
from ftrain.ir.graph import INPUT
from ftrain.ir.losses import LOSSES
from ftrain.ir.lowering import Lowered, lower_inference, lower_training
from ftrain.models.finetuning import frozen_parameters
from ftrain.models.model import Model
from ftrain.numbers import ceil_div, word_format
from ftrain.options import Hardware
from ftrain.quant.balancing import channel_offsets
from ftrain.quant.exponents import History
from ftrain.quant.master_weights import MasterWeights
from ftrain.quant.optimisers import learning_rate, optimiser_for
from ftrain.runs.run import Progress, Run
from ftrain.utilities import interrupts, seeds

# A loss this many times the first one, or than 1 if that is more, has diverged.
_DIVERGED = 1000
# The channels' offsets are chosen anew this often, and at each power of two before that.
_BALANCE_STEPS = 256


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
        self._history = History(run.progress.ranges)
        self._weights = MasterWeights(run.progress.weights)
        self._optimiser = optimiser_for(recipe, self._weights, model.graph)
        self._optimiser.state.update(run.progress.optimiser)
        self._update = modules.backend.host_update()
        self._hardware = hardware
        self._lower = self._lowering(run.steps - 1)
        self._offsets = run.progress.offsets
        if INPUT not in model.ranges:
            sizes = input_range.usual_sizes(model, split.x)
            self._offsets = channel_offsets(
                model.graph, model.weights, self._lower, input_sizes=sizes
            )
            model.ranges = {
                INPUT: input_range.range_exponent(model, self.words, split.x, self._input_offsets)
            }
        self._data = DataController(model, self.words, model.ranges[INPUT], self._input_offsets)
        self.clipped_inputs = self._data.saturations(split.x)
        self._batches: tuple[int, list[np.ndarray]] = (-1, [])
        self._latest: tuple[int, Model] | None = None
        self._host: ModuleController | None = None
        self.lowered = self._lower(self._offsets)
        self.load()

    def load(self) -> None:
        """Put the training program on the device; call it again after any other has run."""
        self._runtime = RuntimeController(
            self._modules, self.lowered, self._weights, self.counters, self._offsets
        )

    def step(self) -> int:
        """Train on the next minibatch, and return its size."""
        recipe, step, losses = self.run.recipe, self.run.steps, self.run.history["loss"]
        batch = self._split.take(self._samples(step))
        x = batch.x
        if recipe.augment:
            x = crop_and_flip(x, seeds.generator(recipe.seed, "augment", step))
        targets = self.run.model.targets(batch.y)
        if step == recipe.batch_norm_steps:
            self._lower = self._lowering(step)
            self.lowered = self._lower(self._offsets)
            self.load()
        if step and not (step % _BALANCE_STEPS and step & step - 1):
            self._balance()
        minibatch = dataclasses.replace(self._minibatch(x, targets), draw=(recipe.seed, step))
        done = self._runtime.run_exactly(minibatch, self._history)
        loss = float(self._loss.values(self._runtime.outputs(done), targets).sum() / len(batch))
        if not loss < _DIVERGED * max(losses[0] if losses else loss, 1):
            raise DivergedError(f"the loss reached {loss:.3g} at step {step + 1}")
        gradients = self._runtime.gradients(done, self._loss)
        rate = learning_rate(recipe, step, self._horizon)
        with interrupts.held():
            self._optimiser.update(gradients, rate, step + 1, self._update)
            self._runtime.parameters.update_running_statistics(step + 1)
            self._history.record(done.ranges)
            losses.append(loss)
            self.overlap += done.outcome.overlap
        return len(batch)

    def latest_model(self) -> Model:
        """The model as it stands, sharing the weights that the next step changes."""
        if self._latest and self._latest[0] == self.run.steps:
            return self._latest[1]
        weights, offsets = dict(self._weights.values), self._offsets
        model = dataclasses.replace(self.run.model, weights=weights, offsets=offsets)
        ranges = {
            **self._history.largest(self.words.spare_bits if self.words else 0),
            INPUT: self._data.range_exponent,
        }
        needed = lower_inference(model.graph, self.words, 1, offsets).ranged
        model.ranges = (
            complete(needed, ranges) if self.run.steps else {INPUT: self._data.range_exponent}
        )
        if self.lowered.norms and self.words and self.run.steps:
            # The stored statistics give other values than a minibatch's did, and fold into weights.
            x = self._split.x[:: ceil_div(len(self._split), self._calibration_samples)]
            inference = Inference(self._calibrating(), model, self.words, CALIBRATION_BATCH)
            inference.calibrate(x, self._data.range_exponent, self._input_offsets)
        self._latest = (self.run.steps, model)
        return model

    def update_run(self) -> None:
        """Bring `run` up to date, to be saved or returned."""
        latest = self.latest_model()
        ranges = {name: list(recent) for name, recent in self._history.ranges.items()}
        self.run.progress = Progress(latest.weights, self._optimiser.state, ranges, self._offsets)
        if self.run.best_epoch is None:
            self.run.model = latest

    @property
    def _input_offsets(self) -> Sequence[int]:
        return self._offsets.get(INPUT, (0,))

    @property
    def _calibration_samples(self) -> int:
        """About a few steps' worth of work, and enough to show the ranges."""
        return min(max(2 * self.lowered.program.capacity, CALIBRATION_BATCH), 256)

    def _calibrating(self) -> ModuleController:
        """A backend of this process alone, so that a save needs neither a board nor other ranks."""
        if not self._host:
            name = "emu" if self._hardware.backend == "emu" else "ref"
            self._host = ModuleController(open_backend(Hardware(name, self._hardware.device)))
        return self._host

    def _lowering(self, step: int) -> Callable[..., Lowered]:
        """What makes the program of that step, from the channels' offsets."""
        recipe, graph = self.run.recipe, self.run.model.graph
        if recipe.batch_norm_steps and step >= recipe.batch_norm_steps:
            recipe = dataclasses.replace(recipe, batch_norm="frozen")
        capacity = min(recipe.batch_size, len(self._split))
        return partial(
            lower_training, graph, self.words, capacity, frozen_parameters(graph, recipe)
        )

    def _balance(self) -> None:
        """Follow the weights with the channels' offsets. The input's stay."""
        model = dataclasses.replace(self.run.model, weights=self._weights.values)
        offsets = channel_offsets(
            model.graph, model.weights, self._lower, input_offsets=self._input_offsets
        )
        if offsets != self._offsets:
            self._offsets, self.lowered = offsets, self._lower(offsets)
            self.load()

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
