{# One part of a concatenation, times its factor, into its place. #}
    const int first = id % {{ tiling.tiles }} * {{ tiling.size }};
    id /= {{ tiling.tiles }};
    const int row = id % {{ rows }}, block = id / {{ rows }};
    const int shift = {{ arguments }}[0], factor = {{ factor }}[0];
    for (int column = 0; column < {{ columns }}; column++)
    for (int channel = first; channel < min(first + {{ tiling.size }}, {{ tiling.count }}); channel++) {
        words value = {{ source.at() }};
        if (factor != 1 << shift)
            value = pack(round_ints(dot_pairs(0, zip_low(value, ZERO), factor), shift),
                         round_ints(dot_pairs(0, zip_high(value, ZERO), factor), shift));
        {{ target.at() }} = value;
    }
