"""One training step after another: the device's gradients, then the update, there or on the CPU."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ftrain.backends import open_backend
from ftrain.backends.base import Group
from ftrain.controllers.data import DataController, Minibatch
from ftrain.controllers.module import ModuleController
from ftrain.controllers.runtime import Counters, Pass, RuntimeController
from ftrain.controllers.update import ALL_DERIVED, ResidentWeights, may_use_engine
from ftrain.datasets.lazy import Samples
from ftrain.errors import DivergedError, FtrainError
from ftrain.inference import input_range
from ftrain.inference.forward import CALIBRATION_BATCH, Inference, complete
from ftrain.ir.graph import INPUT
from ftrain.ir.losses import HostCrossEntropy, Loss
from ftrain.ir.lowering import Lowered, lower_inference, lower_training
from ftrain.isa.design import Unit
from ftrain.models.finetuning import frozen_parameters
from ftrain.models.model import Model
from ftrain.numbers import ceil_div, word_format
from ftrain.options import Hardware
from ftrain.quant.balancing import channel_offsets, is_due
from ftrain.quant.exponents import History
from ftrain.quant.master_weights import MasterWeights
from ftrain.quant.optimisers import Gradient, optimiser_for
from ftrain.runs.run import Progress, Run
from ftrain.training import schedules
from ftrain.training.pruning import Pruning
from ftrain.utilities import interrupts

# A loss this many times the first one, or than 1 if that is more, has diverged.
_DIVERGED = 1000
_SMALLEST_EVALUATION_BATCH = 32


def loss_of(run: Run) -> Loss | HostCrossEntropy:
    """The loss that a run trains by. Raises FtrainError if its options do not suit its labels."""
    model, weights = run.model, run.recipe.class_weights
    assert not isinstance(weights, str)
    if run.stream and model.ignored_class is not None and not weights:
        weights = (1.0,) * len(model.classes)  # only the host's loss can pass over a sample
    return model.loss(run.recipe.label_smoothing, weights)


class Stepper:
    """Takes the training steps of `run`, for `train` and for `Trainer` alike.

    `x` holds training samples. In a new run, they set the input's range.
    """

    def __init__(self, run: Run, x: Samples, modules: ModuleController, hardware: Hardware) -> None:
        self.run, self.modules, self.hardware = run, modules, hardware
        self.words = word_format(run.recipe.bits)
        self.counters = Counters()
        self.overlap = 0  # of the cycles counted, those that passed while others did
        self.rate = 0.0  # the learning rate of the last step
        self._update = modules.backend.host_update()
        self._may_use_engine = may_use_engine(
            run.recipe, hardware, isinstance(modules.backend, Group)
        )
        self._resident: ResidentWeights | None = None
        # The samples of the step after the next, which may go to the device ahead of their time.
        self.following: np.ndarray | None = None
        self._ahead: tuple[np.ndarray, Minibatch] | None = None
        self._host: ModuleController | None = None
        self._latest: tuple[int, Model] | None = None  # with the step that it is of
        self._read_run()
        model = run.model
        if INPUT not in model.ranges:
            sizes = input_range.usual_sizes(model, x)
            self._offsets = channel_offsets(
                model.graph, model.weights, self._lower, input_sizes=sizes
            )
            model.ranges = {
                INPUT: input_range.range_exponent(model, self.words, x, self._input_offsets)
            }
        self._data = self._quantiser(model.ranges[INPUT])
        self.clipped_inputs = self._data.saturations(x) if len(x) else 0
        self._load(self._lower(self._offsets))
        if hardware.update == "device" and self.has_link and not self._resident:
            raise FtrainError(f"--update device is not possible here: {self._why_not_resident()}")
        self._kept = (
            x[:: ceil_div(len(x), self._calibration_size) or 1] if self._calibrates else None
        )

    def step(self, x: np.ndarray, y: np.ndarray) -> float:
        """Train on one minibatch, in the form of a `Split`, and return its loss."""
        run = self.run
        recipe, step, length = run.recipe, run.steps, run.planned_steps
        if step == recipe.batch_norm_steps:
            self._lower = self._lowering(step)
            self._load(self._lower(self._offsets))
        if is_due(step):
            self._balance()
        self.reload()
        loss, done, gradients = self._gradients(x, y)
        self.rate = schedules.learning_rate(recipe, step, length, run.epochs)
        self._optimiser.momentum = schedules.momentum(recipe, step, length)
        with interrupts.held():
            if self._resident:
                gradients = self._resident.update(gradients, self.rate, step + 1)
            self._optimiser.update(gradients, self.rate, step + 1, self._update)
            self._runtime.parameters.update_running_statistics(step + 1)
            self._record(done)
            run.history["loss"].append(loss)
            self._prune()
        return loss

    @property
    def has_link(self) -> bool:
        """Whether the device has a memory of its own."""
        return self.hardware.backend in ("rtl", "board")

    @property
    def update(self) -> str:
        """Where weights are updated, as `--update` names it."""
        return "device" if self._resident else "host"

    @property
    def lacks_weights(self) -> bool:
        """Whether the device has made updates that the host has not seen."""
        return bool(self._resident and self._resident.is_ahead)

    @property
    def is_pruning(self) -> bool:
        """Whether `--prune` has yet to reach its share."""
        return bool(self._pruning and not self._pruning.is_complete(self.run.model.graph))

    def inference(self, model: Model, aside: bool = False) -> Inference:
        """Runs `model` forward. `aside` leaves the training program loaded, where that is cheap."""
        batch_size = max(self._capacity, _SMALLEST_EVALUATION_BATCH)
        if aside and self.hardware.backend in ("emu", "ref"):
            return Inference(self._second_backend(), model, self.words, batch_size)
        self._collect()
        self._is_loaded = False
        return Inference(self.modules, model, self.words, batch_size)

    def reload(self) -> None:
        """Put the training program back on the device, if inference has taken its place."""
        if not self._is_loaded:
            self._load(self.lowered)

    def latest_model(self) -> Model:
        """The model as it stands, sharing the weights that the next step changes."""
        if self._latest and self._latest[0] == self.run.steps:
            return self._latest[1]
        self._collect()
        weights, offsets = dict(self._weights.values), self._offsets
        model = dataclasses.replace(self.run.model, weights=weights, offsets=offsets)
        model.ranges = {INPUT: self._input_exponent}
        if self.run.steps and not self._calibrates:
            seen = self._history.largest(self.words.spare_bits if self.words else 0)
            needed = lower_inference(model.graph, self.words, 1, offsets).ranged
            model.ranges = complete(needed, self.lowered.with_ties(seen) | model.ranges)
        elif self.run.steps and (x := self._calibration_samples()) is not None:
            inference = Inference(self._second_backend(), model, self.words, CALIBRATION_BATCH)
            inference.calibrate(x, self._input_exponent, self._input_offsets)
        self._latest = (self.run.steps, model)
        return model

    def snapshot(self) -> Model:
        """The model as it stands, with weights of its own."""
        latest = self.latest_model()
        return dataclasses.replace(latest, weights={k: v.copy() for k, v in latest.weights.items()})

    def update_run(self) -> None:
        """Bring `run` up to date, to be saved or returned."""
        latest = self.snapshot()
        self.run.progress = self._progress(latest.weights)
        if self.run.best_epoch is None:
            self.run.model = latest

    def close(self) -> None:
        """Release what this opened. The device that trains is the caller's to close."""
        if self._host:
            self._host.backend.close()
            self._host = None

    def _read_run(self) -> None:
        """Take up the weights and the optimiser where the run's progress has them."""
        run, progress = self.run, self.run.progress
        self._loss = loss_of(run)
        self._history = History(progress.ranges)
        self._weights = MasterWeights(progress.weights)
        self._optimiser = optimiser_for(run.recipe, self._weights, run.model.graph)
        self._optimiser.state.update(progress.optimiser)
        self._lower = self._lowering(run.steps - 1)
        self._offsets = progress.offsets
        graph, recipe = run.model.graph, run.recipe
        self._pruning = Pruning(graph, recipe, run.planned_steps) if recipe.prune else None
        self._latest = None

    def _progress(self, weights: dict[str, np.ndarray]) -> Progress:
        ranges = {name: list(recent) for name, recent in self._history.ranges.items()}
        generators = self.run.progress.generators
        return Progress(weights, self._optimiser.state, ranges, self._offsets, generators)

    def _collect(self, with_state: bool = True) -> None:
        """Fetch the weights that the device has been updating."""
        if self._resident:
            self._resident.collect(with_state)

    def _why_not_resident(self) -> str:
        if not self.modules.backend.describe()["design"]["units"] & Unit.UPDATE:
            return "the design has no update engine; build one with --update device"
        return ALL_DERIVED

    def _load(self, lowered: Lowered) -> None:
        self._collect()
        self.lowered, self._is_loaded = lowered, False
        optimiser = self._optimiser if self._may_use_engine else None
        self._runtime = RuntimeController(
            self.modules, lowered, self._weights, self.counters, self._offsets, optimiser
        )
        self._resident, self._is_loaded = self._runtime.resident, True

    def _gradients(self, x: np.ndarray, y: np.ndarray) -> tuple[float, Pass, dict[str, Gradient]]:
        """The forward and the backward pass, with the loss between them."""
        runtime, function = self._runtime, self._loss
        if isinstance(function, HostCrossEntropy):
            done = runtime.forward(self._minibatch(x, None), self._history)
            loss, dy = function.mean_and_gradient(runtime.outputs(done, np.float32), y)
            self._check(loss)
            done = runtime.backward(done, dy, self._history)
            return loss, done, runtime.gradients(done)
        targets = self.run.model.targets(y, x)
        done = runtime.run_exactly(self._minibatch(x, targets), self._history)
        loss = function.mean(runtime.outputs(done), targets)
        self._check(loss)
        return loss, done, runtime.gradients(done, function)

    def _check(self, loss: float) -> None:
        losses = self.run.history["loss"]
        if not loss < _DIVERGED * max(losses[0] if losses else loss, 1):
            raise DivergedError(f"the loss reached {loss:.3g} at step {len(losses) + 1}")

    def _record(self, done: Pass) -> None:
        self._history.record(done.ranges)
        self.overlap += done.outcome.overlap

    def _prune(self) -> None:
        if not self._pruning:
            return
        run = self.run
        graph = self._pruning.apply(
            run.model.graph, self._weights, self._optimiser.state, run.steps
        )
        if graph is not run.model.graph:
            run.model = dataclasses.replace(run.model, graph=graph)
            self._lower = self._lowering(run.steps - 1)
            self.lowered, self._is_loaded = self._lower(self._offsets), False

    def _minibatch(self, x: np.ndarray, targets: np.ndarray | None) -> Minibatch:
        """The samples as words. Those that another rank trains on are left as zeros."""
        own = self.modules.backend.share(len(x))
        batch = self._ahead[1] if self._ahead and self._ahead[0] is x else self._quantised(x, own)
        following, self.following, self._ahead = self.following, None, None
        if following is not None and own == slice(0, len(x)):
            self._ahead = (following, self._quantised(following, slice(None)))
            self.modules.backend.write_ahead(self.lowered.input, self._ahead[1].words)
        words = batch.words
        if batch.samples != len(x):
            words = np.zeros((len(x), *words.shape[1:]), words.dtype)
            words[own] = batch.words
        return Minibatch(words, batch.exponent, targets, (self.run.recipe.seed, self.run.steps))

    def _quantised(self, x: np.ndarray, own: slice) -> Minibatch:
        return self._data.minibatch(x[own])

    def _quantiser(self, range_exponent: int) -> DataController:
        return DataController(self.run.model, self.words, range_exponent, self._input_offsets)

    @property
    def _capacity(self) -> int:
        return min(self.run.recipe.batch_size, self.run.data["training_samples"])

    @property
    def _input_exponent(self) -> int:
        """The input's range exponent for inference."""
        return self._data.range_exponent

    @property
    def _input_offsets(self) -> Sequence[int]:
        return self._offsets.get(INPUT, (0,))

    @property
    def _calibrates(self) -> bool:
        """Whether inference needs ranges of its own, as it folds batch norms into the weights."""
        return bool(self.lowered.norms and self.words)

    @property
    def _calibration_size(self) -> int:
        """About a few steps' worth of samples, and enough to show the ranges."""
        return min(max(2 * self._capacity, CALIBRATION_BATCH), 256)

    def _calibration_samples(self) -> np.ndarray | None:
        return self._kept

    def _second_backend(self) -> ModuleController:
        """A backend of this process alone, so that a save needs neither a board nor other ranks."""
        if not self._host:
            name = "emu" if self.hardware.backend == "emu" else "ref"
            self._host = ModuleController(open_backend(Hardware(name, self.hardware.device)))
        return self._host

    def _lowering(self, step: int) -> Callable[..., Lowered]:
        """What makes the program of that step, from the channels' offsets."""
        recipe, graph = self.run.recipe, self.run.model.graph
        if recipe.batch_norm_steps and step >= recipe.batch_norm_steps:
            recipe = dataclasses.replace(recipe, batch_norm="frozen")
        frozen, on_host = frozen_parameters(graph, recipe), self._loss.on_host
        return partial(lower_training, graph, self.words, self._capacity, frozen, host_loss=on_host)

    def _balance(self) -> None:
        """Choose the channels' offsets anew, to follow the weights. The input's stay."""
        self._collect(with_state=False)
        offsets = channel_offsets(
            self.run.model.graph, self._weights.values, self._lower, None, self._input_offsets
        )
        if offsets != self._offsets:
            self._offsets = offsets
            self._load(self._lower(offsets))
