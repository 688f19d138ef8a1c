"""What the pipelined core cannot hold."""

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

_SPATIAL = ops.Conv | ops.Pool | ops.ConvTranspose | ops.Interpolate | ops.Recurrent


class TooLarge(FtrainError):
    """The pipelined core cannot hold a network."""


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
        if isinstance(layer.op, _SPATIAL):
            raise TooLarge(
                f"the pipelined core takes dense networks, and the layer {layer.name!r} of {name} "
                f"is a {type(layer.op).__name__}"
            )
    weights = count_macs(graph)[0].total()
    width = max(map(math.prod, graph.shapes.values()))
    for count, most, what in (
        (weights, MAX_WEIGHTS, "weights"),
        (width, MAX_WIDTH, "values a layer"),
    ):
        if count > most:
            raise TooLarge(f"{name} has {count:,} {what}, and the pipelined core takes {most:,}")


def fits(operators: int, tables: int) -> bool:
    return operators <= MAX_OPERATORS and tables <= MAX_TABLES


def too_much_logic(interval: int, operators: int, tables: int, fitting: int | None) -> TooLarge:
    remedy = f"; --interval {fitting} fits" if fitting else ""
    return TooLarge(
        f"the network is too large for the pipelined core at --interval {interval}: it takes "
        f"{operators:,} multipliers and adders, and {tables:,} tables, where the limits are "
        f"{MAX_OPERATORS:,} and {MAX_TABLES}{remedy}"
    )
