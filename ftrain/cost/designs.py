"""The search for a design: every array, buffer size and strategy that the options leave open."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from ftrain.compiler.image import Image
from ftrain.compiler.requirements import widened
from ftrain.cost.analytic import AnalyticModel, Cost, total
from ftrain.cost.resources import estimate_resources
from ftrain.cost.update import ENGINE, engine_units
from ftrain.errors import FtrainError
from ftrain.ir.specs import Program
from ftrain.isa.design import BANKS, MEMORY_WORD_BITS, Design, Unit, log2
from ftrain.numbers import integer_words
from ftrain.options import Hardware
from ftrain.targets import RESOURCES, Target, load_target

RESIDENT, PER_MODULE = "resident", "per-module"
# The share of each resource that a design may take and still be routed.
FILL = {"lut": 0.75, "ff": 0.75, "bram": 0.92, "dsp": 1.0}

_LANES = (4, 8, 16, 32, 64, 128, 256)
_COLUMNS = (1, 2, 4, 8, 16, 32)
_BUSES = (512, 256, 128, 64)
_NONE = Unit(0)
# Vectors, rows of weights and rows of gradient sums. A block RAM has at least 512 rows, and the
# vectors lie in four banks, so smaller buffers would save nothing.
_BUFFERS = (
    (2048, 2048, 1024),
    (4096, 4096, 2048),
    (2048, 1024, 1024),
    (2048, 512, 512),
)
# The analytic model cannot tell designs apart that are closer than this.
_CLOSE = 1.1
# How many times as fast a unit must make a step, to be worth its logic.
_EXTRAS = {Unit.PAIRS: 1.25, Unit.FUSION: 1.05}


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A design with a strategy. Its step is priced, by the analytic model, only when asked."""

    design: Design
    strategy: str
    resources: dict[str, int]  # under `per-module`, the most that any of its designs takes
    fits: bool
    search: "Search" = dataclasses.field(compare=False, repr=False)

    @cached_property
    def cost(self) -> Cost:
        search = self.search
        beat = beat_cycles(self.design, search.target)
        return total(self.model.costs(self.design, search.program.capacity, beat))

    @property
    def model(self) -> AnalyticModel:
        return self.search.model_of(self.design.units)

    @property
    def seconds(self) -> float:
        """Of a step, with reconfiguration."""
        target = self.search.target
        loads = len(self.model.modules) if self.strategy == PER_MODULE else 0
        return self.cost.cycles / (target.clock_mhz * 1e6) + loads * target.reconfiguration_seconds

    @property
    def products(self) -> int:
        """How many a step makes."""
        return self.search.products

    def __str__(self) -> str:
        design = self.design
        return (
            f"--multipliers {design.multipliers} --lanes {design.lanes} --strategy {self.strategy}"
        )


def beat_cycles(design: Design, target: Target) -> float:
    """The simulated memory's, unless the target's DRAM is slower."""
    if design.multipliers > target.room["dsp"]:
        return design.beat_cycles  # it can only be simulated
    rate = min(target.dram_bytes_per_second / (target.clock_mhz * 1e6), target.bus_bits / 8)
    return max(design.beat_cycles, design.beat_bytes / rate)


def shortages(resources: dict[str, int], target: Target) -> list[str]:
    return [name for name, room in target.room.items() if resources[name] > room * FILL[name]]


def choose(program: Program, hardware: Hardware) -> Candidate:
    """The quickest that fits. If none that the options allow does, the one that misses least."""
    return Search(program, hardware).best()


def choose_design(program: Program, hardware: Hardware) -> Design:
    return choose(program, hardware).design


def check_fits(program: Program, hardware: Hardware, designs: Sequence[Design] = ()) -> None:
    """Refuse `designs`, by default the chosen one, if the target cannot hold them."""
    if problem := Search(program, hardware).misfit(designs):
        raise FtrainError(problem)


