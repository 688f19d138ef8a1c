"""One device's core, update engine and link, at work at once on one memory.

Each uses a share of memory's time when it runs alone. Where the shares add up to more than all,
the link keeps its own, and the other two slow down.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ftrain.parallel.schedule import COMPUTE, LINK, Slot, Task
from ftrain.targets import Target

UPDATE = "update"
# Of a memory that both could fill, the core gets this much. It has twice the reads in flight.
_CORE_SHARE = 2 / 3
_NOTHING = 1e-12


@dataclass
class Work:
    """A job of the core, or a task of the engine, which that `job` is the first to need."""

    label: str
    job: int
    seconds: float  # that are left, were it alone
    memory_share: float
    start: float | None = None


class Concurrency:
    """Call it as the driver calls its transport. `slots` then has what ran when."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self.now, self.link_bytes, self.round_trips = 0.0, 0, 0
        self.slots: list[Slot] = []
        self.held_from = math.inf  # the first job that the host holds back
        self._jobs: deque[Work] = deque()
        self._tasks: deque[Work] = deque()

    def send(self, label: str, size: int, effect: Callable[[], None] = lambda: None) -> None:
        """A round trip with so many bytes. `effect` happens as the last one arrives."""
        target, start = self._target, self.now
        rate = min(target.link_bytes_per_second, target.dram_bytes_per_second)
        self._pass(target.link_latency_seconds / 2)
        self._pass(size / rate, rate / target.dram_bytes_per_second)
        effect()
        self._pass(target.link_latency_seconds / 2)
        self.link_bytes, self.round_trips = self.link_bytes + size, self.round_trips + 1
        self._note(LINK, label, start)

    def start(self, jobs: Iterable[Work], tasks: Iterable[Work]) -> None:
        self._jobs.extend(jobs)
        self._tasks.extend(tasks)

    def release(self, held_from: float) -> None:
        self.held_from = held_from

    def wait(self, size: int, job: float = math.inf) -> None:
        """Until that job is done, or all the work. The host learns of it a round trip later."""
        while (self._jobs and self._jobs[0].job <= job) or (self._tasks and job == math.inf):
            self._advance(math.inf, 0)
        self.send("status", size)

    def _pass(self, seconds: float, link_share: float = 0) -> None:
        end = self.now + seconds
        while self.now < end - _NOTHING:
            self._advance(end - self.now, link_share)

    def _advance(self, most: float, link_share: float) -> None:
        """By `most` seconds, or to the end of a job or a task."""
        task = self._tasks[0] if self._tasks and self.held_from == math.inf else None
        first_held = min(self.held_from, self._tasks[0].job if self._tasks else math.inf)
        job = self._jobs[0] if self._jobs and self._jobs[0].job < first_held else None
        free = max(1 - link_share, _NOTHING)
        engine_wants = task.memory_share if task else 0
        core_gets = min(
            job.memory_share if job else 0, max(free * _CORE_SHARE, free - engine_wants)
        )
        busy = [
            (work, queue, kind, min(gets / work.memory_share, 1) if work.memory_share else 1)
            for work, queue, kind, gets in (
                (job, self._jobs, COMPUTE, core_gets),
                (task, self._tasks, UPDATE, free - core_gets),
            )
            if work
        ]
        span = min([most, *(work.seconds / speed for work, *_, speed in busy)])
        assert span < math.inf, "the core waits for the host, and the host for the core"
        before, self.now = self.now, self.now + span
        for work, queue, kind, speed in busy:
            work.start = before if work.start is None else work.start
            work.seconds -= span * speed
            if work.seconds < _NOTHING:
                self._note(kind, queue.popleft().label, work.start)

    def _note(self, kind: str, label: str, start: float) -> None:
        self.slots.append(Slot(Task(0, kind, label, self.now - start), start, self.now))
