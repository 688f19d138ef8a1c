"""The kernels of weight gradients."""

from typing import Any

from ftrain.backends.emu.fusion import is_dense, is_depthwise, is_scale
from ftrain.backends.emu.isa import Isa
from ftrain.backends.emu.operands import C_TYPES, Kernel, Operands, Region
from ftrain.backends.emu.tiling import Span, Tiling, axes, gradient_tile
from ftrain.ir.specs import Array, ConvWeightGradient, Program
from ftrain.ir.window import Window
from ftrain.numbers import ceil_div

# Positions whose output gradients stay in the first-level cache while a kernel reads them.
_CACHED_POSITIONS = 128
# The same for a dense layer: pairs of samples, times vectors of inputs.
_CACHED_PAIRS, _MOST_VECTORS = 256, 64

# Up to this many weights, a work-item sums them all over a part of the minibatch, and so reads
# that part from memory once.
_FEW_WEIGHTS = 1 << 14
_SUMMED_CHANNELS, _ADDED_SUMS = 64, 512

_Choice = tuple[str, int, dict[str, Any]]  # a template, its work-items and its sizes


def gradient_kernels(
    spec: ConvWeightGradient, operands: Operands, isa: Isa, program: Program, cores: int
) -> list[Kernel]:
    assert program.words
    span, blocks, parts = Span.of(program.words, 64), ceil_div(program.capacity, isa.lanes), 1
    if operands.by_channel:
        template, items, sizes = _by_channel(spec, isa, cores)
    elif is_dense(spec) or _is_like_dense(spec, isa):
        template, items, sizes = _dense(spec, isa, span, program.capacity, cores)
    else:
        parts = _batch_parts(spec, blocks, cores)
        if is_scale(spec):
            tiling = Tiling.evenly(spec.groups, _SUMMED_CHANNELS)
            template, items, sizes = "channel_sums.cl", parts * tiling.tiles, {"tiling": tiling}
        else:
            template, items, sizes = _by_sample(spec, isa, span, parts, cores)
    arrays = [array for array in (spec.weight_sums, spec.bias_sums) if array]
    partial = {array: Region(array.name, "parts", 8 * parts * array.size) for array in arrays}

    def target(array: Array | None) -> str | None:
        if array and parts > 1:
            return f"({operands.pointer(partial[array], 'long')} + batch_part * {array.size})"
        return operands.array(array)

    kernel = operands.kernel(
        template,
        items,
        per_block=False,
        x=operands.tensor(spec.x),
        dy=operands.tensor(spec.dy),
        weight_sums=target(spec.weight_sums),
        weight_type="long" if parts > 1 else C_TYPES[spec.weight_sums.dtype],
        bias_sums=target(spec.bias_sums),
        batch_parts=parts,
        span=span,
        lanes=isa.lanes,
        out_rows=spec.dy.shape[1],
        out_columns=spec.dy.shape[2],
        **axes(spec.window, spec.x.shape),
        **sizes,
    )
    totals = [_total(a, partial[a], parts, operands.fresh()) for a in arrays if parts > 1]
    return [kernel, *totals]


def _total(sums: Array, partial: Region, parts: int, operands: Operands) -> Kernel:
    tiling = Tiling.evenly(sums.size, _ADDED_SUMS)
    pointers: dict[str, Any] = {
        "partial": operands.pointer(partial, "long"),
        "sums": operands.array(sums),
    }
    return operands.kernel(
        "total.cl", tiling.tiles, per_block=False, tiling=tiling, parts=parts, **pointers
    )


def _is_like_dense(spec: ConvWeightGradient, isa: Isa) -> bool:
    """A 1x1 convolution with enough outputs to pay for transposing its inputs."""
    is_wide = spec.x.shape[0] > isa.lanes and spec.dy.shape[0] >= 32
    return is_wide and spec.groups == 1 and spec.window == Window()


