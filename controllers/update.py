"""The update on the device: when it is possible, and the weights that live there meanwhile."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from ftrain.backends.base import Residents
from ftrain.errors import FtrainError
from ftrain.ir.lowered import Lowered
from ftrain.numbers import integer_words
from ftrain.options import Hardware, Recipe
from ftrain.quant.optimisers import Gradient, Optimiser
from ftrain.quant.parameters import DeviceParameters
from ftrain.utilities import interrupts

ALL_DERIVED = "the host must derive the words of every weight that this model trains"


def may_use_engine(recipe: Recipe, hardware: Hardware, is_shared: bool = False) -> bool:
    """Whether the options leave the update to the device. `recipe` is a completed one.

    Raises FtrainError if they ask for that, and for something that only the host's update does.
    """
    obstacles = {
        "--clip needs all gradients before it updates any; give --clip 0": recipe.clip,
        "--prune chooses among the weights at every step": recipe.prune,
        "the gradients of several devices are added on the host": hardware.devices > 1 or is_shared,
        "--strategy per-module reconfigures under the engine": hardware.strategy == "per-module",
        "the core has no --bits float": recipe.bits == "float",
    }
    obstacle = next((text for text, holds in obstacles.items() if holds), None)
    if obstacle and hardware.update == "device":
        raise FtrainError(f"--update device is not possible here: {obstacle}")
    return not obstacle and hardware.update != "host"


class ResidentWeights:
    """The device's copies are the true ones. The optimiser's are as `collect` last left them."""

    def __init__(
        self,
        device: Residents,
        optimiser: Optimiser,
        parameters: DeviceParameters,
        lowered: Lowered,
    ) -> None:
        self._device, self._optimiser, self._master = device, optimiser, optimiser.weights
        self._stale_weights = self._stale_state = False
        words = integer_words(lowered.program.words)
        for name in device.names:
            device.put(name, self._values(name))
            device.round(name, self._master.exponent(name, None, 0, words))
            parameters.resident[name] = partial(device.round, name)

    def update(
        self, gradients: Mapping[str, Gradient], rate: float, step: int
    ) -> dict[str, Gradient]:
        """Have the device take step number `step`. Returns the gradients that are the host's."""
        own, optimiser = self._device.names, self._optimiser
        self._device.update(
            {n: optimiser.coefficients(n, gradients[n].factor, rate, step) for n in own}
        )
        self._stale_weights = self._stale_state = True
        return {name: gradient for name, gradient in gradients.items() if name not in own}

    @property
    def is_ahead(self) -> bool:
        return self._stale_state

    def take_peaks(self) -> bool:
        """Wait for the last update's peaks. Returns whether a weight's range has changed."""
        master, moved = self._master, False
        for name, peak in self._device.peaks().items():
            before = master.ranges[name]
            master.changed(name, peak)
            moved |= master.ranges[name] != before
        return moved

    def collect(self, with_state: bool = True) -> None:
        """Bring the host's copies up to date: all of them, or none if the device fails."""
        if self._stale_state if with_state else self._stale_weights:
            fetched = self._device.fetch(with_state)
            self.take_peaks()
            with interrupts.held():
                for name, values in fetched.items():
                    for own, new in zip(self._values(name), values, strict=False):
                        own.reshape(-1)[:] = new
                    self._master.rewritten(name)
                self._stale_weights, self._stale_state = False, not with_state

    def _values(self, name: str) -> list[np.ndarray]:
        slots = (self._optimiser.state[f"{name}.{slot}"] for slot in self._optimiser.slots)
        return [self._master.values[name], *slots]
