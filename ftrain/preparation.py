"""Putting a model, its data and its options together, for a new run or a resumed one."""

import dataclasses
import importlib.metadata
import logging
import os
import platform
from typing import Any

import numpy as np

from ftrain import (
    holdout,
    matching,
    precision,
    quantities,
    recipes,
    regularisation,
    samples,
    sources,
)
from ftrain.datasets.dataset import TEST_SHARE, Dataset, Split
from ftrain.errors import FtrainError
from ftrain.finetuning import with_loss, with_new_head
from ftrain.model import Model
from ftrain.numbers import word_format
from ftrain.options import Recipe, flag
from ftrain.run import Progress, Run

log = logging.getLogger(__name__)


def opened(source: Any) -> Any:
    """The run in a run file; any other source of a model as it is."""
    is_run_file = isinstance(source, str | os.PathLike) and Run.is_file(source)
    return Run.load(source) if is_run_file else source


def read_both(source: Any, data: Any, recipe: Recipe) -> tuple[Model, Dataset]:
    """The model and the data, each read in the light of the other."""
    if not sources.sizes_itself(source):
        model = _with_head(sources.load_model(source, loss=recipe.loss), recipe)
        return model, samples.read_data(data, recipe, model)
    dataset = samples.read_data(data, recipe)
    loss = recipe.loss or matching.loss_for(dataset)
    outputs = 1 if loss == "sigmoid" and len(dataset.classes) == 2 else dataset.outputs
    model = sources.load_model(source, samples.input_shapes(dataset), outputs, loss)
    return _with_head(model, recipe), dataset


def model_and_data(source: Any, data: Any, recipe: Recipe) -> tuple[Model, Dataset]:
    """Each made to suit the other, for training. The model may still lack weights."""
    model, dataset = read_both(source, data, recipe)
    if len(dataset.classes) == 1 and not model.classes and model.graph.output_count == 1:
        raise FtrainError(f"the data has one class only, {dataset.classes[0]!r}")
    model, dataset = matching.fit(dataset, model, recipe, training=True)
    matching.announce(model, dataset)
    if recipe.augment and min(dataset.shape[1:]) == 1:
        raise FtrainError("--augment crops and flips images, but these samples are none")
    return model, dataset


def sized_model(source: Any, data: Any, recipe: Recipe) -> Model:
    """The model as training would shape it. Without `data`, one of the zoo has its usual sizes."""
    if data is not None:
        return model_and_data(source, data, recipe)[0]
    return _with_head(sources.load_model(source, loss=recipe.loss), recipe)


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
    is_trained = bool(model.bits) or recipes.is_trained(model)
    model.initialise(recipe.seed)
    if is_trained:
        check_width(model, recipe, dataset.train.x)
    model.tops, model.offsets, model.bits, model.warning = {}, {}, recipe.bits, ""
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
    dataset = _read_for(run, own_data(run) if data is None else data)
    if dataset.sha256 != run.data["sha256"]:
        raise FtrainError(f"{dataset.source or 'this'} is not the data that the run was started on")
    run.data["source"], run.model.warning = dataset.source, ""
    if run.roles is None:
        run.roles = holdout.roles_in_format_1(dataset, run.recipe)
        run.data["seen_test_samples"] = holdout.remember(dataset, run.model, run.roles)
    return holdout.divided(dataset, run.roles)


def check_width(model: Model, recipe: Recipe, x: np.ndarray) -> None:
    """Compare the model with float on these samples, unless it was trained at this word width."""
    if model.bits != recipe.bits:
        precision.check(model, word_format(recipe.bits), x)


def own_data(run: Run) -> str:
    if not run.data["source"]:
        raise FtrainError("the run was trained on arrays; pass them again as `data`")
    return run.data["source"]


def recall_samples(
    source: Any, model: Model, data: Any = None, dataset: Dataset | None = None
) -> None:
    """Give the model of a format-1 run the fingerprints that its file lacks, from its data.

    `data` is what the user gave now, and `dataset` is that, fitted to the model.
    """
    if not isinstance(source, Run) or model.seen is not None:
        return
    path = source.data["source"]
    for candidate in (path or None, data):
        try:
            own = None if candidate is None else _read_for(source, candidate)
        except (FtrainError, OSError):
            continue
        if own and own.sha256 == source.data["sha256"]:
            holdout.remember(own, model, holdout.roles_in_format_1(own, source.recipe))
            return
    cause = f"{path} has changed or is gone" if path else "its arrays are not at hand"
    if dataset and path and dataset.source == path:
        holdout.remember(dataset, model)
        cause = f"{path} has changed since"
    log.warning(
        "This run's file does not list its training samples, and %s, so it may have been "
        "trained on any of the samples that it is tested on.",
        cause,
    )


def _read_for(run: Run, data: Any) -> Dataset:
    model = dataclasses.replace(run.model)
    return matching.fit(samples.read_data(data, run.recipe, model), model, run.recipe)[1]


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
    epochs = epochs or max(planned, -(-(steps or 0) // per_epoch))
    run.recipe = dataclasses.replace(run.recipe, epochs=epochs)


def _with_head(model: Model, recipe: Recipe) -> Model:
    if not recipe.classes:
        return model
    model = with_new_head(model, recipe.classes)
    is_kept = recipe.loss and (recipe.loss, recipe.classes) != ("softmax", 1)
    return with_loss(model, recipe.loss) if is_kept and recipe.loss else model


def _describe_outputs(model: Model) -> str:
    if model.classes:
        return f"{len(model.classes):,} classes: {matching.listed(model.classes)}."
    count, scale = model.graph.output_count, model.target_scale
    names = matching.listed(model.target_names) or f"{count:,} output{'s' * (count > 1)}"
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
