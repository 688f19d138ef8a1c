{# With samples in the lanes. A work-item makes one row of a tile of output channels, or of a few
   tiles if rows are short: it pairs up two depths of the source, and broadcasts weights. #}
{% extends "sums.cl" %}

{% block place %}
    const int first_tile = id % {{ owned.tiles }} * {{ owned.size }};
    id /= {{ owned.tiles }};
    const int group = id % {{ groups }};
    id /= {{ groups }};
    const int item_row = id % {{ out_rows }}, block = id / {{ out_rows }};
    const words block_lanes = lanes_in_use({{ samples }}, block);
{% endblock %}

{% block step %}
        const int tile = first_tile + {{ "step / %d" % out_columns if owned.size > 1 else 0 }};
        const int item_column = step{{ " %% %d" % out_columns if owned.size > 1 }};
        {{ "if (tile == %d) break;" % tiling.tiles if not owned.even }}
        const int first = group * {{ tiling.count }} + tile * {{ size }};
        const int count = min({{ tiling.count }} - tile * {{ size }}, {{ size }});
        global const int *tile_weights =
            {{ weights }} + (size_t)(group * {{ tiling.tiles }} + tile) * {{ order.tile }};
{% endblock %}

{% block start %}
            const int out_y = item_row * {{ pool_rows }} + pool_y, out_x = item_column * {{ pool_columns }} + pool_x;
{% if bias %}
{{ parts.unrolled("t", size) }} {
                const int bias = t < count ? {{ bias }}[first + t] : 0;
{% for h, zip in zips %}
                sums[t][{{ h }}] = bias & {{ zip }}(block_lanes, block_lanes);
{% endfor %}
            }
{% endif %}
{% endblock %}

{% block products %}
{% macro multiply(pair, second) %}
            {
                words a = source[2 * {{ pair }} * {{ depth_stride }}], b = {{ second }};
                {{ "a = byte_of(a, part), b = byte_of(b, part);" if span.parts > 1 }}
{% for h, zip in zips %}
                const ints pairs{{ h }} = {{ zip }}(a, b);
{% endfor %}
{{ parts.unrolled("t", size) }} {
                    const ints weight = tap_weights[{{ pair }} * {{ order.pair }} + t * {{ order.output }}];
{% for h, _ in zips %}
                    sums[t][{{ h }}] = dot_pairs(sums[t][{{ h }}], pairs{{ h }}, weight);
{% endfor %}
                }
            }
{% endmacro %}
{% call parts.taps(rows, "y", "out_y") %}
{% call parts.taps(columns, "x", "out_x") %}
                global const words *source = &{{ source.at("group * %d" % group_depth, "y", "x") }};
                global const int *tap_weights =
                    tile_weights + (y_tap * {{ columns.kernel }} + x_tap) * {{ order.tap }};
{% call parts.each_pair(depth // 2, pairs, run, span, head.wide, size) %}
{{ multiply("pair", "source[(2 * pair + 1) * %d]" % depth_stride) }}
{% endcall %}
{{ multiply("%dL" % (depth // 2), "ZERO") if depth % 2 }}
{% endcall %}
{% endcall %}
{% endblock %}

{% block coordinates %}
            if (t == count) break;
            int channel = first + t, row = item_row, column = item_column;
{% endblock %}
