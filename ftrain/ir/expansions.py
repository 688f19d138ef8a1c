"""Spells out composite layers in the few kinds that have a spec and a backward rule."""

import dataclasses
import math

import numpy as np

from ftrain.ir import functions, maps, ops, sparsity
from ftrain.ir.graph import Graph, Layer, needed
from ftrain.ir.maps import Map
from ftrain.ir.parts import Bias, Parts, Resample
from ftrain.ir.recurrence import unroll
from ftrain.ir.window import Window


def expand(graph: Graph, layers: list[Layer], sparse: dict[str, tuple[int, int]]) -> list[Layer]:
    """`layers` are the graph's, perhaps rewritten. `sparse` has the patterns of the pruned ones."""
    parts, shared = Parts(graph.input_shape), {layer.shares for layer in layers}
    for layer in layers:
        pattern = sparse.get(layer.shares or layer.name)
        _expand(parts, layer, bool(layer.shares) or layer.name in shared, pattern)
    unshared = [dataclasses.replace(layer, shares="") for layer in parts.layers]
    kept = {layer.name for layer in needed(unshared, graph.output)}
    return [layer for layer in parts.layers if layer.name in kept]


def _expand(parts: Parts, layer: Layer, is_shared: bool, pattern: tuple[int, int] | None) -> None:
    name, op, x = layer.name, layer.op, layer.inputs[0]
    shape = parts.shapes[x]
    match op:
        case ops.Recurrent():
            unroll(parts, layer, op, pattern)
        case ops.Conv() | ops.Dense() | ops.ScaleShift() | ops.ConvTranspose():
            _weighted(parts, layer, op, is_shared, pattern)
        case ops.Select():
            parts.named(name, parts.select(f"{name}:select", x, op.indices(shape)))
        case ops.Transpose():
            _transpose(parts, name, x, op)
        case ops.Interpolate():
            mapping = maps.bilinear(shape[1:], op.size, op.align_corners, op.scales)
            parts.add(name, Resample(mapping, op.output_shape(shape)), x)
        case ops.ChannelMean():
            channels = np.arange(shape[0])[None]
            mapping = Map.of(maps.CHANNELS, shape[0], channels, np.full(shape[0], 1 / shape[0]))
            parts.add(name, Resample(mapping, op.output_shape(shape)), x)
        case ops.PRelu():
            _prelu(parts, layer, op)
        case ops.Elementwise():
            whole = op.output_shape(*(parts.shapes[source] for source in layer.inputs))
            inputs = []
            for position, source in enumerate(layer.inputs):
                sizes = zip(parts.shapes[source], whole, strict=True)
                indices = [range(size) if own == size else [0] * size for own, size in sizes]
                inputs.append(parts.select(f"{name}:broadcast{position}", source, indices))
            parts.add(name, op, *inputs)
        case _:
            parts.add(name, op, *layer.inputs)


def _weighted(
    parts: Parts,
    layer: Layer,
    op: ops.Conv | ops.Dense | ops.ScaleShift | ops.ConvTranspose,
    is_shared: bool,
    pattern: tuple[int, int] | None,
) -> None:
    """A shared weight has one exponent for all its uses, which no bias may raise."""
    name, (x,) = layer.name, layer.inputs
    adds_later = op.bias and (is_shared or isinstance(op, ops.ConvTranspose))
    op = dataclasses.replace(op, bias=op.bias and not adds_later)
    picks = None
    if isinstance(op, ops.Conv) and op.dilation != (1, 1):
        sources, picks = zip(
            *(_phases(op, parts.shapes[x], axis) for axis in range(2)), strict=True
        )
        x = parts.positions(f"{name}:phases", x, *sources)
        op = dataclasses.replace(op, window=Window(op.window.kernel), dilation=(1, 1))
    own = f"{name}:sums" if adds_later or picks else name
    shares = (layer.shares or name) if is_shared else ""
    if pattern and isinstance(op, ops.Conv | ops.Dense):
        x = sparsity.add_pruned(parts, Layer(own, op, (x,), shares), pattern)
    else:
        x = parts.add(own, op, x, shares=shares)
    if picks:
        x = parts.positions(f"{name}:outputs", x, *picks)
    if adds_later:
        parts.add(name, Bias(), x, shares=shares)
    elif x != name:
        parts.named(name, x)


def _phases(op: ops.Conv, shape: tuple[int, ...], axis: int) -> tuple[list[int], list[int]]:
    """Makes a dilated kernel a plain one, along the rows or the columns.

    Inputs a dilation apart become neighbours, and these runs are laid end to end. Returns the
    inputs in that order, and where each output then lies.
    """
    window, dilation, length = op.window, op.dilation[axis], shape[1 + axis]
    count = window.dilated(op.dilation).positions(*shape[1:])[axis]
    starts = [output * window.stride[axis] - window.padding[axis] for output in range(count)]
    sources: list[int] = []
    places: dict[int, int] = {}
    for phase in sorted({start % dilation for start in starts}):
        own = [start for start in starts if start % dilation == phase]
        places.update((start, len(sources) + (start - own[0]) // dilation) for start in own)
        run = range(own[0], own[-1] + window.kernel[axis] * dilation, dilation)
        sources += [index if 0 <= index < length else -1 for index in run]
    return sources, [places[start] for start in starts]


def _transpose(parts: Parts, name: str, x: str, op: ops.Transpose) -> None:
    shape = parts.shapes[x]
    new = op.output_shape(shape)
    order = np.arange(math.prod(shape)).reshape(shape).transpose(op.axes).reshape(new[0], -1)
    if op.axes[0] == 0:
        parts.add(name, Resample(Map.of(maps.POSITIONS, order.shape[1], order[0]), new), x)
    else:
        flat = parts.add(f"{name}:flat", ops.Flatten(), x)
        moved = parts.channels(f"{name}:moved", flat, order.ravel().tolist())
        parts.add(name, ops.Reshape(new), moved)


def _prelu(parts: Parts, layer: Layer, op: ops.PRelu) -> None:
    name, (x,) = layer.name, layer.inputs
    channels, rows, columns = shape = parts.shapes[x]
    below = parts.add(f"{name}:below", ops.Activation(functions.NOT_ABOVE_ZERO), x)
    if not op.by_channel:
        below = parts.add(f"{name}:as-one", ops.Reshape((1, channels * rows, columns)), below)
    sloped = parts.add(f"{name}:sloped", ops.ScaleShift(bias=False), below, shares=layer.shares)
    sloped = parts.add(f"{name}:as-many", ops.Reshape(shape), sloped)
    parts.add(name, ops.Add(), parts.add(f"{name}:above", ops.Relu(), x), sloped)
