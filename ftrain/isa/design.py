"""The parameters of one build of the hardware. Every width follows from them."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntFlag
from typing import Any

from ftrain.errors import FtrainError
from ftrain.numbers import DEFAULT_BITS, MAX_BITS, MIN_BITS, Format

ADDRESS_BITS = 32
MEMORY_WORD_BITS = 16
# A 2x2 max-pool's argmax has four values, so buffers offer four operands at once.
BANKS = 4
BIASES = 512
SOFTMAX_TOTAL_BITS = 32
# Beats of sums that wait to be taken from the paired sums of later panels.
ALPHA_BEATS = 512
# The most specs that one job runs in turn.
STAGES = 16
# The simulated memory: reads and writes share a byte a cycle for this many multipliers.
MULTIPLIERS_PER_BYTE = 8
MEMORY_LATENCY = 32


class Unit(IntFlag):
    """The parts that a design can leave out."""

    SUMS = 1  # accumulators in the cells, and the rounding after them
    GRADIENTS = 2  # sums across the lanes
    SKIP = 4  # passing over a max-pool's zeros
    TABLES = 8
    POOL = 16
    SOFTMAX = 32
    FUSION = 64  # several specs in a job, with their results on chip; loads that concatenate
    GATHER = 128  # the update engine, with which it copies words into another order
    UPDATE = 256  # its float32 arithmetic
    PAIRS = 512  # Winograd's inner product: two terms for each multiplication


# These run any model. The others only save time, so the planner adds them where they do.
BASIC_UNITS = Unit(63)
ALL_UNITS = Unit(sum(Unit))

_POWERS_OF_TWO = {
    "lanes": (4, 256),
    "columns": (1, 32),
    "bus_bits": (64, 512),
    "burst": (8, 256),
    "vectors": (64, 1 << 15),
    "weight_rows": (16, 1 << 14),
    "gradient_rows": (16, 1 << 14),
}


def log2(count: int) -> int:
    """The bits that number `count` things."""
    return (count - 1).bit_length()


@dataclass(frozen=True)
class Design:
    """A *vector* is a word for each lane, and a *beat* is one transfer on the memory bus."""

    bits: int = DEFAULT_BITS
    lanes: int = 32  # samples at once
    columns: int = 4  # channels at once
    bus_bits: int = 128
    burst: int = 16  # the most beats in one
    vectors: int = 2048  # that the input buffer holds
    weight_rows: int = 2048  # of four weights a column
    gradient_rows: int = 1024  # of one sum a column
    sum_bits: int = 36
    gradient_bits: int = 48
    units: Unit = BASIC_UNITS

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            if not isinstance(value := getattr(self, field.name), int):
                raise FtrainError(f"{field.name} must be a whole number, not {value!r}")
        self._require("bits", MIN_BITS, MAX_BITS)
        for name, (least, most) in _POWERS_OF_TWO.items():
            value = getattr(self, name)
            if not least <= value <= most or value & value - 1:
                raise FtrainError(
                    f"{name} must be a power of two from {least} to {most}, not {value}"
                )
        self._require("sum_bits", max(2 * self.bits + 4, 24), 64)
        self._require("gradient_bits", max(self.product_bits + log2(self.lanes), 32), 64)
        self._require("units", 1, ALL_UNITS)
        object.__setattr__(self, "units", Unit(self.units))
        widest = MEMORY_WORD_BITS * min(self.lanes, BANKS * self.columns)
        self._require("bus_bits", 64, widest, f" for {self.lanes} lanes by {self.columns} columns")
        self._require("burst", 8, 4096 // self.beat_bytes, ", as AXI4 bursts stay within 4 KiB")
        if self.vectors > 4096:
            self._require("burst", 1024 // self.bus_bits, 256, " to fetch a descriptor at once")
        if not self.has(Unit.SUMS) and self.units & (Unit.POOL | Unit.SOFTMAX):
            raise FtrainError(f"the units {self.units!r} need {Unit.SUMS!r} as well")
        if self.has(Unit.UPDATE) and not self.has(Unit.GATHER):
            raise FtrainError(f"the unit {Unit.UPDATE!r} needs {Unit.GATHER!r} as well")

    def _require(self, name: str, least: int, most: int, reason: str = "") -> None:
        if not least <= (value := getattr(self, name)) <= most:
            raise FtrainError(f"{name} must be from {least} to {most:d}{reason}, not {value:d}")

    def has(self, units: Unit) -> bool:
        return self.units & units == units

    def parameters(self) -> dict[str, int]:
        """Plain numbers, from which `Design.of` makes this design again."""
        return {name: int(value) for name, value in dataclasses.asdict(self).items()}

    @classmethod
    def of(cls, parameters: Mapping[str, Any]) -> "Design":
        known = [field.name for field in dataclasses.fields(cls)]
        if unknown := [name for name in parameters if name not in known]:
            raise FtrainError(f"a design has no {unknown[0]}, only {', '.join(known)}")
        return cls(**parameters)

    def changed(self, parameters: Mapping[str, Any]) -> "Design":
        return Design.of({**self.parameters(), **parameters})

    @property
    def words(self) -> Format:
        return Format(self.bits)

    @property
    def multipliers(self) -> int:
        """All that make the layers' products: there is none outside the array."""
        return self.lanes * self.columns

    @property
    def spare_multipliers(self) -> int:
        """Those of the extra lane in which paired sums multiply their weights by each other."""
        return self.columns * self.has(Unit.PAIRS | Unit.SUMS)

    @property
    def product_bits(self) -> int:
        """Pairs multiply sums of two words."""
        return 2 * (self.bits + self.has(Unit.PAIRS))

    @property
    def beat_bytes(self) -> int:
        return self.bus_bits // 8

    @property
    def beat_cycles(self) -> float:
        """How long a beat takes the simulated memory."""
        return max(self.beat_bytes * MULTIPLIERS_PER_BYTE / self.multipliers, 1)

    @property
    def beat_words(self) -> int:
        return self.bus_bits // MEMORY_WORD_BITS

    @property
    def slices(self) -> int:
        """Beats in a vector. The array is cut into as many slices of lanes."""
        return self.lanes // self.beat_words

    @property
    def row_beats(self) -> int:
        """Beats in a row of weights."""
        return BANKS * self.columns // self.beat_words

    @property
    def table_beats(self) -> int:
        return (1 << self.words.index_bits) // self.beat_words

    def gradient_beats(self, wide: bool) -> int:
        """Beats in a row of gradient sums, at 64 or 32 bits each."""
        return max(self.columns * (64 if wide else 32) // self.bus_bits, 1)

    @property
    def result_beats(self) -> int:
        """The most beats that one step of the array sends to memory."""
        return max(2 * self.columns * self.slices, self.gradient_beats(wide=True), 3)

    @property
    def output_beats(self) -> int:
        """The depth of the queue in front of memory."""
        return max(512, 1 << log2(2 * (self.burst + self.result_beats)))

    @property
    def beat_address_bits(self) -> int:
        return ADDRESS_BITS - log2(self.beat_bytes)

    @property
    def vector_address_bits(self) -> int:
        return log2(self.vectors)

    @property
    def weight_address_bits(self) -> int:
        """The same counter numbers a window's taps and the rows of gradient sums."""
        return max(log2(BANKS * self.weight_rows), log2(self.gradient_rows), self.bits, 9)

    @property
    def held_address_bits(self) -> int:
        """The same counter numbers the biases."""
        return max(self.vector_address_bits, log2(BIASES))

    @property
    def place_bits(self) -> int:
        """Enough to number the beats of any buffer."""
        beats = self.vectors * self.slices, self.weight_rows * self.row_beats, self.table_beats
        return log2(max(*beats, BIASES))
