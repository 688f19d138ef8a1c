"""How the update engine makes one copy of a layer's weights from another.

Nothing here knows a layout. It learns each from the functions that pack and unpack it.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ftrain.compiler.memory import MemoryMap, Region
from ftrain.ir.specs import Array
from ftrain.isa.commands import HALF_BEATS, ZERO

NO_WEIGHT = -1
# A word carries this many bits of a weight's number.
_DIGIT_BITS = 14


class Copy(NamedTuple):
    """For each word of a region, the number of the weight that it holds, or `NO_WEIGHT`."""

    region: Region
    numbers: np.ndarray


class Tile(NamedTuple):
    """The beats that one `GATHER` reads and writes, counted within their copies."""

    sources: np.ndarray
    targets: np.ndarray


def copies_of(array: Array, memory: MemoryMap) -> list[Copy] | None:
    """None if some copy is more than the weights in another order, with zeros between."""

    def packed(values: np.ndarray) -> dict[int, np.ndarray]:
        pieces = memory.encode(array, values.astype(np.int16))
        return {address: data.view("<i2") for address, data in pieces}

    every, found = np.arange(array.size, dtype=np.int32), dict[int, np.ndarray]()
    for low in range(0, array.size.bit_length(), _DIGIT_BITS):
        for address, words in packed(every + 1 >> low & (1 << _DIGIT_BITS) - 1).items():
            found[address] = found.get(address, 0) + (words.astype(np.int32) << low)
    trial = np.pad(np.random.RandomState(0).randint(-127, 128, array.size, np.int16), (0, 1))
    copies = []
    for address, words in packed(trial[:-1]).items():
        numbers = found[address] - 1
        if not np.array_equal(trial[numbers.clip(NO_WEIGHT, array.size)], words):
            return None
        copies.append(Copy(Region(address, len(words) // memory.design.beat_words), numbers))
    return copies


def places_of_sums(sums: Array, memory: MemoryMap) -> np.ndarray:
    """Where each sum lies in its region, counted in sums, and of the type that they have there."""
    blank = np.zeros(memory.region(sums, 0).beats * memory.design.beat_bytes, np.uint8)
    kind = memory.decode(sums, 0, blank).dtype
    places = np.arange(len(blank) // kind.itemsize, dtype=kind)
    return memory.decode(sums, 0, places.view(np.uint8)).ravel()


def places_in(copy: Copy, array: Array) -> np.ndarray:
    """The word of `copy` that holds each weight, and last, at `NO_WEIGHT`, that of none."""
    places = np.full(array.size + 1, NO_WEIGHT, np.int32)
    places[copy.numbers] = np.arange(len(copy.numbers))
    places[NO_WEIGHT] = NO_WEIGHT
    return places


def runs(beats: np.ndarray) -> list[Region]:
    """Ascending beats, as runs of neighbours."""
    starts = np.flatnonzero(np.diff(beats, prepend=-2) != 1)
    return list(map(Region, beats[starts].tolist(), np.diff(starts, append=len(beats)).tolist()))


def tiles(source: Copy, target: Copy, array: Array) -> dict[bytes, list[Tile]]:
    """The tiles that make `target`, by their patterns. A regular layer has few of those.

    A tile is a block of output by input channels, so that both its copies come in long runs.
    """
    numbers = target.numbers.reshape(target.region.beats, -1)
    places, width = places_in(source, array)[numbers], numbers.shape[1]
    # A beat goes with the channels of one of its weights, or else with the beat before it.
    some = numbers.max(axis=1)
    some = some[np.maximum.accumulate(np.where(some >= 0, np.arange(len(some)), 0))].clip(0)
    channels = np.unravel_index(some, array.shape)[:2]

    def cut(targets: np.ndarray) -> Iterator[Tile]:
        if len(targets) <= HALF_BEATS:
            wanted = places[targets]
            if len(sources := np.unique(wanted[wanted >= 0] // width)) <= HALF_BEATS:
                yield Tile(sources, targets)
                return
        own = [axis[targets] for axis in channels]
        spans = [int(axis.min() ^ axis.max()).bit_length() for axis in own]
        if bits := max(spans):
            is_upper = own[spans.index(bits)] >> bits - 1 & 1 == 1
        else:
            is_upper = np.arange(len(targets)) >= len(targets) // 2
        yield from cut(targets[~is_upper])
        yield from cut(targets[is_upper])

    by_pattern = defaultdict(list)
    for tile in cut(np.arange(len(numbers))):
        wanted = places[tile.targets]
        entries = np.searchsorted(tile.sources, wanted // width) * width + wanted % width
        by_pattern[np.where(wanted >= 0, entries, ZERO).astype("<u2").tobytes()].append(tile)
    return by_pattern
