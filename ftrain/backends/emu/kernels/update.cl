{# The host's update, as traced from NumPy. A work-item takes a piece of one parameter. #}
#pragma OPENCL FP_CONTRACT OFF
typedef struct { ulong weight, sums, words, state[{{ slots }}], size, sum_type, end; } Parameter;
enum { INT32, INT64, FLOAT32 };

kernel void update(ulong parameter_table, ulong own_table, ulong scalar_table, ulong peak_table) {
    global const Parameter *parameters = (global void *)parameter_table;
    global const float *scalars = (global void *)scalar_table;
    int index = 0;
    while (parameters[index].end <= get_global_id(0)) index++;
    const Parameter p = parameters[index];
    global const float *own = (global const float *)own_table + index * {{ numbers | length }};
{% for name in numbers %}
    const float {{ name }} = own[{{ loop.index0 }}];
{% endfor %}
{% for number in range(scalars) %}
    const float scalar{{ number }} = scalars[{{ number }}];
{% endfor %}
    long at = (get_global_id(0) - (index ? parameters[index - 1].end : 0)) * {{ piece }};
    const long end = min(at + {{ piece }}, (long)p.size);
    // As integers, the bits of floats keep their order, and NaN is the largest.
    int16 peak16 = 0;
    int peak = 0;
{% for n in ("16", "") %}
    for (; at + {{ n or 1 }} <= end; at += {{ n or 1 }}) {
{% macro load(type, address) -%}
    {{ ("vload16(0, (global %s *)%s + at)" if n else "((global %s *)%s)[at]") % (type, address) }}
{%- endmacro %}
{% macro store(type, address, value) -%}
    {{ "vstore16(%s, 0, (global %s *)%s + at)" % (value, type, address) if n else "((global %s *)%s)[at] = %s" % (type, address, value) }};
{%- endmacro %}
        float{{ n }} weight = {{ load("float", "p.weight") }}, change, spare;
        if (p.sum_type == FLOAT32) change = {{ load("float", "p.sums") }};
        else if (p.sum_type == INT64) change = convert_float{{ n }}({{ load("long", "p.sums") }});
        else change = convert_float{{ n }}({{ load("int", "p.sums") }});
{% for slot in range(slots) %}
        float{{ n }} state{{ slot }} = {{ load("float", "p.state[%d]" % slot) }};
{% endfor %}
{% for statement in statements %}
        {{ statement }};
{% endfor %}
{% for slot in range(slots) %}
        {{ store("float", "p.state[%d]" % slot, "state%d" % slot) }}
{% endfor %}
        {{ store("float", "p.weight", "weight") }}
        {{ store("ushort", "p.words", "convert_ushort%s(as_uint%s(spare))" % (n, n)) }}
        peak{{ n }} = max(peak{{ n }}, as_int{{ n }}(weight) & INT_MAX);
    }
{% endfor %}
    const union { int16 all; int each[16]; } lanes = {peak16};
    for (int lane = 0; lane < 16; lane++) peak = max(peak, lanes.each[lane]);
    atomic_max((volatile global int *)peak_table + index, peak);
}
