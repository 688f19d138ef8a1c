{# Pieces that the kernels share. A kernel is a head, which computes `value` at a channel, row and
   column, and a tail of pointwise specs that are fused to it. #}

{# The start and the end of a kernel that runs `stages`. #}
{% macro begin(stages) %}
{% for stage in stages %}
{% for slot in stage.slots %}
    const int {{ slot }}{{ stage.index }} = {{ stage.arguments }}[{{ loop.index0 }}];
{% endfor %}
{% if stage.spec.observed %}
    {{ stage.sums }} seen{{ stage.index }} = 0, saturated{{ stage.index }} = 0;
{% endif %}
{% endfor %}
{% endmacro %}

{% macro end(stages) %}
{% for stage in stages if stage.spec.observed %}
    report_to({{ stage.report }}, any_bits(to_longs(seen{{ stage.index }})),
              -total(to_longs(saturated{{ stage.index }})));
{% endfor %}
{% endmacro %}

{# Observe, round and saturate the exact sums `low` and `high` into `target`. #}
{% macro finish(stage, target, low, high, pack="pack") %}
    {
        {{ stage.sums }} halves[2] = { {{ low }}, {{ high }} };
        #pragma unroll
        for (int h = 0; h < 2; h++) {
{% if stage.spec.observed %}
            seen{{ stage.index }} |= halves[h] ^ halves[h] >> {{ 63 if stage.wide else 31 }};
{% endif %}
            halves[h] = round_{{ stage.sums }}(halves[h], shift{{ stage.index }});
{% if stage.counts %}
            saturated{{ stage.index }} += halves[h] > LIMIT | halves[h] < -LIMIT;
{% endif %}
{% if stage.wide %}
            halves[h] = clamp(halves[h], (longs)-LIMIT, (longs)LIMIT);
{% endif %}
        }
        {{ target }} = saturate({{ pack }}(to_ints(halves[0]), to_ints(halves[1])), LIMIT);
    }
{% endmacro %}

{# Exact products of the words `a` and `b`, as `finish` takes them. #}
{% macro products(stage, half, a, b) -%}
    to_{{ stage.sums }}(dot_pairs(0, zip_{{ half }}({{ a }}, ZERO), zip_{{ half }}({{ b }}, ZERO)))
{%- endmacro %}

{# The source rows or columns that reach `position`, and the tap by which each does. #}
{% macro taps(axis, name, position) %}
{% if axis.transposed %}
    const int {{ name }}_origin = {{ position }} + {{ axis.padding }};
    for (int {{ name }} = max({{ name }}_origin + {{ axis.stride - axis.kernel }}, 0) / {{ axis.stride }};
         {{ name }} <= min({{ name }}_origin / {{ axis.stride }}, {{ axis.size - 1 }}); {{ name }}++) {
        const int {{ name }}_tap = {{ name }}_origin - {{ name }} * {{ axis.stride }};
{% else %}
    const int {{ name }}_origin = {{ position }} * {{ axis.stride }} - {{ axis.padding }};
    #pragma nounroll
    for (int {{ name }}_tap = {{ "max(-%s_origin, 0)" % name if axis.clips else 0 }};
         {{ name }}_tap < {{ "min(%d - %s_origin, %d)" % (axis.size, name, axis.kernel) if axis.clips else axis.kernel }};
         {{ name }}_tap++) {
        const int {{ name }} = {{ name }}_origin + {{ name }}_tap;
{% endif %}
{{ caller() }}
    }
{% endmacro %}

{% macro store(stage) %}
    const words value{{ stage.index }} = value;
{% if stage.out %}
    {{ stage.out.at() }} = value;
{% endif %}
{% endmacro %}

{# Store the head's `value`, then take it through each stage of the tail. #}
{% macro tail(head, stages) %}
{{ store(head) if head }}
{% for stage in stages %}
{% if stage.reshape %}
    const int feature{{ stage.index }} = {{ stage.reshape.feature }};
    channel = feature{{ stage.index }} / {{ stage.reshape.rows * stage.reshape.columns }};
    row = feature{{ stage.index }} / {{ stage.reshape.columns }} % {{ stage.reshape.rows }};
    column = feature{{ stage.index }} % {{ stage.reshape.columns }};
{% endif %}
    {
{{ compute(stage) }}
    }
{{ store(stage) if stage.kind != "MaxPoolGradient" }}
{% endfor %}
{% endmacro %}

{# Half a vector of the 32-bit entries that `array` has for each channel. #}
{% macro of_channel(stage, array, half) -%}
{% if stage.by_channel -%}
    load_{{ half }}((global const short *){{ array }} + 2 * LANES * channel)
{%- else -%}
    (ints)(((global const int *){{ array }})[channel])
{%- endif %}
{%- endmacro %}

{# A pointwise stage's `value`, at the kernel's place. #}
{% macro compute(stage) %}
{% if stage.kind == "Relu" %}
    value = larger({{ stage.x.at() }}, ZERO);
{% elif stage.kind == "ReluGradient" %}
    value = {{ stage.dy.at() }} & {{ stage.y.at() }} > ZERO;
{% elif stage.kind == "Lookup" %}
    value = look_up({{ stage.table }}, {{ stage.x.at() }}, index_shift{{ stage.index }}) & {{ stage.in_use }};
{% elif stage.kind == "LookupGradient" %}
    const words dy = {{ stage.dy.at() }};
    const words slope = look_up({{ stage.table }}, {{ stage.x.at() }}, index_shift{{ stage.index }});
{{ finish(stage, "value", products(stage, "low", "dy", "slope"), products(stage, "high", "dy", "slope")) }}
{% elif stage.kind == "Product" %}
    const words x = {{ stage.x.at() }}, factor = {{ stage.factor.at() }};
{{ finish(stage, "value", products(stage, "low", "x", "factor"), products(stage, "high", "x", "factor")) }}
{% elif stage.kind == "Add" %}
    const words a = {{ stage.parts[0].at() }}, b = {{ stage.parts[1].at() }};
    const ints factors = zip_low(all_of(first{{ stage.index }}), all_of(second{{ stage.index }}));
{{ finish(stage, "value", "to_%s(dot_pairs(0, zip_low(a, b), factors))" % stage.sums,
          "to_%s(dot_pairs(0, zip_high(a, b), factors))" % stage.sums) }}
{% elif stage.kind in ("Scale", "BatchNormGradient") %}
{% if stage.kind == "Scale" %}
    const words x = {{ (stage.x if stage.x is defined else stage.dy).at() }};
    const words scale = {{ ("load_words(%s + LANES * channel)" if stage.by_channel else "all_of(%s[channel])") % stage.weight }};
{% else %}
    const words dy = {{ stage.dy.at() }}, x = {{ stage.x.at() }};
{% endif %}
{% for half in ("low", "high") %}
{% if stage.kind == "Scale" %}
    {{ stage.sums }} {{ half }} = to_{{ stage.sums }}(dot_pairs(0, zip_{{ half }}(x, ZERO), zip_{{ half }}(scale, scale)));
{% else %}
    {{ stage.sums }} {{ half }} = to_{{ stage.sums }}(dot_pairs(0, zip_{{ half }}(dy, x), {{ of_channel(stage, stage.weight, half) }}));
{% endif %}
{% if stage.bias %}
    {{ half }} += to_{{ stage.sums }}({{ of_channel(stage, stage.bias, half) }} & zip_{{ half }}({{ stage.in_use }}, {{ stage.in_use }}));
{% endif %}
{% endfor %}
{{ finish(stage, "value", "low", "high") }}
{% elif stage.kind == "Slice" %}
    value = {{ stage.x.at("channel + %d" % stage.spec.start) }};
{% elif stage.kind == "Resample" %}
{{ resample(stage) }}
{% else %}
{% set rows, columns = stage.spec.window.kernel %}
    const words dy = {{ stage.dy.at() }}, best_tap = {{ stage.argmax.at() }};
    for (int y = 0; y < {{ rows }}; y++)
        for (int x = 0; x < {{ columns }}; x++)
            {{ stage.out.at(row="row * %d + y" % rows, column="column * %d + x" % columns) }} =
                dy & (best_tap == all_of(y * {{ columns }} + x));
{% endif %}
{% endmacro %}

{# In every form, a position is found as if it were a column of the first row. #}
{% macro resample(stage) %}
{% set terms, of_channels = stage.spec.terms, stage.spec.map.axis == "channels" %}
{% set source = stage.x.at("index", 0, "position") if of_channels else stage.x.at("channel", 0, "index") %}
    const int position = row * {{ stage.spec.out.shape[2] }} + column;
    const long first_term = {{ "channel" if of_channels else "position" }} * {{ terms }}L;
{% if stage.spec.observed %}
    {{ stage.sums }} low = 0, high = 0;
    for (long term = first_term; term < first_term + {{ terms }}; term++) {
        const int index = {{ stage.indices }}[term];
        if (index < 0) continue;
        const words x = {{ source }}, factor = all_of({{ stage.weights + "[term]" if stage.weights else 1 }});
        low += {{ products(stage, "low", "x", "factor") }};
        high += {{ products(stage, "high", "x", "factor") }};
    }
{{ finish(stage, "value", "low", "high") }}
{% else %}
    const int index = {{ stage.indices }}[first_term];
    value = ZERO;
    if (index >= 0) value = {{ source }};
{% endif %}
{% endmacro %}

{# Keep `candidate` in `best`, and its tap in `best_tap`, where it beats those before it. #}
{% macro compete(best, best_tap, candidate, tap) %}
    {{ best_tap }} = {{ candidate }} > {{ best }} ? all_of({{ tap }}) : {{ best_tap }};
    {{ best }} = larger({{ best }}, {{ candidate }});
{% endmacro %}

{# Move `count` pairs of 32-bit `sums` into `wide`, before they can overflow. #}
{% macro widen(count) %}
    #pragma unroll
    for (int t = 0; t < {{ 2 * count }}; t++) {
        wide[t / 2][t % 2] += to_longs(sums[t / 2][t % 2]) * (1 << 8 * part);
        sums[t / 2][t % 2] = 0;
    }
    pending = 0;
{% endmacro %}

{# Loop over the first `pairs` pairs of depths, in runs that 32-bit sums can hold. #}
{% macro each_pair(pairs, all_pairs, run, span, wide, count) %}
    for (int start = 0; start < {{ all_pairs }}; start += {{ run }}) {
{% if wide %}
        if (pending + {{ run }} > {{ span.steps }}) {
{{ widen(count) }}
        }
        pending += {{ run }};
{% endif %}
        #pragma nounroll
        for (long pair = start; pair < min(start + {{ run }}, {{ pairs }}); pair++) {
{{ caller() }}
        }
    }
{% endmacro %}

{% macro unrolled(name, count) %}
    #pragma unroll
    for (int {{ name }} = 0; {{ name }} < {{ count }}; {{ name }}++)
{%- endmacro %}

{# Transpose `square`, by way of `shuffled`. Each round rotates the bits of an index by one place. #}
{% macro transpose(interleave, side) %}
{{ unrolled("round", side.bit_length() - 1) }} {
{{ unrolled("n", side) }} shuffled[n] = {{ interleave }}(square[n / 2], square[n / 2 + {{ side // 2 }}], n % 2);
{{ unrolled("n", side) }} square[n] = shuffled[n];
    }
{% endmacro %}
