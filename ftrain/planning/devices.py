"""One device with its program: how long its starts and its transfers take."""

from collections.abc import Collection, Sequence
from functools import cache, partial

import numpy as np

from ftrain.compiler.image import Image
from ftrain.compiler.memory import Region
from ftrain.cost.analytic import AnalyticModel, Cost
from ftrain.cost.designs import beat_cycles, choose
from ftrain.ir import specs
from ftrain.ir.specs import Array, Handle, Program
from ftrain.numbers import ceil_div
from ftrain.options import Hardware
from ftrain.targets import load_target

# The most cycles that a plan prices from descriptors.
THOROUGH = 1e9
# All that a start needs, the start itself, the wait for its end, and all that it gives.
START_TRIPS = 4
# Up to this many blocks of the batch are followed. The cost of more lies on a line through two.
_FOLLOWED_BLOCKS, _LINE = 8, (2, 4)
# Of a start with more jobs than this, one of each kind is followed.
_FOLLOWED_JOBS = 128


class ModelledDevice:
    """Following descriptors takes time, so a program past `most_cycles` gets the analytic model."""

    def __init__(self, program: Program, hardware: Hardware, most_cycles: float = THOROUGH) -> None:
        self.target = load_target(hardware.target)
        self.choice = choose(program, hardware)
        self.design = design = self.choice.design
        self.image = Image(program, design)
        self._model = AnalyticModel(program, design.units, [job.module for job in self.image.jobs])
        self._beat = beat_cycles(design, self.target)
        self._known: dict[tuple[range, int, bool], list[Cost]] = {}
        followed = min(program.capacity, _FOLLOWED_BLOCKS * design.lanes)
        self._analytic = cache(partial(self._model.costs, design, beat=self._beat))
        self.exact = sum(cost.cycles for cost in self._analytic(followed)) <= most_cycles

    def costs(self, span: range, samples: int, resident: bool) -> list[Cost]:
        """Of the jobs that one start runs."""
        if not self.exact:
            return self._analytic(samples)[span.start : span.stop]
        key = span, ceil_div(samples, self.design.lanes), resident
        if key not in self._known:
            self._known[key] = self._follow(*key)
        return self._known[key]

    def seconds(self, cycles: float) -> float:
        return cycles / (self.target.clock_mhz * 1e6)

    @property
    def dram_bytes(self) -> int:
        """For tensors, weights and sums."""
        return self.image.memory.beats * self.design.beat_bytes

    @property
    def start_seconds(self) -> float:
        return START_TRIPS * self.target.link_latency_seconds

    def sent_arrays(self, frozen: Collection[str]) -> list[Array]:
        """The weights, biases and factors that a step changes."""
        program = self.image.program
        weighted = specs.Conv | specs.ConvInputGradient | specs.BatchNormGradient
        inputs = (h for spec in program.specs if isinstance(spec, weighted) for h in spec.inputs)
        return list(
            dict.fromkeys(h for h in inputs if isinstance(h, Array) and h.name not in frozen)
        )

    def copies(self, array: Array) -> list[Region]:
        """Where it lies, in each form that a module reads."""
        pieces = self.image.memory.encode(array, np.zeros(array.shape, array.dtype))
        return [Region(address, len(data) // self.design.beat_bytes) for address, data in pieces]

    def weight_bytes(self, frozen: Collection[str]) -> int:
        copies = (copy for array in self.sent_arrays(frozen) for copy in self.copies(array))
        return sum(copy.beats for copy in copies) * self.design.beat_bytes

    def transfer_bytes(self, handles: Sequence[Handle], samples: int) -> int:
        regions = {self.image.memory.region(handle, samples) for handle in handles}
        return sum(region.beats for region in regions) * self.design.beat_bytes

    def _follow(self, span: range, blocks: int, resident: bool) -> list[Cost]:
        from ftrain.cost.cycles import price  # it imports MyHDL, for the blocks' latencies

        if blocks > _FOLLOWED_BLOCKS:
            few, more = (np.array(self._follow(span, n, resident)) for n in _LINE)
            line = few + (more - few) * (blocks - _LINE[0]) / (_LINE[1] - _LINE[0])
            return [Cost(*cost) for cost in line.tolist()]
        image = self.image
        design = self.design if resident else image.design_for(span)
        # The first job pays for the start, so it stands for no other.
        alike = [
            span[0],
            *(self._model.kinds[n] if len(span) > _FOLLOWED_JOBS else n for n in span[1:]),
        ]
        followed = [span[0], *dict.fromkeys(alike[1:])]
        work = [(image.schedule(n, blocks), image.jobs[n].settings) for n in followed]
        first, *others = price(work, design, self._beat)
        costs = dict(zip(followed[1:], others, strict=True))
        return [first, *(costs[n] for n in alike[1:])]
