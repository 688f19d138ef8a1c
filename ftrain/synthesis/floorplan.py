"""Where a large core's multipliers and RAMs go on an ECP5-85F.

Left alone, nextpnr scatters them once their rows are nearly full. Here the array's slices stand
side by side across the three rows of multipliers, and the other buffers lie below.
"""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ftrain.utilities.files import write_atomically

_RAM, _MULTIPLIER = "DP16KD", "MULT18X18D"
_LEAST_MULTIPLIERS = 64
_LOCKED = f"{5:032b}"

# The chip has groups of four sites at these columns.
_GROUPS = (4, 13, 22, 31, 40, 49, 58, 69, 78, 87, 96, 105, 114)
_MULTIPLIER_ROWS = (10, 34, 58)
_LEFT, _RIGHT = 4, 121


class _Span(NamedTuple):
    row: int
    left: float
    right: float


_BUFFERS = {
    "weight_buffer": _Span(70, _LEFT, 54),
    "input_stage": _Span(82, _LEFT, 58),
    "softmax": _Span(46, 57, 68),
    "drain": _Span(22, 58, 66),
    "writer": _Span(70, 60, 72),
    "gradient_sums": _Span(70, 92, _RIGHT),
    "descriptor_stream": _Span(82, 68, 98),
}
_BUFFER = re.compile(rf"({'|'.join(_BUFFERS)})\d+_(table\d+_)?ram\d+_cells")
_BANK = re.compile(r"array0_slice(\d+)_ram(\d+)_cells\.\d+\.(\d+)")
_OPERAND = re.compile(r"array0_slice(\d+)_lane(\d+)_\D+(\d+)")


def pin_blocks(netlist: Path, top: str) -> None:
    """Give sites to the cells in a Yosys netlist, if it holds a large core."""
    design = json.loads(netlist.read_bytes())
    cells = design["modules"][top]["cells"]
    multipliers = _multipliers(cells)
    if len(multipliers) < _LEAST_MULTIPLIERS:
        return
    free = {_MULTIPLIER: _multiplier_sites(), _RAM: _ram_sites()}
    for span, names in _spans(cells, multipliers).items():
        for index, name in enumerate(names):
            sites = free[cells[name]["type"]]
            wanted = span.left + (span.right - span.left) * (index + 0.5) / len(names) - 1
            x, y = min(sites, key=lambda site: abs(site[0] - wanted) + abs(site[1] - span.row))
            site = f"X{x}/Y{y}/{sites.pop((x, y))}"
            cells[name]["attributes"].update(NEXTPNR_BEL=site, BEL_STRENGTH=_LOCKED)
    write_atomically(netlist, json.dumps(design).encode())


def _multiplier_sites() -> dict[tuple[int, int], str]:
    return {
        (x + n, y): f"MULT18_{n}" for y in _MULTIPLIER_ROWS for x in _GROUPS for n in (0, 1, 4, 5)
    }


def _ram_sites() -> dict[tuple[int, int], str]:
    return {(x + 2 * n, y): f"EBR{n}" for y in (22, 46, 70, 82) for x in _GROUPS for n in range(4)}


def _multipliers(cells: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Each one's slice, lane and number, from the name of its operand's register."""
    operands = {
        cell["connections"]["Q"][0]: tuple(map(int, found.groups()))
        for name, cell in cells.items()
        if cell["type"] == "TRELLIS_FF" and (found := _OPERAND.search(name))
    }
    return {
        name: operands[cell["connections"]["A0"][0]]
        for name, cell in cells.items()
        if cell["type"] == _MULTIPLIER and cell["connections"]["A0"][0] in operands
    }


def _spans(
    cells: Mapping[str, Any], multipliers: dict[str, tuple[int, ...]]
) -> dict[_Span, list[str]]:
    slices = len({place[0] for place in multipliers.values()})
    lanes = len({place[1] for place in multipliers.values()}) // slices
    spans = defaultdict(list)

    def strip(index: int, row: int) -> _Span:
        width = (_RIGHT - _LEFT) / slices
        return _Span(row, _LEFT + index * width, _LEFT + (index + 1) * width)

    for name in sorted(multipliers, key=multipliers.__getitem__):
        index, lane, _ = multipliers[name]
        spans[strip(index, _MULTIPLIER_ROWS[lane % lanes * 3 // lanes])].append(name)
    rams = sorted((name for name, cell in cells.items() if cell["type"] == _RAM), key=_numbers)
    for name in rams:
        if found := _BANK.search(name):
            # The first piece of a bank holds the words of the first lanes.
            spans[strip(int(found[1]), 22 if found[3] == "0" else 46)].append(name)
    for name in rams:
        if (found := _BUFFER.search(name)) and "update_engine" not in name:
            spans[_BUFFERS[found[1]]].append(name)
    return spans


def _numbers(name: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", name)))
