"""Test accuracy of ftrain's default recipe, beside good PyTorch recipes of the same length.

python -m experiments.accuracy_benchmark pytorch resnet8 vgg --data FOLDER
python -m experiments.accuracy_benchmark ftrain resnet8 vgg --data FOLDER
python -m experiments.accuracy_benchmark batches --data FOLDER
python -m experiments.accuracy_benchmark table

The figure of `unet` is the mean IoU, and that of `autoencoder` R². Each run adds a line to the
results file, so the sides can run at different times.
"""

import argparse
import json
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

import ftrain
from experiments import accuracy_data, torch_networks, torch_recipes
from experiments.torch_networks import Recurrent
from experiments.torch_recipes import one_cycle_adamw, one_cycle_sgd
from ftrain.zoo import ZOO


@dataclass(frozen=True)
class Case:
    network: Callable[[], torch.nn.Module]  # unused where there is a zoo name and no recipe
    data: str
    epochs: int
    recipes: dict[str, torch_recipes.Recipe]  # PyTorch's
    zoo_name: str | None = None  # ftrain trains this, in place of the module
    options: dict[str, Any] = field(default_factory=dict)  # for both sides


def _fine_tuning(name: str) -> Case:
    return Case(
        partial(torch_networks.pretrained, name, num_classes=5),
        "five-classes",
        5,
        {
            "SGD 0.03": one_cycle_sgd(0.03),
            "AdamW 0.001": one_cycle_adamw(0.001),
            "AdamW 0.003": one_cycle_adamw(0.003),
        },
        options=torch_networks.IMAGENET,
    )


_FOR_BATCH_NORM = {"SGD 0.1": one_cycle_sgd(0.1)}
_ADAMW = {f"AdamW {rate}": one_cycle_adamw(rate) for rate in (0.01, 0.03)}
CASES = {
    "resnet8": Case(torch_networks.resnet8, "cifar-subset", 4, _FOR_BATCH_NORM),
    "resnet20": Case(torch_networks.resnet20, "cifar-subset", 4, _FOR_BATCH_NORM),
    "vgg": Case(
        torch_networks.vgg, "cifar-subset", 4, {"AdamW 0.001": one_cycle_adamw(0.001)}, "vgg"
    ),
    "mnist-example": Case(
        torch_networks.mnist_example, "mnist", 1, {"Adadelta": torch_recipes.mnist_example}
    ),
    "resnet8-full": Case(
        torch_networks.resnet8, "cifar", 10, _FOR_BATCH_NORM, "resnet8", {"augment": True}
    ),
    "lenet5": Case(torch.nn.Identity, "mnist", 3, {}, "lenet5"),
    "resnet18": _fine_tuning("resnet18.a1_in1k"),
    "mobilenetv2": _fine_tuning("mobilenetv2_100.ra_in1k"),
    "lstm": Case(partial(Recurrent, torch.nn.LSTM), "spoken-digits", 10, _ADAMW, "lstm"),
    "lstm-pruned": Case(torch.nn.Identity, "spoken-digits", 10, {}, "lstm", {"prune": 0.75}),
    "mlp": Case(torch.nn.Identity, "mnist", 10, {}, "mlp"),
    "mlp-pruned": Case(torch.nn.Identity, "mnist", 10, {}, "mlp", {"prune": 0.75}),
    "gru": Case(partial(Recurrent, torch.nn.GRU), "spoken-digits", 10, _ADAMW),
    "ds-cnn": Case(
        torch_networks.ds_cnn, "spoken-digits", 10, {"AdamW 0.01": one_cycle_adamw(0.01)}, "ds-cnn"
    ),
    "unet": Case(
        torch_networks.UNet, "camvid", 15, _ADAMW, "unet", {"batch_size": 16, "ignore_class": 11}
    ),
}

BATCH_SIZES = {1: 2, 4: 2, 64: 4, 1024: 20}  # with the epochs of each


