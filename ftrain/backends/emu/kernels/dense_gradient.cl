{# A dense layer's weight gradient. Its sums are short, so registers run along the inputs: a
   work-item transposes some vectors of inputs, and broadcasts the output gradient of each pair of
   samples. The more vectors, the longer the runs that it writes. For a 1x1 convolution, each
   position of a block counts as a block. #}
{% import "parts.cl" as parts %}
{% set vector = "ints" if weight_type == "int" else "longs" %}
{% macro locate(number) %}const int block = ({{ number }}) / {{ positions }}, position = ({{ number }}) % {{ positions }};{% endmacro %}
    const int blocks = ({{ samples }} + LANES - 1) / LANES * {{ positions }};
    const int first_vector = id % {{ vectors.tiles }} * {{ vectors.size }};
    const int vector_count = min({{ vectors.count }} - first_vector, {{ vectors.size }});
    const int output_start = id / {{ vectors.tiles }} * {{ shares.size * outputs.size }};
    const int output_end = min(output_start + {{ shares.size * outputs.size }}, {{ outputs.count }});
    for (int first_block = 0; first_block < blocks; first_block += {{ blocks_at_once }})
    #pragma nounroll
    for (int part = 0; part < {{ span.parts }}; part++) {
        const int block_count = min(blocks - first_block, {{ blocks_at_once }});
{% if bias_sums %}
        // The work-items that have the same outputs share out their biases.
        const int biases = (output_end - output_start + {{ vectors.tiles - 1 }}) / {{ vectors.tiles }};
        const int first_bias = output_start + id % {{ vectors.tiles }} * biases;
        for (int o = first_bias; !part && o < min(first_bias + biases, output_end); o++) {
            ints sum = 0;
            for (int b = 0; b < block_count; b++) {
                {{ locate("first_block + b") }}
                sum = dot_pairs(sum, as_pairs({{ dy.at("o", 0, "position") }}), as_pairs(all_of(1)));
            }
            {{ bias_sums }}[o] = total(to_longs(sum)) + (first_block ? {{ bias_sums }}[o] : 0);
        }
{% endif %}
        ints transposed[{{ vectors.size }}][{{ blocks_at_once }}][{{ pairs }}][2];
        for (int b = 0; b < block_count; b++)
            for (int h = 0; h < 2 * vector_count; h++) {
                {{ locate("first_block + b") }}
                const int first_input = first_vector * LANES + h * HALF;
                ints square[HALF], shuffled[HALF];
{{ parts.unrolled("i", "HALF") }} {
                    // The last vector reads past the inputs, into slack; those sums are dropped.
                    const words value = {{ x.at("first_input + i", 0, "position") }};
                    square[i] = as_pairs({{ "byte_of(value, part)" if span.parts > 1 else "value" }});
                }
{{ parts.transpose("interleave_ints", lanes // 2) }}
{{ parts.unrolled("pair", pairs) }} transposed[h / 2][b][pair][h % 2] = square[pair];
            }
        for (int first_output = output_start; first_output < output_end; first_output += {{ outputs.size }})
        for (int v = 0; v < vector_count; v++) {
            const int first_input = (first_vector + v) * LANES, input_count = min({{ inputs }} - first_input, LANES);
            ints sums[{{ outputs.size }}][2];
{{ parts.unrolled("o", outputs.size) }} sums[o][0] = sums[o][1] = 0;
            for (int b = 0; b < block_count; b++) {
                {{ locate("first_block + b") }}
                global const int *dy = (global const int *)&{{ dy.at("first_output", 0, "position") }};
                #pragma nounroll
                for (long pair = 0; pair < {{ pairs }}; pair++)
{{ parts.unrolled("o", outputs.size) }} {
                        const ints gradient = dy[o * {{ dy.channel_stride }}L * HALF + pair];
                        sums[o][0] = dot_pairs(sums[o][0], transposed[v][b][pair][0], gradient);
                        sums[o][1] = dot_pairs(sums[o][1], transposed[v][b][pair][1], gradient);
                    }
            }
            const bool adds = {{ "first_block || part" if revisits else "false" }};
            union { {{ vector }} halves[2]; {{ weight_type }} each[LANES]; } short_rows[{{ outputs.size }}];
            global {{ weight_type }} *rows = {{ weight_sums }} + (size_t)first_output * {{ inputs }} + first_input;
            const int output_count = min({{ outputs.count }} - first_output, {{ outputs.size }});
{{ parts.unrolled("o", outputs.size) }}
{{ parts.unrolled("h", 2) }} {
                    {{ vector }} sum = to_{{ vector }}(sums[o][h]) * (1 << 8 * part);
                    if (input_count < LANES) short_rows[o].halves[h] = sum;
                    else if (o < output_count) {
                        if (adds) sum += load_half(h, rows + o * {{ inputs }}L);
                        store_half(sum, h, rows + o * {{ inputs }}L);
                    }
                }
            if (input_count < LANES)
                for (int o = 0; o < output_count; o++)
                    for (int i = 0; i < {{ inputs % lanes }}; i++)
                        rows[o * {{ inputs }}L + i] = short_rows[o].each[i] + (adds ? rows[o * {{ inputs }}L + i] : 0);
        }
    }
