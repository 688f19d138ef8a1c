"""Programs that pip cannot bring. They come from conda-forge, into ftrain's cache."""

import shutil
from pathlib import Path

from ftrain.errors import FtrainError
from ftrain.utilities.folders import cache_folder

# The conda-forge packages behind each name that `doctor --install` takes.
PACKAGES = {
    "opencl": ["pocl-cpu>=7", "binutils"],  # PoCL links each kernel with ld
    "verilator": ["verilator>=5"],
    "icarus": ["iverilog"],
    "yosys": ["yosys"],
}
_COMPLETE = "ftrain-installed"


def install_command(tool: str) -> str:
    return f"ftrain doctor --install {tool}"


def installed(tool: str) -> Path | None:
    """The prefix that holds the tool, if `install` has finished one."""
    prefix = cache_folder("tools") / tool
    return prefix if (prefix / _COMPLETE).exists() else None


def find_program(program: str, tool: str) -> str | None:
    """The program from ftrain's own install of `tool`, or else from PATH."""
    prefix = installed(tool)
    return (prefix and shutil.which(program, path=prefix / "bin")) or shutil.which(program)


def install(tool: str) -> Path:
    """Install the tool, unless it is there already."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    import filelock

    prefix = cache_folder("tools") / tool
    with filelock.FileLock(prefix.with_suffix(".lock")):
        if not installed(tool):
            shutil.rmtree(prefix, ignore_errors=True)
            # In a thread, because a notebook's own thread already runs an event loop.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(asyncio.run, _install(tool, prefix)).result()
            (prefix / _COMPLETE).touch()
    return prefix


async def _install(tool: str, prefix: Path) -> None:
    import rattler

    try:
        records = await rattler.solve(
            ["conda-forge"],
            PACKAGES[tool],
            gateway=rattler.Gateway(cache_folder("conda/index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_folder("conda/packages"), show_progress=False)
    except Exception as error:  # rattler's errors have no common base
        raise FtrainError(f"cannot install {tool} from conda-forge: {error}") from None
