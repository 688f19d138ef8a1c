{# A convolution's weight gradient. A register sums one weight over pairs of samples, and is added
   up across its lanes before it can overflow. Neighbouring taps of a row share their loads.
   A work-item owns some outputs and inputs, over all or a part of the minibatch. It takes a few rows
   at a time to stay in cache. #}
{% set taps = rows.kernel * columns.kernel %}
{% macro each_tile() %}
    for (int tile = first_tile; tile < min(first_tile + {{ owned.size }}, {{ owned.count }}); tile++) {
        const int group = tile / {{ outputs.tiles }}, first_output = tile % {{ outputs.tiles }} * {{ outputs.size }};
        const int output_count = min({{ outputs.count }} - first_output, {{ outputs.size }});
        const int channel = group * {{ outputs.count }} + first_output;
        global {{ weight_type }} *weight_sums = {{ weight_sums }} + (size_t)channel * {{ inputs.count * taps }};
{{ caller() }}
    }
{% endmacro %}
    const int first_tile = id % {{ owned.tiles }} * {{ owned.size }};
    id /= {{ owned.tiles }};
    const int first_input = id % {{ shares.tiles }} * {{ shares.size * inputs.size }};
    const int input_end = min(first_input + {{ shares.size * inputs.size }}, {{ inputs.count }});
    const int batch_part = id / {{ shares.tiles }};
{% call each_tile() %}
        for (int o = 0; o < output_count; o++) {
            {{ "if (first_input == 0) %s[channel + o] = 0;" % bias_sums if bias_sums }}
            for (int w = first_input * {{ taps }}; w < input_end * {{ taps }}; w++)
                weight_sums[o * {{ inputs.count * taps }} + w] = 0;
        }
{% endcall %}

    const long lines = ({{ samples }} + LANES - 1) / LANES * {{ out_rows }};
    const int last_line = lines * (batch_part + 1) / {{ batch_parts }};
    for (int first_line = lines * batch_part / {{ batch_parts }}; first_line < last_line; first_line += {{ lines_at_once }})
    for (int first_column = 0; first_column < {{ out_columns }}; first_column += {{ columns_at_once }})
{% call each_tile() %}
        const int line_end = min(first_line + {{ lines_at_once }}, last_line);
        const int column_end = min(first_column + {{ columns_at_once }}, {{ out_columns }});
{% if bias_sums %}
        if (first_input == 0)
            for (int o = 0; o < output_count; o++) {
                ints sum = 0;
                for (int line = first_line; line < line_end; line++) {
                    const int block = line / {{ out_rows }}, row = line % {{ out_rows }};
                    for (int column = first_column; column < column_end; column++)
                        sum += dot_pairs(0, as_pairs({{ dy.at("channel + o") }}), as_pairs(all_of(1)));
                }
                {{ bias_sums }}[channel + o] += total(to_longs(sum));
            }
{% endif %}
        for (int input = first_input; input < input_end; input += {{ inputs.size }})
        #pragma nounroll
        for (int y_tap = 0; y_tap < {{ rows.kernel }}; y_tap++)
        #pragma nounroll
        for (int first_tap = 0; first_tap < {{ columns.kernel }}; first_tap += {{ row_taps.size }})
        #pragma nounroll
        for (int part = 0; part < {{ span.parts }}; part++) {
{% macro each(name, tiling) %}
            #pragma unroll
            for (int {{ name }} = 0; {{ name }} < {{ tiling.size }}; {{ name }}++)
{%- endmacro %}
{% set each_sum = each("o", outputs) + "\n" + each("i", inputs) + "\n" + each("t", row_taps) %}
            ints sums[{{ outputs.size }}][{{ inputs.size }}][{{ row_taps.size }}];
{{ each_sum }} sums[o][i][t] = 0;
            for (int line = first_line; line < line_end; line++) {
                const int block = line / {{ out_rows }}, row = line % {{ out_rows }};
                const int y = row * {{ rows.stride }} + y_tap - {{ rows.padding }};
                {{ "if (y < 0 || y >= %d) continue;" % rows.size if rows.clips }}
                long column = first_column;
{% macro run(end, checks) %}
                #pragma nounroll
                for (; column < {{ end }}; column++) {
                    // A last tile reads past its channels, into slack; those sums are dropped.
                    ints dy[{{ outputs.size }}];
{{ each("o", outputs) }}
                        dy[o] = as_pairs((&{{ dy.at("channel") }})[o * {{ dy.channel_stride }}L]);
{{ each("t", row_taps) }} {
                        const long x = column * {{ columns.stride }} + first_tap + t - {{ columns.padding }};
                        {{ "if (x < 0 || x >= %d) continue;" % columns.size if checks }}
{{ each("i", inputs) }} {
                            words value = (&{{ x.at("group * %d + input" % inputs.count, "y", "x") }})[i * {{ x.channel_stride }}L];
                            {{ "value = byte_of(value, part);" if span.parts > 1 }}
{{ each("o", outputs) }}
                                sums[o][i][t] = dot_pairs(sums[o][i][t], as_pairs(value), dy[o]);
                        }
                    }
                }
{% endmacro %}
{% if (columns.clips or not row_taps.even) and out_columns >= 16 %}
                // Only the ends of a row need checks.
{% set reach = row_taps.tiles * row_taps.size - columns.padding %}
{{ run("min(column_end, %d)" % -(-columns.padding // columns.stride), true) }}
{{ run("min(column_end, %d)" % ((columns.size - reach) // columns.stride + 1), false) }}
{% endif %}
{{ run("column_end", columns.clips or not row_taps.even) }}
            }
{{ each_sum }}
                if (o < output_count && input + i < input_end && first_tap + t < {{ columns.kernel }})
                    weight_sums[(o * {{ inputs.count }} + input + i) * {{ taps }} + y_tap * {{ columns.kernel }} + first_tap + t]
                        += total(to_longs(sums[o][i][t])) * (1 << 8 * part);
        }
{% endcall %}
