"""Inference alone: its program, the design that has only what it needs, and a sample's latency."""

import dataclasses
from typing import Any, NamedTuple

from ftrain.compiler.image import Image
from ftrain.cost.designs import PER_MODULE, RESIDENT, choose_design
from ftrain.errors import FtrainError
from ftrain.ir.lowered import Lowered
from ftrain.ir.lowering import lower_inference
from ftrain.ir.specs import Array, Program
from ftrain.loading import pairing
from ftrain.models.model import Model
from ftrain.numbers import integer_words, word_format
from ftrain.options import Hardware, Recipe
from ftrain.planning.devices import ModelledDevice


class Forward(NamedTuple):
    """A model's forward pass, and the options that give its design."""

    model: Model
    lowered: Lowered
    hardware: Hardware

    @property
    def program(self) -> Program:
        return self.lowered.program

    @property
    def arrays(self) -> frozenset[str]:
        """The names of the weights and tables, which are sent only once."""
        return frozenset(h.name for h in self.program.given if isinstance(h, Array))


def read_forward(source: Any, data: Any, settings: dict[str, Any]) -> Forward:
    """A run brings its own word width, as it does to `predict`."""
    source, recipe, hardware = pairing.open_source(source, settings)
    return forward(pairing.sized_model(source, data, recipe), recipe, hardware)


def forward(model: Model, recipe: Recipe, hardware: Hardware) -> Forward:
    """The design is the one on which `rtl` predicts, without the units that stay idle there."""
    if hardware.devices > 1:
        raise FtrainError("inference is planned for one device; leave out --devices")
    words = integer_words(word_format(recipe.bits))
    lowered = lower_inference(model.graph, words, recipe.batch_size, model.offsets)
    hardware = dataclasses.replace(hardware, strategy=hardware.strategy or RESIDENT)
    image = Image(lowered.program, choose_design(lowered.program, hardware))
    units = int(image.reduced(range(len(image.jobs))).units)
    parameters = (("units", units), *hardware.parameters)  # the user's own come later, and win
    return Forward(model, lowered, dataclasses.replace(hardware, parameters=parameters))


def latency(device: ModelledDevice, strategy: str | None) -> dict[str, float]:
    """From the start of the core to a lone sample's outputs in memory."""
    count = len(device.image.jobs)
    reloads = strategy == PER_MODULE
    spans = [range(n, n + 1) for n in range(count)] if reloads else [range(count)]
    cycles = sum(cost.cycles for span in spans for cost in device.costs(span, 1, not reloads))
    loading = reloads * count * device.target.reconfiguration_seconds
    return {"latency_cycles": round(cycles), "latency_seconds": device.seconds(cycles) + loading}
