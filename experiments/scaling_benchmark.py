"""Training on several ranks and devices against one.

python -m experiments.scaling_benchmark ranks    # by the clock: needs a quiet machine
python -m experiments.scaling_benchmark devices  # simulates the Verilog: takes minutes
python -m experiments.scaling_benchmark bits
"""

import argparse
import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import ftrain
from ftrain.backends.core.backend import CoreBackend
from ftrain.backends.rtl.simulator import Simulator
from ftrain.isa.design import BASIC_UNITS
from ftrain.parallel.data import DataParallel
from tests.helpers.costs import run_once

_F_CNN_LINK = 8e9
_F_CNN_LATENCY = 20e-6  # assumed, as for the stratix-v target
_LOOPBACK = {
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "UCX_NET_DEVICES": "lo",
}
_ONE_CORE = {"POCL_MAX_PTHREAD_COUNT": "1", "POCL_CPU_MAX_CU_COUNT": "1", "OMP_NUM_THREADS": "1"}


def on_ranks(ranks: int, *options: Any, bind: bool = False) -> dict[str, Any]:
    """The report of `ftrain train` on this many one-core ranks of this host."""
    command = [Path(sys.executable).with_name("mpiexec"), "-launcher", "fork"]
    command += ["-hosts", "127.0.0.1", "-iface", "lo", "-n", ranks]
    command += ["-bind-to", "hwthread"] if bind else []
    with tempfile.TemporaryDirectory() as folder:
        command += [sys.executable, "-m", "ftrain", "train", *options, "--json", "--no-eval"]
        done = subprocess.run(
            [*map(str, command), "--out", str(Path(folder, "run.h5"))],
            env={**os.environ, **_LOOPBACK, **_ONE_CORE},
            capture_output=True,
            text=True,
        )
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def ranks(arguments: argparse.Namespace) -> None:
    options = [arguments.model, "--batch-size", arguments.batch_size or 384]
    options += ["--steps", arguments.steps or 200]
    options += ["--data", arguments.data] if arguments.data else []
    rates: dict[int, list[float]] = {1: [], arguments.count or 2: []}
    hashes = set()
    for _ in range(arguments.repeats):
        for count, found in rates.items():
            report = on_ranks(count, *options, bind=True)
            found.append(report["images_per_second"])
            hashes.add(report["weights_sha256"])
    for count, found in rates.items():
        rate = statistics.median(found)
        print(
            f"{count} one-core ranks: {rate:,.0f} images/s (measured, {min(found):,.0f} to "
            f"{max(found):,.0f}), {rate / statistics.median(rates[1]):.2f}x"
        )
    _same(hashes)


def devices(arguments: argparse.Namespace) -> None:
    """A step's cycles on the slowest device, plus every device's transfers on F-CNN's link."""
    link = {"link_bytes_per_second": _F_CNN_LINK, "link_latency_seconds": _F_CNN_LATENCY}
    target = dataclasses.replace(ftrain.load_target(), **link)
    options = {"batch_size": arguments.batch_size or 512, "target": target, "parallel": "data"}
    options["parameters"] = {"units": int(BASIC_UNITS)}  # one device too gets no update engine
    first = None
    for count in (1, arguments.count or 4):
        plan = ftrain.plan(arguments.model, arguments.data, devices=count, **options)
        cycles, size, exchanges = _simulated_step(plan, count)
        seconds = cycles / target.clock_mhz / 1e6 + size / _F_CNN_LINK + exchanges * _F_CNN_LATENCY
        first = first or seconds
        print(
            f"{count} devices: {cycles:,} cycles (simulated), {size:,} bytes in {exchanges} "
            f"round trips, {1000 * seconds:.2f} ms, {first / seconds:.2f}x; plan is off by "
            f"{plan.step.seconds / seconds - 1:+.2%}",
            flush=True,
        )


def _simulated_step(plan: Any, count: int) -> tuple[int, int, int]:
    """Descriptors and tables cross the link only once in a run, but count here."""
    group = DataParallel([CoreBackend(Simulator(), lambda _: plan.design) for _ in range(count)])
    cycles, facts = sum(run_once(group, plan.program).cycles.values()), group.describe()
    return cycles, facts["link_bytes"], facts["round_trips"]


def bits(arguments: argparse.Namespace) -> None:
    """At a batch that divides by neither 2 nor 3."""
    batch_size, steps = arguments.batch_size or 67, arguments.steps or 10
    hashes = set()
    for count in (1, 2, 3):
        options = [arguments.model, "--batch-size", batch_size, "--steps", steps]
        options += ["--backend", arguments.backend, "--multipliers", arguments.multipliers]
        options += ["--data", arguments.data] if arguments.data else []
        reports = {
            f"devices, {mode}": on_ranks(1, *options, "--devices", count, "--parallel", mode)
            for mode in ("data", "pipeline")
        }
        for name, report in (reports | {"ranks": on_ranks(count, *options)}).items():
            print(f"{count} {name:<18} {report['weights_sha256']}", flush=True)
            hashes.add(report["weights_sha256"])
    _same(hashes)


def _same(hashes: set[str]) -> None:
    if len(hashes) > 1:
        sys.exit("the weights differ")
    print("The weights are identical.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    benchmarks = {benchmark.__name__: benchmark for benchmark in (ranks, devices, bits)}
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--model", default="lenet5")
    parser.add_argument("--data")
    parser.add_argument("--count", type=int, help="of ranks or devices (default: 2 and 4)")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--backend", default="emu", help="for bits")
    parser.add_argument("--multipliers", type=int, default=16, help="for bits")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    benchmarks[arguments.benchmark](arguments)


if __name__ == "__main__":
    main()
