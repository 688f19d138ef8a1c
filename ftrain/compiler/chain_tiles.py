"""Choosing a chain's tile: how large its slots are, and how much of the buffer its head keeps."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from ftrain.compiler.chains import Chain, ChainTile
from ftrain.compiler.demand import DESCRIPTOR_BEATS, SWITCH_CYCLES, Demand
from ftrain.compiler.loop_nests import Room
from ftrain.compiler.tiles import choose_tile
from ftrain.isa.design import Design
from ftrain.numbers import ceil_div

# The quarters of the input buffer that a head may keep.
_HEAD_QUARTERS = (1, 2, 3)


def choose_chain_tile(chain: Chain, blocks: int, design: Design) -> tuple[ChainTile, Demand] | None:
    """The quickest, and what it asks of the core. None if the head leaves the stages no room."""
    options = (_with_head if chain.head else _without_head)(chain, blocks, design)
    return min(options, key=lambda option: option[1].cycles(design.beat_cycles), default=None)


def _without_head(chain: Chain, blocks: int, design: Design) -> Iterator[tuple[ChainTile, Demand]]:
    """Memory is the limit, so there are slots for the next tile to load while this one runs."""
    slots = min(max(chain.least_slots()) + len(chain.operands), design.vectors)
    most = min(design.vectors // slots, blocks * chain.size)
    for vectors in sorted({ceil_div(most, 1 << n) for n in range(4)}):
        tile = ChainTile(vectors, design.vectors // vectors)
        if vectors < chain.size:
            tiles = blocks * ceil_div(chain.size, vectors)
        else:
            tiles = ceil_div(blocks, vectors // chain.size)
        early, rest = _links_demand(chain, tile, tiles, blocks, design)
        # The last tile's later stages run when there is nothing left to load.
        tail = rest.steps // tiles // 2 / design.beat_cycles
        yield tile, rest._replace(beats=early + rest.beats, first=round(tail))


def _with_head(chain: Chain, blocks: int, design: Design) -> Iterator[tuple[ChainTile, Demand]]:
    least, beat = max(chain.least_slots()), design.beat_cycles
    each = blocks * chain.size * design.slices
    for quarters in _HEAD_QUARTERS:
        kept = design.vectors * quarters // 4
        spare = design.vectors - kept
        sizes = {spare // least, spare // (1 + len(chain.operands)), chain.size}
        for vectors in sorted(size for size in sizes if 0 < size <= spare // least):
            room = Room(kept, design.weight_rows - chain.factor_rows, vectors)
            nests = [replace(nest, room=room) for nest in chain.head]
            found = [choose_tile(nest, blocks, design) for nest in nests]
            if not (chosen := [each for each in found if each]) or len(chosen) < len(found):
                continue
            own = tuple((nest, tile) for nest, (tile, _) in zip(nests, chosen, strict=True))
            tile = ChainTile(vectors, spare // vectors, own)
            made = max(t.panels * nest.channels.width * t.rows * t.columns for nest, t in own)
            tiles = ceil_div(blocks * chain.size, vectors // made * made)
            head = Demand(*map(sum, zip(*(demand for _, demand in chosen), strict=True)))
            early, rest = _links_demand(chain, tile, tiles, blocks, design)
            moved = head.beats + early - (0 if chain.links[0].out else each)
            # Only one stage runs at a time, so each part waits for what it cannot hide.
            # The head's next inputs load during the other stages.
            filling = max(t.vectors for _, t in own) * design.slices
            exposed = head.awaited * max(1 - rest.steps / tiles / beat / filling, 0)
            awaited = max(moved - (head.steps + head.idle) / beat, exposed)
            awaited += max(rest.beats - (rest.steps + rest.idle) / beat, 0)
            steps, idle = head.steps + rest.steps, head.idle + rest.idle
            yield tile, Demand(steps, moved + rest.beats, idle, round(awaited), head.first)


def _links_demand(
    chain: Chain, tile: ChainTile, tiles: int, blocks: int, design: Design
) -> tuple[int, Demand]:
    """The beats that load before the first stage, and all else that the element-wise stages ask."""
    each, loaded = blocks * chain.size * design.slices, []
    tables = [planes.table for planes in chain.operands if planes.table]
    held = None if len(set(tables)) > 1 else next(iter(tables), None)
    for operands in chain.arrivals(tile.slots):
        wanted = [table for n in operands if (table := chain.operands[n].table)]
        changes = sum(old != new for old, new in itertools.pairwise([held, *wanted]))
        held = wanted[-1] if wanted else held
        loaded.append(len(operands) * each + changes * tiles * design.table_beats)
    links = [link for link in chain.links if link.inputs]
    written = sum(link.out is not None for link in links) * each
    return loaded[0], Demand(
        steps=len(links) * blocks * chain.size * max(design.slices, 2),
        beats=sum(loaded[1:]) + written + 2 * len(chain.links) * tiles * DESCRIPTOR_BEATS,
        idle=len(chain.links) * tiles * SWITCH_CYCLES,
    )
