"""Folders of images that are named after their classes."""

import dataclasses
import itertools
import re
import unicodedata
from collections import Counter
from pathlib import PurePosixPath

import numpy as np

from ftrain.datasets import decoding, names
from ftrain.datasets.archives import IMAGE_SUFFIXES, Files
from ftrain.datasets.dataset import Dataset, Reading, Split
from ftrain.datasets.pixels import Picture
from ftrain.datasets.unreadable import naming
from ftrain.errors import FtrainError
from ftrain.numbers import ceil_div

# Where the model leaves the size open, photographs are scaled down to this.
_LONGEST_SIDE = 128
_SIZES_SAMPLED = 200


def read_classes(files: Files, reading: Reading) -> Dataset:
    images = _without_common_folder(
        {n: f for n, f in files.items() if n.suffix.lower() in IMAGE_SUFFIXES}
    )
    if not images:
        raise FtrainError(
            "it holds no IDX files, no train.csv, no x.npy and y.npy, and no images in folders "
            "named after classes"
        )
    parts = _split_by_folder(images)
    classes = sorted({name.parts[0] for name in parts["train"]}, key=_natural_order)
    numbers = {name: number for number, name in enumerate(classes)}
    for part, inside in parts.items():
        if unknown := {name.parts[0] for name in inside} - numbers.keys():
            raise FtrainError(
                f"the class {min(unknown)!r} has {part} images, but none for training"
            )
    shape = reading.shape or (3, *(reading.image_size or _usual_size(parts["train"])))
    listed = [
        (name, inside[name])
        for inside in parts.values()
        for name in sorted(inside, key=lambda name: (numbers[name.parts[0]], name.parts))
    ]
    x, storage, resized = decoding.read_all(listed, shape, may_be_grey=not reading.shape)
    y = np.array([numbers[name.parts[0]] for name, _ in listed], np.int64)
    ends = itertools.pairwise(itertools.accumulate(map(len, parts.values()), initial=0))
    splits = {part: Split(x, y).take(slice(*end)) for part, end in zip(parts, ends, strict=True)}
    notes = []
    if resized:
        notes.append(f"{resized:,} images were scaled to {shape[1]}x{shape[2]}.")
    if ignored := len(files) - len(listed):
        notes.append(f"{ignored:,} files were left out: no images, or in no class of a used split.")
    dataset = Dataset.of(splits, tuple(classes), reading.seed)
    return dataclasses.replace(dataset, notes=tuple(notes), storage=storage, from_folders=True)


def _without_common_folder(images: Files) -> Files:
    """Step into the one folder that holds everything, as in most archives."""
    images = {name: file for name, file in images.items() if len(name.parts) > 1}
    while len({name.parts[0] for name in images}) == 1:
        inner = _inside(images, next(iter(images)).parts[0])
        if not inner:
            break
        images = inner
    return images


def _inside(images: Files, folder: str) -> Files:
    """The images in the folders within `folder`."""
    return {
        PurePosixPath(*name.parts[1:]): file
        for name, file in images.items()
        if name.parts[0] == folder and len(name.parts) > 2
    }


def _split_by_folder(images: Files) -> dict[str, Files]:
    """The images of each part, by a path that starts with their class."""
    folders = sorted({name.parts[0] for name in images}, key=lambda name: (len(name), name))
    parts: dict[str, Files] = {}
    for part in names.PARTS:
        for folder in folders:
            if names.part_of(folder) == part and (inside := _inside(images, folder)):
                parts[part] = _without_common_folder(inside)
                break
    if "train" not in parts:  # "train" may be a class, beside "car"
        if len(folders) > 1 and all(map(names.part_of, folders)):
            raise FtrainError(
                f"its images lie in {' and '.join(folders)}, which are no classes; "
                "put them in a folder for each class within those"
            )
        return {"train": images}
    classes = {name.parts[0] for name in parts["train"]}
    if "test" not in parts and "validation" in parts:
        parts["test"] = parts.pop("validation")
    if len(classes) > 1 and "test" in parts:
        only, *others = {name.parts[0] for name in parts["test"]}
        if not others and only not in classes and names.part_of(only):
            del parts["test"]  # as test/test/1.jpg, which has no label
    return parts


def _natural_order(name: str) -> list[str | int]:
    parts = re.split(r"(\d+)", unicodedata.normalize("NFC", name).casefold())
    return [*(int(part) if index % 2 else part for index, part in enumerate(parts)), -1, name]


def _usual_size(images: Files) -> tuple[int, int]:
    listed = sorted(images)
    sizes: Counter[tuple[int, int]] = Counter()
    for name in listed[:: ceil_div(len(listed), _SIZES_SAMPLED)]:
        with naming(name):
            sizes[Picture(images[name]).size] += 1
    rows, columns = sizes.most_common(1)[0][0]
    scale = min(_LONGEST_SIDE / max(rows, columns), 1)
    return max(round(rows * scale), 1), max(round(columns * scale), 1)
