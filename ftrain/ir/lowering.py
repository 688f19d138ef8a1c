"""From a graph to a program: rewrite its layers, then lower them forward and backward."""

from collections import Counter
from collections.abc import Collection

from ftrain.errors import FtrainError
from ftrain.ir import functions, ops, rewrites, specs
from ftrain.ir.backward import Backward
from ftrain.ir.expansions import expand
from ftrain.ir.forward import Forward
from ftrain.ir.graph import INPUT, Graph, Layer, owner
from ftrain.ir.lowered import Lowered
from ftrain.ir.specs import Program
from ftrain.numbers import Format

MAX_BATCH = 1 << 16


def lower_inference(
    graph: Graph,
    words: Format | None,
    capacity: int,
    offsets: Collection[str] = (),
    from_float: bool = False,
) -> Lowered:
    """`offsets` names the tensors whose channels have exponents of their own."""
    norms = {layer.name: layer.op for layer in graph.layers if isinstance(layer.op, ops.BatchNorm)}
    layers, folded = rewrites.fold_batch_norms(graph.pruned().layers)
    sparse = graph.sparse | {
        n: graph.sparse[own] for n, own in folded.items() if own in graph.sparse
    }
    forward = Forward(graph, _rewritten(graph, layers, sparse, offsets), words, capacity, None)
    forward.lowered.folded = {name: (norms[name], source) for name, source in folded.items()}
    forward.lowered.from_float = from_float
    return _finished(forward)


def lower_training(
    graph: Graph,
    words: Format | None,
    capacity: int,
    frozen: Collection[str] = (),
    offsets: Collection[str] = (),
    host_loss: bool = False,
    input_gradient: bool = False,
) -> Lowered:
    """`frozen` names parameters. No gradient is computed that only they would need.

    With `host_loss`, the output is a barrier, and the host gives its gradient.
    """
    layers = _rewritten(graph, graph.pruned().layers, graph.sparse, offsets)
    trained = graph.trainable - set(frozen)
    forward = Forward(graph, layers, words, capacity, trained, input_gradient)
    Backward(forward, host_loss)
    return _finished(forward)


def has_host_loss(graph: Graph, reweighted: bool) -> bool:
    """Whether the device lacks the loss: one by position, or `reweighted` by the recipe."""
    return reweighted or (graph.loss != "squared" and graph.shapes[graph.output][1:] != (1, 1))


def count_macs(graph: Graph) -> tuple[Counter[str], int]:
    """A sample's multiply-accumulates: forward by layer, and for a whole training step."""
    layers = expand(graph, graph.layers, graph.sparse)
    forward = Forward(graph, layers, None, 1, graph.trainable)
    by_layer: Counter[str] = Counter()
    for spec in forward.specs:
        by_layer[owner(spec.name)] += spec.macs
    if forward.needs_gradient:
        Backward(forward, host_loss=True)
    return by_layer, sum(spec.macs for spec in forward.specs)


def _rewritten(
    graph: Graph, layers: list[Layer], sparse: dict[str, tuple[int, int]], offsets: Collection[str]
) -> list[Layer]:
    layers = expand(graph, rewrites.pool_first(layers), sparse)
    return rewrites.split_rescales(rewrites.split_gates(layers, offsets), offsets)


def _finished(forward: Forward) -> Lowered:
    """With the program, and all that the host reads of it."""
    lowered, words = forward.lowered, forward.words
    if not 1 <= forward.capacity <= MAX_BATCH:
        raise FtrainError(f"--batch-size must be from 1 to {MAX_BATCH}, not {forward.capacity}")
    if lowered.output.name == INPUT:
        raise FtrainError("the model has no layer that computes anything")
    summing = (spec for norm in lowered.norms.values() for spec in (norm.statistics, norm.products))
    wanted = (
        lowered.output,
        *(array for arrays in lowered.sums.values() for array in arrays),
        *(handle for spec in summing if spec for handle in spec.outputs),
        *(handle for dy, x in lowered.residues.values() for handle in (dy, *x.outputs)),
        *(x for x, _ in lowered.steep.values()),
        *([lowered.input_gradient] if lowered.input_gradient else []),
    )
    results: dict[str, specs.Handle] = {}
    for handle in wanted:
        results.setdefault(handle.name, handle)
    lowered.program = Program(
        specs=tuple(forward.specs),
        words=words,
        capacity=forward.capacity,
        results=tuple(results.values()),
        training=forward.training,
        barriers=frozenset(forward.barriers),
    )
    free = {layer.name for layer in forward.layers if isinstance(layer.op, rewrites.Rescale)}
    free |= lowered.norms.keys() | lowered.folded.keys()
    observed = {spec.name for spec in forward.specs if spec.observed}
    for name, table in rewrites.tables_after(forward.layers).items():
        if words and name in observed and (lowered.from_float or name in free):
            if (reach := functions.flat_beyond(table.function, words.bits)) is not None:
                lowered.ceilings[name] = reach
    return lowered
