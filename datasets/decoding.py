"""Decoding many image files, each once, into one array of samples."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from ftrain.datasets import disk, lazy, scaling
from ftrain.datasets.lazy import LazyArray, Samples
from ftrain.datasets.pixels import Picture
from ftrain.datasets.unreadable import naming
from ftrain.errors import FtrainError
from ftrain.ir.window import Shape
from ftrain.utilities.ahead import THREADS, map_ahead

Listed = Sequence[tuple[PurePosixPath, Path | bytes]]

_FILES_AT_ONCE = 16


class _Kind(NamedTuple):
    """Images of a kind are kept together, since the others decide what they all become."""

    storage: str
    channels: int  # 1 for a grey image, whatever its file says


def read_all(listed: Listed, shape: Shape, may_be_grey: bool) -> tuple[Samples, str, int]:
    """The images, how they are stored, and how many had another size.

    With `may_be_grey`, they have one channel if none has any colour.
    """
    lazy.check_size(4 * math.prod(shape))
    size = len(listed) * math.prod(shape)
    keeps = not lazy.is_large(size) or disk.has_room(size)
    numbers: dict[_Kind, list[int]] = defaultdict(list)
    spools: dict[_Kind, disk.Spool] = defaultdict(lambda: disk.Spool(size))
    resized = 0
    groups = (listed[at : at + _FILES_AT_ONCE] for at in range(0, len(listed), _FILES_AT_ONCE))
    decoded = map_ahead(lambda g: [_decoded(*f, shape) for f in g], groups, 2 * THREADS, THREADS)
    with closing(decoded):
        for number, (kind, pixels, is_resized) in enumerate(itertools.chain.from_iterable(decoded)):
            numbers[kind].append(number)
            resized += is_resized
            if keeps:
                spools[kind].append(pixels[None])
    kinds = {
        kind: spools.pop(kind).finished()
        if keeps
        else _again([listed[n] for n in own], shape, kind)
        for kind, own in numbers.items()
    }
    channels = max(kind.channels for kind in kinds) if may_be_grey else shape[0]
    parts = {kind: _with_channels(lazy.of(x), channels) for kind, x in kinds.items()}
    storages = {kind.storage for kind in kinds}
    if len(storages) > 1:
        parts = _at_one_depth(parts, {kind: listed[own[0]][0] for kind, own in numbers.items()})
    order = np.concatenate([*numbers.values()]).argsort()
    x = lazy.take(lazy.concatenate([*parts.values()]), order)
    storage = max(storages, key=scaling.FILES.index)
    return x if lazy.is_large(x.nbytes) else np.asarray(x), storage, resized


def _decoded(
    name: PurePosixPath, file: Path | bytes, shape: Shape
) -> tuple[_Kind, np.ndarray, bool]:
    with naming(name):
        picture = Picture(file)
        pixels = picture.pixels(shape)
    pixels = np.array(pixels[:1] if (pixels == pixels[:1]).all() else pixels, order="C")
    return _Kind(picture.storage, len(pixels)), pixels, picture.size != shape[1:]


def _again(listed: Listed, shape: Shape, kind: _Kind) -> LazyArray:
    """Images that there is no room to keep, and that are decoded whenever they are read."""

    def decode(number: int) -> np.ndarray:
        found, pixels, _ = _decoded(*listed[number], shape)
        if found != kind:
            raise FtrainError(f"{listed[number][0]}: it has changed since it was first read")
        return pixels

    return LazyArray(
        (len(listed), kind.channels, *shape[1:]),
        np.uint8 if kind.storage == scaling.FILES_8 else np.float32,
        lambda rows: np.stack([*map_ahead(decode, rows, len(rows), THREADS)]),
    )


def _with_channels(x: LazyArray, channels: int) -> LazyArray:
    return x if x.shape[1] == channels else lazy.mapped(x, lambda grey: grey.repeat(channels, 1))


def _at_one_depth(
    parts: dict[_Kind, LazyArray], examples: dict[_Kind, PurePosixPath]
) -> dict[_Kind, LazyArray]:
    """Only where the deep images use their whole range is it clear what 8 bits stand for."""
    deep = {kind: x for kind, x in parts.items() if kind.storage != scaling.FILES_8}
    white = scaling.white_of(lazy.concatenate([*deep.values()]))
    if len({kind.storage for kind in deep}) > 1 or white not in (1, 255, 65535):
        names = {kind.storage: name for kind, name in examples.items()}
        kinds = " and ".join(f"{storage} ({name})" for storage, name in names.items())
        raise FtrainError(f"it mixes {kinds}, of unlike scales; save all at one depth")
    factor = np.float32(white / 255)
    return {
        kind: x if kind in deep else lazy.mapped(x, lambda some: some.astype(np.float32) * factor)
        for kind, x in parts.items()
    }
