"""F-CNN's resource model: what Yosys will count for a design.

DSP blocks and block RAMs follow from the design. LUTs and flip-flops are fitted, by
`python -m experiments.plan_benchmark resources`.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ftrain.cost.rams import Ram, map_ram
from ftrain.isa.commands import HALF_BEATS
from ftrain.isa.design import ALPHA_BEATS, BANKS, BIASES, Design, Unit
from ftrain.isa.formats import formats

_DESCRIPTOR_ROWS = 512
ENGINE_DSPS, _ENGINE_DELAY_LINES = 16, 7
# On the ECP5, what each of the update engine's units takes: in all, and for each bit of the bus.
_ENGINE = {
    Unit.GATHER: {"lut": (1700, 9), "ff": (1500, 9)},
    Unit.UPDATE: {"lut": (10400, 6), "ff": (16200, 4)},
}


class Logic(NamedTuple):
    """A design's amount of each kind of logic, or a family's price for one of each."""

    control: float
    cells: float  # bits of the multipliers' operands
    sums: float  # bits of their accumulators
    finishers: float  # softmax and the pool
    rounders: float  # bits that are rounded each cycle
    gradients: float  # bits of the adder trees
    tables: float  # bits that pick a table's entries
    fusion: float  # bits that are aligned, or that pass a slice on their way back to the buffer
    pairs: float  # bits of the operands that are added before a multiplier


def logic(design: Design) -> Logic:
    operands, width = design.multipliers * design.bits, design.beat_words
    return Logic(
        control=1,
        cells=operands,
        sums=design.multipliers * design.sum_bits * design.has(Unit.SUMS),
        finishers=design.has(Unit.SOFTMAX) + design.has(Unit.POOL),
        rounders=width * design.sum_bits * design.has(Unit.SUMS),
        gradients=operands * design.has(Unit.GRADIENTS),
        tables=width * width * design.bits * design.has(Unit.TABLES),
        fusion=width * design.bits * (design.slices + 12) * design.has(Unit.FUSION),
        pairs=operands * design.has(Unit.PAIRS),
    )


PRICES = {
    "ecp5": {
        "lut": Logic(3020, 4.77, 2.39, 1130, 6.12, 3.51, 2.5, 1.5, 4.5),
        "ff": Logic(3760, 5.53, 2.21, 641, 5.79, 3.1, 2.1, 1.5, 4.5),
    },
    "xc7": {
        "lut": Logic(1870, 3.56, 1.85, 719, 4.2, 2.56, 1.77, 1.5, 4.5),
        "ff": Logic(3430, 4.56, 1.8, 565, 5.01, 2.61, 1.8, 1.5, 4.5),
    },
    "xcup": {
        "lut": Logic(1850, 3.53, 1.83, 713, 4.17, 2.54, 1.76, 1.5, 4.5),
        "ff": Logic(3580, 4.75, 1.88, 589, 5.22, 2.72, 1.88, 1.5, 4.5),
    },
    "stratixv": {
        "lut": Logic(2540, 4.21, 2.13, 956, 5.28, 3.08, 2.17, 1.5, 4.5),
        "ff": Logic(4670, 6.71, 2.68, 790, 7.11, 3.78, 2.57, 1.5, 4.5),
    },
}


def estimate_resources(design: Design, family: str) -> dict[str, int]:
    """By the keys of `Target.resources`."""
    amounts = logic(design)
    used = {
        name: round(sum(amount * price for amount, price in zip(amounts, prices, strict=True)))
        for name, prices in PRICES[family].items()
    }
    for name, prices in PRICES[family].items():
        scale = prices.cells / PRICES["ecp5"][name].cells
        used[name] += round(_engine_logic(design, name) * scale)
    mapped = [(count, map_ram(ram, family)) for count, ram in rams(design)]
    used["lut"] += sum(count * luts for count, (_, luts) in mapped)
    dsp = design.multipliers + design.spare_multipliers + ENGINE_DSPS * design.has(Unit.UPDATE)
    return {**used, "bram": sum(n * blocks for n, (blocks, _) in mapped), "dsp": dsp}


def _engine_logic(design: Design, resource: str) -> int:
    own = (prices[resource] for unit, prices in _ENGINE.items() if design.has(unit))
    return sum(fixed + each * design.bus_bits for fixed, each in own)


def rams(design: Design) -> Iterator[tuple[int, Ram]]:
    """How many there are of each RAM that has a registered read."""
    words, bus_bits = design.beat_words * design.bits, design.bus_bits
    yield BANKS * design.slices, Ram(design.vectors // BANKS, words)
    yield 1, Ram(design.output_beats, bus_bits)
    for layout in formats(design)[:3]:
        fields = ((low % bus_bits, layout.widths[name]) for name, low in layout.offsets.items())
        read = frozenset(bit for low, bits in fields for bit in range(low, low + bits))
        yield 1, Ram(_DESCRIPTOR_ROWS, bus_bits, read)
    if design.has(Unit.SKIP):
        yield design.slices, Ram(design.vectors, 2 * design.beat_words)
    if design.has(Unit.SUMS):
        yield design.row_beats, Ram(design.weight_rows, words)
        yield 1, Ram(BIASES, design.words.bias_bits + 1)
    if design.has(Unit.GRADIENTS):
        yield design.columns, Ram(design.gradient_rows, design.gradient_bits)
    if design.has(Unit.TABLES):
        yield design.beat_words, Ram(design.table_beats, words)
    if design.has(Unit.FUSION):
        yield 1, Ram(design.output_beats, words)
    if design.has(Unit.PAIRS | Unit.SUMS):
        yield design.beat_words, Ram(ALPHA_BEATS, design.sum_bits)
    if design.has(Unit.PAIRS | Unit.GRADIENTS):
        yield 1, Ram(design.gradient_rows, design.gradient_bits)
    if design.has(Unit.SOFTMAX):
        yield 1, Ram(design.table_beats, bus_bits)
    if design.has(Unit.GATHER):
        yield 1, Ram(_DESCRIPTOR_ROWS, bus_bits, frozenset(range(64)))
        yield 2, Ram(2 * HALF_BEATS, bus_bits)
        yield 1 + design.has(Unit.UPDATE), Ram(design.output_beats, bus_bits)
    if design.has(Unit.UPDATE):
        yield _ENGINE_DELAY_LINES, Ram(256, 32)
