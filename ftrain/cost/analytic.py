"""A whole program's cost by the compiler's analytic model, without writing any descriptor.

It is quick enough for searches to rank designs with it.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from ftrain.compiler.fusion import Fusion, StagedModule
from ftrain.compiler.jobs import Job
from ftrain.compiler.memory import MemoryMap
from ftrain.compiler.module_jobs import build_jobs
from ftrain.ir.maps import Map
from ftrain.ir.specs import Array, Program, Spec, Tensor
from ftrain.isa.design import BASIC_UNITS, Design, Unit


class Cost(NamedTuple):
    cycles: float
    stepping: float  # of those, how many the array needs when it never waits
    beats: float  # to and from memory


def total(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


class AnalyticModel:
    """Prices a program's modules on any design, by building their jobs.

    So it refuses what the compiler refuses. Modules that differ only in their names, such as the
    steps of a recurrent layer, are of one *kind*, which is priced once.
    """

    def __init__(
        self,
        program: Program,
        units: Unit = BASIC_UNITS,
        modules: Sequence[StagedModule] | None = None,
    ) -> None:
        """`modules` are those of a compiled image, for a design with these `units`."""
        self._fusion = Fusion(program, units)
        self.implied = self._fusion.implied
        self.modules = self._fusion.modules if modules is None else modules
        firsts: dict[Hashable, int] = {}
        # For each module, the number of the first one of its kind.
        self.kinds = [
            firsts.setdefault((self._nameless(module.specs), len(module.hidden)), index)
            for index, module in enumerate(self.modules)
        ]
        self._firsts = list(firsts.values())

    def jobs(self, design: Design, samples: int) -> dict[int, list[Job]]:
        """Those of each kind."""
        memory = MemoryMap(design, samples)
        return {n: build_jobs(self.modules[n], self._fusion, memory) for n in self._firsts}

    def costs(self, design: Design, samples: int, beat: float) -> list[Cost]:
        """Each module's, where memory takes `beat` cycles for one."""
        by_kind = {
            kind: total([_job_cost(job, beat) for job in jobs])
            for kind, jobs in self.jobs(design, samples).items()
        }
        return [by_kind[kind] for kind in self.kinds]

    def products(self, design: Design, samples: int) -> int:
        """How many the array makes with the layers' weights. Skipped zeros do not count."""
        jobs = self.jobs(design, samples)
        passes = (each for kind in self.kinds for job in jobs[kind] for each in job.passes)
        return samples * sum(each.products for each in passes)

    def _nameless(self, value: Any) -> Hashable:
        """All that decides the cost of a spec, or of one of its fields."""
        if isinstance(value, Tensor):
            return value.shape, self._nameless(self.implied.get(value.name))
        if isinstance(value, Array):
            return value.shape, value.dtype
        if isinstance(value, Map) and (least := value.indices.min()) > 0:
            return Map.of(value.axis, value.inputs, value.indices - least, value.weights)
        if isinstance(value, Spec):
            fields = [getattr(value, name) for name in value.__dataclass_fields__ if name != "name"]
            # Following its own output would lead back to an implied spec.
            own = (f.shape if isinstance(f, Tensor) and f.name == value.name else f for f in fields)
            return type(value), *map(self._nameless, own)
        if isinstance(value, tuple) and value and isinstance(value[0], Tensor | Spec):
            return tuple(map(self._nameless, value))
        return value


def _job_cost(job: Job, beat: float) -> Cost:
    table = job.table.beats if job.table else 0
    demands = [each.demand for each in job.passes]
    return Cost(
        cycles=job.cycles(beat),
        stepping=sum(demand.steps for demand in demands),
        beats=table + sum(demand.beats for demand in demands),
    )
