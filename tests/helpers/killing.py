"""Kills training runs at random moments, and checks that each resumes to an unbroken run's bits."""

import itertools
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ftrain import Run, train

_TIMEOUT_SECONDS = 300


def kill_and_resume(arguments: Sequence[str], runs: int, seed: int = 0) -> Counter[tuple[str, str]]:
    """Counts the runs by signal and by where it found them. Raises if any ends differently."""
    moments = random.Random(seed)
    signals = itertools.cycle((signal.SIGKILL, signal.SIGINT))
    found: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "run.h5")
        command = [sys.executable, "-m", "ftrain", "train", *arguments, "--out", str(out)]
        started = time.monotonic()
        subprocess.run(command, check=True, capture_output=True)
        seconds, unbroken = time.monotonic() - started, Run.load(out)
        for number in itertools.islice(signals, runs):
            while True:
                out.unlink(missing_ok=True)
                moment = moments.uniform(0, seconds)
                if _stopped(command, number, moment):
                    break
                seconds = moment  # it finished first
            if out.exists():
                stage = "at the end" if Run.load(out).steps == unbroken.steps else "in training"
                train(resume=out, progress=False)
            else:
                stage = "before the first checkpoint"
                subprocess.run(command, check=True, capture_output=True)
            np.testing.assert_equal(_state(Run.load(out)), _state(unbroken))
            assert list(Path(folder).iterdir()) == [out], "files were left behind"
            found[number.name, stage] += 1
    return found


def _stopped(command: list[str], number: signal.Signals, seconds: float) -> bool:
    """Whether the command was still running when the signal was due."""
    with subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # as in a terminal
    ) as process:
        try:
            assert process.wait(seconds) == 0, "the run failed by itself"
            return False
        except subprocess.TimeoutExpired:
            process.send_signal(number)
            process.wait(_TIMEOUT_SECONDS)
            return True


def _state(run: Run) -> list[object]:
    return [run.weights, run.model.ranges, vars(run.progress), run.history, run.test_accuracy]
