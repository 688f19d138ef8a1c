"""From the master weights to the arrays that a program multiplies by, and back to gradients.

Most arrays are master weights as they stand. The others are derived: a batch norm's factors, a
convolution with a batch norm folded in, and any layer whose channels have exponents of their own.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ftrain.ir import specs
from ftrain.ir.graph import owner
from ftrain.ir.lowered import Lowered, Normalisation
from ftrain.ir.specs import Array, Tensor
from ftrain.quant import batchnorm
from ftrain.quant.batchnorm import Statistics
from ftrain.quant.master_weights import MasterWeights
from ftrain.quant.optimisers import Gradient
from ftrain.quant.updates import Learning

# What each channel of a tensor adds to the tensor's exponent. Tensors that are left out add 0.
Offsets = Mapping[str, Sequence[int]]
# Reads an array of sums, as float64.
Reader = Callable[[Array], np.ndarray]

_UNREAD = np.zeros(0, np.int32)


def learning(lowered: Lowered, offsets: Offsets, slots: int | None) -> Learning:
    """With an optimiser's `slots`, the device may update the weights that it reads as they are."""
    changing, derived = {}, set()
    for spec in lowered.program.specs:
        source = lowered.sources.get(spec.name)
        if isinstance(spec, specs.Conv | specs.TransposedConv) and source:
            if source.weight in lowered.sums and spec.name not in lowered.norms:
                changing[spec.weight] = lowered.sums[source.weight]
            if isinstance(spec, specs.Conv) and _is_derived(spec, lowered, offsets):
                derived.add(spec.weight.name)
    resident = {
        weight: sums
        for weight, (sums, *others) in changing.items()
        if slots and not (others or weight.name in derived or weight.name in lowered.residues)
    }
    return Learning(lowered.input, tuple(changing), resident, slots or 1)


def _has_offsets(conv: specs.Conv, offsets: Offsets) -> bool:
    return conv.x.name in offsets or conv.name in offsets


def _is_derived(conv: specs.Conv, lowered: Lowered, offsets: Offsets) -> bool:
    layer = owner(conv.name)
    if not (source := lowered.sources.get(conv.name)):
        return False  # it passes a transposed convolution's gradient back
    as_stored = source.weight and not source.blocks and not (source.is_shared and source.bias)
    is_norm = layer in lowered.norms or layer in lowered.folded
    return not as_stored or is_norm or lowered.from_float or _has_offsets(conv, offsets)


def float_parameters(
    conv: specs.Conv, lowered: Lowered, weights: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, np.ndarray | None]:
    """The weight and bias that the spec stands for. A batch norm's follow its stored statistics."""
    layer, source = owner(conv.name), lowered.sources[conv.name]
    weight, bias = weights.get(source.weight or ""), weights.get(source.bias or "")
    if source.second_bias:
        bias = weights[source.second_bias] + bias
    if layer in lowered.norms:
        weight, bias = batchnorm.stored_factors(layer, lowered.norms[layer].op, weights)
    elif layer in lowered.folded:
        op, before = lowered.folded[layer]
        a, b = batchnorm.stored_factors(layer, op, weights)
        weight = weights[f"{before}.weight"].reshape(len(a), -1) * a[:, None].astype(np.float32)
        bias = a * weights.get(f"{before}.bias", 0.0) + b
    if weight is None or not source.weight:
        weight = np.ones(conv.weight.size)
    elif source.blocks:
        weight = source.blocks.packed(weight)
        if bias is not None:
            bias = np.pad(bias.astype(np.float64), (0, 1))[source.blocks.rows.ravel()]
    return weight.reshape(conv.weight.shape), bias if conv.bias else None


