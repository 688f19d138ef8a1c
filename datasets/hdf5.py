"""Lazy arrays over HDF5 files, from which samples come quickly in any order."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ftrain.datasets import disk, lazy
from ftrain.datasets.lazy import LazyArray, Samples
from ftrain.datasets.unreadable import naming
from ftrain.errors import FtrainError
from ftrain.numbers import ceil_div

SUFFIXES = (".h5", ".hdf5", ".hdf")


def is_array(x: object) -> bool:
    h5py = sys.modules.get("h5py")  # whoever has one has imported it
    return bool(h5py and isinstance(x, h5py.Dataset))


@contextmanager
def arrays_in(path: Path | str) -> Iterator[dict[str, Any]]:
    """The arrays at the top of a file, by name."""
    with _open(path) as file:
        yield {name: item for name, item in file.items() if is_array(item)}


def streamed(array: Any) -> Samples:
    """Samples that lie in the file as they do in memory are read there; others are copied once.

    To read one sample of a compressed chunk, HDF5 unpacks all of the chunk.
    """
    if not (array.id.get_storage_size() or array.is_virtual or array.external):
        raise FtrainError(f"nothing was ever written to its array {array.name.lstrip('/')}")
    path, name = array.file.filename, array.name
    is_on_disk = array.file.driver == "sec2" and array.file.mode == "r"  # with nothing unsaved
    file = disk.File.open(path) if is_on_disk else None
    if file and (starts := _starts(array)):
        x = file.rows(array.shape, array.dtype, starts, (array.chunks or [0])[0])
        if x[-1].tobytes() == array[-1].tobytes():  # not so for a number type that NumPy lacks
            return x
    reopened = functools.cache(lambda: _open(path)[name])

    def read(rows: np.ndarray) -> np.ndarray:
        with naming(path):
            if file:
                file.check()
            source = array or reopened()  # an array is false once its file is closed
            if (np.diff(rows) == 1).all():
                return source[rows[0] : rows[-1] + 1]
            distinct, order = np.unique(rows, return_inverse=True)
            return source[distinct][order]

    # Whole chunks at a time, as far as memory allows, so that each is unpacked once.
    size, chunk = array.nbytes // len(array), (array.chunks or [1])[0]
    most, least = (max(lazy.STREAMED_BYTES // share // size, 1) for share in (2, 32))
    step = ceil_div(chunk, ceil_div(chunk, most)) * max(least // chunk, 1)
    return disk.stored(LazyArray(array.shape, array.dtype, read), step)


def _open(path: Path | str) -> Any:
    import h5py

    return h5py.File(path, "r", locking=False)


def _starts(array: Any) -> list[int]:
    """The byte at which the array begins, or each of its chunks; none unless they hold rows."""
    if array.id.get_create_plist().get_nfilters():
        return []
    if not array.chunks:
        offset = array.id.get_offset()
        return [offset] if offset and array.id.get_storage_size() == array.nbytes else []
    if array.chunks[1:] != array.shape[1:] or not hasattr(array.id, "chunk_iter"):
        return []
    found: dict[int, int] = {}
    array.id.chunk_iter(lambda chunk: found.update({chunk.chunk_offset[0]: chunk.byte_offset}))
    rows = range(0, len(array), array.chunks[0])
    return [found[row] for row in rows] if found.keys() == set(rows) else []
