"""The update engine's instructions, called commands, and the record of numbers for its rule.

The engine works on *tiles*. Loads fill one half of its two buffers while it computes on the other,
and stores take its two streams of results to memory. Counts are stored less one.
"""

from enum import IntEnum
from functools import cache

from ftrain.isa.design import Design, log2
from ftrain.isa.formats import WAIT_BITS, BitFields

HALF_BEATS = 256  # of a buffer; also the most that a tile may add to a stream of results
# A float32 that stands for no weight, where a layout has padding. Its word is zero.
HOLE = 0xFFFFFFFF
# The entry of a pattern that gives a zero, in place of one of the tile's words.
ZERO = 1 << 15
# What the last command permits. With it, the engine is done.
ALL_JOBS = (1 << WAIT_BITS) - 1
# An update takes this long for two weights, whose values lie side by side in 64 bits.
PAIR_CYCLES = 4


class Kind(IntEnum):
    LOAD_VALUES = 0  # `run` beats of gradient sums, or of words to gather from, to `place`
    LOAD_STATE = 1  # those of master weights and their state, or of a pattern
    LOAD_NUMBERS = 2
    STORE_STATE = 3  # the next `run` beats of that stream
    STORE_WORDS = 4
    UPDATE = 5  # for `run` cycles, from the halves that begin at `place`
    GATHER = 6  # a word a cycle from that half, by the pattern at the start of the other buffer
    REPORT = 7  # send the largest magnitude since the last report, as words
    PERMIT = 8  # once all before it is in memory, let the core run `address` jobs


# Float32 values; `ftrain.quant.updates.Coefficients` has their meaning.
FLOATS = (
    *("factor", "rate", "decay", "momentum", "gain"),
    *("second_momentum", "second_gain", "correction", "epsilon", "rounder"),
)
MODES = (
    *("penalises", "shrinks", "adapts", "flushes"),
    "wide",  # the sums have 64 bits, not 32
    "keeps",  # send only words, and no state
)


@cache
def command_format(design: Design) -> BitFields:
    widths = {
        "kind": log2(len(Kind)),
        "address": design.beat_address_bits,
        "place": log2(2 * HALF_BEATS),
        "run": log2(HALF_BEATS * design.beat_words),
    }
    return BitFields(widths, design.bus_bits)


@cache
def numbers_format(design: Design) -> BitFields:
    return BitFields({**dict.fromkeys(FLOATS, 32), **dict.fromkeys(MODES, 1)}, design.bus_bits)
