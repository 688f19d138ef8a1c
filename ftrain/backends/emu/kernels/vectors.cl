// The vector types, and the few instructions that have an x86 form and a portable twin.
//
// `words` holds one value of {{ isa.lanes }} samples or channels. `ints` holds half as many lanes: sums, or
// pairs of words. Only `zip_low`, `zip_high` and `pack` know which lanes go into which half.
#define LANES {{ isa.lanes }}
#define HALF {{ isa.lanes // 2 }}
#define LIMIT {{ words.limit }}
typedef int{{ isa.lanes // 2 }} ints;
typedef long{{ isa.lanes // 2 }} longs;
#define to_ints convert_int{{ isa.lanes // 2 }}
#define to_longs convert_long{{ isa.lanes // 2 }}
#define load_half vload{{ isa.lanes // 2 }}
#define store_half vstore{{ isa.lanes // 2 }}

{% if isa.x86 %}
{% set width = isa.lanes * 16 %}
#define INLINE static inline __attribute__((always_inline))
typedef short words __attribute__((ext_vector_type(LANES)));
typedef short raw_words __attribute__((vector_size(2 * LANES)));
typedef int raw_ints __attribute__((vector_size(2 * LANES)));
#define as_pairs(v) __builtin_astype(v, ints)
#define as_words(v) __builtin_astype(v, words)
typedef words unaligned_words __attribute__((aligned(2)));
INLINE words load_words(global const short *first) { return *(global const unaligned_words *)first; }
#define shuffle_words __builtin_shufflevector

{% for name, start in (("low", 0), ("high", 4)) %}
INLINE ints zip_{{ name }}(words a, words b) {
    return as_pairs(__builtin_shufflevector(a, b
        {%- for lane in range(isa.lanes) if start <= lane % 8 < start + 4 %}, {{ lane }}, {{ lane + isa.lanes }}{% endfor %}));
}
{% endfor %}

INLINE words pack(ints low, ints high) {
    return as_words(__builtin_ia32_packssdw{{ width }}(
        __builtin_astype(low, raw_ints), __builtin_astype(high, raw_ints)));
}

// Add both products of each pair of words to `sums`.
INLINE ints dot_pairs(ints sums, ints a, ints b) {
{% if isa.vnni %}
    // The runtime compiles for a CPU without VNNI, so there is no builtin to call.
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
{% else %}
    return sums + as_pairs(__builtin_ia32_pmaddwd{{ width }}(
        __builtin_astype(a, raw_words), __builtin_astype(b, raw_words)));
{% endif %}
}
{% else %}
#define INLINE static inline
typedef short{{ isa.lanes }} words;
#define as_pairs as_int{{ isa.lanes // 2 }}
#define as_words as_short{{ isa.lanes }}
INLINE words load_words(global const short *first) { return vload{{ isa.lanes }}(0, first); }
#define shuffle_words(a, b, l0, l1, l2, l3, l4, l5, l6, l7) \
    shuffle2(a, b, (ushort8)(l0, l1, l2, l3, l4, l5, l6, l7))

INLINE ints zip_low(words a, words b) {
    words pairs;
    pairs.even = a.even;
    pairs.odd = b.even;
    return as_pairs(pairs);
}

INLINE ints zip_high(words a, words b) { return zip_low(a.s10325476, b.s10325476); }

INLINE words pack(ints low, ints high) {
    words packed;
    packed.even = convert_short{{ isa.lanes // 2 }}_sat(low);
    packed.odd = convert_short{{ isa.lanes // 2 }}_sat(high);
    return packed;
}

INLINE ints dot_pairs(ints sums, ints a, ints b) {
    words x = as_words(a), y = as_words(b);
    return sums + to_ints(x.even) * to_ints(y.even) + to_ints(x.odd) * to_ints(y.odd);
}
{% endif %}

// One half of a vector's worth of 32-bit numbers, in the lanes that `zip_low` or `zip_high` fills.
{% for half in ("low", "high") %}
INLINE ints load_{{ half }}(global const short *first) {
    const words a = load_words(first), b = load_words(first + LANES);
    words lower, upper;
    lower.lo = a.even, lower.hi = b.even, upper.lo = a.odd, upper.hi = b.odd;
    return zip_{{ half }}(lower, upper);
}
{% endfor %}

// From here to `pack_in_order`, the lanes keep their order, which costs more.
{% for type in ("words", "ints") %}
INLINE {{ type }} interleave_{{ type }}({{ type }} a, {{ type }} b, int upper) {
    {{ type }} both;
    both.even = upper ? a.hi : a.lo;
    both.odd = upper ? b.hi : b.lo;
    return both;
}
{% endfor %}

INLINE ints interleave(words a, words b, int upper) { return as_pairs(interleave_words(a, b, upper)); }
INLINE ints zip_first(words a, words b) { return interleave(a, b, 0); }

INLINE words pack_in_order(ints low, ints high) {
    words packed;
    packed.lo = convert_short{{ isa.lanes // 2 }}(clamp(low, (ints)-LIMIT, (ints)LIMIT));
    packed.hi = convert_short{{ isa.lanes // 2 }}(clamp(high, (ints)-LIMIT, (ints)LIMIT));
    return packed;
}

#define ZERO ((words)((short)0))
INLINE words all_of(int value) { return (words)((short)value); }
INLINE words larger(words a, words b) { return a > b ? a : b; }
INLINE words smaller(words a, words b) { return a < b ? a : b; }
INLINE words saturate(words v, int limit) {
    return larger(smaller(v, all_of(limit)), all_of(-limit));
}

// All ones in the lanes that hold one of `count` samples or channels. Every other lane is zero.
INLINE words lanes_in_use(int count, int vector) {
    const words lanes = (words)({% for lane in range(isa.lanes) %}(short){{ lane }}{{ ", " if not loop.last }}{% endfor %});
    return lanes < all_of(min(count - vector * LANES, LANES));
}

// A long word goes in as two bytes, so that many of its products fit a 32-bit sum.
INLINE words byte_of(words v, int part) { return part ? v >> all_of(8) : v & all_of(255); }

{% for name, type, operator in (("total", "long", "+"), ("any_bits", "long", "|")) %}
INLINE long {{ name }}(longs v{{ isa.lanes // 2 }}) {
{% for size in (8, 4, 2) if size < isa.lanes // 2 %}
    long{{ size }} v{{ size }} = v{{ 2 * size }}.lo {{ operator }} v{{ 2 * size }}.hi;
{% endfor %}
    return v2.lo {{ operator }} v2.hi;
}
{% endfor %}

// The rounding rule, for sums of either width, and for one sum alone.
{% for type, scalar in (("ints", "int"), ("longs", "long"), ("long", "long")) %}
INLINE {{ type }} round_{{ type }}({{ type }} sums, int shift) {
    const {{ scalar }} odd = shift > 0, below_half = ((({{ scalar }})1 << shift) >> 1) - odd;
    return (sums + below_half + ((sums >> shift) & odd)) >> shift;
}
{% endfor %}

INLINE words look_up(global const short *table, words x, int index_shift) {
    const int middle = {{ 2 ** (words.index_bits - 1) }};
{% if words.bits > words.index_bits %}
    x = saturate(-(-x >> all_of(index_shift)), middle - 1);
{% endif %}
{% if isa.lanes == 32 %}
    // Each gather reads 32 bits; memory has slack after every table.
    const ints pairs = as_pairs(x);
    const raw_ints none = __builtin_astype((ints)0, raw_ints);
    ints even = as_pairs(__builtin_ia32_gathersiv16si(none, (const void *)(ulong)(table + middle),
        __builtin_astype(pairs << 16 >> 16, raw_ints), 0xffff, 2));
    ints odd = as_pairs(__builtin_ia32_gathersiv16si(none, (const void *)(ulong)(table + middle),
        __builtin_astype(pairs >> 16, raw_ints), 0xffff, 2));
    return as_words(even & 0xffff | odd << 16);
{% else %}
    union { words all; short each[LANES]; } lanes = {x};
    for (int lane = 0; lane < LANES; lane++) lanes.each[lane] = table[middle + lanes.each[lane]];
    return lanes.all;
{% endif %}
}

// `report` is a spec's magnitude, then its count of saturations.
INLINE void report_to(volatile global int *report, long bits_seen, int saturations) {
    const int magnitude = 64 - clz(bits_seen);
    {{ "if (magnitude > report[0])" if isa.x86 }} atomic_max(report, magnitude);
    if (saturations) atomic_add(report + 1, saturations);
}
