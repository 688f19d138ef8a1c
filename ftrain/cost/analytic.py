"""F-CNN's performance and bandwidth models: a module's cost from its shapes alone.

It ignores how the tiles fall, and takes microseconds, so searches rank designs with it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ftrain.compiler import fusion
from ftrain.compiler.geometry import Channels
from ftrain.ir import specs
from ftrain.ir.fusion import Module
from ftrain.ir.specs import Program, Tensor
from ftrain.ir.window import Shape, Window
from ftrain.isa.design import BANKS, MEMORY_LATENCY, Design
from ftrain.isa.formats import SOFTMAX_CYCLES
from ftrain.numbers import ceil_div

_Convolution = specs.Conv | specs.ConvInputGradient | specs.ConvWeightGradient
# A job waits for memory about this often with nothing else to do.
_ROUND_TRIPS = 8
_TILE_CYCLES = 24
# The share of the shorter of stepping and moving that fails to hide behind the longer.
_UNHIDDEN = 0.05


class Cost(NamedTuple):
    cycles: float
    stepping: float  # of those, how many the array needs when it never waits
    beats: float  # to and from memory


class Workload(NamedTuple):
    """What a module does to one sample, on any design."""

    spec: specs.Spec  # the one that computes
    macs: int  # dense: padding and a pool's zeros count
    products: float  # that the array makes
    reads: int  # words
    writes: int
    skips: bool


def modules_of(program: Program) -> list[Module]:
    """As a design with ample buffers fuses them."""
    return fusion.fuse(program, fusion.implied_specs(program, True), lambda conv, window: True)


def workloads(program: Program, modules: Sequence[Module]) -> list[Workload]:
    implied = fusion.implied_specs(program, True)
    found = []
    for module in modules:
        spec = next(spec for spec in module.specs if spec.name not in implied)
        tensors = [handle for handle in spec.inputs if isinstance(handle, Tensor)]
        pooled = [t for t in tensors if isinstance(implied.get(t.name), specs.MaxPoolGradient)]
        reads = sum(t.size for t in tensors) - sum(t.size // 2 for t in pooled)
        pools = [later for later in module.specs if isinstance(later, specs.MaxPool)]
        writes = sum(h.size for h in (*pools, spec)[0].outputs if isinstance(h, Tensor))
        products = _products(spec, bool(pooled)) if isinstance(spec, _Convolution) else 0
        found.append(Workload(spec, spec.macs, products, reads, writes, bool(pooled)))
    return found


def rough_cost(work: Workload, design: Design, samples: int, beat: float) -> Cost:
    blocks, spec = ceil_div(samples, design.lanes), work.spec
    moved = blocks * (work.reads + work.writes) * design.slices
    if isinstance(spec, specs.ConvWeightGradient):
        stepping, more = _gradient(work, spec, design, blocks)
    elif isinstance(spec, specs.Conv | specs.ConvInputGradient):
        stepping, more = _sums(work, spec, design, blocks)
    elif isinstance(spec, specs.SoftmaxGradient):
        each_class = sum(cycles * design.beat_words + design.slices for cycles in SOFTMAX_CYCLES)
        stepping, more = blocks * design.slices * spec.x.size * each_class, design.table_beats
    else:
        window = getattr(spec, "window", Window())
        terms = spec.terms if isinstance(spec, specs.SummingSpec) else window.taps
        if isinstance(spec, specs.MaxPool):
            terms *= design.slices  # each tap leaves the array
        elif isinstance(spec, specs.MaxPoolGradient):
            terms *= 2  # each term first holds its winner
        stepping = blocks * spec.outputs[0].size * max(terms, design.slices)
        more = design.table_beats * isinstance(spec, specs.Lookup | specs.LookupGradient)
    beats = moved + more
    longer, shorter = max(stepping, beats * beat), min(stepping, beats * beat)
    return Cost(longer + _UNHIDDEN * shorter + _ROUND_TRIPS * MEMORY_LATENCY, stepping, beats)


def _shapes(spec: _Convolution) -> tuple[Shape, Shape]:
    """The layer's input and output."""
    if isinstance(spec, specs.Conv):
        return spec.x.shape, spec.out.shape
    return (spec.out if isinstance(spec, specs.ConvInputGradient) else spec.x).shape, spec.dy.shape


def _products(spec: _Convolution, skips: bool) -> float:
    (x, y), window = _shapes(spec), spec.window
    pairs = x[0] * y[0] // spec.groups
    if isinstance(spec, specs.ConvWeightGradient):
        return pairs * y[1] * y[2] * window.taps / 4**skips
    products = float(pairs)
    for axis, (kernel, stride) in enumerate(zip(window.kernel, window.stride, strict=True)):
        outputs, size = y[axis + 1], x[axis + 1]
        if skips:
            outputs, kernel, stride = outputs // 2, kernel + 1, 2
        starts = (n * stride - window.padding[axis] for n in range(outputs))
        products *= sum(max(min(start + kernel, size) - max(start, 0), 0) for start in starts)
    return products


def _sums(
    work: Workload, spec: specs.Conv | specs.ConvInputGradient, design: Design, blocks: int
) -> tuple[float, float]:
    """The array's steps, and the beats besides one pass over the tensors."""
    x, y = _shapes(spec)
    source, out = (x, y) if isinstance(spec, specs.Conv) else (y, x)
    channels = Channels(
        spec.groups, source[0] // spec.groups, out[0] // spec.groups, design.columns
    )
    units, positions = channels.bundles * channels.units, out[1] * out[2]
    taps = math.prod(k + 1 for k in spec.window.kernel) if work.skips else spec.window.taps
    rows = units * channels.inputs * taps / BANKS * (BANKS if work.skips else 1)
    # The rows and columns that a tile's windows overhang are read again by the next.
    at_once = design.vectors / channels.inputs
    tiles, again = 1.0, 0.0
    if at_once < taps / 4**work.skips:
        tiles, again = positions, work.products / channels.width  # each sum comes in pieces
    elif at_once < source[1] * source[2] / 4**work.skips:
        side = math.sqrt(at_once)
        useful = max(side - math.sqrt(taps / 4**work.skips) + 1, 1)
        tiles = min(source[1] * source[2] / useful**2, positions)
        again = work.reads * ((side / useful) ** 2 - 1)
    weights = rows * design.row_beats * (blocks * tiles if rows > design.weight_rows else 1)
    steps = units * max(work.products / out[0], positions * channels.width * design.slices)
    descriptors = tiles * max(2 * rows / design.weight_rows, 1)
    return blocks * (steps + descriptors * _TILE_CYCLES), weights + blocks * again * design.slices


def _gradient(
    work: Workload, spec: specs.ConvWeightGradient, design: Design, blocks: int
) -> tuple[float, float]:
    x, y = _shapes(spec)
    channels = Channels(spec.groups, x[0] // spec.groups, y[0] // spec.groups, design.columns)
    units, rows = channels.bundles * channels.units, 1 + channels.inputs * spec.window.taps
    pieces = ceil_div(rows, design.gradient_rows)
    steps = blocks * units * y[1] * y[2] / 4**work.skips * (rows + pieces * channels.width)
    # The sums that grow at once are a square of inputs by outputs, at best.
    passes = max(math.sqrt(units * rows / design.gradient_rows), 1)
    if blocks * spec.x.size <= design.vectors:
        passes = 1
    again = blocks * work.reads * (passes - 1) * design.slices
    return steps, again + units * rows * design.gradient_beats(spec.weight_sums.dtype == "int64")