def _batch_parts(spec: ConvWeightGradient, blocks: int, cores: int) -> int:
    """Into how many parts the rows of the minibatch are cut, each with sums of its own."""
    _, rows, columns = spec.dy.shape
    parts = min(2 * cores, blocks * rows, blocks * rows * columns // _CACHED_POSITIONS)
    enough = parts >= (1 if is_scale(spec) else cores)
    return parts if enough and spec.weight_sums.size <= _FEW_WEIGHTS else 1


def _by_sample(spec: ConvWeightGradient, isa: Isa, span: Span, parts: int, cores: int) -> _Choice:
    channels, _, out_columns = spec.dy.shape
    outputs, inputs, row_taps = gradient_tile(
        channels // spec.groups,
        spec.x.shape[0] // spec.groups,
        spec.window.kernel[1],
        isa.accumulators,
    )
    tiles = spec.groups * outputs.tiles
    owned = Tiling.evenly(tiles, tiles if parts > 1 else tiles // (4 * cores))
    # Split the inputs as well, until each core has several work-items.
    wanted = 1 if parts > 1 else ceil_div(4 * cores, owned.tiles)
    shares = Tiling.evenly(inputs.tiles, inputs.tiles // wanted)
    positions = min(span.steps, _CACHED_POSITIONS)
    columns_at_once = Tiling.evenly(out_columns, positions).size
    sizes = {
        "outputs": outputs,
        "inputs": inputs,
        "row_taps": row_taps,
        "owned": owned,
        "shares": shares,
        "columns_at_once": columns_at_once,
        "lines_at_once": positions // columns_at_once,
    }
    return "conv_gradient.cl", parts * owned.tiles * shares.tiles, sizes


def _by_channel(spec: ConvWeightGradient, isa: Isa, cores: int) -> _Choice:
    inputs, outputs, depthwise = spec.x.shape[0], spec.dy.shape[0], is_depthwise(spec)
    input_vectors, output_vectors = (ceil_div(count, isa.lanes) for count in (inputs, outputs))
    all_taps = spec.window.taps + bool(spec.bias_sums)
    shares = Tiling.evenly(all_taps, 1 if depthwise else isa.lanes // inputs).tiles
    merged = Tiling(all_taps, ceil_div(all_taps, shares + -shares % cores))
    halves = 1 + (inputs * merged.size > isa.lanes // 2)
    # A power of two, so that it divides the lanes.
    at_once = 1 << (isa.accumulators // halves).bit_length() - 1
    sizes = {
        "inputs": inputs,
        "outputs": outputs,
        "output_vectors": output_vectors,
        "depthwise": depthwise,
        "halves": halves,
        "at_once": 1 if depthwise else at_once,
        "taps": spec.window.taps,
        "merged": merged,
        "chunk": _CACHED_POSITIONS // 2,
    }
    items = merged.tiles * output_vectors * (1 if depthwise else input_vectors)
    return "conv_gradient_by_channel.cl", items, sizes


def _dense(spec: ConvWeightGradient, isa: Isa, span: Span, capacity: int, cores: int) -> _Choice:
    inputs, rows, columns = spec.x.shape
    blocks = ceil_div(capacity, isa.lanes) * rows * columns
    pairs = ceil_div(min(capacity, isa.lanes), 2)
    blocks_at_once = min(blocks, min(span.steps, _CACHED_PAIRS) // pairs)
    # The gradients of many positions lie far apart, so each reading of them serves more inputs.
    room = min(_CACHED_PAIRS // (blocks_at_once * pairs), _MOST_VECTORS) if is_dense(spec) else 4
    vectors = Tiling.evenly(ceil_div(inputs, isa.lanes), room)
    outputs = Tiling.evenly(spec.dy.shape[0], isa.accumulators // 2)
    shares = Tiling.evenly(outputs.tiles, ceil_div(outputs.tiles * vectors.tiles, 2 * cores))
    sizes = {
        "inputs": inputs,
        "positions": rows * columns,
        "vectors": vectors,
        "outputs": outputs,
        "shares": shares,
        "blocks_at_once": blocks_at_once,
        "pairs": pairs,
        "revisits": span.parts > 1 or blocks > blocks_at_once,
    }
    return "dense_gradient.cl", vectors.tiles * shares.tiles, sizes
