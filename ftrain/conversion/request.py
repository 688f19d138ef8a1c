"""From a model and its options to the designs that `convert` writes and `synth` builds."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ftrain import options
from ftrain.compiler.image import Image
from ftrain.cost.designs import PER_MODULE, choose
from ftrain.errors import FtrainError
from ftrain.hdl.emit import TOP
from ftrain.isa.design import Design, Unit
from ftrain.loading import pairing
from ftrain.numbers import integer_words, word_format
from ftrain.options import Hardware, Recipe
from ftrain.planning.forward import read_forward
from ftrain.planning.plans import training_program


class Build(NamedTuple):
    """A design under its top level's name, and the modules that run on it."""

    top: str
    design: Design
    modules: list[str]


@dataclass(frozen=True)
class Request:
    model: str
    hardware: Hardware
    image: Image
    builds: list[Build]


def read_request(
    model: Any,
    data: Any,
    settings: dict[str, Any],
    *,
    module: str | None = None,
    forward_only: bool = False,
    top: str = TOP,
) -> Request:
    if forward_only:
        planned = read_forward(model, data, settings)
        loaded, program, hardware = planned.model, planned.program, planned.hardware
    else:
        given, hardware = options.split(settings)
        recipe = Recipe(**given)
        integer_words(word_format(recipe.bits))
        loaded = pairing.sized_model(model, data, recipe)
        program = training_program(loaded.graph, recipe, recipe.batch_size)
    chosen = choose(program, hardware)
    hardware = replace(hardware, strategy=chosen.strategy)
    image = Image(program, chosen.design)
    names = [job.module.name for job in image.jobs]
    if module is not None:
        groups = [[_find(module, names)]]
    elif hardware.strategy == PER_MODULE:
        groups = [[index] for index in range(len(names))]
    else:
        groups = [list(range(len(names)))]
    found: dict[Design, list[str]] = {}
    for group in groups:
        design = image.design_for(group)
        found.setdefault(design, []).extend(names[index] for index in group)
    builds = [
        Build(top if len(found) == 1 else f"{top}_{_units_name(design.units)}", design, modules)
        for design, modules in found.items()
    ]
    return Request(loaded.name, hardware, image, builds)


def _find(module: str, names: list[str]) -> int:
    """By its whole name, or that of a part that is fused into it."""
    for index, name in enumerate(names):
        if module == name or module in name.split("+"):
            return index
    raise FtrainError(f"there is no module {module!r}, only: {', '.join(names)}")


def _units_name(units: Unit) -> str:
    return "_".join(str(unit.name).lower() for unit in Unit if unit & units)
