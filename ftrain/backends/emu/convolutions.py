"""The kernels of a convolution or its input gradient."""

import dataclasses
from types import SimpleNamespace
from typing import Any

from ftrain.backends.emu.isa import Isa
from ftrain.backends.emu.operands import Kernel, Operands, Region
from ftrain.backends.emu.tiling import INT32_MAX, Span, Tiling, axes
from ftrain.ir import specs
from ftrain.ir.specs import Array, Program
from ftrain.numbers import ceil_div

# With channels in the lanes, each position takes a general register for its pointer.
_MOST_POSITIONS = 8
_STEPS = 4
# The steps that pay for starting a work-item, and for its reports.
_SHORTEST_ITEM = 16
_PACKED_TILES = 32
# How samples go into vectors of sums, and come back.
_FULL = {"zips": [(0, "zip_low"), (1, "zip_high")], "pack": "pack"}
_HALF_FULL = {"zips": [(0, "zip_first")], "pack": "pack_in_order"}


def convolution_kernels(
    stages: list[SimpleNamespace], operands: Operands, isa: Isa, program: Program
) -> list[Kernel]:
    assert program.words
    head, spec = stages[0], stages[0].spec
    pool = stages[1] if len(stages) > 1 and stages[1].kind == "MaxPool" else None
    pool_rows, pool_columns = pool.spec.window.kernel if pool else (1, 1)
    _, out_rows, out_columns = (pool or head).spec.out.shape
    forward = isinstance(spec, specs.Conv)
    source = operands.tensor(spec.x if forward else spec.dy)
    window: dict[str, Any] = axes(spec.window, source.layout.shape, transposed=not forward)
    depth = group_depth = source.layout.shape[0] // spec.groups
    outputs = spec.out.shape[0] // spec.groups
    if operands.by_channel:
        template = "conv_by_channel.cl"
        down, across = (
            ceil_div(out_rows, window["rows"].phases),
            ceil_div(out_columns, window["columns"].phases),
        )
        values = _by_channel(outputs, down, across, isa)
        values["zeros"] = operands.pointer(Region("", f"zeros{depth}", 4 * depth), "int")
        items = values["strips"] * window["rows"].phases * window["columns"].phases
        items *= values["tiling"].tiles
    else:
        template, items, columns = "conv.cl", spec.groups * out_rows, window["columns"]
        _, depth_stride, _, column_stride = source.layout.vector_strides
        if forward and depth % 2 and not columns.clips and column_stride == depth * depth_stride:
            # A row of taps is one run in memory, so an odd channel can pair with the next tap's.
            depth *= columns.kernel
            window["columns"] = dataclasses.replace(columns, kernel=1)
        tiling = Tiling.evenly(outputs, isa.accumulators // 2)
        owned = Tiling.evenly(tiling.tiles, min(_SHORTEST_ITEM // out_columns, tiling.tiles // 4))
        items *= owned.tiles
        values = {"tiling": tiling, "size": tiling.size, "steps": owned.size * out_columns}
        values["owned"] = owned
        values.update(groups=spec.groups, group_depth=group_depth, depth_stride=depth_stride)
        values.update(_HALF_FULL if 2 * program.capacity <= isa.lanes else _FULL)
    tiling, pairs = values["tiling"], ceil_div(depth, 2)
    packing, weights, order = _weights(spec, operands.fresh(), tiling, depth, group_depth)
    span = Span.of(program.words, 16) if head.wide else Span(1, INT32_MAX)
    kernel = operands.kernel(
        template,
        items,
        stages=stages,
        head=head,
        pool=pool,
        tail=stages[2 if pool else 1 :],
        pool_rows=pool_rows,
        pool_columns=pool_columns,
        out_rows=out_rows,
        out_columns=out_columns,
        source=source,
        weights=operands.pointer(weights, "int"),
        bias=head.bias if forward else None,
        order=order,
        depth=depth,
        pairs=pairs,
        span=span,
        run=Tiling.evenly(pairs, span.steps).size,
        **window,
        **values,
    )
    return [*packing, kernel]


def _by_channel(outputs: int, down: int, across: int, isa: Isa) -> dict[str, Any]:
    """A step makes `halves` half vectors of sums, at each of `positions` positions."""
    halves, most = ceil_div(outputs, isa.lanes // 2), 4 if isa.accumulators >= 24 else 2
    if halves > most:
        halves = 2 if ceil_div(outputs, isa.lanes) % 2 else most
    positions = Tiling.evenly(down * across, min(isa.accumulators // halves, _MOST_POSITIONS))
    strips = Tiling.evenly(positions.tiles, min(_STEPS, positions.tiles // 8))
    vectors = ceil_div(halves, 2)
    return {
        "tiling": Tiling(outputs, halves * isa.lanes // 2),
        "halves": halves,
        "vectors": vectors,
        "positions": positions.size,
        "size": positions.size * vectors,
        "steps": strips.size,
        "strips": strips.tiles,
        "across": across,
        "pack": "pack_in_order",
    }


def _weights(
    spec: specs.Conv | specs.ConvInputGradient,
    operands: Operands,
    tiling: Tiling,
    depth: int,
    group_depth: int,
) -> tuple[list[Kernel], Region, dict[str, int]]:
    """The kernels that pair up the weights, where they end up, and their strides in pairs."""
    forward, pairs = isinstance(spec, specs.Conv), ceil_div(depth, 2)
    paired = forward and spec.window.taps == 1 and depth % 2 == 0
    # A short last tile reads the rows of zeros that follow an array.
    if paired and (tiling.even or spec.groups == 1) and not operands.by_channel:
        in_place = {"tile": tiling.size * pairs, "tap": 0, "pair": 1, "output": pairs}
        return [], Region.of(spec.weight), in_place
    merged_taps = depth // group_depth
    taps = spec.window.taps // merged_taps
    order = {"tap": pairs * tiling.size, "pair": tiling.size, "output": 1}
    order["tile"] = taps * order["tap"]
    # All the specs that want a shared weight in the same order find it in one place.
    role = repr((forward, spec.weight.shape, spec.groups, tiling, depth))
    size = spec.groups * tiling.tiles * order["tile"]
    packed = Region.of(Array(spec.weight.name, (size,), "int32"), role)
    strides = (spec.weight.size // spec.weight.shape[0], spec.window.taps)
    output_stride, depth_stride = strides if forward else strides[::-1]
    shares = Tiling.evenly(tiling.tiles, 1 if forward else min(tiling.tiles // 4, _PACKED_TILES))
    kernel = operands.kernel(
        "pack_weights.cl",
        spec.groups * shares.tiles,
        per_block=False,
        shares=shares,
        weight=operands.array(spec.weight),
        packed=operands.pointer(packed, "short2"),
        tiling=tiling,
        group_stride=spec.weight.size // spec.groups,
        output_stride=output_stride,
        depth_stride=depth_stride,
        depth=depth,
        group_depth=group_depth,
        pairs=pairs,
        taps=taps,
        merged_taps=merged_taps,
    )
    return [kernel._replace(prepares=True)], packed, order
