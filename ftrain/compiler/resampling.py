"""Descriptors for `Resample`: a fixed sparse map along a tensor's channels or its positions.

The map is cut into tiles of neighbouring outputs. A tile's inputs are loaded side by side, and the
array walks them with the loops that `find_walks` finds. The tensor's other axis, which the map
leaves *free*, is one more loop, so a tile is planned once for all of it.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from ftrain.compiler.affine import Walk, find_walks
from ftrain.compiler.buffers import Planes, Slots, fetch_weights, gather_walks
from ftrain.compiler.demand import DESCRIPTOR_BEATS, DESCRIPTOR_CYCLES, Demand
from ftrain.compiler.descriptors import Compute, Loop, Schedule
from ftrain.compiler.geometry import cut
from ftrain.ir.maps import CHANNELS, Map
from ftrain.isa.design import BANKS, Design
from ftrain.isa.formats import COMPUTE_LOOPS, INNER_LOOPS
from ftrain.numbers import ceil_div

# A tile leaves room for this much of the free axis, over which its descriptors' cost is spread.
_LEAST_FREE = 8


class Resampling(NamedTuple):
    """The operands of one `Resample`."""

    x: Planes
    out: Planes
    map: Map
    free: int  # the length of the other axis
    weights: int  # the address of `weight_words(map)`

    def strides(self, planes: Planes) -> tuple[int, int]:
        """Beats from one value to the next along the mapped axis, and along the free one."""
        both = planes.channel, planes.vector
        return both if self.map.axis == CHANNELS else both[::-1]


class _Sums(NamedTuple):
    """Outputs that one compute makes."""

    terms: tuple[Loop, ...] | None  # strides among the part's inputs and weights; None for zeros
    outputs: Walk  # over each one's first input and first weight, and its place in the output


class _Part(NamedTuple):
    """What one filling of the buffers serves: a tile, or a piece of a sum that is too long."""

    size: int  # inputs
    inputs: list[Walk]  # over their places in the tensor and in the buffer
    weights: range
    sums: list[_Sums]


def weight_words(mapping: Map) -> np.ndarray:
    """A weight for each term in use, in order; or a single 1 that serves all."""
    return np.ones(1) if mapping.weights is None else mapping.weights[mapping.indices >= 0]


def schedule_resampling(schedule: Schedule, work: Resampling, blocks: int, design: Design) -> None:
    """Add the descriptors that compute `work` for `blocks` blocks of the batch."""
    room = _room(design)
    inputs = Slots(schedule, range(design.vectors), room)
    weights = Slots(schedule, range(design.weight_rows), design.weight_rows // 2)
    for number, tile in enumerate(_tiles(work.map, min(work.free, _LEAST_FREE), room)):
        for block, free, (piece, part) in itertools.product(
            range(blocks), cut(work.free, _depth(tile, room)), enumerate(tile)
        ):
            fill = partial(_load, schedule, work, part, block, free)
            place = inputs.fetch((number, piece, block, free), fill)
            weight = fetch_weights(weights, work.weights, part.weights, design)
            common = Compute(
                vector=place,
                weight=weight,
                beats=design.slices,
                gap=design.slices,
                ends=part is tile[-1],
                tail=block == blocks - 1,
            )
            for sums in part.sums:
                _compute(schedule, work, sums, common, block, free, part.size)


def resampling_demand(work: Resampling, blocks: int, design: Design) -> Demand:
    """What `schedule_resampling` asks of the core."""
    room, read, descriptors = _room(design), 0, 0
    for tile in _tiles(work.map, min(work.free, _LEAST_FREE), room):
        read += sum(part.size for part in tile)
        each = sum(max(len(part.sums), len(part.inputs)) for part in tile)
        descriptors += blocks * each * ceil_div(work.free, _depth(tile, room))
    terms, copies = (work.map.indices >= 0).sum(axis=1), blocks * work.free
    weights = ceil_div(len(weight_words(work.map)), BANKS) * design.row_beats
    moved = copies * (read + len(terms)) * design.slices
    return Demand(
        steps=copies * int(np.maximum(terms, design.slices).sum()),
        beats=moved + weights + descriptors * DESCRIPTOR_BEATS,
        idle=descriptors * DESCRIPTOR_CYCLES,
    )


def _room(design: Design) -> int:
    """The most terms in a part. It takes half of each buffer, so that the next loads meanwhile."""
    return min(design.vectors // 2, BANKS * (design.weight_rows // 2 - 1))


def _depth(tile: list[_Part], room: int) -> int:
    """How much of the free axis is loaded at once. A cell has only one sum under way."""
    return room // max(tile[0].size, 1) if len(tile) == 1 else 1


def _load(
    schedule: Schedule, work: Resampling, part: _Part, block: int, free: range, place: int
) -> None:
    """The buffer keeps the tensor's order of axes, so that neighbours in memory make bursts."""
    (mapped, across), beats = work.strides(work.x), work.x.vector
    own, other = _buffer_strides(work, free, part.size)
    for (index, slot), loops in part.inputs:
        walk = [(count, step * mapped, gap * own * beats) for count, step, gap in loops]
        schedule.load(
            work.x.target,
            work.x.at(block) + index * mapped + free.start * across,
            (place + slot * own) * beats,
            beats,
            *_with_free(work, walk, (len(free), across, other * beats)),
        )


