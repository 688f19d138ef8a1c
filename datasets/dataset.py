"""What every reader is told, and what it produces."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ftrain.datasets import lazy
from ftrain.datasets.lazy import Samples
from ftrain.datasets.preprocess import Column, Preprocess
from ftrain.errors import FtrainError
from ftrain.ir.window import Shape
from ftrain.utilities import seeds

TEST_SHARE = 0.2


@dataclass(frozen=True)
class Reading:
    """The user's options, and what a model that exists already expects."""

    label: str | None = None
    seed: int = 0
    label_kind: str = ""  # as `Dataset.label_kind`; or "numbers", for quantities if they can be
    shape: Shape | None = None  # that image files are given
    image_size: tuple[int, int] | None = None  # rows and columns, for arrays of images too
    columns: tuple[Column, ...] = ()
    features: int = 0  # how many a model takes that has no `columns`
    ignore_class: int | None = None  # a label that stands for no class
    needs_labels: bool = True  # False where the model may turn out to be an autoencoder

    def without_labels(self, refusal: str) -> str:
        """Refuse data that has no labels, or else give the refusal back for later."""
        if self.needs_labels:
            raise FtrainError(refusal)
        return refusal


@dataclass(frozen=True)
class Split:
    x: Samples  # uint8 or float32, by sample, channel, row and column
    y: np.ndarray  # int64 class numbers, or float32 targets with a row for each sample

    def __len__(self) -> int:
        return len(self.x)

    def take(self, samples: np.ndarray | slice) -> "Split":
        return Split(lazy.take(self.x, samples), self.y[samples])

    def hold_out(self, share: float, seed: int, purpose: str) -> tuple["Split", "Split"]:
        """The samples that stay, and those held out."""
        held = held_out(self.y, share, seed, purpose)
        return self.take(~held), self.take(held)


def strata_of(y: np.ndarray) -> np.ndarray:
    """Each sample's class, where it has just one; otherwise 0 for all."""
    return y if y.ndim == 1 and y.dtype.kind != "f" else np.zeros(len(y), np.int64)


def held_out(y: np.ndarray, share: float, seed: int, purpose: str) -> np.ndarray:
    """A mask of that share of each class, at random. Every class keeps a sample outside it."""
    order = seeds.generator(seed, purpose).permutation(len(y))
    strata = strata_of(y)[order]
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
    storage: str = ""  # one of `scaling`'s kinds; empty once the samples are in a model's unit
    from_folders: bool = False  # the classes are folders of images
    needs_training: str = ""  # why a model cannot take it without having been trained on its like
    target_shape: tuple[int, ...] = ()  # of one sample's labels, as the user gave them
    unlabelled: str = ""  # where there are no labels: the refusal, for a model that needs them

    @classmethod
    def of(cls, parts: dict[str, Split], classes: tuple[str, ...], seed: int) -> "Dataset":
        """From "train", and from "test" and "validation" where the data has those."""
        if "test" in parts:
            train, test = parts["train"], parts["test"]
        else:
            train, test = parts["train"].hold_out(TEST_SHARE, seed, "test")
        own_split, validation = "test" in parts, parts.get("validation")
        return cls("", train, test, classes, own_split=own_split, validation=validation)

    def with_samples(self, change: Callable[[Samples], Samples]) -> "Dataset":
        train, test = (Split(change(split.x), split.y) for split in (self.train, self.test))
        validation = self.validation and Split(change(self.validation.x), self.validation.y)
        return dataclasses.replace(self, train=train, test=test, validation=validation)

    def with_labels(self, change: Callable[[np.ndarray], np.ndarray]) -> "Dataset":
        train, test = (Split(split.x, change(split.y)) for split in (self.train, self.test))
        validation = self.validation and Split(self.validation.x, change(self.validation.y))
        return dataclasses.replace(self, train=train, test=test, validation=validation)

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
        for _ in self.scan():
            pass
        return vars(self)["sha256"]

    def scan(self) -> Iterator[tuple[str, np.ndarray]]:
        """The training samples and then the test samples in pieces, each with its part's name.

        This one pass also finds `sha256` and `lazy.extremes`, which would each take another.
        """
        digest = hashlib.sha256()

        def add(values: np.ndarray) -> None:
            digest.update(np.ascontiguousarray(values).reshape(-1).data)

        for part, split in (("train", self.train), ("test", self.test)):
            digest.update(f"{split.x.dtype}{split.x.shape}".encode())
            yield from ((part, piece) for piece in lazy.surveyed(split.x, add))
            digest.update(f"{split.y.dtype}{split.y.shape}".encode())
            add(split.y)
        vars(self)["sha256"] = digest.hexdigest()
