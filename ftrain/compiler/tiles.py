"""Choosing tiles: of all that fit the buffers, the one with the fewest cycles by a rough count."""

import math
from typing import NamedTuple

import numpy as np

from ftrain.compiler.geometry import Axis, cut, pieces, stretches, tile_sizes
from ftrain.compiler.gradients import GradientNest, GradientTile
from ftrain.compiler.loop_nests import ByPosition, ByTap, Filters, LoopNest, Tile
from ftrain.isa.design import BANKS, BIASES, MEMORY_LATENCY, Design
from ftrain.numbers import ceil_div

# Cycles that the array idles between descriptors, and beats to fetch one with its store.
_DESCRIPTOR_CYCLES = 12
_DESCRIPTOR_BEATS = 8
# The share of the shorter of computing and moving that fails to hide behind the longer.
_UNHIDDEN = 0.03


class _Cuts(NamedTuple):
    """For each size that an axis's tiles may have."""

    size: np.ndarray
    tiles: np.ndarray
    widest: np.ndarray  # inputs under one tile
    inputs: np.ndarray  # under all of them
    stretches: np.ndarray


def _cuts(axis: Axis, multiple: int, most: int, shape: tuple[int, ...]) -> _Cuts:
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


def choose_tile(sums: LoopNest, blocks: int, design: Design) -> Tile | None:
    """None if not even one window of a fused pool fits."""
    channels, weights, terms = sums.channels, sums.weights, math.prod(sums.kernel)
    if terms > sums.longest_piece(design):
        return None if sums.pool else _piecewise(sums, design)
    height, breadth = sums.pool or (1, 1)
    down = _cuts(sums.rows, height, design.vectors // height, (-1, 1))
    across = _cuts(sums.columns, breadth, design.vectors // breadth, (-1,))
    most_units = (
        design.vectors if sums.bias is None else min(BIASES // 2 // channels.width, design.vectors)
    )
    units = tile_sizes(channels.units, most_units).reshape(-1, 1, 1)
    tiles, chunks = down.tiles * across.tiles, ceil_div(channels.units, units)
    inputs = channels.inputs * (units if channels.apart else 1)
    vectors = np.maximum(down.widest * across.widest * inputs * sums.layers, 1)
    read = down.inputs * across.inputs * channels.inputs * (channels.units if channels.apart else 1)
    read = read * len(sums.sources) * design.slices
    weight_rows, streamed = np.array(design.weight_rows), np.array(0)
    if isinstance(weights, Filters):
        weight_rows = ceil_div(units * terms * sums.layers * weights.spacing, BANKS) + 1
        stay = (chunks + 1) * weight_rows <= design.weight_rows
        streamed = np.where(stay, 0, tiles * chunks * weight_rows * design.row_beats)
    elif isinstance(weights, ByPosition):
        area = down.size * across.size if weights.of_output else down.widest * across.widest
        weight_rows = np.maximum(area, 1)
    first_weights = weight_rows * design.row_beats if isinstance(weights, Filters) else 0
    positions = sums.rows.outputs * sums.columns.outputs
    descriptors = down.stretches * across.stretches * chunks
    if sums.pool:
        longest = np.maximum(np.maximum(down.size // height, across.size // breadth), units)
        descriptors = positions // (height * breadth) * channels.units // longest
    drain = channels.width * design.slices
    written = positions // (height * breadth) * channels.units * drain * len(sums.outputs)
    steps = positions * channels.units * max(terms * sums.layers, drain)
    loads = tiles * (chunks if channels.apart else 1)
    computing = (
        steps
        + descriptors * _DESCRIPTOR_CYCLES
        + (2 * vectors > design.vectors) * (read * design.beat_cycles + loads * 2 * MEMORY_LATENCY)
        + (2 * weight_rows > design.weight_rows) * streamed * design.beat_cycles
    )
    moving = (read + streamed + written + descriptors * _DESCRIPTOR_BEATS) * design.beat_cycles
    first = (vectors * design.slices + first_weights) * design.beat_cycles
    cycles = blocks * channels.bundles * _overlapped(computing, moving) + first
    fits = (vectors <= design.vectors) & (weight_rows <= design.weight_rows)
    best = _best(cycles, fits, units, down.size, across.size, max(terms, 1), vectors, weight_rows)
    return Tile(*best) if best else None


def _piecewise(sums: LoopNest, design: Design) -> Tile:
    """Each piece of a long sum takes half the room, so that the next one loads meanwhile."""
    terms, half = sums.longest_piece(design) // 2, design.weight_rows // 2
    if isinstance(sums.weights, Filters):
        terms = min(terms, BANKS * (half - 1) // sums.weights.spacing)
    rows = design.weight_rows if isinstance(sums.weights, ByTap) else half
    return Tile(1, 1, 1, terms, terms * sums.layers, rows)


def choose_gradient_tile(gradient: GradientNest, blocks: int, design: Design) -> GradientTile:
    channels, skips = gradient.channels, gradient.argmax is not None
    taps = gradient.rows.kernel * gradient.columns.kernel
    # A piece of one row, with a winner's reach and the pitch's spare, leaves room for `dy`.
    most = min(design.gradient_rows - 1, (design.vectors - channels.width) // (10 if skips else 1))
    if taps <= most:
        terms = (tile_sizes(channels.inputs, most // taps) * taps).reshape(-1, 1, 1, 1)
        kernel, depth = gradient.kernel[1:], terms // taps
        piece_count: np.ndarray = ceil_div(channels.inputs, depth)
    else:
        every = pieces(gradient.kernel, most)
        terms, depth, piece_count = np.array(most), np.array(1), np.array(len(every))
        kernel = len(every[0].rows), len(every[0].columns)
    units = tile_sizes(channels.units, min(design.gradient_rows, design.vectors)).reshape(-1, 1, 1)
    down = tile_sizes(gradient.rows.outputs, design.vectors).reshape(-1, 1)
    across = tile_sizes(gradient.columns.outputs, design.vectors)
    height = (down - 1) * gradient.rows.stride + kernel[0] + skips
    breadth = (across - 1) * gradient.columns.stride + kernel[1] + skips
    pitch = breadth + (2 - breadth) % BANKS * skips
    depth = depth * (units if channels.apart else 1)
    x_vectors, dy_vectors = depth * height * pitch, units * channels.width * down * across
    areas = (
        blocks * ceil_div(gradient.rows.outputs, down) * ceil_div(gradient.columns.outputs, across)
    )
    chunks = ceil_div(channels.units, units)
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
    steps = positions * channels.units * (gradient.unit_rows + piece_count * channels.width)
    waiting = read * design.beat_cycles + descriptors * 2 * MEMORY_LATENCY
    computing = steps + descriptors * _DESCRIPTOR_CYCLES + ~(stays | doubled) * waiting
    written = channels.units * gradient.unit_rows * design.gradient_beats(gradient.wide)
    moving = (read + written + descriptors * _DESCRIPTOR_BEATS) * design.beat_cycles
    first = (x_beats + dy_beats) * design.beat_cycles
    cycles = channels.bundles * _overlapped(computing, moving) + first
    fits = (
        (units * (terms + 1) <= design.gradient_rows)
        & (x_room + dy_vectors <= design.vectors)
        & ((piece_count == 1) | (units == 1) | (not channels.apart))
    )
    best = _best(cycles, fits, units, down, across, terms, pitch, x_vectors, dy_vectors, x_room)
    return GradientTile(*best)


def _overlapped(computing: np.ndarray, moving: np.ndarray) -> np.ndarray:
    return np.maximum(computing, moving) + _UNHIDDEN * np.minimum(computing, moving)


def _best(cycles: np.ndarray, fits: np.ndarray, *values: np.ndarray | int) -> list[int]:
    """`values` at the fewest cycles; none if nothing fits."""
    if not fits.any():
        return []
    cycles = np.where(fits, cycles, np.inf)
    index = np.unravel_index(cycles.argmin(), cycles.shape)
    return [int(np.broadcast_to(value, cycles.shape)[index]) for value in values]
