"""What lowering gives the host: a program, and the part that each of its outer operands plays."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ftrain.ir import ops, specs
from ftrain.ir.functions import Expression
from ftrain.ir.graph import INPUT
from ftrain.ir.recurrence import timeless
from ftrain.ir.sparsity import Blocks
from ftrain.ir.specs import Array, Program, Tensor


class Source(NamedTuple):
    """The parameters behind a spec's weight and bias. Without a weight, it multiplies by ones."""

    weight: str | None
    bias: str | None
    is_shared: bool = False  # other specs use them too
    blocks: Blocks | None = None  # where the spec has only what pruning kept of them
    second_bias: str | None = None  # which the host adds to the first

    @property
    def parameters(self) -> list[str]:
        return [name for name in (self.weight, self.bias, self.second_bias) if name]


@dataclass
class Normalisation:
    """The specs of a batch norm. Without `statistics`, it uses the stored ones."""

    op: ops.BatchNorm
    forward: specs.Conv
    statistics: specs.ConvWeightGradient | None = None  # sums x * x and x
    products: specs.ConvWeightGradient | None = None  # sums dy * x and dy
    gradient: specs.BatchNormGradient | None = None


@dataclass
class Lowered:
    """A weight's array has the name of its parameter, and so has a bias's unless it is shared."""

    program: Program = field(init=False)
    input: Tensor
    output: Tensor = field(init=False)
    targets: Tensor | None = None  # the host writes them negated, so that Add subtracts them
    output_gradient: Tensor | None = None  # the host writes it, where the loss runs on the host
    input_gradient: Tensor | None = None
    sources: dict[str, Source] = field(default_factory=dict)  # by forward spec
    # By parameter, the sums that make its gradient: one array, unless it is shared.
    sums: dict[str, list[Array]] = field(default_factory=dict)
    # Trained biases that a batch norm subtracts again: their gradient is zero.
    cancelled: list[str] = field(default_factory=list)
    # For narrow words, by such a layer's weight: the sums of its `dy`, and those of its `x`.
    residues: dict[str, tuple[Array, specs.ConvWeightGradient]] = field(default_factory=dict)
    norms: dict[str, Normalisation] = field(default_factory=dict)
    # For each batch norm that inference folds, its settings and the layer that it took in.
    folded: dict[str, tuple[ops.BatchNorm, str]] = field(default_factory=dict)
    masks: dict[Tensor, ops.Dropout] = field(default_factory=dict)
    # By layer, the input of each steep function, which the host reads to scale the table.
    steep: dict[str, tuple[Tensor, Expression]] = field(default_factory=dict)
    # Tensors that may saturate at this power of two, as the table after them is flat from there.
    ceilings: dict[str, int] = field(default_factory=dict)
    # Its weights were not trained as words, so no habit binds how they and their sums are rounded.
    from_float: bool = False

    @property
    def ranged(self) -> list[str]:
        """The names of all that needs a range for inference."""
        observed = [spec.name for spec in self.program.specs if spec.observed]
        return [INPUT, *observed, *(f"{layer}:values" for layer in self.steep)]

    @cached_property
    def tied(self) -> list[list[str]]:
        """The observed specs that make the same tensor of a recurrent layer, at each time step."""
        alike: dict[str, list[str]] = defaultdict(list)
        for spec in self.program.specs:
            if spec.observed:
                alike[timeless(spec.name)].append(spec.name)
        return [names for names in alike.values() if len(names) > 1]

    def with_ties(self, ranges: Mapping[str, int]) -> dict[str, int]:
        """The ranges, with each tied spec at the largest of its like."""
        found = dict(ranges)
        for names in self.tied:
            if known := [ranges[name] for name in names if name in ranges]:
                found.update(dict.fromkeys(names, max(known)))
        return found
