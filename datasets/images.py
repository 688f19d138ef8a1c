"""Folders of images: named after their classes, beside their masks, or without labels."""

import dataclasses
import itertools
import re
import unicodedata
from collections import Counter
from pathlib import PurePosixPath

import numpy as np

from ftrain.datasets import decoding, labels, masks, names
from ftrain.datasets.archives import IMAGE_SUFFIXES, Files
from ftrain.datasets.dataset import Dataset, Reading, Split
from ftrain.datasets.labels import Labels
from ftrain.datasets.pixels import Picture
from ftrain.datasets.unreadable import naming
from ftrain.errors import FtrainError
from ftrain.ir.window import Shape
from ftrain.numbers import ceil_div

# Where the model leaves the size open, photographs are scaled down to this.
_LONGEST_SIDE = 128
_SIZES_SAMPLED = 200


def read(files: Files, reading: Reading) -> Dataset:
    images = {name: file for name, file in files.items() if name.suffix.lower() in IMAGE_SUFFIXES}
    if pairs := masks.find_pairs(images):
        dataset, used = _read_with_masks(images, pairs, reading)
    elif refusal := _why_no_classes(inner := _without_common_folder(images)):
        if not images:
            raise FtrainError(refusal)
        dataset, used = _read_unlabelled(images, reading.without_labels(refusal), reading)
    else:
        dataset, used = _read_classes(inner, reading)
    if ignored := len(files) - used:
        note = f"{ignored:,} files were left out: no images, or in no class of a used split."
        dataset = dataclasses.replace(dataset, notes=(*dataset.notes, note))
    return dataset


def _read_classes(images: Files, reading: Reading) -> tuple[Dataset, int]:
    """The data set, and how many files it is made of."""
    parts = _split_by_folder(images)
    classes = sorted({name.parts[0] for name in parts["train"]}, key=_natural_order)
    numbers = {name: number for number, name in enumerate(classes)}
    for part, inside in parts.items():
        if unknown := {name.parts[0] for name in inside} - numbers.keys():
            raise FtrainError(
                f"the class {min(unknown)!r} has {part} images, but none for training"
            )
        order = sorted(inside, key=lambda name: (numbers[name.parts[0]], name.parts))
        parts[part] = {name: inside[name] for name in order}
    y = np.array([numbers[name.parts[0]] for inside in parts.values() for name in inside], np.int64)
    dataset = _dataset(parts, _shape(parts, reading), Labels(y, tuple(classes)), reading)
    return dataclasses.replace(dataset, from_folders=True), len(y)


def _read_with_masks(images: Files, pairs: masks.Pairs, reading: Reading) -> tuple[Dataset, int]:
    parts = {part: {name: images[name] for name in own} for part, own in pairs.items()}
    shape = _shape(parts, reading)
    listed = [(name, images[name]) for own in pairs.values() for name in own.values()]
    y = masks.read(listed, shape[1:]).reshape(len(listed), -1)
    dataset = _dataset(parts, shape, labels.of_rows(y, (), reading.label_kind), reading)
    return dataclasses.replace(dataset, target_shape=shape[1:]), 2 * len(y)


def _read_unlabelled(images: Files, refusal: str, reading: Reading) -> tuple[Dataset, int]:
    parts: dict[str, Files] = {part: {} for part in names.PARTS}
    for name in sorted(images):
        parts[names.part_of(name.parent.name) or "train"][name] = images[name]
    if not parts["train"]:
        raise FtrainError(refusal)
    parts = {part: inside for part, inside in parts.items() if inside}
    no_labels = Labels(np.zeros((len(images), 0), np.float32))
    dataset = _dataset(parts, _shape(parts, reading), no_labels, reading)
    return dataclasses.replace(dataset, unlabelled=refusal), len(images)


def _shape(parts: dict[str, Files], reading: Reading) -> Shape:
    return reading.shape or (3, *(reading.image_size or _usual_size(parts["train"])))


def _dataset(parts: dict[str, Files], shape: Shape, found: Labels, reading: Reading) -> Dataset:
    """From each part's images in order, and the labels of them all."""
    listed = [entry for inside in parts.values() for entry in inside.items()]
    x, storage, resized = decoding.read_all(listed, shape, may_be_grey=not reading.shape)
    ends = itertools.pairwise(itertools.accumulate(map(len, parts.values()), initial=0))
    whole = Split(x, found.y)
    splits = {part: whole.take(slice(*end)) for part, end in zip(parts, ends, strict=True)}
    notes = (f"{resized:,} images were scaled to {shape[1]}x{shape[2]}.",) if resized else ()
    dataset = found.named(Dataset.of(splits, found.classes, reading.seed))
    return dataclasses.replace(dataset, notes=notes, storage=storage)


def _why_no_classes(images: Files) -> str:
    if not images:
        return (
            "it holds no IDX files, no train.csv, no x.npy and y.npy, and no images in folders "
            "named after classes"
        )
    folders = _folders(images)
    if len(folders) > 1 and all(map(names.part_of, folders)):
        if not any(names.part_of(f) == "train" and _inside(images, f) for f in folders):
            return (
                f"its images lie in {' and '.join(folders)}, which are no classes; "
                "put them in a folder for each class within those"
            )
    return ""


def _folders(images: Files) -> list[str]:
    return sorted({name.parts[0] for name in images}, key=lambda name: (len(name), name))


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
    folders = _folders(images)
    parts: dict[str, Files] = {}
    for part in names.PARTS:
        for folder in folders:
            if names.part_of(folder) == part and (inside := _inside(images, folder)):
                parts[part] = _without_common_folder(inside)
                break
    if "train" not in parts:  # "train" may be a class, beside "car"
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
