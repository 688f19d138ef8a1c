"""The binary format of the core's instructions, which the compiler writes and the hardware reads.

There are three kinds of instruction, or *descriptor*: load, compute and store. Each job also has a
record of settings. Counts are stored less one. Loops store *jumps* in place of strides: what an
address gains when that loop steps on, and all the loops inside it start again.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ftrain.isa.design import STAGES, Design, log2

LOAD_LOOPS, COMPUTE_LOOPS, STORE_LOOPS = 2, 6, 4
# The loops of a compute descriptor, from the innermost, that make one sum.
INNER_LOOPS = 3
WAIT_BITS = 20
RUN_BITS = 20
GAP_BITS = 12
# Magnitude bits, saturations and cycles: each is the low 64 bits of a beat.
REPORT_BEATS = 3
CYCLE_BITS = 48
# Descriptors of one kind that are fetched ahead.
LOOKAHEAD = 16

# Where a load goes. The first four fill the input buffer: with the words, with 1 where they are
# positive, with 1 where they are not zero, and with their entries in the table.
VECTORS, POSITIVE, NONZERO, LOOKUP = range(4)
ARGMAX, WEIGHTS, BIAS, TABLE, POWERS, SETTINGS, FENCE = range(4, 11)
# The three queues of descriptors come next.
QUEUES = 11
TARGET_BITS = 4

# A mode's name is also that of its signal in the HDL.
SENDS_ARGMAX = "winners"
MODES = (
    "holds",  # the other operand is a vector that the cells hold, in place of a weight
    "matches",  # hold 1 where that vector equals the weight's address, anew for each term
    "across",  # sum across the lanes, into the row at the weight's address
    "wide",  # send those sums out in 64 bits
    "skips",  # each lane's argmax chooses among four weights, or four vectors if `across`
    "adds_bias",
    "pools_terms",  # keep the largest of the inner loops' terms; the weight's address is its tap
    "pools_sums",  # keep the largest of the sums of the next two loops
    SENDS_ARGMAX,  # send the tap of each largest word after it
    "relu",
    "softmax",
    "keeps",  # results go back to the input buffer
    "withholds",  # and not to memory
    "pairs",  # a step takes two terms: the next weight or held vector, and the vector at `pitch`
)

# With `Unit.FUSION`, a beat for SETTINGS has those of the stage that its place names. At this place
# it has those of the loads after it, which the first stage's set back.
LOAD_SETTINGS = STAGES
# A load can align words for this many `Concat`s, one inside another, by shifting them.
ALIGNMENTS = ("inner_shift", "outer_shift")

# Softmax passes over the classes three times, and takes this many cycles for a word in each.
FIND_PEAK, ADD_POWERS, DIVIDE = range(3)
SOFTMAX_CYCLES = (1, 1, 6)


class BitFields:
    """The position of each field in one kind of record.

    Fields are packed into 64-bit words, so that none straddles two beats of the bus.
    """

    def __init__(self, widths: dict[str, int], bus_bits: int) -> None:
        self.widths = widths
        self.offsets: dict[str, int] = {}
        filled: list[int] = []
        for name in sorted(widths, key=lambda name: -widths[name]):
            word = next((i for i, n in enumerate(filled) if n + widths[name] <= 64), len(filled))
            if word == len(filled):
                filled.append(0)
            self.offsets[name] = 64 * word + filled[word]
            filled[word] += widths[name]
        self.bits = max(64 << log2(len(filled)), bus_bits)
        self.beats = self.bits // bus_bits

    def pack(self, fields: Mapping[str, ArrayLike], count: int) -> bytes:
        """Encode `count` records. Values wrap to their fields' widths, as addresses do."""
        words = np.zeros((count, self.bits // 64), "<u8")
        for name, values in fields.items():
            word, offset = divmod(self.offsets[name], 64)
            wrapped = np.asarray(values, np.int64) & (1 << self.widths[name]) - 1
            words[:, word] |= wrapped.astype(np.uint64) << np.uint64(offset)
        return words.tobytes()


class Formats(NamedTuple):
    """The fields of each kind of record."""

    loads: BitFields
    computes: BitFields
    stores: BitFields
    settings: BitFields
    load_settings: BitFields


def _loops(levels: int, count_bits: int, addresses: dict[str, int]) -> dict[str, int]:
    """The widths of a loop nest's fields: its first addresses, and each loop's count and jumps."""
    fields = dict(addresses)
    for level in range(levels):
        fields[f"count{level}"] = count_bits
        fields.update({f"{name}_jump{level}": bits for name, bits in addresses.items()})
    return fields


@cache
def formats(design: Design) -> Formats:
    """The records of `design`. A field is as wide as the buffer or the memory that it indexes."""
    count_bits, address = design.vector_address_bits, {"address": design.beat_address_bits}
    load = {
        **_loops(LOAD_LOOPS, count_bits, {**address, "place": design.place_bits}),
        "run": RUN_BITS,
        "target": TARGET_BITS,
        "after_computes": WAIT_BITS,
        "after_stores": WAIT_BITS,
    }
    operands = {
        "vector": design.vector_address_bits,
        "weight": design.weight_address_bits,
        "held": design.held_address_bits,
    }
    compute = {
        **_loops(COMPUTE_LOOPS, count_bits, operands),
        "held_stride": design.vector_address_bits,
        "columns": max(log2(design.columns), 2),
        "beats": design.result_beats.bit_length(),
        "gap": GAP_BITS,
        "after_loads": WAIT_BITS,
        **dict.fromkeys(
            ("begins", "ends", "blank", "tail", "sums_bias", "report", "switch", "alpha"), 1
        ),
    }
    store = {**_loops(STORE_LOOPS, count_bits, address), "run": RUN_BITS}
    settings = {
        "shift": 6,
        "index_shift": 3,
        "tail_lanes": design.lanes.bit_length(),
        "pitch": design.vector_address_bits,
        **dict.fromkeys(MODES, 1),
    }
    load_settings = {"index_shift": 3, **dict.fromkeys(ALIGNMENTS, 5)}
    records = load, compute, store, settings, load_settings
    return Formats(*(BitFields(fields, design.bus_bits) for fields in records))
