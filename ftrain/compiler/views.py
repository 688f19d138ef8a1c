"""Reading a tensor that is never written, straight from the one that it would be made of.

A slice, a shuffle or a broadcast only changes which addresses a load visits, and a table can be
applied to words as they are loaded. Each saves a trip to memory and back.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ftrain.ir import specs
from ftrain.ir.maps import CHANNELS
from ftrain.ir.specs import Spec, Tensor

Gather = specs.Slice | specs.Resample


class Origin(NamedTuple):
    """Where a tensor's values come from."""

    tensor: Tensor  # in memory, cut into channels as large as the reader's
    channels: np.ndarray | None  # for each of the reader's, which of those it is; None if the same
    lookup: specs.Lookup | None  # whose table they pass through


def moves_whole(spec: Gather, plane: int) -> bool:
    """Whether `spec` only copies words, and keeps each `plane` of neighbouring ones together."""
    if isinstance(spec, specs.Resample):
        if spec.observed or spec.map.indices.min() < 0:
            return False
        if spec.map.axis != CHANNELS:
            return plane == 1
    return not _plane(spec.x) % plane


def parts(spec: specs.Concat, shape: specs.Shape) -> list[Tensor]:
    """The parts of `spec`, for a reader of its output in `shape`; none, if they do not suit."""
    if spec.axis:
        return list(spec.parts) if shape == spec.out.shape else []
    plane = shape[1] * shape[2]
    if any(part.size % plane for part in spec.parts):
        return []
    return [Tensor(part.name, (part.size // plane, *shape[1:])) for part in spec.parts]


def origin(tensor: Tensor, implied: Mapping[str, Spec]) -> Origin:
    """Follow `tensor` back through the specs that never run."""
    plane, source, channels, lookup = _plane(tensor), tensor, None, None
    while isinstance(spec := implied.get(source.name), specs.Lookup | Gather):
        if isinstance(spec, specs.Lookup):
            lookup = spec
        else:
            wanted = np.arange(tensor.shape[0]) if channels is None else channels
            channels = _sources(spec, wanted, plane)
        source = spec.x
    return Origin(Tensor(source.name, (source.size // plane, *tensor.shape[1:])), channels, lookup)


def _sources(spec: Gather, planes: np.ndarray, plane: int) -> np.ndarray:
    """For these planes of the output of `spec`, those of its input that they are copies of."""
    each = _plane(spec.x) // plane
    if isinstance(spec, specs.Slice):
        return planes + spec.start * each
    indices = spec.map.indices[:, 0].astype(np.int64)
    if spec.map.axis == CHANNELS:
        return indices[planes // each] * each + planes % each
    return planes // len(indices) * each + indices[planes % len(indices)]


def _plane(tensor: Tensor) -> int:
    return math.prod(tensor.shape[1:])
