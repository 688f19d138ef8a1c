"""The CPU update, by PyTorch's definitions: one copy for every backend.

Each line is one elementwise float32 operation, so no machine can fuse or reorder it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from ftrain.options import Recipe
from ftrain.updates import Parameter, Update, in_numpy
from ftrain.weights import MasterWeights

f32 = np.float32
Values = np.ndarray


class Gradient(NamedTuple):
    """The device's exact sums, and the one factor that makes them the mean gradient."""

    sums: np.ndarray
    factor: float


class Optimiser(ABC):
    slots: ClassVar[tuple[str, ...]]

    def __init__(self, weights: MasterWeights, momentum: float, weight_decay: float) -> None:
        self.weights = weights
        self.momentum = momentum
        self.weight_decay = weight_decay
        self.state = {
            f"{name}.{slot}": np.zeros(value.size, f32)
            for name, value in weights.values.items()
            for slot in self.slots
        }

    def update(
        self, gradients: Mapping[str, Gradient], rate: float, step: int, apply: Update = in_numpy
    ) -> None:
        """Take step number `step`, counted from 1."""

        def rule(weight: Values, change: Values, spare: Values, *rest: Values) -> None:
            factor, rounder, *state = rest
            change *= factor
            if self.weight_decay:
                change += np.multiply(weight, f32(self.weight_decay), out=spare)
            self._descend(change, spare, state, rate, step)
            weight -= change
            np.add(weight, rounder, out=spare)

        weights = self.weights
        parameters = [
            Parameter(
                weights.values[name],
                np.ascontiguousarray(sums),
                weights.words[name],
                [self.state[f"{name}.{slot}"] for slot in self.slots],
                f32(factor),
                weights.rounders[name],
            )
            for name, (sums, factor) in gradients.items()
        ]
        for name, peak in zip(gradients, apply(rule, parameters), strict=True):
            weights.changed(name, peak)

    @abstractmethod
    def _descend(
        self, change: np.ndarray, spare: np.ndarray, state: list[np.ndarray], rate: float, step: int
    ) -> None:
        """Turn the gradient in `change` into what the weights lose."""


class Sgd(Optimiser):
    slots = ("velocity",)

    def _descend(
        self, change: np.ndarray, spare: np.ndarray, state: list[np.ndarray], rate: float, step: int
    ) -> None:
        (velocity,) = state
        velocity *= f32(self.momentum)
        velocity += change
        np.multiply(velocity, f32(rate), out=change)


class Adam(Optimiser):
    """`momentum` is the first beta."""

    slots = ("mean", "square")
    SECOND_BETA = 0.999
    EPSILON = 1e-8

    def _descend(
        self, change: np.ndarray, spare: np.ndarray, state: list[np.ndarray], rate: float, step: int
    ) -> None:
        mean, square = state
        mean *= f32(self.momentum)
        mean += np.multiply(change, f32(1 - self.momentum), out=spare)
        square *= f32(self.SECOND_BETA)
        change *= change
        change *= f32(1 - self.SECOND_BETA)
        square += change
        np.sqrt(square, out=spare)
        spare /= f32(math.sqrt(1 - self.SECOND_BETA**step))
        spare += f32(self.EPSILON)
        np.divide(mean, spare, out=change)
        change *= f32(rate / (1 - self.momentum**step))


OPTIMISERS: dict[str, type[Optimiser]] = {"sgd": Sgd, "adam": Adam}

# The share of the first rate that is left, by the share of the run that is done.
SCHEDULES: dict[str, Callable[[float], float]] = {
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "constant": lambda done: 1.0,
}


def optimiser_for(recipe: Recipe, weights: MasterWeights) -> Optimiser:
    return OPTIMISERS[recipe.optimizer](weights, recipe.momentum, recipe.weight_decay)


def learning_rate(recipe: Recipe, step: int, steps: int) -> float:
    """The rate of step number `step`, counted from 0, in a run of `steps`."""
    assert recipe.lr is not None
    return recipe.lr * SCHEDULES[recipe.schedule](step / steps)
