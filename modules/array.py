"""The array of multipliers, with the input buffer spread through it.

It is cut into slices of a beat's worth of lanes. Each slice runs a cycle behind the one before
and passes all its control on, so that no wire spans the chip.
"""

from collections.abc import Sequence

from myhdl import always, always_comb, modbv

from ftrain.isa.design import BANKS, Design, Unit, log2
from ftrain.modules.cells import lane
from ftrain.modules.inputs import fill_ports, weight_buffer
from ftrain.modules.memories import ram
from ftrain.modules.wires import (
    Bundle,
    Logic,
    Parts,
    Wire,
    block,
    flag,
    join,
    like,
    signed,
    split,
    unsigned,
)


def close_delay(design: Design) -> int:
    """Cycles from a step until the first slice is told to close. Its products come two later."""
    return 4 + design.has(Unit.PAIRS)


def across_delay(design: Design) -> int:
    """Cycles from a step to its sums across the lanes."""
    return close_delay(design) + 2 + log2(design.beat_words) + design.slices


@block
def array(
    clk: Wire,
    reset: Wire,
    step: Bundle,
    settings: Bundle,
    beat: Bundle,
    fill: Bundle,
    kept: Bundle | None,
    move: Wire,
    fronts: Sequence[Wire],
    beta: Wire,
    across: Sequence[Wire],
    design: Design,
) -> Logic:
    """`fronts` has each lane's closed sum of one column; `move` brings up the next column's.

    `across` has each column's sum of products over the lanes. The input buffer takes loads from
    `fill`, and any results that are `kept`. With pairs, `beta` is the front of an extra lane in the
    first slice, whose inputs are zero.
    """
    parts = Parts(clk)
    feed = _feed(parts, reset, step, settings, beat, move, design)
    width, product_bits = design.beat_words, design.product_bits
    partial: list[Wire] = []
    for index in range(design.slices):
        earlier, feed, fill = fill, parts.delayed_bundle(feed), parts.delayed_bundle(fill)
        entering = fill
        if kept:
            entering = fill_ports(design)
            parts.append(_merge(clk, earlier, kept, design.slices - 1, index, entering))
            kept = parts.delayed_bundle(kept)
        products = [[signed(product_bits) for _ in across] for _ in range(width)]
        results = fronts[index * width : (index + 1) * width]
        parts.append(_slice(clk, feed, entering, index, products, results, design))
        if design.spare_multipliers and not index:
            zero, unused = parts.constant(unsigned(design.bits)), [like(p) for p in products[0]]
            winner = parts.constant(unsigned(2))
            parts.append(lane(clk, feed, 0, [zero] * BANKS, winner, unused, beta, design))
        if design.has(Unit.GRADIENTS):
            last = index == design.slices - 1
            sums = list(across) if last else [signed(len(wire)) for wire in across]
            for column, total in enumerate(sums):
                own = _tree(parts, [row[column] for row in products])
                before = partial[column] if partial else parts.constant(signed(2))
                parts.append(_adder(clk, own, before, total))
            partial = sums
    return list(parts)


def _feed(
    parts: Parts,
    reset: Wire,
    step: Bundle,
    settings: Bundle,
    beat: Bundle,
    move: Wire,
    design: Design,
) -> Bundle:
    """Each control signal, delayed to the stage of the cells that needs it."""
    clk, later = parts.clk, parts.delayed
    rows = [unsigned(design.vector_address_bits - 2) for _ in range(BANKS)]
    parts.extend(_bank_row(clk, step.vector, settings.pitch, n, row) for n, row in enumerate(rows))
    orders = Bundle(
        lanes=unsigned(len(settings.tail_lanes)),
        **{
            name: flag()
            for name in ("blank", "picks_bank", "picks_weight", "weighs", "add", "close")
        },
    )
    parts.append(_orders(clk, reset, step, settings, orders, design.lanes))
    weights = unsigned(BANKS * design.columns * design.bits)
    if design.has(Unit.SUMS):
        parts.append(weight_buffer(clk, beat, later(step.weight), weights, design))
    else:
        parts.constant(weights)
    hold_winner, paired = later(step.hold, 2), {}
    if design.has(Unit.PAIRS):
        partner_bank = unsigned(2)
        parts.append(_partner_bank(clk, step, settings.pitch, partner_bank))
        paired = {
            "pairs": settings.pairs,
            "partner_bank": later(partner_bank),
            "upper_pair": later(parts.field(step.weight, 1, flag()), 3),
        }
    return Bundle(
        **paired,
        alpha=later(step.alpha, 3) if paired else parts.constant(flag()),
        winners_address=step.vector,
        rows=join(rows),
        lanes=later(orders.lanes),
        blank=later(orders.blank),
        bank=later(parts.field(step.vector, 0, unsigned(2)), 2),
        choice=later(parts.field(step.weight, 0, unsigned(2)), 2),
        hold_winner=hold_winner,
        winner_picks_bank=later(orders.picks_bank),
        winner_picks_weight=orders.picks_weight,
        weights=weights,
        weighs=orders.weighs,
        one=later(step.one, 3),
        hold=later(hold_winner, 2),
        matches=settings.matches,
        tap=later(parts.field(step.weight, 0, unsigned(design.bits)), 4),
        add=later(orders.add, close_delay(design) - 1),
        close=later(orders.close, close_delay(design) - 1),
        move=move,
    )


