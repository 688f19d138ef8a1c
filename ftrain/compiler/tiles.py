"""Choosing tiles: of all that fit the buffers, the quickest by the analytic model."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ftrain.compiler.buffers import Planes
from ftrain.compiler.demand import DESCRIPTOR_BEATS, DESCRIPTOR_CYCLES, Demand
from ftrain.compiler.geometry import Axis, cut, pieces, stretches, tile_sizes
from ftrain.compiler.gradients import GradientNest, GradientTile
from ftrain.compiler.loop_nests import ByPosition, ByTap, Filters, LoopNest, Tile
from ftrain.isa.design import ALPHA_BEATS, BANKS, BIASES, MEMORY_LATENCY, Design
from ftrain.numbers import ceil_div

_NOWHERE = Planes(0, 0, 0, 0, 0)


class _Cuts(NamedTuple):
    """What follows from each size that the tiles of one axis may have."""

    size: np.ndarray
    tiles: np.ndarray
    widest: np.ndarray  # inputs under one tile
    inputs: np.ndarray  # under all of them
    stretches: np.ndarray


@lru_cache(maxsize=1 << 12)
def _cuts(axis: Axis, multiple: int, most: int, shape: tuple[int, ...]) -> _Cuts:
    """The ways to cut `axis` into tiles that are a `multiple` long, as arrays of this `shape`."""
    sizes, taps = tile_sizes(axis.outputs // multiple, most) * multiple, range(axis.kernel)
    edges = len(stretches(axis, range(axis.outputs), taps)) - 1
    found = []
    for size in sizes.tolist():
        spans = [len(axis.inside(axis.reach(tile, taps))) for tile in cut(axis.outputs, size)]
        found.append(
            (
                size,
                len(spans),
                max(spans),
                sum(spans),
                len(spans) + min(edges, (size - 1) * len(spans)),
            )
        )
    return _Cuts(*(column.reshape(shape) for column in np.array(found).T))


def choose_tile(nest: LoopNest, blocks: int, design: Design) -> tuple[Tile, Demand] | None:
    """The quickest tile for `nest`, and what it then asks of the core.

    It is None if not even one window of a fused max-pool fits the buffers, or not one sum of a
    chain's head.
    """
    weights = nest.weights
    # Addresses do not matter, and without them the steps of a recurrent layer share one search.
    shape = replace(
        nest,
        sources=tuple(_NOWHERE._replace(target=source.target) for source in nest.sources),
        outputs=(_NOWHERE,) * len(nest.outputs),
        weights=weights._replace(planes=_NOWHERE)
        if isinstance(weights, ByPosition)
        else weights._replace(address=0),
        bias=None if nest.bias is None else 0,
    )
    return _search(shape, blocks, design)


def nest_cycles(nest: LoopNest, blocks: int, design: Design) -> float:
    """With its quickest tile; endless if it has none."""
    chosen = choose_tile(nest, blocks, design)
    return float(chosen[1].cycles(design.beat_cycles)) if chosen else math.inf


@lru_cache(maxsize=1 << 14)
def _search(nest: LoopNest, blocks: int, design: Design) -> tuple[Tile, Demand] | None:
    """Price every tile at once, in arrays by panels, rows and columns."""
    channels, weights, terms = nest.channels, nest.weights, math.prod(nest.kernel)
    room = nest.room_in(design)
    if terms > nest.longest_piece(design):
        return None if nest.pool or nest.room or nest.pairs else _piecewise(nest, blocks, design)
    height, breadth = nest.pool or (1, 1)
    down = _cuts(nest.rows, height, room.vectors // height, (-1, 1))
    across = _cuts(nest.columns, breadth, room.vectors // breadth, (-1,))
    most_panels = (
        room.vectors if nest.bias is None else min(BIASES // 2 // channels.width, room.vectors)
    )
    panels = tile_sizes(channels.panels, most_panels).reshape(-1, 1, 1)
    tiles, chunks = down.tiles * across.tiles, ceil_div(channels.panels, panels)
    inputs = channels.inputs * (panels if channels.apart else 1)
    vectors = np.maximum(down.widest * across.widest * inputs * nest.depth, 1)
    read = (
        down.inputs * across.inputs * channels.inputs * (channels.panels if channels.apart else 1)
    )
    read = read * (len(nest.sources) + nest.pairs) * design.slices
    weight_rows, streamed = np.array(room.weight_rows), np.array(0)
    if isinstance(weights, Filters):
        weight_rows = ceil_div(panels * terms * nest.layers * weights.spacing, BANKS) + 1
        stay = (chunks + 1) * weight_rows <= room.weight_rows
        streamed = np.where(stay, 0, tiles * chunks * weight_rows * design.row_beats)
    elif isinstance(weights, ByPosition):
        area = down.size * across.size if weights.of_output else down.widest * across.widest
        weight_rows = np.maximum(area, 1)
    first_weights = weight_rows * design.row_beats if isinstance(weights, Filters) else 0
    positions = nest.rows.outputs * nest.columns.outputs
    descriptors = down.stretches * across.stretches * (chunks + nest.pairs)
    if nest.pool:
        longest = np.maximum(np.maximum(down.size // height, across.size // breadth), panels)
        descriptors = positions // (height * breadth) * channels.panels // longest
        if nest.pairs:
            descriptors = positions // (height * breadth) * (chunks + 1)
    written = positions // (height * breadth) * channels.panels * channels.width * design.slices
    loads = tiles * (chunks if channels.apart else 1)
    single, single_weights = 2 * vectors > room.vectors, 2 * weight_rows > room.weight_rows
    sweeps = blocks * channels.sweeps
    demand = Demand(
        steps=sweeps * _steps(nest, design),
        beats=sweeps
        * (read + streamed + written * len(nest.outputs) + descriptors * DESCRIPTOR_BEATS),
        idle=sweeps * (descriptors * DESCRIPTOR_CYCLES + single * loads * 2 * MEMORY_LATENCY),
        awaited=sweeps * (single * read + single_weights * streamed),
        first=vectors * design.slices + first_weights,
    )
    fits = (vectors <= room.vectors) & (weight_rows <= room.weight_rows)
    if nest.pairs:
        fits = fits & (down.size * across.size * design.slices <= ALPHA_BEATS)
    if room.results is not None:
        fits = fits & (panels * channels.width * down.size * across.size <= room.results)
        if nest.bias is not None:
            # A bias is replaced only after a store, and a chain's head may have none.
            slots = BIASES // (panels * channels.width)
            fits = fits & (channels.sweeps * (chunks + 1) <= slots)
    if not fits.any():
        return None
    sizes = (panels, down.size, across.size, max(terms, 1), vectors, weight_rows)
    best, demand = _quickest(demand, fits, sizes, design)
    return Tile(*best), demand


def _steps(nest: LoopNest, design: Design) -> int:
    """The array's steps for one sweep of one block. A sum cannot end before the last has left."""
    drain = nest.channels.width * design.slices
    each_tap = nest.channels.inputs * (drain if nest.largest else nest.layers)
    rows, columns = (
        stretches(axis, range(axis.outputs), range(axis.kernel))
        for axis in (nest.rows, nest.columns)
    )
    return (nest.channels.panels + nest.pairs) * sum(
        len(down.outputs)
        * len(across.outputs)
        * max(len(down.taps) * len(across.taps) * each_tap, drain)
        for down in rows
        for across in columns
    )


