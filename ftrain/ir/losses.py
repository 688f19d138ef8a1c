"""The host's side of each loss: targets going in, and figures from the outputs that come back.

The gradient itself is computed on the device; see `ftrain.lowering`.
"""

from abc import ABC, abstractmethod

import numpy as np


class Loss(ABC):
    """`outputs` and `targets` are float64, a row for each sample."""

    def targets(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        """Float labels as they are; classes one-hot, or as 0 and 1 for a single output."""
        if labels.dtype.kind == "f" or outputs == 1:
            return labels.reshape(len(labels), outputs).astype(np.float64)
        return (labels[:, None] == np.arange(outputs)).astype(np.float64)

    @abstractmethod
    def values(self, outputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Each sample's loss."""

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
