"""Which specs the core runs together, to save trips to memory."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ftrain.compiler import views
from ftrain.ir import specs
from ftrain.ir.fusion import Module, chains
from ftrain.ir.specs import Program, Spec, Tensor
from ftrain.ir.window import Window

_HALVING = Window.square(2, stride=2)
# Their jobs have no table of their own, and load their inputs as they are.
_TAKE_TABLES = (
    specs.Conv
    | specs.ConvInputGradient
    | specs.ConvWeightGradient
    | specs.Product
    | specs.Add
    | specs.Concat
)
_ELEMENT_WISE = (
    specs.Product
    | specs.Add
    | specs.Relu
    | specs.ReluGradient
    | specs.Lookup
    | specs.LookupGradient
    | specs.Slice
    | specs.SoftmaxGradient
)


class _Use(NamedTuple):
    """How a spec that runs loads a tensor."""

    reader: str
    plane: int | None  # neighbouring values that it takes as one channel; None if it needs all
    takes_table: bool


def implied_specs(program: Program, skips: bool) -> dict[str, Spec]:
    """The specs that never run, by name, because their readers work from their inputs instead.

    Loads can slice, shuffle and broadcast, and apply one table in each job: see `views`. With
    `skips`, a 2x2 max-pool's gradient stays in its short form: a word and an argmax for each
    window.
    """
    results = {handle.name for handle in program.results}
    implied: dict[str, Spec] = {}
    uses: dict[str, list[_Use]] = defaultdict(list)
    with_table: set[str] = set()

    def is_implied(spec: Spec, own: list[_Use]) -> bool:
        if isinstance(spec, specs.Lookup):
            return all(use.takes_table and use.reader not in with_table for use in own)
        if isinstance(spec, views.Gather):
            planes = {use.plane for use in own}
            return all(plane and views.moves_whole(spec, plane) for plane in planes)
        if isinstance(spec, specs.MaxPoolGradient) and spec.window == _HALVING and skips:
            return all(_skips_zeros(reader, spec.out) for reader in program.readers[spec.name])
        return False

    for spec in reversed(program.specs):
        own = uses[spec.name]
        if own and spec.name not in results and is_implied(spec, own):
            implied[spec.name] = spec
            if isinstance(spec, specs.Lookup):
                with_table.update(use.reader for use in own)
                own = [use._replace(takes_table=False) for use in own]
            if isinstance(spec, specs.Lookup | views.Gather):
                uses[spec.x.name] += own
                continue
        for x in spec.inputs:
            if isinstance(x, Tensor):
                uses[x.name].append(
                    _Use(spec.name, _plane(spec, x), isinstance(spec, _TAKE_TABLES))
                )
    return implied


def _skips_zeros(reader: Spec, dy: Tensor) -> bool:
    """Whether `reader` can take `dy`, a max-pool's gradient, in its short form."""
    if not isinstance(reader, specs.ConvInputGradient | specs.ConvWeightGradient):
        return False
    return reader.dy == dy and reader.window.stride == (1, 1)


def _plane(reader: Spec, x: Tensor) -> int | None:
    """The values in one channel of `x`, in the shape in which `jobs` has `reader` load it."""
    if isinstance(reader, specs.Resample):
        return None
    if isinstance(reader, specs.Concat):
        return x.shape[2] if reader.axis else 1
    return 1 if isinstance(reader, _ELEMENT_WISE) else x.shape[1] * x.shape[2]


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
