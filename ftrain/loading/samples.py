"""Reading data and inputs in the form that a model takes. Every command goes through this."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ftrain import datasets
from ftrain.datasets import disk, labels, layout, lazy, scaling
from ftrain.datasets.dataset import Dataset, Reading
from ftrain.datasets.layout import Layout, shape_text
from ftrain.datasets.lazy import Samples
from ftrain.datasets.preprocess import Preprocess
from ftrain.datasets.unreadable import naming
from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.ir.graph import INPUT
from ftrain.ir.window import Shape
from ftrain.loading.reconstruction import may_reconstruct
from ftrain.models import pretrained
from ftrain.models.model import Model
from ftrain.options import Recipe

log = logging.getLogger(__name__)


def read_data(data: Any, recipe: Recipe, model: Model | None = None, **known: Any) -> Dataset:
    """Read data, with its numbers as they are. `prepare` makes it suit the model.

    `known` are fields of `Reading`, from a caller that knows of a model that is yet to be made.
    """
    return datasets.load(data, **vars(_reading(recipe, model)) | known)


def prepare(dataset: Dataset, model: Model, recipe: Recipe, training: bool = False) -> Dataset:
    """The data as the model takes it. Settles the model's preprocessing, if it has none yet."""
    name, shape, own = dataset.source or "the data", model.graph.input_shape, dataset.preprocess
    stored = model.preprocess or _declared(model, recipe)
    if dataset.needs_training and not training:
        raise FtrainError(f"{name}: {dataset.needs_training}")
    if dataset.storage in scaling.FILES:
        dataset = _with_channels(dataset, shape)
    order = _layout(
        name, own.layout.shape if own.layout else dataset.shape, model, stored, own.layout
    )
    if (order, shape) != (own.layout, dataset.shape):
        dataset = dataset.with_samples(lambda x: _arranged(x, order, shape, own.layout))
    if not (model.preprocess or dataset.storage):
        stored = own  # a `Dataset` that was built by hand
    elif not model.preprocess and training and _is_open(model):
        stored = dataclasses.replace(_decided(dataset, model, recipe), layout=order)
    if training or not model.preprocess:
        columns, resizes = stored.columns or own.columns, stored.resizes or own.resizes
        stored = dataclasses.replace(stored, columns=columns, resizes=resizes)
    model.use(preprocess := stored.overridden(recipe.mean, recipe.std))
    if storage := dataset.storage:
        with naming(name):
            rank = len(order.shape)
            dataset = dataset.with_samples(lambda x: scaling.convert(x, storage, preprocess, rank))
    notes = (*dataset.notes, *(_decisions(preprocess, shape) if training else ()))
    dataset = dataclasses.replace(dataset, preprocess=preprocess, storage="", notes=notes)
    return _with_labels_for(model, dataset, recipe)


def input_shapes(dataset: Dataset) -> list[tuple[int, ...]]:
    """The shapes in which a model that sizes itself could take this data, the likeliest first."""
    own = dataset.preprocess.layout
    return _possible_inputs(own.shape if own else dataset.shape, dataset.storage)


def unlabelled_shapes(inputs: Sequence[Any], recipe: Recipe) -> list[tuple[int, ...]]:
    """As `input_shapes`, for the inputs of `predict`."""
    from ftrain.datasets.inputs import read_inputs

    reading = _reading(recipe, None)
    parts = (part for source in inputs for part in read_inputs(source, reading, []))
    first = next(parts, None)
    if first is None:
        return []
    for part in parts if first.storage in scaling.FILES and not recipe.image_size else ():
        if part.storage in scaling.FILES and part.x.shape[2:] != first.x.shape[2:]:
            raise FtrainError(
                f"{first.source} and {part.source} differ in size, and the model leaves that "
                "open; choose one with --image-size"
            )
    shapes = _possible_inputs(first.x.shape[1:], first.storage)
    is_array = first.storage not in (*scaling.FILES, *scaling.TABLES)
    # Last, the whole array as one sample.
    return shapes + (layout.possible_inputs(first.x.shape) if is_array and first.x.ndim < 4 else [])


