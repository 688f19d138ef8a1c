"""A job's descriptors, in the order in which its three engines run them.

Addresses are in beats from the start of the program's memory. A loop is its count, then what each
turn adds to each address; the innermost comes first. `after_*` count from the start of the job.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ftrain.isa import formats
from ftrain.isa.design import Design

Loop = tuple[int, ...]

# A descriptor may always wait for what came this long before it, so that no count overflows.
_FURTHEST_BEHIND = 1 << formats.WAIT_BITS - 1


class Load(NamedTuple):
    """Runs of beats from memory, to places in `target`."""

    address: int
    place: int
    loops: tuple[Loop, ...]
    run: int
    target: int
    after_computes: int
    after_stores: int


class Compute(NamedTuple):
    """A step of the array for each turn of the loops. docs/hardware.md describes the fields."""

    vector: int = 0
    weight: int = 0
    held: int = 0
    loops: tuple[Loop, ...] = ()
    columns: int = 1
    beats: int = 0  # that each result sends to memory
    gap: int = 1  # cycles from a result to the next, at least
    held_stride: int = 0
    begins: bool = True
    ends: bool = True
    blank: bool = False
    tail: bool = False
    sums_bias: bool = False
    report: bool = False
    after_loads: int = 0


class Store(NamedTuple):
    """Takes the next results to runs of beats in memory."""

    address: int
    loops: tuple[Loop, ...]
    run: int


class Schedule:
    """Collects descriptors in an order that would be right if they ran one at a time.

    Each compute waits for all loads before it. A load waits for what `wait` last named.
    """

    def __init__(self) -> None:
        self.loads: list[Load] = []
        self.computes: list[Compute] = []
        self.stores: list[Store] = []
        self._after = (0, 0)

    def wait(self, computes: int, stores: int = 0) -> None:
        """Hold back later loads until that many computes and stores are done."""
        self._after = (max(self._after[0], computes), max(self._after[1], stores))

    def load(self, target: int, address: int, place: int, run: int, *loops: Loop) -> None:
        self.wait(len(self.computes) - _FURTHEST_BEHIND, len(self.stores) - _FURTHEST_BEHIND)
        run, merged = _merged(run, loops)
        self.loads.append(Load(address, place, merged, run, target, *self._after))

    def compute(self, compute: Compute) -> None:
        self.computes.append(Compute(*compute[:-1], len(self.loads)))

    def store(self, address: int, run: int, *loops: Loop) -> None:
        run, merged = _merged(run, loops)
        self.stores.append(Store(address, merged, run))

    def drain(self) -> None:
        self.wait(len(self.computes), len(self.stores))


def _merged(run: int, loops: Iterable[Loop]) -> tuple[int, tuple[Loop, ...]]:
    """Loops over neighbouring runs become one run, for longer bursts."""
    kept: list[Loop] = []
    for loop in loops:
        if not kept and loop[1] == loop[-1] == run:
            run *= loop[0]
        elif loop[0] > 1:
            kept.append(loop)
    return run, tuple(kept)


def encode(schedule: Schedule, design: Design, base: int) -> tuple[bytes, bytes, bytes]:
    """The loads, computes and stores as the core reads them, with memory starting at `base`."""
    layouts, start = formats.formats(design), base // design.beat_bytes
    loads = _fields(schedule.loads, formats.LOAD_LOOPS, "address", "place")
    computes = _fields(schedule.computes, formats.COMPUTE_LOOPS, "vector", "weight", "held")
    stores = _fields(schedule.stores, formats.STORE_LOOPS, "address")
    for transfers in (loads, stores):
        transfers["address"] += start
    return (
        layouts.loads.pack(loads, len(schedule.loads)),
        layouts.computes.pack(computes, len(schedule.computes)),
        layouts.stores.pack(stores, len(schedule.stores)),
    )


def _fields(
    records: Sequence[Load | Compute | Store], levels: int, *addresses: str
) -> dict[str, np.ndarray]:
    columns = dict(zip(records[0]._fields, zip(*records, strict=True), strict=True))
    once = ((1, *(0 for _ in addresses)),) * levels
    loops = np.array([(nest + once)[:levels] for nest in columns.pop("loops")], np.int64)
    fields = {name: np.array(values, np.int64) for name, values in columns.items()}
    for name in fields:
        if name.startswith("after_"):
            fields[name] = np.diff(fields[name], prepend=0)
        elif name in ("run", "columns", "gap"):
            fields[name] -= 1
    last_turns, strides = loops[:, :, :1] - 1, loops[:, :, 1:]
    reaches = last_turns * strides
    jumps = strides - (reaches.cumsum(axis=1) - reaches)
    for level in range(levels):
        fields[f"count{level}"] = last_turns[:, level, 0]
        fields.update({f"{a}_jump{level}": jumps[:, level, n] for n, a in enumerate(addresses)})
    return fields
