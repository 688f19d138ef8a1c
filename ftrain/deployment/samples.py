"""The samples that fix a model's exponents, and those that its test bench tries."""

import dataclasses
import logging
import math
import os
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
from ftrain.isa.netlist import LANE_BITS
from ftrain.loading import model_sources, pairing, samples
from ftrain.models.model import Model
from ftrain.numbers import Format, ceil_div
from ftrain.options import Recipe
from ftrain.utilities import seeds

log = logging.getLogger(__name__)

_CALIBRATION_SAMPLES = 4096
_BENCH_SAMPLES, _BENCH_WORDS = 1024, 1 << 16
_RANDOM_SAMPLES = 96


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


def calibrate(model: Model, words: Format, x: lazy.Samples | None, seed: int) -> None:
    """Give exponents to a model that has none stored."""
    if _inference(model, words).calibrated:
        return
    if x is not None:
        _inference(model, words).calibrate(lazy.every(x, ceil_div(len(x), _CALIBRATION_SAMPLES)))
        return
    guess = dataclasses.replace(model, preprocess=Preprocess())
    shape = (_CALIBRATION_SAMPLES // 4, *model.graph.input_shape)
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
        data = DataController.stored(model, words)
        parts.insert(0, data.minibatch(some).words.reshape(-1, count))
    inputs = np.concatenate(parts)
    clamped = inputs.clip(-words.limit, words.limit).astype(np.int16)
    clamped = clamped.reshape(-1, *model.graph.input_shape)
    inference, exponent = _inference(model, words), network.exponents[INPUT]
    batches = ordered_batches(len(inputs), CALIBRATION_BATCH)
    outputs = np.concatenate([inference.of_words(Minibatch(clamped[b], exponent)) for b in batches])
    return inputs, np.ldexp(outputs, -network.exponents[network.output]).astype(np.int64)


def _inference(model: Model, words: Format) -> Inference:
    return Inference(ModuleController(RefBackend(), "resident"), model, words, CALIBRATION_BATCH)
