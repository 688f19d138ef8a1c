"""The speed benchmark's peers for the networks that PyTorch has fast layers of its own for."""

import itertools
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from experiments import torch_networks
from ftrain.controllers.data import shuffled_batches
from ftrain.options import Recipe


def autoencoder() -> nn.Module:
    """The zoo's `autoencoder` for 640 features."""
    network = nn.Sequential()
    for first, last in ((640, 8), (8, 640)):
        for before in (first, 128, 128, 128):
            network.extend([nn.Linear(before, 128), nn.BatchNorm1d(128), nn.ReLU()])
        network.append(nn.Linear(128, last))
    return network


def _steps_first(x: torch.Tensor) -> torch.Tensor:
    return x.mT


# Each module, and what puts ftrain's samples in the shape that it takes.
PEERS: dict[str, tuple[Callable[[], nn.Module], Callable[[torch.Tensor], torch.Tensor]]] = {
    "lstm": (lambda: torch_networks.Recurrent(nn.LSTM), _steps_first),
    "gru": (lambda: torch_networks.Recurrent(nn.GRU), _steps_first),
    "ds-cnn": (torch_networks.ds_cnn, lambda x: x[:, 0]),
    "unet": (torch_networks.UNet, lambda x: x),
    "autoencoder": (autoencoder, lambda x: x),
}


def training_step(name: str, data: dict[str, np.ndarray], recipe: Recipe) -> Callable[[], int]:
    """Channels-last, with the data ready in float32, and the recipe's optimiser, fused."""
    assert recipe.optimizer == "adamw"
    make, arrange = PEERS[name]
    network = make().to(memory_format=torch.channels_last)
    x = arrange(torch.from_numpy(data["x_train"]).float())
    x = (x - x.mean()) / x.std()
    x = x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x.contiguous()
    y = torch.from_numpy(data["y_train"]).long() if "y_train" in data else None
    optimiser = torch.optim.AdamW(network.parameters(), recipe.lr, fused=True)
    epochs = (shuffled_batches(len(x), recipe.batch_size, 0, n) for n in itertools.count())
    batches = map(torch.from_numpy, itertools.chain.from_iterable(epochs))

    def step() -> int:
        samples = next(batches)
        inputs = x[samples]
        optimiser.zero_grad()
        if y is None:
            loss = nn.functional.mse_loss(network(inputs), inputs)
        else:
            loss = nn.functional.cross_entropy(network(inputs), y[samples])
        loss.backward()
        if recipe.clip:
            nn.utils.clip_grad_norm_(network.parameters(), recipe.clip)
        optimiser.step()
        loss.item()
        return len(samples)

    return step
