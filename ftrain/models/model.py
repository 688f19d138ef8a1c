"""A network with all that is known of it: weights, exponents, and how its input is prepared."""

import dataclasses
import hashlib
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ftrain.datasets import layout
from ftrain.datasets.labels import class_place
from ftrain.datasets.layout import DeclaredInput
from ftrain.datasets.preprocess import Preprocess
from ftrain.errors import FtrainError, for_caller
from ftrain.ir import ops, sparsity
from ftrain.ir.graph import INPUT, Graph
from ftrain.ir.losses import IGNORED, LOSSES, HostCrossEntropy, Loss
from ftrain.models import initialisers
from ftrain.models.seen import Seen
from ftrain.utilities import seeds

log = logging.getLogger(__name__)

LARGEST_RANGE = 1 << 9


@dataclass(frozen=True)
class TargetScale:
    """The network computes `(quantity - mean) / std`, with a pair for each output."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    def applied(self, quantities: np.ndarray) -> np.ndarray:
        mean, std = self._arrays
        return (quantities - mean) / std

    def undone(self, outputs: np.ndarray) -> np.ndarray:
        mean, std = self._arrays
        return outputs * std + mean

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.mean), np.array(self.std)


@dataclass
class Model:
    name: str
    graph: Graph
    weights: dict[str, np.ndarray] = field(default_factory=dict)  # float32; may lack some
    ranges: dict[str, int] = field(default_factory=dict)  # for inference; empty until calibrated
    preprocess: Preprocess | None = None
    classes: tuple[str, ...] = ()
    origin: bytes = b""  # an imported model's own file, so that `export` can write into it
    notes: tuple[str, ...] = ()  # what the user should know of how it was read
    # Goes with `ranges`: what each channel of a tensor adds to its exponent, where any does.
    offsets: dict[str, list[int]] = field(default_factory=dict)
    bits: int | str | None = None  # the word width that it was trained at
    target_scale: TargetScale | None = None
    target_names: tuple[str, ...] = ()  # of the outputs, where they are no classes
    multi_label: bool = False  # each output says whether its label applies
    declared_input: DeclaredInput | None = None  # by the file or module that it came from
    declared_output: tuple[int, ...] | None = None  # the shape of one sample's output there
    loss_is_open: bool = False  # nobody chose its loss, so the labels will
    seen: Seen | None = None  # None where nothing is known of its training samples
    warning: str = ""  # why its answers are not to be trusted
    output_channels_last: bool = False  # in `declared_output`, as in (time steps, classes)
    ignored_class: int | None = None  # the label that counts in no loss and no score
    reconstructs: bool = False  # an autoencoder: its input is its target

    @property
    def weights_sha256(self) -> str:
        digest = hashlib.sha256()
        for name in filter(self.weights.__contains__, self.graph.parameters):
            digest.update(np.ascontiguousarray(self.weights[name], "<f4").data)
        return digest.hexdigest()

    @property
    def output_shape(self) -> tuple[int, ...]:
        """Of one sample, as the model's author wrote it."""
        declared, shape = self.declared_output, self.graph.shapes[self.graph.output]
        if declared is not None and math.prod(declared) == self.graph.output_count:
            return declared
        return shape[:1] if shape[1:] == (1, 1) else shape

    @property
    def by_position(self) -> bool:
        """Whether it gives a class for each pixel or time step, rather than for each sample."""
        count, channels = self.graph.output_count, self.graph.shapes[self.graph.output][0]
        one_for_each_output = len(self.classes) == count and self.graph.loss != "sigmoid"
        return bool(self.classes) and count > channels and not one_for_each_output

    @property
    def class_outputs(self) -> int:
        """The outputs among which one class is chosen. A single one stands for two classes."""
        graph = self.graph
        return graph.shapes[graph.output][0] if self.by_position else graph.output_count

    @property
    def ignored_output(self) -> int | None:
        """The place of the ignored class among `classes`, if the model scores it at all."""
        return class_place(self.classes, self.ignored_class)

    def as_declared(self, outputs: np.ndarray) -> np.ndarray:
        """Rows of outputs, in the shape and order that the model's author gave them."""
        if self.output_channels_last:
            channels = self.graph.shapes[self.graph.output][0]
            outputs = outputs.reshape(len(outputs), channels, -1).swapaxes(1, 2)
        return outputs.reshape(len(outputs), *self.output_shape)

    def loss(
        self, label_smoothing: float = 0.0, class_weights: Sequence[float] | None = None
    ) -> Loss | HostCrossEntropy:
        """The loss to train by. It runs on the host where the device has no such loss."""
        if not (self.by_position or label_smoothing or class_weights):
            return LOSSES[self.graph.loss]
        outputs = self.class_outputs
        if not self.classes or self.graph.loss != ("softmax" if outputs > 1 else "sigmoid"):
            option = "--label-smoothing" if label_smoothing else "--class-weights"
            raise FtrainError(f"{option} needs classes as labels, and a softmax or one sigmoid")
        if class_weights and len(class_weights) != len(self.classes):
            raise FtrainError(
                f"--class-weights has {len(class_weights)} values for {len(self.classes)} classes"
            )
        return HostCrossEntropy(outputs, label_smoothing, class_weights or None)

    def targets(self, labels: np.ndarray, x: np.ndarray | None = None) -> np.ndarray:
        """What the loss compares the outputs with: float64, a row for each sample.

        An autoencoder needs the raw samples `x`.
        """
        targets = self.truth(labels, x)
        return self.target_scale.applied(targets) if self.target_scale else targets

    def truth(self, labels: np.ndarray, x: np.ndarray | None = None) -> np.ndarray:
        """As `targets`, in the unit of the labels."""
        if self.reconstructs:
            assert x is not None
            labels = self.as_outputs(self.unscaled(x))
        elif self.by_position:
            numbers = np.arange(len(self.classes))[-self.class_outputs :, None]
            labels = (labels.reshape(len(labels), 1, -1) == numbers).astype(np.float32)
        return LOSSES[self.graph.loss].targets(labels, self.graph.output_count)

    def unscaled(self, x: np.ndarray) -> np.ndarray:
        """Raw samples as floats, prepared but for their mean and deviation."""
        assert self.preprocess
        return dataclasses.replace(self.preprocess, mean=(0.0,), std=(1.0,)).apply(x)

    def as_outputs(self, x: np.ndarray) -> np.ndarray:
        """Samples as rows, in the order in which an autoencoder gives their values back."""
        graph = self.graph
        if graph.shapes[graph.output] != graph.input_shape:
            order = layout.find(self.output_shape, graph.input_shape, None)
            x = order.restore(x) if order else x
        return x.reshape(len(x), -1)

    def moved(self, labels: np.ndarray, move: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """The labels of images that `move` has shifted or mirrored, filling with zeros."""
        shape = self.graph.shapes[self.graph.output]
        is_image = labels.dtype.kind == "f" and len(self.output_shape) > 1 and min(shape[1:]) > 1
        if self.reconstructs or not (self.by_position or is_image):
            return labels
        if shape[1:] != self.graph.input_shape[1:]:
            raise FtrainError("--augment cannot move targets of another size than the input's")
        if self.by_position:
            return move(labels[:, None] - IGNORED)[:, 0] + IGNORED
        return move(labels.reshape(-1, *shape)).reshape(labels.shape)

    def in_own_unit(self, outputs: np.ndarray) -> np.ndarray:
        """The last layer's values, a row for each sample, in the unit of the labels."""
        return self.target_scale.undone(outputs) if self.target_scale else outputs

    def check(self) -> None:
        """Refuse a model from a file whose parts do not belong together."""
        outputs, scale = self.graph.output_count, self.target_scale
        if len(self.classes) not in (0, max(self.class_outputs, 2)):
            raise FtrainError(f"it names {len(self.classes)} classes, but has {outputs} outputs")
        if self.reconstructs and (self.classes or outputs != math.prod(self.graph.input_shape)):
            raise FtrainError("it is marked as an autoencoder, but does not give its input back")
        if len(self.target_names) not in (0, outputs):
            raise FtrainError(f"it names {len(self.target_names)} targets, not {outputs}")
        if scale and not (len(scale.mean) == len(scale.std) == outputs and min(scale.std) > 0):
            raise FtrainError(f"its target's scale does not suit {outputs} outputs")
        if self.ranges and INPUT not in self.ranges:
            raise FtrainError("its exponents lack the input's")
        ranges = {name: [exponent] for name, exponent in self.ranges.items()}
        check_exponents(self.graph, ranges, self.offsets)

    def warn(self, source: object) -> None:
        """Print the warning that its file carries, if any."""
        if text := self.warning:
            log.warning("%s: %s", source, for_caller(text) if text.isprintable() else repr(text))

    def use(self, preprocess: Preprocess) -> None:
        """Prepare inputs this way. If that is a change, the stored exponents no longer hold."""
        if preprocess != self.preprocess:
            self.preprocess, self.ranges, self.offsets = preprocess, {}, {}

    def initialise(self, seed: int) -> None:
        """Draw the weights that are missing."""
        # Under the same seed, a trained model's new layer would start as its old one did.
        purpose = f"weights beside {self.weights_sha256}" if self.bits else "weights"
        masks = sparsity.masks(self.graph)
        for index, layer in enumerate(self.graph.layers):
            random = seeds.generator(seed, purpose, index)
            for role in layer.op.parameter_shapes(self.graph.shapes[layer.inputs[0]]):
                name = f"{layer.name}.{role}"
                shape = self.graph.parameters.get(name)
                if shape is None or name in self.weights:
                    continue
                if isinstance(layer.op, ops.ScaleShift | ops.BatchNorm):
                    scale = role == "weight" and initialisers.scale(self.graph, layer)
                    self.weights[name] = np.full(shape, scale or role == "running_var", np.float32)
                else:
                    self.weights[name] = initialisers.draw(self.graph, layer, role, random)
                if name in masks:
                    self.weights[name] *= masks[name]


def check_exponents(
    graph: Graph, ranges: dict[str, list[int]], offsets: dict[str, list[int]]
) -> None:
    """Refuse stored ranges that no run can have given."""
    for name, values in (*ranges.items(), *offsets.items()):
        if not values or max(map(abs, values)) > LARGEST_RANGE:
            raise FtrainError(f"its exponents are out of range, for {name!r:.60}")
    for name in offsets.keys() & graph.shapes.keys():
        if len(offsets[name]) != graph.shapes[name][0]:
            raise FtrainError(f"its exponents do not suit the channels of {name!r:.60}")
