{# The frame of a convolution or its input gradient. A work-item takes `steps` steps, and in each
   makes `size` vectors with every sum in a register. #}
{% import "parts.cl" as parts %}
{% block place %}{% endblock %}
{{ parts.begin(stages) }}
    for (int step = 0; step < {{ steps }}; step++) {
{% block step %}{% endblock %}
        words values[{{ size }}];
{% if pool %}
        words argmax[{{ size }}];
{{ parts.unrolled("t", size) }} values[t] = all_of(SHRT_MIN), argmax[t] = ZERO;
{% endif %}
        #pragma nounroll
        for (int pool_tap = 0; pool_tap < {{ pool_rows * pool_columns }}; pool_tap++) {
            const int pool_y = pool_tap / {{ pool_columns }}, pool_x = pool_tap % {{ pool_columns }};
            ints sums[{{ size }}][2];
{{ parts.unrolled("t", size) }} sums[t][0] = sums[t][1] = 0;
{% block start %}{% endblock %}
{% if head.wide %}
            longs wide[{{ size }}][2];
{{ parts.unrolled("t", 2 * size) }} {
                wide[t / 2][t % 2] = to_longs(sums[t / 2][t % 2]);
                sums[t / 2][t % 2] = 0;
            }
{% endif %}
            #pragma nounroll
            for (int part = 0; part < {{ span.parts }}; part++) {
                int pending = 0;
{% block products %}{% endblock %}
{{ parts.widen(size) if head.wide }}
            }
            #pragma unroll {{ 1 if head.wide }}
            for (int t = 0; t < {{ size }}; t++) {
                words value;
{% set exact = "wide" if head.wide else "sums" %}
{{ parts.finish(head, "value", exact + "[t][0]", exact + "[t][1]", pack) }}
{{ parts.compete("values[t]", "argmax[t]", "value", "pool_tap") if pool else "values[t] = value;" }}
            }
        }
        #pragma nounroll
        for (int t = 0; t < {{ size }}; t++) {
{% block coordinates %}{% endblock %}
            words value = values[t];
            {{ "%s = argmax[t];" % pool.argmax.at() if pool and pool.argmax }}
{{ parts.tail(pool or head, tail) }}
        }
    }
{{ parts.end(stages) }}
