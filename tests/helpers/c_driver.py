"""The C driver that `deploy` wrote, compiled against the core in Verilator."""

import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ftrain.backends.rtl import build
from ftrain.isa.design import MEMORY_LATENCY

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
_FORMATS = {"float32": 0, "uint8": 1, "int16": 2}
_CHANNELS_LAST = 4


class Driven(NamedTuple):
    outputs: np.ndarray  # a row for each sample
    cycles: int
    saturations: int


class Program:
    """It is built once for a design, and then runs any image."""

    def __init__(self, core):
        folder = Path(core.image).parent
        self._design, self._path = core.design, folder / "drive"
        sources = [Path(__file__).with_name("drive.c"), folder / "ftrain_driver.c"]
        # With fused multiply-adds where the CPU has them, as a user's compiler may choose.
        options = [*STRICT, "-O2", "-march=native", "-ffp-contract=fast", "-I", folder]
        library = build.library(core.design, traced=False)
        subprocess.run(["cc", *options, *sources, library, "-o", self._path], check=True)

    def run(self, image, x, channels_last=False):
        """Raises `RuntimeError` with the driver's text for an error."""
        x.tofile(samples := self._path.with_name("samples.bin"))
        kind = _FORMATS[x.dtype.name] + _CHANNELS_LAST * channels_last
        numbers = kind, len(x), round(self._design.beat_cycles), MEMORY_LATENCY
        command = [self._path, image, samples, *map(str, numbers)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        cycles, saturations, *values = done.stdout.split()
        outputs = np.array(list(map(float.fromhex, values))).reshape(len(x), -1)
        return Driven(outputs, int(cycles), int(saturations))
