"""The Verilog in Verilator: its bits beside the emulator's, and its work per multiplier.

python -m experiments.hardware_benchmark bits    # 10 minutes
python -m experiments.hardware_benchmark work    # 5 minutes
python -m experiments.hardware_benchmark pruning # 1 minute: a quarter of the weights, against all
python -m experiments.hardware_benchmark route   # 20 minutes: lenet5's design, to a bitstream
python -m experiments.hardware_benchmark pace    # by the clock: needs a quiet machine
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import ftrain
from ftrain.backends import open_backend
from ftrain.backends.core.backend import CoreBackend
from ftrain.compiler.image import Image
from ftrain.ir import ops
from ftrain.ir.lowered import Lowered
from ftrain.ir.lowering import lower_inference, lower_training
from ftrain.numbers import Format
from ftrain.options import Hardware
from tests.helpers.costs import run_once

_BATCH, _ARRAY = 64, {"multipliers": 128}
_RUNS = (
    {"steps": 20, **_ARRAY},
    {"steps": 3, "multipliers": 64, "lanes": 8, "bits": 8, "batch_size": 37},
    {"steps": 3, "multipliers": 32, "lanes": 16, "bits": 16, "batch_size": 21},
    {"steps": 3, "multipliers": 32, "lanes": 8, "batch_size": 13, "strategy": "per-module"},
)


def bits() -> None:
    for options in _RUNS:
        common = {name: options[name] for name in options.keys() & {"steps", "bits", "batch_size"}}
        rtl, emu = (
            ftrain.train("lenet5", evaluate=False, progress=False, **given).report
            for given in ({"backend": "rtl", **options}, common)
        )
        if rtl["weights_sha256"] != emu["weights_sha256"]:
            sys.exit(f"{options}: the weights differ")
        print(f"{options}: emu's weights, in {rtl['cycles']:,} cycles (simulated)", flush=True)


def _simulate(
    model: str, lower: Callable[..., Lowered] = lower_training, pruned: bool = False
) -> tuple[int, Image]:
    """The cycles of a step on the planner's design, and what ran."""
    graph = ftrain.load_model(model).graph
    if pruned:  # as --prune 0.75 leaves it: the last layer stays whole
        weighted = [each for each in graph.layers if isinstance(each.op, ops.Dense | ops.Recurrent)]
        graph.sparse |= {layer.name: (1, 4) for layer in weighted[:-1]}
    backend = open_backend(Hardware(backend="rtl", **_ARRAY))
    outcome = run_once(backend, lower(graph, Format(), _BATCH).program)
    assert isinstance(backend, CoreBackend)
    return sum(outcome.cycles.values()), backend.image


def _cycles(model: str, *how: Any) -> int:
    return _simulate(model, *how)[0]


def work(*models: str) -> None:
    for model in models or ("lenet5", "mlp", "lstm", "ds-cnn", "cnn1x", "resnet8", "vgg"):
        (cycles, image), planned = _simulate(model), ftrain.plan(model, **_ARRAY).step.cycles
        design = image.design
        capacity = (design.multipliers + design.spare_multipliers) * cycles / _BATCH
        products = sum(each.products for job in image.jobs for each in job.passes)
        print(
            f"{model}, units {design.units:d}: {cycles / _BATCH:,.0f} cycles a sample (simulated; "
            f"the plan is off by {planned / cycles - 1:+.2%}), work per multiplier "
            f"{image.program.macs / capacity:.3f}, utilisation {products / capacity:.2f}",
            flush=True,
        )


def pruning(*models: str) -> None:
    for model in models or ("mlp", "lstm"):
        for task, lower in (("inference", lower_inference), ("training", lower_training)):
            dense, pruned = (_cycles(model, lower, pruned) for pruned in (False, True))
            print(
                f"{model}, {task}: {dense / _BATCH:,.0f} cycles a sample dense and "
                f"{pruned / _BATCH:,.0f} pruned, {dense / pruned:.2f} times as fast (simulated)",
                flush=True,
            )


def route() -> None:
    with tempfile.TemporaryDirectory() as folder:
        report = ftrain.synthesise("lenet5", folder, target="ecp5-85f", **_ARRAY)
    rate = (report.fmax_mhz or 0) * 1e6 * _BATCH / _cycles("lenet5")
    print(f"{report}\n{rate:,.0f} images/s for the core: routed clock over simulated cycles")


def pace() -> None:
    with tempfile.TemporaryDirectory() as os.environ["FTRAIN_CACHE"]:
        for name in ("The first build, and a step", "A step"):
            started = time.perf_counter()
            _cycles("lenet5")
            seconds = time.perf_counter() - started
            print(f"{name}: {seconds:.1f} s, {_BATCH / seconds:.1f} images/s (measured)")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (bits, work, pruning, route, pace)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("models", nargs="*", help="for work and pruning, in place of theirs")
    arguments = parser.parse_args()
    parts[arguments.part](*arguments.models)
