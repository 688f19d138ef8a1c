"""Fixed sparse maps from a tensor's channels or positions to another's, for the `Resample` spec.

They move values (slices, shuffles, padding, broadcasts) or mix a few (interpolation). The gradient
of a map is its transpose, which is a map too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

CHANNELS, POSITIONS = "channels", "positions"


@dataclass(frozen=True)
class Map:
    """Output `i` is the sum over `k` of `weights[i, k] * input[indices[i, k]]`.

    Along CHANNELS that holds at each position. Along POSITIONS, which count row by row, it holds
    for each channel. An index of -1 adds nothing. It keeps bytes, so that equal maps are equal.
    """

    axis: str
    inputs: int
    terms: int
    _indices: bytes = field(repr=False)
    _weights: bytes | None = field(repr=False)

    @classmethod
    def of(
        cls, axis: str, inputs: int, indices: np.ndarray, weights: np.ndarray | None = None
    ) -> "Map":
        """From an index for each output, or a row of them."""
        rows = np.asarray(indices, np.int32).reshape(len(indices), -1)
        factors = None if weights is None else np.asarray(weights, np.float64).tobytes()
        return cls(axis, inputs, rows.shape[1], rows.tobytes(), factors)

    @property
    def indices(self) -> np.ndarray:
        return np.frombuffer(self._indices, np.int32).reshape(-1, self.terms)

    @property
    def weights(self) -> np.ndarray | None:
        """None where all are 1."""
        if self._weights is None:
            return None
        return np.frombuffer(self._weights, np.float64).reshape(-1, self.terms)

    def with_weights(self, weights: np.ndarray) -> "Map":
        return Map.of(self.axis, self.inputs, self.indices, weights)

    @cached_property
    def transposed(self) -> "Map":
        outputs, terms = np.nonzero(self.indices >= 0)
        order = self.indices[outputs, terms].argsort(kind="stable")
        outputs, terms = outputs[order], terms[order]
        sources = self.indices[outputs, terms]
        places = np.arange(len(sources)) - np.searchsorted(sources, sources)
        indices = np.full((self.inputs, places.max(initial=0) + 1), -1)
        indices[sources, places] = outputs
        weights = None
        if self.weights is not None:
            weights = np.zeros(indices.shape)
            weights[sources, places] = self.weights[outputs, terms]
        return Map.of(self.axis, len(self.indices), indices, weights)


def grid(size: Sequence[int], rows: Sequence[int], columns: Sequence[int]) -> Map:
    """Takes these rows and columns of a plane of `size`; -1 gives zeros."""
    down, across = np.array(rows)[:, None], np.array(columns)
    indices = np.where((down < 0) | (across < 0), -1, down * size[1] + across)
    return Map.of(POSITIONS, size[0] * size[1], indices.ravel())


def bilinear(
    size: Sequence[int], new: Sequence[int], align_corners: bool, scales: Sequence[float] | None
) -> Map:
    """Each output mixes the four inputs round it; two, where only one axis is resized."""
    (rows, down), (columns, across) = (
        _neighbours(size[axis], new[axis], align_corners, scales[axis] if scales else None)
        for axis in range(2)
    )
    indices = rows[:, None, :, None] * size[1] + columns[None, :, None, :]
    weights = down[:, None, :, None] * across[None, :, None, :]
    shape = (new[0] * new[1], -1)
    kept = np.where(weights > 0, indices, -1).reshape(shape)
    return Map.of(POSITIONS, size[0] * size[1], kept, weights.reshape(shape))


def _neighbours(
    length: int, new: int, align_corners: bool, scale: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis: the inputs on either side of each output, and their shares of it."""
    if align_corners:
        places = np.arange(new) * ((length - 1) / max(new - 1, 1))
    else:
        places = ((np.arange(new) + 0.5) / (scale or new / length) - 0.5).clip(0, length - 1)
    before = np.floor(places).astype(np.int64)
    share = places - before
    if not share.any():
        return before[:, None], np.ones((new, 1))
    after = np.minimum(before + 1, length - 1)
    return np.stack([before, after], axis=1), np.stack([1 - share, share], axis=1)
