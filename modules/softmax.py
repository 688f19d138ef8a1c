"""Softmax minus the label, a word at a time: it is rare, so it is built small."""

from collections.abc import Sequence

from myhdl import always, always_comb, concat, intbv, modbv

from ftrain.isa.design import MEMORY_WORD_BITS, SOFTMAX_TOTAL_BITS, Design, log2
from ftrain.isa.formats import ADD_POWERS, DIVIDE, FIND_PEAK, POWERS, SOFTMAX_CYCLES
from ftrain.modules.inputs import TABLE_LATENCY, addressed, table
from ftrain.modules.rounding import ROUNDING_LATENCY, rounder, scale_decoder, scale_ports
from ftrain.modules.wires import (
    Bundle,
    Logic,
    Parts,
    Wire,
    block,
    enabled_register,
    flag,
    like,
    signed,
    unsigned,
)
from ftrain.numbers import SOFTMAX_FRACTION_BITS

QUOTIENT_BITS = SOFTMAX_FRACTION_BITS + 2
_POWER_READY = 2 + ROUNDING_LATENCY + TABLE_LATENCY


@block
def softmax(
    clk: Wire,
    reset: Wire,
    beat: Bundle,
    settings: Bundle,
    drained: Bundle,
    sums: Sequence[Wire],
    valid: Wire,
    quotients: Sequence[Wire],
    design: Design,
) -> Logic:
    """Each of `sums` is twice a logit, plus one at the label.

    `drained.held` names the pass in its two lowest bits, and above them the one slice to take.
    """
    parts = Parts(clk)
    bits, index_bits, width = design.bits, design.words.index_bits, design.beat_words
    held_bits, last_lane = len(drained.held), width - 1
    peak_end, add_end, divide_end = (cycles - 1 for cycles in SOFTMAX_CYCLES)
    assert (add_end, divide_end) == (_POWER_READY, _POWER_READY + QUOTIENT_BITS)
    take, busy, fresh, push = flag(), flag(), flag(), flag()
    phase, lane, tick, end = unsigned(2), unsigned(log2(width)), unsigned(5), unsigned(5)
    used, words = like(drained.used), [unsigned(bits + 1) for _ in sums]
    parts.extend(_keep(clk, take, *pair) for pair in zip(sums, words, strict=True))
    word = parts.delayed(parts.chosen(words, lane))
    peaks = [signed(bits) for _ in sums]
    totals = [unsigned(SOFTMAX_TOTAL_BITS) for _ in sums]
    peak, total, remainder = (
        signed(bits),
        unsigned(SOFTMAX_TOTAL_BITS),
        unsigned(SOFTMAX_TOTAL_BITS + 1),
    )
    distance, rounded, scale = signed(bits + 1), signed(index_bits + 1), scale_ports(bits + 1)
    quotient, answer = unsigned(QUOTIENT_BITS - 1), signed(QUOTIENT_BITS)
    write, power = flag(), unsigned(MEMORY_WORD_BITS)
    row = parts.field(beat.place, 0, unsigned(log2(design.table_beats)))
    parts.append(scale_decoder(clk, settings.index_shift, scale, index_bits + 1))
    parts.append(rounder(clk, distance, scale, rounded, flag(), unsigned(bits + 1)))
    parts.append(addressed(beat, POWERS, write))
    index = parts.field(rounded, 0, unsigned(index_bits))
    parts.append(table(clk, write, row, beat.data, index, power))
    parts.extend(
        enabled_register(clk, push, *pair)
        for pair in zip([*quotients[1:], answer], quotients, strict=True)
    )
    word_reach, answer_reach = peak.max, answer.max

    @always_comb
    def decode() -> None:
        take.next = settings.softmax and drained.valid and drained.part == drained.held[held_bits:2]

    @always(clk.posedge)
    def sequence_lanes() -> None:
        push.next = busy and tick == divide_end
        valid.next = push and not busy
        tick.next = tick + 1
        if tick == end:
            tick.next = 0
            lane.next = lane + 1
            if lane == last_lane:
                busy.next = False
        if take:
            busy.next = True
            tick.next = 0
            lane.next = 0
            used.next = drained.used
            fresh.next = phase != FIND_PEAK
            phase.next = drained.held[2:]
            if drained.held[2:] == FIND_PEAK:
                end.next = peak_end
            elif drained.held[2:] == ADD_POWERS:
                end.next = add_end
            else:
                end.next = divide_end
        if reset:
            busy.next = False
            phase.next = DIVIDE

    @always(clk.posedge)
    def gather() -> None:
        logit = intbv(0, min=-word_reach, max=word_reach)
        logit[:] = word[bits + 1 : 1].signed()
        peak.next = peaks[lane]
        total.next = totals[lane]
        distance.next = peak - logit
        if busy and tick == end:
            if phase == FIND_PEAK and (fresh or logit > peak):
                peaks[lane].next = logit
            if phase != DIVIDE:
                totals[lane].next = total + power if phase == ADD_POWERS else 0

    @always(clk.posedge)
    def divide() -> None:
        rest = modbv(0)[SOFTMAX_TOTAL_BITS + 2 :]
        size = intbv(0, min=-answer_reach, max=answer_reach)
        rest[:] = remainder - total
        fits = not rest[SOFTMAX_TOTAL_BITS + 1]
        if tick == _POWER_READY:
            if word[0]:
                remainder.next = total - power
            else:
                remainder.next = power
        elif fits:
            remainder.next = concat(rest[SOFTMAX_TOTAL_BITS:], False)
        else:
            remainder.next = concat(remainder[SOFTMAX_TOTAL_BITS:], False)
        quotient.next = concat(quotient[QUOTIENT_BITS - 2 :], fits)
        size[:] = quotient
        if not used[lane]:
            answer.next = 0
        elif word[0]:
            answer.next = -size
        else:
            answer.next = size

    return list(parts), decode, sequence_lanes, gather, divide


@block
def _keep(clk: Wire, take: Wire, value: Wire, word: Wire) -> Logic:
    bits = len(word)

    @always(clk.posedge)
    def tick() -> None:
        if take:
            word.next = value[bits:]

    return tick
