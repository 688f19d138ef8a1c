"""Compares a model that brings weights with its float32 self, before it is used at a word width."""

import logging
from functools import partial

import numpy as np

from ftrain.backends.ref import RefBackend
from ftrain.controllers.data import DataController, Minibatch
from ftrain.controllers.module import ModuleController
from ftrain.controllers.runtime import RuntimeController
from ftrain.datasets import lazy
from ftrain.errors import FtrainError
from ftrain.ir.graph import INPUT, owner
from ftrain.ir.lowering import count_macs, lower_inference
from ftrain.ir.specs import Tensor
from ftrain.models.model import Model
from ftrain.numbers import DEFAULT_BITS, MAX_BITS, Format, ceil_div
from ftrain.quant.balancing import channel_offsets
from ftrain.quant.exponents import History
from ftrain.quant.master_weights import MasterWeights
from ftrain.utilities import seeds

log = logging.getLogger(__name__)

# The largest error of the outputs that is let through, as a share of their spread.
TOLERANCE = 0.1
# As many samples as these multiply-accumulates allow, of the first candidates.
_MACS, _MOST_SAMPLES, _CANDIDATES = 10**9, 8, 64
# Real images can give a few times the error that a made-up one does.
_PROBE_TOLERANCE = 0.04


def default_bits(model: Model) -> int:
    """The width for a model that brings weights, where the user names none.

    It follows from the model alone, so that no sample's answer depends on the others.
    """
    shape = model.graph.input_shape
    if min(shape[1:]) < 2 or model.bits == DEFAULT_BITS:
        return DEFAULT_BITS
    # As in a photograph, neighbouring pixels are alike.
    noise = seeds.generator(0, "probe").standard_normal((_affordable(model), *shape))
    walks = noise.cumsum(axis=2).cumsum(axis=3) / np.sqrt(shape[1] * shape[2])
    trial = _Trial(model, _with_spread(model, walks.astype(np.float32)))
    error = trial.errors(Format(DEFAULT_BITS))[0]
    if error > _PROBE_TOLERANCE and trial.errors(Format(MAX_BITS))[0] < error / 2:
        log.info(
            "%s takes words of %d bits: at %d, its outputs would be %s off float32's.",
            *(model.name, MAX_BITS, DEFAULT_BITS, f"{error:.0%}"),
        )
        return MAX_BITS
    return DEFAULT_BITS


def check(model: Model, words: Format | None, x: lazy.Samples) -> None:
    """Refuse a width that cannot hold the model, naming the layer and the width that can."""
    if not (words and len(x)):
        return
    trial = _Trial(model, _usual_samples(model, x))
    error, errors = trial.errors(words)
    if error <= TOLERANCE:
        return
    worst = max(errors.values())
    layer = next(name for name, own in errors.items() if own >= min(worst, error) / 2)
    wider = (Format(bits) for bits in range(words.bits + 1, MAX_BITS + 1))
    enough = next((w.bits for w in wider if trial.errors(w)[0] <= TOLERANCE / 2), None)
    if enough is None and words.bits < MAX_BITS and trial.errors(Format(MAX_BITS))[0] <= TOLERANCE:
        enough = MAX_BITS
    remedy = f"--bits {enough} holds it" if enough else "only --bits float holds it"
    raise FtrainError(
        f"{words.bits} bits cannot hold {model.name}: its outputs are {error:.0%} off float32's, "
        f"relative to their spread, and the error sets in at the layer {layer}; {remedy}"
    )


def _usual_samples(model: Model, x: lazy.Samples) -> np.ndarray:
    """A few of middling size, as they are just before rounding. An odd one would hide the rest."""
    count = _affordable(model)
    candidates = np.asarray(lazy.every(x, ceil_div(len(x), _CANDIDATES)))
    values = DataController(model, None).values(candidates)
    order = np.abs(values).max(axis=(1, 2, 3)).argsort(kind="stable")
    return _with_spread(model, values[order[max((len(order) - count) // 2, 0) :][:count]])


def _affordable(model: Model) -> int:
    macs = count_macs(model.graph)[0].total()
    return min(max(_MACS // max(macs, 1), 1), _MOST_SAMPLES)


def _with_spread(model: Model, values: np.ndarray) -> np.ndarray:
    """A few outputs of one sample have no spread, so samples like it make up the number."""
    if missing := max(ceil_div(_MOST_SAMPLES, model.graph.output_count) - len(values), 0):
        like = values[np.arange(missing) % len(values)]
        factors = seeds.generator(0, "precision").uniform(0.5, 1, like.shape)
        values = np.concatenate([values, (like * factors).astype(np.float32)])
    return values


class _Trial:
    def __init__(self, model: Model, values: np.ndarray) -> None:
        self._model, self._values = model, values
        self._exact, self._outputs = self._run(None)

    def errors(self, words: Format) -> tuple[float, dict[str, float]]:
        """That of the outputs, and that of each layer in order, relative to its values."""
        tensors, outputs = self._run(words)
        exact, difference = self._outputs, outputs - self._outputs
        if self._model.graph.loss == "softmax":
            exact, difference = (v - v.mean(axis=1, keepdims=True) for v in (exact, difference))
        # Outputs that hardly vary are held to a share of their size.
        spread = max(float(exact.std()), _size(exact) / 4)
        by_layer = {
            owner(name): _size(tensors[name] - wanted) / (_size(wanted) or 1)
            for name, wanted in self._exact.items()
            if name in tensors
        }
        return _size(difference) / (spread or 1), by_layer

    def _run(self, words: Format | None) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Each layer's values in their own unit, and the outputs."""
        model, backend = self._model, RefBackend()
        lower = partial(lower_inference, model.graph, words, len(self._values), from_float=True)
        offsets = channel_offsets(model.graph, model.weights, lower)
        lowered = lower(offsets)
        weights = MasterWeights(model.weights)
        runtime = RuntimeController(ModuleController(backend), lowered, weights, offsets=offsets)
        made = [h for spec in lowered.program.specs for h in spec.outputs if isinstance(h, Tensor)]
        units = {t.name: runtime.parameters.units(t)[:, None, None] for t in (lowered.input, *made)}
        batch = Minibatch.of(self._values / units[INPUT], words)
        done = runtime.run_exactly(batch, History(), spare=0)
        compared = {s.name for s in lowered.program.specs if s.observed} - lowered.ceilings.keys()
        compared |= lowered.steep.keys() | {lowered.output.name}
        tensors = {
            t.name: backend.read(t) * (units[t.name] * 2.0 ** done.scaling.exponents[t.name])
            for t in made
            if t.name in compared
        }
        return {n: v.astype(np.float32) for n, v in tensors.items()}, runtime.outputs(done)


def _size(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values, dtype=np.float64).mean()))
