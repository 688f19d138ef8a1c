{# From one form of a tensor to another, a square of words at a time. The source's lanes run
   along one of sample, channel and position, and the target's along another. #}
{% import "parts.cl" as parts %}
{% set count = {"sample": samples, "channel": channels, "position": positions} %}
{% for axis, tiling in tilings.items() %}
    const int first_{{ axis }} = id % {{ tiling.tiles }} * {{ tiling.size }};
    id /= {{ tiling.tiles }};
{% endfor %}
    if (first_sample >= {{ samples }}) return;
    for (int {{ other }} = first_{{ other }}; {{ other }} < min(first_{{ other }} + {{ tilings[other].size }}, {{ count[other] }}); {{ other }}++)
    for (int place = first_{{ stored }}; place < min(first_{{ stored }} + {{ tilings[stored].size }}, {{ count[stored] }}); place += LANES)
    for (int start = first_{{ loaded }}; start < min(first_{{ loaded }} + {{ tilings[loaded].size }}, {{ count[loaded] }}); start += LANES) {
        words square[LANES], shuffled[LANES];
{{ parts.unrolled("n", "LANES") }} {
            const int {{ loaded }} = start, {{ stored }} = place + n;
            square[n] = {{ stored }} < {{ count[stored] }} ? load_words({{ source.word() }}) : ZERO;
        }
{{ parts.transpose("interleave_words", lanes) }}
        #pragma nounroll
        for (int n = 0; n < min({{ count[loaded] }} - start, LANES); n++) {
            const int {{ loaded }} = start + n, {{ stored }} = place;
            *(global words *)({{ target.word() }}) = square[n];
        }
    }
