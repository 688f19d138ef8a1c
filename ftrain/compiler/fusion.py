"""Which specs the core runs together, to save trips to memory."""

from collections.abc import Sequence

from ftrain.ir import specs
from ftrain.ir.fusion import Module, chains
from ftrain.ir.specs import Program, Spec
from ftrain.ir.window import Window

_HALVING = Window.square(2, stride=2)


def implied_specs(program: Program, skips: bool) -> dict[str, Spec]:
    """The specs that never run, by name, because their readers work from their inputs instead.

    A table is applied as a convolution loads. With `skips`, a 2x2 max-pool's gradient stays in its
    short form: a word and an argmax for each window.
    """
    results = {handle.name for handle in program.results}

    def is_implied(spec: Spec) -> bool:
        readers = program.readers[spec.outputs[0].name]
        if not readers or spec.name in results:
            return False
        if isinstance(spec, specs.Lookup):
            return all(_reads_only_as_input(reader, spec.name) for reader in readers)
        if isinstance(spec, specs.MaxPoolGradient) and spec.window == _HALVING and skips:
            backward = specs.ConvInputGradient | specs.ConvWeightGradient
            return all(
                isinstance(r, backward) and r.dy == spec.out and r.window.stride == (1, 1)
                for r in readers
            )
        return False

    return {spec.name: spec for spec in program.specs if is_implied(spec)}


def _reads_only_as_input(reader: Spec, tensor: str) -> bool:
    if isinstance(reader, specs.ConvWeightGradient):
        return reader.x.name == tensor != reader.dy.name  # a batch norm's statistics take both
    return isinstance(reader, specs.Conv)


def fuse(program: Program, implied: dict[str, Spec]) -> list[Module]:
    """Group the specs into modules: implied ones, one that computes, then a max-pool or ReLU."""
    results = {handle.name for handle in program.results}

    def continues(chain: list[Spec], spec: Spec) -> bool:
        last = chain[-1]
        if last.name in implied:
            return True
        if last.name in results or program.readers.get(last.name) != [spec]:
            return False
        if isinstance(spec, specs.MaxPool) and isinstance(last, specs.Conv):
            return _covers(spec, last)
        return isinstance(spec, specs.Relu)

    return [module_of(chain) for chain in chains(program, continues)]


def module_of(chain: Sequence[Spec]) -> Module:
    """The module that runs these specs. Only the last one's result reaches memory."""
    return Module(tuple(chain), frozenset(spec.name for spec in chain[:-1]))


def _covers(pool: specs.MaxPool, conv: specs.Conv) -> bool:
    """Whether the pool takes each sum once, and all the sums have the same taps."""
    (_, rows, columns), kernel = conv.out.shape, pool.window.kernel
    tiles = pool.window == Window(kernel, kernel) and not (rows % kernel[0] or columns % kernel[1])
    return tiles and pool.x == conv.out and not any(conv.window.padding)
