"""The C driver of `deploy` on the core in Verilator, against `predict` and against `plan`.

python -m experiments.driver_benchmark    # 5 minutes
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import ftrain
from tests.helpers.c_driver import Program

# Each model's sample, and its options. The bits and the cycles do not depend on what it learns.
MODELS = {
    "lenet5": ((1, 28, 28), {}),
    "resnet8": ((3, 32, 32), {}),
    "lstm": ((24, 32), {"prune": 0.75}),
}
BATCH, SAMPLES = 64, 64 + 5


def compare(name: str, folder: str, bench: bool, **design: object) -> None:
    shape, options = MODELS[name]
    x = np.random.RandomState(0).randint(0, 256, (2 * SAMPLES, *shape), np.uint8)
    data = x[SAMPLES:], np.arange(SAMPLES) % 10
    run = ftrain.train(name, data, epochs=2, evaluate=False, progress=False, **options)
    x = x[:SAMPLES]
    core = ftrain.deploy(run, folder, data=x, **design)
    program = Program(core)
    last = x.shape[1] != run.model.graph.input_shape[0]
    if (program.run(core.image, x, last).outputs != ftrain.predict(run, x).outputs).any():
        sys.exit(f"{name}: the driver's outputs differ from predict's")
    print(f"{name}, {core.design.lanes} x {core.design.columns}: predict's bits, {SAMPLES} samples")
    print(f"  An image of {Path(core.image).stat().st_size:,} bytes, in {core.memory_bytes:,}")
    plan = ftrain.plan(run, forward_only=True, **design).facts
    for count, key in ((1, "latency_cycles"), (BATCH, "cycles_per_step")):
        cycles = program.run(core.image, x[:count], last).cycles
        error = plan[key] / cycles - 1
        print(f"  {count} at once: {cycles:,} cycles (simulated); plan {error:+.2%}", flush=True)
    if bench:
        files = [Path(path).name for path in (*core.sources, core.testbench)]
        build = ["verilator", "--binary", "-Wno-fatal", *files, "-o", "bench"]
        subprocess.run(build, cwd=folder, check=True, capture_output=True)
        subprocess.run(["obj_dir/bench"], cwd=folder, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    parser.add_argument("--multipliers", type=int)
    parser.add_argument("--bench", action="store_true", help="also run the bench, in Verilator")
    given = parser.parse_args()
    for name in given.models:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, folder, given.bench, multipliers=given.multipliers)


if __name__ == "__main__":
    main()
