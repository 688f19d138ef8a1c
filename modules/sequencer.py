"""The address generator of the array: a compute descriptor becomes one step a cycle."""

from myhdl import always, always_comb, modbv

from ftrain.isa.design import ALPHA_BEATS, Design, Unit, log2
from ftrain.isa.formats import COMPUTE_LOOPS, GAP_BITS, INNER_LOOPS
from ftrain.modules.loops import loop_nest, numbered
from ftrain.modules.wires import Bundle, Logic, Parts, Wire, block, flag, like, register, unsigned


def output_room(design: Design) -> int:
    """No result starts once this many beats are promised to the output queue."""
    return design.output_beats - design.result_beats - 8


def _order_ports(design: Design) -> Bundle:
    return Bundle(
        term=flag(),  # multiply the vector, and add
        hold=unsigned(design.columns),  # this column keeps the vector as its other operand
        one=flag(),  # multiply by one instead, for a bias's gradient
        blank=flag(),  # multiply by zero
        close=flag(),  # the cells' sums are complete
        emit=flag(),  # the result goes to memory
        fresh=flag(),  # a sum across the lanes starts from zero
        tail=flag(),  # the batch's last block, where some lanes may be unused
        columns=unsigned(log2(design.columns)),  # the last one in use
        report=flag(),
        switch=flag(),  # to the stage `held`, which keeps its results from `vector` on
        alpha=flag(),  # the other operand is zero, so that pairs sum their vectors' own products
        beta=flag(),  # the vectors are zero, so that pairs sum the held vectors' own products
    )


def backlog_ports(design: Design) -> Bundle:
    """The beats that a step has `claimed`, and what follows from all that are on their way."""
    return Bundle(claimed=unsigned(design.result_beats.bit_length()), room=flag(), settled=flag())


def step_ports(design: Design) -> Bundle:
    return Bundle(
        vector=unsigned(design.vector_address_bits),
        weight=unsigned(design.weight_address_bits),
        held=unsigned(design.held_address_bits),
        alpha_row=unsigned(log2(max(ALPHA_BEATS, design.gradient_rows))),
        **vars(_order_ports(design)),
    )


