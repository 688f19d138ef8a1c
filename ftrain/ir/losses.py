"""The host's side of each loss: targets going in, and figures from the outputs that come back.

The device computes the gradient of the plain losses; see `ftrain.ir.lowering`. The host computes
that of `HostCrossEntropy`.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal

import numpy as np

from ftrain.utilities.ahead import THREADS, map_ahead

IGNORED = -1  # the label of a position that counts in no loss and no score

# The host's loss works on about this many outputs at a time, which stay in the CPU's cache.
_CACHED_VALUES = 1 << 16


class Loss(ABC):
    """`outputs` and `targets` are float64, a row for each sample."""

    on_host: ClassVar[Literal[False]] = False

    def targets(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        """Float labels as they are; classes one-hot, or as 0 and 1 for a single output."""
        if labels.dtype.kind == "f" or outputs == 1:
            return labels.reshape(len(labels), outputs).astype(np.float64)
        return (labels[:, None] == np.arange(outputs)).astype(np.float64)

    @abstractmethod
    def values(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each sample's loss."""

    def mean(self, outputs: np.ndarray, targets: np.ndarray) -> float:
        """The loss of a minibatch."""
        return float(self.values(outputs, targets).sum() / len(outputs))

    @abstractmethod
    def gradient_factor(self, outputs: int) -> float:
        """The device returns prediction minus target; times this, it is the loss's gradient."""

    @abstractmethod
    def each(self, outputs: np.ndarray) -> np.ndarray:
        """What each output says of its target: a probability, unless the loss is squared error."""

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        """A score for each class. One output stands for two classes."""
        scores = self.each(outputs)
        return np.hstack([1 - scores, scores]) if scores.shape[1] == 1 else scores


class SoftmaxCrossEntropy(Loss):
    def values(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        lowered = outputs - outputs.max(axis=1, keepdims=True)
        return np.log(np.exp(lowered).sum(axis=1)) - (lowered * targets).sum(axis=1)

    def gradient_factor(self, outputs: int) -> float:
        return 1.0

    def each(self, outputs: np.ndarray) -> np.ndarray:
        powers = np.exp(outputs - outputs.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)

    scores = each


class SigmoidCrossEntropy(Loss):
    def values(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return (np.logaddexp(0, outputs) - outputs * targets).mean(axis=1)

    def gradient_factor(self, outputs: int) -> float:
        return 1 / outputs

    def each(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -outputs))


class SquaredError(Loss):
    def values(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.square(outputs - targets).mean(axis=1)

    def gradient_factor(self, outputs: int) -> float:
        return 2 / outputs

    def each(self, outputs: np.ndarray) -> np.ndarray:
        return outputs


LOSSES: dict[str, Loss] = {
    "softmax": SoftmaxCrossEntropy(),
    "sigmoid": SigmoidCrossEntropy(),
    "squared": SquaredError(),
}


class HostCrossEntropy:
    """PyTorch's `cross_entropy`, with its class weights, label smoothing and ignored labels.

    A row of outputs holds `channels` planes, and the labels a class for each position in a plane.
    One channel stands for two classes, whose logits are zero and that channel.
    """

    on_host: ClassVar[Literal[True]] = True

    def __init__(
        self, channels: int, smoothing: float = 0.0, weights: Sequence[float] | None = None
    ) -> None:
        self._channels = channels
        classes = max(channels, 2)
        by_class = np.array([1] * classes if weights is None else weights, np.float32)
        self._weights = np.append(by_class, np.float32(0))  # IGNORED indexes the last
        # A position's target is `_kept` of its own class's weight, and `_spread` for every class.
        self._kept = np.float32(1 - smoothing)
        self._spread = by_class[:, None] * np.float32(smoothing / classes) if smoothing else None

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        """A new float32 array, by sample, class and position."""
        logits = outputs.reshape(len(outputs), self._channels, -1).astype(np.float32, order="C")
        return np.hstack([np.zeros_like(logits), logits]) if self._channels == 1 else logits

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        """Probabilities, by sample, class and position."""
        powers = np.exp(_lowered(self.logits(outputs)))
        return powers / powers.sum(axis=1, keepdims=True)

    def total(self, outputs: np.ndarray, labels: np.ndarray) -> float:
        """The loss, summed over samples and positions."""
        return sum(self._part(outputs[part], labels[part])[0] for part in _cached_parts(outputs))

    def mean_and_gradient(
        self, outputs: np.ndarray, labels: np.ndarray
    ) -> tuple[float, np.ndarray]:
        """The loss of a minibatch, and its gradient in float32. Both are zero if nothing counts."""
        weight = float(self._weights[labels].sum(dtype=np.float64))
        factor, gradient = 1 / weight if weight else 0.0, np.empty(outputs.shape, np.float32)

        def fill(part: slice) -> float:
            value, by_class = self._part(outputs[part], labels[part], factor)
            gradient[part] = by_class[:, -self._channels :].reshape(-1, *outputs.shape[1:])
            return value

        parts = _cached_parts(outputs)
        is_long = len(parts) > 2 * THREADS
        values = map_ahead(fill, parts, len(parts), THREADS) if is_long else map(fill, parts)
        return sum(values) * factor, gradient

    def _part(
        self, outputs: np.ndarray, labels: np.ndarray, factor: float = 0.0
    ) -> tuple[float, np.ndarray]:
        """The summed loss of a few samples, and `factor` times its gradient."""
        logits, labels = _lowered(self.logits(outputs)), labels.reshape(len(labels), 1, -1)
        samples, classes, positions = logits.shape
        starts = np.arange(samples)[:, None, None] * (classes * positions) + np.arange(positions)
        own = starts + np.maximum(labels, 0).astype(np.intp) * positions  # each label's logit
        mass = own_share = self._weights[labels] * self._kept
        expected = logits.take(own) * own_share
        if self._spread is not None:
            spread = self._spread * (labels != IGNORED)
            mass = mass + spread.sum(axis=1, keepdims=True)
            expected += (logits * spread).sum(axis=1, keepdims=True)
        powers = np.exp(logits, out=logits)
        sums = powers.sum(axis=1, keepdims=True)
        total = float((mass * np.log(sums) - expected).sum(dtype=np.float64))
        if factor:
            powers *= mass * np.float32(factor) / sums
            powers.reshape(-1)[own] -= own_share * np.float32(factor)
            if self._spread is not None:
                powers -= spread * np.float32(factor)
            return total, powers
        return total, np.zeros_like(powers)


def balanced_weights(labels: np.ndarray, classes: int) -> tuple[float, ...]:
    """Weights that give each class the same share of the loss. An absent class gets 1."""
    counts = np.bincount(labels[labels != IGNORED], minlength=classes)
    even = counts.sum() / max(int(np.count_nonzero(counts)), 1)
    return tuple(np.divide(even, counts, out=np.ones(classes), where=counts > 0).tolist())


def _lowered(logits: np.ndarray) -> np.ndarray:
    logits -= logits.max(axis=1, keepdims=True)
    return logits


def _cached_parts(outputs: np.ndarray) -> list[slice]:
    step = max(_CACHED_VALUES // outputs[0].size, 1)
    return [slice(start, start + step) for start in range(0, len(outputs), step)]
