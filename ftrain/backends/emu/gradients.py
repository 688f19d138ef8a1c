"""The kernels of weight gradients."""

from typing import Any

from ftrain.backends.emu.fusion import is_dense, is_depthwise
from ftrain.backends.emu.isa import Isa
from ftrain.backends.emu.operands import C_TYPES, Kernel, Operands
from ftrain.backends.emu.tiling import Span, Tiling, axes, gradient_tile
from ftrain.ir.specs import ConvWeightGradient, Program
from ftrain.numbers import ceil_div

# Positions whose output gradients stay in the first-level cache while a kernel reads them.
_CACHED_POSITIONS = 128
# The same for a dense layer: pairs of samples, times vectors of inputs.
_CACHED_PAIRS, _MOST_VECTORS = 256, 64

_Choice = tuple[str, int, dict[str, Any]]  # a template, its work-items and its sizes


def gradient_kernel(
    spec: ConvWeightGradient, operands: Operands, isa: Isa, program: Program, cores: int
) -> Kernel:
    assert program.words
    span = Span.of(program.words, 64)
    if is_dense(spec):
        template, items, sizes = _dense(spec, isa, span, program.capacity, cores)
    elif operands.by_channel:
        template, items, sizes = _by_channel(spec, isa, cores)
    else:
        template, items, sizes = _by_sample(spec, isa, span, cores)
    return operands.kernel(
        template,
        items,
        per_block=False,
        x=operands.tensor(spec.x),
        dy=operands.tensor(spec.dy),
        weight_sums=operands.array(spec.weight_sums),
        weight_type=C_TYPES[spec.weight_sums.dtype],
        bias_sums=operands.array(spec.bias_sums),
        span=span,
        lanes=isa.lanes,
        out_rows=spec.dy.shape[1],
        out_columns=spec.dy.shape[2],
        **axes(spec.window, spec.x.shape),
        **sizes,
    )


def _by_sample(spec: ConvWeightGradient, isa: Isa, span: Span, cores: int) -> _Choice:
    channels, _, out_columns = spec.dy.shape
    outputs, inputs, row_taps = gradient_tile(
        channels // spec.groups,
        spec.x.shape[0] // spec.groups,
        spec.window.kernel[1],
        isa.accumulators,
    )
    # Split the inputs as well, until each core has several work-items.
    wanted = ceil_div(4 * cores, spec.groups * outputs.tiles)
    shares = Tiling.evenly(inputs.tiles, inputs.tiles // wanted)
    positions = min(span.steps, _CACHED_POSITIONS)
    columns_at_once = Tiling.evenly(out_columns, positions).size
    sizes = {
        "outputs": outputs,
        "inputs": inputs,
        "row_taps": row_taps,
        "shares": shares,
        "columns_at_once": columns_at_once,
        "lines_at_once": positions // columns_at_once,
    }
    return "conv_gradient.cl", spec.groups * outputs.tiles * shares.tiles, sizes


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
    blocks, pairs = ceil_div(capacity, isa.lanes), ceil_div(min(capacity, isa.lanes), 2)
    blocks_at_once = min(blocks, min(span.steps, _CACHED_PAIRS) // pairs)
    room = min(_CACHED_PAIRS // (blocks_at_once * pairs), _MOST_VECTORS)
    vectors = Tiling.evenly(ceil_div(spec.x.size, isa.lanes), room)
    outputs = Tiling.evenly(spec.dy.size, isa.accumulators // 2)
    shares = Tiling.evenly(outputs.tiles, outputs.tiles * vectors.tiles // (4 * cores))
    sizes = {
        "inputs": spec.x.size,
        "vectors": vectors,
        "outputs": outputs,
        "shares": shares,
        "blocks_at_once": blocks_at_once,
        "pairs": pairs,
        "revisits": span.parts > 1 or blocks > blocks_at_once,
    }
    return "dense_gradient.cl", vectors.tiles * shares.tiles, sizes
