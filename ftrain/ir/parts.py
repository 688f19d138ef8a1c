"""The few kinds of layer that only lowering makes, and a builder that names them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ftrain.ir import maps, ops
from ftrain.ir.graph import INPUT, Layer
from ftrain.ir.maps import Map
from ftrain.ir.window import Shape


@dataclass(frozen=True)
class Bias(ops.Op):
    """Adds a bias by itself, for sums that cannot take one."""

    bias: bool = True


@dataclass(frozen=True)
class Span(ops.Op):
    """Neighbouring channels (axis 0) or columns (axis 2)."""

    axis: int
    start: int
    stop: int

    def output_shape(self, *inputs: Shape) -> Shape:
        ((channels, rows, columns),), count = inputs, self.stop - self.start
        return (count, rows, columns) if self.axis == 0 else (channels, rows, count)

    def map(self, shape: Shape) -> Map:
        chosen = range(self.start, self.stop)
        if self.axis == 0:
            return Map.of(maps.CHANNELS, shape[0], np.array(chosen))
        return maps.grid(shape[1:], range(shape[1]), chosen)


@dataclass(frozen=True)
class Resample(ops.Op):
    map: Map
    shape: Shape

    def output_shape(self, *inputs: Shape) -> Shape:
        return self.shape


class Parts:
    """Collects layers. A part of the layer `name` is called `name:label`."""

    def __init__(self, input_shape: Shape) -> None:
        self.layers: list[Layer] = []
        self.shapes = {INPUT: input_shape}
        # For each recurrent layer, the part that has its state after each step.
        self.states: dict[str, list[str]] = {}

    def add(self, name: str, op: ops.Op, *inputs: str, **parameters: str) -> str:
        """`parameters` are the fields of a `Layer` that name them."""
        self.shapes[name] = op.output_shape(*(self.shapes[source] for source in inputs))
        self.layers.append(Layer(name, op, inputs, **parameters))
        return name

    def channels(self, name: str, x: str, chosen: Sequence[int]) -> str:
        """Those channels of `x`, where -1 gives zeros. All of them in order are `x` itself."""
        count, *size = self.shapes[x]
        if span := _span(0, chosen):
            return x if len(chosen) == count else self.add(name, span, x)
        mapping = Map.of(maps.CHANNELS, count, np.array(chosen))
        return self.add(name, Resample(mapping, (len(chosen), size[0], size[1])), x)

    def positions(self, name: str, x: str, rows: Sequence[int], columns: Sequence[int]) -> str:
        channels, *size = self.shapes[x]
        if list(rows) == list(range(size[0])) and (span := _span(2, columns)):
            if len(columns) == 1 and x in self.states:
                return self.states[x][span.start]
            return x if len(columns) == size[1] else self.add(name, span, x)
        shape = (channels, len(rows), len(columns))
        return self.add(name, Resample(maps.grid(size, rows, columns), shape), x)

    def select(self, name: str, x: str, indices: Sequence[Sequence[int]]) -> str:
        """Those channels, rows and columns. Whichever shrinks the tensor more comes first."""
        channels, rows, columns = indices
        count, height, width = self.shapes[x]
        if len(channels) / count < len(rows) * len(columns) / (height * width):
            x = self.channels(f"{name}-channels", x, channels)
            return self.positions(f"{name}-positions", x, rows, columns)
        x = self.positions(f"{name}-positions", x, rows, columns)
        return self.channels(f"{name}-channels", x, channels)

    def named(self, name: str, x: str) -> None:
        """Let `name` stand for the part `x`."""
        self.add(name, ops.Reshape(self.shapes[x]), x)


def _span(axis: int, chosen: Sequence[int]) -> Span | None:
    start = chosen[0]
    in_a_row = start >= 0 and list(chosen) == list(range(start, start + len(chosen)))
    return Span(axis, start, start + len(chosen)) if in_a_row else None
