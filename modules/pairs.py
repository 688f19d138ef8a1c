"""Taking alpha and beta from the sums of Winograd's inner product: see `cells._pair`.

Alpha comes from a compute of its own, and is kept for all the panels that follow. Beta comes with
each sum: from an extra lane or, for a weight gradient, from an extra step.
"""

from collections.abc import Sequence

from myhdl import always, always_comb

from ftrain.isa.design import ALPHA_BEATS, Design, log2
from ftrain.modules.array import across_delay, close_delay
from ftrain.modules.memories import RAM_LATENCY, ram
from ftrain.modules.wires import (
    Bundle,
    Logic,
    Parts,
    Wire,
    block,
    enabled_register,
    flag,
    like,
    register,
    unsigned,
)

# Cycles from the order to close a sum until its first beat is drained.
_DRAIN_DELAY = 4


@block
def sum_corrector(
    clk: Wire,
    step: Bundle,
    settings: Bundle,
    paired: Bundle,
    totals: Sequence[Wire],
    beta: Wire,
    drained: Bundle,
    sums: Sequence[Wire],
    bias: Wire,
    design: Design,
) -> Logic:
    """Passes drained beats on, a cycle later: `totals` less alpha, and their bias less `beta`.

    The beats of an alpha are kept, and not passed on.
    """
    parts = Parts(clk)
    slices, row = design.slices, unsigned(log2(ALPHA_BEATS // design.slices))
    wanted = Bundle(close=step.close, alpha=step.alpha, row=parts.field(step.alpha_row, 0, row))
    closing = parts.delayed_bundle(wanted, close_delay(design) + _DRAIN_DELAY - RAM_LATENCY - 1)
    part, own_row, is_alpha = like(paired.part), like(row), flag()
    read_at, write = unsigned(log2(ALPHA_BEATS)), flag()
    write_at, alpha_beat = (parts.delayed(wire, RAM_LATENCY) for wire in (read_at, is_alpha))
    # The extra lane shows a column's sum only as long as the first slice does.
    column_beta, last_part = like(beta), slices - 1
    first_part = flag()
    takes_beta = parts.delayed(first_part, RAM_LATENCY - 1)
    for total, out in zip(totals, sums, strict=True):
        alpha = like(total)
        parts.append(ram(clk, write, write_at, total, read_at, alpha))
        parts.append(_less(clk, total, alpha, settings.pairs, out))
    given_bias = like(bias)
    parts.append(_less(clk, given_bias, column_beta, settings.pairs, bias))
    for name, wire in vars(drained).items():
        if name not in ("valid", "used"):
            parts.append(register(clk, getattr(paired, name), wire))

    @always_comb
    def locate() -> None:
        read_at.next = own_row * slices + part
        first_part.next = part == 0
        write.next = paired.valid and alpha_beat
        given_bias.next = paired.bias

    @always(clk.posedge)
    def follow() -> None:
        part.next = (part + 1) & last_part
        if closing.close:
            part.next = 0
            own_row.next = closing.row
            is_alpha.next = closing.alpha
        if takes_beta:
            column_beta.next = beta
        drained.valid.next = paired.valid and not alpha_beat
        if alpha_beat:
            drained.used.next = 0
        else:
            drained.used.next = paired.used

    return list(parts), locate, follow


@block
def gradient_corrector(
    clk: Wire,
    step: Bundle,
    settings: Bundle,
    paired: Sequence[Wire],
    across: Sequence[Wire],
    alpha: Wire,
    design: Design,
) -> Logic:
    """`across` is `paired` less each column's beta, a cycle later.

    It adds up the steps of an alpha by row. `alpha` has a step's row a cycle after `across`.
    """
    parts = Parts(clk)
    delay, adds = across_delay(design), flag()
    takes_beta = parts.delayed(step.beta, delay)
    for term, out in zip(paired, across, strict=True):
        beta = like(term)
        parts.append(enabled_register(clk, takes_beta, term, beta))
        parts.append(_less(clk, term, beta, settings.pairs, out))
    row = parts.field(step.alpha_row, 0, unsigned(log2(design.gradient_rows)))
    read_row = parts.delayed(row, delay + 1 - RAM_LATENCY)
    write_row, write = parts.delayed(read_row, RAM_LATENCY + 1), parts.delayed(adds, delay + 2)
    fresh, old, total, term = (
        parts.delayed(step.fresh, delay + 1),
        like(alpha),
        like(alpha),
        across[0],
    )
    parts.append(ram(clk, write, write_row, total, read_row, old))

    @always_comb
    def decode() -> None:
        adds.next = settings.across and step.alpha and (step.term or step.one)

    @always(clk.posedge)
    def accumulate() -> None:
        if fresh:
            total.next = term
        else:
            total.next = old + term
        if settings.pairs:
            alpha.next = old
        else:
            alpha.next = 0

    return list(parts), decode, accumulate


@block
def _less(clk: Wire, total: Wire, excess: Wire, pairs: Wire, out: Wire) -> Logic:
    @always(clk.posedge)
    def subtract() -> None:
        if pairs:
            out.next = total - excess
        else:
            out.next = total

    return subtract
