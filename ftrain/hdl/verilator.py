"""Building Verilog and a C++ harness into a simulator, with Verilator."""

import os
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from ftrain.errors import FtrainError
from ftrain.utilities import tools
from ftrain.utilities.generated import write_files

_COMMON_OPTIONS = (
    *("--cc", "--exe", "--build", "-j", "0", "-O3", "--x-assign", "fast", "--x-initial", "fast"),
    *("-Wno-fatal", "-Wno-lint", "-Wno-style", "-MAKEFLAGS", "OPT_FAST=-O1 OPT_GLOBAL=-O0"),
)


def find_verilator() -> str:
    verilator = tools.find_program("verilator", "verilator")
    if not verilator:
        raise FtrainError(
            "--backend rtl needs Verilator 5 and a C++ compiler; install them with "
            f"`apt-get install verilator g++ make` or `{tools.install_command('verilator')}`"
        )
    return verilator


def verilate(files: Mapping[str, str], options: Sequence[str], folder: Path) -> None:
    """Write the files into `folder`, and build those that are Verilog or C++."""
    verilator = find_verilator()
    write_files(folder, files, force=True)
    sources = [name for name in files if name.endswith((".v", ".cpp"))]
    # conda-forge's Verilator brings its own compiler.
    search = os.pathsep.join((str(Path(verilator).parent), *os.get_exec_path()))
    done = subprocess.run(
        [verilator, *_COMMON_OPTIONS, *options, *sources],
        cwd=folder,
        env={**os.environ, "PATH": search},
        capture_output=True,
        text=True,
    )
    shutil.rmtree(folder / "obj_dir", ignore_errors=True)
    if done.returncode:
        raise FtrainError(f"Verilator could not build the design:\n{done.stderr[-2000:]}")
