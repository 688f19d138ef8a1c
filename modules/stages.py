"""What lets one job run several specs in turn: their settings, and results that stay on chip."""

from myhdl import always, always_comb

from ftrain.isa.design import MEMORY_WORD_BITS, STAGES, Design, log2
from ftrain.isa.formats import ARGMAX, SETTINGS, BitFields
from ftrain.modules.descriptors import field_registers
from ftrain.modules.inputs import addressed, input_latency, narrowed
from ftrain.modules.memories import RAM_LATENCY, ram
from ftrain.modules.sequencer import output_room
from ftrain.modules.wires import Bundle, Logic, Parts, Wire, block, flag, join, like, unsigned


@block
def stage_settings(
    clk: Wire, reset: Wire, beat: Bundle, step: Bundle, layout: BitFields, settings: Bundle
) -> Logic:
    """Keeps a record of settings for each stage, and shows that of the last `step.switch`.

    `settings` follows a switch, or a beat for the stage in force, by two cycles.
    """
    parts = Parts(clk)
    stage_bits = log2(STAGES)
    record_bits = max(low + layout.widths[name] for name, low in layout.offsets.items())
    records = [unsigned(record_bits) for _ in range(STAGES)]
    write, stage, record = flag(), unsigned(stage_bits), unsigned(record_bits)
    parts.append(addressed(beat, SETTINGS, write, mask=STAGES))
    always_valid, first_beat = parts.constant(flag(), 1), parts.constant(unsigned(1))
    parts.append(field_registers(clk, always_valid, first_beat, record, layout, settings))

    @always(clk.posedge)
    def keep() -> None:
        if write:
            records[beat.place[stage_bits:]].next = beat.data[record_bits:]

    @always(clk.posedge)
    def switch() -> None:
        if step.switch:
            stage.next = step.held[stage_bits:]
        if reset:
            stage.next = 0

    @always_comb
    def recall() -> None:
        record.next = records[stage]

    return list(parts), keep, switch, recall


def kept_ports(design: Design) -> Bundle:
    """A beat of results for the input buffer. No load wants its slice in that cycle."""
    return Bundle(
        valid=flag(),
        place=unsigned(design.vector_address_bits + log2(design.slices)),
        data=unsigned(design.beat_words * design.bits),
    )


@block
def result_keeper(
    clk: Wire,
    reset: Wire,
    beat: Bundle,
    step: Bundle,
    keeps: Wire,
    words: Bundle,
    made: Wire,
    backlog: Bundle,
    kept: Bundle,
    design: Design,
) -> Logic:
    """While `keeps`, returns `words` to the input buffer, from the last switch's vector on.

    A load cannot be refused, so a beat waits in a queue while one is on its way to the same slice.
    `made` pulses for each beat of any result. `backlog` counts those that are `claimed` and have
    not arrived: it has `room` for another result, and is `settled` when there are none.
    """
    parts = Parts(clk)
    queue_bits, slices, room_limit = log2(design.output_beats), design.slices, output_room(design)
    write_at, read_at, stock = unsigned(queue_bits), unsigned(queue_bits), unsigned(queue_bits + 1)
    owed, place = like(stock), like(kept.place)
    push, pop, arrived, loading = flag(), flag(), flag(), flag()
    assert len(words.data) == design.beat_words * MEMORY_WORD_BITS
    data = join(narrowed(parts, words.data, design.bits))
    parts.append(ram(clk, push, write_at, data, read_at, kept.data))
    notice = input_latency(design) + 1 - RAM_LATENCY
    busy = parts.delayed(loading, notice)
    busy_slice = parts.delayed(parts.field(beat.place, 0, unsigned(log2(slices))), notice)
    popped, popped_place = (parts.delayed(wire, RAM_LATENCY - 1) for wire in (pop, place))

    @always_comb
    def decide() -> None:
        loading.next = beat.valid and beat.target <= ARGMAX
        push.next = words.valid and keeps
        pop.next = stock != 0 and not (busy and ((busy_slice ^ place) & (slices - 1)) == 0)

    @always(clk.posedge)
    def move() -> None:
        kept.valid.next = popped
        kept.place.next = popped_place
        stock.next = stock + int(push) - int(pop)
        if push:
            write_at.next = write_at + 1
        if pop:
            read_at.next = read_at + 1
            place.next = place + 1
        if step.switch:
            place.next = step.vector * slices
        if reset:
            stock.next = 0
            write_at.next = 0
            read_at.next = 0

    @always(clk.posedge)
    def account() -> None:
        arrived.next = pop or (made and not keeps)
        owed.next = owed + backlog.claimed - int(arrived)
        if reset:
            owed.next = 0

    @always_comb
    def show() -> None:
        backlog.room.next = owed < room_limit
        backlog.settled.next = owed == 0

    return list(parts), decide, move, account, show
