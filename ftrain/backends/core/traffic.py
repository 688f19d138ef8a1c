"""Which transfers of a start run beside which of its jobs. The driver and the planner share it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from ftrain.compiler import reordering
from ftrain.compiler.image import Image
from ftrain.compiler.memory import Region
from ftrain.ir.specs import Array, Handle, Tensor

# Fewer bytes than this take less time than the round trips of a transfer of their own.
WORTH_A_TRIP = 1 << 15


class Batch(NamedTuple):
    """Transfers that must end before `job` starts, or cannot begin until it has ended."""

    job: int
    regions: list[Region]


def goes_ahead(samples: Tensor, image: Image) -> bool:
    """Whether the next minibatch is worth sending while this one computes."""
    beats = image.memory.region(samples, image.program.capacity).beats
    return beats * image.design.beat_bytes >= WORTH_A_TRIP


def uploads(needs: Mapping[Region, int], span: range, beat_bytes: int) -> list[Batch]:
    """Writes, given the first job that reads each. The first batch goes before the start."""
    # The update engine waits only while a job is held back, so the last one waits for all.
    needs = {region: min(job, span[-1]) for region, job in needs.items()}
    first = [region for region, job in needs.items() if job <= span.start]
    full, rest = _batches({r: job for r, job in needs.items() if job > span.start}, beat_bytes)
    (full[-1] if full else first).extend(rest)
    later = (Batch(needs[regions[0]], regions) for regions in full)
    return [Batch(span.start, first), *later]


def _batches(
    jobs: Mapping[Region, int], beat_bytes: int
) -> tuple[list[list[Region]], list[Region]]:
    """The regions in the order of their jobs, cut where they are worth a trip; and the rest."""
    full, rest, size = [], list[Region](), 0
    for region in sorted(jobs, key=jobs.__getitem__):
        if size >= WORTH_A_TRIP and jobs[region] != jobs[rest[-1]]:
            full.append(rest)
            rest, size = [], 0
        rest.append(region)
        size += region.beats * beat_bytes
    return ([*full, rest], []) if size >= WORTH_A_TRIP else (full, rest)


class Results:
    """What the host reads of a program's results: all but the `unread` sums."""

    def __init__(self, image: Image, unread: Collection[Array]) -> None:
        self._memory = memory = image.memory
        makers = {h.name: n for n, job in enumerate(image.jobs) for h in job.module.kept}
        wanted = (h for h in image.program.results if h.name in makers and h not in unread)
        self._makers = {handle: makers[handle.name] for handle in wanted}
        # A layer's bias sums lie among its weights', so only their own beats are read.
        shared = {memory.region(sums, 0) for sums in unread}
        self._parts: dict[Handle, list[Region]] = {}
        for sums in self._makers:
            if isinstance(sums, Array) and (region := memory.region(sums, 0)) in shared:
                places = reordering.places_of_sums(sums, memory)
                beats = np.unique(places // (image.design.beat_bytes // places.itemsize))
                self._parts[sums] = reordering.runs(beats + region.address)

    def downloads(self, span: range, samples: int, overlaps: bool) -> list[Batch]:
        """What to read of the jobs of `span`. The last batch comes once the core is idle."""
        makers = {
            region: job if overlaps else span[-1]
            for handle, job in self._makers.items()
            if job in span
            for region in self.regions(handle, samples)
        }
        last = [region for region, job in makers.items() if job == span[-1]]
        early = {region: job for region, job in makers.items() if job < span[-1]}
        full, rest = _batches(early, self._memory.design.beat_bytes)
        return [*(Batch(makers[own[-1]], own) for own in full), Batch(span[-1], rest + last)]

    def regions(self, handle: Handle, samples: int) -> list[Region]:
        """What a read of `handle` must fetch."""
        return self._parts.get(handle) or [self._memory.region(handle, samples)]
