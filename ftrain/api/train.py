"""`train`: from a model, data and options to a finished run."""

import dataclasses
import hashlib
import importlib.metadata
from contextlib import ExitStack, closing
from typing import Any

from ftrain import options
from ftrain.api.signatures import takes_options
from ftrain.controllers.module import ModuleController
from ftrain.errors import FtrainError
from ftrain.options import Hardware, Recipe, flag
from ftrain.parallel.data import shard
from ftrain.parallel.groups import check_devices
from ftrain.parallel.world import world
from ftrain.runs.run import Run
from ftrain.targets import load_target
from ftrain.training import start
from ftrain.training.loop import Training, _is_run
from ftrain.utilities import files, interrupts
from ftrain.utilities.files import PathLike

_SAME_START = "give every rank the same model, data and options"

_OWN_TO_A_HOST = ("device", "board", "waveform")


@takes_options(Recipe, Hardware)
def train(
    model: Any = None,
    data: Any = None,
    *,
    out: PathLike | None = None,
    resume: PathLike | None = None,
    force: bool = False,
    steps: int | None = None,
    evaluate: bool = True,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train `model` on `data`, by default the shipped sample of MNIST.

    The run is saved in `out`, if that is given, and `force` lets it replace a file.
    `resume` continues the run in that file instead. `steps` stops it after so many minibatches.
    `evaluate` tests it after each epoch, and `progress` shows a bar.
    Under `mpiexec`, every rank makes this call and gets the run; only rank 0 prints and writes.
    """
    everyone = world()
    with interrupts.caught(), everyone.together(), ExitStack() as stack:
        given, hardware = options.split(settings)
        _check_request(model, out, resume, steps)
        everyone.agree({"--resume": bool(resume)}, _SAME_START)
        path = (resume or out) if everyone.leads else None
        if path:
            stack.enter_context(files.sole_writer(path))
        if resume:
            run = everyone.load(resume, Run.load)
            dataset = start.resume_run(run, data, given, steps)
        else:
            if path:
                files.refuse_to_overwrite(path, force, () if _is_run(path) else (model, data))
            run, dataset = start.new_run(model, data, Recipe(**given), steps)
        everyone.agree(_starting_facts(run, hardware, evaluate), _SAME_START)
        hardware = _planned(run, hardware, everyone.size)
        backend = stack.enter_context(closing(everyone.open_backend(hardware)))
        modules = ModuleController(backend, hardware.strategy or "resident")
        training = Training(run, dataset, modules, hardware, path, evaluate, everyone)
        training.finish(progress and everyone.leads)
    return run


def _check_request(model: Any, out: Any, resume: Any, steps: int | None) -> None:
    if steps is not None and steps < 1:
        raise FtrainError(f"--steps must be above 0, not {steps}")
    if model is None and resume is None:
        raise FtrainError("name a model to train, or a run to --resume")
    if resume and out:
        raise FtrainError("--resume continues in its own file; leave out --out")


def _planned(run: Run, hardware: Hardware, ranks: int) -> Hardware:
    """The planner chooses what the options leave open, where that makes a difference."""
    if hardware.target:
        load_target(hardware.target)  # a wrong name should not wait for the end of the run
    if run.recipe.bits == "float" or (hardware.devices == 1 and hardware.backend != "rtl"):
        return hardware
    from ftrain.planning.plans import training_program
    from ftrain.planning.timeline import settled

    check_devices(hardware)
    program = training_program(run.model.graph, run.recipe, run.data["training_samples"])
    return settled(shard(program, ranks), hardware)


def _starting_facts(run: Run, hardware: Hardware, evaluate: bool) -> dict[str, Any]:
    """What every rank must have the same of, with each cause before what follows from it."""
    model = run.model
    given = dataclasses.asdict(run.recipe) | dataclasses.asdict(hardware)
    for name in ("epochs", "lr", "head_lr", "warmup", "weight_decay"):
        given[name] = given.pop(name)
    return {
        "ftrain's version": importlib.metadata.version("ftrain"),
        "--steps": run.step_limit,
        "--no-eval": not evaluate,
        **{flag(name): given[name] for name in ("seed", "label")},
        "their data (SHA-256)": run.data["sha256"],
        **{flag(name): value for name, value in given.items() if name not in _OWN_TO_A_HOST},
        "their model (SHA-256)": hashlib.sha256(model.graph.to_json().encode()).hexdigest(),
        "their weights (SHA-256)": model.weights_sha256,
        "the input's scaling": model.preprocess and [model.preprocess.mean, model.preprocess.std],
    }
