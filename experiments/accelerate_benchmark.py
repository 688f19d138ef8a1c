"""PyTorch's MNIST example in its own loop, with and without `ftrain.accelerate`.

python -m experiments.accelerate_benchmark speed           # under a minute, on a quiet machine
python -m experiments.accelerate_benchmark accuracy MNIST_FOLDER --epochs 3 --seeds 0 1
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.nn import functional

import ftrain
from experiments.torch_networks import mnist_example

_BATCH, _TEST_BATCH = 64, 1000
_TURNS, _TURN_SECONDS = 5, 1.0
_SIDES = ("PyTorch", "accelerated")


class Example:
    """The example's network, optimiser and scheduler."""

    def __init__(self, side: str, images: torch.Tensor, seed: int) -> None:
        torch.manual_seed(seed)
        self.network = mnist_example()
        if side == "accelerated":
            self.network = ftrain.accelerate(self.network, example=images[:_BATCH])
        self.optimiser = torch.optim.Adadelta(self.network.parameters(), lr=1.0)
        self.scheduler = torch.optim.lr_scheduler.StepLR(self.optimiser, step_size=1, gamma=0.7)

    def train(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        self.network.train()
        for samples in torch.randperm(len(images)).split(_BATCH):
            self.optimiser.zero_grad()
            functional.nll_loss(self.network(images[samples]), labels[samples]).backward()
            self.optimiser.step()

    @torch.no_grad()
    def accuracy(self, images: torch.Tensor, labels: torch.Tensor) -> float:
        self.network.eval()
        predicted = torch.cat([self.network(part).argmax(1) for part in images.split(_TEST_BATCH)])
        return float((predicted == labels).double().mean())


def _splits(folder: Path | None) -> list[tuple[torch.Tensor, torch.Tensor]]:
    data = ftrain.datasets.load(folder or "mnist-sample")
    return [
        ((torch.tensor(split.x[:]) / 255 - 0.1307) / 0.3081, torch.tensor(split.y))
        for split in (data.train, data.test)
    ]


def _seconds_a_call(work: Callable[[], object]) -> float:
    calls, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < _TURN_SECONDS:
        work()
        calls += 1
    time.sleep(0.05)  # for threads that still spin
    return elapsed / calls


def speed(arguments: argparse.Namespace) -> None:
    """The sides take turns, and each figure is the median of its turns."""
    (images, labels), _ = _splits(arguments.data)
    examples = [Example(side, images, 0) for side in _SIDES]
    steps = 16
    tasks = {
        f"A step of {_BATCH}, with the optimiser's": (Example.train, steps * _BATCH, steps),
        f"A test batch of {_TEST_BATCH:,}": (Example.accuracy, _TEST_BATCH, 1),
    }
    for name, (method, samples, count) in tasks.items():
        sides = [partial(method, side, images[:samples], labels[:samples]) for side in examples]
        turns = [list(map(_seconds_a_call, sides)) for _ in range(1 + _TURNS)][1:]
        plain, ours = (1000 * statistics.median(side) / count for side in zip(*turns, strict=True))
        print(f"{name}: PyTorch {plain:.1f} ms, accelerated {ours:.1f} ms, {plain / ours:.2f}x")


def accuracy(arguments: argparse.Namespace) -> None:
    train, test = _splits(arguments.data)
    for side in arguments.sides:
        for seed in arguments.seeds:
            example = Example(side, train[0], seed)
            for epoch in range(1, arguments.epochs + 1):
                example.train(*train)
                example.scheduler.step()
                print(
                    f"{side}, seed {seed}, epoch {epoch}: {example.accuracy(*test):.2%}", flush=True
                )


def main() -> None:
    modes = {"speed": speed, "accuracy": accuracy}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=modes)
    parser.add_argument("data", nargs="?", type=Path, help="MNIST (default: the shipped sample)")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--sides", nargs="+", choices=_SIDES, default=_SIDES)
    arguments = parser.parse_args()
    modes[arguments.mode](arguments)


if __name__ == "__main__":
    main()
