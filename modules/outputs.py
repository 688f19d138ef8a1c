"""The output controller's first stages: drain the cells, add the bias, round, and observe."""

from collections.abc import Sequence

from myhdl import always, always_comb, intbv

from ftrain.isa.design import BIASES, MEMORY_WORD_BITS, Design, Unit, log2
from ftrain.isa.formats import BIAS
from ftrain.modules.array import close_delay
from ftrain.modules.inputs import addressed
from ftrain.modules.memories import ram
from ftrain.modules.pairs import sum_corrector
from ftrain.modules.pool import max_pool
from ftrain.modules.rounding import ROUNDING_LATENCY, rounder, scale_decoder, scale_ports
from ftrain.modules.softmax import QUOTIENT_BITS, softmax
from ftrain.modules.wires import (
    Bundle,
    Logic,
    Parts,
    Wire,
    any_of,
    block,
    flag,
    join,
    like,
    register,
    signed,
    unsigned,
)


@block
def output_stage(
    clk: Wire,
    reset: Wire,
    step: Bundle,
    settings: Bundle,
    beat: Bundle,
    fronts: Sequence[Wire],
    beta: Wire,
    move: Wire,
    result: Bundle,
    observed: Bundle,
    design: Design,
) -> Logic:
    """A beat a cycle, column by column. `observed` has each beat's magnitudes and saturations."""
    parts = Parts(clk)
    width = design.beat_words
    sums, bias = [signed(design.sum_bits) for _ in range(width)], signed(design.words.bias_bits + 1)
    drained = Bundle(
        valid=flag(),
        part=unsigned(log2(design.slices)),
        used=unsigned(width),
        last=flag(),
        emit=flag(),
        tap=unsigned(design.bits),
        held=like(step.held),
    )
    parts.append(
        _drain(clk, reset, step, settings, beat, fronts, move, drained, sums, bias, design)
    )
    if design.has(Unit.PAIRS):
        paired = Bundle(bias=bias, **vars(drained))
        drained = Bundle(**{name: like(wire) for name, wire in vars(drained).items()})
        totals, sums, bias = sums, [like(total) for total in sums], signed(design.sum_bits)
        parts.append(
            sum_corrector(clk, step, settings, paired, totals, beta, drained, sums, bias, design)
        )
    divided, quotients = flag(), [signed(QUOTIENT_BITS) for _ in sums]
    if design.has(Unit.SOFTMAX):
        parts.append(softmax(clk, reset, beat, settings, drained, sums, divided, quotients, design))
    else:
        for wire in (divided, *quotients):
            parts.constant(wire)
    scale, counts = scale_ports(design.sum_bits), flag()
    parts.append(scale_decoder(clk, settings.shift, scale, design.bits))
    words, saturated = [signed(design.bits) for _ in sums], [flag() for _ in sums]
    magnitudes = [unsigned(design.sum_bits) for _ in sums]
    for n in range(width):
        exact = like(sums[n])
        sources = Bundle(total=sums[n], bias=bias, quotient=quotients[n], divided=divided)
        parts.append(_complete(clk, settings, drained.used, n, sources, exact))
        parts.append(rounder(clk, exact, scale, words[n], saturated[n], magnitudes[n]))
    parts.append(_observe(clk, _union(parts, magnitudes), join(saturated), observed))
    latency = ROUNDING_LATENCY + 1
    valid, offered, pooling = parts.delayed(counts, latency), flag(), flag()
    pool_valid, pooled = flag(), [signed(MEMORY_WORD_BITS) for _ in sums]
    if design.has(Unit.POOL):
        marks = Bundle(last=drained.last, emit=drained.emit, tap=drained.tap)
        offer = Bundle(valid=offered, **vars(parts.delayed_bundle(marks, latency)))
        parts.append(
            max_pool(clk, reset, offer, settings.winners, words, pool_valid, pooled, design)
        )
    else:
        for wire in (pool_valid, *pooled):
            parts.constant(wire)
    stored = [unsigned(MEMORY_WORD_BITS) for _ in sums]
    for word, largest, out in zip(words, pooled, stored, strict=True):
        parts.append(_finish(clk, pooling, settings.relu, word, largest, out))
    parts.field(join(stored), 0, result.data)

    @always_comb
    def route() -> None:
        counts.next = divided if settings.softmax else drained.valid
        offered.next = valid and pooling

    @always(clk.posedge)
    def announce() -> None:
        pooling.next = settings.pools_terms or settings.pools_sums
        result.valid.next = pool_valid if pooling else valid

    return list(parts), route, announce


