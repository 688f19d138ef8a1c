"""The memory port's write side, with the queue of results in front of it."""

from myhdl import always, always_comb, concat, intbv

from ftrain.isa.design import Design, log2
from ftrain.modules.memories import RAM_LATENCY, queue_ports, ram, short_queue
from ftrain.modules.wires import Bundle, Logic, Parts, Wire, block, flag, like, unsigned

WRITES_IN_FLIGHT = 32


def result_ports(design: Design) -> Bundle:
    """A beat for memory. It cannot be refused: the sequencer has reserved its room."""
    return Bundle(valid=flag(), data=unsigned(design.bus_bits))


@block
def writer(
    clk: Wire,
    reset: Wire,
    state: Bundle,
    result: Bundle,
    store: Bundle,
    axi: Bundle,
    freed: Wire,
    stored: Wire,
    design: Design,
) -> Logic:
    """Starts a burst only once all its data is here, so it never holds up a shared bus.

    `freed` pulses for each beat that leaves the queue, and `stored` when memory has acknowledged
    the whole of a descriptor.
    """
    parts = Parts(clk)
    queue_bits, byte_bits, bus_bits = (
        log2(design.output_beats),
        log2(design.beat_bytes),
        len(axi.wdata),
    )
    write_at, read_at, stock = unsigned(queue_bits), unsigned(queue_bits), unsigned(queue_bits + 1)
    sent, data = like(store.length), like(result.data)
    claimed = unsigned(len(store.length) + 1)
    lengths, endings = queue_ports(len(store.length)), queue_ports(1)
    outgoing = queue_ports(bus_bits + 1)
    send, halt, failed = flag(), state.halt, state.failed
    parts.append(ram(clk, result.valid, write_at, result.data, read_at, data))
    parts.append(short_queue(clk, reset, lengths, 16, late_pushes=0))
    parts.append(short_queue(clk, reset, endings, WRITES_IN_FLIGHT, late_pushes=0))
    parts.append(short_queue(clk, reset, outgoing, 16, late_pushes=RAM_LATENCY))
    sending, closing = parts.delayed(send, RAM_LATENCY), parts.delayed(lengths.pop, RAM_LATENCY)

    @always_comb
    def decide() -> None:
        send.next = lengths.filled and outgoing.room

    @always_comb
    def connect() -> None:
        lengths.pop.next = send and sent == lengths.head
        outgoing.push.next = sending
        outgoing.data.next = concat(closing, data)
        outgoing.pop.next = outgoing.filled and axi.wready
        endings.pop.next = axi.bvalid
        axi.wvalid.next = outgoing.filled

    @always_comb
    def drive() -> None:
        axi.wdata.next = outgoing.head[bus_bits:]
        axi.wlast.next = outgoing.head[bus_bits]

    @always(clk.posedge)
    def request() -> None:
        ready = lengths.room and endings.room and not (store.taken or axi.awvalid or halt)
        store.taken.next = store.valid and stock > store.length and ready
        state.quiet.next = halt and not (store.taken or axi.awvalid or endings.filled)
        lengths.push.next = store.taken
        lengths.data.next = store.length
        endings.push.next = store.taken
        endings.data.next[0] = store.last
        claimed.next = 0
        if axi.awready:
            axi.awvalid.next = False
        if not axi.awvalid:
            axi.awaddr.next = concat(store.address, intbv(0)[byte_bits:])
            axi.awlen.next = store.length
        if store.taken:
            axi.awvalid.next = True
            claimed.next = store.length + 1
        stock.next = stock - claimed + int(result.valid)
        if result.valid:
            write_at.next = write_at + 1
        if reset:
            store.taken.next = False
            axi.awvalid.next = False
            stock.next = 0
            write_at.next = 0

    @always(clk.posedge)
    def transmit() -> None:
        freed.next = send
        if send:
            read_at.next = read_at + 1
            sent.next = sent + 1
        if lengths.pop or reset:
            sent.next = 0
        if reset:
            read_at.next = 0

    @always(clk.posedge)
    def acknowledge() -> None:
        axi.bready.next = True
        stored.next = axi.bvalid and endings.head[0] and not (axi.bresp[1] or failed)
        if axi.bvalid and axi.bresp[1]:
            failed.next = True
        if reset:
            failed.next = False

    return list(parts), decide, connect, drive, request, transmit, acknowledge
