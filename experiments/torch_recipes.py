"""Good PyTorch recipes and the plain loop that runs them: the accuracy benchmark's peer."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn, optim
from torch.optim.lr_scheduler import LRScheduler, OneCycleLR, StepLR

from ftrain.datasets.augment import crop_and_flip
from ftrain.numbers import ceil_div

BATCH_SIZE = 64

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


def test_accuracy(
    network: nn.Module,
    recipe: Recipe,
    data: dict[str, np.ndarray],
    epochs: int,
    seed: int,
    augment: bool = False,
    mean: tuple[float, ...] | None = None,
    std: tuple[float, ...] | None = None,
) -> float:
    """Train on 8-bit images, standardised by their own statistics unless others are given."""
    x, y, random = data["x_train"], torch.from_numpy(data["y_train"]), np.random.RandomState(seed)
    centre = torch.tensor(mean or x[:5000].mean((0, 2, 3)) / 255).float()[:, None, None]
    spread = torch.tensor(std or x[:5000].std((0, 2, 3)) / 255).float()[:, None, None]

    def outputs(images: np.ndarray) -> torch.Tensor:
        inputs = (torch.from_numpy(images) / 255 - centre) / spread
        return network(inputs.contiguous(memory_format=torch.channels_last))

    network.to(memory_format=torch.channels_last).train()
    scheduler = recipe(network, epochs, ceil_div(len(x), BATCH_SIZE))
    for _ in range(epochs):
        for samples in torch.randperm(len(x)).split(BATCH_SIZE):
            images = x[samples.numpy()]
            images = crop_and_flip(images, random) if augment else images
            network.zero_grad()
            nn.functional.cross_entropy(outputs(images), y[samples]).backward()
            scheduler.optimizer.step()
            scheduler.step()
    network.eval()
    with torch.no_grad():
        parts = np.array_split(data["x_test"], ceil_div(len(data["x_test"]), BATCH_SIZE))
        predicted = torch.cat([outputs(part).argmax(1) for part in parts])
    return float((predicted.numpy() == data["y_test"]).mean())
