"""A network with all that is known of it: weights, exponents, and how its input is prepared."""

import hashlib
import math
from dataclasses import dataclass, field

import numpy as np

from ftrain import ops, seeds
from ftrain.datasets.preprocess import Preprocess
from ftrain.errors import FtrainError
from ftrain.graph import Graph
from ftrain.losses import LOSSES


@dataclass
class Model:
    name: str
    graph: Graph
    weights: dict[str, np.ndarray] = field(default_factory=dict)  # float32; may lack some
    tops: dict[str, int] = field(default_factory=dict)  # for inference; empty until calibrated
    preprocess: Preprocess | None = None
    classes: tuple[str, ...] = ()
    origin: bytes = b""  # an imported model's own file, so that `export` can write into it
    notes: tuple[str, ...] = ()  # what the user should know of how it was read
    # Goes with `tops`: what each channel of a tensor adds to its exponent, where any does.
    offsets: dict[str, list[int]] = field(default_factory=dict)

    @property
    def weights_sha256(self) -> str:
        digest = hashlib.sha256()
        for name in self.graph.parameters:
            digest.update(np.ascontiguousarray(self.weights[name], "<f4").data)
        return digest.hexdigest()

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """What the loss compares the outputs with: float64, a row for each sample."""
        return LOSSES[self.graph.loss].targets(labels, self.graph.output_count)

    def check_classes(self) -> None:
        """For a model from a file. One output stands for two classes."""
        outputs = self.graph.output_count
        if len(self.classes) not in (0, max(outputs, 2)):
            raise FtrainError(f"it names {len(self.classes)} classes, but has {outputs} outputs")

    def use(self, preprocess: Preprocess) -> None:
        """Prepare inputs this way. If that is a change, the stored exponents no longer hold."""
        if preprocess != self.preprocess:
            self.preprocess, self.tops, self.offsets = preprocess, {}, {}

    def initialise(self, seed: int) -> None:
        """Draw the weights that are missing, from PyTorch's default distributions."""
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
                    fan_in = math.prod(self.graph.parameters[f"{layer.name}.weight"][1:])
                    reach = 1 / math.sqrt(fan_in)
                    self.weights[name] = random.uniform(-reach, reach, shape).astype(np.float32)
