"""`plan`: the design for a model and a target, and what a step will take on it."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ftrain import options
from ftrain.controllers.update import ALL_DERIVED, may_use_engine
from ftrain.cost.designs import Candidate, Search, beat_cycles
from ftrain.errors import FtrainError
from ftrain.ir.graph import Graph
from ftrain.ir.lowered import Lowered
from ftrain.ir.lowering import has_host_loss, lower_training
from ftrain.ir.specs import Array, Conv, Program, TransposedConv
from ftrain.isa.design import Design
from ftrain.loading import pairing
from ftrain.models.finetuning import frozen_parameters
from ftrain.numbers import word_format
from ftrain.options import Hardware, Recipe
from ftrain.parallel.groups import check_devices
from ftrain.parallel.schedule import COMPUTE, LINK, RECONFIGURATION
from ftrain.planning import forward
from ftrain.planning.concurrency import UPDATE
from ftrain.planning.devices import THOROUGH
from ftrain.planning.timeline import MODES, Entry, StepTimeline, model_step
from ftrain.quant.optimisers import OPTIMISERS
from ftrain.quant.parameters import learning
from ftrain.quant.updates import Learning
from ftrain.runs.run import Run
from ftrain.training import recipes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEVICE_COUNTS = (1, 2, 4, 8, 16, 32, 64)
# The most cycles that are priced from descriptors, for each point of a plan's scaling.
_QUICK = 1e7
# A module whose array and memory are both less busy than this is bound by neither.
_BUSY = 0.6

# A step of so few cycles is quick to follow, and the analytic model can be a fifth off on it.
_SMALL_STEP = 5e5


def plan(model: Any, data: Any = None, *, forward_only: bool = False, **settings: Any) -> "Plan":
    """`settings` are the fields of `Recipe` and `Hardware`. `data` only sizes the model.

    With `forward_only`, a step is the inference of one batch, on the core that `deploy` writes.
    A design that its target cannot hold is refused; if no target is named, the plan notes that.
    """
    if forward_only:
        asked = forward.read_forward(model, data, settings)
        found = Plan(asked.model.name, asked.program, asked.hardware, asked.arrays)
    else:
        found = _training_plan(model, data, settings)
    if found.hardware.target and found.misfit:
        raise FtrainError(found.misfit)
    return found


def _training_plan(model: Any, data: Any, settings: dict[str, Any]) -> "Plan":
    given, hardware = options.split(settings)
    check_devices(hardware)
    recipe = Recipe(**given)
    loaded = pairing.sized_model(model, data, recipe)
    lowered = _lowered(loaded.graph, recipe, recipe.batch_size)
    use = _learning(lowered, recipes.completed(recipe, loaded, 0, None), hardware)
    return Plan(loaded.name, lowered.program, hardware, _frozen_arrays(lowered), use)


def training_program(graph: Graph, recipe: Recipe, samples: int) -> Program:
    """The program of a training step, for minibatches from this many samples."""
    return _lowered(graph, recipe, samples).program


def _lowered(graph: Graph, recipe: Recipe, samples: int) -> Lowered:
    frozen, capacity = frozen_parameters(graph, recipe), min(recipe.batch_size, samples)
    on_host = has_host_loss(graph, bool(recipe.label_smoothing or recipe.class_weights))
    return lower_training(graph, word_format(recipe.bits), capacity, frozen, host_loss=on_host)


def _learning(lowered: Lowered, recipe: Recipe, hardware: Hardware) -> Learning:
    assert recipe.optimizer
    slots = len(OPTIMISERS[recipe.optimizer].slots) if may_use_engine(recipe, hardware) else None
    use = learning(lowered, {}, slots)
    if hardware.update == "device" and not use.resident:
        raise FtrainError(f"--update device is not possible here: {ALL_DERIVED}")
    return use


def _frozen_arrays(lowered: Lowered) -> frozenset[str]:
    """The names of the weights and biases that no step changes, and so none sends."""
    # A batch norm that takes statistics has new factors at every step.
    steady = lowered.sources.keys() - {
        name for name, norm in lowered.norms.items() if norm.statistics
    }
    arrays: list[Array | None] = []
    for spec in lowered.program.specs:
        if isinstance(spec, Conv | TransposedConv) and spec.name in steady:
            source = lowered.sources[spec.name]
            pairs = (spec.weight, [source.weight]), (spec.bias, [source.bias, source.second_bias])
            arrays += [array for array, names in pairs if set(names).isdisjoint(lowered.sums)]
    return frozenset(array.name for array in arrays if array)


def forecast(run: Run, hardware: Hardware) -> dict[str, Any]:
    """What the run's steps would take on the target, worked out quickly."""
    lowered = _lowered(run.model.graph, run.recipe, run.data["training_samples"])
    use = _learning(lowered, run.recipe, hardware)
    step = model_step(lowered.program, hardware, _SMALL_STEP, _frozen_arrays(lowered), use)
    device = step.devices[0]
    return {
        "target": device.target.name,
        "multipliers": device.design.multipliers,
        "fits": device.choice.fits and device.dram_bytes <= device.target.dram_bytes,
        "seconds": run.steps * step.seconds,
        "images_per_second": step.images_per_second,
    }


