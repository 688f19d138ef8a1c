"""Class maps: labels that give a class for each pixel or time step of a sample."""

import dataclasses
import math

import numpy as np

from ftrain.datasets import layout
from ftrain.datasets.dataset import Dataset
from ftrain.datasets.labels import FEW_CLASSES, MAX_CLASSES
from ftrain.datasets.layout import Layout
from ftrain.errors import FtrainError
from ftrain.ir.losses import IGNORED
from ftrain.ir.window import Shape
from ftrain.models.model import Model

_VOID = 255  # what masks of 8 bits usually hold where a pixel has no label
_MOST_CLASSES_BESIDE_VOID = 64
_SURVEYED_SAMPLES = 64


def as_rows(dataset: Dataset) -> Dataset:
    """Undo the reader's guess that rows with a single 1 name one class: it may mark an event."""
    size = math.prod(dataset.target_shape)
    if not dataset.classes or size < 2:
        return dataset
    rows = dataset.with_labels(lambda y: (y[:, None] == np.arange(size)).astype(np.float32))
    return dataclasses.replace(rows, classes=(), multilabel=True)


def are_whole(dataset: Dataset) -> bool:
    """Whether each sample has several labels, all of them whole numbers."""
    if math.prod(dataset.target_shape) < 2 or dataset.targets:
        return False
    return not any((np.rint(y) != y).any() for y in _labels(dataset))


def arranged(dataset: Dataset, model: Model) -> Dataset:
    """Rows of as many targets as the model has outputs, in the order of those outputs."""
    shape, given = model.graph.shapes[model.graph.output], dataset.target_shape
    if layout.is_flat(shape) or math.prod(given) != math.prod(shape):
        return dataset
    order = layout.find(given, shape, Layout(model.output_shape, model.output_channels_last))
    if order is None and len(model.output_shape) > 1:
        raise _misfit(dataset, model)
    if not (order and order.channels_last):
        return dataset
    dataset = dataset.with_labels(lambda y: order.arrange(y, shape).reshape(y.shape))
    return dataclasses.replace(dataset, target_shape=shape)


def read(dataset: Dataset, model: Model, ignored: int | None) -> tuple[Dataset, int | None] | None:
    """The data with its labels as class maps, and the label that is left out.

    None if they are no class maps for this model.
    """
    channels, rows, columns = model.graph.shapes[model.graph.output]
    size, positions = math.prod(dataset.target_shape), rows * columns
    if positions == 1 or size < 2 or not (model.by_position or _may_classify(model)):
        return None
    is_certain = model.by_position or (channels > 1 and size == positions)
    if dataset.classes and len(model.output_shape) == 1 and model.graph.loss == "softmax":
        return None
    dataset = as_rows(dataset)
    if size == channels * positions and channels > 1:
        if not (model.loss_is_open or model.graph.loss == "softmax"):
            return None
        numbered = _from_one_hot(arranged(dataset, model), channels)
        if numbered is None:
            return None
        dataset = numbered
    elif size != positions or not _has_positions(dataset.target_shape, (1, rows, columns)):
        if model.by_position or (are_whole(dataset) and len(dataset.target_shape) > 1):
            raise _misfit(dataset, model)
        return None
    elif not are_whole(dataset):
        if not is_certain:
            return None
        raise FtrainError(
            f"{model.name} scores {max(channels, 2)} classes at each position, but the targets "
            f"of {dataset.source or 'the data'} are not all whole numbers"
        )
    values, ignored = class_numbers(dataset, ignored)
    if channels == 1 and len(values) > 2 and not is_certain:
        return None
    kind = np.int16 if len(values) + channels < 1 << 15 else np.int32

    def as_maps(y: np.ndarray) -> np.ndarray:
        maps = np.empty(y.shape, kind)
        for sample, row in enumerate(y):
            maps[sample] = np.where(row == ignored, IGNORED, np.searchsorted(values, row))
        return maps.reshape(-1, rows, columns)

    classes, maps = tuple(map(str, values)), dataset.with_labels(as_maps)
    return dataclasses.replace(maps, classes=classes, multilabel=False), ignored


