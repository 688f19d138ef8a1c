"""The memory port's read side, shared by loads and descriptor fetches."""

from collections.abc import Sequence

from myhdl import always, always_comb, concat, intbv

from ftrain.isa.design import Design, log2
from ftrain.isa.formats import QUEUES, TARGET_BITS, BitFields
from ftrain.modules.descriptors import fetch_ports
from ftrain.modules.memories import queue_ports, short_queue
from ftrain.modules.wires import Bundle, Logic, Parts, Wire, block, flag, unsigned

READS_IN_FLIGHT = 16


def beat_ports(design: Design) -> Bundle:
    """A beat for `place` in `target`. It cannot be refused; `last` ends a descriptor."""
    return Bundle(
        valid=flag(),
        data=unsigned(design.bus_bits),
        target=unsigned(TARGET_BITS),
        place=unsigned(design.place_bits),
        last=flag(),
    )


@block
def reader(
    clk: Wire,
    reset: Wire,
    state: Bundle,
    fetches: Sequence[tuple[Bundle, BitFields]],
    load: Bundle,
    load_target: Wire,
    axi: Bundle,
    beat: Bundle,
    design: Design,
    in_flight: int = READS_IN_FLIGHT,
) -> Logic:
    """Fetches, of up to three kinds of record, go first.

    Every request has its room already, so replies are never held up.
    """
    parts, ports = Parts(clk), [port for port, _ in fetches]
    while len(ports) < 3:
        ports.append(fetch_ports(design))
        parts.constant(ports[-1].wanted)
        parts.constant(ports[-1].address)
    loads, computes, stores = ports
    load_length, compute_length, store_length, *_ = (*(f.beats - 1 for _, f in fetches), 0, 0)
    place_bits, byte_bits = design.place_bits, log2(design.beat_bytes)
    target_end = place_bits + TARGET_BITS
    asked = queue_ports(target_end + 1)
    offset = unsigned(log2(design.burst))
    free, halt, failed = flag(), state.halt, state.failed
    pending = short_queue(clk, reset, asked, in_flight, late_pushes=0)

    @always_comb
    def find_free() -> None:
        free.next = asked.room and not axi.arvalid and not halt
        asked.pop.next = axi.rvalid and axi.rlast

    @always_comb
    def arbitrate() -> None:
        loads.granted.next = free and loads.wanted
        computes.granted.next = free and computes.wanted and not loads.wanted
        stores.granted.next = free and stores.wanted and not (loads.wanted or computes.wanted)
        load.taken.next = (
            free and load.valid and not (loads.wanted or computes.wanted or stores.wanted)
        )

    @always(clk.posedge)
    def request() -> None:
        address = intbv(0)[32 - byte_bits :]
        target = intbv(0)[TARGET_BITS:]
        last = True
        asked.push.next = False
        state.quiet.next = halt and not (axi.arvalid or asked.filled)
        if axi.arready:
            axi.arvalid.next = False
        if free:
            if loads.wanted:
                address[:] = loads.address
                axi.arlen.next = load_length
                target[:] = QUEUES
            elif computes.wanted:
                address[:] = computes.address
                axi.arlen.next = compute_length
                target[:] = QUEUES + 1
            elif stores.wanted:
                address[:] = stores.address
                axi.arlen.next = store_length
                target[:] = QUEUES + 2
            else:
                address[:] = load.address
                axi.arlen.next = load.length
                target[:] = load_target
                last = bool(load.last)
            axi.araddr.next = concat(address, intbv(0)[byte_bits:])
            asked.data.next = concat(last, target, load.place)
            if loads.wanted or computes.wanted or stores.wanted or load.valid:
                axi.arvalid.next = True
                asked.push.next = True
        if reset:
            axi.arvalid.next = False
            asked.push.next = False

    @always(clk.posedge)
    def receive() -> None:
        axi.rready.next = True
        # What follows a failed read is dropped, as it may be a descriptor with a wild address.
        beat.valid.next = axi.rvalid and not (axi.rresp[1] or failed or reset)
        beat.data.next = axi.rdata
        beat.place.next = asked.head[place_bits:] + offset
        beat.target.next = asked.head[target_end:place_bits]
        beat.last.next = asked.head[target_end] and axi.rlast
        if axi.rvalid:
            if axi.rlast:
                offset.next = 0
            else:
                offset.next = offset + 1
            if axi.rresp[1]:
                failed.next = True
        if reset:
            offset.next = 0
            failed.next = False

    return list(parts), pending, find_free, arbitrate, request, receive