@dataclass(repr=False)
class Plan:
    """Every figure in it is modelled."""

    model: str
    program: Program
    hardware: Hardware
    frozen: frozenset[str] = frozenset()  # the arrays that no step sends
    learning: Learning | None = None

    def __post_init__(self) -> None:
        self.step: StepTimeline = model_step(
            self.program, self.hardware, THOROUGH, self.frozen, self.learning
        )
        self._device = max(self.step.devices.values(), key=lambda device: device.dram_bytes)
        self.target = self._device.target

    def __repr__(self) -> str:
        rate = f"{self.step.images_per_second:,.0f} images/s (modelled)"
        return f"<Plan of {self.model} on {self.target.name}: {self.chosen}, {rate}>"

    @property
    def design(self) -> Design:
        """In a pipeline, that of the device with the most in its memory."""
        return self._device.design

    @property
    def chosen(self) -> Candidate:
        return self._device.choice

    @cached_property
    def misfit(self) -> str | None:
        return Search(self._device.image.program, self.step.hardware).misfit()

    @cached_property
    def candidates(self) -> list[Candidate]:
        """Whatever the options, up to twice the multipliers that the target has."""
        free = dataclasses.replace(self.hardware, multipliers=None, lanes=None, parameters=())
        most = max(2 * self.target.room["dsp"], self.design.multipliers)
        return list(Search(self._device.image.program, free).candidates(most))

    @cached_property
    def scaling(self) -> dict[str, list[float]]:
        """Images a second in each mode, for each of `DEVICE_COUNTS`."""
        quick = self.chosen.cost.cycles * self.step.hardware.devices <= 4 * _QUICK
        return {
            mode: [
                model_step(
                    self.program,
                    dataclasses.replace(self.step.hardware, devices=count, parallel=mode),
                    _QUICK * quick,
                    self.frozen,
                    self.learning,
                ).images_per_second
                for count in DEVICE_COUNTS
            ]
            for mode in MODES
        }

    @cached_property
    def facts(self) -> dict[str, Any]:
        """For JSON."""
        step, design, device = self.step, self.design, self._device
        macs, watts = self.program.macs, self.target.watts * step.hardware.devices
        designs = [each.design for each in step.devices.values()]
        multipliers = sum(each.multipliers + each.spare_multipliers for each in designs)
        kinds = (COMPUTE, LINK, RECONFIGURATION, UPDATE)
        facts: dict[str, Any] = {
            "model": self.model,
            "target": self.target.name,
            "clock_mhz": self.target.clock_mhz,
            "batch_size": step.samples,
            "strategy": step.hardware.strategy,
            "devices": step.hardware.devices,
            "parallel": step.hardware.parallel if step.hardware.devices > 1 else None,
            "design": design.parameters(),
            "multipliers": design.multipliers,
            "resources": self.chosen.resources,
            "fits": not self.misfit,
            "cycles_per_step": step.cycles,
            "seconds_per_step": step.seconds,
            "busy_seconds": {
                k: sum(j.duration for j, *_ in step.slots if j.kind == k) for k in kinds
            },
            "update": step.update if self.program.training else None,
            "link_bytes_per_step": step.link_bytes,
            "round_trips_per_step": step.round_trips,
            "images_per_second": step.images_per_second,
            "core_images_per_second": step.samples / device.seconds(step.cycles),
            "work_per_multiplier": macs * step.samples / multipliers / step.cycles,
            "watts": watts or None,
            "joules_per_image": watts / step.images_per_second or None,
            "dram_bytes": device.dram_bytes,
            "modules": [self._module_facts(entry) for entry in step.modules.values()],
            "basis": "modelled, from " + ("descriptors" if step.exact else "shapes alone"),
        }
        facts["peak_dram_bytes_per_second"] = max(
            m["dram_bytes_per_second"] for m in facts["modules"]
        )
        if not self.program.training:
            facts.update(forward.latency(device, step.hardware.strategy))
        if step.hardware.devices > 1:
            facts["scaling"] = {"devices": DEVICE_COUNTS, **self.scaling}
        return facts

    def roofline(self) -> "Figure":
        from ftrain.planning import drawing

        return drawing.figure(self, drawing.roofline)

    def timeline(self) -> "Figure":
        from ftrain.planning import drawing

        return drawing.figure(self, drawing.timeline)

    def plot_scaling(self) -> "Figure":
        from ftrain.planning import drawing

        return drawing.figure(self, drawing.scaling)

    def plot(self) -> "Figure":
        """The roofline and the timeline; and the scaling, if there are several devices."""
        from ftrain.planning import drawing

        more = [drawing.scaling] if self.hardware.devices > 1 else []
        return drawing.figure(self, drawing.roofline, drawing.timeline, *more)

    def _module_facts(self, entry: Entry) -> dict[str, Any]:
        device, (cycles, stepping, beats) = self.step.devices[entry.device], entry.cost
        busy = {"array": stepping, "memory": beats * beat_cycles(device.design, self.target)}
        bound = max(busy, key=busy.__getitem__)
        seconds = device.seconds(cycles)
        return {
            "name": entry.name,
            "device": entry.device,
            "cycles": round(cycles),
            "seconds": seconds,
            "bound": bound if busy[bound] >= _BUSY * cycles else "latency",
            "macs": entry.macs,
            "dram_bytes_per_second": beats * device.design.beat_bytes / seconds,
        }
