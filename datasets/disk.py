"""Lazy arrays over files: the user's own, and temporary ones that hold decoded samples.

Files are read, never mapped: mapped pages count as the process's memory, and a mapped file that
shrinks ends the process.
"""

import io
import logging
import math
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ftrain.datasets import lazy
from ftrain.datasets.lazy import LazyArray, Samples
from ftrain.datasets.unreadable import naming
from ftrain.errors import FtrainError
from ftrain.utilities.folders import cache_folder

log = logging.getLogger(__name__)

# Rows that lie this close are read in one go, with those between them.
_NEAR_ROWS, _NEAR_BYTES = 16, 16 << 10
_USABLE_SHARE = 0.8  # of the free space on the cache's disk


class File:
    """An open file that any thread may read, and that must stay as it is."""

    def __init__(self, file: io.FileIO, name: str) -> None:
        self._file, self._name, self._lock = file, name, threading.Lock()
        self._state = self._now()
        weakref.finalize(self, file.close)

    @classmethod
    def open(cls, path: str) -> "File":
        return cls(io.FileIO(path), path)

    @classmethod
    def temporary(cls) -> "File":
        """It has no name, so it goes with the process however that ends."""
        file = tempfile.TemporaryFile(buffering=0, dir=cache_folder("scratch"))
        return cls(file, "the temporary file of samples")

    def append(self, content: bytearray) -> None:
        self._file.seek(0, os.SEEK_END)
        rest = memoryview(content)
        while rest:
            rest = rest[self._file.write(rest) :]
        self._state = self._now()

    def read(self, positions: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The bytes of these stretches, one after another."""
        content = np.empty(sizes.sum(), np.uint8)
        view, done = content.data, 0
        with naming(self._name), self._lock:
            for position, end in zip(positions.tolist(), sizes.cumsum().tolist(), strict=True):
                self._file.seek(position)
                while done < end:
                    if not (count := self._file.readinto(view[done:end])):
                        raise EOFError
                    done += count
            self.check()
        return content

    def check(self) -> None:
        if self._now() != self._state:
            raise FtrainError("it has changed since it was opened")

    def rows(
        self, shape: Sequence[int], dtype: Any, starts: Sequence[int], chunk: int = 0
    ) -> LazyArray:
        """The array that begins at byte `starts[0]`, or of which each start has `chunk` rows."""
        size, chunk = math.prod(shape[1:]) * np.dtype(dtype).itemsize, chunk or shape[0]
        offsets, reach = np.array(starts, np.int64), min(_NEAR_BYTES // size + 1, _NEAR_ROWS)

        def read(rows: np.ndarray) -> np.ndarray:
            chunks, steps = rows // chunk, np.diff(rows, prepend=rows[0])
            joins = (steps > 0) & (steps <= reach) & (np.diff(chunks, prepend=0) == 0)
            places = np.where(joins, steps, 1).cumsum() - 1  # among the rows that are read
            firsts = np.flatnonzero(~joins)
            counts = np.diff(places[firsts], append=places[-1] + 1)
            positions = offsets[chunks[firsts]] + rows[firsts] % chunk * size
            x = self.read(positions, counts * size).view(dtype).reshape(-1, *shape[1:])
            return x if len(x) == len(rows) else x[places]

        return LazyArray(shape, dtype, read)

    def _now(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns


def of_memmap(x: np.memmap) -> Samples:
    """Read from the map's file, where that holds just what the map shows."""
    if not (isinstance(x.base, mmap.mmap) and x.mode == "r" and os.path.exists(x.filename or "")):
        return lazy.of(np.asarray(x))
    file, shape, dtype, offset = File.open(str(x.filename)), x.shape, x.dtype, x.offset
    if x.flags.c_contiguous:
        return file.rows(shape, dtype, [offset])
    # In Fortran's order, as pandas saves, a sample has one value in each of the file's rows.
    columns = offset + np.arange(math.prod(shape[1:])) * len(x) * dtype.itemsize

    def read_range(start: int, stop: int) -> np.ndarray:
        sizes = np.full(len(columns), (stop - start) * dtype.itemsize)
        content = file.read(columns + start * dtype.itemsize, sizes)
        return np.ascontiguousarray(content.view(dtype).reshape(*shape[:0:-1], -1).T)

    def read(rows: np.ndarray) -> np.ndarray:
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        return np.concatenate([read_range(run[0], run[-1] + 1) for run in runs])

    slow = LazyArray(shape, dtype, read)
    return stored(slow, max(lazy.STREAMED_BYTES // 8 // (len(columns) * dtype.itemsize), 1))


def stored(x: Samples, step: int = 64) -> Samples:
    """Samples that are slow to make, made once: `step` at a time, into memory or a file."""
    if lazy.is_large(x.nbytes) and not has_room(x.nbytes):
        return x
    spool = Spool(x.nbytes)
    for start in range(0, len(x), step):
        spool.append(x[start : start + step])
    return spool.finished()


def has_room(size: int) -> bool:
    """Whether the cache's disk can take a temporary file of this size. Tells the user."""
    folder = cache_folder("scratch")
    if size <= _USABLE_SHARE * shutil.disk_usage(folder).free:
        log.info("Decoding the samples once, into a temporary file of up to %s.", _in_gb(size))
        return True
    log.warning(
        "%s has no room for %s of decoded samples, so they are decoded at each use, which is "
        "slower. FTRAIN_CACHE can name a folder on another disk.",
        *(folder, _in_gb(size)),
    )
    return False


class Spool:
    """Collects samples of one shape and type: in memory or, if many, in a temporary file."""

    def __init__(self, expected_bytes: int = 0) -> None:
        self._expected, self._count = expected_bytes, 0
        self._waiting = bytearray()  # which grows in place, unlike an array
        self._file: File | None = None

    def append(self, x: np.ndarray) -> None:
        self._waiting += np.ascontiguousarray(x).reshape(-1).view(np.uint8).data
        self._sample, self._dtype, self._count = x.shape[1:], x.dtype, self._count + len(x)
        if self._file or lazy.is_large(max(len(self._waiting), self._expected)):
            self._write()

    def finished(self) -> Samples:
        shape = (self._count, *self._sample)
        if self._file:
            return self._file.rows(shape, self._dtype, [0])
        return np.frombuffer(self._waiting, self._dtype).reshape(shape)

    def _write(self) -> None:
        try:
            self._file = self._file or File.temporary()
            self._file.append(self._waiting)
        except OSError as error:
            raise FtrainError(
                f"the decoded samples cannot be kept in {cache_folder('scratch')} "
                f"({error.strerror}); FTRAIN_CACHE can name a folder on another disk"
            ) from None
        self._waiting = bytearray()


def _in_gb(size: int) -> str:
    return f"{size / 1e9:,.1f} GB"