@block
def _orders(
    clk: Wire, reset: Wire, step: Bundle, settings: Bundle, orders: Bundle, lanes: int
) -> Logic:
    @always(clk.posedge)
    def decode() -> None:
        if step.tail:
            orders.lanes.next = settings.tail_lanes
        else:
            orders.lanes.next = lanes
        orders.blank.next = step.blank or step.one
        orders.picks_bank.next = settings.skips and settings.across and step.term
        orders.picks_weight.next = settings.skips
        orders.weighs.next = not settings.holds
        orders.add.next = step.term and not settings.across
        orders.close.next = step.close or reset

    return decode


@block
def _partner_bank(clk: Wire, step: Bundle, pitch: Wire, bank: Wire) -> Logic:
    """That of a pair's second vector: the next one that is held, or the term one or two further."""

    @always(clk.posedge)
    def locate() -> None:
        if step.term:
            bank.next = step.vector[2:] + pitch[2:]
        else:
            bank.next = step.vector[2:] + 1

    return locate


@block
def _bank_row(clk: Wire, address: Wire, pitch: Wire, bank: int, row: Wire) -> Logic:
    """A `pitch` of two more than a multiple of four puts any 2x2 patch in four banks."""
    bits = len(address)

    @always(clk.posedge)
    def locate() -> None:
        corner = modbv(0)[2:]
        offset = modbv(0)[bits:]
        corner[:] = bank + 4 - address[2:]
        if corner[1]:
            offset[:] = pitch
        offset[0] = corner[0]
        offset[:] = address + offset
        row.next = offset[bits:2]

    return locate


@block
def _slice(
    clk: Wire,
    feed: Bundle,
    fill: Bundle,
    index: int,
    products: Sequence[Sequence[Wire]],
    results: Sequence[Wire],
    design: Design,
) -> Logic:
    parts = Parts(clk)
    bits, width, slice_bits = design.bits, design.beat_words, log2(design.slices)
    row_bits = design.vector_address_bits - 2
    write_row = parts.field(fill.place, slice_bits + 2, unsigned(row_bits))
    banks = []
    for bank in range(BANKS):
        write, vector = flag(), unsigned(len(fill.data))
        read_row = parts.field(feed.rows, bank * row_bits, unsigned(row_bits))
        own = bank * design.slices + index
        parts.append(_written(fill.vectors, fill.place, BANKS * design.slices - 1, own, write))
        parts.append(ram(clk, write, write_row, fill.data, read_row, vector))
        banks.append(split(vector, bits))
    winners = unsigned(2 * width)
    if design.has(Unit.SKIP):
        write = flag()
        address = parts.field(fill.place, slice_bits, unsigned(design.vector_address_bits))
        data = join([parts.field(fill.data, n * bits, unsigned(2)) for n in range(width)])
        parts.append(_written(fill.winners, fill.place, design.slices - 1, index, write))
        parts.append(ram(clk, write, address, data, feed.winners_address, winners))
    else:
        parts.constant(winners)
    for n, winner in enumerate(split(winners, 2)):
        words = [bank[n] for bank in banks]
        parts.append(
            lane(clk, feed, index * width + n, words, winner, products[n], results[n], design)
        )
    return list(parts)


@block
def _merge(clk: Wire, fill: Bundle, kept: Bundle, mask: int, own: int, merged: Bundle) -> Logic:
    """What one slice's part of the input buffer takes, a cycle later."""

    @always(clk.posedge)
    def merge() -> None:
        if kept.valid and (kept.place & mask) == own:
            merged.vectors.next = True
            merged.winners.next = False
            merged.place.next = kept.place
            merged.data.next = kept.data
        else:
            merged.vectors.next = fill.vectors
            merged.winners.next = fill.winners
            merged.place.next = fill.place
            merged.data.next = fill.data

    return merge


@block
def _written(valid: Wire, place: Wire, mask: int, own: int, write: Wire) -> Logic:
    @always_comb
    def decode() -> None:
        write.next = valid and (place & mask) == own

    return decode


def _tree(parts: Parts, terms: list[Wire]) -> Wire:
    while len(terms) > 1:
        sums = [signed(len(term) + 1) for term in terms[::2]]
        parts.extend(_adder(parts.clk, *x) for x in zip(terms[::2], terms[1::2], sums, strict=True))
        terms = sums
    return terms[0]


@block
def _adder(clk: Wire, first: Wire, second: Wire, total: Wire) -> Logic:
    @always(clk.posedge)
    def add() -> None:
        total.next = first + second

    return add
