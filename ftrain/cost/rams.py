"""How Yosys builds a RAM on each family: it takes the cheapest shape, by its library's prices."""

from functools import cache
from typing import NamedTuple

from ftrain.numbers import ceil_div

# What Yosys charges for each bit that a read or a write must choose among.
_SELECTION = 0.5
_BYTE = 9


class Ram(NamedTuple):
    rows: int
    bits: int
    read: frozenset[int] | None = None  # the bits that anything uses, if not all


class _Shape(NamedTuple):
    rows: int
    bits: int
    price: float
    blocks: int = 0
    luts: int = 0


def _block_shapes(bits: int, widest: int, price: float, blocks: int) -> list[_Shape]:
    """Each ninth bit comes free, from a width of nine."""
    widths = [1 << n for n in range(widest.bit_length())]
    return [_Shape(bits // width, width + width // 8, price, blocks) for width in widths]


_XILINX_BLOCKS = _block_shapes(1 << 14, 32, 129, 1) + _block_shapes(1 << 15, 64, 257, 2)
_SHAPES = {
    "ecp5": [_Shape(16, 4, 4, luts=6), *_block_shapes(1 << 14, 32, 128, 1)],
    "xc7": [_Shape(32, 6, 8, luts=4), _Shape(64, 3, 8, luts=4), *_XILINX_BLOCKS],
    "xcup": [_Shape(32, 14, 16, luts=8), _Shape(64, 7, 16, luts=8), *_XILINX_BLOCKS],
}
# For Intel's parts, Yosys takes the shape that wastes least instead.
_M10K = [
    _Shape(rows, bits, 1, 1)
    for rows, bits in ((8192, 1), (4096, 2), (2048, 5), (1024, 10), (512, 20), (256, 40))
]
_MLAB, _LEAST_PERCENT = _Shape(32, 1, 1, luts=1), 5


@cache
def map_ram(ram: Ram, family: str) -> tuple[int, int]:
    """Its block RAMs, and the LUTs that hold it or choose among them."""
    if family == "stratixv":
        shape = max(_M10K, key=lambda s: (_percent_used(ram, s), -_cells(ram, s), -_banks(ram, s)))
        shape = shape if _percent_used(ram, shape) >= _LEAST_PERCENT else _MLAB
    else:
        shape = min(_SHAPES[family], key=lambda shape: _price(ram, shape))
    cells = _cells(ram, shape)
    banks = _banks(ram, shape)
    if ram.read is not None:
        cells = banks * len({bit // shape.bits for bit in ram.read})
    return cells * shape.blocks, cells * shape.luts + (banks - 1) * ram.bits


def _banks(ram: Ram, shape: _Shape) -> int:
    return ceil_div(ram.rows, shape.rows)


def _cells(ram: Ram, shape: _Shape) -> int:
    """Banks share a block where its bytes can be written apart."""
    grain = _BYTE if shape.bits % _BYTE == 0 else shape.bits
    return ceil_div(_banks(ram, shape) * ceil_div(ram.bits, grain) * grain, shape.bits)


def _percent_used(ram: Ram, shape: _Shape) -> int:
    return 100 * ram.rows * ram.bits // (_cells(ram, shape) * shape.rows * shape.bits)


def _price(ram: Ram, shape: _Shape) -> float:
    banks = _banks(ram, shape)
    selection = (banks - 1) * ram.bits + (banks if banks > 1 else 0)
    return _cells(ram, shape) * shape.price + _SELECTION * selection
