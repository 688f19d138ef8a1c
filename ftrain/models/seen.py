"""Fingerprints of the samples that a model has learnt from, so that no test counts them again.

A fingerprint is 64 bits: 48 of the sample's values, then 16 of its label.
"""

import dataclasses
import math
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from ftrain.datasets import lazy
from ftrain.datasets.dataset import Split
from ftrain.datasets.lazy import Samples
from ftrain.datasets.preprocess import Preprocess
from ftrain.numbers import ceil_div

_LABEL_BITS = np.uint64(16)
_SURVEYED_SAMPLES, _SURVEYED_FEATURES = 2048, 512
# Samples are distinctive if a new one equals an old one by chance less often than this,
_CHANCE = 0.05
# and they have fewer copies than this on average.
_COPIES = 10
# Data that holds this share of a model's samples is a version of its training data.
_NEARLY_ALL = 0.95


def _none() -> np.ndarray:
    return np.zeros(0, np.uint64)


@dataclass(frozen=True, eq=False)
class Seen:
    """Sorted fingerprints, one for each copy of a sample."""

    trained: np.ndarray = field(default_factory=_none)
    validated: np.ndarray = field(default_factory=_none)  # these chose the best epoch
    # False for data of few discrete features, where different cases have equal values.
    distinctive: bool = False

    def __post_init__(self) -> None:
        for prints in (self.trained, self.validated):
            if prints.dtype != np.uint64 or prints.ndim != 1 or (prints[1:] < prints[:-1]).any():
                raise ValueError("fingerprints must be sorted numbers of 64 bits")

    def __len__(self) -> int:
        return len(self.trained) + len(self.validated)

    def among(self, prints: np.ndarray, validated: bool = True) -> np.ndarray:
        """A mask of the samples that the model was trained on, or chose its epoch by.

        Where samples are not distinctive, each known one accounts for one copy only.
        """
        known = np.sort(np.r_[self.trained, self.validated]) if validated else self.trained
        if self.distinctive or not len(known) or not len(prints):
            return twins(prints, known)
        found = _paired(prints, known)
        if found.sum() < _NEARLY_ALL * len(known) and _could_be_chance(prints, known):
            return np.zeros(len(prints), bool)
        # What is left may have come back under another label.
        left = known[~_paired(known, prints[found])]
        found[~found] = _paired(values_of(prints[~found]), values_of(left))
        return found

    def extended(self, trained: np.ndarray, validated: np.ndarray, distinctive: bool) -> "Seen":
        return Seen(
            np.sort(np.r_[self.trained, trained]),
            np.sort(np.r_[self.validated[~_paired(self.validated, trained)], validated]),
            self.distinctive or distinctive,
        )


def fingerprints(
    split: Split,
    classes: tuple[str, ...],
    preprocess: Preprocess,
    pieces: Iterable[np.ndarray] | None = None,
) -> np.ndarray:
    """One for each sample, whatever its data type, standardisation and place in the file.

    `pieces` are those of `split.x`, from a caller that reads them anyway.
    """
    plain = dataclasses.replace(preprocess, mean=(0.0,), std=(1.0,), clips=())
    prints = _hashes(map(plain.apply, pieces or lazy.pieces(split.x)), split.x.shape)
    if split.y.dtype.kind == "f" or split.y.ndim > 1:
        labels = _hashes(lazy.pieces(split.y), split.y.shape)
    else:
        names = [zlib.crc32(name.casefold().encode(errors="replace")) for name in classes]
        labels = _mixed(np.array(names, np.uint64))[split.y]
    return prints << _LABEL_BITS | labels >> (np.uint64(64) - _LABEL_BITS)


def values_of(prints: np.ndarray) -> np.ndarray:
    """The part of each fingerprint that the label has no share in."""
    return prints >> _LABEL_BITS


def twins(prints: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A mask of the samples whose values occur among `others`, under any label."""
    return np.isin(values_of(prints), values_of(others))


def are_distinctive(x: Samples, prints: np.ndarray) -> bool:
    """Whether two of these samples with equal values are copies of one case."""
    if len(x) < 2 or len(np.unique(values_of(prints))) * _COPIES <= len(x):
        return False
    some = lazy.every(x, ceil_div(len(x), _SURVEYED_SAMPLES))
    first, varies = some[0], np.zeros(x.shape[1:], bool)
    for piece in lazy.pieces(some):
        varies |= (piece != first).any(axis=0)
    varying = np.flatnonzero(varies)
    features = varying[:: max(ceil_div(len(varying), _SURVEYED_FEATURES), 1)]
    rows = np.concatenate([p.reshape(len(p), -1)[:, features] for p in lazy.pieces(some)])
    chance = float(len(x))
    for values in rows.T:
        counts = np.unique(values, return_counts=True)[1]
        chance *= (counts * (counts - 1)).sum() / (len(rows) * (len(rows) - 1))
        if chance < _CHANCE:
            return True
    return False


def _paired(prints: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A mask of the first copies of each fingerprint, as many as `known` has."""
    known, order = np.sort(known), np.argsort(prints, kind="stable")
    ordered = prints[order]
    earlier = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
    found = np.empty(len(prints), bool)
    found[order] = earlier < known.searchsorted(ordered, "right") - known.searchsorted(ordered)
    return found


def _could_be_chance(prints: np.ndarray, known: np.ndarray) -> bool:
    """Whether new cases would match as often, by Good and Turing's estimate and three sigma."""
    expected = 1 - (np.unique(known, return_counts=True)[1] == 1).sum() / len(known)
    variance = expected * (1 - expected) * (1 / len(prints) + 2 / len(known))
    return bool(np.isin(prints, known).mean() <= expected + 3 * math.sqrt(variance))


def _hashes(pieces: Iterable[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    factors = _factors(math.prod(shape[1:]))
    return np.concatenate([_none(), *(_hashed(piece, factors) for piece in pieces)])


def _hashed(values: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """A random linear form of each row's bits. Run files store it: it must never change."""
    bits = (values.astype(np.float32, copy=False) + np.float32(0)).view(np.uint32)  # -0 is 0
    bits ^= bits >> np.uint32(16)  # round numbers end in zeros, which would shorten the hash
    return _mixed(np.einsum("ij,j->i", bits.reshape(len(bits), len(factors)), factors))


def _factors(count: int) -> np.ndarray:
    return _mixed(np.arange(1, count + 1, dtype=np.uint64)) | np.uint64(1)


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's output function."""
    values = values * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values ^ values >> np.uint64(31)
