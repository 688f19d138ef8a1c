"""The ranks of an MPI job: how they agree, and how they stop together.

Every exchange opens with a roll call. A rank that fails answers the next one, so the others hear
of it where they would have waited for it. Only buffers are sent, never pickles.
"""

import json
import logging
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from ftrain.backends.base import Backend
from ftrain.errors import FtrainError
from ftrain.options import Hardware
from ftrain.parallel.groups import open_devices
from ftrain.parallel.ranks import Ranks
from ftrain.parallel.world import USER_ERRORS, Content, OtherRankError, World
from ftrain.utilities import interrupts
from ftrain.utilities.files import PathLike

log = logging.getLogger("ftrain")

# A rank that has failed waits this long for the others to notice, and then aborts the job.
_ABORT_SECONDS = 5
# PoCL's limit on its threads, before and from version 4.
_THREAD_LIMITS = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")


class MpiWorld(World):
    def __init__(self) -> None:
        self._ranks = MPI.COMM_WORLD
        self.rank, self.size = self._ranks.rank, self._ranks.size
        self.leads = self.rank == 0
        self._stopped = False  # all know that the job ends

    @contextmanager
    def together(self) -> Iterator[None]:
        level = log.level
        if not self.leads:
            log.setLevel(logging.ERROR)
        try:
            yield
            with self._exchange():
                pass
        except BaseException as error:
            with interrupts.held():
                if not self._stopped:
                    self._announce(error)
                self._ranks.Barrier()  # a launcher may end all once one has exited
            raise
        finally:
            log.setLevel(level)

    def agree(self, facts: dict[str, Any], remedy: str) -> None:
        with self._exchange():
            first, *others = self._gather(facts)
        for rank, theirs in enumerate(others, 1):
            for name in first | theirs:
                if first.get(name) != theirs.get(name):
                    raise FtrainError(
                        f"the ranks differ in {name}: rank 0 has {first.get(name)}, "
                        f"rank {rank} has {theirs.get(name)}; {remedy}"
                    )

    def load(self, path: PathLike, read: Callable[[PathLike], Content]) -> Content:
        own = read(path) if self.leads else None
        content = Path(path).read_bytes() if self.leads else b""
        with self._exchange():
            content = self._gather_bytes(content)[0]
        if own:
            return own
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "copy").write_bytes(content)
            return read(Path(folder, "copy"))

    def open_backend(self, hardware: Hardware) -> Backend:
        """Ranks on one host take different devices, and divide the cores that they share."""
        cores = sorted(getattr(os, "sched_getaffinity", lambda _: range(os.cpu_count() or 1))(0))
        with self._exchange():
            places = self._gather([MPI.Get_processor_name(), cores])
        host, _ = own = places[self.rank]
        if os.environ.keys().isdisjoint(_THREAD_LIMITS):
            threads = max(len(cores) // places.count(own), 1)
            os.environ.update(dict.fromkeys(_THREAD_LIMITS, str(threads)))
        earlier = sum(other == host for other, _ in places[: self.rank])
        backend = open_devices(hardware, first=earlier * hardware.devices)
        return Ranks(backend, hardware.strategy or "resident", self.rank, self.size, self._add_up)

    def _add_up(self, *buffers: np.ndarray) -> None:
        with self._exchange():
            for buffer in buffers:
                self._ranks.Allreduce(MPI.IN_PLACE, buffer, MPI.SUM)

    @contextmanager
    def _exchange(self) -> Iterator[None]:
        """The block runs on all ranks or on none, and no signal cuts it short."""
        with interrupts.held():
            failures = np.zeros(1, np.int32)
            self._ranks.Iallreduce(MPI.IN_PLACE, failures).Wait()
            if failures[0]:
                rank, cause = self._hear(None)
                raise OtherRankError(f"rank {rank}: {cause}") if cause else KeyboardInterrupt
            yield

    def _announce(self, error: BaseException) -> None:
        """Answer the next roll call with `error`. An interrupt waits for all, to let one save."""
        cause = _cause(error)
        failures = np.ones(1, np.int32)
        answered = self._ranks.Iallreduce(MPI.IN_PLACE, failures)
        deadline = time.monotonic() + _ABORT_SECONDS
        while not answered.Test():
            if cause and time.monotonic() > deadline:
                if not isinstance(error, USER_ERRORS):
                    traceback.print_exception(error)
                print(f"ftrain: rank {self.rank}: {cause}", file=sys.stderr, flush=True)
                self._ranks.Abort(2 if isinstance(error, USER_ERRORS) else 1)
            time.sleep(0.001)
        rank, first_cause = self._hear(cause)
        if first_cause and not cause:
            log.error("Rank %d: %s", rank, first_cause)

    def _hear(self, own: str | None) -> tuple[int, str]:
        """The first rank with a cause, and that cause; an interrupt has none."""
        self._stopped = True
        causes = enumerate(self._gather(own))
        return next(((rank, cause) for rank, cause in causes if cause), (0, ""))

    def _gather(self, value: Any) -> list[Any]:
        return [json.loads(part) for part in self._gather_bytes(json.dumps(value).encode())]

    def _gather_bytes(self, content: bytes) -> list[bytes]:
        sizes = np.empty(self.size, np.int64)
        self._ranks.Allgather(np.array([len(content)], np.int64), sizes)
        joined = np.empty(sizes.sum(), np.uint8)
        self._ranks.Allgatherv(np.frombuffer(content, np.uint8), (joined, sizes.tolist()))
        return [part.tobytes() for part in np.split(joined, sizes.cumsum()[:-1])]


def _cause(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return ""
    if isinstance(error, FtrainError):
        return str(error)
    return traceback.format_exception_only(error)[-1].strip()
