"""The core's memory traffic as a fluid, whose rates change only at events.

Reads are served in order. Reads and writes share the bus evenly, and the array stalls while the
queue in front of memory is full.
"""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from ftrain.cost.latencies import READ_CYCLES, WRITE_CYCLES, Latencies

Action = Callable[[], object]
_NOTHING = 1e-4


@dataclass(slots=True)
class _Transfer:
    beats: float  # that are left
    length: float  # of its bursts
    rate: float  # at most
    done: Action | None
    due: float = 0.0  # when it may begin
    awaits: float = 0.0  # the beats that must be in the queue before a write does


class Flow:
    """Each method calls `done` when what it started has happened."""

    def __init__(self, delays: Latencies) -> None:
        self.now = 0.0
        self._delays, self._bus = delays, 1 / delays.beat
        self._events: list[tuple[float, int, Action]] = []
        self._order = itertools.count()
        self._reads: deque[_Transfer] = deque()
        self._stores: deque[_Transfer] = deque()  # as the engine asks for their bursts
        self._writes: deque[_Transfer] = deque()  # the same, as the bus carries them
        self._span = 0.0
        self._bursts_to_read = 0.0
        self._load: _Transfer | None = None  # whose bursts have not all been asked for
        self._requested: Action | None = None
        self._stepped: Action | None = None
        self._steps = self._beats_a_step = self._pipeline = 0.0
        self._making = self._arriving = 0.0  # beats a cycle, into the pipeline and out of it
        # Beats that are not yet written: all, those that wait for a store, and for the bus.
        self._promised = self._arrived = self._issued = 0.0

    def at(self, time: float, action: Action) -> None:
        heapq.heappush(self._events, (time, next(self._order), action))

    def fetch(self, beats: int) -> None:
        """A descriptor goes before those bursts of a load that wait for a place in flight."""
        load, waiting = self._load, self._bursts_to_read - self._delays.reads_in_flight
        self._read(beats, 1, self._bus, None)
        if load and waiting > _NOTHING:
            self._load = replace(load, beats=min(waiting * load.length, load.beats))
            load.beats, load.done = load.beats - self._load.beats, None
            self._reads.append(self._load)

    def load(self, beats: int, bursts: float, done: Action, requested: Action) -> None:
        """`requested` is called once its last burst has a place among those in flight."""
        delays, length = self._delays, beats / bursts
        each = READ_CYCLES if bursts > 1 else 0.0
        if bursts > delays.reads_in_flight:
            each = max(each, (delays.first_beat + length * delays.beat) / delays.reads_in_flight)
        self._load = self._read(beats, bursts, length / max(length * delays.beat, each), done)
        self._requested = requested

    def store(
        self, beats: int, bursts: float, result: int, requested: Action, done: Action
    ) -> None:
        """Take the next results. A burst waits for all of its beats: follow the first and last."""
        length = beats / bursts
        rate, last = length / WRITE_CYCLES, min(max(length, result), beats)
        if first := beats - last:
            self._stores.append(_Transfer(first, length, rate, None, awaits=min(length, first)))
        finish = partial(self._hand_over, requested)
        self._stores.append(_Transfer(last, length, rate, finish, awaits=last))
        self._writes.append(_Transfer(beats, length, self._bus, done))

    def step(self, steps: float, beats_a_step: float, pipeline: float, done: Action) -> None:
        """The array's results reach the queue `pipeline` cycles later."""
        self._steps, self._beats_a_step, self._pipeline = steps, beats_a_step, pipeline
        self._stepped = done

    def emit(self, beats: int) -> None:
        """One whole result."""
        self._promised += beats
        self.at(self.now + self._pipeline, partial(self._arrive, beats))

    def run(self) -> None:
        events, reads, writes = self._events, self._reads, self._writes
        while events or reads or writes:
            if events and events[0][0] <= self.now + _NOTHING:
                heapq.heappop(events)[2]()
            elif self._stepped and self._steps < _NOTHING:
                stepped, self._stepped = self._stepped, None
                stepped()
            elif self._requested and self._bursts_to_read < self._delays.reads_in_flight + _NOTHING:
                requested, self._requested, self._load = self._requested, None, None
                requested()
            else:
                for queue in (reads, self._stores, writes):
                    if queue and queue[0].beats < 10 * _NOTHING:
                        self._finish(queue)
                        break
                else:
                    self._advance()

    def _finish(self, queue: deque[_Transfer]) -> None:
        """End the first transfer. Its last fraction of a beat moves too, or those would add up."""
        transfer = queue.popleft()
        if queue is self._stores:
            self._arrived -= transfer.beats
            self._issued += transfer.beats
        elif queue is self._writes:
            self._issued -= transfer.beats
            self._promised -= transfer.beats
        else:
            self._bursts_to_read -= transfer.beats / transfer.length
        if transfer.done:
            transfer.done()

    def _advance(self) -> None:
        """To the next moment at which a rate changes."""
        self._span = self._events[0][0] - self.now if self._events else math.inf
        reading, storing = self._begun(self._reads), self._begun(self._stores)
        read, issue = reading.rate if reading else 0.0, self._issue_rate(storing)
        write = max(self._bus / 2, self._bus - read)
        if self._issued <= _NOTHING:
            write = min(write, issue)
        read = min(read, self._bus - write)
        if storing:
            room = self._delays.writes_waiting * storing.length + self._delays.beats_waiting
            issue = self._filling(issue, write, room - self._issued)
        wanted = self._beats_a_step if self._stepped else 0.0
        make = self._filling(wanted, write, self._delays.queue - self._promised)
        speed = make / wanted if wanted else 1.0
        if make != self._making:
            self._making = make
            self.at(self.now + self._pipeline, partial(setattr, self, "_arriving", make))
            self._until(self._pipeline, 1)
        if self._stepped:
            self._until(self._steps, speed)
        self._until(self._arrived, issue - self._arriving)
        self._until(self._issued, write - issue)
        if reading and self._requested:
            self._until(
                (self._bursts_to_read - self._delays.reads_in_flight) * reading.length, read
            )
        moving = ((reading, read), (storing, issue), (self._begun(self._writes), write))
        for transfer, rate in moving:
            if transfer:
                self._until(transfer.beats, rate)
        span = self._span
        assert span < math.inf, "the descriptors wait for each other"
        for transfer, rate in moving:
            if transfer:
                transfer.beats -= rate * span
        if reading:
            self._bursts_to_read -= read * span / reading.length
        self._steps -= speed * span
        self._promised += (make - write) * span
        self._arrived += (self._arriving - issue) * span
        self._issued += (issue - write) * span
        self.now += span

    def _until(self, amount: float, rate: float) -> None:
        """The next change comes no later than when `amount` runs out."""
        if rate > 0 and amount < self._span * rate:
            self._span = max(amount, 0) / rate

    def _begun(self, queue: deque[_Transfer]) -> _Transfer | None:
        if queue and queue[0].due > self.now + _NOTHING:
            self._until(queue[0].due - self.now, 1)
            return None
        return queue[0] if queue else None

    def _issue_rate(self, storing: _Transfer | None) -> float:
        if not storing:
            return 0.0
        if storing.awaits > self._arrived + 10 * _NOTHING:
            self._until(storing.awaits - self._arrived, self._arriving)
            return 0.0
        storing.awaits = -math.inf
        return storing.rate if self._arrived > _NOTHING else min(storing.rate, self._arriving)

    def _filling(self, wanted: float, emptying: float, room: float) -> float:
        """The rate into a queue, which when it is full takes only what it gives."""
        if room <= _NOTHING:
            return min(wanted, emptying)
        self._until(room, wanted - emptying)
        return wanted

    def _read(self, beats: int, bursts: float, rate: float, done: Action | None) -> _Transfer:
        due = self.now + self._delays.first_beat
        self._reads.append(_Transfer(beats, beats / bursts, rate, done, due))
        self._bursts_to_read += bursts
        return self._reads[-1]

    def _hand_over(self, requested: Action) -> None:
        requested()
        if self._stores:
            self._stores[0].due = self.now + self._delays.hand_overs[-1]

    def _arrive(self, beats: int) -> None:
        self._arrived += beats
