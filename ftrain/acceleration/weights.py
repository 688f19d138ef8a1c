"""Master weights that follow someone else's optimiser."""

from collections.abc import Mapping

import numpy as np

from ftrain.errors import DivergedError, FtrainError
from ftrain.ir import ops
from ftrain.models.model import Model
from ftrain.quant.master_weights import MasterWeights
from ftrain.quant.updates import Parameter, Update

_GLANCE = 64  # values that are compared first
_LEAP_BITS = 2


class FollowedWeights(MasterWeights):
    """Changes are found by value, as PyTorch keeps no count of those made through `.data`.

    `generation` counts the changes that alter a training pass. `era` counts the sudden ones, such
    as the loading of a checkpoint, after which what was derived from the weights no longer holds.
    """

    def __init__(self, model: Model) -> None:
        super().__init__(model.weights)
        self._running = {n for n in model.graph.trainable if n.endswith(ops.STATISTICS)}
        self.generation = self.era = 0

    def follow(self, weights: Mapping[str, np.ndarray], update: Update) -> None:
        """Copy in those of these flat arrays that differ, and round them in the same pass."""
        names = [name for name, new in weights.items() if _differ(new, self.values[name].ravel())]
        if not names:
            return
        self.generation += not self._running.issuperset(names)
        parameters = [
            Parameter(
                self.values[n], weights[n], self.words[n], (), (1, 0, 0, float(self.rounders[n]))
            )
            for n in names
        ]
        leapt, broken = False, []
        for name, peak in zip(names, update(_copy_and_round, parameters), strict=True):
            if name in self._running:
                continue  # no training pass reads them
            before = self.ranges[name]
            try:
                self.changed(name, peak)
            except DivergedError:
                self.values[name].fill(np.nan)  # so that it differs again, whatever comes next
                broken.append(f"{name} has reached {peak:.3g}")
            if name.endswith(ops.STATISTICS):
                leapt = True
            elif name.endswith(".weight"):
                leapt |= abs((self.ranges[name] or 0) - (before or 0)) >= _LEAP_BITS
        self.era += leapt
        if broken:
            raise FtrainError(f"training diverged: {broken[0]}; try a lower learning rate")


def _differ(new: np.ndarray, old: np.ndarray) -> bool:
    some = slice(None, None, new.size // _GLANCE + 1)
    return bool((new[some] != old[some]).any() or (new != old).any())


def _copy_and_round(
    weight: np.ndarray, change: np.ndarray, spare: np.ndarray, *numbers: np.ndarray
) -> None:
    one, _, _, rounder = numbers
    np.multiply(change, one, out=weight)
    np.add(weight, rounder, out=spare)
