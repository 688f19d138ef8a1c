"""Changes to a graph's layers that keep what it computes, and suit it to the device.

A layer that a rewrite adds is named after the user's layer, with a colon and a suffix.
"""

import dataclasses
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from ftrain.ir import functions, ops
from ftrain.ir.graph import Layer, owner
from ftrain.ir.sparsity import PrunedConv

UNSCALED, UNIFORM = ":unscaled", ":uniform"


@dataclass(frozen=True)
class Rescale(ops.Op):
    """Brings channels with exponents of their own to one, for a table, and adds the bias."""

    bias: bool


def sole_readers(layers: list[Layer]) -> dict[str, Layer]:
    """For each layer that only one other reads, that reader."""
    reads = Counter(source for layer in layers for source in layer.inputs)
    return {source: layer for layer in layers for source in layer.inputs if reads[source] == 1}


def fold_batch_norms(layers: list[Layer]) -> tuple[list[Layer], dict[str, str]]:
    """For inference: each batch norm takes the place of the convolution or dense layer before it.

    Also returns the layer that each one took in.
    """
    readers, ordered = sole_readers(layers), {layer.name: layer for layer in layers}
    folded = {}
    for layer in layers:
        norm = readers.get(layer.name)
        if isinstance(layer.op, ops.Conv | ops.Dense) and norm:
            if isinstance(norm.op, ops.BatchNorm):
                op = dataclasses.replace(layer.op, bias=True)
                ordered[norm.name] = Layer(norm.name, op, layer.inputs)
                folded[norm.name] = layer.shares or layer.name
                del ordered[layer.name]
    return list(ordered.values()), folded


def pool_first(layers: list[Layer]) -> list[Layer]:
    """Swap a rising function with the max-pool after it.

    The function then has less to do, and values that it would round together do not tie.
    """
    readers, ordered = sole_readers(layers), {layer.name: layer for layer in layers}
    for layer in layers:
        pool, op = readers.get(layer.name), layer.op
        if not (pool and isinstance(pool.op, ops.MaxPool)):
            continue
        is_relu = isinstance(op, ops.Relu) and pool.op.window.overlaps == 1
        if is_relu or (isinstance(op, ops.Activation) and functions.never_falls(op.function)):
            pooled = f"{pool.name}:first"
            ordered[layer.name] = Layer(pooled, pool.op, layer.inputs)
            ordered[pool.name] = Layer(pool.name, op, (pooled,))
    return list(ordered.values())


def tables_after(layers: list[Layer]) -> dict[str, ops.Activation]:
    """For each layer whose output goes only into a table, perhaps by a max-pool, that table."""
    readers, found = sole_readers(layers), {}
    for layer in layers:
        reader = readers.get(layer.name)
        if reader and isinstance(reader.op, ops.MaxPool):
            reader = readers.get(reader.name)
        if reader and isinstance(reader.op, ops.Activation):
            found[layer.name] = reader.op
    return found


def split_rescales(layers: list[Layer], unscaled: Collection[str]) -> list[Layer]:
    """Put a `Rescale` between a table and each layer whose name, with `UNSCALED`, is listed."""
    split, wanted = [], {name + UNSCALED for name in tables_after(layers)}.intersection(unscaled)
    for layer in layers:
        first = layer.name + UNSCALED
        is_whole = layer.name == owner(layer.name) and not layer.shares
        is_whole &= not isinstance(layer.op, PrunedConv)
        if first in wanted and is_whole and isinstance(layer.op, ops.Conv | ops.Dense):
            split.append(Layer(first, dataclasses.replace(layer.op, bias=False), layer.inputs))
            layer = Layer(layer.name, Rescale(layer.op.bias), (first,))
        split.append(layer)
    return split


def split_gates(layers: list[Layer], offsets: Collection[str]) -> list[Layer]:
    """Turn each listed table of `x * g(x)` into that product, so that `x` keeps its offsets."""
    split = []
    for layer in layers:
        name, op, x = layer.name, layer.op, layer.inputs[0]
        gate = isinstance(op, ops.Activation) and name in offsets and functions.gate_of(op.function)
        if gate:
            split.append(Layer(name + UNIFORM, Rescale(bias=False), (x,)))
            split.append(Layer(f"{name}:gate", ops.Activation(gate), (name + UNIFORM,)))
            layer = Layer(name, ops.Mul(), (x, f"{name}:gate"))
        split.append(layer)
    return split
