"""Plant one fault at a time in a copy of the hardware or the kernels. The tests must catch each.

python -m experiments.planted_faults [NAME...]    # about five minutes
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
_KERNELS = "ftrain/backends/emu/kernels"
_CORE = ("tests/simulator/modules/test_core.py", "-k", "small")
_PORTS = ("tests/simulator/conversion/test_conversion.py", "-k", "cocotbext")
_EMU = ("tests/opencl/backends/test_emu.py", "-k", "long_sums or every_operation")
_SMALL = ("tests/opencl/backends/test_emu.py", "-k", "small_batches")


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
}


def is_caught(fault: Fault) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "tree")
        shutil.copytree(ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*"))
        source = copy / fault.path
        source.write_text(source.read_text().replace(fault.right, fault.wrong))
        command = [sys.executable, "-m", "pytest", "-xq", "--tb=line", *fault.tests]
        done = subprocess.run(command, cwd=copy, capture_output=True, text=True)
    # A fault that only breaks the build shows nothing.
    return done.returncode == 1 and "could not" not in done.stdout and "BUILD" not in done.stdout


if __name__ == "__main__":
    missed = []
    for name in sys.argv[1:] or FAULTS:
        caught = is_caught(FAULTS[name])
        print(f"{name}: {'caught' if caught else 'MISSED'}", flush=True)
        missed += [] if caught else [name]
    sys.exit(bool(missed))
