"""Running the test bench of `convert` or `deploy` in Icarus or GHDL."""

import subprocess
from pathlib import Path

import numpy as np

import ftrain
from ftrain.conversion import Conversion
from ftrain.deployment import Core, ForwardCore
from ftrain.deployment.pipelined import render_bench


def simulate(core: Core | ForwardCore | Conversion) -> subprocess.CompletedProcess[str]:
    files = [Path(path).name for path in (*core.sources, core.testbench)]
    bench = Path(core.testbench)
    folder = bench.parent
    if bench.suffix == ".v":
        subprocess.run(["iverilog", "-o", "bench", *files], cwd=folder, check=True)
        command = ["vvp", "bench"]
    else:
        command = ["ghdl", "-c", "--std=08", *files, "-r", bench.stem, "--ieee-asserts=disable"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def expect_predictions(core: Core, model: object, samples: object, **options: object) -> None:
    """Rewrite the bench, so that it expects just what `predict` says of the samples."""
    outputs = ftrain.predict(model, samples, **options).outputs
    words = np.rint(outputs / core.decode(1)).astype(np.int64)
    np.testing.assert_array_equal(core.decode(words), outputs)
    Path(core.testbench).write_text(render_bench(core, core.encode(samples), words))
