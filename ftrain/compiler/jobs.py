"""What the core does for each spec: the one place that maps operations onto the array."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ftrain.compiler import packing, resampling, softmax
from ftrain.compiler.buffers import Frame, Planes
from ftrain.compiler.demand import JOB_CYCLES, Demand
from ftrain.compiler.descriptors import Schedule, Table
from ftrain.compiler.fusion import Fusion, StagedModule
from ftrain.compiler.geometry import Axis, Channels, axes
from ftrain.compiler.gradients import GradientNest, schedule_gradient
from ftrain.compiler.loop_nests import ByPosition, ByTap, Filters, LoopNest, schedule_loop_nest
from ftrain.compiler.memory import MemoryMap, Region
from ftrain.compiler.operands import LoadSettings, Operands
from ftrain.compiler.pairs import pairs_channels, pairs_positions
from ftrain.compiler.tiles import choose_gradient_tile, choose_tile
from ftrain.errors import FtrainError
from ftrain.ir import specs
from ftrain.ir.specs import Array, Spec, Tensor
from ftrain.ir.window import Window
from ftrain.isa import formats
from ftrain.isa.design import BANKS, Unit
from ftrain.numbers import ceil_div

_UNITS = {
    "skips": Unit.SKIP,
    "pools_terms": Unit.POOL,
    "pools_sums": Unit.POOL,
    "softmax": Unit.SOFTMAX,
    "pairs": Unit.PAIRS,
}


class Pass(NamedTuple):
    """One loop nest of a job."""

    add_to: Callable[..., None]  # adds its descriptors to a schedule, for a number of `blocks`
    demand: Demand  # for a full batch
    products: int = 0  # with a layer's weights, for one sample


class Stage(NamedTuple):
    """A spec that computes, and those of its settings that no run changes."""

    spec: Spec
    modes: dict[str, int]


@dataclass
class Job:
    """A module as the core runs it: its stages, what its loads need, and its passes over memory."""

    module: StagedModule
    stages: list[Stage]
    operands: Operands
    factors: int | None = None  # the address at which each run leaves those of its stages
    passes: list[Pass] = field(default_factory=list)
    is_chain: bool = False

    @property
    def spec(self) -> Spec:
        return self.stages[0].spec

    @property
    def settings(self) -> dict[str, int]:
        """Those of its first stage."""
        return self.stages[0].modes

    @property
    def load_settings(self) -> list[LoadSettings]:
        return self.operands.settings

    @property
    def table(self) -> Table | None:
        """The first that it uses."""
        return next(iter(self.operands.tables), None)

    @property
    def indexed(self) -> Spec | None:
        """Whose index shift that table takes."""
        return next(iter(self.operands.tables.values()), None)

    @property
    def units(self) -> Unit:
        """The parts of a design that it uses."""
        units = Unit.GRADIENTS if self.settings.get("across") else Unit.SUMS
        for mode, unit in _UNITS.items():
            if self.settings.get(mode):
                units |= unit
        if self.is_chain or self.load_settings:
            units |= Unit.FUSION
        return units | Unit.TABLES if self.table and self.table.target == formats.TABLE else units

    def cycles(self, beat: float) -> float:
        """By the analytic model, where memory takes `beat` cycles for one."""
        passes = sum(float(each.demand.cycles(beat)) for each in self.passes)
        return passes + (self.table.beats * beat if self.table else 0) + JOB_CYCLES

    def add_to(self, schedule: Schedule, blocks: int) -> None:
        """Add the descriptors that do its work on `blocks` blocks of the batch."""
        if not self.is_chain:  # whose head should start first
            schedule.prepare(self.table)
        for each in self.passes:
            each.add_to(schedule, blocks=blocks)


def bare_nest(
    channels: Channels, shape: tuple[Axis, Axis], pool: tuple[int, int] | None = None
) -> LoopNest:
    """A convolution without addresses, to be priced."""
    nowhere = (Planes(0, 0, 0, 0, 0),)
    return LoopNest(
        sources=nowhere,
        outputs=nowhere,
        channels=channels,
        weights=Filters(0),
        rows=shape[0],
        columns=shape[1],
        pool=pool,
    )


def layer_channels(x: Tensor, out: Tensor, groups: int, memory: MemoryMap) -> Channels:
    return Channels(groups, x.shape[0] // groups, out.shape[0] // groups, memory.design.columns)


def _transposed(shape: tuple[Axis, Axis]) -> list[tuple[Axis, Axis]]:
    """The sliding sums that together carry a gradient back through a window."""
    return list(itertools.product(shape[0].transposed(), shape[1].transposed()))


class JobBuilder:
    """Builds the job of a module with one stage, and reserves the memory that it needs."""

    def __init__(self, module: StagedModule, fusion: Fusion, memory: MemoryMap) -> None:
        self.implied, self.memory, self.design = fusion.implied, memory, memory.design
        self.operands = operands = Operands(fusion, memory)
        self.read, self.flat = operands.read, operands.flat
        self.eager = fusion.eager
        self.nests: list[LoopNest] = []
        spec, *self.tail = fusion.running(module.specs)
        self.job = Job(module, [Stage(spec, {})], operands)
        self.modes = self.job.settings
        self.modes["relu"] = isinstance(module.specs[-1], specs.Relu)
        match spec:
            case specs.Conv():
                self.conv(spec)
            case specs.ConvInputGradient():
                self.input_gradient(spec)
            case specs.ConvWeightGradient():
                self.weight_gradient(spec)
            case specs.BatchNormGradient():
                self.batch_norm_gradient(spec)
            case specs.Product():
                self.product(spec.x, self.flat(spec.factor), spec.out)
            case specs.MaxPool():
                self.max_pool(spec)
            case specs.MaxPoolGradient():
                self.modes.update(holds=True, matches=True)
                taps = ByTap(columns=spec.window.kernel[1])
                self.pool_gradient(spec, (spec.dy, spec.argmax), taps)
            case specs.AvgPool():
                weights = self.reciprocals(spec.reciprocals, of_output=True)
                self.by_channel(
                    (spec.x,), (self.out(spec.out),), weights, axes(spec.x.shape, spec.window)
                )
            case specs.AvgPoolGradient():
                self.pool_gradient(spec, (spec.dy,), self.reciprocals(spec.reciprocals, False))
            case specs.Relu():
                self.pointwise((self.flat(spec.x),), spec.out, self.ones(1))
            case specs.Lookup():
                self.pointwise((operands.looked_up(spec),), spec.out, self.ones(1))
            case specs.ReluGradient():
                self.product(spec.dy, operands.positive(spec.y), spec.out)
            case specs.LookupGradient():
                self.product(spec.dy, operands.looked_up(spec), spec.out)
            case specs.Add():
                self.pointwise(
                    tuple(map(self.flat, spec.parts)), spec.out, ByTap(self.factors(2), 2)
                )
            case specs.Concat():
                self.concat(spec)
            case specs.Slice():
                kept = spec.start * math.prod(spec.x.shape[1:]) + np.arange(spec.out.size)
                self.pointwise((self.flat(spec.x).reordered(kept),), spec.out, self.ones(1))
            case specs.Resample():
                self.resample(spec)
            case specs.SoftmaxGradient():
                self.softmax(spec)
            case _:
                raise FtrainError(
                    f"{spec.name} is a {type(spec).__name__}, which the core cannot run"
                )

    def conv(self, spec: specs.Conv) -> None:
        channels = layer_channels(spec.x, spec.out, spec.groups, self.memory)
        x, shape = self.read(spec.x), axes(spec.x.shape, spec.window)
        pool = next((later for later in self.tail if isinstance(later, specs.MaxPool)), None)
        window = pool.window.kernel if pool else None
        if pool and any(spec.window.padding):
            x = self.framed(x, spec, *spec.window.padding[:2])
            shape = shape[0].framed(), shape[1].framed()
        pairs = self.pairs(spec, [bare_nest(channels, shape, window)])
        pack, taps = packing.forward_filters, spec.window.taps
        filters = self.filters(spec.weight, channels, taps, pack, pairs=pairs)
        outputs = self.pooled(pool) if pool else (self.out(spec.out),)
        self.modes["pools_sums"] = bool(pool)
        self.add((x,), outputs, channels, filters, shape, bias=self.bias(spec.bias), pool=window)

    def framed(
        self, x: Planes, spec: specs.Conv | specs.ConvWeightGradient, top: int = 0, left: int = 0
    ) -> Planes:
        """`x` among the zeros of the spec's padding, with its first value at `top` and `left`."""
        if not any(spec.window.padding):
            return x
        _, rows, columns = spec.x.shape
        padded_row = columns + sum(spec.window.padding[1::2])
        zeros = self.memory.constant(np.zeros(padded_row * self.design.lanes, "<i2"))
        return x._replace(frame=Frame(range(top, top + rows), range(left, left + columns), zeros))

    def pairs(self, spec: specs.Conv | specs.ConvInputGradient, nests: list[LoopNest]) -> bool:
        """Whether these sums are quicker two terms at a time. If so, the job takes that mode."""
        if found := pairs_channels(spec, nests, self.memory.blocks, self.design, self.eager):
            self.modes.update(pairs=True, pitch=1)
        return found

    def batch_norm_gradient(self, spec: specs.BatchNormGradient) -> None:
        channels = Channels(spec.out.shape[0], 1, 1, self.design.columns)
        filters = self.filters(spec.weight, channels, spec.terms, packing.forward_filters)
        sources = (self.read(spec.dy), self.read(spec.x))
        shape, bias = axes(spec.x.shape, Window()), self.bias(spec.bias)
        self.add(sources, (self.out(spec.out),), channels, filters, shape, bias=bias)

    def bias(self, bias: Array | None) -> int | None:
        """The address of a copy of `bias`, which the job will add."""
        self.modes["adds_bias"] = bool(bias)
        arrange = partial(packing.biases, beat_bytes=self.design.beat_bytes)
        return self.memory.copy(bias, bias.size, arrange) if bias else None

    def input_gradient(self, spec: specs.ConvInputGradient) -> None:
        """A convolution of `dy` for each remainder of the stride. See `Axis.transposed`."""
        channels = layer_channels(spec.dy, spec.out, spec.groups, self.memory)
        shape, (dy, argmax) = axes(spec.out.shape, spec.window), self.unpooled(spec.dy)
        sources = (dy, argmax) if argmax else (dy,)
        if argmax:
            # A convolution and a pool together read a window one larger, at every other place.
            rows, columns = (
                a._replace(outputs=a.outputs // 2, kernel=a.kernel + 1, stride=2) for a in shape
            )
            shape = rows, columns
        bare = [bare_nest(channels, each) for each in _transposed(shape)]
        pairs = not argmax and self.pairs(spec, bare)
        for rows, columns in _transposed(shape):
            filters = self.filters(
                spec.weight,
                channels,
                rows.kernel * columns.kernel,
                packing.backward_filters,
                rows=rows,
                columns=columns,
                skips=bool(argmax),
                pairs=pairs,
            )
            self.add(sources, (self.out(spec.out),), channels, filters, (rows, columns))

    def weight_gradient(self, spec: specs.ConvWeightGradient) -> None:
        """Reserve the sums, tell memory how to decode them, and add the pass that makes them."""
        memory, design = self.memory, self.design
        channels = layer_channels(spec.x, spec.dy, spec.groups, memory)
        (rows, columns), (dy, argmax) = axes(spec.x.shape, spec.window), self.unpooled(spec.dy)
        if argmax:
            rows, columns = (a._replace(outputs=a.outputs // 2, stride=2) for a in (rows, columns))
        wide, has_bias = spec.weight_sums.dtype == "int64", bool(spec.bias_sums)
        panel_rows = has_bias + math.prod(spec.weight_sums.shape[1:])
        panel_beats = panel_rows * design.gradient_beats(wide)
        beats = channels.sweeps * channels.panels * panel_beats
        region = Region(memory.take(beats), beats)
        for array, kept in zip(spec.outputs, (slice(has_bias, None), slice(1)), strict=False):
            assert isinstance(array, Array)
            extract = partial(
                packing.gradient_sums,
                channels=channels,
                panel_rows=panel_rows,
                rows=kept,
                wide=wide,
            )
            memory.result(array, region, extract)
        x = self.framed(self.read(spec.x), spec)
        gradient = GradientNest(
            x=x,
            dy=dy,
            argmax=argmax,
            sums=region.address,
            channels=channels,
            rows=rows,
            columns=columns,
            has_bias=has_bias,
            wide=wide,
            squares=spec.x == spec.dy
            and spec.window == Window()
            and spec.groups == spec.x.shape[0],
        )
        pairs = pairs_positions(spec.window, gradient, memory.blocks, design, self.eager)
        gradient = replace(gradient, pairs=pairs)
        tile, demand = choose_gradient_tile(gradient, memory.blocks, design)
        pitch = columns.stride if pairs else tile.pitch
        self.modes.update(holds=True, across=True, wide=wide, pairs=pairs, pitch=pitch)
        add_to = partial(schedule_gradient, gradient=gradient, tile=tile, design=design)
        self.job.passes.append(Pass(add_to, demand, gradient.products))

    def max_pool(self, spec: specs.MaxPool) -> None:
        self.modes["pools_terms"] = True
        ones = self.ones(spec.window.taps)._replace(columns=spec.window.kernel[1])
        self.by_channel((spec.x,), self.pooled(spec), ones, axes(spec.x.shape, spec.window))

    def pool_gradient(
        self,
        spec: specs.MaxPoolGradient | specs.AvgPoolGradient,
        sources: tuple[Tensor, ...],
        weights: ByTap | ByPosition,
    ) -> None:
        """Spread each value of `sources[0]` back over its window."""
        for shape in _transposed(axes(spec.out.shape, spec.window)):
            self.by_channel(sources, (self.out(spec.out),), weights, shape)

    def softmax(self, spec: specs.SoftmaxGradient) -> None:
        self.modes["softmax"] = True
        self.operands.table(spec, formats.POWERS)
        work = softmax.Softmax(
            self.flat(spec.x),
            self.flat(spec.targets)._replace(target=formats.NONZERO),
            self.out(spec.out.flattened()),
            spec.x.size,
            self.memory.constant(self.memory.weight_rows(np.array(softmax.FACTORS))),
        )
        add_to = partial(softmax.schedule_softmax, softmax=work, design=self.design)
        demand = softmax.softmax_demand(work, self.memory.blocks, self.design)
        self.job.passes.append(Pass(add_to, demand))

    def product(self, x: Tensor, held: Planes, out: Tensor) -> None:
        """Multiply element by element. The cells hold one factor, in place of a weight."""
        self.modes["holds"] = True
        self.pointwise((self.flat(x), held), out, ByTap())

    def pointwise(self, sources: tuple[Planes, ...], out: Tensor, weights: ByTap) -> None:
        """Add up the weighted sources, element by element."""
        channels = Channels(out.size, 1, 1, self.design.columns)
        self.add(sources, (self.out(out.flattened()),), channels, weights, (Axis(), Axis()))

    def concat(self, spec: specs.Concat) -> None:
        """A pass for each part, which copies it to its place, times its factor."""
        factors, start = self.factors(len(spec.parts)), 0
        for index, part in enumerate(spec.parts):
            row, first = divmod(index, BANKS)
            factor = ByTap(factors + row * self.design.row_beats, first + 1, first=first)
            width = part.shape[2] if spec.axis else 1
            count = part.size // width
            if spec.axis:  # each row of the part goes into a longer one
                out = self.out(Tensor(spec.name, (count, 1, spec.out.shape[2])))
            else:
                out = self.out(spec.out.flattened())
            self.add(
                (self.read(Tensor(part.name, (count, 1, width))),),
                (out._replace(address=out.at(0, column=start)),),
                Channels(count, 1, 1, self.design.columns),
                factor,
                (Axis(), Axis(width, width)),
            )
            start += width if spec.axis else count

    def resample(self, spec: specs.Resample) -> None:
        memory, design = self.memory, self.design
        work = resampling.Resampling(
            x=memory.planes(spec.x),
            out=self.out(spec.out),
            map=spec.map,
            free=spec.x.size // spec.map.inputs,
            weights=memory.constant(memory.weight_rows(resampling.weight_words(spec.map))),
        )
        add_to = partial(resampling.schedule_resampling, work=work, design=design)
        demand = resampling.resampling_demand(work, memory.blocks, design)
        self.job.passes.append(Pass(add_to, demand))

    def by_channel(
        self,
        sources: tuple[Tensor, ...],
        outputs: tuple[Planes, ...],
        weights: ByTap | ByPosition,
        shape: tuple[Axis, Axis],
    ) -> None:
        """Slide a window over each channel by itself, as a pool does."""
        channels = Channels(sources[0].shape[0], 1, 1, self.design.columns)
        self.add(tuple(map(self.read, sources)), outputs, channels, weights, shape)

    def add(
        self,
        sources: tuple[Planes, ...],
        outputs: tuple[Planes, ...],
        channels: Channels,
        weights: Filters | ByTap | ByPosition,
        shape: tuple[Axis, Axis],
        *,
        bias: int | None = None,
        pool: tuple[int, int] | None = None,
    ) -> None:
        """Give the job a pass over this loop nest, with its quickest tile."""
        nest = LoopNest(
            sources=sources,
            outputs=outputs,
            channels=channels,
            weights=weights,
            rows=shape[0],
            columns=shape[1],
            holds=bool(self.modes.get("holds")),
            largest=bool(self.modes.get("pools_terms")),
            bias=bias,
            pool=pool,
        )
        if self.modes.get("pairs"):
            nest = nest.paired()
        chosen = choose_tile(nest, self.memory.blocks, self.design)
        assert chosen
        tile, demand = chosen
        self.nests.append(nest)
        add_to = partial(schedule_loop_nest, nest=nest, tile=tile, design=self.design)
        self.job.passes.append(Pass(add_to, demand, nest.products))

    def out(self, tensor: Tensor) -> Planes:
        """Where the last spec's result goes, in the shape of `tensor`."""
        return self.memory.planes(Tensor(self.job.module.specs[-1].name, tensor.shape))

    def pooled(self, pool: specs.MaxPool) -> tuple[Planes, ...]:
        """Where a max-pool's words go, and its argmax if that is wanted."""
        self.modes[formats.SENDS_ARGMAX] = bool(pool.argmax)
        return (self.out(pool.out), *([self.memory.planes(pool.argmax)] if pool.argmax else []))

    def unpooled(self, dy: Tensor) -> tuple[Planes, Planes | None]:
        """Where to load `dy` from. If a max-pool's gradient is implied, its words and argmax."""
        pool = self.implied.get(dy.name)
        if not isinstance(pool, specs.MaxPoolGradient):
            return self.read(dy), None
        self.modes["skips"] = True
        return self.read(pool.dy), self.memory.planes(pool.argmax, formats.ARGMAX)

    def filters(
        self,
        weight: Array,
        channels: Channels,
        taps: int,
        pack: Callable[..., np.ndarray],
        **options: Any,
    ) -> Filters:
        """A copy of `weight` as `pack` lays it out, with `taps` for each input of an output."""
        terms = taps * (channels.inputs + channels.inputs % 2 * options.get("pairs", 0))
        spacing = BANKS if options.get("skips") else 1
        rows = ceil_div(channels.sweeps * channels.panels * terms * spacing, BANKS)
        if not rows:
            return Filters(0, spacing)
        arrange = partial(pack, channels=channels, **options)
        form = (pack, channels, *options.values())
        return Filters(
            self.memory.copy(weight, rows * self.design.row_beats, arrange, form), spacing
        )

    def ones(self, count: int) -> ByTap:
        return ByTap(self.memory.constant(self.memory.weight_rows(np.ones(count))), count)

    def factors(self, count: int) -> int:
        """Room for the weights that align an `Add`'s or a `Concat`'s parts, anew at each run."""
        self.job.factors = self.memory.take(ceil_div(count, BANKS) * self.design.row_beats)
        return self.job.factors

    def reciprocals(self, array: Array, of_output: bool) -> ByPosition:
        """A copy of an average pool's reciprocals, each in a row of its own."""
        beats = self.design.row_beats
        arrange = self.memory.weight_rows
        address = self.memory.copy(
            array, array.size * beats, lambda words: arrange(words.repeat(BANKS))
        )
        return ByPosition(
            Planes(address, 0, 0, array.shape[1] * beats, beats, formats.WEIGHTS), of_output
        )
