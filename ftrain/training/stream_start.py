"""Starting a run from one example minibatch, for a `Trainer` or for `train` on a user's loaders."""

import copy
import dataclasses
import hashlib
import logging
from collections.abc import Iterable
from typing import Any

import numpy as np

from ftrain.datasets import augment
from ftrain.datasets.dataset import Dataset, Split
from ftrain.datasets.labels import MAX_CLASSES
from ftrain.datasets.preprocess import Preprocess
from ftrain.errors import FtrainError
from ftrain.loading import label_matching, model_sources, pairing, samples
from ftrain.models.model import Model
from ftrain.numbers import ceil_div
from ftrain.options import BALANCED, Recipe, flag
from ftrain.runs.run import Run, Stream
from ftrain.training import generators, loaders, schedules, start
from ftrain.training.loaders import Loader, Pair
from ftrain.training.quantities import guessed_spreads
from ftrain.training.reader import Reader, as_array, unused_names
from ftrain.training.sources import LoaderSource

log = logging.getLogger(__name__)

# Another value of any other option starts a new run from the weights, with a new optimiser.
_MAY_CHANGE = {"lr", "head_lr", "momentum", "weight_decay", "clip", "batch_size", "epochs"}
_COUNTED_LABELS = 4096  # of a minibatch, for balanced weights: class maps have very many


def new_by_hand(
    source: Any, example: Pair, given: dict[str, Any], steps_per_epoch: int
) -> tuple[Run, Reader, Split]:
    """A `Trainer`'s run, what reads its minibatches, and the example as that reads it."""
    if not (steps_per_epoch and "epochs" in given):
        given = _without_length(given, "give total_steps=, or epochs= and steps_per_epoch=")
        if given["schedule"] == "step" and not (steps_per_epoch and "step_size" in given):
            raise FtrainError("--schedule step needs steps_per_epoch= and --step-size")
    recipe = Recipe(**{"batch_size": max(len(np.atleast_1d(as_array(example[0]))), 1), **given})
    model, reader, batch = _fitted(source, example, recipe)
    if recipe.class_weights == BALANCED and model.classes:
        if len(np.unique(batch.y[batch.y >= 0])) < len(model.classes):
            raise FtrainError("the example lacks some classes, so give --class-weights as a list")
    recipe = start.with_class_weights(recipe, model, batch.y)
    count = steps_per_epoch * recipe.batch_size
    run = start.begun(model, recipe, given, batch, count if "epochs" in given else 0, None)
    return _as_stream(run, Stream(True, steps_per_epoch), batch, count), reader, batch


def continued_by_hand(saved: Any, given: dict[str, Any], steps_per_epoch: int) -> Run | None:
    """A copy of the run to go on with, if a `Trainer` saved it and these options let it go on."""
    if not (isinstance(saved, Run) and saved.stream and saved.stream.by_hand):
        return None
    changed = start.changed_options(saved, given)
    fixed = sorted(changed - _MAY_CHANGE)
    if fixed or steps_per_epoch not in (0, saved.stream.steps_per_epoch):
        cause = (*fixed, "length")[0]
        log.warning("With another %s, a new run starts from the saved weights.", cause)
        return None
    run, recipe = copy.deepcopy(saved), saved.recipe
    changes = {name: given[name] for name in changed}
    if "lr" in changed and recipe.head_lr and recipe.lr:
        changes["head_lr"] = given.get("head_lr", recipe.head_lr * given["lr"] / recipe.lr)
    run.recipe = dataclasses.replace(recipe, **changes)
    run.data["training_samples"] = max(run.data["training_samples"], run.recipe.batch_size)
    return run


