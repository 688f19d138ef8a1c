{# Each channel's sums of `x * dy` and of `dy`, for batch norm and for a scale and shift. A work-item
   reads a part of the minibatch in the order of memory, and keeps its sums in the cache. #}
{% set positions = out_rows * out_columns %}
    const int first = id % {{ tiling.tiles }} * {{ tiling.size }}, batch_part = id / {{ tiling.tiles }};
    const int count = min({{ tiling.count }} - first, {{ tiling.size }});
    const long places = ({{ samples }} + LANES - 1) / LANES * {{ positions }}L;
    const long end = places * (batch_part + 1) / {{ batch_parts }};
    for (int c = first; c < first + count; c++) {{ weight_sums }}[c] = {{ "%s[c] =" % bias_sums if bias_sums }} 0;
    for (long start = places * batch_part / {{ batch_parts }}; start < end; start += {{ span.steps }}) {
        ints products[{{ tiling.size }}][{{ span.parts }}] = {0}, sums[{{ tiling.size }}] = {0};
        for (long place = start; place < min(start + {{ span.steps }}, end); place++) {
            const int block = place / {{ positions }}, position = place % {{ positions }};
            #pragma nounroll
            for (long c = 0; c < count; c++) {
                const words x = {{ x.at("first + c", 0, "position") }};
                const ints dy = as_pairs({{ dy.at("first + c", 0, "position") }});
{% for part in range(span.parts) %}
                products[c][{{ part }}] = dot_pairs(products[c][{{ part }}], as_pairs({{ "byte_of(x, %d)" % part if span.parts > 1 else "x" }}), dy);
{% endfor %}
                {{ "sums[c] = dot_pairs(sums[c], dy, as_pairs(all_of(1)));" if bias_sums }}
            }
        }
        #pragma nounroll
        for (int c = 0; c < count; c++) {
{% for part in range(span.parts) %}
            {{ weight_sums }}[first + c] += total(to_longs(products[c][{{ part }}])) * {{ 256 ** part }};
{% endfor %}
            {{ "%s[first + c] += total(to_longs(sums[c]));" % bias_sums if bias_sums }}
        }
    }
