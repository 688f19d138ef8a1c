"""Faults to plant in a copy of the source, each with the tests that must catch it."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
_KERNELS = "ftrain/backends/emu/kernels"
_CORE = ("tests/simulator/modules/test_core.py", "-k", "small")
_PORTS = ("tests/simulator/conversion/test_conversion.py", "-k", "cocotbext")
_EMU = ("tests/opencl/backends/test_emu.py", "-k", "long_sums or every_operation")
_SMALL = ("tests/opencl/backends/test_emu.py", "-k", "small_batches")
_NORM = ("tests/plain/ir/test_lowering.py", "-k", "a_float_step")
_NORM_INFERENCE = ("tests/plain/quant/test_batchnorm.py", "-k", "inference_follows")
_STATISTICS, _FACTORS = "ftrain/quant/batchnorm.py", "ftrain/quant/parameters.py"
_SOURCES = ("ftrain", "modules", "controllers", "datasets", "tests")


class Fault(NamedTuple):
    path: str
    right: str
    wrong: str
    tests: tuple[str, ...]


FAULTS = {
    "core-ties-up": Fault(
        "modules/rounding.py", "window[0] and (window[1] or inexact2)", "window[0]", _CORE
    ),
    "core-saturation": Fault(
        "modules/rounding.py", "word.next = -limit\n", "word.next = -limit - 1\n", _CORE
    ),
    "core-address": Fault("modules/sequencer.py", "weight - int(due.one)", "weight", _CORE),
    "core-burst": Fault(
        "modules/bursts.py", "address + burst.length + 1", "address + burst.length", _CORE
    ),
    "core-write-stall": Fault(
        "modules/writer.py", "outgoing.filled and axi.wready", "outgoing.filled", _CORE
    ),
    "core-read-stall": Fault("modules/reader.py", "if axi.arready:", "if axi.arvalid:", _CORE),
    "core-queue-stall": Fault("modules/sequencer.py", "promised < room_limit", "True", _CORE),
    "core-pool-tie": Fault("modules/pool.py", "word > best", "word >= best", _CORE),
    "core-idle-lane": Fault(
        "modules/cells.py", "feed.lanes <= number", "feed.lanes < number", _CORE
    ),
    "core-control-stall": Fault("modules/control.py", "if bus.rready:", "if bus.rvalid:", _PORTS),
    "emu-ties-up": Fault(f"{_KERNELS}/vectors.cl", "((sums >> shift) & odd)", "odd", _EMU),
    "emu-saturation": Fault(f"{_KERNELS}/vectors.cl", "all_of(-limit)", "all_of(-limit - 1)", _EMU),
    "emu-overflow": Fault(
        "ftrain/backends/emu/tiling.py", "(2 * words.limit**2)", "words.limit**2", _EMU
    ),
    "emu-address": Fault(f"{_KERNELS}/conv_gradient.cl", "y < 0 ||", "y <= 0 ||", _EMU),
    "emu-pool-tie": Fault(f"{_KERNELS}/parts.cl", "}} > {{ best }}", "}} >= {{ best }}", _EMU),
    "emu-idle-lane": Fault(f"{_KERNELS}/vectors.cl", "lanes < all_of", "lanes <= all_of", _EMU),
    "emu-edge": Fault(f"{_KERNELS}/conv_by_channel.cl", "& x < {{", "& x <= {{", _SMALL),
    "emu-stall": Fault(f"{_KERNELS}/launches.cl", "*done < items;", "false;", _EMU),
    "norm-biased-variance": Fault(_STATISTICS, "(batch.size - 1)", "batch.size", _NORM),
    "norm-uncentred-variance": Fault(_STATISTICS, " - mean * mean", "", _NORM),
    "norm-momentum": Fault(_STATISTICS, "else op.momentum", "else 1 - op.momentum", _NORM),
    "norm-folded-mean": Fault(_STATISTICS, "beta - a * stat", "beta - stat", _NORM_INFERENCE),
    "norm-gradient-mean": Fault(_FACTORS, "-factors[:, 0] * dy_sums * share", "0", _NORM),
    "norm-gradient-variance": Fault(_FACTORS, "* covariance * inverse * inverse", "* 0", _NORM),
    "norm-gamma-gradient": Fault(_FACTORS, " - statistics.mean * sums", "", _NORM),
    "norm-emu-operands": Fault(f"{_KERNELS}/parts.cl", "(dy, x),", "(x, dy),", _EMU),
    "norm-core-operands": Fault(
        "ftrain/compiler/jobs.py",
        "sources = (self.read(spec.dy), self.read(spec.x))",
        "sources = (self.read(spec.x), self.read(spec.dy))",
        _CORE,
    ),
}


def complaint(fault: Fault) -> str:
    """What the fault's tests say once it is planted; nothing, if they pass."""
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for name in _SOURCES:
            shutil.copytree(ROOT / name, copy / name, symlinks=True)
        shutil.copy(ROOT / "setup.cfg", copy)
        source = copy / fault.path
        source.write_text(source.read_text().replace(fault.right, fault.wrong))
        command = [sys.executable, "-m", "pytest", "-xq", "--tb=line", *fault.tests]
        done = subprocess.run(command, cwd=copy, capture_output=True, text=True)
    # A fault that only breaks an import or the build shows nothing.
    broken = done.returncode > 1 or "could not" in done.stdout or "BUILD" in done.stdout
    assert not broken, f"the tests did not run:\n{done.stdout}{done.stderr}"
    return done.stdout if done.returncode else ""