@block
def _drain(
    clk: Wire,
    reset: Wire,
    step: Bundle,
    settings: Bundle,
    beat: Bundle,
    fronts: Sequence[Wire],
    move: Wire,
    drained: Bundle,
    sums: Sequence[Wire],
    bias: Wire,
    design: Design,
) -> Logic:
    parts = Parts(clk)
    width, last_part, bias_bits = design.beat_words, design.slices - 1, len(bias)
    tap = parts.field(step.weight, 0, like(drained.tap))
    wanted = {name: getattr(step, name) for name in ("close", "emit", "tail", "columns", "held")}
    closing = parts.delayed_bundle(Bundle(**wanted, tap=tap), close_delay(design))
    now = Bundle(**{name: like(wire) for name, wire in vars(drained).items() if name != "used"})
    tail, left = flag(), like(step.columns)

    @always(clk.posedge)
    def count() -> None:
        if now.part != last_part:
            now.part.next = now.part + 1
        elif left == 0:
            now.valid.next = False
        else:
            now.part.next = 0
            now.held.next = now.held + 1
            left.next = left - 1
        if closing.close:
            now.valid.next = True
            now.part.next = 0
            now.emit.next = closing.emit
            if not settings.pools_sums:
                now.tap.next = closing.tap
            elif now.emit:
                now.tap.next = 0
            else:
                now.tap.next = now.tap + 1
            now.held.next = closing.held
            tail.next = closing.tail
            left.next = closing.columns
        if reset:
            now.valid.next = False
            now.emit.next = True

    @always_comb
    def advance() -> None:
        move.next = now.valid and now.part == 0
        now.last.next = now.part == last_part and left == 0

    # The slice that `now` names has its sums at the front two cycles later.
    taking, taking_tail = parts.delayed_bundle(now, 2), parts.delayed(tail, 2)
    for name, wire in vars(taking).items():
        parts.append(register(clk, wire, getattr(drained, name)))
    for n, total in enumerate(sums):
        parts.append(register(clk, parts.chosen(fronts[n::width], taking.part), total))
    write, found = flag(), unsigned(bias_bits)
    write_at, read_at = (parts.field(w, 0, unsigned(log2(BIASES))) for w in (beat.place, now.held))
    parts.append(addressed(beat, BIAS, write))
    parts.append(ram(clk, write, write_at, parts.field(beat.data, 0, like(found)), read_at, found))
    within_bits, lane_bits = log2(width), len(settings.tail_lanes)

    @always(clk.posedge)
    def qualify() -> None:
        whole = settings.tail_lanes[lane_bits:within_bits] > taking.part or not taking_tail
        partly = settings.tail_lanes[lane_bits:within_bits] == taking.part
        for n in range(width):
            drained.used.next[n] = taking.valid and (
                whole or (partly and settings.tail_lanes[within_bits:] > n)
            )
        if settings.adds_bias:
            bias.next = found.signed()
        else:
            bias.next = 0

    return list(parts), count, advance, qualify


@block
def _complete(
    clk: Wire, settings: Bundle, used: Wire, n: int, sources: Bundle, exact: Wire
) -> Logic:
    """Zero between results and in unused lanes, so that neither is observed."""

    @always(clk.posedge)
    def complete() -> None:
        if sources.divided:
            exact.next = sources.quotient
        elif used[n] and not settings.softmax:
            exact.next = sources.total + sources.bias
        else:
            exact.next = 0

    return complete


@block
def _finish(clk: Wire, pooling: Wire, relu: Wire, word: Wire, pooled: Wire, stored: Wire) -> Logic:
    """ReLU comes after the pool, whose taps it leaves as they are."""

    @always(clk.posedge)
    def finish() -> None:
        extended = intbv(0, min=-32768, max=32768)
        if pooling:
            extended[:] = pooled
        else:
            extended[:] = word
        if relu and extended[MEMORY_WORD_BITS - 1]:
            stored.next = 0
        else:
            stored.next = extended[MEMORY_WORD_BITS:]

    return finish


def _union(parts: Parts, patterns: list[Wire]) -> Wire:
    while len(patterns) > 1:
        merged = [like(pattern) for pattern in patterns[::2]]
        parts.extend(any_of(*x) for x in zip(patterns[::2], patterns[1::2], merged, strict=True))
        patterns = merged
    return patterns[0]


@block
def _observe(clk: Wire, magnitude: Wire, saturated: Wire, observed: Bundle) -> Logic:
    width, count_bits = len(saturated), len(observed.saturations)

    @always(clk.posedge)
    def observe() -> None:
        count = intbv(0)[count_bits:]
        for n in range(width):
            count[:] = count + int(saturated[n])
        observed.saturations.next = count
        observed.magnitude.next = magnitude

    return observe
