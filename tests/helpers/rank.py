"""The command line as one rank of a test: `rank.py ACCIDENT ARGUMENTS...`.

The accident happens in the third step, or in `none`, never.
"""

import os
import signal
import sys
import time

from ftrain.cli import main
from ftrain.training.step import Stepper


def drift(stepper):
    next(iter(stepper.latest_model().weights.values())).flat[0] += 1e-3


ACCIDENTS = {
    "none": lambda _: None,
    "kill": lambda _: os.kill(os.getpid(), signal.SIGKILL),
    "raise": lambda _: 1 / 0,
    "interrupt": lambda _: signal.raise_signal(signal.SIGINT),
    "stall": lambda _: time.sleep(1000),
    "drift": drift,
}


def step(stepper, *batch, ordinary=Stepper.step):
    if stepper.run.steps == 2:
        ACCIDENTS[sys.argv[1]](stepper)
    return ordinary(stepper, *batch)


if __name__ == "__main__":
    Stepper.step = step
    sys.exit(main(sys.argv[2:]))
