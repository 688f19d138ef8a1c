"""`--prune`: takes a layer's weights down to the pattern that the hardware skips, during a run.

The weights outside the pattern go little by little, the smallest first, on Zhu and Gupta's cubic
schedule. Once all are gone, the graph is marked as sparse, and they cost nothing more.
"""

from collections.abc import Mapping
from fractions import Fraction

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir import ops, sparsity
from ftrain.ir.graph import MAX_SPARSE_PERIOD, Graph
from ftrain.models.finetuning import frozen_parameters, head_and_tail
from ftrain.options import Recipe
from ftrain.quant.master_weights import MasterWeights

# The shares of the run at which pruning starts, and at which it is complete.
_START, _END = 0.1, 0.4


class Pruning:
    """Follows from the step's number and the weights alone, so a run resumes to the same bits."""

    def __init__(self, graph: Graph, recipe: Recipe, steps: int) -> None:
        self._start, self.end = int(_START * steps), max(int(_END * steps), 1)
        self._patterns = _patterns(graph, recipe)
        self._doomed = {
            name: np.flatnonzero(np.broadcast_to(~mask, graph.parameters[name]))
            for name, mask in sparsity.masks(graph, self._patterns).items()
        }

    def is_complete(self, graph: Graph) -> bool:
        return self._patterns.items() <= graph.sparse.items()

    def apply(
        self, graph: Graph, weights: MasterWeights, state: Mapping[str, np.ndarray], steps: int
    ) -> Graph:
        """Prune after that many steps. Returns the graph to go on with: a new one at the end."""
        if steps <= self._start or self.is_complete(graph):
            return graph
        left = max(self.end - steps, 0) / max(self.end - self._start, 1)
        for name, doomed in self._doomed.items():
            flat = weights.values[name].reshape(-1)
            sizes, count = np.abs(flat[doomed]), int(len(doomed) * (1 - left**3))
            if count:
                flat[doomed[sizes <= np.partition(sizes, count - 1)[count - 1]]] = 0
                weights.rewritten(name)
        if left:
            return graph
        for slot, values in state.items():  # or momentum would bring them back
            values[self._doomed.get(slot.rpartition(".")[0], [])] = 0
        pruned = graph.with_layers(graph.layers)
        pruned.sparse |= self._patterns
        return pruned


def pruned_share(graph: Graph) -> float:
    """Of the weights of all convolutions, dense and recurrent layers."""
    sizes = {n: int(np.prod(shape)) for n, shape in graph.parameters.items() if len(shape) > 1}
    gone = sum(sizes[name] * (1 - mask.mean()) for name, mask in sparsity.masks(graph).items())
    return float(gone / max(sum(sizes.values()), 1))


def _patterns(graph: Graph, recipe: Recipe) -> dict[str, tuple[int, int]]:
    """For each layer that can be pruned. The last one stays whole, as each output needs it all."""
    kept = Fraction(1 - recipe.prune).limit_denominator(MAX_SPARSE_PERIOD)
    if not 0 < kept < 1:
        least = 1 / MAX_SPARSE_PERIOD
        raise FtrainError(f"--prune must be from {least} to {1 - least}, not {recipe.prune}")
    parts = (name.rpartition(".") for name in frozen_parameters(graph, recipe))
    frozen = {layer for layer, _, role in parts if role.startswith("weight")}
    spared = frozen | {layer.name for layer in head_and_tail(graph)[:1]} | graph.sparse.keys()
    patterns = {
        layer.name: (kept.numerator, kept.denominator)
        for layer in graph.layers
        if isinstance(layer.op, ops.Conv | ops.Dense | ops.Recurrent)
        and getattr(layer.op, "groups", 1) == 1
        and layer.name not in spared
    }
    prunable = {name.rpartition(".")[0] for name in sparsity.masks(graph, patterns)}
    if not (prunable or graph.sparse):
        raise FtrainError(
            f"--prune {recipe.prune} finds no layer to prune: it takes trained layers of at least "
            f"{2 * kept.denominator} inputs, other than the last"
        )
    return {name: pattern for name, pattern in patterns.items() if name in prunable}