def new_on_loaders(
    source: Any, parts: dict[str, Any], given: dict[str, Any], steps: int | None
) -> LoaderSource:
    """A new run of `train`, which has looked at the first minibatch alone."""
    recipe = start.with_validation(Recipe(**given), "validation" in parts)
    opened = loaders.opened(parts, recipe)
    loader = opened["train"]
    per_epoch = loader.steps or (steps or 0) * loader.once
    if loader.once:
        if given.setdefault("epochs", 1) > 1 and not steps:
            raise FtrainError("an iterator gives one epoch; for more, give a list or a DataLoader")
        per_epoch = ceil_div(per_epoch, given["epochs"])
    if not per_epoch and (
        given.get("epochs") == 1 or recipe.schedule == "one-cycle" or recipe.prune
    ):
        given = _without_length(given, "give the data a `__len__`")
    states = generators.states(loader.source)
    example = loader.first()
    size = loader.batch_size or len(np.atleast_1d(as_array(example[0])))
    if given.get("batch_size", size) != size:
        raise FtrainError(f"the loader makes minibatches of {size}; leave out --batch-size")
    recipe = dataclasses.replace(
        Recipe(**given), batch_size=size or 1, validation=recipe.validation
    )
    model, reader, batch = _fitted(source, example, recipe, _class_names(loader))
    if recipe.class_weights == BALANCED:
        labels = _all_labels(loader, reader, states)
        model = reader.adapted(model)
        recipe = start.with_class_weights(recipe, model, labels)
    run = start.begun(model, recipe, given, batch, per_epoch * recipe.batch_size, steps)
    stream = Stream(False, per_epoch, epochs_are_default=not (per_epoch or "epochs" in given))
    run = _as_stream(run, stream, batch, per_epoch * recipe.batch_size)
    run.progress.generators = states
    return LoaderSource(run, opened, reader, batch)


def resumed_on_loaders(
    run: Run, parts: dict[str, Any], given: dict[str, Any], steps: int | None
) -> LoaderSource:
    """The run, with its loaders' random generators as they were when its last epoch began."""
    if not run.stream:
        raise FtrainError("a loader is not the data that the run was started on")
    if run.stream.by_hand:
        raise FtrainError("a Trainer saved this run; give it to a Trainer, or here as the model")
    if not parts:
        raise FtrainError("the run was trained on a loader; pass that again as `data`, in Python")
    start.apply_options(run, given, steps)
    opened, reader = loaders.opened(parts, run.recipe), Reader(run.model, run.recipe)
    loader = opened["train"]
    differs = loader.steps not in (0, run.stream.steps_per_epoch)
    if loader.is_fixed and not differs:
        differs = _digest(reader.read(*loader.first())) != run.data["sha256"]
        loader.rewind()
    had_validation = bool(run.history["validation_loss"] or run.recipe.patience)
    if differs or (had_validation and "validation" not in opened):
        raise FtrainError("this is not the data that the run was started on")
    generators.restore(run.progress.generators, loader.source)
    run.model.warning = ""
    return LoaderSource(run, opened, reader, None)


def _without_length(given: dict[str, Any], remedy: str) -> dict[str, Any]:
    """The options for a run whose end is unknown."""
    schedule = given.get("schedule", "constant")
    if schedule in schedules.NEED_A_LENGTH or given.get("prune"):
        option = flag("prune") if given.get("prune") else f"--schedule {schedule}"
        raise FtrainError(f"{option} needs the run's length; {remedy}")
    return given | {"schedule": schedule}


def _as_stream(run: Run, stream: Stream, example: Split, samples_per_epoch: int) -> Run:
    run.stream = stream
    run.data = {
        "source": "",
        "sha256": _digest(example),
        "training_samples": samples_per_epoch or run.recipe.batch_size,
    }
    return run


def _digest(batch: Split) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(batch.x).data)
    digest.update(np.ascontiguousarray(batch.y).tobytes())
    return digest.hexdigest()


