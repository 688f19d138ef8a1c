"""The core's instructions, called descriptors: collecting them, and encoding them as bytes.

Three engines run at once: one loads buffers, one steps the array, and one stores results. Addresses
are in beats from the start of the program's memory. A loop is its count, then what each turn adds
to each address; the innermost comes first. `after_*` count from the start of the job.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ftrain.isa import formats
from ftrain.isa.design import Design

Loop = tuple[int, ...]

# A descriptor may always wait for what came this long before it, so that no count overflows.
_FURTHEST_BEHIND = 1 << formats.WAIT_BITS - 1


class Load(NamedTuple):
    """Copies runs of `run` beats from memory to places in the buffer or table `target`."""

    address: int
    place: int
    loops: tuple[Loop, ...]
    run: int
    target: int
    after_computes: int
    after_stores: int


class Compute(NamedTuple):
    """Steps the array once for each turn of six loops. The inner three make one sum.

    Each loop has a stride for three addresses: `vector`, `weight` and `held`.
    """

    vector: int = 0  # in the input buffer
    weight: int = 0  # in the weight buffer; for a weight gradient, the row of sums
    held: int = 0  # of the vector that the cells hold, or of the bias
    loops: tuple[Loop, ...] = ()
    columns: int = 1  # in use
    beats: int = 0  # that each result sends to memory
    gap: int = 1  # cycles from a result to the next, at least
    held_stride: int = 0  # from one column's held vector to the next's; or alpha's first row
    begins: bool = True  # a sum may span descriptors, from one that begins to one that ends
    ends: bool = True
    blank: bool = False  # sum nothing
    tail: bool = False  # the batch's last block, whose unused lanes are masked
    sums_bias: bool = False  # also sum the held vector by itself: a bias's gradient
    report: bool = False  # send the job's report, in place of a result
    switch: bool = False  # once results are out, go to the stage `held`, to keep at `vector`
    alpha: bool = False  # make and keep what paired sums must lose: see `modules/pairs.py`
    after_loads: int = 0


class Store(NamedTuple):
    """Writes the array's next results to runs of `run` beats in memory."""

    address: int
    loops: tuple[Loop, ...]
    run: int

    @classmethod
    def of(cls, address: int, run: int, *loops: Loop) -> "Store":
        run, merged = _merged(run, loops)
        return cls(address, merged, run)


class Table(NamedTuple):
    """A table in memory, and where it goes."""

    target: int
    address: int
    beats: int


class Schedule:
    """A job's descriptors, with the waits that keep the three engines in order.

    Add descriptors in an order that would be right if they ran one at a time. Each compute then
    waits for all loads before it, and a load waits for what `wait` last named.

    `stages` has the modes of each. The beats at `settings` hold theirs, then those of loads.
    """

    def __init__(
        self, stages: Sequence[Mapping[str, int]] = (), settings: int = 0, reports: int = 0
    ) -> None:
        self.stages, self._settings, self._reports = stages, settings, reports
        self._table: Table | None = None
        self._load_settings: int | None = None
        self.loads: list[Load] = []
        self.computes: list[Compute] = []
        self.stores: list[Store] = []
        self._after = (0, 0)

    def wait(self, computes: int, stores: int = 0) -> None:
        """Hold back later loads until that many computes and stores are done."""
        self._after = (max(self._after[0], computes), max(self._after[1], stores))

    def load(self, target: int, address: int, place: int, run: int, *loops: Loop) -> None:
        """Add a load; or several, if it has more loops than a descriptor."""
        self.wait(len(self.computes) - _FURTHEST_BEHIND, len(self.stores) - _FURTHEST_BEHIND)
        run, merged = _merged(run, loops)
        if len(merged) <= formats.LOAD_LOOPS:
            self.loads.append(Load(address, place, merged, run, target, *self._after))
            return
        (count, stride, spacing), *others = sorted(merged)
        for turn in range(count):
            self.load(target, address + turn * stride, place + turn * spacing, run, *others)

    def prepare(self, table: Table | None, settings: int | None = None) -> None:
        """Have the next loads pass through `table`, with the job's load settings of this number."""
        if table not in (None, self._table):
            assert table
            self.prepare(None)
            self.load(table.target, table.address, 0, table.beats)
            self._table = table
        if settings is None and self._load_settings is not None:
            self.load(formats.SETTINGS, self._settings, 0, 1)
        elif settings is not None and settings != self._load_settings:
            address = self._settings + len(self.stages) + settings
            self.load(formats.SETTINGS, address, formats.LOAD_SETTINGS, 1)
        self._load_settings = settings

    def compute(self, compute: Compute, after_loads: int | None = None) -> None:
        """Add a compute. It may say that it needs only so many of the loads."""
        if after_loads is None:
            after_loads = len(self.loads)
        else:
            earlier = self.computes[-1].after_loads if self.computes else 1
            after_loads = max(after_loads, earlier, len(self.loads) - _FURTHEST_BEHIND)
        self.computes.append(Compute(*compute[:-1], after_loads))

    def store(self, address: int, run: int, *loops: Loop) -> None:
        self.stores.append(Store.of(address, run, *loops))

    def store_report(self, stage: int) -> None:
        self.store(self._reports + stage * formats.REPORT_BEATS, formats.REPORT_BEATS)

    def drain(self) -> None:
        """Hold back later loads until all that came before is done."""
        self.wait(len(self.computes), len(self.stores))


def _merged(run: int, loops: Iterable[Loop]) -> tuple[int, tuple[Loop, ...]]:
    """Join neighbouring runs into one, for longer bursts, and drop loops of one turn."""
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
    """Each field's values over `records`, in the stored form that `isa/formats.py` describes."""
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
