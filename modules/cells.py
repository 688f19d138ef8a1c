"""One lane of the array: a cell for each column, and the control that they share."""

from collections.abc import Sequence

from myhdl import always, intbv

from ftrain.isa.design import BANKS, Design, Unit
from ftrain.modules.wires import (
    Bundle,
    Logic,
    Parts,
    Wire,
    block,
    flag,
    like,
    signed,
    split,
    unsigned,
)


@block
def lane(
    clk: Wire,
    feed: Bundle,
    number: int,
    words: Sequence[Wire],
    winner: Wire,
    products: Sequence[Wire],
    result: Wire,
    design: Design,
) -> Logic:
    """`words` has this lane's word from each bank; `result` is the front of its closed sums.

    An unused lane neither adds nor moves its sums. That also gives each lane control registers
    of its own, which keeps their wires short. A product comes two cycles after `words`, or three
    in a design with pairs.
    """
    parts = Parts(clk)
    columns = design.columns
    control = Bundle(blank=flag(), choice=unsigned(2), add=flag(), close=flag(), move=flag())
    pairs, inside, draining = design.has(Unit.PAIRS), flag(), flag()
    used, partner = parts.delayed(inside, 1 + pairs), unsigned(design.bits)
    if pairs:
        parts.append(_partner(clk, feed, control, words, partner))
    weights = split(feed.weights, design.bits)
    shadows = [result, *(signed(design.sum_bits) for _ in range(columns - 1))]
    for column, product in enumerate(products):
        a, b = unsigned(design.bits), unsigned(design.bits)
        choices = weights[column::columns]
        behind = shadows[column + 1] if column + 1 < columns else None
        parts.append(_streamed_operand(clk, feed, control, column, words, winner, a))
        parts.append(_other_operand(clk, feed, control, column, choices, a, b))
        if pairs:
            parts.append(_pair(clk, feed, column, choices, a, b, partner, product))
        else:
            parts.append(multiplier(clk, a, b, product))
        parts.append(_accumulator(clk, control, product, behind, shadows[column]))

    @always(clk.posedge)
    def steer() -> None:
        control.blank.next = feed.blank or feed.lanes <= number
        inside.next = feed.lanes > number
        if feed.winner_picks_weight:
            control.choice.next = winner
        else:
            control.choice.next = feed.choice
        control.add.next = feed.add and used
        control.close.next = feed.close and used
        control.move.next = (feed.close and used) or (feed.move and draining)
        if feed.close:
            draining.next = used

    return list(parts), steer


@block
def _streamed_operand(
    clk: Wire,
    feed: Bundle,
    control: Bundle,
    column: int,
    words: Sequence[Wire],
    winner: Wire,
    a: Wire,
) -> Logic:
    assert len(words) == BANKS
    word0, word1, word2, word3 = words
    held_winner, bank = unsigned(2), unsigned(2)

    @always(clk.posedge)
    def pick() -> None:
        if feed.hold_winner[column]:
            held_winner.next = winner
        if feed.winner_picks_bank:
            bank.next = feed.bank + held_winner
        else:
            bank.next = feed.bank
        if control.blank:
            a.next = int(feed.one)
        elif bank[1]:
            a.next = word3 if bank[0] else word2
        else:
            a.next = word1 if bank[0] else word0

    return pick


@block
def _other_operand(
    clk: Wire, feed: Bundle, control: Bundle, column: int, weights: Sequence[Wire], a: Wire, b: Wire
) -> Logic:
    weight0, weight1, weight2, weight3 = weights

    @always(clk.posedge)
    def pick() -> None:
        if feed.alpha:
            b.next = 0
        elif feed.weighs:
            if control.choice[1]:
                b.next = weight3 if control.choice[0] else weight2
            else:
                b.next = weight1 if control.choice[0] else weight0
        elif feed.hold[column]:
            if column == 0 and feed.matches:
                b.next = 1 if a == feed.tap else 0
            else:
                b.next = a

    return pick


@block
def _partner(clk: Wire, feed: Bundle, control: Bundle, words: Sequence[Wire], word: Wire) -> Logic:
    """The lane's word of a pair's second term, beside `a`. Without pairs it is zero."""
    word0, word1, word2, word3 = words
    bank = unsigned(2)

    @always(clk.posedge)
    def pick() -> None:
        bank.next = feed.partner_bank
        if not feed.pairs:
            word.next = 0
        elif control.blank:
            word.next = int(feed.one)
        elif bank[1]:
            word.next = word3 if bank[0] else word2
        else:
            word.next = word1 if bank[0] else word0

    return pick


@block
def _pair(
    clk: Wire,
    feed: Bundle,
    column: int,
    weights: Sequence[Wire],
    a: Wire,
    b: Wire,
    second_a: Wire,
    product: Wire,
) -> Logic:
    """Winograd's inner product: `(a + second_b) * (b + second_a)`, two cycles later.

    That is both terms' products, plus `a * second_a` and `b * second_b`. The sum of the former,
    *alpha*, is the same for every column, and that of the latter, *beta*, for every lane.
    """
    _, weight1, _, weight3 = weights
    bits = len(a)
    second_b, left, right, reach = like(b), signed(bits + 1), signed(bits + 1), 1 << bits

    @always(clk.posedge)
    def pick() -> None:
        if feed.alpha or not feed.pairs:
            second_b.next = 0
        elif feed.weighs:
            second_b.next = weight3 if feed.upper_pair else weight1
        elif feed.hold[column]:
            second_b.next = second_a

    @always(clk.posedge)
    def multiply() -> None:
        first = intbv(0, min=-reach, max=reach)
        second = intbv(0, min=-reach, max=reach)
        first[:] = a.signed()
        second[:] = second_b.signed()
        left.next = first + second
        first[:] = b.signed()
        second[:] = second_a.signed()
        right.next = first + second
        product.next = left * right

    return pick, multiply


@block
def multiplier(clk: Wire, a: Wire, b: Wire, product: Wire) -> Logic:
    """The signed product of two bit patterns, a cycle later."""

    @always(clk.posedge)
    def multiply() -> None:
        product.next = a.signed() * b.signed()

    return multiply


@block
def _accumulator(
    clk: Wire, control: Bundle, product: Wire, behind: Wire | None, shadow: Wire
) -> Logic:
    """Closing moves the sum to `shadow`, which drains while the next sum grows."""
    total, reach = signed(len(shadow)), shadow.max

    if behind is None:

        @always(clk.posedge)
        def accumulate() -> None:
            grown = intbv(0, min=-reach, max=reach)
            grown[:] = total + product
            if control.close:
                total.next = 0
                shadow.next = grown
            elif control.add:
                total.next = grown

    else:

        @always(clk.posedge)
        def accumulate() -> None:
            grown = intbv(0, min=-reach, max=reach)
            grown[:] = total + product
            if control.close:
                total.next = 0
            elif control.add:
                total.next = grown
            if control.move:
                shadow.next = grown if control.close else behind

    return accumulate
