"""Max-pooling of the rounded words on their way out."""

from collections.abc import Sequence

from myhdl import always, always_comb

from ftrain.isa.design import Design, log2
from ftrain.modules.wires import Bundle, Logic, Wire, block, flag, like, unsigned


@block
def max_pool(
    clk: Wire,
    reset: Wire,
    offer: Bundle,
    wants_winners: Wire,
    words: Sequence[Wire],
    valid: Wire,
    pooled: Sequence[Wire],
    design: Design,
) -> Logic:
    """Takes a vector of each column for each tap, a beat at a time; the first of equal words wins.

    `offer` has `valid`, `tap`, `last` at a tap's last beat, and `emit` at a window's last tap.
    The largest words leave then, followed by their taps if those are wanted; no vector may be
    offered meanwhile.
    """
    beat = unsigned(log2(design.columns * design.slices))
    final = like(beat)
    control = Bundle(valid=offer.valid, tap=offer.tap, beat=beat, fresh=flag(), sends_taps=flag())
    lanes = [_lane(clk, control, *pair) for pair in zip(words, pooled, strict=True)]

    @always(clk.posedge)
    def count() -> None:
        valid.next = (offer.valid and offer.emit) or control.sends_taps
        if offer.valid or control.sends_taps:
            beat.next = beat + 1
        if offer.valid and offer.last:
            beat.next = 0
            final.next = beat
            control.fresh.next = offer.emit
            control.sends_taps.next = wants_winners and offer.emit
        if (control.sends_taps and beat == final) or reset:
            beat.next = 0
            control.fresh.next = True
            control.sends_taps.next = False

    return lanes, count


@block
def _lane(clk: Wire, control: Bundle, word: Wire, pooled: Wire) -> Logic:
    """The best word and tap so far, for each beat."""
    bests = [like(word) for _ in range(1 << len(control.beat))]
    taps = [like(control.tap) for _ in bests]
    best, tap = like(word), like(control.tap)

    @always_comb
    def recall() -> None:
        best.next = bests[control.beat]
        tap.next = taps[control.beat]

    @always(clk.posedge)
    def compare() -> None:
        wins = control.fresh or word > best
        if control.valid and wins:
            bests[control.beat].next = word
            taps[control.beat].next = control.tap
        if control.sends_taps:
            pooled.next = tap
        elif wins:
            pooled.next = word
        else:
            pooled.next = best

    return recall, compare
