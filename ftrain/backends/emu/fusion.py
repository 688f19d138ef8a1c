"""Which specs the emulator runs as one kernel."""

from functools import partial

from ftrain.ir import specs
from ftrain.ir.fusion import Module, chains
from ftrain.ir.specs import Program, Spec, Tensor
from ftrain.ir.window import Window

# Longer chains gain nothing, and compile slowly.
_MOST_SPECS = 6

Convolution = specs.Conv | specs.ConvInputGradient | specs.ConvWeightGradient


def fuse(program: Program) -> list[Module]:
    """Chain each pointwise spec to the one before it, where it takes that one's output."""
    return [
        Module(tuple(chain), frozenset(s.name for s in chain[:-1] if _is_private(s, program)))
        for chain in chains(program, partial(_continues, program=program))
    ]


def pointwise_inputs(spec: Spec) -> tuple[Tensor, ...]:
    """The inputs that a kernel's tail can take straight from the spec before."""
    match spec:
        case specs.Relu() | specs.Lookup() | specs.Product():
            return (spec.x,)
        case specs.ReluGradient() | specs.LookupGradient():
            return (spec.dy,)
        case specs.Add():
            return spec.parts
        case specs.MaxPoolGradient() if _tiles(spec.window, spec.out):
            return (spec.dy,)
    return ()


def is_dense(spec: Convolution) -> bool:
    flat = all(h.shape[1:] == (1, 1) for h in spec.handles if isinstance(h, Tensor))
    return flat and spec.groups == spec.window.taps == 1 and not any(spec.window.padding)


def is_depthwise(spec: Convolution) -> bool:
    """Whether each channel has a filter of its own."""
    channels = {handle.shape[0] for handle in spec.handles if isinstance(handle, Tensor)}
    return spec.groups > 1 and channels == {spec.groups}


def _continues(chain: list[Spec], spec: Spec, program: Program) -> bool:
    last = chain[-1]
    ends = specs.ConvWeightGradient | specs.SoftmaxGradient | specs.Concat | specs.MaxPoolGradient
    if isinstance(last, ends) or len(chain) == _MOST_SPECS:
        return False
    if isinstance(spec, specs.MaxPool):
        follows_conv = (
            isinstance(last, specs.Conv) and spec.x == last.out and not is_depthwise(last)
        )
        return follows_conv and _is_private(last, program) and _tiles(spec.window, spec.x)
    return any(tensor.name == last.name for tensor in pointwise_inputs(spec))


def _is_private(spec: Spec, program: Program) -> bool:
    wanted = any(result.name == spec.name for result in program.results)
    return len(program.readers[spec.name]) == 1 and not wanted


def _tiles(window: Window, tensor: Tensor) -> bool:
    """Whether the windows cover each value exactly once."""
    _, rows, columns = tensor.shape
    whole = rows % window.kernel[0] == 0 and columns % window.kernel[1] == 0
    return whole and window == Window(window.kernel, window.kernel)
