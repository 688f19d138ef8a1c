"""Fetching descriptors, and holding each back until what it waits for has happened."""

from collections.abc import Mapping

from myhdl import always, always_comb

from ftrain.isa.design import Design, log2
from ftrain.isa.formats import LOOKAHEAD, WAIT_BITS, BitFields
from ftrain.modules.memories import RAM_LATENCY, ram
from ftrain.modules.wires import Bundle, Logic, Parts, Wire, block, flag, join, like, unsigned

# Deep enough that synthesis chooses block RAM, which costs no logic.
_QUEUE_BITS = 9


def field_wires(layout: BitFields) -> Bundle:
    return Bundle(**{n: flag() if w == 1 else unsigned(w) for n, w in layout.widths.items()})


@block
def field_registers(
    clk: Wire, valid: Wire, index: Wire, data: Wire, layout: BitFields, fields: Bundle
) -> Logic:
    """Keeps the fields of a record whose beats pass by, numbered by `index`."""
    return [
        _field(clk, valid, index, data, *divmod(offset, len(data)), getattr(fields, name))
        for name, offset in layout.offsets.items()
    ]


@block
def _field(clk: Wire, valid: Wire, index: Wire, data: Wire, beat: int, low: int, q: Wire) -> Logic:
    high = low + len(q)

    if len(q) == 1:

        @always(clk.posedge)
        def keep() -> None:
            if valid and index == beat:
                q.next = data[low]

    else:

        @always(clk.posedge)
        def keep() -> None:
            if valid and index == beat:
                q.next = data[high:low]

    return keep


def fetch_ports(design: Design) -> Bundle:
    """`granted` answers `wanted`, at most every other cycle."""
    return Bundle(wanted=flag(), address=unsigned(design.beat_address_bits), granted=flag())


def engine_ports(layout: BitFields) -> Bundle:
    """The fields stand from the pulse on `start` until the engine pulses `finished`."""
    return Bundle(start=flag(), finished=flag(), **vars(field_wires(layout)))


@block
def descriptor_stream(
    clk: Wire,
    reset: Wire,
    first_address: Wire,
    count: Wire,
    fetch: Bundle,
    beat: Bundle,
    target: int,
    layout: BitFields,
    events: Mapping[str, Wire],
    engine: Bundle,
) -> Logic:
    """Hands `count` descriptors to an engine, one at a time.

    `events` pairs a field with a pulse: a descriptor waits for as many more of those pulses as
    that field says.
    """
    parts = Parts(clk)
    beats, last_beat = layout.beats, layout.beats - 1
    low, high = len(first_address) - len(fetch.address), len(first_address)
    left = like(count)
    ahead, stocked = unsigned(log2(LOOKAHEAD) + 1), unsigned(log2(LOOKAHEAD) + 1)
    write_at, read_at, data = unsigned(_QUEUE_BITS), unsigned(_QUEUE_BITS), like(beat.data)
    write, arrived, take, idle, reading, read_all, waiting = (flag() for _ in range(7))
    index = unsigned(log2(beats))

    @always_comb
    def decode() -> None:
        write.next = beat.valid and beat.target == target
        take.next = idle and stocked != 0
        read_all.next = reading and index == last_beat

    @always(clk.posedge)
    def request() -> None:
        fetch.wanted.next = left != 0 and ahead != LOOKAHEAD
        if fetch.granted:
            fetch.address.next = fetch.address + beats
            left.next = left - 1
        if fetch.granted and not take:
            ahead.next = ahead + 1
        elif take and not fetch.granted:
            ahead.next = ahead - 1
        if reset:
            fetch.wanted.next = False
            fetch.address.next = first_address[high:low]
            left.next = count
            ahead.next = 0

    @always(clk.posedge)
    def stock() -> None:
        arrived.next = write and beat.last
        if write:
            write_at.next = write_at + 1
        if arrived and not take:
            stocked.next = stocked + 1
        elif take and not arrived:
            stocked.next = stocked - 1
        if reset:
            write_at.next = 0
            stocked.next = 0

    parts.append(ram(clk, write, write_at, beat.data, read_at, data))
    valid, beat_index = parts.delayed(reading, RAM_LATENCY), parts.delayed(index, RAM_LATENCY)
    parts.append(field_registers(clk, valid, beat_index, data, layout, engine))
    complete = parts.delayed(read_all, RAM_LATENCY + 1)
    behind = [flag() for _ in events]
    for (name, event), owed in zip(events.items(), behind, strict=True):
        parts.append(_balance(clk, reset, event, complete, getattr(engine, name), owed))
    blocked = join(behind) if behind else parts.constant(unsigned(1))

    @always(clk.posedge)
    def hand_over() -> None:
        engine.start.next = False
        if take:
            idle.next = False
            reading.next = True
            index.next = 0
        if reading:
            read_at.next = read_at + 1
            index.next = index + 1
        if read_all:
            reading.next = False
        if complete:
            waiting.next = True
        if waiting and blocked == 0:
            waiting.next = False
            engine.start.next = True
        if engine.finished:
            idle.next = True
        if reset:
            idle.next = True
            reading.next = False
            waiting.next = False
            engine.start.next = False
            read_at.next = 0

    return list(parts), decode, request, stock, hand_over


@block
def _balance(clk: Wire, reset: Wire, event: Wire, claim: Wire, amount: Wire, owed: Wire) -> Logic:
    surplus = unsigned(WAIT_BITS + 1)

    @always(clk.posedge)
    def settle() -> None:
        if reset:
            surplus.next = 0
        elif claim:
            surplus.next = surplus - amount + int(event)
        elif event:
            surplus.next = surplus + 1

    @always_comb
    def show() -> None:
        owed.next = surplus[WAIT_BITS]

    return settle, show
