"""The planner's models against the Verilog in Verilator and against Yosys, with their bounds."""

import tempfile
from contextlib import closing

import numpy as np

from ftrain.backends.base import Backend, Outcome
from ftrain.backends.core.backend import CoreBackend
from ftrain.backends.rtl.simulator import Simulator
from ftrain.compiler.image import Image
from ftrain.controllers.module import ModuleController, segment_spans
from ftrain.cost.cycles import price
from ftrain.hdl.emit import TOP, emit
from ftrain.ir.specs import Arguments, Program, Tensor
from ftrain.isa.design import Design
from ftrain.synthesis import Project, build

STEP_ERROR, MODULE_ERROR, LUT_ERROR = 0.02, 0.04, 0.15


def run_once(backend: Backend, program: Program, strategy: str = "resident") -> Outcome:
    """A step on zeros. No value changes the core's cycles."""
    with closing(backend):
        modules = ModuleController(backend, strategy)
        modules.load(program)
        arguments = {s.name: Arguments(factors=(1,) * len(s.inputs)) for s in program.specs}
        for handle in program.given:
            shape = (
                (program.capacity, *handle.shape) if isinstance(handle, Tensor) else handle.shape
            )
            backend.write(handle, np.zeros(shape, np.int16))
        outcome = modules.run(arguments, program.capacity)
        for handle in program.results:
            backend.read(handle)
        return outcome


def cycle_errors(program: Program, design: Design) -> tuple[int, float, dict[str, float]]:
    """The simulated cycles of a step, the model's error on it, and that on each module."""
    simulated = run_once(CoreBackend(Simulator(), lambda _: design), program).cycles
    image = Image(program, design)
    schedules = image.schedules(program.capacity)
    work = [(schedule, job.settings) for schedule, job in zip(schedules, image.jobs, strict=True)]
    # Each segment is a start of its own, which begins by fetching descriptors.
    starts = (
        work[s.start : s.stop] for s in segment_spans([j.module for j in image.jobs], program)
    )
    modelled = [cost.cycles for own in starts for cost in price(own, design, design.beat_cycles)]
    pairs = zip(simulated.items(), modelled, strict=True)
    total = sum(simulated.values())
    return total, sum(modelled) / total - 1, {name: own / real - 1 for (name, real), own in pairs}


def yosys_counts(design: Design, target: str) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        project = Project(TOP, emit(design))
        return build(project, target, folder, route=False, progress=False).resources
