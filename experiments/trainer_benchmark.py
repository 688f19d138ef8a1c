"""`Trainer.step` against `train`, on the same minibatches: their weights and their rates.

python -m experiments.trainer_benchmark [MODEL...]

The two take turns, and the quickest epoch of each counts. It needs a quiet machine.
"""

import itertools
import sys
import time

import ftrain
from ftrain.controllers.data import shuffled_batches
from ftrain.datasets.dataset import Dataset

BATCH, EPOCHS, TURNS = 64, 4, 3


def by_train(model: str, digits: Dataset) -> tuple[list[float], str]:
    """The seconds of each epoch but the first, and the digest of the weights."""
    ends: list[float] = []
    run = ftrain.train(
        model,
        digits,
        epochs=EPOCHS,
        batch_size=BATCH,
        evaluate=False,
        progress=False,
        callbacks=[lambda _: ends.append(time.perf_counter())],
    )
    return [b - a for a, b in itertools.pairwise(ends)], run.model.weights_sha256


def by_trainer(model: str, digits: Dataset) -> tuple[list[float], str]:
    x, y, ends = digits.train.x, digits.train.y, []
    length = {"epochs": EPOCHS, "steps_per_epoch": len(range(0, len(x), BATCH))}
    with ftrain.Trainer(model, (x, y), batch_size=BATCH, **length) as trainer:
        for epoch in range(EPOCHS):
            for rows in shuffled_batches(len(x), BATCH, 0, epoch):
                trainer.step(x[rows], y[rows])
            ends.append(time.perf_counter())
    return [b - a for a, b in itertools.pairwise(ends)], trainer.run.model.weights_sha256


def main() -> None:
    digits = ftrain.datasets.load("mnist-sample")
    print(
        "| Model | `train`, images/s | `Trainer`, images/s | Ratio | Weights |\n" + "|---" * 5 + "|"
    )
    for model in sys.argv[1:] or ("lenet5", "mlp"):
        turns = [way(model, digits) for _ in range(TURNS) for way in (by_train, by_trainer)]
        whole, by_hand = (
            len(digits.train) / min(min(seconds) for seconds, _ in turns[first::2])
            for first in range(2)
        )
        weights = "identical" if len({digest for _, digest in turns}) == 1 else "DIFFERENT"
        print(f"| `{model}` | {whole:,.0f} | {by_hand:,.0f} | {by_hand / whole:.1%} | {weights} |")


if __name__ == "__main__":
    main()
