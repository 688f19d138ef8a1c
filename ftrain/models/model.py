"""A network with all that is known of it: weights, exponents, and how its input is prepared."""

import hashlib
import logging
import math
from dataclasses import dataclass, field

import numpy as np

from ftrain.datasets.layout import DeclaredInput
from ftrain.datasets.preprocess import Preprocess
from ftrain.errors import FtrainError, for_caller
from ftrain.ir import ops
from ftrain.ir.graph import INPUT, Graph
from ftrain.ir.losses import LOSSES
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

    @property
    def weights_sha256(self) -> str:
        digest = hashlib.sha256()
        for name in self.graph.parameters:
            digest.update(np.ascontiguousarray(self.weights[name], "<f4").data)
        return digest.hexdigest()

    @property
    def output_shape(self) -> tuple[int, ...]:
        """Of one sample, as the model's author wrote it."""
        declared, shape = self.declared_output, self.graph.shapes[self.graph.output]
        if declared is not None and math.prod(declared) == self.graph.output_count:
            return declared
        return shape[:1] if shape[1:] == (1, 1) else shape

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """What the loss compares the outputs with: float64, a row for each sample."""
        targets = LOSSES[self.graph.loss].targets(labels, self.graph.output_count)
        scale = self.target_scale
        return (targets - scale.mean) / scale.std if scale else targets

    def in_own_unit(self, outputs: np.ndarray) -> np.ndarray:
        """The last layer's values, a row for each sample, in the unit of the labels."""
        scale = self.target_scale
        return outputs * scale.std + scale.mean if scale else outputs

    def check(self) -> None:
        """Refuse a model from a file whose parts do not belong together."""
        outputs, scale = self.graph.output_count, self.target_scale
        # One output stands for two classes.
        if len(self.classes) not in (0, max(outputs, 2)):
            raise FtrainError(f"it names {len(self.classes)} classes, but has {outputs} outputs")
        if len(self.target_names) not in (0, outputs):
            raise FtrainError(f"it names {len(self.target_names)} targets, not {outputs}")
        if scale and not (len(scale.mean) == len(scale.std) == outputs and min(scale.std) > 0):
            raise FtrainError(f"its target's scale does not suit {outputs} outputs")
        if self.ranges and INPUT not in self.ranges:
            raise FtrainError("its exponents lack the input's")
        check_exponents(
            self.graph,
            {n: [range_exponent] for n, range_exponent in self.ranges.items()},
            self.offsets,
        )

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
        for index, layer in enumerate(self.graph.layers):
            random = seeds.generator(seed, "weights", index)
            for role in ("weight", "bias", *ops.STATISTICS):
                name = f"{layer.name}.{role}"
                shape = self.graph.parameters.get(name)
                if shape is None or name in self.weights:
                    continue
                if isinstance(layer.op, ops.ScaleShift | ops.BatchNorm):
                    is_one = role in ("weight", "running_var")
                    self.weights[name] = np.full(shape, is_one, np.float32)
                else:
                    self.weights[name] = initialisers.draw(self.graph, layer, role, random)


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
