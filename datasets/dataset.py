"""What every reader is told, and what it produces."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ftrain import seeds
from ftrain.datasets.preprocess import Column, Preprocess
from ftrain.errors import FtrainError
from ftrain.window import Shape

MAX_BYTES = 16 << 30
TEST_SHARE = 0.2


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise FtrainError(
            f"it holds {size >> 30:,} GiB or more; the limit is {MAX_BYTES >> 30} GiB"
        )


@dataclass(frozen=True)
class Reading:
    """The user's options, and what a model that exists already expects."""

    label: str | None = None
    seed: int = 0
    most_classes: float = math.inf  # whole-numbered labels with more values are quantities
    shape: Shape | None = None
    columns: tuple[Column, ...] = ()


@dataclass(frozen=True)
class Split:
    x: np.ndarray  # uint8 or float32, by sample, channel, row and column
    y: np.ndarray  # int64 class numbers, or float32 targets with a row for each sample

    def __len__(self) -> int:
        return len(self.x)

    def take(self, samples: np.ndarray | slice) -> "Split":
        return Split(self.x[samples], self.y[samples])

    def hold_out(self, share: float, seed: int, purpose: str) -> tuple["Split", "Split"]:
        """The samples that stay, and those held out."""
        held = held_out(self.y, share, seed, purpose)
        return self.take(~held), self.take(held)


def held_out(y: np.ndarray, share: float, seed: int, purpose: str) -> np.ndarray:
    """A mask of that share of each class, at random. Every class keeps a sample outside it."""
    order = seeds.generator(seed, purpose).permutation(len(y))
    strata = y[order] if y.dtype.kind != "f" else np.zeros(len(y), np.int64)
    by_stratum = order[np.argsort(strata, kind="stable")]
    counts = np.bincount(strata)
    held = np.zeros(len(y), bool)
    for start, count in zip(np.cumsum(counts) - counts, counts, strict=True):
        held[by_stratum[start : start + max(min(round(count * share), count - 1), 0)]] = True
    return held


@dataclass(frozen=True)
class Dataset:
    source: str  # the name or absolute path that loads it again; empty for arrays
    train: Split
    test: Split
    classes: tuple[str, ...]  # empty where the targets are numbers
    preprocess: Preprocess = Preprocess()  # noqa: RUF009
    notes: tuple[str, ...] = ()  # what the user should know of how it was read
    own_split: bool = True  # False where ftrain chose the test samples
    validation: Split | None = None  # the data's own validation samples
    targets: tuple[str, ...] = ()  # a name for each column of `y`, where there are no classes
    multilabel: bool = False  # each column of `y` is a yes or no, rather than a quantity

    @classmethod
    def of(cls, splits: list[Split], classes: tuple[str, ...], seed: int) -> "Dataset":
        """From training and test samples, or from samples that are yet to be split."""
        if len(splits) == 2:
            return cls("", splits[0], splits[1], classes)
        return cls("", *splits[0].hold_out(TEST_SHARE, seed, "test"), classes, own_split=False)

    @property
    def shape(self) -> Shape:
        _, channels, rows, columns = self.train.x.shape
        return channels, rows, columns

    @property
    def label_kind(self) -> str:
        return "classes" if self.classes else "multilabel" if self.multilabel else "quantities"

    @property
    def outputs(self) -> int:
        return len(self.classes) or self.train.y.shape[1]

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for array in (self.train.x, self.train.y, self.test.x, self.test.y):
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).reshape(-1).data)
        return digest.hexdigest()
