"""A model's forward and backward passes on a device, at weights that someone else updates."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from ftrain.acceleration.device import Device
from ftrain.acceleration.weights import FollowedWeights
from ftrain.controllers.data import DataController, Minibatch
from ftrain.controllers.module import ModuleController
from ftrain.controllers.runtime import Pass, RuntimeController
from ftrain.inference import input_range
from ftrain.inference.forward import Inference
from ftrain.inference.sample_ranges import PerSample
from ftrain.ir import ops
from ftrain.ir.graph import INPUT
from ftrain.ir.lowered import Lowered
from ftrain.ir.lowering import MAX_BATCH, lower_training
from ftrain.ir.specs import Conv
from ftrain.models.model import Model
from ftrain.numbers import Format, peak
from ftrain.quant.balancing import channel_offsets, is_due
from ftrain.quant.exponents import History, slack_bits
from ftrain.quant.optimisers import Gradient
from ftrain.quant.updates import Update

_INFERENCE_BATCH = 64
# An input channel that has grown by this factor against the others gets its offset anew.
_CHANNEL_GROWTH = 16


@dataclasses.dataclass(eq=False)
class _Program:
    lowered: Lowered
    offsets: dict[str, list[int]]
    data: DataController
    # By the input's exponent, which all other ranges follow.
    histories: dict[int, History] = dataclasses.field(default_factory=lambda: defaultdict(History))


class Started(NamedTuple):
    """A forward pass, with all that its backward pass needs."""

    program: _Program
    done: Pass


class Passes:
    """Samples are float32, by channel, row and column. `example` shows what is usual."""

    def __init__(
        self, model: Model, words: Format | None, device: Device, example: np.ndarray
    ) -> None:
        self._words, self._device, self._example = words, device, example[:_INFERENCE_BATCH]
        self._capacity, self._inference_batch = min(len(example), MAX_BATCH), len(self._example)
        self.weights = FollowedWeights(model)
        self.model = dataclasses.replace(model, weights=self.weights.values)
        self._programs: dict[bool, _Program] = {}  # by whether the input gets a gradient
        self._offsets: dict[str, list[int]] = {}
        self._balanced: tuple[int, float] | None = None  # the weights' era, and the input's spread
        self._steps = 0
        self.drops = any(isinstance(n.op, ops.Dropout) and n.op.p for n in model.graph.layers)
        self._update: Update | None = None

    @property
    def treats_samples_apart(self) -> bool:
        """Whether the model has no dropout and no batch statistics."""
        trained = self.model.graph.trainable
        return not (self.drops or any(name.endswith(ops.STATISTICS) for name in trained))

    def follow(self, weights: Mapping[str, np.ndarray]) -> None:
        """Take in the weights as they are now."""
        self._update = self._update or self._modules().backend.host_update()
        self.weights.follow(weights, self._update)

    def infer(self, x: np.ndarray) -> np.ndarray:
        """The outputs, a row for each sample, which depend on no other sample."""
        self._inference_batch = max(self._inference_batch, min(len(x), _INFERENCE_BATCH))
        key = (self, self.weights.generation, self._inference_batch)
        outputs = np.empty((len(x), self.model.graph.output_count), np.float32)
        for samples, values in self._device.holding(key, self._inference).batches(x):
            outputs[samples] = values
        return outputs

    def forward(self, x: np.ndarray, seed: int, input_gradient: bool) -> tuple[np.ndarray, Started]:
        """The outputs, as training computes them. Dropout's masks follow from `seed`."""
        program = self._program(x, input_gradient)
        runtime = self._runtime(program)
        batch = Minibatch.of(program.data.values(x), self._words)
        batch, history = (
            dataclasses.replace(batch, draw=(seed, 0)),
            program.histories[batch.exponent],
        )
        done = runtime.forward(batch, history)
        if history.ranges and self._wastes_bits(done, done.ranges):
            history.ranges.clear()
            done = runtime.forward(batch, history)
        history.record(done.ranges)
        outputs = runtime.outputs(done, np.float32)
        return outputs, Started(program, done)

    def update_running_statistics(self, started: Started, step: int) -> None:
        """Take in those of the forward pass that has just run, as batch number `step`."""
        self._runtime(started.program).parameters.update_running_statistics(step)

    def backward(self, started: Started, dy: np.ndarray) -> dict[str, np.ndarray]:
        """The gradients of the trained parameters, and under `INPUT` that of the input, if wanted.

        If `dy` is not finite they are NaN, which is what a loss scaler looks for.
        """
        program, forward = started
        runtime, history = self._runtime(program), program.histories[forward.batch.exponent]
        is_finite = math.isfinite(peak(dy))
        dy = dy if is_finite else np.zeros_like(dy)
        done = runtime.backward(forward, dy, history)
        if self._wastes_bits(done, done.ranges.keys() - forward.ranges.keys()):
            done = runtime.backward(forward, dy, History())
            history.ranges.clear()
            history.record(forward.ranges)
        history.record({n: r for n, r in done.ranges.items() if n not in forward.ranges})
        gradients = {n: _in_float(g, is_finite) for n, g in runtime.gradients(done).items()}
        if program.lowered.input_gradient:
            gradients[INPUT] = _in_float(self._input_gradient(runtime, done, dy), is_finite)
            gradients[INPUT] *= program.data.scale.astype(np.float32)[:, None, None]
        return gradients

    def _input_gradient(self, runtime: RuntimeController, done: Pass, dy: np.ndarray) -> Gradient:
        """An input far below the first layer's bias costs that layer's weights their bits.

        Such an input hardly moves the outputs, so a second pass lets it lose those bits instead.
        """
        words, batch, lost = self._words, done.batch, 0
        for spec in runtime.lowered.program.readers[INPUT]:
            if words and isinstance(spec, Conv) and spec.bias:
                name, holder = spec.weight.name, runtime.parameters.holder(spec.weight)
                lost = max(
                    lost, done.scaling.exponents[name] - holder.exponent(name, None, 0, words)
                )
        if words and lost >= slack_bits(words):
            coarse = words.quantise(batch.words.astype(np.float32), lost)
            batch = dataclasses.replace(batch, words=coarse, exponent=batch.exponent + lost)
            done = runtime.backward(runtime.forward(batch, History()), dy, History())
        return runtime.input_gradient(done)

    def _wastes_bits(self, done: Pass, names: Iterable[str]) -> bool:
        """Whether a tensor has shrunk so far that its earlier ranges leave it too few bits."""
        if not self._words:
            return False
        scaling, slack = done.scaling, slack_bits(self._words)
        least = self._words.bits - 1 - slack
        return any(
            done.ranges[name] - scaling.exponents[name] < least and scaling.arguments[name].shift
            if name in scaling.arguments
            else scaling.ranges.get(name, -math.inf) - done.ranges[name] > slack
            for name in names
        )

    def _modules(self) -> ModuleController:
        return self._device.modules(lambda: self._lower(True, ()).program)

    def _inference(self) -> Inference | PerSample:
        if not self._words:
            return Inference(self._modules(), self.model, None, self._inference_batch)
        return PerSample(
            self._modules(), self.model, self._words, self._inference_batch, self._example
        )

    def _lower(self, input_gradient: bool, offsets: Collection[str]) -> Lowered:
        graph = self.model.graph
        trains = any(not name.endswith(ops.STATISTICS) for name in graph.trainable)
        return lower_training(
            graph,
            self._words,
            self._capacity,
            offsets=offsets,
            host_loss=True,
            input_gradient=input_gradient or not trains,
        )

    def _program(self, x: np.ndarray, input_gradient: bool) -> _Program:
        """One that holds these samples, at offsets that suit them and the weights."""
        if len(x) > self._capacity:
            self._capacity = max(len(x), min(self._capacity * 3 // 2, MAX_BATCH))
            self._programs.clear()
        self._balance(x)
        if input_gradient not in self._programs:
            lowered = self._lower(input_gradient, self._offsets)
            self._programs[input_gradient] = _Program(lowered, self._offsets, self._data)
        return self._programs[input_gradient]

    def _balance(self, x: np.ndarray) -> None:
        """Choose the channels' offsets when training would, and after a sudden change."""
        self._steps += 1
        era, spread = self._balanced or (None, 0)
        if era == self.weights.era and not is_due(self._steps - 1):
            if self._spread(x) < spread * _CHANNEL_GROWTH:
                return
        model, sizes = self.model, input_range.usual_sizes(self.model, x)
        offsets = channel_offsets(model.graph, model.weights, partial(self._lower, False), sizes)
        if offsets != self._offsets or era != self.weights.era:
            self._offsets = offsets
            self._data = DataController(model, self._words, 0, offsets.get(INPUT, (0,)))
            self._programs.clear()
        self._balanced = self.weights.era, self._spread(x)

    def _spread(self, x: np.ndarray) -> float:
        """How far the largest input channel lies above a middling one, or any with an offset."""
        if x.shape[1] == 1:
            return 1
        extremes = np.stack([x.min(axis=0), x.max(axis=0)])
        peaks = np.abs(self._data.values(extremes)).max(axis=(0, 2, 3))
        if not len(live := np.sort(peaks[peaks > 0])):
            return 1
        moved = peaks[(peaks > 0) & (np.array(self._offsets.get(INPUT, 0)) != 0)]
        return float(live[-1] / moved.min(initial=live[(len(live) - 1) // 2]))

    def _runtime(self, program: _Program) -> RuntimeController:
        return self._device.holding(
            program,
            lambda: RuntimeController(
                self._modules(), program.lowered, self.weights, offsets=program.offsets
            ),
        )


def _in_float(gradient: Gradient, is_finite: bool) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        factor = np.float32(gradient.factor if is_finite else np.nan)
        return np.multiply(gradient.sums, factor, dtype=np.float32, casting="unsafe", order="C")
