"""Pruned layers, in a pattern that needs no index and gives every multiplier the same work.

The pattern `(n, m)` cuts a layer's outputs into `m` blocks. Block `j` reads the inputs whose number
is `j` to `j + n - 1`, modulo `m`. So a pruned layer is a grouped convolution of gathered inputs.
In a recurrent layer, each gate has its own `m` blocks.
"""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ftrain.ir import ops
from ftrain.ir.graph import Graph, Layer
from ftrain.ir.parts import Parts
from ftrain.ir.window import Window
from ftrain.numbers import ceil_div


@dataclass(frozen=True)
class Blocks:
    """The pattern on one weight matrix. Where `m` does not divide a size, -1 fills a block up."""

    pattern: tuple[int, int]
    outputs: int
    inputs: int
    gates: int = 1

    @cached_property
    def rows(self) -> np.ndarray:
        """The outputs of each block."""
        every, size = self.pattern[1], self.outputs // self.gates
        own = np.arange(ceil_div(size, every) * every)
        starts = np.arange(self.gates)[:, None] * size
        return np.where(own < size, starts + own, -1).reshape(self.gates * every, -1)

    @cached_property
    def columns(self) -> np.ndarray:
        """The inputs of each block."""
        kept, every = self.pattern
        remainders = (np.arange(self.gates * every)[:, None] + np.arange(kept)) % every
        own = remainders[:, :, None] + np.arange(0, self.inputs, every)
        return np.where(own < self.inputs, own, -1).reshape(len(own), -1)

    @property
    def mask(self) -> np.ndarray:
        """By output and input, whether the weight is kept."""
        return self.spread(np.ones((self.rows.size, self.columns.shape[1], 1), bool))[:, :, 0]

    def packed(self, weight: np.ndarray) -> np.ndarray:
        """The kept weights, as the grouped convolution has them."""
        padded = np.pad(weight.reshape(self.outputs, self.inputs, -1), ((0, 1), (0, 1), (0, 0)))
        return padded[self.rows[:, :, None], self.columns[:, None]].reshape(self.rows.size, -1)

    def spread(self, packed: np.ndarray) -> np.ndarray:
        """The reverse of `packed`, with zeros for the pruned weights."""
        blocks = packed.reshape(*self.rows.shape, self.columns.shape[1], -1)
        whole = np.zeros((self.outputs + 1, self.inputs + 1, blocks.shape[3]), packed.dtype)
        whole[self.rows[:, :, None], self.columns[:, None]] = blocks
        return whole[:-1, :-1]


@dataclass(frozen=True)
class PrunedConv(ops.Conv):
    blocks: Blocks | None = None


def add_pruned(parts: Parts, layer: Layer, pattern: tuple[int, int], gates: int = 1) -> str:
    """Add a convolution or dense layer as its pruned form. Returns the part that has its output."""
    name, op, (x,) = layer.name, layer.op, layer.inputs
    names = {"shares": layer.shares, "suffix": layer.suffix, "second_bias": layer.second_bias}
    if isinstance(op, ops.Dense):
        x = parts.add(f"{name}:flat", ops.Flatten(), x)
        op = ops.Conv(op.features, Window(), bias=op.bias)
    assert isinstance(op, ops.Conv)
    if not can_prune(parts.shapes[x][0], pattern) or op.groups > 1:
        return parts.add(name, op, x, **names)
    blocks = Blocks(pattern, op.channels, parts.shapes[x][0], gates)
    x = parts.channels(f"{name}:gathered", x, blocks.columns.ravel().tolist())
    settings = vars(dataclasses.replace(op, channels=blocks.rows.size, groups=len(blocks.rows)))
    own = name if blocks.rows.size == op.channels else f"{name}:padded"
    pruned = PrunedConv(**settings, blocks=blocks)
    x = parts.add(own, pruned, x, **names)
    return parts.channels(name, x, np.flatnonzero(blocks.rows >= 0).tolist())


def can_prune(inputs: int, pattern: tuple[int, int]) -> bool:
    """Each block must keep a few inputs."""
    return inputs >= 2 * pattern[1]


def masks(
    graph: Graph, sparse: Mapping[str, tuple[int, int]] | None = None
) -> dict[str, np.ndarray]:
    """For each weight of the graph's pruned layers, or of those in `sparse`, what is kept of it."""
    sparse, found = graph.sparse if sparse is None else sparse, {}
    for layer in (layer for layer in graph.layers if layer.name in sparse):
        gates = ops.GATES[layer.op.cell] if isinstance(layer.op, ops.Recurrent) else 1
        for name in (f"{layer.name}.weight{suffix}" for suffix in ("", "_ih", "_hh")):
            shape = graph.parameters.get(name)
            if shape and can_prune(shape[1], sparse[layer.name]):
                mask = Blocks(sparse[layer.name], shape[0], shape[1], gates).mask
                found[name] = mask.reshape(*mask.shape, *[1] * (len(shape) - 2))
    return found