class Search:
    def __init__(self, program: Program, hardware: Hardware) -> None:
        words = integer_words(program.words)
        self.program, self.hardware = program, hardware
        self.target = load_target(hardware.target)
        self._needs_engine = program.training and hardware.update == "device"
        self._models: dict[Unit, AnalyticModel] = {}
        self._module_units = cache(self._find_module_units)
        bits = words.bits
        widths = Design(bits, sum_bits=2 * bits + 12, gradient_bits=2 * bits + 24)
        self._base = widened(widths, program)

    def model_of(self, units: Unit) -> AnalyticModel:
        """That of the designs with these units, of which two decide what the modules are."""
        units &= Unit.SKIP | Unit.FUSION
        if units not in self._models:
            self._models[units] = AnalyticModel(self.program, units)
        return self._models[units]

    def best(self) -> Candidate:
        """The planner's choice, with `--parameters` changed in it."""
        if self._needs_engine:
            chosen = self._with_extras(self._quickest(ENGINE))
        else:
            chosen = self._with_engine(self._with_extras(self._quickest()))
        if not self.hardware.parameters:
            return chosen
        ways = list(self._strategies(chosen.design.changed(dict(self.hardware.parameters))))
        return next((way for way in ways if way.fits), ways[0])

    def _with_engine(self, chosen: Candidate) -> Candidate:
        """With as much of the update engine as pays and fits."""
        if chosen.strategy == PER_MODULE:
            return chosen
        for units in engine_units(self.program, self.hardware, self.target, chosen.seconds):
            design = dataclasses.replace(chosen.design, units=chosen.design.units | units)
            if (larger := self._candidate(design, RESIDENT)).fits or self._is_simulated(chosen):
                return larger
        return chosen

    def _quickest(self, extra: Unit = _NONE) -> Candidate:
        """Of those as good as the quickest, the one with the usual shape and buffers."""
        room = {name: max(n * FILL[name], 1) for name, n in self.target.room.items()}
        pool = list(self.candidates(self.target.room["dsp"], extra))
        if not any(candidate.fits for candidate in pool):
            least = min(candidate.design.multipliers for candidate in pool)
            pool = [c for c in pool if c.design.multipliers == least]
            pool = [c for c in pool if c.strategy == pool[0].strategy]
            if self.hardware.multipliers is None:
                return min(pool, key=lambda c: max(c.resources[n] / room[n] for n in room))
        else:
            pool = _contenders([candidate for candidate in pool if candidate.fits])
        quickest = min(pool, key=lambda candidate: candidate.seconds)
        pool = [c for c in pool if c.strategy == quickest.strategy]
        return min(
            (c for c in pool if c.cost.cycles <= quickest.cost.cycles * _CLOSE), key=self._oddness
        )

    def _with_extras(self, chosen: Candidate) -> Candidate:
        """With each unit that only saves time, if it fits and saves enough."""
        is_simulated = self._is_simulated(chosen)
        for unit, gain in _EXTRAS.items() if chosen.strategy == RESIDENT else ():
            design = dataclasses.replace(chosen.design, units=chosen.design.units | unit)
            larger = self._candidate(design, chosen.strategy)
            if larger.seconds * gain > chosen.seconds:
                continue
            if not (larger.fits or is_simulated):  # a smaller array may have room for it
                larger = self._quickest(design.units)
            if (larger.fits or is_simulated) and larger.seconds < chosen.seconds:
                chosen = larger
        return chosen

    def _is_simulated(self, chosen: Candidate) -> bool:
        """Whether no target was named, and the default one is too small anyway."""
        return not (chosen.fits or self.hardware.target)

    def candidates(self, most: int | None = None, extra: Unit = _NONE) -> Iterator[Candidate]:
        """Those of more than `most` multipliers are left out, unless no other is left.

        Each has the `extra` units, and the widest bus with which it fits.
        """
        shapes = self._shapes()
        shapes = [s for s in shapes if most is None or s[0] * s[1] <= most] or [
            s for s in shapes if s[0] * s[1] == min(a * b for a, b in shapes)
        ]
        for (lanes, columns), buffers in itertools.product(shapes, _BUFFERS):
            widest = self._design(lanes, columns, *buffers)
            designs = [
                dataclasses.replace(widest, bus_bits=bus_bits, units=widest.units | extra)
                for bus_bits in _BUSES
                if bus_bits <= widest.bus_bits
            ]
            fitting = (design for design in designs if next(self._strategies(design)).fits)
            yield from self._strategies(next(fitting, designs[0]))

    def misfit(self, designs: Sequence[Design] = ()) -> str | None:
        """What runs out, and the way out."""
        target, best = self.target, None if designs else self.best()
        needs = [estimate_resources(design, target.family) for design in designs]
        resources = best.resources if best else _largest(needs)
        design = best.design if best else designs[0]
        if short := shortages(resources, target):
            usable = {name: int(target.room[name] * FILL[name]) for name in short}
            lacks = ", ".join(f"{resources[n]:,} {RESOURCES[n]} (of {usable[n]:,})" for n in short)
            return (
                f"{design.lanes} x {design.columns} multipliers need more than {target.name} can "
                f"give: {lacks}; {self._nearest(design)}"
            )
        size = Image(self.program, design).memory.beats * design.beat_bytes
        if size > target.dram_bytes:
            return (
                f"a step needs {size / 2**20:,.1f} MiB of DRAM, and {target.name} has "
                f"{target.dram_bytes / 2**20:,.1f}; use a smaller --batch-size or a larger --target"
            )
        return None

    def _nearest(self, design: Design) -> str:
        free = dataclasses.replace(self.hardware, multipliers=None, lanes=None, parameters=())
        pool = [c for c in Search(self.program, free).candidates(design.multipliers) if c.fits]
        if not pool:
            return "no design fits it, so use fewer --bits or a larger --target"
        nearest = max(pool, key=lambda c: (c.strategy == RESIDENT, c.design.multipliers))
        free = dataclasses.replace(
            free, multipliers=nearest.design.multipliers, strategy=nearest.strategy
        )
        return f"the nearest design that fits is {choose(self.program, free)}"

    def _shapes(self) -> list[tuple[int, int]]:
        multipliers, lanes = self.hardware.multipliers, self.hardware.lanes
        if lanes not in (None, *_LANES):
            raise FtrainError(f"--lanes must be a power of two from 4 to 256, not {lanes}")
        shapes = list(itertools.product([lanes] if lanes else _LANES, _COLUMNS))
        if allowed := [s for s in shapes if multipliers in (None, s[0] * s[1])]:
            return allowed
        least, most = (a * b for a, b in (shapes[0], shapes[-1]))
        raise FtrainError(
            f"--multipliers must be a power of two from {least} to {most}"
            f"{f' for {lanes} lanes' if lanes else ''}, not {multipliers}"
        )

    def _design(self, lanes: int, columns: int, vectors: int, weights: int, sums: int) -> Design:
        multipliers, target = lanes * columns, self.target
        bus_bits = min(multipliers, 512, MEMORY_WORD_BITS * min(lanes, BANKS * columns))
        if multipliers <= target.room["dsp"]:  # a larger one can only be simulated
            bus_bits = min(bus_bits, target.bus_bits)
        base = self._base
        return Design(
            base.bits,
            lanes,
            columns,
            bus_bits=max(bus_bits, 64),
            burst=max(min(base.burst, target.longest_burst), 8),
            vectors=vectors,
            weight_rows=weights,
            gradient_rows=sums,
            sum_bits=base.sum_bits,
            gradient_bits=base.gradient_bits,
        )

    def _strategies(self, design: Design) -> Iterator[Candidate]:
        if self.hardware.strategy != PER_MODULE:
            yield (resident := self._candidate(design, RESIDENT))
            # Reconfiguring only slows a step, so it is the last way to fit a target that was named.
            is_bound = self.hardware.strategy or self._needs_engine
            if resident.fits or is_bound or not self.hardware.target:
                return
        yield self._candidate(design, PER_MODULE)

    def _candidate(self, design: Design, strategy: str) -> Candidate:
        every = self._module_units(design.units) if strategy == PER_MODULE else {design.units}
        parts = (dataclasses.replace(design, units=units) for units in every)
        resources = _largest([estimate_resources(part, self.target.family) for part in parts])
        return Candidate(design, strategy, resources, not shortages(resources, self.target), self)

    def _find_module_units(self, units: Unit) -> set[Unit]:
        kinds = self.model_of(units).jobs(self._base, self.program.capacity)
        return {job.units for jobs in kinds.values() for job in jobs}

    @cached_property
    def products(self) -> int:
        """How many a step makes, on any design."""
        return self.model_of(self._base.units).products(self._base, self.program.capacity)

    def _oddness(self, candidate: Candidate) -> tuple[float, ...]:
        design = candidate.design
        buffers = _BUFFERS.index((design.vectors, design.weight_rows, design.gradient_rows))
        columns = abs(log2(design.columns) - log2(self._base.columns))
        return design.multipliers, buffers, columns, candidate.seconds


def _contenders(pool: list[Candidate]) -> list[Candidate]:
    """Each strategy's candidates, from the largest arrays down until they fall clearly behind."""
    kept = []
    for strategy in (RESIDENT, PER_MODULE):
        own = sorted((c for c in pool if c.strategy == strategy), key=_size, reverse=True)
        fewest = math.inf
        for multipliers, group in itertools.groupby(own, _size):
            alike = list(group)
            if alike[0].products / multipliers > fewest * _CLOSE:
                break  # no need to price them
            if (cycles := min(candidate.cost.cycles for candidate in alike)) > fewest * _CLOSE:
                break
            fewest = min(fewest, cycles)
            kept += alike
    return kept


def _size(candidate: Candidate) -> int:
    return candidate.design.multipliers


def _largest(needs: Sequence[dict[str, int]]) -> dict[str, int]:
    return {name: max(need[name] for need in needs) for name in RESOURCES}
