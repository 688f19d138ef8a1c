{# Each kernel's body is a function of one work-item. #}
{% for source in sources %}

{{ "__attribute__((noinline))" if chained }} void item{{ loop.index0 }}(int id
    {%- for c_type in source.types %}, global {{ c_type }} *p{{ loop.index0 }}{% endfor %}) {
{{ source.body }}
}
{% endfor %}

{% if chained %}
// A worker for each core runs this launch's share of the phases. A phase is its function, its
// items and its pointers. Each worker starts on its own share of the items, then helps the others.
// `run` is the address of the phases' address, the counters' address and the count of phases.
{% for functions in chains %}
kernel void run_phases{{ loop.index0 }}(ulong run, int launch, int launches) {
    global const ulong *header = (global void *)run;
    global const ulong (*phases)[{{ row }}] = (global void *)header[0];
    volatile global int (*counters)[{{ workers + 2 }}][{{ spacing }}] = (global void *)header[1];
    const int first = launch * header[2] / launches, last = (launch + 1) * header[2] / launches;
    const int worker = atomic_inc(counters[first][{{ workers + 1 }}]);
    for (int phase = first; phase < last; phase++) {
        const int function = phases[phase][0], items = phases[phase][1];
        global const ulong *pointers = phases[phase] + 2;
        int made = 0;
        for (int turn = 0; turn < {{ workers }}; turn++) {
            const long share = (worker + turn) % {{ workers }};
            const int start = share * items / {{ workers }}, end = (share + 1) * items / {{ workers }};
            volatile global int *taken = counters[phase][share];
            for (int id; *taken < end - start && (id = start + atomic_inc(taken)) < end; made++)
                switch (function) {
{% for function in functions %}
                case {{ function }}:
                    item{{ function }}(id{% for _ in sources[function].types %}, (global void *)pointers[{{ loop.index0 }}]{% endfor %});
                    break;
{% endfor %}
                }
        }
        volatile global int *done = counters[phase][{{ workers }}];
        if (made) atomic_add(done, made);
        // Whoever ends the phase goes on, so a worker may give up rather than hog a busy machine.
        for (int spins = 0; *done < items; spins++) {
            if (spins == {{ spins }} || phase == last - 1) return;
            __builtin_ia32_pause();
        }
        __asm__ volatile("" ::: "memory");
    }
}
{% endfor %}
{% else %}
{% for source in sources %}
kernel void kernel{{ loop.index0 }}(
    {%- for _ in source.types %}global char *base{{ loop.index0 }}, ulong offset{{ loop.index0 }}{{ ", " if not loop.last }}{% endfor %}) {
    item{{ loop.index0 }}(get_global_id(0)
    {%- for c_type in source.types %}, (global {{ c_type }} *)(base{{ loop.index0 }} + offset{{ loop.index0 }}){% endfor %});
}
{% endfor %}
{% endif %}
