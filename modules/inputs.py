"""The input controller's last stage: from beats to the buffers, through the table if asked."""

from collections.abc import Sequence

from myhdl import always, always_comb, intbv

from ftrain.isa import formats
from ftrain.isa.design import BANKS, MEMORY_WORD_BITS, Design, Unit, log2
from ftrain.isa.formats import ARGMAX, FENCE, LOOKUP, NONZERO, POSITIVE, TABLE, WEIGHTS
from ftrain.modules.descriptors import field_wires
from ftrain.modules.memories import RAM_LATENCY, ram
from ftrain.modules.rounding import ROUNDING_LATENCY, rounder, scale_decoder, scale_ports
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
    split,
    unsigned,
)

TABLE_LATENCY = RAM_LATENCY + 1
INDEX_LATENCY = 4
ALIGNING_LATENCY = 1 + len(formats.ALIGNMENTS) * ROUNDING_LATENCY


def input_latency(design: Design) -> int:
    """Cycles that aligning and the table add to every load."""
    return ALIGNING_LATENCY * design.has(Unit.FUSION) + _lookup_latency(design)


def _lookup_latency(design: Design) -> int:
    if not design.has(Unit.TABLES):
        return 0
    return TABLE_LATENCY + (INDEX_LATENCY if design.bits > design.words.index_bits else 0)


def narrowed(parts: Parts, data: Wire, bits: int) -> list[Wire]:
    """The low bits of each word in a beat."""
    return [parts.field(data, low, unsigned(bits)) for low in range(0, len(data), MEMORY_WORD_BITS)]


@block
def addressed(beat: Bundle, target: int, write: Wire, mask: int = 0, part: int = 0) -> Logic:
    """Whether the beat is for `target`, and the low bits of its place are `part`."""

    @always_comb
    def decode() -> None:
        write.next = beat.valid and beat.target == target and (beat.place & mask) == part

    return decode


@block
def table(clk: Wire, write: Wire, row: Wire, data: Wire, index: Wire, entry: Wire) -> Logic:
    """Written a row of entries at a time; `entry` follows `index` by three cycles."""
    parts = Parts(clk)
    within_bits = len(index) - len(row)
    found = unsigned(len(data))
    read_row = parts.field(index, within_bits, unsigned(len(row)))
    within = parts.delayed(parts.field(index, 0, unsigned(within_bits)), RAM_LATENCY)
    parts.append(ram(clk, write, row, data, read_row, found))
    picked = parts.chosen(split(found, len(entry)), within)

    @always(clk.posedge)
    def keep() -> None:
        entry.next = picked

    return list(parts), keep


def fill_ports(design: Design) -> Bundle:
    """A beat of words for the input buffer, or of winners in their two lowest bits."""
    return Bundle(
        vectors=flag(),
        winners=flag(),
        place=unsigned(design.vector_address_bits + log2(design.slices)),
        data=unsigned(design.beat_words * design.bits),
    )


@block
def input_stage(
    clk: Wire, beat: Bundle, index_shift: Wire, fill: Bundle, loaded: Wire, design: Design
) -> Logic:
    """`loaded` pulses when the last beat of a load, to any buffer, has passed."""
    parts = Parts(clk)
    bits, index_bits, latency = design.bits, design.words.index_bits, _lookup_latency(design)
    words = narrowed(parts, beat.data, bits)
    if design.has(Unit.FUSION):
        raw, words = words, [unsigned(bits) for _ in words]
        index_shift = like(index_shift)
        parts.append(_aligner(clk, beat, raw, words, index_shift, design))
        marks = Bundle(**{name: wire for name, wire in vars(beat).items() if name != "data"})
        beat = parts.delayed_bundle(marks, ALIGNING_LATENCY)
    entries = words
    if design.has(Unit.TABLES):
        write, data = flag(), join(words)
        row = parts.field(beat.place, 0, unsigned(log2(design.table_beats)))
        parts.append(addressed(beat, TABLE, write))
        indices = words
        if bits > index_bits:
            if design.has(Unit.FUSION):  # the next table may follow this one's last words
                write, row, data = (parts.delayed(w, INDEX_LATENCY) for w in (write, row, data))
            indices = [unsigned(index_bits) for _ in words]
            parts.extend(
                _index(clk, w, index_shift, i) for w, i in zip(words, indices, strict=True)
            )
        entries = [unsigned(bits) for _ in words]
        parts.extend(
            table(clk, write, row, data, *pair) for pair in zip(indices, entries, strict=True)
        )
    valid, target, last = (parts.delayed(w, latency) for w in (beat.valid, beat.target, beat.last))
    place = parts.delayed(parts.field(beat.place, 0, unsigned(len(fill.place))), latency)
    results = [unsigned(bits) for _ in words]
    for word, entry, result in zip(words, entries, results, strict=True):
        parts.append(_transform(clk, target, parts.delayed(word, latency), entry, result))
    parts.field(join(results), 0, fill.data)

    @always(clk.posedge)
    def announce() -> None:
        fill.vectors.next = valid and target <= LOOKUP
        fill.winners.next = valid and target == ARGMAX
        fill.place.next = place
        loaded.next = valid and last and target < FENCE

    return list(parts), announce


