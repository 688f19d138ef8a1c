"""Two masters on one AXI4 port. The first has priority, and replies come in order."""

from myhdl import always, always_comb, concat

from ftrain.modules.memories import queue_ports, short_queue
from ftrain.modules.wires import Bundle, Logic, Parts, Wire, block, flag

# What each adds to the time from a request to its reply.
READ_CYCLES, WRITE_CYCLES = 2, 4
_IN_FLIGHT = 32


@block
def read_arbiter(clk: Wire, reset: Wire, first: Bundle, second: Bundle, axi: Bundle) -> Logic:
    """Passes on a request every other cycle. Neither master may refuse a reply."""
    parts = Parts(clk)
    owners, free = queue_ports(1), flag()
    parts.append(short_queue(clk, reset, owners, _IN_FLIGHT, late_pushes=1))

    @always_comb
    def find_free() -> None:
        free.next = owners.room and not axi.arvalid
        owners.pop.next = axi.rvalid and axi.rlast

    @always_comb
    def grant() -> None:
        first.arready.next = free
        second.arready.next = free and not first.arvalid

    @always(clk.posedge)
    def request() -> None:
        owners.push.next = free and (first.arvalid or second.arvalid)
        owners.data.next[0] = not first.arvalid
        if axi.arready:
            axi.arvalid.next = False
        if free:
            axi.arvalid.next = first.arvalid or second.arvalid
            if first.arvalid:
                axi.araddr.next = first.araddr
                axi.arlen.next = first.arlen
            else:
                axi.araddr.next = second.araddr
                axi.arlen.next = second.arlen
        if reset:
            axi.arvalid.next = False

    @always(clk.posedge)
    def reply() -> None:
        axi.rready.next = True
        first.rvalid.next = axi.rvalid and not owners.head[0]
        second.rvalid.next = axi.rvalid and owners.head[0]
        first.rdata.next = axi.rdata
        first.rresp.next = axi.rresp
        first.rlast.next = axi.rlast
        second.rdata.next = axi.rdata
        second.rresp.next = axi.rresp
        second.rlast.next = axi.rlast

    return list(parts), find_free, grant, request, reply


@block
def write_arbiter(clk: Wire, reset: Wire, first: Bundle, second: Bundle, axi: Bundle) -> Logic:
    """Data follows in the order of the requests. Neither master may refuse a response."""
    parts = Parts(clk)
    bus_bits, free = len(axi.wdata), flag()
    senders, owners, outgoing = queue_ports(1), queue_ports(1), queue_ports(bus_bits + 1)
    first_sends, second_sends, moves, ends = (flag() for _ in range(4))
    for queue, depth in ((senders, _IN_FLIGHT), (owners, _IN_FLIGHT), (outgoing, 16)):
        parts.append(short_queue(clk, reset, queue, depth, late_pushes=1))

    @always_comb
    def find_free() -> None:
        free.next = owners.room and not axi.awvalid
        owners.pop.next = axi.bvalid
        senders.push.next = owners.push
        senders.data.next = owners.data

    @always_comb
    def grant() -> None:
        first.awready.next = free
        second.awready.next = free and not first.awvalid

    @always(clk.posedge)
    def request() -> None:
        owners.push.next = free and (first.awvalid or second.awvalid)
        owners.data.next[0] = not first.awvalid
        if axi.awready:
            axi.awvalid.next = False
        if free:
            axi.awvalid.next = first.awvalid or second.awvalid
            if first.awvalid:
                axi.awaddr.next = first.awaddr
                axi.awlen.next = first.awlen
            else:
                axi.awaddr.next = second.awaddr
                axi.awlen.next = second.awlen
        if reset:
            axi.awvalid.next = False

    @always_comb
    def accept() -> None:
        first.wready.next = first_sends and outgoing.room
        second.wready.next = second_sends and outgoing.room
        moves.next = outgoing.room and (
            (first_sends and first.wvalid) or (second_sends and second.wvalid)
        )
        ends.next = (first_sends and first.wlast) or (second_sends and second.wlast)

    @always_comb
    def pass_turn() -> None:
        senders.pop.next = senders.filled and (
            (moves and ends) or not (first_sends or second_sends)
        )

    @always(clk.posedge)
    def carry() -> None:
        outgoing.push.next = moves
        if first_sends:
            outgoing.data.next = concat(first.wlast, first.wdata)
        else:
            outgoing.data.next = concat(second.wlast, second.wdata)
        if (moves and ends) or not (first_sends or second_sends):
            first_sends.next = senders.filled and not senders.head[0]
            second_sends.next = senders.filled and senders.head[0]
        if reset:
            first_sends.next = False
            second_sends.next = False

    @always_comb
    def drive() -> None:
        axi.wvalid.next = outgoing.filled
        axi.wdata.next = outgoing.head[bus_bits:]
        axi.wlast.next = outgoing.head[bus_bits]
        outgoing.pop.next = outgoing.filled and axi.wready

    @always(clk.posedge)
    def respond() -> None:
        axi.bready.next = True
        first.bvalid.next = axi.bvalid and not owners.head[0]
        second.bvalid.next = axi.bvalid and owners.head[0]
        first.bresp.next = axi.bresp
        second.bresp.next = axi.bresp

    return list(parts), find_free, grant, request, accept, pass_turn, carry, drive, respond
