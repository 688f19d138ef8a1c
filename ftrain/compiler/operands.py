"""Where a job loads its operands from, through the specs that never run."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ftrain.compiler import views
from ftrain.compiler.buffers import Joined, Planes
from ftrain.compiler.descriptors import Table
from ftrain.compiler.fusion import Fusion
from ftrain.compiler.memory import MemoryMap
from ftrain.ir import specs
from ftrain.ir.specs import Arguments, Tensor
from ftrain.isa import formats
from ftrain.isa.design import Unit

WithTable = specs.Lookup | specs.LookupGradient | specs.SoftmaxGradient
_Parts = tuple[tuple[specs.Concat, int], ...]


class LoadSettings(NamedTuple):
    """What some loads are told at each run: how to index a table, or how to align their words."""

    indexed: WithTable | None = None
    parts: _Parts = ()  # which they are of each `Concat`, the innermost first

    def fields(self, arguments: Mapping[str, Arguments], bits: int) -> dict[str, int]:
        found = {"index_shift": arguments[self.indexed.name].index_shift if self.indexed else 0}
        for name, (concat, part) in zip(formats.ALIGNMENTS, self.parts, strict=False):
            shift, _, factors = arguments[concat.name]
            # A factor is a power of two, or zero; and no word outlasts a shift by its own width.
            found[name] = shift + 1 - factors[part].bit_length() if factors[part] else bits
        return found


class Operands:
    """Finds the operands of one job, and collects the tables and settings that their loads need."""

    def __init__(self, fusion: Fusion, memory: MemoryMap) -> None:
        self._fusion, self._memory = fusion, memory
        self.tables: dict[Table, WithTable] = {}
        self.settings: list[LoadSettings] = []

    def read(self, x: Tensor, within: _Parts = ()) -> Planes:
        """Where to load `x` from."""
        implied = self._fusion.implied
        if isinstance(concat := implied.get(x.name), specs.Concat):
            parts = views.parts(concat, x.shape)
            sources = [self.read(part, ((concat, n), *within)) for n, part in enumerate(parts)]
            edges = [0, *itertools.accumulate(part.shape[concat.axis] for part in parts)]
            joined = Joined(concat.axis, edges, sources)
            return Planes(0, 0, 0, 0, self._memory.design.slices, joined=joined)
        source, channels, lookup = views.origin(x, implied)
        planes = self._memory.planes(source)
        if within:
            planes = planes._replace(settings=self._add(LoadSettings(parts=within)))
        if lookup:
            planes = self._through(lookup, planes)
        return planes if channels is None else planes.reordered(channels)

    def flat(self, x: Tensor) -> Planes:
        return self.read(x.flattened())

    def positive(self, x: Tensor) -> Planes:
        """`x`, flat, to be loaded as 1 where it is positive and 0 elsewhere."""
        return self.flat(x)._replace(target=formats.POSITIVE)

    def looked_up(self, spec: specs.Lookup | specs.LookupGradient) -> Planes:
        """The input of `spec`, flat, to be loaded through its table."""
        return self._through(spec, self.flat(spec.x))

    def table(self, spec: WithTable, target: int) -> Table:
        """A copy of the table of `spec`."""
        # A function's table is indexed by a word's own bits, which put the negative half last.
        turn = spec.table.size // 2 if target == formats.TABLE else 0
        beats = self._memory.design.table_beats
        address = self._memory.copy(
            spec.table, beats, lambda table: np.roll(table, turn).astype("<i2"), form=target
        )
        self.tables.setdefault(table := Table(target, address, beats), spec)
        return table

    def _through(self, spec: specs.Lookup | specs.LookupGradient, planes: Planes) -> Planes:
        """The job's own settings index its first table. Only wide words need a shift at all."""
        table, words = self.table(spec, formats.TABLE), self._memory.design.words
        planes = planes._replace(target=formats.LOOKUP, table=table)
        if words.bits == words.index_bits or spec is next(iter(self.tables.values())):
            return planes
        assert Unit.FUSION in self._fusion.units
        return planes._replace(settings=self._add(LoadSettings(spec)))

    def _add(self, settings: LoadSettings) -> int:
        self.settings.append(settings)
        return len(self.settings) - 1
