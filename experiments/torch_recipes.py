"""Good PyTorch recipes and the plain loop that runs them: the accuracy benchmark's peer."""

from collections.abc import Callable

import numpy as np
import torch
from sklearn.metrics import jaccard_score
from torch import nn, optim
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, StepLR

from ftrain.datasets.augment import crop_and_flip
from ftrain.numbers import ceil_div

# From a network, its epochs and the steps in each: a scheduler, which is stepped every minibatch.
Recipe = Callable[[nn.Module, int, int], LRScheduler]


def one_cycle_sgd(rate: float) -> Recipe:
    def recipe(network: nn.Module, epochs: int, steps: int) -> LRScheduler:
        sgd = optim.SGD(network.parameters(), rate, 0.9, weight_decay=5e-4, nesterov=True)
        return OneCycleLR(sgd, rate, epochs * steps)

    return recipe


def one_cycle_adamw(rate: float) -> Recipe:
    def recipe(network: nn.Module, epochs: int, steps: int) -> LRScheduler:
        return OneCycleLR(optim.AdamW(network.parameters(), rate, fused=True), rate, epochs * steps)

    return recipe


def mnist_example(network: nn.Module, epochs: int, steps: int) -> LRScheduler:
    """The recipe of the MNIST classifier in PyTorch's examples."""
    return StepLR(optim.Adadelta(network.parameters(), 1.0), steps, 0.7)


def test_score(
    network: nn.Module,
    recipe: Recipe,
    data: dict[str, np.ndarray],
    epochs: int,
    seed: int,
    augment: bool = False,
    mean: tuple[float, ...] | None = None,
    std: tuple[float, ...] | None = None,
    batch_size: int = 64,
    ignore_class: int = -100,
) -> float:
    """Train, and return the test accuracy; or the mean IoU, if each pixel has a class."""
    x, random = data["x_train"], np.random.RandomState(seed)
    y = torch.from_numpy(data["y_train"]).long()
    prepared = _standardiser(x, mean, std) if x.dtype == np.uint8 else torch.from_numpy

    network.to(memory_format=torch.channels_last).train()
    scheduler = recipe(network, epochs, ceil_div(len(x), batch_size))
    for _ in range(epochs):
        for samples in torch.randperm(len(x)).split(batch_size):
            images = x[samples.numpy()]
            images = crop_and_flip(images, random) if augment else images
            network.zero_grad()
            outputs = network(prepared(images))
            nn.functional.cross_entropy(outputs, y[samples], ignore_index=ignore_class).backward()
            scheduler.optimizer.step()
            scheduler.step()
    network.eval()
    with torch.no_grad():
        parts = np.array_split(data["x_test"], ceil_div(len(data["x_test"]), batch_size))
        predicted = torch.cat([network(prepared(part)).argmax(1) for part in parts]).numpy()
    labels = data["y_test"]
    if labels.ndim == 1:
        return float((predicted == labels).mean())
    counted = labels != ignore_class
    return float(jaccard_score(labels[counted], predicted[counted], average="macro"))


def _standardiser(
    x: np.ndarray, mean: tuple[float, ...] | None, std: tuple[float, ...] | None
) -> Callable[[np.ndarray], torch.Tensor]:
    """For 8-bit images: by the statistics of `x`, unless others are given."""
    centre = torch.tensor(mean or x[:5000].mean((0, 2, 3)) / 255).float()[:, None, None]
    spread = torch.tensor(std or x[:5000].std((0, 2, 3)) / 255).float()[:, None, None]

    def standardised(images: np.ndarray) -> torch.Tensor:
        inputs = (torch.from_numpy(images) / 255 - centre) / spread
        return inputs.contiguous(memory_format=torch.channels_last)

    return standardised
