"""What a fixed core cannot hold."""

import math

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.ir.lowering import count_macs

MAX_WEIGHTS = 65_536
MAX_WIDTH = 1024
MAX_INTERVAL = 4096
MAX_OPERATORS = 4096  # multipliers, and signed digits that go to adders
MAX_TABLES = 64

_SPATIAL = ops.ConvTranspose | ops.Interpolate | ops.Recurrent
_CONVERT = "`ftrain convert MODEL --forward-only` makes a design for it, with its weights in DRAM"


def check_options(interval: int, multipliers: int | None) -> None:
    given = {
        "--interval": (interval, 1, MAX_INTERVAL),
        "--multipliers": (multipliers or 0, 0, MAX_WEIGHTS),
    }
    for option, (value, least, most) in given.items():
        if not (isinstance(value, int | np.integer) and least <= value <= most):
            raise FtrainError(
                f"{option} must be a whole number from {least} to {most:,}, not {value!r}"
            )


def check_graph(graph: Graph, name: str) -> None:
    for layer in graph.layers:
        if isinstance(layer.op, ops.Conv | ops.Pool):
            raise FtrainError(
                f"deploy takes dense networks, and {name} is convolutional (layer {layer.name!r}); "
                + _CONVERT
            )
        if isinstance(layer.op, _SPATIAL):
            kind = f"a {type(layer.op).__name__}"
            raise FtrainError(
                f"deploy takes dense networks, and the layer {layer.name!r} of {name} is {kind}; "
                + _CONVERT
            )
    weights = count_macs(graph)[0].total()
    width = max(map(math.prod, graph.shapes.values()))
    for count, most, what in (
        (weights, MAX_WEIGHTS, "weights"),
        (width, MAX_WIDTH, "values a layer"),
    ):
        if count > most:
            raise FtrainError(
                f"{name} is too large to deploy: it has {count:,} {what}, and the limit is "
                f"{most:,}; {_CONVERT}"
            )


def fits(operators: int, tables: int) -> bool:
    return operators <= MAX_OPERATORS and tables <= MAX_TABLES


def too_much_logic(interval: int, operators: int, tables: int, fitting: int | None) -> FtrainError:
    remedy = f"--interval {fitting} fits, or " if fitting else ""
    return FtrainError(
        f"the network is too large to deploy at --interval {interval}: it takes {operators:,} "
        f"multipliers and adders, and {tables:,} tables, where the limits are {MAX_OPERATORS:,} "
        f"and {MAX_TABLES}; {remedy}{_CONVERT}"
    )
