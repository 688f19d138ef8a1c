{# Heads that treat each channel alone: pools, depthwise convolutions, their input gradients, batch
   norm's, and plain loads. #}
{% import "parts.cl" as parts %}
    const int first = id % {{ tiling.tiles }} * {{ tiling.size }};
    id /= {{ tiling.tiles }};
    const int item_row = id % {{ out_rows }}, block = id / {{ out_rows }};
{% if weight and by_channel %}
    // The tile is one vector. After its taps come the low and high halves of its biases.
    union { words all; short each[LANES]; } filter[{{ taps + 2 }}] = {0};
    for (int lane = 0; lane < min({{ head.spec.out.shape[0] }} - first * LANES, LANES); lane++) {
        for (int tap = 0; tap < {{ taps }}; tap++)
            filter[tap].each[lane] = {{ weight }}[(first * LANES + lane) * {{ taps }}L + tap];
{% if bias %}
        filter[{{ taps }}].each[lane] = {{ bias }}[first * LANES + lane];
        filter[{{ taps + 1 }}].each[lane] = {{ bias }}[first * LANES + lane] >> 16;
{% endif %}
    }
{% endif %}
    {{ "const words block_lanes = lanes_in_use(%s, block);" % samples if not by_channel }}
{{ parts.begin(stages) }}
    for (int item_column = 0; item_column < {{ out_columns }}; item_column++)
    for (int c = first; c < min(first + {{ tiling.size }}, {{ tiling.count }}); c++) {
        int channel = c, row = item_row, column = item_column;
        words value;
{% if head.kind == "Load" %}
        value = {{ source.at() }};
{% elif head.kind == "Slice" %}
        value = {{ source.at("channel + %d" % head.spec.start) }};
{% elif head.kind == "Concat" %}
        const words part = {{ source.at() }}, factor = all_of({{ head.arguments }}[{{ 2 + part }}]);
{{ parts.finish(head, "value", parts.products(head, "low", "part", "factor"), parts.products(head, "high", "part", "factor")) }}
        channel += {{ first_channel }};
{% else %}
{% if head.kind == "MaxPool" %}
        words best_tap = ZERO;
        value = all_of(SHRT_MIN);
{% else %}
        {{ head.sums }} low = 0, high = 0;
{% for half in ("low", "high") if bias %}
{% if by_channel %}
        {{ half }} = to_{{ head.sums }}(zip_{{ half }}(filter[{{ taps }}].all, filter[{{ taps + 1 }}].all));
{% else %}
        {{ half }} = to_{{ head.sums }}({{ bias }}[channel] & zip_{{ half }}({{ head.in_use }}, {{ head.in_use }}));
{% endif %}
{% endfor %}
{% endif %}
{% if head.kind == "BatchNormGradient" %}
        const words dy = {{ source.at() }}, x = {{ head.x.at() }};
{% for half in ("low", "high") %}
        {{ half }} += to_{{ head.sums }}(dot_pairs(0, zip_{{ half }}(dy, x),
            {{ "zip_%s(filter[0].all, filter[1].all)" % half if by_channel else "((global const int *)%s)[channel]" % weight }}));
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
