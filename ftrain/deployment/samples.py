"""The samples that fix a model's exponents, and those that its test bench tries."""

import dataclasses
import logging
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from ftrain.backends.ref import RefBackend
from ftrain.controllers.data import DataController, Minibatch, ordered_batches
from ftrain.controllers.module import ModuleController
from ftrain.datasets import lazy
from ftrain.datasets.preprocess import Preprocess
from ftrain.deployment.frozen import Frozen
from ftrain.inference.forward import CALIBRATION_BATCH, Inference
from ftrain.ir.graph import INPUT
from ftrain.ir.lowering import count_macs
from ftrain.isa.netlist import LANE_BITS
from ftrain.loading import model_sources, pairing, samples
from ftrain.models.model import Model
from ftrain.numbers import Format, ceil_div
from ftrain.options import Recipe
from ftrain.utilities import generated, seeds
from ftrain.utilities.files import PathLike

log = logging.getLogger(__name__)

_CALIBRATION_SAMPLES, _CALIBRATION_MACS = 4096, 10**10
_BENCH_SAMPLES, _BENCH_WORDS = 1024, 1 << 16
_RANDOM_SAMPLES = 96


@dataclasses.dataclass
class Job:
    """What either kind of core is made from, and where its files go."""

    model: Model
    words: Format
    recipe: Recipe
    x: lazy.Samples | None
    out: PathLike
    hdl: str
    force: bool
    inputs: tuple[Any, ...]  # as the user named them; no file among them is replaced
    chose_ranges: bool = False

    def path(self, name: str) -> str:
        return str(Path(self.out, name))

    def claim(self, *names: str) -> None:
        generated.claim(self.out, names, self.force, self.inputs)

    def calibrate(self) -> None:
        """Check that the words hold the model, and give it ranges if it has none stored."""
        if self.x is not None:
            pairing.check_width(self.model, self.recipe, self.x)
        if not _inference(self.model, self.words).calibrated:
            _calibrate(self.model, self.words, self.x, self.recipe.seed)
            self.chose_ranges = True


def read_samples(source: Any, data: Any, recipe: Recipe) -> tuple[Model, lazy.Samples | None]:
    """The model with its preprocessing settled, and the samples of a data set or a bare array."""
    if data is None:
        model = pairing.checked(model_sources.load_model(source))
        samples.settle(model, recipe)
        return model, None
    is_path = isinstance(data, str | os.PathLike)
    if isinstance(data, np.ndarray) or (is_path and str(data).endswith(".npy")):
        model, _, x = pairing.read_unlabelled(source, [data], recipe)
        return model, x
    model, dataset = pairing.read_labelled(source, data, recipe)
    return model, lazy.concatenate([dataset.train.x, dataset.test.x])


def _calibrate(model: Model, words: Format, x: lazy.Samples | None, seed: int) -> None:
    affordable = _CALIBRATION_MACS // max(count_macs(model.graph)[0].total(), 1)
    count = min(max(affordable, CALIBRATION_BATCH), _CALIBRATION_SAMPLES)
    if x is not None:
        _inference(model, words).calibrate(lazy.every(x, ceil_div(len(x), count)))
        return
    guess = dataclasses.replace(model, preprocess=Preprocess())
    shape = (count // 4, *model.graph.input_shape)
    data = DataController(guess, None)
    scale, shift = (values[:, None, None] for values in (data.scale, data.shift))
    standardised = seeds.generator(seed, "calibration").standard_normal(shape)
    _inference(guess, words).calibrate((standardised - shift) / np.where(scale, scale, 1))
    model.ranges, model.offsets = guess.ranges, guess.offsets
    log.warning(
        "%s has no stored exponents, so they are set for standardised inputs, and the core "
        "saturates inputs beyond +-%g. Give --data to fit them to your samples.",
        *(model.name, 2.0 ** model.ranges[INPUT]),
    )


def bench_vectors(
    model: Model, network: Frozen, x: lazy.Samples | None, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Input words, and the output words that the reference backend makes of them.

    The user's samples come first, then zeros, random words of every size, and the extremes.
    """
    words, count = network.words, network.input_count
    random, reach = seeds.generator(seed, "bench"), 1 << LANE_BITS - 1
    sizes = random.randint(max(words.bits - 5, 0), words.bits, (_RANDOM_SAMPLES, 1))
    parts = [
        np.zeros((1, count), np.int64),
        random.randint(-(1 << sizes), 1 << sizes, (_RANDOM_SAMPLES, count)),
        random.choice(
            [-reach, -words.limit, words.limit, reach - 1], (_RANDOM_SAMPLES // 3 - 1, count)
        ),
    ]
    if x is not None:
        some = x[:: math.ceil(len(x) / min(_BENCH_SAMPLES, _BENCH_WORDS // count))]
        parts.insert(0, input_words(model, words, some).reshape(-1, count))
    inputs = np.concatenate(parts)
    clamped = inputs.clip(-words.limit, words.limit).astype(np.int16)
    clamped = clamped.reshape(-1, *model.graph.input_shape)
    exponents = network.exponents[INPUT], network.exponents[network.output]
    return inputs, output_words(model, words, clamped, *exponents)


def input_words(model: Model, words: Format, x: lazy.Samples) -> np.ndarray:
    return DataController.stored(model, words).minibatch(np.asarray(x)).words


def output_words(
    model: Model, words: Format, inputs: np.ndarray, input_exponent: int, output_exponent: int
) -> np.ndarray:
    """What the reference backend makes of these input words, a row for each sample."""
    inference, batches = _inference(model, words), ordered_batches(len(inputs), CALIBRATION_BATCH)
    outputs = [inference.of_words(Minibatch(inputs[b], input_exponent)) for b in batches]
    return np.ldexp(np.concatenate(outputs), -output_exponent).astype(np.int64)


def _inference(model: Model, words: Format) -> Inference:
    return Inference(ModuleController(RefBackend(), "resident"), model, words, CALIBRATION_BATCH)
