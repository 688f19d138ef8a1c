"""One device with its program: how long its starts and its transfers take."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from ftrain.compiler.image import Image
from ftrain.cost.analytic import Cost, rough_cost, workloads
from ftrain.cost.designs import beat_cycles, choose
from ftrain.ir import specs
from ftrain.ir.specs import Array, Handle, Program
from ftrain.isa.registers import STREAMS
from ftrain.numbers import ceil_div
from ftrain.options import Hardware
from ftrain.targets import load_target

# A start's settings, registers and reports each cross the link by themselves.
_START_EXCHANGES = 2 * len(STREAMS) + 7
# Up to this many blocks of the batch are followed. The cost of more lies on a line through two.
_FOLLOWED_BLOCKS, _LINE = 8, (2, 4)


class ModelledDevice:
    """Following descriptors takes time, so a program past `most_cycles` gets the rough count."""

    def __init__(self, program: Program, hardware: Hardware, most_cycles: float) -> None:
        self.target = load_target(hardware.target)
        self.choice = choose(program, hardware)
        self.design = design = self.choice.design
        self.image = Image(program, design)
        self.workloads = workloads(program, [job.module for job in self.image.jobs])
        self._beat = beat_cycles(design, self.target)
        self._known: dict[tuple[range, int, bool], list[Cost]] = {}
        followed = min(program.capacity, _FOLLOWED_BLOCKS * design.lanes)
        rough = self._rough(range(len(self.workloads)), followed)
        self.exact = sum(cost.cycles for cost in rough) <= most_cycles

    def costs(self, span: range, samples: int, resident: bool) -> list[Cost]:
        """Of the jobs that one start runs."""
        key = span, ceil_div(samples, self.design.lanes), resident
        if key not in self._known:
            self._known[key] = self._follow(*key) if self.exact else self._rough(span, samples)
        return self._known[key]

    def seconds(self, cycles: float) -> float:
        return cycles / (self.target.clock_mhz * 1e6)

    @property
    def dram_bytes(self) -> int:
        """For tensors, weights and sums."""
        return self.image.memory.beats * self.design.beat_bytes

    @property
    def start_seconds(self) -> float:
        return _START_EXCHANGES * self.target.link_latency_seconds

    @cached_property
    def weight_seconds(self) -> float:
        """To send the weights that a step has changed, in each form that a module reads."""
        memory, program = self.image.memory, self.image.program
        weighted = specs.Conv | specs.BatchNormGradient
        inputs = (h for spec in program.specs if isinstance(spec, weighted) for h in spec.inputs)
        arrays = {handle for handle in inputs if isinstance(handle, Array)}
        arrays |= {s.weight for s in program.specs if isinstance(s, specs.ConvInputGradient)}
        return self._link(
            len(data)
            for array in arrays
            for _, data in memory.encode(array, np.zeros(array.shape, array.dtype))
        )

    def transfer_seconds(self, handles: Sequence[Handle], samples: int) -> float:
        regions = {self.image.memory.region(handle, samples) for handle in handles}
        return self._link(region.beats * self.design.beat_bytes for region in regions)

    def _link(self, sizes: Iterable[int]) -> float:
        target = self.target
        return math.fsum(
            target.link_latency_seconds + n / target.link_bytes_per_second for n in sizes
        )

    def _rough(self, span: range, samples: int) -> list[Cost]:
        return [rough_cost(self.workloads[n], self.design, samples, self._beat) for n in span]

    def _follow(self, span: range, blocks: int, resident: bool) -> list[Cost]:
        from ftrain.cost.cycles import price  # it imports MyHDL, for the blocks' latencies

        if blocks > _FOLLOWED_BLOCKS:
            few, more = (np.array(self._follow(span, n, resident)) for n in _LINE)
            line = few + (more - few) * (blocks - _LINE[0]) / (_LINE[1] - _LINE[0])
            return [Cost(*cost) for cost in line.tolist()]
        image = self.image
        schedules = image.schedules(blocks * self.design.lanes)
        design = self.design if resident else image.design_for(span)
        return price([(schedules[n], image.jobs[n].settings) for n in span], design, self._beat)