def settle(model: Model, recipe: Recipe) -> Preprocess:
    """Give the model the preprocessing that it has without data, with the user's changes."""
    model.use(
        found := (model.preprocess or _declared(model, recipe)).overridden(recipe.mean, recipe.std)
    )
    return found


def read_samples(inputs: Sequence[Any], recipe: Recipe, model: Model) -> tuple[list[str], Samples]:
    """The names of unlabelled samples, and their values as the preprocessing takes them."""
    from ftrain.datasets.inputs import read_inputs

    preprocess, reading = settle(model, recipe), _reading(recipe, model)
    notes: list[str] = []
    names: list[str] = []
    arrays = []
    parts = (part for source in inputs for part in read_inputs(source, reading, notes))
    for (storage, sample), alike in itertools.groupby(parts, lambda p: (p.storage, p.x.shape[1:])):
        are_files, sources = storage in scaling.FILES, []
        spool, given = disk.Spool(), list[Samples]()
        for part in alike:
            sources.append(part.source)
            names += part.names
            if are_files:
                spool.append(np.asarray(part.x))
            else:
                given.append(part.x)
        x = spool.finished() if are_files else lazy.concatenate(given)
        order = _layout(
            sources[0], sample, model, preprocess, None if are_files else Layout(sample)
        )
        with naming(sources[0]):
            x = _arranged(x, order, model.graph.input_shape)
            arrays.append(scaling.convert(x, storage, preprocess, len(sample)))
    if not arrays:
        raise FtrainError("name at least one input")
    for note in notes:
        log.info("%s", note)
    if len({x.dtype for x in arrays}) > 1:
        arrays = [lazy.mapped(x, Preprocess(white=preprocess.white).apply) for x in arrays]
    return names, lazy.concatenate(arrays)


def _arranged(x: Samples, order: Layout, shape: Shape, earlier: Layout | None = None) -> Samples:
    """The samples in the model's shape. `earlier` is how a reader has arranged them already."""

    def arranged(some: np.ndarray) -> np.ndarray:
        return order.arrange(earlier.restore(some) if earlier else some, shape)

    return lazy.mapped(x, arranged, keeps_values=True)


def _reading(recipe: Recipe, model: Model | None) -> Reading:
    size = (recipe.image_size[0], recipe.image_size[-1]) if recipe.image_size else None
    if model is None:
        kind = "numbers" if recipe.loss == "squared" else "classes" if recipe.loss else ""
        return Reading(
            recipe.label, recipe.seed, kind, image_size=size, ignore_class=recipe.ignore_class
        )
    stored = model.preprocess or _declared(model, recipe)
    shape = _image_shape(model.graph.input_shape, stored.layout)
    if size and size != shape[1:]:
        raise FtrainError(
            f"--image-size is for a model that leaves the size open; "
            f"{model.name} takes {shape_text(shape)}"
        )
    size = shape[1:] if stored.resizes else size
    kind = _label_kind(model)
    return Reading(
        *(recipe.label, recipe.seed, kind, shape, size, stored.columns, math.prod(shape)),
        ignore_class=model.ignored_class if recipe.ignore_class is None else recipe.ignore_class,
        needs_labels=kind != "none",
    )


def _label_kind(model: Model) -> str:
    if may_reconstruct(model):
        return "none"
    if model.multi_label:
        return "multilabel"
    if model.classes:
        return "classes"
    squared = model.graph.loss == "squared" and not model.loss_is_open
    is_single = model.graph.output_count == 1
    if model.target_scale or model.target_names or (squared and (is_single or model.bits)):
        return "quantities"
    return "numbers" if is_single and model.loss_is_open else "classes"


def _declared(model: Model, recipe: Recipe) -> Preprocess:
    """For a model that has none stored: it takes what it declares, and nothing is standardised."""
    order = model.declared_input.layout if model.declared_input else None
    # A mean or a deviation in the range 0 to 1 says that an image's integers are 8-bit pixels.
    given = [abs(value) for value in (*(recipe.mean or ()), *(recipe.std or ()))]
    are_pixels = model.graph.input_shape[1] > 1 and 0 < max(given, default=0) < 1
    scale = 255 if are_pixels else 1
    return Preprocess(layout=order, storage=scaling.DECLARED, integer_scale=scale)


