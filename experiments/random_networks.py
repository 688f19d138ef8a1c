"""Random networks, shapes, widths and arrays: `ref`, `emu` and `rtl` must train the same bits.

python -m experiments.random_networks --first 0 --count 1000    # about half an hour
"""

import argparse

import numpy as np

from ftrain.isa.design import ALL_UNITS
from tests.helpers.networks import ALL_KINDS, assert_same_run, random_graph, train_briefly

# Each is a build of the simulator, so there are few.
ARRAYS = (
    {"bits": 12, "multipliers": 16, "lanes": 8},
    {"bits": 8, "multipliers": 32, "lanes": 4},
    {"bits": 16, "multipliers": 16, "lanes": 16},
    {"bits": 10, "multipliers": 4, "lanes": 4},
    {"bits": 14, "multipliers": 64, "lanes": 16},
)


def check(seed: int, all_units: bool = False) -> None:
    random, array = np.random.RandomState(seed), ARRAYS[seed % len(ARRAYS)]
    graph, batch_size = (
        random_graph(seed, random.randint(1, 4), among=ALL_KINDS),
        int(random.randint(1, 40)),
    )
    options = {"samples": batch_size * 3 // 2 + 1, "batch_size": batch_size, "steps": 2}
    options.update(array, evaluate=False, optimizer=("sgd", "adam")[seed % 7 == 0])
    if all_units:
        options["parameters"] = {"units": int(ALL_UNITS)}
    reference = train_briefly(graph, backend="ref", **options)
    for backend in ("emu", "rtl"):
        assert_same_run(train_briefly(graph, backend=backend, **options), reference)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--all-units", action="store_true", help="the update engine among them")
    arguments = parser.parse_args()
    for seed in range(arguments.first, arguments.first + arguments.count):
        print(seed, end=" ", flush=True)
        check(seed, arguments.all_units)
    print(f"\nAll three backends agree on {arguments.count:,} networks.")