def _fitted(
    source: Any, example: Pair, recipe: Recipe, names: tuple[str, ...] = ()
) -> tuple[Model, Reader, Split]:
    """The model, made to suit the example. `names` are the classes that the data declares."""
    x, y = as_array(example[0]), np.atleast_1d(np.asarray(as_array(example[1])))
    if not x.ndim or not len(x) or len(x) != len(y):
        raise FtrainError(
            f"a minibatch needs a label for each sample, but has the shapes {x.shape} and {y.shape}"
        )
    source, known = pairing.opened(source), None
    if not model_sources.sizes_itself(source):
        source = known = model_sources.load_model(source, loss=recipe.loss)
    dataset = _as_dataset(x, y, recipe, None if recipe.classes else known, len(names))
    model, dataset = pairing.read_both(source, dataset, recipe)
    is_unnamed = not model.classes
    model, dataset = pairing.fit(dataset, model, recipe, training=True)
    augment.check(recipe.augment, dataset.shape)
    assert model.preprocess
    if not model.bits:
        model.use(_lenient(model.preprocess, recipe))
    if is_unnamed and model.classes and y.dtype.kind not in "buif":
        model.classes = unused_names(len(model.classes))
    elif is_unnamed and len(names) == len(model.classes) and all(n[:1].isalpha() for n in names):
        model.classes = names
    notes = (model.preprocess.describe(dataset.shape),)
    label_matching.announce(model, dataclasses.replace(dataset, notes=notes))
    reader = Reader(model, recipe)
    batch = reader.read(x, y)
    return reader.adapted(model), reader, batch


def _lenient(preprocess: Preprocess, recipe: Recipe) -> Preprocess:
    """The preprocessing for a stream, which varies more than its example shows."""
    preprocess = dataclasses.replace(preprocess, clips=())
    if recipe.std or recipe.mean or len(preprocess.mean) != len(preprocess.std):
        return preprocess
    return dataclasses.replace(preprocess, std=guessed_spreads(preprocess.mean, preprocess.std))


def _as_dataset(x: Any, y: np.ndarray, recipe: Recipe, model: Model | None, count: int) -> Dataset:
    """The example as a data set. So few labels cannot show their kind, so their type says it."""
    is_text, is_single = y.dtype.kind not in "buif", y.size == len(y)
    numbers = np.zeros(len(y), np.int64)
    if model and model.classes and is_single:
        classes = model.classes
    elif is_single and (is_text or _are_class_numbers(y, recipe, model)):
        if is_text:
            count = 0 if recipe.classes else len(np.unique(y.astype(str)))
        else:
            numbers = np.where(y.ravel() == recipe.ignore_class, 0, y.ravel()).astype(np.int64)
        classes = tuple(map(str, range(max(int(numbers.max()) + 1, count, 2))))
    else:
        kind = {} if is_single or recipe.loss != "sigmoid" else {"label_kind": "multilabel"}
        return samples.read_data(((x, y), (x[:1], y[:1])), recipe, model, **kind)
    blank = np.zeros(len(y), np.int64)
    dataset = samples.read_data(((x, blank), (x[:1], blank[:1])), recipe, model)
    return dataclasses.replace(
        dataset.with_labels(lambda old: numbers[: len(old)]), classes=classes
    )


def _are_class_numbers(y: np.ndarray, recipe: Recipe, model: Model | None) -> bool:
    has_targets = model and (model.target_scale or model.target_names or model.multi_label)
    if has_targets or recipe.loss == "squared" or (model and model.graph.loss == "squared"):
        return False
    counted = y[y != recipe.ignore_class]
    if y.dtype.kind == "f":
        return bool(np.isin(counted, (0, 1)).all())
    for label in counted[(counted < 0) | (counted >= MAX_CLASSES)][:1]:
        raise FtrainError(
            f"the label {label} is out of range: classes count from 0; "
            "for quantities, give --loss squared"
        )
    return True


def _class_names(loader: Loader) -> tuple[str, ...]:
    """The classes that a data set lists in the order of its labels, as torchvision's do."""
    dataset = loader.dataset
    while hasattr(dataset, "indices") and hasattr(dataset, "dataset"):  # a `Subset`
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    is_listed = isinstance(names, Iterable) and not getattr(dataset, "target_transform", None)
    return tuple(map(str, names)) if is_listed else ()  # type: ignore[arg-type]


def _all_labels(loader: Loader, reader: Reader, states: dict[str, np.ndarray]) -> np.ndarray:
    """The labels of one more pass, after which the loader starts again as it would have."""
    if loader.once:
        raise FtrainError("an iterator's classes cannot be counted; give --class-weights as a list")
    labels = (reader.labels(y, len(y)).ravel() for _, y in loader.minibatches())
    found = [some[:: len(some) // _COUNTED_LABELS | 1].copy() for some in labels]
    generators.restore(states, loader.source)
    return np.concatenate(found)
