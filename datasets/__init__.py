"""Data sets: the shipped sample, the downloads, and readers for the user's files."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ftrain.datasets import arrays, downloads, files, names
from ftrain.datasets.dataset import Dataset, Reading
from ftrain.datasets.unreadable import naming
from ftrain.errors import FtrainError

SAMPLE = "mnist-sample"
_SAMPLE_NOTE = (
    "Data: the shipped sample of MNIST, 4,000 digits to train on and 1,000 to test. "
    "--data mnist fetches all of it."
)


def load(source: Any = None, **options: Any) -> Dataset:
    """Read a data set by its name or path, or from arrays. `options` are the fields of `Reading`.

    Arrays come as `(x, y)`, as Keras's `((x_train, y_train), (x_test, y_test))`, or by those names.
    A DataFrame is a table, and may also stand for `x`.
    """
    if isinstance(source, Dataset):
        return source
    reading = Reading(**options)
    if source is None or isinstance(source, str | os.PathLike):
        return _named(SAMPLE if source is None else os.fspath(source), reading)
    with naming("the data"):
        return _from_python(source, reading)


def _named(source: str, reading: Reading) -> Dataset:
    if source == SAMPLE:
        sample = arrays.read_npz(Path(__file__).with_name("mnist_sample.npz"), reading)
        return dataclasses.replace(sample, source=SAMPLE, notes=(_SAMPLE_NOTE,))
    if source in downloads.DOWNLOADS and not Path(source).exists():
        dataset = files.read(downloads.fetch(source), reading)
        classes = dataset.classes and (downloads.DOWNLOADS[source].classes or dataset.classes)
        return dataclasses.replace(dataset, source=source, classes=classes)
    path = Path(source).expanduser()
    if not path.exists():
        known = ", ".join(downloads.DOWNLOADS)
        raise FtrainError(f"{source} is no file or folder, and no known data set ({known})")
    with naming(source):
        return dataclasses.replace(files.read(path, reading), source=str(path.resolve()))


def _from_python(source: Any, reading: Reading) -> Dataset:
    is_pair = isinstance(source, tuple | list) and len(source) == 2
    frames = list(source) if is_pair else [source]
    if all(map(files.is_frame, frames)) and set(frames[0].columns) >= set(frames[-1].columns):
        if 2 * frames[-1].shape[1] > frames[0].shape[1]:  # for training and testing, not x and y
            from ftrain.datasets import cells, tables  # pandas is slow to import

            parts = dict(zip(names.PARTS, map(cells.from_frame, frames), strict=False))
            return tables.from_cells(parts, reading)
    if isinstance(source, Mapping):
        pairs = arrays.pairs_of(source, reading)
    elif hasattr(source, "shape") and not reading.needs_labels:
        pairs = {"train": (source, None)}
    elif not is_pair:
        raise FtrainError(
            f"it must be a name, a path, a DataFrame or arrays, not {type(source).__name__}"
        )
    elif isinstance(source[0], tuple):
        pairs = {"train": source[0], "test": source[1]}
    else:
        x, y = (arrays.open_npy(Path(p)) if isinstance(p, str | os.PathLike) else p for p in source)
        pairs = {"train": (x, y)}
    if files.is_frame(pairs["train"][0]):
        from ftrain.datasets import tables

        return tables.from_frames(pairs, reading)
    return arrays.from_pairs(pairs, reading)
