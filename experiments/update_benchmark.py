"""The update on the device and on the host: the end-to-end rate, and the emulator's bits.

python -m experiments.update_benchmark rates         # minutes
python -m experiments.update_benchmark bits          # minutes
python -m experiments.update_benchmark arithmetic    # a minute
"""

import argparse
import itertools
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import ftrain
from ftrain.runs.run import Run
from ftrain.training import loop
from tests.helpers.floats import check_arithmetic

QUIET = {"evaluate": False, "progress": False}
# From here to step 8, no weights are fetched to choose the channels' exponents.
FIRST_STEP = 4
# Small enough to simulate 20 steps; the rate is high, so that exponents move.
SMALL = {"batch_size": 8, "optimizer": "adamw", "lr": 0.01, "weight_decay": 0.05}


def check_bits(run: Run, reference: Run) -> None:
    states = ((run.progress.optimiser[n], own) for n, own in reference.progress.optimiser.items())
    if run.model.weights_sha256 != reference.model.weights_sha256 or any(
        found.tobytes() != wanted.tobytes() for found, wanted in states
    ):
        sys.exit("The weights or the optimiser's state differ from the emulator's")


def usual_steps(model: str, steps: int, **hardware: Any) -> dict[str, Any]:
    """The report of so many steps, which follow the emulator's first and must give its bits."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.h5")
        ftrain.train(model, steps=FIRST_STEP, out=path, **QUIET)
        run = ftrain.train(resume=path, steps=FIRST_STEP + steps, **hardware, **QUIET)
    check_bits(run, ftrain.train(model, steps=run.steps, **QUIET))
    return run.report


def print_rate(report: dict[str, Any], steps: int, plan: dict[str, Any]) -> None:
    rate = plan["batch_size"] / report["simulated_seconds_per_step"]
    core, modelled = plan["core_images_per_second"], plan["images_per_second"]
    print(f"{plan['model']} on {plan['target']}, --update {report['update']}: simulated, and plan")
    print(f"  images/s              {rate:,.0f}  {modelled:,.0f} ({modelled / rate - 1:+.2%})")
    for name in ("link_bytes_per_step", "round_trips_per_step"):
        print(f"  {name:22}{report[name]:,}  {plan[name]:,}")
    print(f"  cycles a step         {report['cycles'] / steps:,.0f}  {plan['cycles_per_step']:,}")
    print(f"  {rate / core:.1%} of the core's {core:,.0f} images/s alone", flush=True)


def bits(model: str, **hardware: Any) -> None:
    """Twenty steps, with a resume after ten."""
    random, size = np.random.RandomState(0), 28 if model == "lenet5" else 8
    data = random.rand(400, 1, size, size).astype(np.float32), random.randint(0, 10, 400)
    options = {"backend": "rtl", "update": "device", **hardware, **QUIET}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "run.h5")
        ftrain.train(model, data, out=path, steps=10, **SMALL, **options)
        run = ftrain.train(model, data, resume=path, steps=20, **options)
    check_bits(run, ftrain.train(model, data, steps=20, **SMALL, **QUIET))
    counts = "{replays} replays and {restarts} changes of exponent".format(**run.report)
    print(f"{model}: the emulator's weights and state after 20 steps, with {counts}", flush=True)


def arithmetic() -> None:
    cases = itertools.product((1, 2), (False, True))
    total, subnormal, finite = sum(check_arithmetic(*case, 8, 45, 16) for case in cases)
    print(f"NumPy's bits on {total:,} weights: {subnormal:,} subnormal, {finite:,} finite")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("rates", "bits", "arithmetic"))
    parser.add_argument("--models", nargs="+", help="default: lenet5; for bits, resnet8 too")
    parser.add_argument("--updates", nargs="+", default=["device", "host"], help="for rates")
    parser.add_argument("--steps", type=int, default=3, help="to simulate, for rates")
    parser.add_argument("--parameters", nargs="+", help="of the design")
    given = parser.parse_args()
    loop.CHECKPOINT_SECONDS = math.inf  # the simulator is so slow that each step would have one
    if given.job == "arithmetic":
        arithmetic()
    elif given.job == "bits":
        for model in given.models or ["resnet8", "lenet5"]:
            bits(model, multipliers=128, lanes=32, parameters=given.parameters)
    else:
        for model, update in itertools.product(given.models or ["lenet5"], given.updates):
            options = {"update": update, "parameters": given.parameters}
            report = usual_steps(model, given.steps, backend="rtl", **options)
            print_rate(report, given.steps, ftrain.plan(model, **options).facts)


if __name__ == "__main__":
    main()
