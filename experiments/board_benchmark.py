"""The ECPIX-5's SoC round a model's design: simulated with its BIOS, or placed and routed.

python -m experiments.board_benchmark simulate    # minutes
python -m experiments.board_benchmark route --out soc    # up to an hour
"""

import argparse
import sys
from contextlib import closing
from unittest.mock import patch

import numpy as np

import ftrain
from ftrain import planning, synthesis
from ftrain.backends.board import ethernet
from ftrain.backends.board.ethernet import EthernetBoard
from ftrain.synthesis.soc.hosts import faulty_network
from ftrain.synthesis.soc.simulation import SimulatedBoard

BULK_BYTES = 1 << 20


def link_rates(soc: SimulatedBoard) -> None:
    data = np.random.RandomState(0).randint(0, 256, BULK_BYTES, np.uint8)
    # The simulator is so slow that the host would take each packet's time for a loss.
    with closing(EthernetBoard(soc.address)) as board, patch.object(ethernet, "PROBE_SECONDS", 5):
        start = soc.seconds
        board.write_memory(0, data)
        middle = soc.seconds
        if (board.read_memory(0, BULK_BYTES) != data).any():
            sys.exit("Memory gave back other bytes")
    rates = (BULK_BYTES / seconds / 1e6 for seconds in (middle - start, soc.seconds - middle))
    print("Link (simulated): writes {:.1f} MB/s, reads {:.1f} MB/s".format(*rates), flush=True)


def simulate(model: str, steps: int, lost: float, **hardware: object) -> None:
    plan = planning.plan(model, **hardware)
    recipe = {"steps": steps, "evaluate": False, "progress": False}
    ethernet.TIMEOUT_SECONDS *= 10  # the simulated BIOS takes that much longer
    with closing(SimulatedBoard(plan.design, plan.target, bios=True)) as soc:
        link_rates(soc)
        soc.to_board, soc.to_host = faulty_network(1, lost), faulty_network(2, lost)
        report = ftrain.train(model, backend="board", board=soc.address, **recipe).report
    cycles, modelled = report["cycles"] / steps, plan.facts["cycles_per_step"]
    print(f"{report['multipliers']} multipliers, {lost:.0%} of packets lost each way")
    print(f"Cycles a step: {cycles:,.0f} simulated, {modelled:,} modelled")
    print(f"End to end (modelled): {plan.facts['images_per_second']:,.0f} images/s")
    if report["weights_sha256"] != ftrain.train(model, **recipe).report["weights_sha256"]:
        sys.exit("The weights differ from the emulator's")
    print("The weights are the emulator's")


def route(model: str, out: str, **settings: object) -> None:
    try:
        print(ftrain.synthesise(model, out, force=True, **settings))
    except synthesis.MissedClock as missed:
        sys.exit(str(missed.report))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("simulate", "route"))
    parser.add_argument("--model", default="lenet5")
    parser.add_argument("--target", default="ecpix5")
    parser.add_argument("--multipliers", type=int, default=128)
    parser.add_argument("--steps", type=int, default=1, help="to simulate")
    parser.add_argument("--lost", type=float, default=0.05, help="the share of packets")
    parser.add_argument("--out", default="soc", help="the folder to route in")
    parser.add_argument("--seed", type=int, default=0, help="of the placer")
    given = parser.parse_args()
    hardware = {"target": given.target, "multipliers": given.multipliers}
    if given.job == "simulate":
        simulate(given.model, given.steps, given.lost, **hardware)
    else:
        route(given.model, given.out, seed=given.seed, **hardware)


if __name__ == "__main__":
    main()
