"""Placements and MPI jobs, for the tests of several devices and ranks."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from ftrain.controllers.module import Placement, Stage

_LOOPBACK = {
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
    "UCX_TLS": "self,sm",
    "UCX_NET_DEVICES": "lo",
}


def random_placement(seed, devices):
    """Cuts anywhere, even within a module, and stages on any device."""

    def place(program):
        random = np.random.RandomState(seed)
        cuts = {0, len(program.specs), *random.randint(len(program.specs), size=4).tolist()}
        stages = tuple(
            Stage(int(random.randint(devices)), program.specs[start:stop])
            for start, stop in itertools.pairwise(sorted(cuts))
        )
        return Placement(stages, int(random.randint(1, program.capacity + 1)))

    return place


def start_ranks(*commands, cwd):
    """A job on the loopback interface, with a rank for each list of Python's arguments."""
    mpiexec = [Path(sys.executable).with_name("mpiexec")]
    mpiexec += ["-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"]
    for command in commands:
        mpiexec += ["-n", "1", sys.executable, *command, ":"]
    root = str(Path(__file__).parents[2])
    environment = {**os.environ, **_LOOPBACK, "OMP_NUM_THREADS": "1", "PYTHONPATH": root}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(mpiexec[:-1], cwd=cwd, env=environment, text=True, **pipes)


def finish(job):
    """Its status, output and errors. A job that hangs fails the test."""
    try:
        out, errors = job.communicate(timeout=120)
    except subprocess.TimeoutExpired:
        job.kill()
        raise
    return job.returncode, out, errors
