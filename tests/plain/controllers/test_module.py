import itertools

import numpy as np
import pytest

from ftrain.controllers.module import balanced_stages
from ftrain.ir.fusion import Module
from ftrain.ir.specs import Spec


@pytest.mark.parametrize("seed", range(20))
def test_no_other_cut_has_a_quicker_slowest_stage(seed):
    random = np.random.RandomState(seed)
    count, devices = int(random.randint(1, 9)), int(random.randint(1, 6))
    work, links = random.randint(1, 100, count), random.randint(30, size=count + 1)
    specs = tuple(Spec(str(index)) for index in range(count))

    def cost(start, stop):
        return links[start] + work[start:stop].sum() + links[stop]

    def slowest(edges):
        return max(itertools.starmap(cost, itertools.pairwise(edges)))

    costs = np.fromfunction(np.vectorize(cost), (count + 1, count + 1), dtype=int)
    stages = balanced_stages([Module((spec,)) for spec in specs], devices, costs)
    assert sum((stage.specs for stage in stages), ()) == specs
    assert [stage.device for stage in stages] == list(range(devices))[: len(stages)]
    every_cut = (c for n in range(devices) for c in itertools.combinations(range(1, count), n))
    found = slowest([0, *itertools.accumulate(len(stage.specs) for stage in stages)])
    assert found == min(slowest((0, *cut, count)) for cut in every_cut)
