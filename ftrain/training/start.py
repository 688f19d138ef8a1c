"""Putting a model, its data and its options together, for a new run or a resumed one."""

import dataclasses
import importlib.metadata
import logging
import platform
from typing import Any

from ftrain.datasets.dataset import TEST_SHARE, Dataset, Split
from ftrain.errors import FtrainError
from ftrain.loading import holdout, label_matching
from ftrain.loading.pairing import check_width, model_and_data, opened
from ftrain.loading.run_data import own_data, read_for, recall_samples
from ftrain.models import pretrained
from ftrain.models.model import Model
from ftrain.numbers import ceil_div
from ftrain.options import Recipe, flag
from ftrain.runs.run import Progress, Run
from ftrain.training import quantities, recipes, regularisation

log = logging.getLogger(__name__)


def training_splits(dataset: Dataset, recipe: Recipe) -> tuple[Split, Split | None]:
    """The samples to train on and to validate on, of the data that came with a run."""
    return dataset.train, dataset.validation


def new_run(source: Any, data: Any, recipe: Recipe, steps: int | None) -> tuple[Run, Dataset]:
    source = opened(source)
    model, whole = model_and_data(source, data, recipe)
    recall_samples(source, model, data, whole)
    if not whole.own_split:
        log.info(
            "The data has no test set, so %s of it is held out, by the seed.", f"{TEST_SHARE:.0%}"
        )
    roles, repeats = holdout.assign(whole, model, recipe)
    dataset = holdout.divided(whole, roles)
    model.target_scale = quantities.scale_for(model, dataset.train, recipe)
    log.info("%s", _describe_outputs(model))
    recipe = regularisation.for_table(recipe, model, dataset.train)
    recipe = recipes.completed(recipe, model, dataset.train, steps)
    is_trained = bool(model.bits) or pretrained.is_trained(model)
    model.initialise(recipe.seed)
    if is_trained:
        check_width(model, recipe, dataset.train.x)
    model.ranges, model.offsets, model.bits, model.warning = {}, {}, recipe.bits, ""
    facts = {
        "source": whole.source,
        "sha256": whole.sha256,
        "training_samples": len(dataset.train),
        "seen_test_samples": repeats,
    }
    progress = Progress(model.weights)
    return Run(model, recipe, progress, facts, steps, versions=_versions(), roles=roles), dataset


def resume_run(run: Run, data: Any, given: dict[str, Any], steps: int | None) -> Dataset:
    """Check the options against the run's own. Only its length may change."""
    asked = dataclasses.replace(run.recipe, **given)
    for name in given.keys() - {"epochs"}:
        stored = getattr(run.recipe, name)
        if getattr(asked, name) != stored:
            raise FtrainError(
                f"the run was started with {flag(name)} {stored}, and --resume keeps that; "
                "to change it, give the run file as the model"
            )
    _set_length(run, given.get("epochs"), steps)
    dataset = read_for(run, own_data(run) if data is None else data)
    if dataset.sha256 != run.data["sha256"]:
        raise FtrainError(f"{dataset.source or 'this'} is not the data that the run was started on")
    run.data["source"], run.model.warning = dataset.source, ""
    if run.roles is None:
        run.roles = holdout.roles_in_format_1(dataset, run.recipe)
        run.data["seen_test_samples"] = holdout.remember(dataset, run.model, run.roles)
    return holdout.divided(dataset, run.roles)


def _set_length(run: Run, epochs: int | None, steps: int | None) -> None:
    """A length that the run has passed changes nothing: the recipe says how it was trained."""
    per_epoch, planned = run.steps_per_epoch, run.recipe.epochs or 0
    ends = [end for end in (steps, epochs and epochs * per_epoch) if end]
    if ends and min(ends) <= run.steps:
        if run.steps >= min(planned * per_epoch, run.step_limit or planned * per_epoch):
            return
        if min(ends) < run.steps:
            raise FtrainError(
                f"the run has taken {run.steps:,} steps, of {per_epoch:,} an epoch, "
                f"and cannot end after {min(ends):,}"
            )
    if steps or (epochs and run.steps == run.step_limit):
        run.step_limit = steps
    epochs = epochs or max(planned, ceil_div(steps or 0, per_epoch))
    run.recipe = dataclasses.replace(run.recipe, epochs=epochs)


def _describe_outputs(model: Model) -> str:
    if model.classes:
        return f"{len(model.classes):,} classes: {label_matching.listed(model.classes)}."
    count, scale = model.graph.output_count, model.target_scale
    names = label_matching.listed(model.target_names) or f"{count:,} output{'s' * (count > 1)}"
    if model.multi_label:
        return f"Labels, of which any number may apply: {names}."
    if scale and count == 1:
        names += f", with mean {scale.mean[0]:.6g} and deviation {scale.std[0]:.6g}"
    kind = "Quantities" if count > 1 else "Quantity"
    return f"{kind}: {names}." + " It is scaled inside, and reported in its own unit." * bool(scale)


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("ftrain", "numpy", "h5py", "pyopencl", "myhdl"):
        versions.update(
            (package, d.version) for d in importlib.metadata.distributions(name=package)
        )
    return versions