def run_pytorch(arguments: argparse.Namespace) -> None:
    for name in arguments.names or CASES:
        case = CASES[name]
        data = accuracy_data.load(case.data, arguments.data, arguments.cache)
        for seed in arguments.seeds:
            for side, recipe in case.recipes.items():
                torch.manual_seed(seed)
                job = (case.network(), recipe, data, case.epochs, seed)
                run = partial(torch_recipes.test_score, *job, **case.options)
                _record(arguments.results, name, f"PyTorch, {side}", seed, run)


def run_ftrain(arguments: argparse.Namespace) -> None:
    for name in arguments.names or CASES:
        case = CASES[name]
        data = accuracy_data.load(case.data, arguments.data, arguments.cache)
        for seed in arguments.seeds:
            torch.manual_seed(seed)
            model = case.zoo_name or case.network()
            _train(arguments, name, model, data, seed, epochs=case.epochs, **case.options)


def run_batches(arguments: argparse.Namespace) -> None:
    """Each zoo model on 1,030 digits, so that an epoch of large minibatches ends in a small one."""
    mnist = accuracy_data.load("mnist", arguments.data, arguments.cache)
    digits = accuracy_data.first_of_each_class(mnist, 103, 50)
    images = {name: digits[name] for name in ("x_train", "x_test")}
    middles = {name: x[:, :, 2:-2, 2:-2] for name, x in images.items()}
    ink = {name.replace("x", "y"): (x[:, 0] > 127).astype(int) for name, x in middles.items()}
    for seed in arguments.seeds:
        for model in arguments.names or ZOO:
            data = {"unet": middles | ink, "autoencoder": images}.get(model, digits)
            for size in arguments.sizes or BATCH_SIZES:
                name, epochs = f"{model} at batch {size}", BATCH_SIZES[size]
                _train(arguments, name, model, data, seed, epochs=epochs, batch_size=size)


def print_table(arguments: argparse.Namespace) -> None:
    """Where a run was repeated, the latest counts."""
    rows: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for result in map(json.loads, arguments.results.read_text().splitlines()):
        rows[result["case"], result["side"]][result["seed"]] = result["accuracy"]
    print("| Case | Trained by | Mean (measured) | Each seed |\n|---|---|---|---|")
    for (case, side), seeds in sorted(rows.items()):
        each = ", ".join(f"{seeds[seed]:.2%}" for seed in sorted(seeds))
        print(f"| {case} | {side} | {statistics.mean(seeds.values()):.2%} | {each} |")


def _train(
    arguments: argparse.Namespace, name: str, model: Any, data: Any, seed: int, **options: Any
) -> None:
    def run() -> float:
        settings = {"seed": seed, "bits": arguments.bits, "progress": False}
        report = ftrain.train(model, data, **settings, **options).report
        return report["test_mean_iou"] or report["test_accuracy"] or report["test_r2"]

    _record(arguments.results, name, f"ftrain, {arguments.bits} bits", seed, run)


def _record(results: Path, case: str, side: str, seed: int, run: Callable[[], float]) -> None:
    started = time.perf_counter()
    result = {"case": case, "side": side, "seed": seed, "accuracy": run()}
    line = json.dumps(result | {"seconds": round(time.perf_counter() - started)})
    print(line, flush=True)
    with results.open("a") as file:
        print(line, file=file)


COMMANDS = {
    "pytorch": run_pytorch,
    "ftrain": run_ftrain,
    "batches": run_batches,
    "table": print_table,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", choices=COMMANDS)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(CASES)}; for batches, of the zoo")
    files = ", ".join(accuracy_data.FILES.values())
    parser.add_argument("--data", type=Path, default=Path(), help=f"the folder with {files}")
    parser.add_argument("--cache", type=Path, default=Path("build/accuracy"), help="decoded data")
    parser.add_argument("--results", type=Path, default=Path("accuracy.jsonl"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--sizes", type=int, nargs="+", choices=BATCH_SIZES, help="for batches")
    parser.add_argument("--bits", type=int, default=12)
    arguments = parser.parse_args()
    COMMANDS[arguments.command](arguments)


if __name__ == "__main__":
    main()
