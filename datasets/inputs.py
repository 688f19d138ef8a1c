"""Samples without labels, as `predict` takes them."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ftrain.datasets import archives, arrays, files, hdf5, pixels
from ftrain.datasets.archives import IMAGE_SUFFIXES, TABLE_SUFFIXES
from ftrain.datasets.dataset import Reading
from ftrain.datasets.lazy import Samples, check_size
from ftrain.datasets.unreadable import naming
from ftrain.errors import FtrainError
from ftrain.utilities.ahead import THREADS, map_ahead


class Inputs(NamedTuple):
    """The samples of one file or array, with their own numbers and axes."""

    source: str
    names: list[str]
    x: Samples
    storage: str  # one of `scaling`'s kinds


def read_inputs(source: Any, reading: Reading, notes: list[str]) -> Iterator[Inputs]:
    """Read an array, a DataFrame, a file, or each image under a folder.

    Images are given `reading.shape` or `reading.image_size`, or else keep their own size.
    """
    if not isinstance(source, str | os.PathLike):
        numbers, x, storage = _from_python(source, reading, notes)
        yield Inputs("the input", [str(number) for number in numbers], x, storage)
    elif Path(source).is_dir():
        found = archives.folder_files(Path(source))
        names = sorted(name for name in found if name.suffix.lower() in IMAGE_SUFFIXES)
        if not names:
            raise FtrainError(f"{source} holds no images")
        paths = (Path(source, name) for name in names)
        yield from map_ahead(lambda p: next(read_inputs(p, reading, notes)), paths, 16, THREADS)
    else:
        with naming(source):
            numbers, x, storage = _from_file(Path(source), reading, notes)
        titles = [str(source)] if numbers == [0] else [f"{source}[{n}]" for n in numbers]
        yield Inputs(str(source), titles, x, storage)


_Read = tuple[list[int], Samples, str]  # each sample's number, the samples, and their storage


def _from_python(source: Any, reading: Reading, notes: list[str]) -> _Read:
    is_row = (
        reading.columns and type(source).__name__ == "Series" and source.index.dtype.kind != "i"
    )
    if is_row:
        source = source.to_frame().T.infer_objects()
    if not files.is_frame(source):
        return _from_array(source, reading)
    from ftrain.datasets import cells, tables

    return list(range(len(source))), *tables.read_rows(cells.from_frame(source), reading, notes)


def _from_file(path: Path, reading: Reading, notes: list[str]) -> _Read:
    suffix = path.suffix.lower()
    if not path.exists():
        raise FtrainError("no such file")
    if suffix in IMAGE_SUFFIXES:
        picture = pixels.Picture(path)
        shape = reading.shape or (picture.channels, *(reading.image_size or picture.size))
        return [0], picture.pixels(shape)[None], picture.storage
    if path.name.lower().endswith(TABLE_SUFFIXES):
        from ftrain.datasets import table_files, tables

        table = table_files.read_cells(path.name, path, reading.columns)
        return (table.lines - table.first_line).tolist(), *tables.read_rows(table, reading, notes)
    if suffix == ".npy":
        return _from_array(arrays.open_npy(path), reading)
    if suffix == ".npz":
        with np.load(path) as stored:
            check_size(sum(member.file_size for member in stored.zip.infolist()))
            return _from_array(_test_samples(stored), reading)
    if suffix in hdf5.SUFFIXES:
        with hdf5.arrays_in(path) as named:
            return _from_array(_test_samples(named), reading)
    raise FtrainError("inputs must be images, tables, .npy, .npz or .h5")


def _test_samples(named: Mapping[str, Any]) -> Any:
    keys = arrays.roles(named)
    key = keys.get(("test", "x")) or keys.get(("train", "x"))
    if not key and len(named) != 1:
        raise FtrainError("it needs one array, or one named x_test or x")
    return named[key or next(iter(named))]


def _from_array(source: Any, reading: Reading) -> _Read:
    x = arrays.opened(source)
    # One sample may come without the samples' axis.
    if reading.features:
        is_one = x.size == reading.features and (x.ndim < 2 or len(x) > 1)
    else:
        is_one = x.ndim == 1
    x, storage = arrays.samples(np.asarray(x)[None] if is_one else x, reading, "the samples")
    return list(range(len(x))), x, storage
