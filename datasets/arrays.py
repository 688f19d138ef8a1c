"""Samples and labels as arrays: from Python, `.npz`, `.npy` or HDF5."""

import dataclasses
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ftrain.datasets import disk, hdf5, labels, layout, lazy, names, scaling
from ftrain.datasets.dataset import Dataset, Reading, Split
from ftrain.datasets.lazy import LazyArray, Samples, check_size
from ftrain.datasets.preprocess import Preprocess
from ftrain.errors import FtrainError

Pairs = dict[str, tuple[Any, Any]]  # samples and labels (or None), by `names.PARTS`

_NEEDED = "it needs the arrays x_train, y_train, x_test, y_test (or just x and y)"
_CONTENTS = {
    "x": {"x", "xs", "images", "image", "imgs", "features", "inputs", "samples", "data"},
    "y": {"y", "ys", "labels", "label", "targets", "target", "masks", "mask", "segmentation"},
}


def read_npz(path: Path, reading: Reading) -> Dataset:
    stored = np.load(path)
    if isinstance(stored, np.ndarray):
        reading.without_labels("it holds one array, and no labels")
        return from_pairs({"train": (stored, None)}, reading)
    with stored:
        check_size(sum(member.file_size for member in stored.zip.infolist()))
        return from_pairs(pairs_of(stored, reading), reading)


def open_npy(file: Path | bytes) -> np.ndarray:
    """The array, mapped: nothing is read before `opened`."""
    array = np.load(io.BytesIO(file)) if isinstance(file, bytes) else np.load(file, mmap_mode="r")
    if not isinstance(array, np.ndarray):
        raise FtrainError("it is a .npz file; give it that extension")
    return array


def read_hdf5(path: Path, reading: Reading) -> Dataset:
    with hdf5.arrays_in(path) as arrays:
        return from_pairs(pairs_of(arrays, reading), reading)


