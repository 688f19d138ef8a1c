"""The command line as one rank of a test: `rank.py ACCIDENT ARGUMENTS...`.

The accident happens in the third step, or in `none`, never.
"""

import os
import signal
import sys
import time

from ftrain.cli import main
from ftrain.training.step import Trainer


def drift(trainer):
    next(iter(trainer.latest_model().weights.values())).flat[0] += 1e-3


ACCIDENTS = {
    "none": lambda _: None,
    "kill": lambda _: os.kill(os.getpid(), signal.SIGKILL),
    "raise": lambda _: 1 / 0,
    "interrupt": lambda _: signal.raise_signal(signal.SIGINT),
    "stall": lambda _: time.sleep(1000),
    "drift": drift,
}


def step(trainer, ordinary=Trainer.step):
    if trainer.run.steps == 2:
        ACCIDENTS[sys.argv[1]](trainer)
    return ordinary(trainer)


if __name__ == "__main__":
    Trainer.step = step
    sys.exit(main(sys.argv[2:]))
