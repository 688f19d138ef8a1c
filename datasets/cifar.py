"""CIFAR-10's binary batches: a label, then three planes of 32x32, for each image."""

import dataclasses
from pathlib import Path

import numpy as np

from ftrain.datasets.archives import Files
from ftrain.datasets.arrays import from_pairs
from ftrain.datasets.dataset import Dataset, Reading
from ftrain.errors import FtrainError

_CLASSES = (
    "airplane",
    "automobile",
    "bird",
    "cat",
    "deer",
    "dog",
    "frog",
    "horse",
    "ship",
    "truck",
)
_RECORD = np.dtype([("label", "u1"), ("image", "u1", (3, 32, 32))])
_BATCHES = ("data_batch_*.bin", "test_batch.bin")


def holds_batches(files: Files) -> bool:
    return all(any(name.match(pattern) for name in files) for pattern in _BATCHES)


def read_batches(files: Files, reading: Reading) -> Dataset:
    pairs = {}
    for part, pattern in zip(("train", "test"), _BATCHES, strict=True):
        batches = []
        for name in sorted(name for name in files if name.match(pattern)):
            file = files[name]
            content = file.read_bytes() if isinstance(file, Path) else file
            if len(content) % _RECORD.itemsize:
                raise FtrainError(f"{name} is truncated")
            batches.append(np.frombuffer(content, _RECORD))
        records = np.concatenate(batches)
        if records["label"].max(initial=0) >= len(_CLASSES):
            raise FtrainError(f"the label {records['label'].max()} is out of range for CIFAR-10")
        pairs[part] = records["image"], records["label"]
    dataset = from_pairs(pairs, reading)
    names = tuple(_CLASSES[int(number)] for number in dataset.classes)
    return dataclasses.replace(dataset, classes=names)