@block
def sequencer(
    clk: Wire,
    reset: Wire,
    engine: Bundle,
    settings: Bundle,
    freed: Wire,
    backlog: Bundle,
    step: Bundle,
    design: Design,
) -> Logic:
    """Nothing after this block can stall, so a step waits here until its result has room.

    Results are `gap + 1` cycles apart. Where operands are held, each run of the inner loops
    starts with a step for each column, one for beta if they are pairs, and one for the bias if
    its gradient is wanted.
    A report or a switch is one step, and a switch waits until the `backlog` has settled.
    """
    parts = Parts(clk)
    inner, every = (1 << INNER_LOOPS) - 1, (1 << COMPUTE_LOOPS) - 1
    room_limit, slices = output_room(design), design.slices
    column_bits = len(step.columns)
    lasts, level = unsigned(COMPUTE_LOOPS), unsigned(log2(COMPUTE_LOOPS))
    holding, biasing, summing, fresh = flag(), flag(), flag(), flag()
    inner_last, place_last, emits, paced, clear, room, go, advance = (flag() for _ in range(8))
    column, holder, timer = like(engine.columns), unsigned(design.columns), unsigned(GAP_BITS)
    promised, claimed = unsigned(log2(design.output_beats) + 1), like(engine.beats)
    multiplies, sends, correcting = flag(), flag(), flag()
    pairs = settings.pairs if design.has(Unit.PAIRS) else parts.constant(flag())
    drain_gap, order = like(timer), _order_ports(design)
    counts = numbered(engine, "count", COMPUTE_LOOPS)
    parts.append(loop_nest(clk, engine.start, advance, counts, lasts, level))

    @always_comb
    def locate() -> None:
        inner_last.next = lasts[INNER_LOOPS:] == inner
        place_last.next = lasts[INNER_LOOPS] and lasts[INNER_LOOPS + 1]

    @always(clk.posedge)
    def decode() -> None:
        multiplies.next = not (engine.report or engine.switch)
        sends.next = engine.report or not settings.withholds

    @always_comb
    def classify() -> None:
        if settings.across:
            emits.next = engine.ends and place_last
            paced.next = engine.ends and place_last
        else:
            emits.next = engine.ends and inner_last and (place_last or not settings.pools_sums)
            paced.next = (engine.ends and inner_last) or settings.pools_terms

    @always_comb
    def permit() -> None:
        go.next = (summing or biasing) and (clear or not paced)
        advance.next = summing and (clear or not paced)

    @always(clk.posedge)
    def proceed() -> None:
        engine.finished.next = False
        column.next = 0
        holder.next = 1
        correcting.next = False
        if holding:
            column.next = column + 1
            holder.next = holder << 1
            if column == engine.columns:
                holding.next = False
                correcting.next = pairs
        if correcting or (holding and column == engine.columns and not pairs):
            biasing.next = engine.sums_bias
            summing.next = not engine.sums_bias
        if biasing and go:
            biasing.next = False
            summing.next = True
        if advance:
            if inner_last:
                fresh.next = engine.begins and place_last
            if lasts == every:
                summing.next = False
                engine.finished.next = True
            elif settings.holds and (inner_last or settings.matches):
                summing.next = False
                holding.next = True
        if engine.start:
            holding.next = settings.holds and multiplies
            summing.next = not (settings.holds and multiplies)
            fresh.next = engine.begins
        if reset:
            holding.next = False
            correcting.next = False
            biasing.next = False
            summing.next = False

    @always(clk.posedge)
    def pace() -> None:
        claimed.next = 0
        backlog.claimed.next = 0
        drain_gap.next = engine.columns * slices + (slices - 1)
        clear.next = room and timer[GAP_BITS:1] == 0
        if timer != 0:
            timer.next = timer - 1
        if go and emits:
            if sends:
                claimed.next = engine.beats
            if multiplies:
                backlog.claimed.next = engine.beats
            timer.next = engine.gap
            clear.next = room and engine.gap == 0
        elif go and paced:
            timer.next = drain_gap
            clear.next = room and drain_gap == 0
        promised.next = promised + claimed - int(freed)
        room.next = (
            promised < room_limit and backlog.room and (backlog.settled or not engine.switch)
        )
        if reset:
            timer.next = 0
            promised.next = 0

    @always(clk.posedge)
    def issue() -> None:
        order.term.next = advance and multiplies
        order.one.next = biasing and go
        order.close.next = advance and paced and multiplies and not settings.across
        order.emit.next = go and emits and multiplies
        order.report.next = advance and engine.report
        order.switch.next = advance and engine.switch
        order.blank.next = engine.blank or correcting
        order.alpha.next = engine.alpha and multiplies
        order.beta.next = correcting
        order.fresh.next = fresh
        order.tail.next = engine.tail and not reset
        order.columns.next = engine.columns[column_bits:]
        if holding:
            order.hold.next = holder
        else:
            order.hold.next = 0

    was_holding, later_level = parts.delayed(holding, 2), parts.delayed(level)
    due = parts.delayed_bundle(order)
    vector, weight, held = like(step.vector), like(step.weight), like(step.held)
    for name, address in (("vector", vector), ("weight", weight), ("held", held)):
        jumps = numbered(engine, f"{name}_jump", COMPUTE_LOOPS)
        jump = parts.delayed(parts.chosen(jumps, later_level))
        parts.append(_address(clk, engine.start, getattr(engine, name), due.term, jump, address))
    offset, vector_bits = like(step.vector), len(step.vector)

    @always(clk.posedge)
    def point() -> None:
        if was_holding:
            offset.next = offset + engine.held_stride
            step.vector.next = held[vector_bits:] + offset
        else:
            offset.next = 0
            step.vector.next = vector
        # A bias's sum lies just before those of its weights.
        step.weight.next = weight - int(due.one)
        step.held.next = held

    parts.append(_alpha_row(clk, due, settings.across, engine.held_stride, step.alpha_row))
    for name, wire in vars(due).items():
        parts.append(register(clk, wire, getattr(step, name)))
    return list(parts), locate, decode, classify, permit, proceed, pace, issue, point


@block
def _alpha_row(clk: Wire, due: Bundle, across: Wire, first: Wire, row: Wire) -> Logic:
    """Numbers a panel's sums from `first` on; or, for a weight gradient, its rows."""
    row_bits, last_row = len(row), row.max - 1
    widest = max(row_bits, len(first))

    @always(clk.posedge)
    def count() -> None:
        start = modbv(0)[widest:]
        start[:] = first
        if due.beta:
            row.next = last_row
        elif due.close and due.fresh:
            row.next = start[row_bits:]
        elif due.close or (across and (due.term or due.one)):
            row.next = row + 1

    return count


@block
def _address(clk: Wire, start: Wire, first: Wire, step: Wire, jump: Wire, address: Wire) -> Logic:
    @always(clk.posedge)
    def move() -> None:
        if start:
            address.next = first
        elif step:
            address.next = address + jump

    return move
