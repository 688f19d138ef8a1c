"""The emulator beside PyTorch and onnxruntime, and every command's time. It needs a quiet machine.

python -m experiments.speed_benchmark                   # all of it: about 10 minutes
python -m experiments.speed_benchmark training --short  # the zoo's networks at batch 64
python -m experiments.speed_benchmark training --networks lenet5 --batches 64 384 --bits 12

Each side has a process of its own, and they take turns. A rate is the median of its turns.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

from experiments import command_times
from experiments.speed_suite import NETWORKS, SHORT, is_convolutional, random_data
from ftrain.numbers import ceil_div

_TURNS, _TURN_SECONDS, _TRIAL_SECONDS = 3, 0.3, 0.1
_TUNED_ALLOCATOR = dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), str(4 << 30))
_RECIPE = {"epochs": 100_000, "optimizer": "adamw", "lr": 0.001}

Step = Callable[[], int]  # it returns the images that it took
_step: Step


class Case(NamedTuple):
    network: str
    batch_size: int
    bits: int

    def data(self) -> dict:
        samples = self.batch_size * ceil_div(2048, self.batch_size)
        return random_data(self.network, samples)

    def new_run(self) -> tuple:
        from ftrain.training import start

        options = {"batch_size": self.batch_size, "bits": self.bits, **_RECIPE}
        return start.new_run(NETWORKS[self.network](), self.data(), options, None)


def _rate(step: Step, seconds: float) -> float:
    images, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        images += step()
    return images / elapsed


def ftrain_training(case: Case) -> Step:
    from ftrain.backends import open_backend
    from ftrain.controllers.module import ModuleController
    from ftrain.loading.minibatches import minibatches
    from ftrain.options import Hardware
    from ftrain.training.step import Stepper

    run, dataset = case.new_run()
    stepper = Stepper(run, dataset.train.x, ModuleController(open_backend(Hardware())), Hardware())
    batches = minibatches(dataset.train, run.model, run.recipe)

    def step() -> int:
        x, y = next(batches)
        stepper.step(x, y)
        return len(x)

    return step


def torch_training(case: Case) -> Step:
    """On one thread or on all, whichever is faster."""
    import torch

    from experiments import speed_peers
    from tests.helpers.torch_training import TorchTraining

    if case.network in speed_peers.PEERS:
        step = speed_peers.training_step(case.network, case.data(), case.new_run()[0].recipe)
    else:
        graph = NETWORKS[case.network]()
        step = TorchTraining(graph, case.data(), batch_size=case.batch_size, **_RECIPE).step

    def trial(threads: int) -> float:
        torch.set_num_threads(threads)
        step()
        return _rate(step, _TRIAL_SECONDS)

    cores = len(os.sched_getaffinity(0))
    torch.set_num_threads(max((1, cores), key=trial) if case.batch_size < 64 else cores)
    return step


def _model_and_images(case: Case) -> tuple:
    run, dataset = case.new_run()
    return run.model, dataset.train.x[: case.batch_size * ceil_div(256, case.batch_size)]


def ftrain_inference(case: Case) -> Step:
    from ftrain.backends import open_backend
    from ftrain.controllers.module import ModuleController
    from ftrain.inference.forward import Inference
    from ftrain.numbers import Format
    from ftrain.options import Hardware

    model, x = _model_and_images(case)
    modules = ModuleController(open_backend(Hardware()))
    inference = Inference(modules, model, Format(case.bits), case.batch_size)
    return lambda: len(inference.outputs(x))


def onnxruntime_inference(case: Case) -> Step:
    import onnxruntime

    from ftrain.onnx import writer

    model, x = _model_and_images(case)
    session = onnxruntime.InferenceSession(writer.write(model).SerializeToString())
    (sample,) = session.get_inputs()
    batches = model.preprocess.apply(x).reshape(-1, case.batch_size, *sample.shape[1:])
    return lambda: sum(len(session.run(None, {sample.name: batch})[0]) for batch in batches)


def _prepare(make: Callable[[Case], Step], case: Case) -> None:
    global _step
    _step = make(case)
    _step()
    _rate(_step, _TRIAL_SECONDS)


def _turn() -> float:
    rate = _rate(_step, _TURN_SECONDS)
    time.sleep(0.05)  # for threads that still spin
    return rate


def _worker(environment: dict[str, str]) -> ProcessPoolExecutor:
    os.environ.update(environment)
    worker = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    worker.submit(int).result()
    for name in environment:
        del os.environ[name]
    return worker


def compare(cases: list[Case], peer: str, *sides: Callable[[Case], Step]) -> dict[Case, float]:
    row = "{:<12}{:>11}{:>5}{:>11}{:>13}{:>7}".format
    print("\nImages a second (measured)", row(*Case._fields, "ftrain", peer, "ratio"), sep="\n")
    ratios = {}
    with _worker({}) as own, _worker(_TUNED_ALLOCATOR) as other:
        for case in cases:
            for worker, make in zip((own, other), sides, strict=True):
                worker.submit(_prepare, make, case).result()
            turns = [[w.submit(_turn).result() for w in (own, other)] for _ in range(_TURNS)]
            ours, theirs = map(statistics.median, zip(*turns, strict=True))
            ratios[case] = ours / theirs
            print(row(*case, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}"), flush=True)
    print(f"Geometric mean: {statistics.geometric_mean(ratios.values()):.2f}x")
    return ratios


def _cases(arguments: argparse.Namespace) -> Iterator[Case]:
    """Every batch size at the first width, and every width at batch 64."""
    for network in arguments.networks:
        yield from (Case(network, batch, arguments.bits[0]) for batch in arguments.batches)
        yield from (Case(network, 64, bits) for bits in arguments.bits[1:])


def training(arguments: argparse.Namespace) -> None:
    ratios = compare(list(_cases(arguments)), "PyTorch", ftrain_training, torch_training)
    usual = [case for case in ratios if case.batch_size >= 64 and case.bits <= 12]
    groups = {
        "of all": list(ratios),
        "at batch 64 or more and 12 bits or fewer": usual,
        "of those that convolve": [c for c in usual if is_convolutional(NETWORKS[c.network]())],
    }
    for name, cases in groups.items():
        if worst := min(cases, key=ratios.__getitem__, default=None):
            print(f"Lowest {name}: {ratios[worst]:.2f}x, {worst}")


def inference(arguments: argparse.Namespace) -> None:
    cases = [Case(name, 64, arguments.bits[0]) for name in arguments.networks]
    compare(cases, "onnxruntime", ftrain_inference, onnxruntime_inference)


def main() -> None:
    parts = {
        "training": training,
        "inference": inference,
        "commands": lambda _: command_times.commands(),
        "growth": lambda _: command_times.growth(),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 10, 64, 1024])
    parser.add_argument("--bits", nargs="+", type=int, default=[12, 8, 16])
    parser.add_argument("--short", action="store_true", help="the zoo's networks at batch 64")
    arguments = parser.parse_args()
    if arguments.short:
        arguments.networks, arguments.batches, arguments.bits = SHORT, [64], [12]
    for name in [arguments.part] if arguments.part else parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
