"""The analytic model: the cycles that work takes, from what it asks of the array and of memory.

It is F-CNN's performance and bandwidth model. The compiler chooses tiles by it, and the planner
adds it up over the jobs to rank designs.
"""

from typing import Any, NamedTuple

import numpy as np

from ftrain.isa.design import MEMORY_LATENCY

# A job waits for memory about eight times with nothing else to do.
JOB_CYCLES = 8 * MEMORY_LATENCY
# Cycles that the array idles between descriptors, and beats to fetch one with its store.
DESCRIPTOR_CYCLES = 12
DESCRIPTOR_BEATS = 8
# Cycles that it idles between the stages of a chain.
SWITCH_CYCLES = 44
# The share of the shorter of computing and moving that fails to hide behind the longer.
_UNHIDDEN = 0.03


class Demand(NamedTuple):
    """What some work asks of the core. Each field is a number, or an array of alternatives."""

    steps: Any  # cycles in which the array works
    beats: Any  # to and from memory
    idle: Any = 0  # cycles that the array loses to descriptors and to memory's latency
    awaited: Any = 0  # beats that it waits for, where a buffer has no room for the next tile
    first: Any = 0  # beats that come before its first step

    def cycles(self, beat: float) -> Any:
        """How long it takes, where memory takes `beat` cycles for one."""
        computing, moving = self.steps + self.idle + self.awaited * beat, self.beats * beat
        unhidden = _UNHIDDEN * np.minimum(computing, moving)
        return np.maximum(computing, moving) + unhidden + self.first * beat
