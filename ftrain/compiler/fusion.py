"""Which specs the core runs together, to save trips to memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ftrain.compiler import views
from ftrain.ir import specs
from ftrain.ir.fusion import Module, chains
from ftrain.ir.specs import Program, Spec, Tensor
from ftrain.ir.window import Window
from ftrain.isa.design import STAGES, Unit
from ftrain.isa.formats import ALIGNMENTS

# The specs that run as one: any that are implied, one that computes, then a max-pool or a ReLU.
Stage = Sequence[Spec]

_HALVING = Window.square(2, stride=2)
_CONVOLUTIONS = specs.Conv | specs.ConvInputGradient | specs.ConvWeightGradient
# Their jobs have no table of their own, and load their inputs as they are.
_TAKE_TABLES = _CONVOLUTIONS | specs.Product | specs.Add | specs.Concat
# What a chain's later stages can be, and what else its first can.
Link = specs.Product | specs.Add | specs.ReluGradient | specs.LookupGradient
_HEADS = specs.Conv | specs.ConvInputGradient | specs.BatchNormGradient | specs.AvgPoolGradient
_ELEMENT_WISE = Link | specs.Relu | specs.Lookup | specs.Slice | specs.SoftmaxGradient


@dataclass(frozen=True, eq=False)
class StagedModule(Module):
    """A module of the core. One with several stages is a *chain*."""

    stages: tuple[Stage, ...] = ()


class _Use(NamedTuple):
    """How a spec that runs loads a tensor."""

    reader: str
    plane: int | None  # neighbouring values that it takes as one channel; None if it needs all
    takes_table: bool
    shape: specs.Shape | None = None  # in which it loads the tensor, if it can do so part by part
    alignments: int = 0  # for the `Concat`s between them


class Fusion:
    """The modules of a program, on a design with these units.

    `implied` has the specs that never run, by name, because their readers work from their inputs
    instead. Loads can slice, shuffle, broadcast and look up: see `views`. With `Unit.FUSION` they
    also concatenate. With `Unit.SKIP`, a 2x2 max-pool's gradient stays in its short form: a word
    and an argmax for each window.

    If `eager`, jobs use the units wherever they can, also where that is slower.
    """

    def __init__(self, program: Program, units: Unit, eager: bool = False) -> None:
        self.program, self.units, self.eager = program, units, eager
        self._results = {handle.name for handle in program.results}
        self.implied: dict[str, Spec] = {}
        self._find_implied()

    @cached_property
    def modules(self) -> list[StagedModule]:
        runs: list[list[Stage]] = []
        for stage in chains(self.program, self._continues_stage):
            if runs and Unit.FUSION in self.units and self._continues_chain(runs[-1], stage):
                runs[-1].append(stage)
            else:
                runs.append([stage])
        return [self.module(*stages) for stages in runs]

    def module(self, *stages: Stage) -> StagedModule:
        """The module that runs these stages. What only they read never reaches memory."""
        own = tuple(spec for stage in stages for spec in stage)
        running = {spec.name for spec in self.running(own)}

        def stays_inside(name: str) -> bool:
            readers = {reader.name for reader in self.program.readers.get(name, ())}
            return bool(readers) and readers <= running and name not in self._results

        hidden = (s.name for s in own if s.name in self.implied or stays_inside(s.name))
        return StagedModule(own, frozenset(hidden), stages)

    def running(self, some: Sequence[Spec]) -> list[Spec]:
        """Those that are not implied."""
        return [spec for spec in some if spec.name not in self.implied]

    def _find_implied(self) -> None:
        uses: dict[str, list[_Use]] = defaultdict(list)
        with_table: set[str] = set()
        changes_tables = {s.name for s in self.program.specs if self._changes_tables(s)}
        for spec in reversed(self.program.specs):
            own = uses[spec.name]
            if own and spec.name not in self._results and self._is_implied(spec, own, with_table):
                self.implied[spec.name] = spec
                if isinstance(spec, specs.Lookup):
                    with_table |= {use.reader for use in own} - changes_tables
                if not isinstance(spec, specs.MaxPoolGradient):
                    for x, use in _passed_on(spec, own):
                        uses[x.name].append(use)
                    continue
            for handle in spec.inputs:
                if isinstance(handle, Tensor):
                    uses[handle.name].append(self._use(spec, handle))

    def _changes_tables(self, spec: Spec) -> bool:
        """Whether each of its operands may have a table of its own."""
        return Unit.FUSION in self.units and isinstance(spec, Link)

    def _use(self, reader: Spec, x: Tensor) -> _Use:
        takes_table = isinstance(reader, _TAKE_TABLES)
        if self._changes_tables(reader):
            takes_table = x.name not in {each.name for each in transformed(reader)}
        shape = x.shape if Unit.FUSION in self.units and isinstance(reader, _CONVOLUTIONS) else None
        return _Use(reader.name, _plane(reader, x), takes_table, shape)

    def _is_implied(self, spec: Spec, own: list[_Use], with_table: set[str]) -> bool:
        if isinstance(spec, specs.Lookup):
            return all(use.takes_table and use.reader not in with_table for use in own)
        if isinstance(spec, views.Gather):
            planes = {use.plane for use in own}
            return all(plane and views.moves_whole(spec, plane) for plane in planes)
        if isinstance(spec, specs.Concat):
            return all(
                use.shape and use.alignments < len(ALIGNMENTS) and views.parts(spec, use.shape)
                for use in own
            )
        if isinstance(spec, specs.MaxPoolGradient) and spec.window == _HALVING:
            readers = self.program.readers[spec.name]
            return Unit.SKIP in self.units and all(_skips_zeros(r, spec.out) for r in readers)
        return False

    def _continues_stage(self, stage: list[Spec], spec: Spec) -> bool:
        last = stage[-1]
        if last.name in self.implied:
            return True
        if last.name in self._results or self.program.readers.get(last.name) != [spec]:
            return False
        if isinstance(spec, specs.MaxPool) and isinstance(last, specs.Conv):
            return _covers(spec, last)
        return isinstance(spec, specs.Relu)

    def _continues_chain(self, chain: list[Stage], stage: Stage) -> bool:
        """Whether `stage` can follow, tile by tile. It must take earlier results as they are."""
        (head, *tail), spec = self.running(chain[0]), self.running(stage)[0]
        if not (isinstance(head, Link | _HEADS) and isinstance(spec, Link)):
            return False
        if head.out.size != spec.out.size or any(isinstance(s, specs.MaxPool) for s in tail):
            return False
        if len(chain) == STAGES or chain[-1][-1].name in self.program.barriers:
            return False
        made = {earlier[-1].name for earlier in chain}
        loaded = [x for x in spec.inputs if isinstance(x, Tensor) and x.name not in made]
        sources = (views.origin(x.flattened(), self.implied).tensor for x in loaded)
        return made.isdisjoint(x.name for x in (*sources, *transformed(spec)))


def transformed(spec: Spec) -> list[Tensor]:
    """The operands of an element-wise spec that only a load can prepare."""
    if isinstance(spec, specs.ReluGradient):
        return [spec.y]
    return [spec.x] if isinstance(spec, specs.LookupGradient) else []


def _passed_on(spec: Spec, uses: list[_Use]) -> Iterator[tuple[Tensor, _Use]]:
    """How the readers of an implied spec load its inputs."""
    for use in uses:
        if isinstance(spec, specs.Concat):
            assert use.shape
            for part in views.parts(spec, use.shape):
                plane = part.shape[1] * part.shape[2]
                yield part, _Use(use.reader, plane, False, part.shape, use.alignments + 1)
        else:
            assert isinstance(spec, specs.Lookup | views.Gather)
            takes_table = use.takes_table and not isinstance(spec, specs.Lookup)
            yield spec.x, _Use(use.reader, use.plane, takes_table)


def _skips_zeros(reader: Spec, dy: Tensor) -> bool:
    """Whether `reader` can take `dy`, a max-pool's gradient, in its short form."""
    if not isinstance(reader, specs.ConvInputGradient | specs.ConvWeightGradient):
        return False
    return reader.dy == dy and reader.window.stride == (1, 1)


def _plane(reader: Spec, x: Tensor) -> int | None:
    """The values in one channel of `x`, in the shape in which `jobs` has `reader` load it."""
    if isinstance(reader, specs.Resample):
        return None
    if isinstance(reader, specs.Concat):
        return x.shape[2] if reader.axis else 1
    return 1 if isinstance(reader, _ELEMENT_WISE) else x.shape[1] * x.shape[2]


def _covers(pool: specs.MaxPool, conv: specs.Conv) -> bool:
    """Whether the pool takes each sum once."""
    (_, rows, columns), kernel = conv.out.shape, pool.window.kernel
    tiles = pool.window == Window(kernel, kernel) and not (rows % kernel[0] or columns % kernel[1])
    return tiles and pool.x == conv.out
