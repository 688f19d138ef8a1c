{# Adds up the sums of the parts of a minibatch. #}
    for (int n = id * {{ tiling.size }}; n < min((id + 1) * {{ tiling.size }}, {{ tiling.count }}); n++) {
        long sum = 0;
        for (int part = 0; part < {{ parts }}; part++) sum += {{ partial }}[part * {{ tiling.count }} + n];
        {{ sums }}[n] = sum;
    }
