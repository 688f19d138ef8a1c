"""From a module to its jobs: one, unless fusing its specs does not fit or does not pay."""

import itertools
import math
from collections.abc import Callable, Hashable
from functools import partial

from ftrain.compiler import chains, views
from ftrain.compiler.buffers import Planes
from ftrain.compiler.chain_tiles import choose_chain_tile
from ftrain.compiler.demand import JOB_CYCLES
from ftrain.compiler.fusion import Fusion, Link, StagedModule
from ftrain.compiler.geometry import axes
from ftrain.compiler.jobs import Job, JobBuilder, Pass, Stage, bare_nest, layer_channels
from ftrain.compiler.loop_nests import LoopNest
from ftrain.compiler.memory import MemoryMap
from ftrain.compiler.operands import Operands
from ftrain.compiler.pairs import pairs_channels
from ftrain.compiler.tiles import nest_cycles
from ftrain.ir import specs
from ftrain.ir.specs import Tensor


def build_jobs(module: StagedModule, fusion: Fusion, memory: MemoryMap) -> list[Job]:
    """The job that runs `module`; or two, where it does not fit the buffers or gains nothing."""
    first, *others = module.stages
    running = fusion.running(first)
    if isinstance(running[0], Link) and (others or _tables(running[0], fusion) > 1):
        return list(filter(None, [_chain_job(module, fusion, memory)]))
    if others:
        parts = fusion.module(first), fusion.module(*others)
        apart = [job for part in parts for job in build_jobs(part, fusion, memory)]
        whole, beat = _chain_job(module, fusion, memory), memory.design.beat_cycles
        gains = whole and whole.cycles(beat) < sum(job.cycles(beat) for job in apart)
        return [whole] if whole and (gains or fusion.eager) else apart
    for index, (conv, pool) in enumerate(itertools.pairwise(first), 1):
        if isinstance(conv, specs.Conv) and isinstance(pool, specs.MaxPool):
            if not _pools_in_passing(conv, pool, memory, fusion.eager):
                parts = fusion.module(first[:index]), fusion.module(first[index:])
                return [JobBuilder(part, fusion, memory).job for part in parts]
    return [JobBuilder(module, fusion, memory).job]


def _tables(spec: Link, fusion: Fusion) -> int:
    """How many the operands of `spec` pass through."""
    tensors = (x.flattened() for x in spec.inputs if isinstance(x, Tensor))
    found = sum(views.origin(x, fusion.implied).lookup is not None for x in tensors)
    return found + isinstance(spec, specs.LookupGradient)


def _chain_job(module: StagedModule, fusion: Fusion, memory: MemoryMap) -> Job | None:
    """The job that runs the stages in turn, on one tile after another. None if they do not fit."""
    job = Job(module, [], Operands(fusion, memory), is_chain=True)
    head: tuple[LoopNest, ...] = ()
    if not isinstance(fusion.running(module.specs)[0], Link):
        builder = JobBuilder(fusion.module(module.stages[0]), fusion, memory)
        job.stages, job.operands, head = builder.job.stages, builder.operands, tuple(builder.nests)
    operands: dict[Hashable, Planes] = {}
    # For each stage, its inputs: the name of an earlier one's result, or the key of an operand.
    inputs: dict[str, list[Hashable]] = {module.stages[0][-1].name: []} if head else {}
    for stage in module.stages[len(inputs) :]:
        spec = fusion.running(stage)[0]
        assert isinstance(spec, Link)
        holds, relu = not isinstance(spec, specs.Add), isinstance(stage[-1], specs.Relu)
        job.stages.append(Stage(spec, {"holds": holds, "relu": relu}))
        keys: list[Hashable] = []
        for key, find in _link_operands(spec, job.operands):
            if key not in inputs and key not in operands:
                operands[key] = find()
            keys.append(key)
        inputs[stage[-1].name] = keys
    values, rows, links = [*operands, *inputs], 0, []
    assert isinstance(job.spec, specs.TensorSpec)
    size = job.spec.out.size
    for (name, keys), (spec, _) in zip(inputs.items(), job.stages, strict=True):
        out = None if name in module.hidden else memory.planes(Tensor(name, (size, 1, 1)))
        adds = isinstance(spec, specs.Add)
        links.append(chains.Link(tuple(map(values.index, keys)), out, rows if adds else None))
        rows += adds
    if rows:
        job.factors = memory.take(rows * memory.design.row_beats)
    chain = chains.Chain(
        size=size,
        operands=tuple(operands.values()),
        links=tuple(links),
        head=head,
        factors=job.factors or 0,
    )
    if not (chosen := choose_chain_tile(chain, memory.blocks, memory.design)):
        return None
    for number, (link, (_, modes)) in enumerate(zip(links, job.stages, strict=True)):
        modes.update(keeps=chain.keeps(number), withholds=link.out is None)
    add_to = partial(chains.schedule_chain, chain=chain, tile=chosen[0], design=memory.design)
    job.passes.append(Pass(add_to, chosen[1], sum(nest.products for nest in head)))
    return job


def _link_operands(spec: Link, operands: Operands) -> list[tuple[Hashable, Callable[[], Planes]]]:
    """What `spec` multiplies or adds. Each has a key: its name, if it is loaded as it is."""

    def plain(x: Tensor) -> tuple[Hashable, Callable[[], Planes]]:
        return x.name, partial(operands.flat, x)

    match spec:
        case specs.Add():
            return list(map(plain, spec.parts))
        case specs.Product():
            return [plain(spec.x), plain(spec.factor)]
        case specs.ReluGradient():
            return [plain(spec.dy), ((spec.y.name,), partial(operands.positive, spec.y))]
    return [plain(spec.dy), (spec, partial(operands.looked_up, spec))]


def _pools_in_passing(
    conv: specs.Conv, pool: specs.MaxPool, memory: MemoryMap, eager: bool
) -> bool:
    """Whether a whole window of sums fits the buffers, and is quicker than a pass of its own.

    The sums of a window must have the same taps, so they cannot skip the padding.
    """
    blocks, design = memory.blocks, memory.design
    channels = layer_channels(conv.x, conv.out, conv.groups, memory)
    rows, columns = axes(conv.x.shape, conv.window)

    def cycles(nest: LoopNest) -> float:
        pairs = pairs_channels(conv, [nest], blocks, design, eager)
        return nest_cycles(nest.paired() if pairs else nest, blocks, design)

    fused = cycles(bare_nest(channels, (rows.framed(), columns.framed()), pool.window.kernel))
    if eager or not any(conv.window.padding):
        return fused < math.inf
    moved = (pool.x.size + len(pool.outputs) * pool.out.size) * blocks * design.slices
    apart = cycles(bare_nest(channels, (rows, columns))) + moved * design.beat_cycles + JOB_CYCLES
    return fused < apart