def class_numbers(dataset: Dataset, ignored: int | None) -> tuple[np.ndarray, int | None]:
    """The labels that are classes, and the one to leave out: `ignored`, or a usual mark of none."""
    values = np.unique(np.concatenate([np.unique(y) for y in _labels(dataset)])).astype(np.int64)
    if ignored is None and len(values) > 2:
        if values[0] in (-1, -100) and values[1] >= 0:
            ignored = int(values[0])
        elif values[-1] == _VOID and values[-2] < max(2 * len(values), _MOST_CLASSES_BESIDE_VOID):
            ignored = _VOID if values[-2] < _VOID - 1 else None
    values = values[values != ignored]
    if not 0 < len(values) <= MAX_CLASSES:
        raise FtrainError(f"the labels must hold 1 to {MAX_CLASSES:,} classes, not {len(values):,}")
    # As in PyTorch, a number keeps its output even where that class is absent or ignored.
    starts_at_zero = values[0] == 0 or (values[0] > 0 and ignored == 0)
    is_counted = starts_at_zero and values[-1] < max(2 * len(values), FEW_CLASSES)
    if is_counted and (len(values) > 2 or values[-1] < 3):
        values = np.arange(values[-1] + 1)
    return values, ignored


def outputs_for(dataset: Dataset, positions: int, ignored: int | None) -> tuple[int, bool]:
    """How many channels a network of the zoo needs at each position, and whether for classes."""
    dataset = as_rows(dataset)
    channels = max(math.prod(dataset.target_shape) // positions, 1)
    if not are_whole(dataset):
        return channels, False
    if channels > 1:
        y = dataset.train.y[:_SURVEYED_SAMPLES]
        sums = (y.reshape(len(y), -1, channels).sum(2), y.reshape(len(y), channels, -1).sum(1))
        return channels, dataset.multilabel and any((each == 1).all() for each in sums)
    values = class_numbers(dataset, ignored)[0]
    is_series = sum(size > 1 for size in dataset.target_shape) == 1
    is_counted = values[0] in (0, 1) and values[-1] <= len(values)
    if len(values) <= FEW_CLASSES or (is_counted if is_series else _has_regions(dataset.train.y)):
        return max(len(values), 2), True
    return 1, False


def _has_regions(y: np.ndarray) -> bool:
    """Neighbours in a mask are mostly equal. In a grey image only those of the background are."""
    y = y[:_SURVEYED_SAMPLES]
    values, counts = np.unique(y, return_counts=True)
    others = y[:, 1:] != values[counts.argmax()]
    return bool((y[:, 1:] == y[:, :-1])[others].mean() > 0.5)


def _may_classify(model: Model) -> bool:
    knows_its_targets = model.target_scale or model.target_names or model.multi_label
    fits_quantities = model.graph.loss == "squared" and not model.loss_is_open
    return not (model.classes or knows_its_targets or fits_quantities)


def _has_positions(given: tuple[int, ...], shape: Shape) -> bool:
    return layout.find(given, shape, None) is not None


def _from_one_hot(dataset: Dataset, channels: int) -> Dataset | None:
    """As Keras's `to_categorical` gives them: a 1 in the channel of each position's class."""

    def planes(y: np.ndarray) -> np.ndarray:
        return y.reshape(len(y), channels, y.shape[1] // channels)

    if not (dataset.multilabel and all((planes(y).sum(1) == 1).all() for y in _labels(dataset))):
        return None
    return dataset.with_labels(lambda y: planes(y).argmax(axis=1))


def _labels(dataset: Dataset) -> list[np.ndarray]:
    return [part.y for part in (dataset.train, dataset.validation, dataset.test) if part]


def _misfit(dataset: Dataset, model: Model) -> FtrainError:
    return FtrainError(
        f"{dataset.source or 'the data'} has targets of shape {dataset.target_shape}, "
        f"but the output of {model.name} has the shape {model.output_shape}"
    )
