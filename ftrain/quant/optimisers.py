"""The optimisers, which update the weights on the CPU by PyTorch's definitions.

Each line is one elementwise float32 operation, so no machine can fuse or reorder it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.numbers import NEGLIGIBLE_EXPONENT
from ftrain.options import Recipe
from ftrain.quant.master_weights import MasterWeights
from ftrain.quant.updates import Coefficients, Parameter, Update, in_numpy, sum_of_squares

f32 = np.float32
Values = np.ndarray

WEIGHTED = ops.Dense | ops.Conv | ops.ConvTranspose | ops.Recurrent

_CLIP_EPSILON = 1e-6  # PyTorch's


class Gradient(NamedTuple):
    """Exact integer sums, or float32 values, and the factor that makes them the mean gradient."""

    sums: np.ndarray
    factor: float


class Optimiser(ABC):
    """Updates `weights` by a completed recipe. `head` names the parameters that take `head_lr`."""

    slots: ClassVar[tuple[str, ...]]

    def __init__(self, weights: MasterWeights, recipe: Recipe, head: Collection[str] = ()) -> None:
        self.weights = weights
        self.momentum = recipe.momentum or 0.0
        self._clip = recipe.clip
        self._decays = {
            name: recipe.weight_decay
            for name, value in weights.values.items()
            if recipe.weight_decay and (recipe.weight_decay_on != "weights" or value.ndim > 1)
        }
        self._rate_shares: dict[str, float] = {}
        if recipe.head_lr is not None and recipe.lr:
            self._rate_shares = dict.fromkeys(head, recipe.head_lr / recipe.lr)
        self.state = {
            f"{name}.{slot}": np.zeros(value.size, f32)
            for name, value in weights.values.items()
            if name.rpartition(".")[2] not in ops.STATISTICS
            for slot in self.slots
        }

    def update(
        self, gradients: Mapping[str, Gradient], rate: float, step: int, apply: Update = in_numpy
    ) -> None:
        """Take step number `step`, counted from 1."""

        def rule(weight: Values, change: Values, spare: Values, *rest: Values) -> None:
            factor, own_rate, decay, rounder, *state = rest
            change *= factor
            if self._decays:
                self._decay(weight, change, spare, decay)
            self._descend(change, spare, state, own_rate, step)
            weight -= change
            np.add(weight, rounder, out=spare)

        weights, parameters = self.weights, []
        kept = min(self._clip / (norm(gradients) + _CLIP_EPSILON), 1) if self._clip else 1
        for name, (sums, factor) in gradients.items():
            numbers = self._numbers(name, rate, step)
            parameters.append(
                Parameter(
                    weights.values[name],
                    np.ascontiguousarray(sums),
                    weights.words[name],
                    [self.state[f"{name}.{slot}"] for slot in self.slots],
                    (factor * kept, *numbers, float(weights.rounders[name])),
                )
            )
        for name, peak in zip(gradients, apply(rule, parameters), strict=True):
            weights.changed(name, peak)

    def coefficients(self, name: str, factor: float, rate: float, step: int) -> Coefficients:
        """With these, the update engine does to that parameter what `update` would, unclipped."""
        numbers = self._numbers(name, rate, step)
        common = Coefficients(factor, *numbers, self.momentum, penalises=bool(self._decays))
        return self._coefficients(common, step)

    def _coefficients(self, common: Coefficients, step: int) -> Coefficients:
        return common

    def _numbers(self, name: str, rate: float, step: int) -> tuple[float, float]:
        own_rate = rate * self._rate_shares.get(name, 1)
        return self._rate_and_decay(own_rate, self._decays.get(name, 0), step)

    def _rate_and_decay(self, rate: float, decay: float, step: int) -> tuple[float, float]:
        """What `_descend` and `_decay` multiply by."""
        return rate, decay

    def _decay(self, weight: Values, change: Values, spare: Values, decay: Values) -> None:
        change += np.multiply(weight, decay, out=spare)

    @abstractmethod
    def _descend(
        self, change: Values, spare: Values, state: list[Values], rate: Values, step: int
    ) -> None:
        """Turn the gradient in `change` into what the weights lose."""


class Sgd(Optimiser):
    """Stochastic gradient descent with momentum."""

    slots = ("velocity",)

    def _descend(
        self, change: Values, spare: Values, state: list[Values], rate: Values, step: int
    ) -> None:
        (velocity,) = state
        velocity *= f32(self.momentum)
        velocity += change
        np.multiply(velocity, rate, out=change)


class Adam(Optimiser):
    """Adam, whose first beta is `momentum`."""

    slots = ("mean", "square")
    SECOND_BETA = 0.999
    EPSILON = 1e-8

    def _rate_and_decay(self, rate: float, decay: float, step: int) -> tuple[float, float]:
        return rate / (1 - self.momentum**step), decay

    def _coefficients(self, common: Coefficients, step: int) -> Coefficients:
        return common._replace(
            gain=1 - self.momentum,
            second_momentum=self.SECOND_BETA,
            second_gain=1 - self.SECOND_BETA,
            correction=self._correction(step),
            epsilon=self.EPSILON,
            adapts=True,
        )

    def _correction(self, step: int) -> float:
        return math.sqrt(1 - self.SECOND_BETA**step)

    def _descend(
        self, change: Values, spare: Values, state: list[Values], rate: Values, step: int
    ) -> None:
        mean, square = state
        mean *= f32(self.momentum)
        mean += np.multiply(change, f32(1 - self.momentum), out=spare)
        square *= f32(self.SECOND_BETA)
        change *= change
        change *= f32(1 - self.SECOND_BETA)
        square += change
        np.sqrt(square, out=spare)
        spare /= f32(self._correction(step))
        spare += f32(self.EPSILON)
        np.divide(mean, spare, out=change)
        change *= rate


class AdamW(Adam):
    """Adam whose decay shrinks the weights directly, and not through the gradient."""

    _NEGLIGIBLE = f32(2.0**NEGLIGIBLE_EXPONENT)

    def _rate_and_decay(self, rate: float, decay: float, step: int) -> tuple[float, float]:
        return super()._rate_and_decay(rate, 1 - rate * decay, step)

    def _decay(self, weight: Values, change: Values, spare: Values, decay: Values) -> None:
        weight *= decay

    def _descend(
        self, change: Values, spare: Values, state: list[Values], rate: Values, step: int
    ) -> None:
        super()._descend(change, spare, state, rate, step)
        # A dead unit's averages would sink to denormal numbers, on which many CPUs are slow.
        for average in state:
            np.absolute(average, out=spare)
            average *= np.greater_equal(spare, self._NEGLIGIBLE, out=spare)

    def _coefficients(self, common: Coefficients, step: int) -> Coefficients:
        adam = super()._coefficients(common, step)
        return adam._replace(penalises=False, shrinks=adam.penalises, flushes=True)


OPTIMISERS: dict[str, type[Optimiser]] = {"sgd": Sgd, "adam": Adam, "adamw": AdamW}


def optimiser_for(recipe: Recipe, weights: MasterWeights, graph: Graph) -> Optimiser:
    assert recipe.optimizer
    return OPTIMISERS[recipe.optimizer](weights, recipe, head_parameters(graph))


def head_parameters(graph: Graph) -> list[str]:
    """The parameters of the last layer that multiplies by a matrix or by filters."""
    last = [layer.name for layer in graph.layers if isinstance(layer.op, WEIGHTED)][-1:]
    return [name for name in graph.parameters if name.rpartition(".")[0] in last]


def norm(gradients: Mapping[str, Gradient]) -> float:
    """The Euclidean norm of all the gradients together."""
    return math.sqrt(math.fsum(sum_of_squares(sums) * f * f for sums, f in gradients.values()))
