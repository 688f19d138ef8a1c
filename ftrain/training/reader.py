"""Checking a user's minibatches as they arrive, and putting them in the form that a model takes."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ftrain import zoo
from ftrain.datasets import arrays, files, scaling
from ftrain.datasets.dataset import Reading, Split
from ftrain.datasets.labels import FEW_CLASSES, MAX_CLASSES
from ftrain.datasets.lazy import Samples
from ftrain.errors import FtrainError
from ftrain.ir.losses import IGNORED
from ftrain.loading import label_matching, samples
from ftrain.models.finetuning import with_more_classes
from ftrain.models.model import Model
from ftrain.options import Recipe

_UNUSED = "unused output "  # and its number: the name of one that no label has claimed yet


def unused_names(count: int) -> tuple[str, ...]:
    """Names for outputs that text labels will claim as they appear."""
    return tuple(f"{_UNUSED}{number}" for number in range(count))


def as_array(values: Any) -> Any:
    """A NumPy array from a tensor or a list. A DataFrame stays, since its columns have names."""
    if isinstance(values, np.ndarray) or files.is_frame(values):
        return values
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() else values).numpy()
    try:
        return np.asarray(values)
    except ValueError:
        raise FtrainError("the samples of a minibatch, or its labels, differ in shape") from None


class Reader:
    """Reads minibatches for one model. `classes` grows as new labels appear, where it may."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        assert model.preprocess
        self._model, self._recipe, self._preprocess = model, recipe, model.preprocess
        self._reading = Reading()
        # Only a network of the zoo is ftrain's to resize: the user's must keep fitting its module.
        is_ours = model.name in zoo.ZOO and not (model.declared_input or model.origin)
        self._may_grow = is_ours and not recipe.classes
        self._use(model.classes)

    def read(self, x: Any, y: Any, training: bool = True) -> Split:
        """One minibatch. A refused one changes nothing. Only `training` adds classes."""
        inputs = self.samples(x)
        return Split(inputs[:], self.labels(y, len(inputs), training))

    def samples(self, x: Any) -> Samples:
        """The samples as the model's preprocessing takes them."""
        x, model, preprocess = as_array(x), self._model, self._preprocess
        layout = preprocess.layout
        if not x.ndim or not len(x):
            raise FtrainError("a minibatch needs at least one sample, along its first axis")
        is_usual = isinstance(x, np.ndarray) and layout and x.shape[1:] == layout.shape
        if not (is_usual and layout) or preprocess.resizes or preprocess.columns:
            return samples.read_samples([x], self._recipe, dataclasses.replace(model))[1]
        x, storage = arrays.samples(x, self._reading, "the minibatch's samples")
        x = layout.arrange(x, model.graph.input_shape)
        return scaling.convert(x, storage, preprocess, len(layout.shape))

    def labels(self, y: Any, count: int, training: bool = True) -> np.ndarray:
        """The class numbers or the targets of `count` samples."""
        if self._model.reconstructs:
            return np.zeros((count, 0), np.float32)
        labels = np.atleast_1d(np.asarray(as_array(y)))
        if len(labels) != count:
            raise FtrainError(f"the minibatch has {count:,} samples, but {len(labels):,} labels")
        return self._class_numbers(labels, training) if self.classes else self._targets(labels)

    def add_labels(self, given: Iterable[Any]) -> None:
        """Make classes of these labels. A number also brings all the numbers below it."""
        if not self.classes:
            raise FtrainError(f"{self._model.name} predicts no classes")
        labels = [_label(np.asarray(label).item()) for label in given]
        new = [label for label in labels if self._number(label) is None]
        numbers = [label for label in new if not isinstance(label, str)]
        for label in numbers:
            if not (isinstance(label, int) and 0 <= label < MAX_CLASSES):
                raise FtrainError(f"the label {label!r} cannot be a class")
        if numbers and self._by_place:
            new[:0] = range(len(self.classes), int(max(numbers)) + 1)
        self._add_classes(map(str, new))

    def adapted(self, model: Model) -> Model:
        """The model with these classes."""
        if added := self.classes[len(model.classes) :]:
            model = with_more_classes(model, added)
        return dataclasses.replace(model, classes=self.classes)

    def _add_classes(self, names: Iterable[str]) -> None:
        """Each new name claims an unused output, or else needs a new one."""
        classes = list(self.classes)
        unused = [number for number, name in enumerate(classes) if name.startswith(_UNUSED)]
        for name in dict.fromkeys(name for name in names if name not in self._numbers):
            if unused:
                classes[unused.pop(0)] = name
            else:
                classes.append(name)
        if added := tuple(classes[len(self.classes) :]):  # refuse it now, if it cannot be done
            with_more_classes(dataclasses.replace(self._model, weights={}), added)
        self._use(tuple(classes))

    def _use(self, classes: tuple[str, ...]) -> None:
        self.classes = classes
        self._numbers = {name: number for number, name in enumerate(classes)}
        self._is_numbered = classes == tuple(map(str, range(len(classes))))
        # As in PyTorch, a whole number is a class's place, unless classes are named by numbers.
        self._by_place = self._is_numbered or not any(n.lstrip("-").isdecimal() for n in classes)

    def _targets(self, y: np.ndarray) -> np.ndarray:
        model, outputs = self._model, self._model.graph.output_count
        if y.dtype.kind not in "buif":
            raise FtrainError(f"{model.name} predicts numbers, but the labels are {y.dtype}")
        if y.size != len(y) * outputs:
            raise FtrainError(
                f"{model.name} has {outputs:,} outputs, but the labels have the shape {y.shape}"
            )
        if model.output_channels_last:
            y = y.reshape(len(y), -1, model.graph.shapes[model.graph.output][0]).swapaxes(1, 2)
        with np.errstate(over="ignore"):
            targets = y.reshape(len(y), outputs).astype(np.float32)
        is_bounded = model.graph.loss == "sigmoid"
        fit = (targets >= 0) & (targets <= 1) if is_bounded else np.isfinite(targets)
        if not fit.all():
            row, wanted = int(fit.all(axis=1).argmin()), "0 to 1" if is_bounded else "finite"
            wanted += "; for quantities, give --loss squared" * is_bounded
            raise FtrainError(
                f"the label of sample {row} is {targets[~fit][0]}; it must be {wanted}"
            )
        return targets

    def _class_numbers(self, y: np.ndarray, training: bool) -> np.ndarray:
        model, count = self._model, len(self.classes)
        shape = model.graph.shapes[model.graph.output][1:] if model.by_position else ()
        if not shape and y.shape[1:] == (count,) and y.dtype.kind in "buif":
            if not (np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()):
                raise FtrainError(
                    "rows of labels must be one-hot; for several labels to a sample, give "
                    "--loss sigmoid, and for soft labels, see ftrain.accelerate"
                )
            return y.argmax(axis=1)
        if y.size != len(y) * math.prod(shape):
            wanted = f"one for each of {math.prod(shape):,} positions" if shape else "one"
            raise FtrainError(f"the labels have the shape {y.shape}, but a sample needs {wanted}")
        y = y.reshape(len(y), *shape)
        is_plain = self._by_place and model.ignored_class is None and y.dtype.kind in "biu"
        if is_plain and 0 <= y.min() and y.max() < count:
            return y.astype(np.int64)
        values, places = np.unique(y.astype(str) if y.dtype == object else y, return_inverse=True)
        found = [_label(value) for value in values.tolist()]
        if new := [label for label in found if self._number(label) is None]:
            self._admit(new, training)
        return np.array([self._number(label) for label in found], np.int64)[places].reshape(y.shape)

    def _number(self, label: int | float | str) -> int | None:
        if label == self._model.ignored_class:
            return IGNORED
        if isinstance(label, int) and self._by_place:
            return label if 0 <= label < len(self.classes) else None
        return self._numbers.get(str(label))

    def _admit(self, labels: list[int | float | str], training: bool) -> None:
        """Make classes of these labels, or refuse the first that cannot be one."""
        count, model = len(self.classes), self._model
        room = sum(name.startswith(_UNUSED) for name in self.classes)
        for index, label in enumerate(labels):
            if isinstance(label, str):
                fits = not self._is_numbered and (self._may_grow or index < room)
            else:  # one that lies far beyond the others is more likely a mistake than a class
                is_near = 0 <= label < max(2 * count, FEW_CLASSES)
                fits = isinstance(label, int) and self._may_grow and is_near and not room
            if not (fits and training):
                remedy = "to start with room for more, give --classes"
                if model.by_position or label == -100:  # PyTorch's mark of no label
                    remedy = "to leave it out, give --ignore-class"
                if isinstance(label, float):
                    remedy = "for quantities, give --loss squared"
                raise FtrainError(
                    f"the label {label!r} is no class of {model.name}, whose {count:,} classes are "
                    f"{label_matching.listed(self.classes)}; {remedy}"
                )
        self.add_labels(labels)


def _label(value: Any) -> int | float | str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    is_whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    return int(value) if is_whole else value
