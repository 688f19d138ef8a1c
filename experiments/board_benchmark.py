"""The ECPIX-5's SoC round a model's design: simulated with its BIOS, or placed and routed.

python -m experiments.board_benchmark simulate    # minutes
python -m experiments.board_benchmark route --out soc    # up to an hour
"""

import argparse
import math
import sys
from contextlib import closing
from functools import partial
from unittest.mock import patch

import numpy as np

import ftrain
from experiments.update_benchmark import print_rate, usual_steps
from ftrain import planning, synthesis
from ftrain.backends.board import ethernet
from ftrain.backends.board.ethernet import EthernetBoard
from ftrain.synthesis.soc.hosts import faulty_network
from ftrain.synthesis.soc.simulation import SimulatedBoard
from ftrain.training import loop

BULK_BYTES = 1 << 20


def link_rates(soc: SimulatedBoard) -> None:
    data = np.random.RandomState(0).randint(0, 256, BULK_BYTES, np.uint8)
    with closing(EthernetBoard(soc.address)) as board:
        start = soc.seconds
        board.write_memory(0, data)
        middle = soc.seconds
        if (board.read_memory(0, BULK_BYTES) != data).any():
            sys.exit("Memory gave back other bytes")
    rates = (BULK_BYTES / seconds / 1e6 for seconds in (middle - start, soc.seconds - middle))
    print("Link (simulated): writes {:.1f} MB/s, reads {:.1f} MB/s".format(*rates), flush=True)


def simulate(model: str, steps: int, lost: float, bios: bool, **hardware: object) -> None:
    plan, update = planning.plan(model, **hardware), hardware["update"]
    ethernet.TIMEOUT_SECONDS *= 10  # the simulated BIOS takes that much longer
    loop.CHECKPOINT_SECONDS = math.inf
    with closing(SimulatedBoard(plan.design, plan.target, bios)) as soc:
        train = partial(usual_steps, model, backend="board", board=soc.address, update=update)
        # The simulator is so slow that the host would take each packet's time for a loss.
        with patch.object(ethernet, "PROBE_SECONDS", 5):
            link_rates(soc)
            with patch.object(EthernetBoard, "seconds", property(lambda _: soc.seconds)):
                print_rate(train(steps), steps, plan.facts)
        if lost:
            soc.to_board, soc.to_host = faulty_network(1, lost), faulty_network(2, lost)
            train(1)
            print(f"With {lost:.0%} of packets lost each way, a step gives the emulator's weights")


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
    parser.add_argument("--update", choices=("host", "device"))
    parser.add_argument("--steps", type=int, default=2, help="to simulate; the first is not timed")
    parser.add_argument("--lost", type=float, default=0.05, help="the share of packets")
    parser.add_argument("--no-bios", action="store_true", help="simulate without the CPU")
    parser.add_argument("--out", default="soc", help="the folder to route in")
    parser.add_argument("--seed", type=int, default=0, help="of the placer")
    given = parser.parse_args()
    hardware = {"target": given.target, "multipliers": given.multipliers, "update": given.update}
    if given.job == "simulate":
        simulate(given.model, given.steps, given.lost, not given.no_bios, **hardware)
    else:
        route(given.model, given.out, seed=given.seed, **hardware)


if __name__ == "__main__":
    main()
