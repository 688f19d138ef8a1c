"""The update engine's datapath: from a tile in its buffers to beats of state and of words."""

from myhdl import always, always_comb, concat, intbv

from ftrain.isa.commands import HALF_BEATS, Kind, numbers_format
from ftrain.isa.design import Design, Unit, log2
from ftrain.modules.descriptors import field_registers, field_wires
from ftrain.modules.memories import RAM_LATENCY, ram
from ftrain.modules.optimiser import State, updated
from ftrain.modules.timed import Stages, Timed, last_cycle
from ftrain.modules.wires import Bundle, Logic, Parts, Wire, block, flag, like, unsigned

_PLACE_BITS = log2(2 * HALF_BEATS)
_READ_CYCLES = RAM_LATENCY + 1


@block
def tiles(
    clk: Wire,
    reset: Wire,
    command: Bundle,
    turn: Bundle,
    beat: Bundle,
    state: Bundle,
    words: Bundle,
    numbers: Bundle,
    design: Design,
) -> Logic:
    """Runs the `command` that stands at `turn.start`, which may pulse only while `turn.ready`.

    `beat` fills the buffers and `numbers`. The results leave on `state` and `words`, some 300
    cycles after their operands are read. Nothing in here stalls.
    """
    stages = Stages(clk)
    address_bits = _PLACE_BITS + log2(design.bus_bits // 64)
    now = Bundle(
        **{name: flag() for name in ("updates", "gathers", "reports", "half", "odd")},
        index=like(command.run),
        state_at=unsigned(address_bits),
    )
    stages.append(_counter(clk, reset, command, turn, numbers.adapts, now))
    updates, gathers, reports, half, _, index, state_at = (Timed(w, 0) for w in vars(now).values())
    beat = stages.delayed_bundle(beat)

    def read(kind: Kind, address: Timed) -> Timed:
        q = unsigned(64)
        stages.append(_buffer(clk, beat, int(kind), address.wire, q))
        return Timed(q, last_cycle(address) + _READ_CYCLES)

    pairs = read(Kind.LOAD_STATE, state_at)
    tick = Timed(stages.field(now.index, 0, unsigned(2)), 0)
    entry = stages.one(_quarter, (pairs, tick), 16)
    wide = Timed(numbers.wide)
    values = read(
        Kind.LOAD_VALUES, stages.one(_locate, (gathers, entry, index, wide, half), address_bits)
    )
    gathered = stages.one(_gathered, (values, entry), 16)
    word, valid = gathered.wire, stages.at(gathers, last_cycle(gathered))
    if design.has(Unit.UPDATE):
        loaded = flag()
        stages.append(_select(beat, int(Kind.LOAD_NUMBERS), loaded))
        layout = numbers_format(design)
        stages.append(field_registers(clk, loaded, beat.place, beat.data, layout, numbers))
        late = Timed(stages.at(pairs, _READ_CYCLES + 2), _READ_CYCLES)
        old = (stages.one(_in_turn, (pairs.later(n), late.later(n), tick), 32) for n in range(3))
        sums = stages.one(_sum_of, (values, wide, tick), 64)
        new = updated(stages, now.odd, numbers, sums, State(*old), design.words)
        end = last_cycle(new.word)
        arrived, peak = flag(), unsigned(32)
        stages.append(
            _arrivals(clk, reset, stages.one(_begins, (updates, tick), 0).wire, arrived, end - 1)
        )
        stages.append(_peak(clk, reset, arrived, stages.at(new.magnitude, end), now.reports, peak))
        halves = [
            stages.at(value, end + n + wait) for n, value in enumerate(new.state) for wait in (0, 2)
        ]
        pair, is_pair = unsigned(64), flag()
        stages.append(_pair_up(clk, reset, arrived, numbers, *halves, is_pair, pair))
        stages.append(_packer(clk, reset, is_pair, pair, state))
        sources = (valid, word, arrived, new.word.wire, reports.wire, tick.wire, peak)
        word, valid = unsigned(16), flag()
        stages.append(_merge_words(clk, *sources, valid, word))
    else:
        for wire in (numbers.adapts, numbers.wide):
            stages.constant(wire)
    stages.append(_packer(clk, reset, valid, word, words))
    return list(stages)


def number_wires(design: Design) -> Bundle:
    return field_wires(numbers_format(design))


@block
def _counter(
    clk: Wire, reset: Wire, command: Bundle, turn: Bundle, adapts: Wire, now: Bundle
) -> Logic:
    """Counts a command's cycles, from an even one. A pair's state is read in its first three."""
    left, busy = like(command.run), flag()
    top, low_bits = _PLACE_BITS - 1, len(now.state_at) - 1
    update, gather, report = int(Kind.UPDATE), int(Kind.GATHER), int(Kind.REPORT)

    @always_comb
    def show() -> None:
        turn.ready.next = not (busy or now.odd)

    @always(clk.posedge)
    def count() -> None:
        now.odd.next = not now.odd
        now.index.next = now.index + 1
        left.next = left - 1
        if now.gathers:
            if now.index[2:] == 3:
                now.state_at.next = now.state_at + 1
        elif not now.index[1] or (adapts and not now.index[0]):
            now.state_at.next = now.state_at + 1
        if left == 0:
            busy.next = False
            now.updates.next = False
            now.gathers.next = False
            now.reports.next = False
        if turn.start:
            busy.next = True
            now.updates.next = command.kind == update
            now.gathers.next = command.kind == gather
            now.reports.next = command.kind == report
            now.half.next = command.place[top]
            now.index.next = 0
            left.next = command.run
            now.state_at.next = 0
            now.state_at.next[low_bits] = command.place[top] and command.kind == update
        if reset:
            left.next = 0

    return show, count


@block
def _select(beat: Bundle, target: int, chosen: Wire) -> Logic:
    @always_comb
    def select() -> None:
        chosen.next = beat.valid and beat.target == target

    return select


@block
def _buffer(clk: Wire, beat: Bundle, target: int, address: Wire, q: Wire) -> Logic:
    """Is filled by the beat, and read 64 bits at a time, in three cycles."""
    parts = Parts(clk)
    write, row, low_bits = flag(), like(beat.data), len(address) - _PLACE_BITS
    parts.append(_select(beat, target, write))
    write_at = parts.field(beat.place, 0, unsigned(_PLACE_BITS))
    read_at = parts.field(address, low_bits, unsigned(_PLACE_BITS))
    parts.append(ram(clk, write, write_at, beat.data, read_at, row))
    pieces = [parts.field(row, low, unsigned(64)) for low in range(0, len(row), 64)]
    found = parts.chosen(pieces, parts.delayed(address, RAM_LATENCY))

    @always(clk.posedge)
    def keep() -> None:
        q.next = found

    return list(parts), keep


@block
def _quarter(clk: Wire, whole: Wire, index: Wire, word: Wire) -> Logic:
    parts = Parts(clk)
    found = parts.chosen([parts.field(whole, low, unsigned(16)) for low in range(0, 64, 16)], index)

    @always(clk.posedge)
    def keep() -> None:
        word.next = found

    return list(parts), keep


@block
def _gathered(clk: Wire, values: Wire, entry: Wire, word: Wire) -> Logic:
    parts = Parts(clk)
    found = parts.chosen(
        [parts.field(values, low, unsigned(16)) for low in range(0, 64, 16)], entry
    )

    @always(clk.posedge)
    def keep() -> None:
        if entry[15]:
            word.next = 0
        else:
            word.next = found

    return list(parts), keep


@block
def _locate(
    clk: Wire, gathers: Wire, entry: Wire, index: Wire, wide: Wire, half: Wire, address: Wire
) -> Logic:
    """Where the values' buffer has the word that a pattern names, or a weight's sum."""
    bits = len(address) - 1
    by_weight, by_pair = bits + 1, bits + 2

    @always(clk.posedge)
    def locate() -> None:
        if gathers:
            address.next = concat(half, entry[by_pair:2])
        elif wide:
            address.next = concat(half, index[by_weight:1])
        else:
            address.next = concat(half, index[by_pair:2])

    return locate


@block
def _in_turn(clk: Wire, pair: Wire, same_pair_later: Wire, tick: Wire, value: Wire) -> Logic:
    @always(clk.posedge)
    def in_turn() -> None:
        if tick[1]:
            value.next = same_pair_later[64:32]
        else:
            value.next = pair[32:]

    return in_turn


@block
def _sum_of(clk: Wire, values: Wire, wide: Wire, tick: Wire, total: Wire) -> Logic:
    @always(clk.posedge)
    def extend() -> None:
        narrow = intbv(0)[32:]
        signs = intbv(0)[32:]
        if tick[1]:
            narrow[:] = values[64:32]
        else:
            narrow[:] = values[32:]
        if narrow[31]:
            signs[:] = concat(intbv(0xFFFF)[16:], intbv(0xFFFF)[16:])
        if wide:
            total.next = values
        else:
            total.next = concat(signs, narrow)

    return extend


@block
def _begins(clk: Wire, updates: Wire, tick: Wire, begins: Wire) -> Logic:
    @always(clk.posedge)
    def begin_weight() -> None:
        begins.next = updates and not tick[0]

    return begin_weight


@block
def _arrivals(clk: Wire, reset: Wire, begins: Wire, arrives: Wire, cycles: int) -> Logic:
    """A delay with a reset, as the pipeline is longer than a start's clearing."""
    line, last = unsigned(cycles - 1), cycles - 2

    @always(clk.posedge)
    def advance() -> None:
        line.next = concat(line[last:], begins)
        arrives.next = line[last]
        if reset:
            line.next = 0

    return advance


@block
def _peak(clk: Wire, reset: Wire, valid: Wire, magnitude: Wire, reports: Wire, peak: Wire) -> Logic:
    """Magnitudes come in every other cycle at most. They order as their bits do."""
    candidate, is_larger, reported = like(magnitude), flag(), flag()

    @always(clk.posedge)
    def track() -> None:
        candidate.next = magnitude
        is_larger.next = valid and magnitude > peak
        reported.next = reports
        if is_larger:
            peak.next = candidate
        if reset or (reported and not reports):
            peak.next = 0

    return track


@block
def _pair_up(
    clk: Wire,
    reset: Wire,
    arrived: Wire,
    numbers: Bundle,
    weight: Wire,
    last_weight: Wire,
    mean: Wire,
    last_mean: Wire,
    square: Wire,
    last_square: Wire,
    valid: Wire,
    pair: Wire,
) -> Logic:
    """After every second weight, sends both weights, then both means, then both squares."""
    is_second, means, squares = flag(), flag(), flag()

    @always(clk.posedge)
    def pair_up() -> None:
        weights = arrived and is_second and not numbers.keeps
        means.next = weights
        squares.next = means and numbers.adapts
        valid.next = weights or means or squares
        if means:
            pair.next = concat(mean, last_mean)
        elif squares:
            pair.next = concat(square, last_square)
        else:
            pair.next = concat(weight, last_weight)
        if arrived:
            is_second.next = not is_second
        if reset:
            is_second.next = False

    return pair_up


@block
def _merge_words(
    clk: Wire,
    gathers: Wire,
    gathered: Wire,
    updates: Wire,
    rounded: Wire,
    reports: Wire,
    tick: Wire,
    peak: Wire,
    valid: Wire,
    word: Wire,
) -> Logic:
    @always(clk.posedge)
    def merge() -> None:
        valid.next = gathers or updates or reports
        if gathers:
            word.next = gathered
        elif not reports:
            word.next = rounded
        elif tick[0]:
            word.next = peak[32:16]
        else:
            word.next = peak[16:]

    return merge


@block
def _packer(clk: Wire, reset: Wire, valid: Wire, piece: Wire, result: Bundle) -> Logic:
    """Fills beats with pieces, the lowest first."""
    bits, bus_bits = len(piece), len(result.data)
    last, whole_bits = bus_bits // bits - 1, bus_bits + bits
    count = unsigned(last.bit_length())

    @always(clk.posedge)
    def pack() -> None:
        both = intbv(0)[whole_bits:]
        both[:] = concat(piece, result.data)
        result.valid.next = valid and count == last
        if valid:
            result.data.next = both[whole_bits:bits]
            if count == last:
                count.next = 0
            else:
                count.next = count + 1
        if reset:
            count.next = 0
            result.valid.next = False

    return pack
