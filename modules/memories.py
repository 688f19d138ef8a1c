"""RAMs and queues, written so that synthesis infers them."""

from myhdl import always, always_comb

from ftrain.isa.design import log2
from ftrain.modules.wires import Bundle, Logic, Wire, block, flag, like, unsigned

RAM_LATENCY = 2


@block
def ram(
    clk: Wire, write: Wire, write_address: Wire, data: Wire, read_address: Wire, q: Wire
) -> Logic:
    """`q` follows `read_address` by two cycles. Nothing may rely on a word as it is written."""
    cells = [like(data) for _ in range(1 << len(write_address))]
    fetched = like(data)

    @always(clk.posedge)
    def access_cells() -> None:
        if write:
            cells[write_address].next = data
        fetched.next = cells[read_address]
        q.next = fetched

    return access_cells


def queue_ports(bits: int) -> Bundle:
    """Push only with `room`, and pop only when `filled`; `head` is the oldest entry."""
    return Bundle(
        push=flag(),
        data=unsigned(bits),
        room=flag(),
        pop=flag(),
        head=unsigned(bits),
        filled=flag(),
    )


@block
def short_queue(clk: Wire, reset: Wire, ports: Bundle, depth: int, late_pushes: int) -> Logic:
    """A queue in distributed RAM, which takes `late_pushes` more entries after `room` falls."""
    entries = [like(ports.data) for _ in range(depth)]
    first, free, count = unsigned(log2(depth)), unsigned(log2(depth)), unsigned(log2(depth) + 1)
    roomy = depth - late_pushes - 1

    @always(clk.posedge)
    def keep() -> None:
        if ports.push:
            entries[free].next = ports.data

    @always(clk.posedge)
    def tally() -> None:
        ports.room.next = count < roomy
        if ports.push:
            free.next = free + 1
        if ports.pop:
            first.next = first + 1
        if ports.push and not ports.pop:
            count.next = count + 1
            ports.filled.next = True
        elif ports.pop and not ports.push:
            count.next = count - 1
            ports.filled.next = count != 1
        if reset:
            first.next = 0
            free.next = 0
            count.next = 0
            ports.filled.next = False

    @always_comb
    def show() -> None:
        ports.head.next = entries[first]

    return keep, tally, show
