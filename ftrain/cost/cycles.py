"""The cycles of the core's jobs, from following its three engines through their descriptors."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from ftrain.compiler.descriptors import Compute, Schedule
from ftrain.cost.analytic import Cost
from ftrain.cost.flow import Action, Flow
from ftrain.cost.latencies import READ_CYCLES, latencies
from ftrain.cost.steps import steps, transfer
from ftrain.isa.design import Design
from ftrain.isa.formats import LOOKAHEAD

# An engine yields the time until which it sleeps, or a function to which it leaves its waking.
Engine = Iterator[float | Callable[[Action], object]]
Work = Sequence[tuple[Schedule, Mapping[str, int]]]  # each job's descriptors and settings
_LOADS, _COMPUTES, _STORES = range(3)


def price(work: Work, design: Design, beat: float) -> list[Cost]:
    """One start of the core, whose memory takes `beat` cycles for one.

    As in the hardware's own count, the first job pays for starting and stopping.
    """
    core = _Core(work, design, beat)
    core.flow.run()
    cycles = [end - start for start, end in itertools.pairwise([0, *core.reports])]
    cycles[0] += core.finished[_LOADS].times[-1] - core.reports[-1]
    return [Cost(*cost) for cost in zip(cycles, core.stepping, core.beats, strict=True)]


def _last_sums(schedule: Schedule) -> Compute:
    """The job's last compute that is neither a report nor a switch."""
    return next(compute for compute in reversed(schedule.computes) if compute.loops)


class _Tally:
    """When each of an engine's descriptors lets those start that wait for it."""

    def __init__(self, flow: Flow) -> None:
        self.times = [0.0]
        self._flow = flow
        self._waiting: tuple[int, Action] | None = None

    def add(self, delay: float) -> None:
        self.times.append(max(self._flow.now + delay, self.times[-1]))
        if self._waiting and self._waiting[0] < len(self.times):
            (_, wake), self._waiting = self._waiting, None
            self._flow.at(self.times[-1], wake)

    def reached(self, count: int) -> float | Callable[[Action], None]:
        if count < len(self.times):
            return self.times[count]
        return lambda wake: setattr(self, "_waiting", (count, wake))


class _Core:
    def __init__(self, work: Work, design: Design, beat: float) -> None:
        self.work, self.design, self.delays = work, design, latencies(design, beat)
        self.flow = Flow(self.delays)
        self.finished = [_Tally(self.flow) for _ in range(3)]
        self.reports: list[float] = []
        self.stepping, self.beats = [0.0] * len(work), [0.0] * len(work)
        counts = [(len(s.loads), len(s.computes), len(s.stores)) for s, _ in work]
        # For each engine, its descriptors before each job.
        self.before = [[0, *itertools.accumulate(own)] for own in zip(*counts, strict=True)]
        self.unfetched = [before[-1] for before in self.before]
        self.flow.now = self.delays.clearing
        for engine in (_LOADS, _COMPUTES, _STORES):
            for _ in range(LOOKAHEAD + (engine != _LOADS)):
                self._fetch(engine, 0)
        self._store_all()
        self._resume(self._loads())
        self._resume(self._computes())

    def _resume(self, engine: Engine) -> None:
        for wait in engine:
            if callable(wait):
                wait(partial(self._resume, engine))
                return
            if wait > self.flow.now:
                self.flow.at(wait, partial(self._resume, engine))
                return

    def _fetch(self, engine: int, job: int) -> None:
        if self.unfetched[engine]:
            self.unfetched[engine] -= 1
            self.beats[job] += self.delays.fetches[engine]
            self.flow.fetch(self.delays.fetches[engine])

    def _loads(self) -> Engine:
        flow, delays, (loaded, computed, stored) = self.flow, self.delays, self.finished
        done = partial(loaded.add, delays.loaded)
        yield flow.now + delays.first_beat
        for job, (schedule, _) in enumerate(self.work):
            for load in schedule.loads:
                self._fetch(_LOADS, job)
                yield flow.now + delays.hand_overs[_LOADS]
                yield computed.reached(self.before[_COMPUTES][job] + load.after_computes)
                yield stored.reached(self.before[_STORES][job] + load.after_stores)
                beats, bursts = transfer(load, self.design.burst)
                self.beats[job] += beats
                issued = flow.now + READ_CYCLES * bursts
                yield partial(flow.load, beats, bursts, done)
                yield issued

    def _computes(self) -> Engine:
        flow, delays, (loaded, computed, _) = self.flow, self.delays, self.finished
        next_result = 0.0
        for job, (schedule, modes) in enumerate(self.work):
            usual, settled = delays.gradients if modes.get("across") else delays.sums, 0.0
            if modes.get("softmax"):
                usual += delays.softmax
            else:
                beats, bursts = transfer(schedule.stores[0], self.design.burst)
                usual += min(beats / bursts, _last_sums(schedule).beats)
            for compute in schedule.computes:
                work = steps(compute, modes, self.design)
                pipeline = delays.report + compute.beats if compute.report else usual
                yield flow.now + 1 + delays.hand_overs[_COMPUTES]
                yield loaded.reached(self.before[_LOADS][job] + compute.after_loads)
                if work.lead:
                    yield next_result - work.lead
                if compute.switch:
                    yield settled
                    modes = schedule.stages[compute.held]
                for index, (cycles, rate) in enumerate(work.stretches):
                    self.stepping[job] += cycles
                    yield partial(flow.step, cycles, rate, pipeline)
                    if work.first_beats and not index:
                        flow.emit(work.first_beats)
                if work.lead:
                    next_result = flow.now + work.pause
                if compute.loops:
                    settled = flow.now + compute.beats + delays.settled[modes.get("keeps", 0)]
                elif not compute.switch:
                    self.reports.append(flow.now)
                computed.add(1 + delays.computed)
                self._fetch(_COMPUTES, job)

    def _store_all(self) -> None:
        done = partial(self.finished[_STORES].add, self.delays.stored)
        for job, (schedule, _) in enumerate(self.work):
            requested, result = partial(self._fetch, _STORES, job), _last_sums(schedule).beats
            for store in schedule.stores:
                beats, bursts = transfer(store, self.design.burst)
                self.beats[job] += beats
                self.flow.store(beats, bursts, result, requested, done)
