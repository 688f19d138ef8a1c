"""Folders of images beside folders of masks, which give the class of each of their pixels."""

import itertools
import re
from pathlib import Path, PurePosixPath

import numpy as np

from ftrain.datasets import names
from ftrain.datasets.archives import Files
from ftrain.datasets.lazy import check_size
from ftrain.datasets.pixels import Picture
from ftrain.datasets.unreadable import naming
from ftrain.errors import FtrainError
from ftrain.utilities.ahead import THREADS, map_ahead

_IMAGE_WORDS = {"image", "images", "img", "imgs"}
_MASK_WORDS = {"mask", "masks", "label", "labels", "annotation", "annotations", "segmentation"}
_MASK_ENDING = re.compile(r"[_.-](mask|label|seg|gt|l)$", re.IGNORECASE)

Pairs = dict[str, dict[PurePosixPath, PurePosixPath]]  # by part, each image's mask


def find_pairs(images: Files) -> Pairs:
    """Empty unless the folders are named as `images` and `masks` are: `no_mask` is a class."""
    folders = {name.parent for name in images}
    levels = zip(*(folder.parts for folder in folders), strict=False)
    common = len([*itertools.takewhile(lambda level: len(set(level)) == 1, levels)])
    roles = {folder: _role(folder.parts[common:]) for folder in folders}
    if {role[1] for role in roles.values() if role} != {False, True}:
        return {}
    found: dict[tuple[str, bool], dict[str, PurePosixPath]] = {}
    for name in sorted(images):
        if role := roles[name.parent]:
            other = found.setdefault(role, {}).setdefault(name.stem, name)
            if other != name:
                raise FtrainError(f"{other} and {name} have one name, so masks cannot be matched")
    pairs: Pairs = {}
    for part in names.PARTS:
        own, masks = (found.get((part, is_mask), {}) for is_mask in (False, True))
        masks = {_MASK_ENDING.sub("", stem): name for stem, name in masks.items()} | masks
        if own and (masks or part == "train"):
            for stem in sorted(own.keys() - masks.keys())[:1]:
                raise FtrainError(f"{own[stem]} has no mask of the same name")
            pairs[part] = {name: masks[stem] for stem, name in own.items()}
    return pairs if "train" in pairs else {}


def read(listed: list[tuple[PurePosixPath, Path | bytes]], size: tuple[int, int]) -> np.ndarray:
    """The masks' numbers, by sample, row and column."""
    check_size(4 * len(listed) * size[0] * size[1])

    def numbers(entry: tuple[PurePosixPath, Path | bytes]) -> np.ndarray:
        with naming(entry[0]):
            return Picture(entry[1]).numbers(size)

    return np.stack([*map_ahead(numbers, listed, 2 * THREADS, THREADS)])


def _role(folders: tuple[str, ...]) -> tuple[str, bool] | None:
    """The part that these nested folders hold, and whether they hold its masks."""
    text = " ".join(folders)
    words = {word for word in names.words(text) if not names.part_of(word)}
    if not folders or words - _IMAGE_WORDS - _MASK_WORDS or not names.words(text):
        return None
    return names.part_of(text) or "train", bool(words & _MASK_WORDS)