def _compute(
    schedule: Schedule,
    work: Resampling,
    sums: _Sums,
    common: Compute,
    block: int,
    free: range,
    size: int,
) -> None:
    """Add the compute for `sums`, and its store."""
    (own, other), (mapped, across) = _buffer_strides(work, free, size), work.strides(work.out)
    (slot, weight, index), outputs = sums.outputs
    inner = [(count, step * own, each, 0) for count, step, each in sums.terms or ()]
    inner += [(1, 0, 0, 0)] * (INNER_LOOPS - len(inner))
    walk = [(count, step * own, each, out * mapped) for count, step, each, out in outputs]
    outer = _with_free(work, walk, (len(free), other, 0, across))
    schedule.compute(
        common._replace(
            vector=common.vector + slot * own,
            weight=common.weight + weight,
            loops=(*inner, *((*loop[:3], 0) for loop in outer)),
            blank=sums.terms is None,
        )
    )
    if common.ends:
        address = work.out.at(block) + index * mapped + free.start * across
        schedule.store(address, work.out.vector, *((loop[0], loop[3]) for loop in outer))


def _buffer_strides(work: Resampling, free: range, size: int) -> tuple[int, int]:
    """Vectors from one value to the next along the mapped axis, and along the free one."""
    return (len(free), 1) if work.map.axis == CHANNELS else (1, size)


def _with_free(work: Resampling, loops: Sequence[Loop], free: Loop) -> list[Loop]:
    """`loops`, and the free axis's, with positions inside channels."""
    return [free, *loops] if work.map.axis == CHANNELS else [*loops, free]


@lru_cache(maxsize=1 << 12)
def _tiles(mapping: Map, depth: int, room: int) -> list[list[_Part]]:
    """Cut the map into tiles, each a list of parts. Only a very long sum has more than one."""
    used = mapping.indices >= 0
    sources, counts = mapping.indices[used], used.sum(axis=1)
    starts = np.append(0, counts.cumsum())
    # An output without terms counts as one, which bounds a tile's outputs too.
    ends = np.append(0, np.maximum(counts, 1).cumsum())
    plan = partial(_part, sources, weighted=mapping.weights is not None)
    tiles, first = [], 0
    while first < len(counts):
        stop = max(int(ends.searchsorted(ends[first] + room // depth, "right")) - 1, first + 1)
        edges = starts[first : stop + 1].tolist()
        if edges[-1] - edges[0] <= room:
            tiles.append([plan(edges, first)])
        else:
            pieces = range(edges[0], edges[-1], room)
            tiles.append([plan([at, min(at + room, edges[-1])], first) for at in pieces])
        first = stop
    return tiles


def _part(sources: np.ndarray, edges: list[int], first: int, weighted: bool) -> _Part:
    """Plan the outputs from `first` on, whose terms lie between these `edges` of `sources`.

    An input that several terms share is loaded once, unless some sum could not then be walked.
    """
    terms = sources[edges[0] : edges[-1]]
    edges, weights = [edge - edges[0] for edge in edges], range(edges[0], edges[-1])
    inputs, slots = np.unique(terms, return_inverse=True)
    if (sums := _sums(slots.tolist(), edges, first, weighted)) is None:
        inputs, sums = terms, _sums(list(range(len(terms))), edges, first, weighted)
    assert sums
    return _Part(len(inputs), gather_walks(inputs), weights if weighted else range(1), sums)


def _sums(slots: list[int], edges: list[int], first: int, weighted: bool) -> list[_Sums] | None:
    """Group outputs whose terms lie alike. None if the inner loops cannot walk one's terms."""
    alike: dict[tuple[int, ...], list[tuple[int, int, int]]] = defaultdict(list)
    for output, (start, stop) in enumerate(itertools.pairwise(edges), first):
        origin = slots[start] if stop > start else 0
        offsets = tuple(slot - origin for slot in slots[start:stop])
        alike[offsets].append((origin, start * weighted, output))
    found = []
    for offsets, outputs in alike.items():
        terms = find_walks(((at, n * weighted) for n, at in enumerate(offsets)), INNER_LOOPS)
        if len(terms) > 1:
            return None
        walks = find_walks(outputs, COMPUTE_LOOPS - INNER_LOOPS - 1)  # one is for the free axis
        found += [_Sums(terms[0].loops if terms else None, walk) for walk in walks]
    return found
