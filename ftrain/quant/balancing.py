"""Gives channels exponents of their own, so that none takes the bits of the others.

A channel's *offset* is added to its tensor's exponent. The device never sees it: the host divides
the weights that make the channel by that power of two, and multiplies those that read it. This is
cross-layer equalisation (Nagel et al., 2019) in powers of two, which change no value.
"""

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from ftrain.ir import maps, specs
from ftrain.ir.graph import INPUT, Graph
from ftrain.ir.lowering import Lowered
from ftrain.ir.maps import Map
from ftrain.ir.rewrites import UNIFORM, UNSCALED
from ftrain.ir.specs import Tensor
from ftrain.quant import batchnorm
from ftrain.quant.parameters import float_parameters

# A channel gets an offset once it is this many bits out of line. Smaller ones gain nothing: what
# a channel's own weights gain, the weights that read it lose.
_TOLERANCE = 4
_LARGEST_OFFSET = 60
# The offsets are chosen anew this often, and at each power of two before that.
_BALANCE_STEPS = 256
# The group of the channels that can have no offset: the outputs, and those at a table.
_FIXED = 0


def is_due(step: int) -> bool:
    """Whether training chooses the offsets anew before this step, counted from 0."""
    return bool(step) and not (step % _BALANCE_STEPS and step & step - 1)


def channel_offsets(
    graph: Graph,
    weights: Mapping[str, np.ndarray],
    lower: Callable[[Collection[str]], Lowered],
    input_sizes: np.ndarray | None = None,
    input_offsets: Sequence[int] | None = None,
) -> dict[str, list[int]]:
    """The offsets for the program that `lower` makes, for each tensor that has any.

    The input's follow from the usual size of its channels, unless they are given. With neither,
    each channel is taken to be as large as the weights that read it are small.
    """
    lowered = lower({layer.name + suffix for layer in graph.layers for suffix in ("", UNSCALED)})
    if not lowered.program.words:
        return {}
    return _Balancer(weights, lowered).offsets(input_sizes, input_offsets)


