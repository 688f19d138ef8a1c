"""Weight gradients: sums across the lanes, accumulated in RAM and sent out exact."""

from collections.abc import Sequence

from myhdl import always, always_comb, intbv

from ftrain.isa.design import Design, Unit, log2
from ftrain.modules.array import across_delay
from ftrain.modules.memories import RAM_LATENCY, ram
from ftrain.modules.pairs import gradient_corrector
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
    unsigned,
)


@block
def gradient_sums(
    clk: Wire,
    reset: Wire,
    step: Bundle,
    settings: Bundle,
    across: Sequence[Wire],
    result: Bundle,
    design: Design,
) -> Logic:
    """A row may be added to every fourth cycle at most."""
    parts = Parts(clk)
    delay = across_delay(design)
    adds, emits, alpha = flag(), flag(), signed(design.gradient_bits)
    if design.has(Unit.PAIRS):
        paired, across, delay = across, [like(term) for term in across], delay + 1
        parts.append(gradient_corrector(clk, step, settings, paired, across, alpha, design))
        is_alpha = step.alpha
    else:
        parts.constant(alpha)
        is_alpha = parts.constant(flag())
    row = parts.field(step.weight, 0, unsigned(log2(design.gradient_rows)))
    read_row = parts.delayed(row, delay - RAM_LATENCY)
    write_row, fresh = parts.delayed(read_row, RAM_LATENCY + 1), parts.delayed(step.fresh, delay)
    write, keep = parts.delayed(adds, delay + 1), parts.delayed(emits, delay + 1)
    halves = []
    for term in across:
        old, total = signed(design.gradient_bits), signed(design.gradient_bits)
        low, high = unsigned(32), unsigned(32)
        parts.append(ram(clk, write, write_row, total, read_row, old))
        parts.append(_column(clk, term, fresh, old, total, alpha, keep, low, high))
        halves += [low, high]
    index = unsigned(log2(design.gradient_beats(wide=True)))
    narrow, wide = (parts.chosen(_beats(h, design), index) for h in (halves[::2], halves))
    narrow_last, wide_last = (design.gradient_beats(w) - 1 for w in (False, True))
    left = like(index)

    @always_comb
    def decode() -> None:
        adds.next = settings.across and (step.term or step.one) and not is_alpha
        emits.next = settings.across and step.emit

    @always_comb
    def pick() -> None:
        result.data.next = wide if settings.wide else narrow

    @always(clk.posedge)
    def send() -> None:
        if keep:
            result.valid.next = True
            index.next = 0
            if settings.wide:
                left.next = wide_last
            else:
                left.next = narrow_last
        elif left == 0:
            result.valid.next = False
        else:
            index.next = index + 1
            left.next = left - 1
        if reset:
            left.next = 0

    return list(parts), decode, pick, send


def _beats(halves: list[Wire], design: Design) -> list[Wire]:
    """A row that is shorter than a beat repeats."""
    count = design.bus_bits // 32
    halves = halves * max(count // len(halves), 1)
    return [join(halves[start : start + count]) for start in range(0, len(halves), count)]


@block
def _column(
    clk: Wire,
    term: Wire,
    fresh: Wire,
    old: Wire,
    total: Wire,
    alpha: Wire,
    keep: Wire,
    low: Wire,
    high: Wire,
) -> Logic:
    reach, long_reach = total.max, 1 << 63

    @always(clk.posedge)
    def accumulate() -> None:
        earlier = intbv(0, min=-reach, max=reach)
        extended = intbv(0, min=-long_reach, max=long_reach)
        if not fresh:
            earlier[:] = old
        total.next = earlier + term
        if keep:
            earlier[:] = total - alpha
            extended[:] = earlier
            low.next = extended[32:]
            high.next = extended[64:32]

    return accumulate
