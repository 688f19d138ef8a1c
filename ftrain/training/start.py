"""Putting a model, its data and its options together, for a new run or a resumed one."""

import dataclasses
import importlib.metadata
import logging
import platform
from collections.abc import Collection
from typing import Any

import numpy as np

from ftrain.datasets.dataset import TEST_SHARE, Dataset, Split
from ftrain.errors import FtrainError
from ftrain.inference.precision import default_bits
from ftrain.ir.losses import balanced_weights
from ftrain.loading import holdout, label_matching
from ftrain.loading.pairing import check_width, model_and_data, opened
from ftrain.loading.run_data import own_data, read_for, recall_samples
from ftrain.models import pretrained
from ftrain.models.model import Model, TargetScale
from ftrain.numbers import ceil_div
from ftrain.options import BALANCED, Recipe, flag
from ftrain.runs.run import Progress, Run
from ftrain.training import quantities, recipes, regularisation

log = logging.getLogger(__name__)

_VALIDATION = 0.1  # the share that --patience holds out


def new_run(
    source: Any, data: Any, given: dict[str, Any], steps: int | None
) -> tuple[Run, Dataset]:
    """A run at step 0, and its data, divided into training, validation and test samples."""
    source, recipe = opened(source), Recipe(**given)
    model, whole = model_and_data(source, data, recipe)
    recall_samples(source, model, data, whole)
    if not whole.own_split:
        log.info(
            "The data has no test set, so %s of it is held out, by the seed.", f"{TEST_SHARE:.0%}"
        )
    recipe = with_validation(recipe, bool(whole.validation))
    roles, repeats = holdout.assign(whole, model, recipe)
    dataset = holdout.divided(whole, roles)
    recipe = with_class_weights(recipe, model, dataset.train.y)
    run = begun(model, recipe, given, dataset.train, len(dataset.train), steps, is_whole=True)
    run.roles = roles
    run.data = {
        "source": whole.source,
        "sha256": whole.sha256,
        "training_samples": len(dataset.train),
        "seen_test_samples": repeats,
    }
    return run, dataset


def begun(
    model: Model,
    recipe: Recipe,
    given: Collection[str],
    training: Split,
    samples: int,
    steps: int | None,
    is_whole: bool = False,
) -> Run:
    """The run of a model that suits its data, with every weight drawn and every option chosen.

    `given` names the user's own options. An epoch has so many `samples`, or 0 if that is unknown.
    `training` has all of them, or a few.
    """
    scale = quantities.scale_for(model, training, recipe)
    if scale and scale is not model.target_scale and not is_whole:
        scale = TargetScale(scale.mean, quantities.guessed_spreads(scale.mean, scale.std))
    model.target_scale = scale
    log.info("%s", _describe_outputs(model))
    if is_whole:
        recipe = regularisation.for_table(recipe, model, training)
    recipe = recipes.completed(recipe, model, samples, steps)
    is_trained = bool(model.bits) or pretrained.is_trained(model)
    model.initialise(recipe.seed)
    if is_trained:
        if "bits" not in given:
            recipe = dataclasses.replace(recipe, bits=default_bits(model))
        check_width(model, recipe, training.x)
    model.ranges, model.offsets, model.bits, model.warning = {}, {}, recipe.bits, ""
    return Run(model, recipe, Progress(model.weights), {}, steps, versions=_versions())


def with_validation(recipe: Recipe, has_its_own: bool) -> Recipe:
    """The recipe that holds out samples for `--patience` to go by, unless the data has some."""
    if not recipe.patience or recipe.validation or has_its_own:
        return recipe
    log.info("%s of the training samples are held out for validation.", f"{_VALIDATION:.0%}")
    return dataclasses.replace(recipe, validation=_VALIDATION)


def with_class_weights(recipe: Recipe, model: Model, labels: np.ndarray) -> Recipe:
    """The recipe with the weights that `--class-weights balanced` gives these labels."""
    if recipe.class_weights != BALANCED:
        return recipe
    if not model.classes:
        raise FtrainError("--class-weights needs classes as labels")
    return dataclasses.replace(recipe, class_weights=balanced_weights(labels, len(model.classes)))


def changed_options(run: Run, given: dict[str, Any]) -> set[str]:
    """The names of the options that differ from the run's own."""
    stored = run.recipe
    asked = Recipe(**{"schedule": stored.schedule, **given})
    changed = {name for name in given if getattr(asked, name) != getattr(stored, name)}
    was_balanced = asked.class_weights == BALANCED and stored.class_weights
    return changed - {"class_weights"} if was_balanced else changed


def apply_options(run: Run, given: dict[str, Any], steps: int | None) -> None:
    """Check the options of `--resume` against the run's own. Only its length may change."""
    changed = changed_options(run, given) - {"epochs"}
    if "patience" in changed and (run.recipe.validation or run.history["validation_loss"]):
        run.recipe = dataclasses.replace(run.recipe, patience=given["patience"])
        changed.remove("patience")
    for name in sorted(changed):
        raise FtrainError(
            f"the run was started with {flag(name)} {getattr(run.recipe, name)}, and --resume "
            "keeps that; to change it, give the run file as the model"
        )
    _set_length(run, given.get("epochs"), steps)


def resume_run(run: Run, data: Any, given: dict[str, Any], steps: int | None) -> Dataset:
    """The data of a run that goes on, divided as it was."""
    apply_options(run, given, steps)
    dataset = read_for(run, own_data(run) if data is None else data)
    if dataset.sha256 != run.data["sha256"]:
        raise FtrainError(f"{dataset.source or 'this'} is not the data that the run was started on")
    run.data["source"], run.model.warning = dataset.source, ""
    if run.roles is None:
        run.roles = holdout.roles_in_format_1(dataset, run.recipe)
        run.data["seen_test_samples"] = holdout.remember(dataset, run.model, run.roles)
    return holdout.divided(dataset, run.roles)


def _set_length(run: Run, epochs: int | None, steps: int | None) -> None:
    """Lengthen or shorten the run. A length that it has passed changes nothing."""
    per_epoch, planned = run.steps_per_epoch, run.recipe.epochs or 0
    if run.stream and not run.planned_steps:  # in the first pass over a loader of no length
        run.stream.epochs_are_default &= not epochs
        run.step_limit = steps if steps or epochs else run.step_limit
        run.recipe = dataclasses.replace(run.recipe, epochs=epochs or planned)
        return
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
    if model.reconstructs:
        return "It learns to reconstruct its input."
    if model.classes:
        classes = f"{len(model.classes):,} classes: {label_matching.listed(model.classes)}."
        return f"{classes} {label_matching.describe_positions(model)}".rstrip()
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
