"""Softmax minus the label. One pipeline takes the lanes in turn, and feeds a few dividers."""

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
_DIVIDERS = 4
_POWER_LATENCY = 2 + ROUNDING_LATENCY + TABLE_LATENCY
# From a lane's turn until its quotient is among those given out.
SOFTMAX_LATENCY = _POWER_LATENCY + QUOTIENT_BITS + 4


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

    `drained.held` names the pass in its two lowest bits, and above them the one slice to take. In
    the last pass, `quotients` are `valid` at `SOFTMAX_LATENCY` cycles after the last lane's turn.
    """
    parts = Parts(clk)
    bits, index_bits, width = design.bits, design.words.index_bits, design.beat_words
    held_bits, last_lane, last_tick = len(drained.held), width - 1, SOFTMAX_CYCLES[DIVIDE] - 1
    assert SOFTMAX_CYCLES[:DIVIDE] == (1, 1) and _DIVIDERS * (last_tick + 1) > QUOTIENT_BITS
    take, busy, fresh = flag(), flag(), flag()
    turn = Bundle(valid=flag(), phase=unsigned(2), lane=unsigned(log2(width)), used=flag())
    tick, used = unsigned(log2(last_tick + 1)), like(drained.used)
    words = [unsigned(bits + 1) for _ in sums]
    parts.extend(_keep(clk, take, *pair) for pair in zip(sums, words, strict=True))
    word, seen = parts.delayed(parts.chosen(words, turn.lane)), parts.delayed_bundle(turn)
    peaks, peak = [signed(bits) for _ in sums], signed(bits)
    totals, total = [unsigned(SOFTMAX_TOTAL_BITS) for _ in sums], unsigned(SOFTMAX_TOTAL_BITS)
    distance, rounded, scale = signed(bits + 1), signed(index_bits + 1), scale_ports(bits + 1)
    write, power = flag(), unsigned(MEMORY_WORD_BITS)
    row = parts.field(beat.place, 0, unsigned(log2(design.table_beats)))
    parts.append(scale_decoder(clk, settings.index_shift, scale, index_bits + 1))
    parts.append(rounder(clk, distance, scale, rounded, flag(), unsigned(bits + 1)))
    parts.append(addressed(beat, POWERS, write))
    index = parts.field(rounded, 0, unsigned(index_bits))
    parts.append(table(clk, write, row, beat.data, index, power))
    nearly = parts.delayed_bundle(seen, _POWER_LATENCY - 2)
    ready = parts.delayed_bundle(nearly)
    is_label = parts.delayed(parts.field(word, 0, flag()), _POWER_LATENCY - 1)
    division = _division_ports()
    parts.append(_quotients(clk, reset, division, valid, quotients))
    word_reach = peak.max

    @always_comb
    def decode() -> None:
        take.next = settings.softmax and drained.valid and drained.part == drained.held[held_bits:2]
        turn.valid.next = busy and tick == 0
        turn.used.next = used[turn.lane]

    @always(clk.posedge)
    def sequence_lanes() -> None:
        tick.next = tick + 1
        if tick == last_tick or turn.phase != DIVIDE:
            tick.next = 0
            turn.lane.next = turn.lane + 1
            if turn.lane == last_lane:
                busy.next = False
        if take:
            busy.next = True
            tick.next = 0
            turn.lane.next = 0
            used.next = drained.used
            fresh.next = turn.phase != FIND_PEAK
            turn.phase.next = drained.held[2:]
        if reset:
            busy.next = False
            turn.phase.next = DIVIDE

    @always(clk.posedge)
    def find_peak() -> None:
        logit = intbv(0, min=-word_reach, max=word_reach)
        logit[:] = word[bits + 1 : 1].signed()
        peak.next = peaks[turn.lane]
        distance.next = peak - logit
        if seen.valid and seen.phase == FIND_PEAK and (fresh or logit > peak):
            peaks[seen.lane].next = logit

    @always(clk.posedge)
    def add_powers() -> None:
        total.next = totals[nearly.lane]
        if ready.valid and ready.phase != DIVIDE:
            totals[ready.lane].next = total + power if ready.phase == ADD_POWERS else 0

    @always(clk.posedge)
    def offer() -> None:
        division.valid.next = ready.valid and ready.phase == DIVIDE
        division.divisor.next = total
        division.negative.next = is_label
        division.used.next = ready.used
        division.last.next = ready.lane == last_lane
        if is_label:
            division.dividend.next = total - power
        else:
            division.dividend.next = power

    return list(parts), decode, sequence_lanes, find_peak, add_powers, offer


def _division_ports() -> Bundle:
    return Bundle(
        valid=flag(),
        dividend=unsigned(SOFTMAX_TOTAL_BITS),
        divisor=unsigned(SOFTMAX_TOTAL_BITS),
        negative=flag(),
        used=flag(),  # or else the quotient is zero
        last=flag(),  # of a beat's lanes
    )


@block
def _quotients(
    clk: Wire, reset: Wire, division: Bundle, valid: Wire, quotients: Sequence[Wire]
) -> Logic:
    """Deals divisions to the dividers in turn, and shifts what they find into `quotients`."""
    parts = Parts(clk)
    giving, taking = unsigned(log2(_DIVIDERS)), unsigned(log2(_DIVIDERS))
    results = [unsigned(QUOTIENT_BITS + 2) for _ in range(_DIVIDERS)]
    parts.extend(_divider(clk, division, giving, *pair) for pair in enumerate(results))
    finished = parts.delayed(division.valid, QUOTIENT_BITS)
    result = parts.delayed(parts.chosen(results, taking))
    push, last, answer = parts.delayed(finished, 2), flag(), signed(QUOTIENT_BITS)
    parts.extend(
        enabled_register(clk, push, *pair)
        for pair in zip([*quotients[1:], answer], quotients, strict=True)
    )
    reach = answer.max

    @always(clk.posedge)
    def deal() -> None:
        if division.valid:
            giving.next = giving + 1
        if finished:
            taking.next = taking + 1
        if reset:
            giving.next = 0
            taking.next = 0

    @always(clk.posedge)
    def finish() -> None:
        size = intbv(0, min=-reach, max=reach)
        size[:] = result[QUOTIENT_BITS - 1 :]
        if not result[QUOTIENT_BITS]:
            answer.next = 0
        elif result[QUOTIENT_BITS - 1]:
            answer.next = -size
        else:
            answer.next = size
        last.next = result[QUOTIENT_BITS + 1]
        valid.next = push and last

    return list(parts), deal, finish


@block
def _divider(clk: Wire, division: Bundle, giving: Wire, number: int, result: Wire) -> Logic:
    """A bit a cycle. `QUOTIENT_BITS` cycles after its turn, `result` has the quotient's size.

    Above that lie the division's `negative`, `used` and `last`.
    """
    remainder, divisor = unsigned(SOFTMAX_TOTAL_BITS + 1), like(division.divisor)
    quotient, marks = unsigned(QUOTIENT_BITS - 1), unsigned(3)

    @always(clk.posedge)
    def divide() -> None:
        rest = modbv(0)[SOFTMAX_TOTAL_BITS + 2 :]
        rest[:] = remainder - divisor
        fits = not rest[SOFTMAX_TOTAL_BITS + 1]
        if division.valid and giving == number:
            remainder.next = division.dividend
            divisor.next = division.divisor
            marks.next = concat(division.last, division.used, division.negative)
        elif fits:
            remainder.next = concat(rest[SOFTMAX_TOTAL_BITS:], False)
        else:
            remainder.next = concat(remainder[SOFTMAX_TOTAL_BITS:], False)
        quotient.next = concat(quotient[QUOTIENT_BITS - 2 :], fits)

    @always_comb
    def show() -> None:
        result.next = concat(marks, quotient)

    return divide, show


@block
def _keep(clk: Wire, take: Wire, value: Wire, word: Wire) -> Logic:
    bits = len(word)

    @always(clk.posedge)
    def tick() -> None:
        if take:
            word.next = value[bits:]

    return tick