class _Balancer:
    """Channels that are added, or only pooled or rectified, are a *group* with one offset."""

    def __init__(self, weights: Mapping[str, np.ndarray], lowered: Lowered) -> None:
        program = lowered.program
        assert program.words
        self._bits = program.words.bits
        end = next(n for n, s in enumerate(program.specs) if s.name == lowered.output.name)
        forward = program.specs[: end + 1]
        self._convs = [s for s in forward if isinstance(s, specs.Conv) and _is_free(s, lowered)]
        self._groups = _groups(forward, lowered)
        count = 1 + max(int(groups.max()) for groups in self._groups.values())
        self._offsets = np.zeros(count, np.int64)
        # By group: the size of the weights that make it, and by how many bits those that read it
        # pass their neighbours; and the epsilon of a batch norm that takes its statistics.
        self._sizes, self._read_bits, self._eps = np.zeros((3, count))
        self._read_bits -= _LARGEST_OFFSET
        self._gated = np.zeros(count, bool)
        self._peaks: dict[str, np.ndarray] = {}  # by output and input channel
        self._biases: dict[str, np.ndarray] = {}
        self._normalising = {name for name, norm in lowered.norms.items() if norm.statistics}
        for conv in self._convs:
            weight, bias = float_parameters(conv, lowered, weights)
            read = self._of(conv.x)
            self._gated[read] |= conv.name.endswith(UNIFORM) and not program.training
            if conv.name in self._normalising:
                self._eps[read] = max(lowered.norms[conv.name].op.eps, 1e-30)
                gamma, beta = batchnorm.scale_and_shift(conv.name, weights)
                weight, bias = np.broadcast_to(gamma, len(weight)), np.asarray(beta)
            peaks = np.abs(weight).reshape(*conv.weight.shape[:2], -1).max(axis=2)
            self._peaks[conv.name] = peaks = peaks.reshape(conv.groups, -1, peaks.shape[1])
            self._biases[conv.name] = np.abs(np.zeros(1) if bias is None else bias)
            columns = peaks.mean(axis=1, dtype=np.float64).ravel()
            np.maximum.at(self._read_bits, read, _bits_above(columns, 0.25))

    def offsets(
        self, input_sizes: np.ndarray | None, input_offsets: Sequence[int] | None
    ) -> dict[str, list[int]]:
        inputs = self._groups[INPUT]
        # Layers further on can make a group too, and the first sweep does not know their sizes.
        for _ in range(2):
            earlier, self._sizes = self._sizes, np.zeros_like(self._sizes)
            if input_offsets is not None:
                self._offsets[inputs] = input_offsets
            elif input_sizes is not None:
                self._settle(inputs, input_sizes, earlier)
            else:
                bits = self._read_bits[inputs]
                read = bits > -_LARGEST_OFFSET  # a channel that nothing reads has no size to judge
                self._offsets[inputs] = (
                    _whole(np.median(bits[read] if read.any() else 0) - bits) * read
                )
            self._offsets[_FIXED] = 0
            settled = np.zeros(len(earlier), bool)
            settled[inputs] = True
            for conv in self._convs:
                groups, sizes = self._of(conv.out), self._row_sizes(conv)
                if conv.name.endswith(UNSCALED):
                    self._settle_before_table(groups, sizes)
                elif settled[groups].any():
                    np.maximum.at(self._sizes, groups, sizes)
                else:
                    self._settle(groups, sizes, earlier)
                settled[groups] = True
        found = {name: self._offsets[groups] for name, groups in self._groups.items()}
        return {name: offsets.tolist() for name, offsets in found.items() if offsets.any()}

    def _of(self, tensor: Tensor) -> np.ndarray:
        return _view(self._groups, tensor)

    def _row_sizes(self, conv: specs.Conv) -> np.ndarray:
        """For each output channel, its largest weight as the input's offsets leave it."""
        peaks = self._peaks[conv.name]
        if conv.name not in self._normalising:
            peaks = np.ldexp(peaks, self._offsets[self._of(conv.x)].reshape(conv.groups, 1, -1))
        rows, biases = peaks.max(axis=2).ravel().astype(np.float64), self._biases[conv.name]
        # A bias counts as a weight, but the size of the inputs is unknown: so only by its rank.
        return np.maximum(rows, biases * min(_usual(rows, 0.75) / _usual(biases, 0.75), 1) / 2)

    def _settle(self, groups: np.ndarray, sizes: np.ndarray, earlier: np.ndarray) -> None:
        """A large channel is scaled down. A small one is scaled up as far as its readers gain."""
        np.maximum.at(self._sizes, groups, sizes)
        sizes, eps = np.maximum(sizes, earlier[groups]), self._eps[groups]
        read = self._read_bits[groups].clip(0)
        if eps.any():
            read = np.maximum(read, _bits_above(1 / np.sqrt(4 * sizes**2 + eps.max()), 0.25))
        own = _bits_above(sizes, 0.75)
        # Before a gate such as SiLU, a few large channels are the rule, so every bit counts.
        raised, lowered = np.maximum(own - 1, -read), (own - 2).clip(0)
        finely = _whole(np.minimum(raised, lowered), tolerance=0)
        coarsely = _whole(np.maximum(own, -read))
        self._offsets[groups] = np.where(self._gated[groups], finely, coarsely)
        self._offsets[_FIXED] = 0

    def _settle_before_table(self, groups: np.ndarray, sizes: np.ndarray) -> None:
        """The device must undo these offsets, by factors that are words."""
        offsets = _whole(_bits_above(sizes, 1), 0)
        spread = -np.sort(offsets)[len(offsets) // 4]
        depth = min(spread - 1, self._bits - 2) if spread >= _TOLERANCE else 0
        self._offsets[groups] = offsets.clip(-depth)


def _groups(forward: Sequence[specs.Spec], lowered: Lowered) -> dict[str, np.ndarray]:
    """The group of each channel of each tensor."""
    count = 1 + lowered.input.shape[0]
    groups = {INPUT: np.arange(1, count)}
    shapes = {INPUT: lowered.input.shape}
    joins = []

    def fixed(spec: specs.TensorSpec, *tensors: Tensor) -> np.ndarray:
        own = np.concatenate([groups[tensor.name] for tensor in tensors])
        joins.append((own, np.full_like(own, _FIXED)))
        return np.full(spec.out.shape[0], _FIXED)

    for spec in forward:
        if not isinstance(spec, specs.TensorSpec):
            continue
        read = [h for h in spec.inputs if isinstance(h, Tensor) and h.name in groups]
        for tensor in read:
            if tensor.shape not in (shapes[tensor.name], tensor.flattened().shape):
                fixed(spec, tensor)  # its channels are not those of the tensor that it views
        match spec:
            case specs.Conv() if _is_free(spec, lowered):
                made = np.arange(count, count := count + spec.out.shape[0])
            case specs.Concat(axis=0):
                made = np.concatenate([_view(groups, part) for part in spec.parts])
            case specs.Add() | specs.Concat():
                made = _view(groups, spec.parts[0])
                joins += [(_view(groups, part), made) for part in spec.parts[1:]]
            case specs.Slice():
                made = _view(groups, spec.x)[spec.start :][: spec.out.shape[0]]
            case specs.Resample(map=Map(axis=maps.CHANNELS, terms=1)):
                made = np.append(_view(groups, spec.x), _FIXED)[spec.map.indices[:, 0]]
            case (
                specs.Relu()
                | specs.MaxPool()
                | specs.AvgPool()
                | specs.Resample(map=Map(axis=maps.POSITIONS))
            ):
                made = _view(groups, spec.x)
            case specs.Product():
                if spec.factor.name in groups:
                    fixed(spec, spec.factor)
                made = _view(groups, spec.x)
            case _:
                made = fixed(spec, *read)
        groups[spec.name], shapes[spec.name] = made, spec.out.shape
    outputs = groups[lowered.output.name]
    first, second = np.hstack([*joins, (outputs, np.full_like(outputs, _FIXED))])
    # Each group takes the lowest number of those that it is joined to.
    lowest = np.arange(count)
    while (lowest[first] != lowest[second]).any():
        roots, both = (lowest[first], lowest[second]), np.minimum(lowest[first], lowest[second])
        for root in roots:
            np.minimum.at(lowest, root, both)
        while (lowest[lowest] != lowest).any():
            lowest = lowest[lowest]
    return {name: lowest[numbers] for name, numbers in groups.items()}


def _view(groups: dict[str, np.ndarray], tensor: Tensor) -> np.ndarray:
    """In a flattened view, each value is a channel. Under any other, the tensor is fixed."""
    whole, channels = groups[tensor.name], tensor.shape[0]
    if channels % len(whole):
        return np.full(channels, _FIXED)
    return whole.repeat(channels // len(whole))


def _is_free(conv: specs.Conv, lowered: Lowered) -> bool:
    """Whether offsets can be folded into it. A shared weight is the same for all its uses."""
    return not lowered.sources[conv.name].is_shared


def _usual(sizes: np.ndarray, quantile: float) -> float:
    """That quantile of those that are not zero."""
    live = np.sort(sizes[sizes > 0])
    return float(live[int((len(live) - 1) * quantile)]) if len(live) else 1.0


def _bits_above(sizes: np.ndarray, quantile: float) -> np.ndarray:
    return np.log2(np.maximum(sizes / _usual(sizes, quantile), 2.0**-_LARGEST_OFFSET))


def _whole(bits: np.ndarray, tolerance: int = _TOLERANCE) -> np.ndarray:
    offsets = np.rint(bits.clip(-_LARGEST_OFFSET, _LARGEST_OFFSET)).astype(np.int64)
    return offsets * (np.abs(offsets) >= tolerance)
