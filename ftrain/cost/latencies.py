"""The core's fixed delays, in cycles. Each is a block's own constant, or a count of its registers.

`python -m experiments.plan_benchmark cycles` shows whether they still hold.
"""

from typing import NamedTuple

from ftrain.isa.design import MEMORY_LATENCY, Design, Unit
from ftrain.isa.formats import DIVIDE, SOFTMAX_CYCLES, formats
from ftrain.modules import arbiter
from ftrain.modules.array import across_delay, close_delay
from ftrain.modules.control import CLEARING_CYCLES
from ftrain.modules.core import READ_DELAY
from ftrain.modules.inputs import input_latency
from ftrain.modules.memories import RAM_LATENCY
from ftrain.modules.reader import READS_IN_FLIGHT
from ftrain.modules.rounding import ROUNDING_LATENCY
from ftrain.modules.sequencer import output_room
from ftrain.modules.softmax import SOFTMAX_LATENCY

READ_CYCLES, WRITE_CYCLES = 2, 3  # from one burst's request to the next
_HAND_OVER = RAM_LATENCY + 4  # from an engine's finish to its start, besides the descriptor's beats
_WAKE = 2  # from an event to the start of the descriptor that waited for it
_REQUEST = 3  # from a load's start to its first address on the bus
_RECEIVE = 2  # from a beat on the bus to the input stage
_STEP = 3  # from the sequencer's decision to the array
_DRAIN = 6  # from closing a sum to the writer, besides rounding
_ACCUMULATE = 3  # from a sum across the lanes to the writer
_REPORT = 2
_SETTLE = 1  # from a stage's last result at the writer to the step of a switch
_SHORT_QUEUE = 15  # entries in each of the writer's
_WRITE = RAM_LATENCY + 4  # from a burst's last beat in the queue to its first on the bus


class Latencies(NamedTuple):
    beat: float  # of memory
    fetches: tuple[int, ...]  # beats in a load's, a compute's and a store's descriptor
    hand_overs: tuple[int, ...]  # from one of these to the next
    first_beat: float  # from a load's start
    reads_in_flight: int
    writes_waiting: int  # bursts that may be asked for ahead of the bus
    beats_waiting: int  # and beats besides
    loaded: float  # from a load's last beat until a compute may start
    computed: float  # from a compute's finish until a load may start
    stored: float  # from a store's last beat until a load may start
    sums: float  # from a step until its result may be on the bus, for each kind of result
    gradients: float
    report: float
    softmax: float  # that it adds to `sums`
    settled: tuple[int, int]  # from a step to a switch, besides its beats: sent, or also kept
    queue: float  # beats that may wait for memory before the array stalls
    clearing: float  # at each start of the core


def latencies(design: Design, beat: float) -> Latencies:
    """`beat` is how long memory takes for one."""
    fetches = tuple(layout.beats for layout in formats(design)[:3])
    correcting, shares_port = design.has(Unit.PAIRS), design.has(Unit.GATHER)
    drained = _STEP + close_delay(design) + correcting + _DRAIN + ROUNDING_LATENCY
    return Latencies(
        beat=beat,
        fetches=fetches,
        hand_overs=tuple(beats + _HAND_OVER for beats in fetches),
        first_beat=_REQUEST + MEMORY_LATENCY + arbiter.READ_CYCLES * shares_port,
        reads_in_flight=READS_IN_FLIGHT,
        writes_waiting=_SHORT_QUEUE,
        beats_waiting=_SHORT_QUEUE - RAM_LATENCY,
        loaded=_RECEIVE + input_latency(design) + _WAKE + 1 - beat,
        computed=READ_DELAY + _WAKE,
        stored=MEMORY_LATENCY + arbiter.WRITE_CYCLES * shares_port + _WAKE + 1 - beat,
        sums=drained + _WRITE,
        gradients=_STEP + across_delay(design) + correcting + _ACCUMULATE + _WRITE,
        softmax=(design.beat_words - 1) * SOFTMAX_CYCLES[DIVIDE] + SOFTMAX_LATENCY + 1,
        report=_STEP + _REPORT + _WRITE,
        settled=(drained + _SETTLE, drained + _SETTLE + 1),
        queue=output_room(design),
        clearing=CLEARING_CYCLES,
    )