def _decided(dataset: Dataset, model: Model, recipe: Recipe) -> Preprocess:
    if dataset.storage == scaling.TABLE and layout.is_flat(dataset.shape):
        return dataset.preprocess
    given = Preprocess().overridden(recipe.mean, recipe.std)
    return scaling.decide(dataset.train.x, dataset.storage, given, bool(model.declared_input))


def _is_open(model: Model) -> bool:
    """Whether the model has yet to learn its input's scale, so that the data may decide it."""
    if (model.declared_input and model.declared_input.in_file) or pretrained.is_trained(model):
        return False
    readers = (layer.op for layer in model.graph.layers if INPUT in layer.inputs)
    return not any(isinstance(op, ops.Normalise | ops.InputScaling) for op in readers)


def _image_shape(shape: Shape, known: Layout | None) -> Shape:
    """The size of an image, also for a model that takes its pixels as a row."""
    if not layout.is_flat(shape):
        return shape
    if known and len(known.shape) > 1:
        return layout.guess(known.shape)[1]
    return layout.square_image(shape[0]) or shape


def _layout(
    name: str, sample: tuple[int, ...], model: Model, stored: Preprocess, axes: Layout | None
) -> Layout:
    """`axes` is None where the samples are known to have their channels first, as from files."""
    shape = model.graph.input_shape
    if axes:
        found = layout.find(sample, shape, stored.layout)
    else:
        fits = sample == shape or (math.prod(sample), 1, 1) == shape
        found = Layout(sample) if fits else None
    if not found:
        given = layout.guess(sample)[1] if len(sample) == 2 and shape[0] == 1 else sample
        raise FtrainError(
            f"{name} has samples of {shape_text(given)}, but {model.name} takes {shape_text(shape)}"
        )
    return found


def _possible_inputs(sample: tuple[int, ...], storage: str) -> list[tuple[int, ...]]:
    if storage not in scaling.FILES:
        return layout.possible_inputs(sample)
    return [sample, (3 if sample[0] == 1 else 1, *sample[1:]), (math.prod(sample),)]


def _with_channels(dataset: Dataset, shape: Shape) -> Dataset:
    """Image files that were read before the model was known, in its colours."""
    if shape[0] not in (1, 3) or shape[1:] != dataset.shape[1:] or shape == dataset.shape:
        return dataset
    from ftrain.datasets.pixels import with_channels

    return dataset.with_samples(
        lambda x: lazy.mapped(x, lambda some: with_channels(some, shape[0]))
    )


def _with_labels_for(model: Model, dataset: Dataset, recipe: Recipe) -> Dataset:
    """What the outputs of a model from elsewhere say about labels that it has no names for."""
    if model.classes or model.bits or not model.declared_input:
        return dataset
    if not dataset.outputs or may_reconstruct(model):
        return dataset
    if dataset.from_folders:
        return labels.in_sorted_order(dataset) if model.weights else dataset
    outputs = model.graph.output_count
    if outputs == 1 and (model.loss_is_open or model.graph.loss == "squared"):
        return labels.as_quantities(dataset) if len(dataset.classes) > 2 else dataset
    if outputs > 1 and not (dataset.classes or recipe.loss):
        dataset = labels.as_classes(dataset, outputs)  # of which each has only a few samples
        if dataset.classes:
            model.graph = model.graph.with_layers(model.graph.layers, "softmax")
    return dataset


def _decisions(preprocess: Preprocess, shape: Shape) -> list[str]:
    features = [c.name for c in preprocess.columns for _ in range(c.features)]
    notes = [preprocess.describe(shape)]
    for channel, low, high in preprocess.clips[:5]:
        name = features[channel] if len(features) == shape[0] else ""
        title = f"column {name!r}" if name else f"channel {channel}"
        notes.append(f"Outliers in {title} are clipped to between {low:.4g} and {high:.4g}.")
    return notes
