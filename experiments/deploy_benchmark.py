"""DNN2FPGA's Pima network from the table to a routed core. Routing takes minutes.

python -m experiments.deploy_benchmark pima.csv --out pima-cores --intervals 1 2 4 8 16 --route 1
"""

import argparse
import re
import sys
from pathlib import Path

import ftrain
from ftrain import synthesis
from ftrain.deployment import Core, deploy
from tests.helpers import benches, dense

RECIPE = {"optimizer": "adam", "loss": "sigmoid", "lr": 0.003, "epochs": 150}


def check(run: ftrain.Run, table: str, core: Core) -> None:
    benches.expect_predictions(core, run, table)
    done = benches.simulate(core)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    print(f"  {core.hdl} against predict (simulated):", *re.findall("PASS.*", done.stdout))


def synthesise(core: Core, target: str, route: bool) -> None:
    folder = Path(core.testbench).with_name("synthesis")
    report = synthesis.build(core.project, target, folder, route=route, force=True, progress=False)
    print(f"  {core.multipliers} multipliers, {core.adders} adders; by Yosys: {report.resources}")
    if report.fmax_mhz:
        latency = 1000 * core.latency_cycles / report.fmax_mhz
        print(f"  {report.fmax_mhz} MHz by nextpnr after routing; latency {latency:.0f} ns at that")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table")
    parser.add_argument("--out", required=True)
    parser.add_argument("--target", default="ecp5-85f")
    parser.add_argument("--multipliers", type=int)
    parser.add_argument("--intervals", type=int, nargs="+", default=[1])
    parser.add_argument("--route", type=int, nargs="*", default=[1], help="the intervals to route")
    arguments = parser.parse_args()
    run = ftrain.train(dense.pima_network, arguments.table, progress=False, **RECIPE)
    print(f"Test accuracy (measured): {run.test_accuracy:.2%}")
    for interval in arguments.intervals:
        print(f"Interval {interval}", flush=True)
        for hdl in ("vhdl", "verilog"):
            folder = Path(arguments.out, f"{hdl}-{interval}")
            options = {"hdl": hdl, "interval": interval, "multipliers": arguments.multipliers}
            core = deploy(run, folder, force=True, **options)
            check(run, arguments.table, core)
        synthesise(core, arguments.target, interval in arguments.route)


if __name__ == "__main__":
    main()