def _piecewise(nest: LoopNest, blocks: int, design: Design) -> tuple[Tile, Demand]:
    """The tile for sums too long for the buffers: one sum at a time, in pieces.

    Each piece takes half the room, so that the next one loads meanwhile.
    """
    room = nest.room_in(design)
    terms, half = nest.longest_piece(design) // 2, room.weight_rows // 2
    channels, whole, weight_beats = nest.channels, math.prod(nest.kernel), 0
    if isinstance(nest.weights, Filters):
        terms = min(terms, BANKS * (half - 1) // nest.weights.spacing)
        weight_beats = whole * nest.weights.spacing * design.row_beats // BANKS
    rows = room.weight_rows if isinstance(nest.weights, ByTap) else half
    panels = blocks * channels.sweeps * channels.panels
    sums = panels * nest.rows.outputs * nest.columns.outputs
    read = panels * channels.inputs * nest.rows.taps_inside * nest.columns.taps_inside
    descriptors = sums * ceil_div(whole, terms)
    demand = Demand(
        steps=blocks * channels.sweeps * _steps(nest, design),
        beats=(read * len(nest.sources) + sums * channels.width) * design.slices
        + sums * weight_beats
        + descriptors * DESCRIPTOR_BEATS,
        idle=descriptors * DESCRIPTOR_CYCLES,
    )
    return Tile(1, 1, 1, terms, terms * nest.layers, rows), demand


def choose_gradient_tile(
    gradient: GradientNest, blocks: int, design: Design
) -> tuple[GradientTile, Demand]:
    """The quickest tile for a weight gradient, and what it then asks of the core."""
    argmax = gradient.argmax and _NOWHERE
    shape = replace(gradient, x=_NOWHERE, dy=_NOWHERE, argmax=argmax, sums=0)
    return _search_gradient(shape, blocks, design)


@lru_cache(maxsize=1 << 14)
def _search_gradient(
    gradient: GradientNest, blocks: int, design: Design
) -> tuple[GradientTile, Demand]:
    """Price every tile at once, in arrays by terms, panels, rows and columns."""
    channels, skips = gradient.channels, gradient.argmax is not None
    taps = gradient.rows.kernel * gradient.columns.kernel
    # A piece of one row, with an argmax's reach and the pitch's spare, leaves room for `dy`.
    free = design.vectors - channels.width * (1 + gradient.pairs)
    most = min(design.gradient_rows - 1, free // (10 if skips else 3 if gradient.pairs else 1))
    if taps <= most:
        terms = (tile_sizes(channels.inputs, most // taps) * taps).reshape(-1, 1, 1, 1)
        kernel, depth = gradient.kernel[1:], terms // taps
        piece_count: np.ndarray = ceil_div(channels.inputs, depth)
    else:
        every = pieces(gradient.kernel, most)
        terms, depth, piece_count = np.array(most), np.array(1), np.array(len(every))
        kernel = len(every[0].rows), len(every[0].columns)
    panels = tile_sizes(channels.panels, min(design.gradient_rows, design.vectors)).reshape(
        -1, 1, 1
    )
    down = tile_sizes(gradient.rows.outputs, design.vectors).reshape(-1, 1)
    each = 1 + gradient.pairs  # positions in a step
    across = each * tile_sizes(gradient.columns.outputs // each, design.vectors // each)
    height = (down - 1) * gradient.rows.stride + kernel[0] + skips
    breadth = (across - 1) * gradient.columns.stride + kernel[1] + skips
    pitch = breadth + (2 - breadth) % BANKS * skips
    depth = depth * (panels if channels.apart else 1)
    x_vectors, dy_vectors = depth * height * pitch, panels * channels.width * down * across
    dy_vectors = dy_vectors * (not gradient.squares)
    areas = (
        blocks * ceil_div(gradient.rows.outputs, down) * ceil_div(gradient.columns.outputs, across)
    )
    chunks = ceil_div(channels.panels, panels)
    spare = design.vectors - 2 * dy_vectors
    stays = (areas * x_vectors <= spare) & (not channels.apart)
    doubled = 2 * x_vectors <= spare
    x_room = np.where(stays, areas * x_vectors, np.where(doubled, 2 * x_vectors, x_vectors))
    x_room = np.where(stays & (2 * x_room <= spare - 2 * dy_vectors), 2 * x_room, x_room)
    descriptors = piece_count * chunks * areas
    x_beats = depth * height * breadth * design.slices
    dy_beats = dy_vectors * design.slices * (1 + skips)
    read = descriptors * dy_beats + piece_count * areas * x_beats * np.where(stays, 1, chunks)
    positions = blocks * gradient.rows.outputs * gradient.columns.outputs
    one_panel = gradient.panel_rows + piece_count * (channels.width + gradient.pairs)
    steps = positions // each * (channels.panels + gradient.pairs) * one_panel
    written = channels.panels * gradient.panel_rows * design.gradient_beats(gradient.wide)
    single = ~(stays | doubled)
    demand = Demand(
        steps=channels.sweeps * steps,
        beats=channels.sweeps * (read + written + descriptors * DESCRIPTOR_BEATS),
        idle=channels.sweeps * descriptors * (DESCRIPTOR_CYCLES + single * 2 * MEMORY_LATENCY),
        awaited=channels.sweeps * single * read,
        first=x_beats + dy_beats,
    )
    fits = (
        (panels * (terms + 1) <= design.gradient_rows)
        & (x_room + dy_vectors <= design.vectors)
        & ((piece_count == 1) | (panels == 1) | (not channels.apart))
    )
    sizes = (panels, down, across, terms, pitch, x_vectors, dy_vectors, x_room)
    best, demand = _quickest(demand, fits, sizes, design)
    return GradientTile(*best), demand


def _quickest(
    demand: Demand, fits: np.ndarray, sizes: tuple[np.ndarray | int, ...], design: Design
) -> tuple[list[int], Demand]:
    """Of the alternatives that fit, the sizes and the demand of the one with the fewest cycles."""
    cycles = np.where(fits, demand.cycles(design.beat_cycles), np.inf)
    index = np.unravel_index(cycles.argmin(), cycles.shape)

    def chosen(values: np.ndarray | int) -> int:
        return int(np.broadcast_to(values, cycles.shape)[index])

    return list(map(chosen, sizes)), Demand(*map(chosen, demand))
