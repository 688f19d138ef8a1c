"""The processes that train together: those that `mpiexec` started, or this one alone."""

import importlib.util
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from ftrain.backends.base import Backend
from ftrain.errors import FtrainError
from ftrain.options import Hardware
from ftrain.parallel.groups import open_devices
from ftrain.utilities.files import PathLike

# Set by the launchers of MPICH and its relatives, and of Open MPI.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
# Set by PMIx launchers, such as Slurm's, which give no size.
_RANK = "PMIX_RANK"
# Those that the command line shows without a traceback.
USER_ERRORS = (FtrainError, OSError, MemoryError)

Content = TypeVar("Content")


class OtherRankError(FtrainError):
    """The job ends because of something that happened in another process."""


class World:
    """This process alone."""

    size = 1
    leads = True  # whether this is the process that prints and writes

    def together(self) -> AbstractContextManager[None]:
        """Whatever ends this block early in one process ends it in all."""
        return nullcontext()

    def agree(self, facts: dict[str, Any], remedy: str) -> None:
        """Refuse to go on unless all have the same facts."""

    def load(self, path: PathLike, read: Callable[[PathLike], Content]) -> Content:
        """The leader's file; other hosts need no copy of it."""
        return read(path)

    def open_backend(self, hardware: Hardware) -> Backend:
        """The devices of all processes, as one."""
        return open_devices(hardware)


def world() -> World:
    """MPI is imported only in a process that its launcher started."""
    launched = next((int(os.environ[name]) for name in _SIZES if name in os.environ), None)
    if launched == 1 or (launched is None and _RANK not in os.environ):
        return World()
    if not importlib.util.find_spec("mpi4py"):
        raise FtrainError('training under mpiexec needs mpi4py: pip install "ftrain[mpi]"')
    from ftrain.parallel.mpi import MpiWorld

    joined = MpiWorld()
    if launched not in (None, joined.size):
        raise FtrainError(
            f"mpiexec started {launched} ranks, but mpi4py sees {joined.size}; "
            "use the mpiexec of the MPI library that mpi4py loads"
        )
    return joined if joined.size > 1 else World()
