"""MNIST's IDX files, gzipped or not."""

import gzip
import math
import re
import struct
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ftrain.datasets.arrays import from_pairs
from ftrain.datasets.dataset import Dataset, Reading
from ftrain.datasets.lazy import check_size
from ftrain.datasets.unreadable import naming
from ftrain.errors import FtrainError

_NAME = re.compile(r"(?:.*[-_])?(train|t10k|test)[-_](images|labels)[-_.]idx\d.*", re.IGNORECASE)
_PIECE = 1 << 20
_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def find_files(paths: Iterable[Path]) -> dict[tuple[str, str], Path]:
    """The IDX files among `paths`, by split and content."""
    found: dict[tuple[str, str], Path] = {}
    for path in sorted(paths):
        if (match := _NAME.fullmatch(path.name)) and path.is_file() and path.name[0] != ".":
            key = ("train" if match[1].lower() == "train" else "test", match[2].lower())
            first = found.setdefault(key, path)
            if not path.name.startswith(first.name):  # a file and its .gz are the same data
                raise FtrainError(f"both {first.name} and {path.name} hold {key[0]} {key[1]}")
    return found


def read_files(files: dict[tuple[str, str], Path], reading: Reading) -> Dataset:
    splits = ["train", "test"] if any(split == "test" for split, _ in files) else ["train"]
    for split in splits:
        for content in ("images", "labels"):
            if (split, content) not in files:
                raise FtrainError(f"it has IDX files, but none of {split} {content}")
    pairs = {part: (_read(files[part, "images"]), _read(files[part, "labels"])) for part in splits}
    return from_pairs(pairs, reading)


def _read(path: Path) -> np.ndarray:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with naming(path.name), opener(path, "rb") as file:
        zero, code, axes = struct.unpack(">HBB", file.read(4))
        if zero or code not in _DTYPES or not axes:
            raise FtrainError("it is no IDX file")
        shape = struct.unpack(f">{axes}I", file.read(4 * axes))
        size = math.prod(shape) * np.dtype(_DTYPES[code]).itemsize
        check_size(size)
        content = bytearray()  # which grows with what is there, not with what is promised
        while len(content) <= size and (piece := file.read(_PIECE)):
            content += piece
        if len(content) != size:
            fault = "truncated" if len(content) < size else "too long"
            raise FtrainError(f"it is {fault}: its header promises {size:,} bytes, for {shape}")
        return np.frombuffer(content, _DTYPES[code]).reshape(shape)