def opened(x: Any, streams: bool | None = None) -> Samples:
    """Any kind of array in memory; or, if it is in a file and `streams`, as a lazy array.

    By default it streams if it is large.
    """
    if not _is_in_file(x):
        return x if isinstance(x, LazyArray) else np.asarray(x)
    streams = lazy.is_large(x.nbytes) if streams is None else streams
    if not (streams and x.ndim and x.size and x.dtype.kind in "buif"):
        check_size(x.nbytes)
        return np.array(x)
    check_size(x.nbytes // len(x))
    return disk.of_memmap(x) if isinstance(x, np.memmap) else hdf5.streamed(x)


def _is_in_file(x: Any) -> bool:
    return isinstance(x, np.memmap) or hdf5.is_array(x)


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


def pairs_of(arrays: Mapping[str, Any], reading: Reading) -> Pairs:
    if set(arrays) == {"arr_0", "arr_1"}:  # as `np.savez(file, x, y)` names them
        return {"train": (arrays["arr_0"], arrays["arr_1"])}
    keys = roles(arrays)
    parts = [p for p in names.PARTS if p == "train" or (p, "x") in keys or (p, "y") in keys]
    if all((part, content) in keys for part in parts for content in "xy"):
        return {part: (arrays[keys[part, "x"]], arrays[keys[part, "y"]]) for part in parts}
    if len(arrays) == 1 and not keys:
        keys = {("train", "x"): next(iter(arrays))}
    # Labels for the test alone mark the anomalies that an autoencoder is to find.
    has_samples = all((part, "x") in keys for part in parts)
    if reading.needs_labels or ("train", "y") in keys or not has_samples:
        raise FtrainError(f"{_NEEDED}, but has {', '.join(arrays) or 'none'}")
    return {part: (arrays[keys[part, "x"]], None) for part in parts}


def from_pairs(pairs: Pairs, reading: Reading) -> Dataset:
    has_labels = pairs["train"][1] is not None
    unlabelled = "" if has_labels else reading.without_labels(f"it has no labels: {_NEEDED}")
    streams = lazy.is_large(sum(x.nbytes for x, _ in pairs.values() if _is_in_file(x)))
    xs, ys, storages = {}, [], {}
    for part, (x, y) in pairs.items():
        title, x = labels.spelt(part), x if _is_in_file(x) else opened(x)
        count = len(x) if x.ndim else 1
        y = np.atleast_1d(opened(y, False)) if has_labels else np.zeros((count, 0), np.float32)
        if x.ndim and x.size and count != len(y):
            raise FtrainError(f"it has {count:,} {title} samples, but {len(y):,} labels")
        xs[part], storages[part] = samples(opened(x, streams), reading, f"the {title} samples")
        kinds = [f"{storages[p]} {layout.guess(xs[p].shape[1:])[1]}" for p in ("train", part)]
        if kinds[0] != kinds[1]:
            raise FtrainError(
                f"its training samples are {kinds[0]}, but its {title} samples {kinds[1]}"
            )
        if reading.image_size and x.ndim > 2 and y.ndim > 2:
            from ftrain.datasets import pixels  # Pillow is slow to import

            y = pixels.resized_targets(y, layout.guess(x.shape[1:])[1][1:], reading.image_size)
        ys.append(y)
        if y[:1].size != ys[0][:1].size:
            raise FtrainError(f"its training labels and its {title} labels differ in shape")
    counts = {part: len(x) for part, x in xs.items()}
    targets = tuple(map(str, getattr(pairs["train"][1], "columns", ())))
    found = _labels(ys, counts, reading, targets)
    splits = {part: Split(_arranged(xs[part]), y) for part, y in found.by_part(counts).items()}
    return dataclasses.replace(
        found.named(Dataset.of(splits, found.classes, reading.seed)),
        preprocess=Preprocess(
            layout=layout.guess(xs["train"].shape[1:])[0], resizes=bool(reading.image_size)
        ),
        storage=storages["train"],
        target_shape=ys[0].shape[1:],
        unlabelled=unlabelled,
    )


def _labels(
    parts: list[np.ndarray], counts: dict[str, int], reading: Reading, targets: tuple[str, ...]
) -> labels.Labels:
    y = np.concatenate([part.reshape(len(part), part[:1].size) for part in parts])
    if y.dtype == object:
        for row in np.flatnonzero((np.equal(y, np.array(None)) | np.not_equal(y, y)).any(axis=1)):
            raise FtrainError(f"the label of sample {row} is missing")
        y = np.array(y.tolist())
    if y.size and y.dtype.kind in "buif":
        _check_finite(y, "the labels")
    return labels.of_array(y, counts, reading.label_kind, targets, reading.ignore_class)


def _arranged(x: Samples) -> Samples:
    order, shape = layout.guess(x.shape[1:])
    return lazy.mapped(x, lambda some: order.arrange(some, shape), keeps_values=True)


def samples(x: Samples, reading: Reading, name: str) -> tuple[Samples, str]:
    """The same numbers on the same axes, as uint8 or float32, and how they were stored."""
    x = lazy.mapped(x, lambda some: some[:, None]) if x.ndim == 1 else x
    if x.dtype.kind not in "buif" or not 2 <= x.ndim <= 4 or x.size == 0:
        raise FtrainError(f"{name} must be numbers on 2 to 4 axes, not {x.dtype} {x.shape}")
    storage = scaling.INTEGERS if x.dtype.kind in "ui" else scaling.FLOATS
    if x.dtype == np.uint8:
        storage = scaling.UINT8
    else:
        low, high = lazy.limits(x)
        kind = np.uint8 if storage == scaling.INTEGERS and low >= 0 and high <= 255 else np.float32
        x = lazy.mapped(x, lambda some: _cast(some, kind), keeps_values=True)
        _check_finite(x, name)
    if reading.image_size and x.ndim > 2:
        from ftrain.datasets import pixels  # Pillow is slow to import

        x = pixels.resized_array(x, reading.image_size, whole=storage != scaling.FLOATS)
    return x, storage


def _cast(x: np.ndarray, kind: type) -> np.ndarray:
    with np.errstate(over="ignore"):
        return x.astype(kind, copy=False)


def _check_finite(values: Samples, name: str) -> None:
    if not np.isfinite(lazy.limits(values)).all():
        bounds = lazy.by_sample(values, lazy.bounds)
        row = int(np.isfinite(bounds).all(axis=1).argmin())
        what = "NaN" if np.isnan(bounds[row]).any() else "infinity"
        raise FtrainError(f"{name} hold {what}, first in sample {row}")
