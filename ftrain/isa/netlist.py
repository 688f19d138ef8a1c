"""What `deploy` hands to the hardware of a fixed inference core: cells, and how they are wired."""

from dataclasses import dataclass
from typing import NamedTuple

LANE_BITS = 16


class Cell(NamedTuple):
    kind: str
    inputs: tuple[int, ...]  # earlier cells
    constants: tuple[int, ...]
    bits: int  # of its signed output; 0 for a flag


@dataclass(frozen=True)
class Netlist:
    cells: list[Cell]
    input_count: int
    outputs: list[int]
    interval: int
    cycles: int  # the one in which the outputs are right
