"""Putting a model, its data and its options together, for a new run or a resumed one."""

import dataclasses
import importlib.metadata
import platform
from typing import Any

from ftrain import matching, recipes, samples, sources
from ftrain.datasets.dataset import Dataset, Split
from ftrain.errors import FtrainError
from ftrain.finetuning import with_new_head
from ftrain.model import Model
from ftrain.options import Recipe, flag
from ftrain.run import Progress, Run


def model_and_data(source: Any, data: Any, recipe: Recipe) -> tuple[Model, Dataset]:
    """Each read to suit the other, for training. The model may still lack weights."""
    if sources.sizes_itself(source):
        dataset = samples.read_data(data, recipe)
        if len(dataset.classes) == 1:
            raise FtrainError(f"the data has one class only, {dataset.classes[0]!r}")
        loss = recipe.loss or (None if dataset.classes else "squared")
        outputs = 1 if loss == "sigmoid" and len(dataset.classes) == 2 else dataset.outputs
        model = sources.load_model(source, dataset.shape, outputs, loss)
    else:
        model = sources.load_model(source, loss=recipe.loss)
        dataset = samples.read_data(data, recipe, model)
    if recipe.classes:
        model = with_new_head(model, recipe.classes)
    dataset = matching.fit(dataset, model, may_rename=True)
    matching.adopt(model, dataset, recipe)
    if recipe.augment and min(dataset.shape[1:]) == 1:
        raise FtrainError("--augment crops and flips images, but these samples are none")
    return model, dataset


def sized_model(source: Any, data: Any, recipe: Recipe) -> Model:
    """The model as training would shape it. Without `data`, one of the zoo has its usual sizes."""
    if data is not None:
        return model_and_data(source, data, recipe)[0]
    model = sources.load_model(source, loss=recipe.loss)
    return with_new_head(model, recipe.classes) if recipe.classes else model


def training_splits(dataset: Dataset, recipe: Recipe) -> tuple[Split, Split | None]:
    """The samples to train on, and those held out for validation."""
    if not recipe.validation:
        return dataset.train, None
    training, validation = dataset.train.hold_out(recipe.validation, recipe.seed, "validation")
    if not validation:
        raise FtrainError(f"--validation {recipe.validation} holds out no sample of so few")
    return training, validation


def new_run(source: Any, data: Any, recipe: Recipe, steps: int | None) -> tuple[Run, Dataset]:
    model, dataset = model_and_data(source, data, recipe)
    count = len(training_splits(dataset, recipe)[0])
    recipe = recipes.completed(recipe, model, count, steps)
    model.initialise(recipe.seed)
    model.tops, model.offsets = {}, {}
    facts = {"source": dataset.source, "sha256": dataset.sha256, "training_samples": count}
    run = Run(model, recipe, Progress(model.weights), facts, steps, versions=_versions())
    return run, dataset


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
    if steps or ("epochs" in given and run.steps == run.step_limit):
        run.step_limit = steps
    epochs = given.get("epochs") or max(asked.epochs or 0, -(-(steps or 0) // run.steps_per_epoch))
    run.recipe = dataclasses.replace(asked, epochs=epochs)
    if data is None and not run.data["source"]:
        raise FtrainError("the run was trained on arrays; pass them again as `data`")
    source = run.data["source"] if data is None else data
    dataset = matching.fit(samples.read_data(source, asked, run.model), run.model)
    if dataset.sha256 != run.data["sha256"]:
        raise FtrainError(f"{dataset.source or 'this'} is not the data that the run was started on")
    run.data["source"] = dataset.source
    return dataset


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in ("ftrain", "numpy", "h5py", "pyopencl", "myhdl"):
        versions.update(
            (package, d.version) for d in importlib.metadata.distributions(name=package)
        )
    return versions
