"""The portable kernels in Oclgrind, which finds invalid accesses and races.

python -m experiments.oclgrind_check    # needs oclgrind on PATH
"""

import subprocess
import sys
import tempfile
from pathlib import Path


def run_kernels() -> None:
    from ftrain.backends.emu import probe
    from ftrain.backends.emu.backend import EmuBackend
    from ftrain.backends.emu.isa import ISAS
    from ftrain.ir.lowering import lower_inference, lower_training
    from ftrain.numbers import Format
    from tests.helpers.extremes import assert_equals_ref
    from tests.helpers.networks import KINDS, random_graph

    (device,) = (device for device in probe.visible_devices() if "Oclgrind" in device.name)
    backend = EmuBackend(device, ISAS["portable"])
    cases = ((lower_training, 12, 11), (lower_training, 16, 3), (lower_inference, 14, 9))
    for seed, (lower, bits, samples) in enumerate(cases):
        for kinds in (KINDS[:5], KINDS[5:]):
            program = lower(random_graph(seed, kinds=kinds), Format(bits), samples).program
            assert_equals_ref(backend, program, samples, seed=seed)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        call = "from experiments.oclgrind_check import run_kernels; run_kernels()"
        checks = ("--data-races", "--max-errors", "20", "--log", str(log))
        # Oclgrind 21.10 widens a vector of truth values to 255s, and the optimiser makes those.
        plain = ("--build-options", "-cl-opt-disable")
        subprocess.run(["oclgrind", *checks, *plain, sys.executable, "-c", call], check=True)
        if findings := log.read_text().strip():
            sys.exit(findings)
    print("The kernels give ref's bits in Oclgrind, which found no fault.")


if __name__ == "__main__":
    main()