class DeviceParameters:
    """The float values behind every weight and bias of one program."""

    def __init__(self, lowered: Lowered, master: MasterWeights, offsets: Offsets) -> None:
        self._lowered, self._master, self._offsets = lowered, master, offsets
        self._words = lowered.program.words
        self._derived = MasterWeights({})
        self._factors = MasterWeights({})  # of batch norms: they change in the middle of a step
        self._versions: dict[str, int] | None = None
        self._statistics: dict[str, Statistics] = {}
        self._units: dict[tuple[str, int], np.ndarray] = {}
        self._barriers: dict[str, Normalisation] = {}
        derived = {
            (spec.weight.name, spec.bias): spec  # a shared weight is derived once
            for spec in lowered.program.specs
            if isinstance(spec, specs.Conv) and _is_derived(spec, lowered, offsets)
        }
        self._convs = list(derived.values())
        self._blocks = {
            name: source.blocks
            for source in lowered.sources.values()
            for name in source.parameters
            if source.blocks
        }
        for norm in lowered.norms.values():
            if norm.statistics:
                self._convs.remove(norm.forward)
                self._barriers.update((s.name, norm) for s in (norm.statistics, norm.products) if s)
                for spec in (norm.forward, norm.gradient):
                    if isinstance(spec, specs.Conv | specs.BatchNormGradient):
                        self._set_factors(spec, np.ones(spec.weight.size), np.zeros(1))
        self._scaled = {
            array.name: (scale, np.empty(array.shape, np.float32))
            for conv in self._convs
            if conv.name not in lowered.norms and _has_offsets(conv, offsets)
            for array, scale in zip((conv.weight, conv.bias), self._scales(conv), strict=True)
            if array and array.name in lowered.sums
        }
        # For each weight that the device holds, what makes it round them to an exponent.
        self.resident: dict[str, Callable[[int], None]] = {}
        self._zeros = {n: np.zeros(master.values[n].size, np.int32) for n in lowered.cancelled}
        self.refresh()

    @property
    def ranges(self) -> tuple[Mapping[str, int | None], ...]:
        """The ranges of all arrays that are known before a step."""
        return self._master.ranges, self._derived.ranges

    def holder(self, weight: Array) -> MasterWeights:
        """Where that weight is kept, and the bias that goes with it."""
        if weight.name in self._factors.values:
            return self._factors
        return self._derived if weight.name in self._derived.values else self._master

    def refresh(self) -> None:
        """Derive anew what follows from master weights that have changed."""
        if not self._convs:
            return
        known, versions = self._versions, self._master.versions
        for conv in self._convs:
            sources = self._lowered.sources[conv.name].parameters
            if known is None or any(known.get(name) != versions.get(name) for name in sources):
                self._derive(conv)
        self._versions = dict(versions)

    def at_barrier(
        self, name: str, read: Reader, exponents: Mapping[str, int], samples: int
    ) -> specs.Conv | specs.BatchNormGradient:
        """Make a batch norm's factors from the sums of this barrier. Returns who takes them."""
        norm = self._barriers[name]
        if norm.statistics and name == norm.statistics.name:
            return self._forward_factors(norm, read, exponents, samples)
        return self._backward_factors(norm, read, exponents)

    def gradients(
        self,
        read: Callable[[Array], np.ndarray],
        exponents: Mapping[str, int],
        factor: float,
        samples: int,
    ) -> dict[str, Gradient]:
        """Of each trained parameter. `factor` turns the device's sums into the loss's gradient.

        The sums of a resident weight stay on the device.
        """
        found = {name: Gradient(zeros, 0.0) for name, zeros in self._zeros.items()}
        for name, (array, *others) in self._lowered.sums.items():
            sums = _UNREAD if name in self.resident else read(array)
            unit = 2.0 ** exponents[array.name]
            layer, _, role = name.rpartition(".")
            if norm := self._lowered.norms.get(layer):
                sums, unit = self._norm_gradient(norm, role, read, exponents), 1.0
            if name in self._lowered.residues:
                sums = self._without_residue(name, sums, read, samples)
            if name in self._scaled:
                scale, scaled = self._scaled[name]
                sums = np.multiply(sums, scale, out=scaled, dtype=np.float32, casting="unsafe")
            if others:
                parts = (read(other) * (2.0 ** exponents[other.name] / unit) for other in others)
                sums = sum(parts, sums.astype(np.float64)).astype(np.float32)
            if blocks := self._blocks.get(name):
                sums = blocks.spread(sums) if sums.ndim > 1 else sums[blocks.rows.ravel() >= 0]
            found[name] = Gradient(sums, factor * unit)
        return found

    def update_running_statistics(self, step: int) -> None:
        """Take in the last pass's batch statistics, as those of step number `step`."""
        for layer, batch in self._statistics.items():
            if batch.size:
                op = self._lowered.norms[layer].op
                batchnorm.update_running(layer, op, self._master.values, batch, step)

    def units(self, tensor: Tensor) -> np.ndarray:
        """Two to the power of each channel's offset, in this view of the tensor."""
        key = (tensor.name, tensor.shape[0])
        if key not in self._units:
            offsets = np.array(self._offsets.get(tensor.name, [0]))
            self._units[key] = np.ldexp(1.0, offsets).repeat(tensor.shape[0] // len(offsets))
        return self._units[key]

    def _scales(self, conv: specs.Conv) -> tuple[np.ndarray, np.ndarray]:
        """The powers of two that fold the channels' offsets into the weight and the bias."""
        outputs = 1 / self.units(conv.out)
        inputs = self.units(conv.x).reshape(conv.groups, 1, -1)
        both = (outputs.reshape(conv.groups, -1, 1) * inputs).astype(np.float32)
        return both.reshape(*conv.weight.shape[:2], 1, 1), outputs.astype(np.float32)

    def _derive(self, conv: specs.Conv) -> None:
        weight, bias = float_parameters(conv, self._lowered, self._master.values)
        scaled = _has_offsets(conv, self._offsets)
        weight_scale, bias_scale = self._scales(conv) if scaled else np.ones((2, 1), np.float32)
        weight = weight * weight_scale if scaled else weight
        if conv.name in self._lowered.norms:
            statistics = Statistics.stored(conv.name, self._master.values)
            self._statistics[conv.name] = statistics
            exact, weight = weight.ravel(), batchnorm.rounded(weight.ravel(), self._words)
            bias = bias + (exact - weight) * statistics.mean / weight_scale.ravel()
        elif self._words and not self._lowered.program.training:
            weight = self._words.evenly_rounded(weight.reshape(*weight.shape[:2], -1))
        self._derived.replace(conv.weight.name, weight)
        if conv.bias and bias is not None:
            self._derived.replace(conv.bias.name, bias * bias_scale)

    def _forward_factors(
        self, norm: Normalisation, read: Reader, exponents: Mapping[str, int], samples: int
    ) -> specs.Conv:
        conv, weights = norm.forward, self._master.values
        assert norm.statistics and norm.statistics.bias_sums
        x_units, y_units = self.units(conv.x), self.units(conv.out)
        unit, count = x_units * 2.0 ** exponents[conv.x.name], samples * conv.x.size // len(x_units)
        if count > 1:
            sums, squares = read(norm.statistics.bias_sums), read(norm.statistics.weight_sums)
            statistics = Statistics.of_sums(sums, squares, count, unit)
        else:  # one value has no variance, as in a last minibatch of one sample
            statistics = Statistics.stored(conv.name, weights)
        self._statistics[conv.name] = statistics
        gamma, beta = batchnorm.scale_and_shift(conv.name, weights)
        gains = batchnorm.forward_gains(statistics, norm.op.eps, unit, self._words)
        a = batchnorm.rounded(gamma * gains * x_units / y_units, self._words)
        self._set_factors(conv, a, beta / y_units - a * statistics.mean / x_units)
        return conv

    def _backward_factors(
        self, norm: Normalisation, read: Reader, exponents: Mapping[str, int]
    ) -> specs.BatchNormGradient:
        """With x normalised to z, the gradient is `a * (dy - mean(dy) - z * mean(dy * z))`."""
        conv, spec, statistics = norm.forward, norm.gradient, self._statistics[norm.forward.name]
        assert spec and norm.products and norm.products.bias_sums
        x_units = self.units(conv.x)
        unit = x_units * 2.0 ** exponents[conv.x.name]
        gamma, _ = batchnorm.scale_and_shift(conv.name, self._master.values)
        gains = batchnorm.backward_gains(statistics, norm.op.eps, unit, self._words)
        # These are in words of x and of dy, so that both products have the exponent of dy.
        share = 1 / statistics.size if statistics.size else 0
        x_mean, dy_sums = statistics.mean / unit, read(norm.products.bias_sums)
        covariance = (read(norm.products.weight_sums) - x_mean * dy_sums) * share
        factors = np.empty((len(unit), 2))
        factors[:, 0] = gamma * gains * x_units / self.units(conv.out)
        inverse = statistics.inverse_deviation(norm.op.eps) * unit
        factors[:, 1] = -factors[:, 0] * covariance * inverse * inverse
        factors = batchnorm.rounded(factors, self._words)
        bias = -factors[:, 0] * dy_sums * share - factors[:, 1] * x_mean
        self._set_factors(spec, factors, bias * 2.0 ** exponents[spec.dy.name])
        return spec

    def _set_factors(
        self, spec: specs.Conv | specs.BatchNormGradient, weight: np.ndarray, bias: np.ndarray
    ) -> None:
        assert spec.bias
        self._factors.replace(spec.weight.name, weight)
        self._factors.replace(spec.bias.name, np.broadcast_to(bias, spec.bias.shape))

    def _without_residue(
        self, name: str, sums: np.ndarray, read: Callable[[Array], np.ndarray], samples: int
    ) -> np.ndarray:
        """The gradient that leaves a batch norm sums to zero, but narrow words round it off that.

        What is left meets the mean of the layer's input, and would swamp the weight's gradient.
        """
        residue, inputs = self._lowered.residues[name]
        assert inputs.bias_sums
        channels = inputs.x.shape[0]
        means = read(inputs.bias_sums).reshape(-1, 1, sums.shape[1]) / (
            samples * inputs.x.size / channels
        )
        excess = read(residue).reshape(len(means), -1, 1) * means
        return (sums - excess.reshape(*sums.shape[:2], 1, 1)).astype(np.float32)

    def _norm_gradient(
        self,
        norm: Normalisation,
        role: str,
        read: Callable[[Array], np.ndarray],
        exponents: Mapping[str, int],
    ) -> np.ndarray:
        conv, statistics = norm.forward, self._statistics[norm.forward.name]
        assert norm.products and norm.products.bias_sums
        sums = read(norm.products.bias_sums).astype(np.float64)
        if role == "weight":
            unit = self.units(conv.x) * 2.0 ** exponents[conv.x.name]
            centred = read(norm.products.weight_sums).ravel() * unit - statistics.mean * sums
            sums = centred * statistics.inverse_deviation(norm.op.eps)
        dy_unit = 2.0 ** exponents[norm.products.dy.name] / self.units(conv.out)
        return (sums * dy_unit).astype(np.float32)
