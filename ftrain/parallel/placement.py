"""`--parallel pipeline`: which device runs each module, and on how many samples at a time."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from ftrain.compiler.geometry import cut
from ftrain.controllers.module import Placement, Stage, alternating_stages, balanced_stages
from ftrain.cost.analytic import AnalyticModel
from ftrain.cost.designs import PER_MODULE, beat_cycles, choose_design
from ftrain.ir import specs
from ftrain.ir.fusion import Module
from ftrain.ir.specs import Array, Program
from ftrain.isa.design import MEMORY_WORD_BITS
from ftrain.numbers import ceil_div
from ftrain.options import Hardware
from ftrain.targets import load_target

_MICROBATCHES = (1, 2, 4, 8, 16, 32)
# The search for cuts is quadratic, so it tries only about this many places.
_MOST_CUTS = 256


def place(program: Program, hardware: Hardware) -> Placement:
    """The quickest by the analytic model. Where each stage reconfigures, the batch stays whole."""
    model = AnalyticModel(program)
    if hardware.strategy == PER_MODULE:
        return Placement(alternating_stages(model.modules, hardware.devices), program.capacity)
    sizes = dict.fromkeys(ceil_div(program.capacity, count) for count in _MICROBATCHES)
    options = (o for size in sizes for o in _balanced(program, model, size, hardware))
    return min(options, key=lambda option: option[0])[1]


def _balanced(
    program: Program, model: AnalyticModel, microbatch: int, hardware: Hardware
) -> Iterator[tuple[float, Placement]]:
    """Good cuts for this microbatch, and about how many seconds a step then takes."""
    target, modules = load_target(hardware.target), model.modules
    design = choose_design(dataclasses.replace(program, capacity=microbatch), hardware)
    microbatch = min(ceil_div(microbatch, design.lanes) * design.lanes, program.capacity)
    beat, groups = beat_cycles(design, target), _coarse(list(_groups(program, model)))
    own = [cost.cycles for cost in model.costs(design, microbatch, beat)]
    before = np.cumsum([0, *own])[[0, *(group.stop for group in groups)]]
    computing = (before - before[:, None]) / (target.clock_mhz * 1e6)
    joined = [Module(tuple(s for n in group for s in modules[n].specs)) for group in groups]
    moving = _crossing_bytes(program, joined, microbatch) / target.link_bytes_per_second
    count = ceil_div(program.capacity, microbatch)
    # All stages share the link, so cuts that spare it may beat those that balance best.
    weights = (0, 1 / hardware.devices, 1, hardware.devices)
    cuts = [balanced_stages(joined, hardware.devices, computing + w * moving) for w in weights]
    # A slow link is no reason to leave idle the devices that were asked for.
    for stages in (stages for stages in cuts if len(stages) >= len(cuts[0])):
        spans = list(itertools.pairwise(_edges(stages, joined)))
        times = [computing[span] + moving[span] for span in spans]
        slowest = max(*times, sum(moving[span] for span in spans))
        yield sum(times) + (count - 1) * slowest, Placement(stages, microbatch)


def _groups(program: Program, model: AnalyticModel) -> Iterator[range]:
    """Modules that stay together: a pool's gradient keeps its short form only within a device."""
    implied, modules = model.implied, model.modules
    start = 0
    waiting: set[str] = set()
    for index, module in enumerate(modules):
        for spec in module.specs:
            waiting.discard(spec.name)
            if isinstance(spec, specs.MaxPoolGradient) and spec.name in implied:
                waiting.update(reader.name for reader in program.readers[spec.name])
        if not waiting:
            yield range(start, index + 1)
            start = index + 1


def _coarse(groups: list[range]) -> list[range]:
    """`groups`, joined until there are few enough to search."""
    parts = cut(len(groups), ceil_div(len(groups), _MOST_CUTS))
    return [range(groups[part[0]].start, groups[part[-1]].stop) for part in parts]


def _crossing_bytes(program: Program, modules: list[Module], samples: int) -> np.ndarray:
    """`[start, stop]` has what a stage of `modules[start:stop]` receives and sends."""
    home = {spec.name: index for index, module in enumerate(modules) for spec in module.specs}
    makers = {h.name: home[spec.name] for spec in program.specs for h in spec.outputs}
    results = {handle.name for handle in program.results}
    # Operands with the same maker and readers cross the same cuts.
    sizes: Counter[tuple[int, frozenset[int], bool, bool]] = Counter()
    for name, handle in program.handles.items():
        if isinstance(handle, Array):
            size, is_tensor = handle.size * np.dtype(handle.dtype).itemsize, False
        else:
            size, is_tensor = handle.size * samples * MEMORY_WORD_BITS // 8, True
        readers = frozenset(home[spec.name] for spec in program.readers[name])
        sizes[makers.get(name, -1), readers, name in results, is_tensor] += size
    stop = np.arange(len(modules) + 1)
    start, crossing = stop[:, None], np.zeros((len(stop), len(stop)))
    for (maker, readers, is_result, is_tensor), size in sizes.items():
        made = (start <= maker) & (maker < stop)
        moves = made & ((stop <= max(readers, default=0)) | is_result)
        for reader in readers if is_tensor else ():
            moves = moves | ~made & (start <= reader) & (reader < stop)
        crossing += moves * size
    return crossing


def _edges(stages: tuple[Stage, ...], modules: list[Module]) -> list[int]:
    firsts = {module.specs[0].name: index for index, module in enumerate(modules)}
    return [*(firsts[stage.specs[0].name] for stage in stages), len(modules)]
