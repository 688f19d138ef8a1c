"""When several devices do their jobs, given how long each job takes."""

import heapq
from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple

COMPUTE, LINK, RECONFIGURATION = "compute", "link", "reconfiguration"


class Task(NamedTuple):
    device: int
    kind: str
    label: str
    duration: float
    needs: Sequence[Hashable] = ()  # what no job gives is there from the start
    gives: Sequence[Hashable] = ()


class Slot(NamedTuple):
    job: Task
    start: float
    end: float


def schedule(jobs: Sequence[Task]) -> list[Slot]:
    """Each device takes its jobs in order. All share one link: first come, first served."""
    queues: dict[int, deque[Task]] = defaultdict(deque)
    for job in jobs:
        queues[job.device].append(job)
    coming = {key for job in jobs for key in job.gives}
    given: dict[Hashable, float] = {}
    blocked: dict[Hashable, list[tuple[float, int]]] = defaultdict(list)
    ready = [(0.0, device) for device in sorted(queues)]
    link_free, slots = 0.0, []
    while ready:
        now, device = heapq.heappop(ready)
        job = queues[device][0]
        if missing := [key for key in job.needs if key in coming]:
            blocked[missing[0]].append((now, device))
            continue
        if (arrival := max((given.get(key, now) for key in job.needs), default=now)) > now:
            heapq.heappush(ready, (arrival, device))
            continue
        start = max(now, link_free) if job.kind == LINK else now
        end = start + job.duration
        link_free = end if job.kind == LINK else link_free
        slots.append(Slot(queues[device].popleft(), start, end))
        given.update(dict.fromkeys(job.gives, end))
        coming.difference_update(job.gives)
        for key in job.gives:
            for since, waiting in blocked.pop(key, ()):
                heapq.heappush(ready, (max(since, end), waiting))
        if queues[device]:
            heapq.heappush(ready, (end, device))
    return slots


def makespan(slots: Sequence[Slot]) -> float:
    return max(slot.end for slot in slots)