@block
def _aligner(
    clk: Wire,
    beat: Bundle,
    words: Sequence[Wire],
    aligned: Sequence[Wire],
    index_shift: Wire,
    design: Design,
) -> Logic:
    """Rounds `words` by each shift of the last load settings, as a `Concat` rounds its parts.

    `aligned` and the table's `index_shift` come `ALIGNING_LATENCY` cycles after the beat.
    """
    parts = Parts(clk)
    bits, layouts = design.bits, formats.formats(design)
    settings, for_job, for_loads = field_wires(layouts.load_settings), flag(), flag()
    places = 2 * formats.LOAD_SETTINGS - 1
    parts.append(addressed(beat, formats.SETTINGS, for_job, places, 0))
    parts.append(addressed(beat, formats.SETTINGS, for_loads, places, formats.LOAD_SETTINGS))
    for name, low in layouts.load_settings.offsets.items():
        field = getattr(settings, name)
        own = parts.field(beat.data, low, like(field))
        usual = (
            parts.field(beat.data, layouts.settings.offsets[name], like(field))
            if name in layouts.settings.offsets
            else parts.constant(like(field))
        )
        parts.append(_setting(clk, for_loads, own, for_job, usual, field))
    values = [parts.delayed(word) for word in words]
    for turn, name in enumerate(formats.ALIGNMENTS):
        shift = parts.delayed(getattr(settings, name), turn * ROUNDING_LATENCY)
        scale, rounded = scale_ports(bits), [signed(bits) for _ in values]
        parts.append(scale_decoder(clk, shift, scale, bits))
        parts.extend(
            rounder(clk, value, scale, word, flag(), unsigned(bits))
            for value, word in zip(values, rounded, strict=True)
        )
        values = rounded
    late_shift = parts.delayed(settings.index_shift, ALIGNING_LATENCY)
    for source, out in zip((*values, late_shift), (*aligned, index_shift), strict=True):
        parts.field(source, 0, out)
    return list(parts)


@block
def _setting(clk: Wire, take: Wire, own: Wire, restore: Wire, usual: Wire, field: Wire) -> Logic:
    @always(clk.posedge)
    def keep() -> None:
        if take:
            field.next = own
        elif restore:
            field.next = usual

    return keep


@block
def _index(clk: Wire, word: Wire, shift: Wire, index: Wire) -> Logic:
    """A wide word's place in a table: `word / 2**shift`, rounded up and saturated.

    It comes `INDEX_LATENCY` cycles after the word.
    """
    bits, wide = len(index), len(word) + 2
    limit, reach = (1 << bits - 1) - 1, 1 << wide - 1
    negated, floored, raised = signed(wide), signed(wide), signed(wide)

    @always(clk.posedge)
    def round_up() -> None:
        value = intbv(0, min=-reach, max=reach)
        value[:] = word.signed()
        negated.next = -value
        floored.next = negated >> shift
        raised.next = -floored
        if raised > limit:
            index.next = limit
        elif raised < -limit:
            index.next = limit + 2
        else:
            index.next = raised[bits:]

    return round_up


@block
def _transform(clk: Wire, target: Wire, word: Wire, entry: Wire, result: Wire) -> Logic:
    sign = len(word) - 1

    @always(clk.posedge)
    def transform() -> None:
        if target == LOOKUP:
            result.next = entry
        elif target == POSITIVE or target == NONZERO:
            if word == 0 or (word[sign] and target == POSITIVE):
                result.next = 0
            else:
                result.next = 1
        else:
            result.next = word

    return transform


@block
def weight_buffer(clk: Wire, beat: Bundle, address: Wire, weights: Wire, design: Design) -> Logic:
    """The row that holds the weights at `address`, two cycles later."""
    parts = Parts(clk)
    row_bits, beats = log2(design.weight_rows), design.row_beats
    data = parts.delayed(join(narrowed(parts, beat.data, design.bits)))
    write_row = parts.delayed(parts.field(beat.place, log2(beats), unsigned(row_bits)))
    read_row = parts.field(address, log2(BANKS), unsigned(row_bits))
    pieces = [unsigned(len(data)) for _ in range(beats)]
    for part, piece in enumerate(pieces):
        write = flag()
        parts.append(addressed(beat, WEIGHTS, write, beats - 1, part))
        parts.append(ram(clk, parts.delayed(write), write_row, data, read_row, piece))
    parts.field(join(pieces), 0, weights)
    return list(parts)
