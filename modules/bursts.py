"""From a load or store descriptor to AXI bursts."""

from myhdl import always, always_comb, intbv

from ftrain.isa.design import Design, log2
from ftrain.isa.formats import RUN_BITS
from ftrain.modules.loops import loop_nest, numbered
from ftrain.modules.wires import Bundle, Logic, Parts, Wire, block, flag, like, unsigned


def burst_ports(design: Design, *addresses: str) -> Bundle:
    """A burst of `length + 1` beats stands while `valid`, until it is `taken`."""
    widths = {"address": design.beat_address_bits, "place": design.place_bits}
    return Bundle(
        valid=flag(),
        taken=flag(),
        length=unsigned(log2(design.burst)),
        last=flag(),
        **{name: unsigned(widths[name]) for name in addresses},
    )


@block
def burst_cutter(clk: Wire, reset: Wire, engine: Bundle, levels: int, burst: Bundle) -> Logic:
    """Offers a burst every other cycle.

    Runs are cut at multiples of the longest burst, so none crosses a 4 KiB boundary.
    """
    parts = Parts(clk)
    length_bits, all_last = len(burst.length), (1 << levels) - 1
    left, lasts, level = unsigned(RUN_BITS), unsigned(levels), unsigned(log2(levels))
    measuring, ends_run, step = flag(), flag(), flag()
    parts.append(
        loop_nest(clk, engine.start, step, numbered(engine, "count", levels), lasts, level)
    )
    for name in ("address", "place"):
        if hasattr(burst, name):
            jump = parts.delayed(parts.chosen(numbered(engine, f"{name}_jump", levels), level))
            first, address = getattr(engine, name), getattr(burst, name)
            parts.append(_follow(clk, engine.start, first, jump, burst, ends_run, address))

    @always_comb
    def decode() -> None:
        step.next = burst.taken and ends_run
        engine.finished.next = burst.taken and burst.last

    @always(clk.posedge)
    def cut() -> None:
        room = intbv(0)[length_bits:]
        room[:] = ~burst.address[length_bits:]
        if measuring:
            measuring.next = False
            burst.valid.next = True
            if left[RUN_BITS:length_bits] == 0 and left[length_bits:] <= room:
                burst.length.next = left[length_bits:]
                ends_run.next = True
                burst.last.next = lasts == all_last
            else:
                burst.length.next = room
                ends_run.next = False
                burst.last.next = False
        if burst.taken:
            burst.valid.next = False
            measuring.next = not burst.last
            if ends_run:
                left.next = engine.run
            else:
                left.next = left - burst.length - 1
        if engine.start:
            left.next = engine.run
            measuring.next = True
        if reset:
            measuring.next = False
            burst.valid.next = False

    return list(parts), decode, cut


@block
def _follow(
    clk: Wire, start: Wire, first: Wire, jump: Wire, burst: Bundle, ends_run: Wire, address: Wire
) -> Logic:
    run_start = like(address)

    @always(clk.posedge)
    def move() -> None:
        if start:
            address.next = first
            run_start.next = first
        elif burst.taken:
            if ends_run:
                address.next = run_start + jump
                run_start.next = run_start + jump
            else:
                address.next = address + burst.length + 1

    return move
