"""Which specs the emulator runs as one kernel."""

from functools import partial

from ftrain.ir import specs
from ftrain.ir.fusion import Module, chains
from ftrain.ir.specs import Program, Spec, Tensor
from ftrain.ir.window import Window

# Room for a recurrent cell. Longer chains gain nothing, and compile slowly.
_MOST_SPECS = 16
_POINT = Window()

Convolution = specs.Conv | specs.ConvInputGradient | specs.ConvWeightGradient
_ENDS = specs.ConvWeightGradient | specs.SoftmaxGradient | specs.Concat | specs.MaxPoolGradient


def fuse(program: Program) -> list[Module]:
    """Chain each pointwise spec to those before it, where it works on as many values as they do."""
    results, modules = {result.name for result in program.results}, []
    for chain in chains(program, partial(_continues, program=program, results=results)):
        names = {spec.name for spec in chain}
        readers = {s.name: program.readers.get(s.name) for s in chain[:-1] if s.name not in results}
        hidden = (n for n, own in readers.items() if own and all(r.name in names for r in own))
        modules.append(Module(tuple(chain), frozenset(hidden)))
    return modules


def pointwise_inputs(spec: Spec) -> tuple[Tensor, ...] | None:
    """What a stage of a kernel's tail reads at its own place; None if the spec can be no stage."""
    match spec:
        case specs.Relu() | specs.Lookup():
            return (spec.x,)
        case specs.Product():
            return spec.x, spec.factor
        case specs.ReluGradient():
            return spec.dy, spec.y
        case specs.LookupGradient() | specs.BatchNormGradient():
            return spec.dy, spec.x
        case specs.Add():
            return spec.parts
        case specs.Slice() | specs.Resample():
            return ()
        case specs.Conv() if is_scale(spec):
            return (spec.x,)
        case specs.ConvInputGradient() if is_scale(spec):
            return (spec.dy,)
        case specs.MaxPoolGradient() if _tiles(spec.window, spec.out):
            return (spec.dy,)
    return None


def covered(spec: Spec) -> Tensor:
    """The tensor whose places a stage goes through."""
    assert isinstance(spec, specs.TensorSpec)
    return spec.dy if isinstance(spec, specs.MaxPoolGradient) else spec.out


def is_scale(spec: Convolution) -> bool:
    return spec.window == _POINT and is_depthwise(spec)


def is_dense(spec: Convolution) -> bool:
    flat = all(h.shape[1:] == (1, 1) for h in spec.handles if isinstance(h, Tensor))
    return flat and spec.groups == spec.window.taps == 1 and not any(spec.window.padding)


def is_depthwise(spec: Convolution) -> bool:
    """Whether each channel has a filter of its own."""
    channels = {handle.shape[0] for handle in spec.handles if isinstance(handle, Tensor)}
    return spec.groups > 1 and channels == {spec.groups}


def _continues(chain: list[Spec], spec: Spec, program: Program, results: set[str]) -> bool:
    last = chain[-1]
    if isinstance(last, _ENDS) or len(chain) == _MOST_SPECS or last.name in program.barriers:
        return False
    if isinstance(spec, specs.MaxPool):
        follows = isinstance(last, specs.Conv) and spec.x == last.out and not is_depthwise(last)
        private = len(program.readers[last.name]) == 1 and last.name not in results
        return follows and private and _tiles(spec.window, spec.x)
    if (inputs := pointwise_inputs(spec)) is None:
        return False
    made = {each.name for each in chain}
    if isinstance(spec, specs.Slice | specs.Resample) and spec.x.name in made:
        return False  # it reads at other places, which other work-items make
    return covered(spec).shape == covered(last).shape or any(x.name in made for x in inputs)


def _tiles(window: Window, tensor: Tensor) -> bool:
    """Whether the windows cover each value exactly once."""
    _, rows, columns = tensor.shape
    whole = rows % window.kernel[0] == 0 and columns % window.kernel[1] == 0
    return whole and window == Window(window.kernel, window.kernel)
