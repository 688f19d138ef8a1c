"""The backward pass: the loss's gradient, then each layer's, from the output to the input.

This is the one place that holds the backward rules.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ftrain.errors import FtrainError
from ftrain.ir import ops, parts, rewrites, specs
from ftrain.ir.forward import Forward
from ftrain.ir.functions import SIGMOID
from ftrain.ir.graph import INPUT, Layer
from ftrain.ir.specs import Array, Tensor
from ftrain.ir.window import Window


class _Part(NamedTuple):
    """The gradient of a span of a tensor. That of the rest is zero."""

    span: parts.Span
    gradient: Tensor


class _Use(NamedTuple):
    """A spec that multiplies by a weight, as its weight gradient sees it."""

    layer: Layer
    x: Tensor
    dy: Tensor
    window: Window
    groups: int


class Backward:
    """Making it adds the backward specs to the forward ones."""

    def __init__(self, forward: Forward, host_loss: bool) -> None:
        self._forward, self._lowered, self._emit = forward, forward.lowered, forward.emit
        self._readers = rewrites.sole_readers(forward.layers)
        self._stacks: dict[tuple[Tensor, ...], Tensor] = {}
        last = forward.graph.output
        if last not in forward.needs_gradient:
            raise FtrainError("nothing is left to train: every parameter is frozen, or none exists")
        arriving: dict[str, list[Tensor | _Part]] = defaultdict(list)
        arriving[last].append(self._host_gradient() if host_loss else self._loss_gradient())
        shared: dict[tuple[str | None, ...], list[_Use]] = defaultdict(list)
        for layer in reversed(forward.layers):
            if layer.name not in forward.needs_gradient:
                continue
            dy = self._fan_in(layer.name, arriving.pop(layer.name))
            if isinstance(layer.op, ops.BatchNorm):
                self._batch_norm_sums(layer, dy)
            elif forward.trains(layer) and layer.shares:
                shared[self._lowered.sources[layer.name][:2]].append(self._use(layer, dy))
            elif forward.trains(layer):
                self._weight_gradient(self._use(layer, dy))
            for source, gradient in self._input_gradients(layer, dy):
                arriving[source].append(gradient)
        for uses in shared.values():
            for use in self._stacked(uses):
                self._weight_gradient(use)
        if INPUT in forward.needs_gradient:
            dx = self._fan_in(INPUT, arriving[INPUT])
            out = Tensor(f"{INPUT}:gradient", dx.shape)
            self._lowered.input_gradient = self._emit(specs.Slice(out.name, out, dx, 0))

    def _host_gradient(self) -> Tensor:
        output = self._lowered.output
        self._forward.barriers.add(output.name)
        self._lowered.output_gradient = Tensor(":loss", output.shape)
        return self._lowered.output_gradient

    def _loss_gradient(self) -> Tensor:
        forward, x = self._forward, self._lowered.output
        targets = self._lowered.targets = Tensor(":targets", x.shape)
        out = Tensor(":loss", x.shape)
        if forward.graph.loss == "softmax":
            table = forward.table(out.name)
            return self._emit(specs.SoftmaxGradient(out.name, out, x, targets, table))
        if forward.graph.loss == "sigmoid":
            x = forward.function(":sigmoid", x, SIGMOID)
        return self._emit(specs.Add(out.name, out, (x, targets)))

    def _fan_in(self, layer: str, arriving: list[Tensor | _Part]) -> Tensor:
        """Add two at a time, in the order in which the backward pass made them; spans come last."""
        shape = self._forward.values[layer].shape
        whole = [Tensor(each.name, shape) for each in arriving if isinstance(each, Tensor)]
        spans = [each for each in arriving if isinstance(each, _Part)]
        total, *others = (*whole, *self._joined(layer, spans))
        for count, other in enumerate(others, 1):
            name = f"{layer}:fan-in{count}"
            total = self._emit(specs.Add(name, Tensor(name, shape), (total, other)))
        return total

    def _joined(self, layer: str, spans: list[_Part]) -> list[Tensor]:
        """Spans that tile the tensor are laid side by side. Others are each padded with zeros."""
        shape = self._forward.values[layer].shape
        ordered = sorted(spans, key=lambda part: part.span.start)
        for axis in {part.span.axis for part in spans}:
            edges = [(0, 0), *((span.start, span.stop) for span, _ in ordered), (shape[axis], 0)]
            meet = all(before[1] == after[0] for before, after in itertools.pairwise(edges))
            if meet and all(span.axis == axis for span, _ in spans):
                out = Tensor(f"{layer}:joined", shape)
                gradients = tuple(gradient for _, gradient in ordered)
                return [self._emit(specs.Concat(out.name, out, gradients, axis))]
        return [
            self._emit(
                self._forward.resample(
                    Tensor(f"{layer}:padded{count}", shape), gradient, span.map(shape).transposed
                )
            )
            for count, (span, gradient) in enumerate(spans, 1)
        ]

    def _use(self, layer: Layer, dy: Tensor) -> _Use:
        spec = self._forward.forward_specs[layer.name]
        if isinstance(spec, specs.TransposedConv):
            return _Use(layer, dy, spec.dy, spec.window, spec.groups)
        assert isinstance(spec, specs.Conv)
        x = dy if isinstance(layer.op, parts.Bias) else spec.x  # only the sums of `dy` count
        return _Use(layer, x, dy, spec.window, spec.groups)

    def _stacked(self, uses: list[_Use]) -> list[_Use]:
        """The uses of a shared dense layer as the positions of one, so that one sum takes all."""
        # A padded window would reach into the neighbouring uses, and a stride would skip them.
        flat = all(u.x.shape[1:] == u.dy.shape[1:] == (1, 1) and u.window == Window() for u in uses)
        if len(uses) == 1 or not flat:
            return uses
        first = uses[0]
        x = self._stack(f"{first.layer.name}:all-inputs", tuple(use.x for use in uses))
        dy = self._stack(f"{first.layer.name}:all-gradients", tuple(use.dy for use in uses))
        return [first._replace(x=x, dy=dy)]

    def _stack(self, name: str, columns: tuple[Tensor, ...]) -> Tensor:
        if columns not in self._stacks:
            out = Tensor(name, (columns[0].shape[0], 1, len(columns)))
            self._stacks[columns] = self._emit(specs.Concat(name, out, columns, axis=2))
        return self._stacks[columns]

    def _weight_gradient(self, use: _Use) -> None:
        forward, lowered, (layer, x, dy, window, groups) = self._forward, self._lowered, use
        source, name = lowered.sources[layer.name], f"{layer.name}:weight-gradient"
        shape = (dy.shape[0], x.shape[0] // groups, *window.kernel)
        weight_sums = forward.sums(f"{name}:products", shape, dy, factors=2)
        bias_sums = forward.sums(f"{name}:sums", shape[:1], dy, factors=1)
        bias, needs_sums = source.bias, bool(source.bias)
        if self._cancels_bias(layer, dy):
            # Rounding would leave a trace of a gradient, which Adam takes as far as a real one.
            lowered.cancelled += [bias] if bias and bias in forward.trained else []
            bias, needs_sums = None, bool(forward.words and forward.words.is_narrow)
            if needs_sums and source.weight and source.weight in forward.trained:
                inputs = forward.channel_sums(f"{layer.name}:input-sums", x, x)
                lowered.residues[source.weight] = (bias_sums, inputs)
        forward.specs.append(
            specs.ConvWeightGradient(
                name, weight_sums, bias_sums if needs_sums else None, x, dy, window, groups
            )
        )
        self._keep(source.weight, weight_sums)
        self._keep(bias, bias_sums)
        self._keep(source.second_bias, bias_sums)

    def _cancels_bias(self, layer: Layer, dy: Tensor) -> bool:
        """Whether a batch norm takes the mean off its output. One of a single value does not."""
        reader = self._readers.get(layer.name)
        if not reader or layer.shares or isinstance(layer.op, ops.ConvTranspose):
            return False
        several = self._forward.capacity * dy.size > dy.shape[0]
        return self._forward.uses_batch_statistics(reader) and several

    def _batch_norm_sums(self, layer: Layer, dy: Tensor) -> None:
        forward, norm = self._forward, self._lowered.norms[layer.name]
        passes_back = bool(norm.statistics) and layer.inputs[0] in forward.needs_gradient
        if passes_back or forward.trains(layer):
            name = f"{layer.name}:weight-gradient"
            norm.products = sums = forward.channel_sums(name, norm.forward.x, dy)
            self._keep(layer.parameter("weight"), sums.weight_sums)
            self._keep(layer.parameter("bias"), sums.bias_sums)
            if passes_back:
                forward.barriers.add(name)

    def _keep(self, parameter: str | None, sums: Array | None) -> None:
        if parameter and sums and parameter in self._forward.trained:
            self._lowered.sums.setdefault(parameter, []).append(sums)

    def _input_gradients(self, layer: Layer, dy: Tensor) -> Iterator[tuple[str, Tensor | _Part]]:
        forward, start = self._forward, 0
        passes = (
            isinstance(layer.op, ops.Add | parts.Bias) or layer.name not in forward.forward_specs
        )
        for position, source in enumerate(layer.inputs):
            out = Tensor(
                f"{layer.name}:input-gradient{position or ''}", forward.values[source].shape
            )
            op, wanted = layer.op, source in forward.needs_gradient
            if isinstance(op, ops.Concat):
                span = parts.Span(op.axis, start, start := start + out.shape[op.axis])
                if wanted:
                    yield source, self._emit(forward.span(out, dy, span))
            elif wanted and isinstance(op, parts.Span):
                yield source, _Part(op, dy)
            elif wanted:
                yield source, dy if passes else self._emit(self._gradient(layer, position, out, dy))

    def _gradient(self, layer: Layer, position: int, out: Tensor, dy: Tensor) -> specs.TensorSpec:
        """The spec that gives the gradient of the layer's input at `position`."""
        forward, name = self._forward, out.name
        match spec := forward.forward_specs[layer.name]:
            case specs.Conv() if forward.uses_batch_statistics(layer):
                weight = Array(f"{name}:weight", (out.shape[0], 2))
                bias = Array(f"{name}:bias", out.shape[:1], "int32")
                gradient = specs.BatchNormGradient(name, out, dy, spec.x, weight, bias)
                self._lowered.norms[layer.name].gradient = gradient
                return gradient
            case specs.Conv():
                out = Tensor(name, spec.x.shape)
                return specs.ConvInputGradient(name, out, dy, spec.weight, spec.window, spec.groups)
            case specs.TransposedConv():
                return specs.Conv(name, out, dy, spec.weight, None, spec.window, spec.groups)
            case specs.Product():
                return specs.Product(name, out, dy, spec.x if position else spec.factor)
            case specs.Resample():
                return specs.Resample(name, out, dy, spec.map.transposed, spec.weight_exponent)
            case specs.MaxPool(argmax=Tensor() as argmax):
                return specs.MaxPoolGradient(name, out, dy, argmax, spec.window)
            case specs.AvgPool():
                return specs.AvgPoolGradient(name, out, dy, spec.reciprocals, spec.window)
            case specs.Relu():
                return specs.ReluGradient(name, out, dy, spec.out)
            case specs.Lookup():
                slopes = forward.function_table(name, spec.x, spec.function, "slopes")
                return specs.LookupGradient(name, out, dy, spec.x, slopes, spec.function)
        raise FtrainError(f"layer {layer.name!r} has no backward rule")
