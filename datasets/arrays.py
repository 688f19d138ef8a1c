"""Samples and labels as arrays: from Python, `.npz`, `.npy` or HDF5."""

import dataclasses
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ftrain.datasets import labels, layout, names, scaling
from ftrain.datasets.dataset import Dataset, Reading, Split, check_size
from ftrain.datasets.preprocess import Preprocess
from ftrain.errors import FtrainError

Pairs = dict[str, tuple[Any, Any]]  # samples and labels, by `names.PARTS`

_CONTENTS = {
    "x": {"x", "xs", "images", "image", "imgs", "features", "inputs", "samples", "data"},
    "y": {"y", "ys", "labels", "label", "targets", "target"},
}


def read_npz(path: Path, reading: Reading) -> Dataset:
    stored = np.load(path)
    if isinstance(stored, np.ndarray):
        raise FtrainError("it holds one array, and no labels")
    with stored:
        check_size(sum(member.file_size for member in stored.zip.infolist()))
        return from_pairs(pairs_of(stored), reading)


def read_npy(file: Path | bytes) -> np.ndarray:
    array = np.load(io.BytesIO(file)) if isinstance(file, bytes) else np.load(file, mmap_mode="r")
    if not isinstance(array, np.ndarray):
        raise FtrainError("it is a .npz file; give it that extension")
    check_size(array.nbytes)
    return np.array(array)


def read_hdf5(path: Path, reading: Reading) -> Dataset:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        arrays = {name: item for name, item in file.items() if isinstance(item, h5py.Dataset)}
        check_size(sum(array.nbytes for array in arrays.values()))
        return from_pairs(pairs_of(arrays), reading)


def roles(keys: Iterable[str]) -> dict[tuple[str, str], str]:
    """The names of arrays, such as `x_train` or `val_labels`, by part and by "x" or "y"."""
    found: dict[tuple[str, str], str] = {}
    for key in sorted(keys, key=lambda key: (not names.part_of(key), len(key), key)):
        words = set(names.words(key))
        for content in ("y", "x"):
            if words & _CONTENTS[content] and not words & {"name", "names"}:
                found.setdefault((names.part_of(key) or "train", content), key)
                break
    return found


def family(key: str) -> list[str]:
    """What is left of an array's name without its role: the same for arrays of one data set."""
    words = re.findall(r"[^\W\d_]+|\d+", key.casefold())
    return [w for w in words if not names.part_of(w) and w not in _CONTENTS["x"] | _CONTENTS["y"]]


def pairs_of(arrays: Mapping[str, Any]) -> Pairs:
    if set(arrays) == {"arr_0", "arr_1"}:  # as `np.savez(file, x, y)` names them
        return {"train": (arrays["arr_0"], arrays["arr_1"])}
    keys = roles(arrays)
    parts = [p for p in names.PARTS if p == "train" or (p, "x") in keys or (p, "y") in keys]
    if not all((part, content) in keys for part in parts for content in "xy"):
        raise FtrainError(
            "it needs the arrays x_train, y_train, x_test, y_test (or just x and y), "
            f"but has {', '.join(arrays) or 'none'}"
        )
    return {part: (arrays[keys[part, "x"]], arrays[keys[part, "y"]]) for part in parts}


def from_pairs(pairs: Pairs, reading: Reading) -> Dataset:
    xs, ys, storages = {}, [], {}
    for part, (x, y) in pairs.items():
        title = labels.spelt(part)
        xs[part], storages[part] = samples(np.asarray(x), reading, f"the {title} samples")
        ys.append(np.atleast_1d(np.asarray(y)))
        if len(xs[part]) != len(ys[-1]):
            raise FtrainError(
                f"it has {len(xs[part]):,} {title} samples, but {len(ys[-1]):,} labels"
            )
        kinds = [f"{storages[p]} {layout.guess(xs[p].shape[1:])[1]}" for p in ("train", part)]
        if kinds[0] != kinds[1]:
            raise FtrainError(
                f"its training samples are {kinds[0]}, but its {title} samples {kinds[1]}"
            )
        ys[-1] = ys[-1].reshape(len(ys[-1]), -1)
        if ys[-1].shape[1] != ys[0].shape[1]:
            raise FtrainError(f"its training labels and its {title} labels differ in shape")
    y, counts = np.concatenate(ys), {part: len(x) for part, x in xs.items()}
    if y.dtype == object:
        for row in np.flatnonzero((np.equal(y, np.array(None)) | np.not_equal(y, y)).any(axis=1)):
            raise FtrainError(f"the label of sample {row} is missing")
        y = np.array(y.tolist())
    if y.dtype.kind in "buif":
        _check_finite(y, "the labels")
    targets = tuple(map(str, getattr(pairs["train"][1], "columns", ())))
    found = labels.of_array(y, counts, reading.label_kind, targets)
    order, shape = layout.guess(xs["train"].shape[1:])
    splits = {
        part: Split(layout.guess(xs[part].shape[1:])[0].arrange(xs[part], shape), y)
        for part, y in found.by_part(counts).items()
    }
    return dataclasses.replace(
        found.named(Dataset.of(splits, found.classes, reading.seed)),
        preprocess=Preprocess(layout=order, resizes=bool(reading.image_size)),
        storage=storages["train"],
    )


def samples(x: np.ndarray, reading: Reading, name: str) -> tuple[np.ndarray, str]:
    """The same numbers on the same axes, as uint8 or float32, and how they were stored."""
    x = x[:, None] if x.ndim == 1 else x
    if x.dtype.kind not in "buif" or not 2 <= x.ndim <= 4 or x.size == 0:
        raise FtrainError(f"{name} must be numbers on 2 to 4 axes, not {x.dtype} {x.shape}")
    storage = scaling.INTEGERS if x.dtype.kind in "ui" else scaling.FLOATS
    storage = scaling.UINT8 if x.dtype == np.uint8 else storage
    are_bytes = x.dtype.kind in "ui" and x.min() >= 0 and x.max() <= 255
    with np.errstate(over="ignore"):
        x = x.astype(np.uint8 if are_bytes else np.float32, copy=False)
    _check_finite(x, name)
    if reading.image_size and x.ndim > 2:
        from ftrain.datasets import pixels  # Pillow is slow to import

        x = pixels.resized_array(x, reading.image_size, whole=storage != scaling.FLOATS)
    return x, storage


def _check_finite(values: np.ndarray, name: str) -> None:
    if not (np.isfinite(values.min()) and np.isfinite(values.max())):
        row = next(index for index, one in enumerate(values) if not np.isfinite(one).all())
        what = "NaN" if np.isnan(values[row]).any() else "infinity"
        raise FtrainError(f"{name} hold {what}, first in sample {row}")
