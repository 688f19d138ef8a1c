{# Heads that slide a window over each channel alone: pools, depthwise convolutions and their input
   gradients. Or no head, where every stage is pointwise. #}
{% import "parts.cl" as parts %}
{# The source's row or column under a tap, where each output has every tap. #}
{% macro under(axis, place, tap) -%}
    {{ place }} * {{ axis.stride }} + {{ axis.padding - tap if axis.transposed else tap - axis.padding }}
{%- endmacro %}
{% macro reached(tap) -%}
{% set y, x = under(rows, "row", tap // columns.kernel), under(columns, "column", tap % columns.kernel) %}
    (uint)({{ y }}) < {{ rows.size }} && (uint)({{ x }}) < {{ columns.size }} ? {{ source.at(row=y, column=x) }} : ZERO
{%- endmacro %}
    const int first = id % {{ tiling.tiles }} * {{ tiling.size }};
    id /= {{ tiling.tiles }};
    const int item_row = id % {{ out_rows }}, block = id / {{ out_rows }};
{% if weight and by_channel %}
    // The tile is one vector. After its taps come the low and high halves of its biases.
    union { words all; short each[LANES]; } filter[{{ taps + 2 }}] = {0};
    for (int lane = 0; lane < min({{ head.spec.out.shape[0] }} - first * LANES, LANES); lane++) {
        for (int tap = 0; tap < {{ taps }}; tap++)
            filter[tap].each[lane] = {{ weight }}[(first * LANES + lane) * {{ taps }}L + tap];
{% if head.bias %}
        filter[{{ taps }}].each[lane] = {{ head.bias }}[first * LANES + lane];
        filter[{{ taps + 1 }}].each[lane] = {{ head.bias }}[first * LANES + lane] >> 16;
{% endif %}
    }
{% endif %}
    {{ "const words block_lanes = lanes_in_use(%s, block);" % samples if not by_channel }}
{{ parts.begin(stages) }}
    for (int item_column = 0; item_column < {{ out_columns }}; item_column++)
    for (int c = first; c < min(first + {{ tiling.size }}, {{ tiling.count }}); c++) {
        int channel = c, row = item_row, column = item_column;
        words value;
{% if head %}
{% if head.kind == "MaxPool" %}
        words best_tap = ZERO;
        value = all_of(SHRT_MIN);
{% else %}
        {{ head.sums }} low = 0, high = 0;
{% for half in ("low", "high") if head.bias %}
{% if by_channel %}
        {{ half }} = to_{{ head.sums }}(zip_{{ half }}(filter[{{ taps }}].all, filter[{{ taps + 1 }}].all));
{% else %}
        {{ half }} = to_{{ head.sums }}({{ head.bias }}[channel] & zip_{{ half }}({{ head.in_use }}, {{ head.in_use }}));
{% endif %}
{% endfor %}
{% endif %}
{% if weight and not by_channel and taps <= 25 and rows.phases * columns.phases == 1 %}
{% for first_tap in range(0, taps, 2) %}
        {
            const words a = {{ reached(first_tap) }}, b = {{ reached(first_tap + 1) if first_tap + 1 < taps else "ZERO" }};
            const ints weights = as_int(vload2(0, {{ weight }} + channel * {{ taps }}L + {{ first_tap }}));
            low += to_{{ head.sums }}(dot_pairs(0, zip_low(a, b), weights));
            high += to_{{ head.sums }}(dot_pairs(0, zip_high(a, b), weights));
        }
{% endfor %}
{% else %}
{% call parts.taps(rows, "y", "row") %}
{% call parts.taps(columns, "x", "column") %}
        const words covered = {{ source.at(row="y", column="x") }};
        const int tap = y_tap * {{ columns.kernel }} + x_tap;
{% if head.kind == "MaxPool" %}
{{ parts.compete("value", "best_tap", "covered", "tap") }}
{% else %}
{% if head.kind == "MaxPoolGradient" %}
        const words factor = ({{ head.argmax.at(row="y", column="x") }} == all_of(tap)) & all_of(1);
{% elif weight and by_channel %}
        const words factor = filter[tap].all;
{% elif weight %}
        const words factor = all_of({{ weight }}[channel * {{ taps }}L + tap]);
{% elif head.kind == "AvgPool" %}
        const words factor = all_of({{ head.reciprocals }}[row * {{ out_columns }} + column]);
{% else %}
        const words factor = all_of({{ head.reciprocals }}[y * {{ columns.size }} + x]);
{% endif %}
        low += {{ parts.products(head, "low", "covered", "factor") }};
        high += {{ parts.products(head, "high", "covered", "factor") }};
{% endif %}
{% endcall %}
{% endcall %}
{% endif %}
{% if head.kind != "MaxPool" %}
{{ parts.finish(head, "value", "low", "high") }}
{% elif head.argmax %}
        {{ head.argmax.at() }} = best_tap;
{% endif %}
{% endif %}
{{ parts.tail(head, tail) }}
    }
{{ parts.end(stages) }}
