"""Choosing the reader for a file, a folder or an archive."""

import sys
from pathlib import Path, PurePosixPath

import numpy as np

from ftrain.datasets import archives, arrays, cifar, hdf5, idx, names
from ftrain.datasets.archives import IMAGE_SUFFIXES, TABLE_SUFFIXES, Files
from ftrain.datasets.dataset import Dataset, Reading
from ftrain.datasets.unreadable import naming
from ftrain.errors import FtrainError


def is_frame(source: object) -> bool:
    pandas = sys.modules.get("pandas")  # whoever has a DataFrame has imported it
    return bool(pandas and isinstance(source, pandas.DataFrame))


def read(path: Path, reading: Reading) -> Dataset:
    name = path.name.lower()
    if path.is_dir():
        entries = [entry for entry in path.iterdir() if not archives.is_hidden(entry.name)]
        if idx_files := idx.find_files(entries):
            return idx.read_files(idx_files, reading)
        if len(entries) == 1:
            if entries[0].is_file() or idx.find_files(entries[0].iterdir()):
                return read(entries[0], reading)
        return _read_files(archives.folder_files(path), reading)
    if name.endswith(archives.SUFFIXES):
        return _read_files(archives.archive_files(path), reading)
    if name.endswith(".npz"):
        return arrays.read_npz(path, reading)
    if name.endswith(".npy"):
        return _read_arrays(_with_siblings(path, reading), reading)
    if name.endswith(hdf5.SUFFIXES):
        return arrays.read_hdf5(path, reading)
    if name.endswith(TABLE_SUFFIXES):
        from ftrain.datasets import table_files, tables  # pandas is slow to import

        table = table_files.read_cells(path.name, path, reading.columns)
        return tables.from_cells({"train": table}, reading)
    raise FtrainError(
        "data must be a folder, an archive (.zip .tar), arrays (.npz .npy .h5) or a table "
        "(.csv .tsv .txt .data .csv.gz .xlsx .parquet)"
    )


def _read_files(files: Files, reading: Reading) -> Dataset:
    if cifar.holds_batches(files):
        return cifar.read_batches(files, reading)
    if len({name.parent for name in files if name.suffix.lower() in IMAGE_SUFFIXES}) < 2:
        if stored := {n: f for n, f in files.items() if n.suffix.lower() == ".npy"}:
            return _read_arrays(stored, reading)
        if tables := {n: f for n, f in files.items() if n.name.lower().endswith(TABLE_SUFFIXES)}:
            if parts := _tables_by_part(tables):
                return _read_tables({part: (n, tables[n]) for part, n in parts.items()}, reading)
    from ftrain.datasets import images

    return images.read(files, reading)


def _tables_by_part(tables: Files) -> dict[str, PurePosixPath]:
    """Empty where none is for training."""
    parts = {}
    for part in names.PARTS:
        found = sorted(name for name in tables if names.part_of(name.name) == part)
        found = [name for name in found if name.name.lower().split(".")[0] == part] or found
        if len(found) > 1:
            raise FtrainError(f"both {found[0]} and {found[1]} may be its {part} table; name one")
        if found:
            parts[part] = found[0]
    if not parts:
        found = [name for name in tables if name.suffix.lower() != ".txt"] or list(tables)
        return {"train": found[0]} if len(found) == 1 else {}
    return parts if "train" in parts else {}


def _read_tables(parts: dict[str, tuple[PurePosixPath, Path | bytes]], reading: Reading) -> Dataset:
    from ftrain.datasets import table_files, tables

    read = {}
    for part, (name, file) in parts.items():
        with naming(name):
            read[part] = table_files.read_cells(name.name, file, reading.columns)
    return tables.from_cells(read, reading)


def _read_arrays(files: Files, reading: Reading) -> Dataset:
    named = {name.with_suffix("").as_posix(): file for name, file in files.items()}

    def open_named(name: str) -> np.ndarray:
        with naming(f"{name}.npy"):
            return arrays.open_npy(named[name])

    pairs = arrays.pairs_of({name: name for name in named}, reading)
    found = {part: (open_named(x), y and open_named(y)) for part, (x, y) in pairs.items()}
    return arrays.from_pairs(found, reading)


def _with_siblings(path: Path, reading: Reading) -> Files:
    """`x.npy` with `y.npy`, or `a_x_train.npy` with all of `a_y_train.npy`, `a_x_test.npy`..."""
    own = arrays.roles([path.stem])
    siblings: Files = {
        PurePosixPath(other.name): other
        for other in sorted(path.parent.glob("*.npy"))
        if arrays.family(other.stem) == arrays.family(path.stem)
        and (names.part_of(other.stem) is None) == (names.part_of(path.stem) is None)
    }
    if not own or len(siblings) < 2:
        reading.without_labels(
            "it holds one array, and no labels; put x.npy and y.npy side by side"
        )
        return {PurePosixPath("x.npy"): path}
    if ("train", "x") not in own and ("train", "y") not in own:
        # Named alone, test samples are all of the data.
        part = names.part_of(path.stem)
        alike = arrays.roles(n.stem for n in siblings if names.part_of(n.stem) == part)
        return {PurePosixPath(f"{c}.npy"): path.with_stem(stem) for (_, c), stem in alike.items()}
    return siblings
