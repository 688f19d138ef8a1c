"""`train`: takes a model, data and options to a finished run."""

import dataclasses
import hashlib
import importlib.metadata
from collections.abc import Iterable
from contextlib import ExitStack, closing
from typing import Any

from ftrain import options
from ftrain.api.signatures import takes_options
from ftrain.controllers.module import ModuleController
from ftrain.cost.update import pays
from ftrain.errors import FtrainError
from ftrain.options import Hardware, Recipe, flag
from ftrain.parallel.data import shard
from ftrain.parallel.groups import check_devices
from ftrain.parallel.world import world
from ftrain.runs import storage
from ftrain.runs.run import Run
from ftrain.targets import load_target
from ftrain.training import loaders, start, stream_start
from ftrain.training.loop import Callback, Training
from ftrain.training.sources import DatasetSource, Source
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
    callbacks: Callback | Iterable[Callback] = (),
    log: PathLike | None = None,
    **settings: Any,
) -> Run:
    """Train `model` on `data`, by default the shipped sample of MNIST.

    `data` may also be a PyTorch `Dataset` or `DataLoader`, any iterable of `(x, y)` minibatches,
    or those as `(train, test)` or `(train, validation, test)`.
    The run is saved in `out`, if that is given, and `force` lets it replace a file.
    `resume` continues the run in that file instead. `steps` stops it after so many minibatches.
    `evaluate` tests it after each epoch. Then each of `callbacks` is called with the run, and
    stops it by returning True. `progress` shows a bar, and in a notebook the loss curve.
    `log` is a folder for TensorBoard's events.
    Under `mpiexec`, every rank makes this call and gets the run; only rank 0 prints and writes.
    """
    everyone = world()
    with interrupts.caught(), everyone.together(), ExitStack() as stack:
        given, hardware = options.split(settings)
        _check_request(model, out, resume, steps)
        called = _callbacks(callbacks)
        everyone.agree({"--resume": bool(resume)}, _SAME_START)
        path = (resume or out) if everyone.leads else None
        if path:
            stack.enter_context(files.sole_writer(path))
        if path and not resume:
            # A run file may be replaced even if it lies in the data's folder, or is the model.
            files.refuse_to_overwrite(path, force, () if storage.is_run(path) else (model, data))
        saved = everyone.load(resume, Run.load) if resume else None
        source = _source(model, data, saved, given, steps)
        run = source.run
        facts = _starting_facts(run, hardware, evaluate) | {"their callbacks": bool(called)}
        everyone.agree(facts, _SAME_START)
        hardware = planned(run, hardware, everyone.size)
        backend = stack.enter_context(closing(everyone.open_backend(hardware)))
        modules = ModuleController(backend, hardware.strategy or "resident")
        stepper = stack.enter_context(closing(source.stepper(modules, hardware)))
        training = Training(source, stepper, everyone, path, evaluate, called)
        training.finish(progress and everyone.leads, log if everyone.leads else None)
    return run


def _source(
    model: Any, data: Any, saved: Run | None, given: dict[str, Any], steps: int | None
) -> Source:
    """The run, new or resumed, with its data."""
    parts = loaders.parts_of(data)
    if saved and (parts or saved.stream):
        return stream_start.resumed_on_loaders(saved, parts, given, steps)
    if saved:
        return DatasetSource(saved, start.resume_run(saved, data, given, steps))
    if parts:
        return stream_start.new_on_loaders(model, parts, given, steps)
    return DatasetSource(*start.new_run(model, data, given, steps))


def _callbacks(given: Any) -> list[Callback]:
    found = list(given) if isinstance(given, Iterable) else [given] if given else []
    if not all(map(callable, found)):
        raise FtrainError("callbacks= takes functions, which get the run after each epoch")
    return found


def _check_request(model: Any, out: Any, resume: Any, steps: int | None) -> None:
    if steps is not None and steps < 1:
        raise FtrainError(f"--steps must be above 0, not {steps}")
    if model is None and resume is None:
        raise FtrainError("name a model to train, or a run to --resume")
    if resume and out:
        raise FtrainError("--resume continues in its own file; leave out --out")


def planned(run: Run, hardware: Hardware, ranks: int = 1) -> Hardware:
    """The hardware with what the options leave open chosen, where that makes a difference."""
    if hardware.target:
        target = load_target(hardware.target)  # a wrong name should not wait for the run's end
        if hardware.backend == "board" and not (hardware.update or pays(target)):
            hardware = dataclasses.replace(hardware, update="host")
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
