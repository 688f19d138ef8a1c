"""From a graph to a program: forward specs bottom to top, the loss, backward specs top to bottom.

This is the one place that holds the backward rules.
"""

import dataclasses
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from ftrain.errors import FtrainError
from ftrain.ir import functions, ops, rewrites, specs
from ftrain.ir.functions import SIGMOID, Expression
from ftrain.ir.graph import INPUT, Graph, Layer
from ftrain.ir.rewrites import owner
from ftrain.ir.specs import Array, Program, Spec, Tensor
from ftrain.ir.window import Window
from ftrain.numbers import Format

MAX_BATCH = 1 << 16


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
    """A program, and the part that each of its outer operands plays.

    A weight's or a bias's array has the name of its parameter.
    """

    program: Program = field(init=False)
    input: Tensor
    output: Tensor = field(init=False)
    targets: Tensor | None = None  # the host writes them negated, so that Add subtracts them
    # By the name of the parameter whose gradient they give.
    sums: dict[str, Array] = field(default_factory=dict)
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


def lower_inference(
    graph: Graph,
    words: Format | None,
    capacity: int,
    offsets: Collection[str] = (),
    from_float: bool = False,
) -> Lowered:
    """`offsets` names the tensors whose channels have exponents of their own."""
    layers = graph.pruned().layers
    norms = {layer.name: layer.op for layer in layers if isinstance(layer.op, ops.BatchNorm)}
    layers, folded = rewrites.fold_batch_norms(layers)
    lowering = _Lowering(graph, layers, words, capacity, None, offsets)
    lowering.lowered.folded = {name: (norms[name], source) for name, source in folded.items()}
    lowering.lowered.from_float = from_float
    return lowering.finish()


def lower_training(
    graph: Graph,
    words: Format | None,
    capacity: int,
    frozen: Collection[str] = (),
    offsets: Collection[str] = (),
) -> Lowered:
    """`frozen` names parameters. No gradient is computed that only they would need."""
    trained = graph.trainable - set(frozen)
    lowering = _Lowering(graph, graph.pruned().layers, words, capacity, trained, offsets)
    lowering.backward()
    return lowering.finish()


def count_macs(graph: Graph) -> tuple[Counter[str], int]:
    """A sample's multiply-accumulates: forward by layer, and for a whole training step."""
    lowering = _Lowering(graph, graph.pruned().layers, None, 1, graph.trainable, ())
    forward: Counter[str] = Counter()
    for spec in lowering.specs:
        forward[owner(spec.name)] += spec.macs
    if lowering.needs_gradient:
        lowering.backward()
    return forward, sum(spec.macs for spec in lowering.specs)


class _Lowering:
    """`trained` is None for inference."""

    def __init__(
        self,
        graph: Graph,
        layers: list[Layer],
        words: Format | None,
        capacity: int,
        trained: set[str] | None,
        offsets: Collection[str],
    ) -> None:
        if not 1 <= capacity <= MAX_BATCH:
            raise FtrainError(f"--batch-size must be from 1 to {MAX_BATCH}, not {capacity}")
        self.graph, self.words, self.capacity = graph, words, capacity
        self.training, self.trained = trained is not None, trained or set()
        self.layers = rewrites.split_rescales(rewrites.pool_first(layers), offsets)
        self.readers = rewrites.sole_readers(self.layers)
        self.specs: list[Spec] = []
        self.values = {INPUT: Tensor(INPUT, graph.input_shape)}
        self.lowered = Lowered(self.values[INPUT])
        self.forward_specs: dict[str, Spec] = {}
        self.needs_gradient: set[str] = set()
        self.barriers: set[str] = set()
        for layer in self.layers:
            if self._trains(layer) or self.needs_gradient.intersection(layer.inputs):
                self.needs_gradient.add(layer.name)
            self.values[layer.name] = self._forward(layer)
        self.lowered.output = self.values[self.layers[-1].name].flattened()

    def finish(self) -> Lowered:
        if not self.specs:
            raise FtrainError("the model has no layer that computes anything")
        lowered = self.lowered
        watched = (x for x, _ in lowered.steep.values())
        summing = (s for norm in lowered.norms.values() for s in (norm.statistics, norm.products))
        statistics = (handle for spec in summing if spec for handle in spec.outputs)
        residues = (h for dy, x in lowered.residues.values() for h in (dy, *x.outputs))
        wanted = (lowered.output, *lowered.sums.values(), *statistics, *residues, *watched)
        results = {h.name: h for h in reversed(wanted)}
        lowered.program = Program(
            specs=tuple(self.specs),
            words=self.words,
            capacity=self.capacity,
            results=tuple(reversed(results.values())),
            training=self.training,
            barriers=frozenset(self.barriers),
        )
        free = {layer.name for layer in self.layers if isinstance(layer.op, rewrites.Rescale)}
        free |= lowered.norms.keys() | lowered.folded.keys()
        observed = {spec.name for spec in self.specs if spec.observed}
        for name, table in rewrites.tables_after(self.layers).items():
            if self.words and name in observed and (lowered.from_float or name in free):
                if (reach := functions.flat_beyond(table.function, self.words.bits)) is not None:
                    lowered.ceilings[name] = reach
        return lowered

    def _trains(self, layer: Layer) -> bool:
        roles = {"weight", "bias"}
        if isinstance(layer.op, rewrites.Rescale):
            roles = {"bias"}
        elif layer.name.endswith(rewrites.UNSCALED):
            roles = {"weight"}
        elif ":" in layer.name:
            return False
        return any(f"{owner(layer.name)}.{role}" in self.trained for role in roles)

    def _uses_batch_statistics(self, layer: Layer) -> bool:
        is_norm = isinstance(layer.op, ops.BatchNorm)
        return is_norm and f"{layer.name}.running_mean" in self.trained

    def _emit(self, spec: specs.TensorSpec) -> Tensor:
        self.specs.append(spec)
        return spec.out

    def _table(self, name: str) -> Array:
        return Array(f"{name}:table", (1 << self.words.index_bits if self.words else 1,))

    def _forward(self, layer: Layer) -> Tensor:
        name, op = layer.name, layer.op
        inputs = tuple(self.values[source] for source in layer.inputs)
        x = inputs[0]
        out = Tensor(name, op.output_shape(*(tensor.shape for tensor in inputs)))
        spec: specs.TensorSpec
        match op:
            case ops.Flatten():
                return x.flattened()
            case ops.InputScaling():
                return x
            case ops.Dropout():
                if not (self.training and op.p):
                    return x
                spec = specs.Product(name, out, x, Tensor(f"{name}:mask", x.shape))
                self.lowered.masks[spec.factor] = op
            case ops.BatchNorm():
                spec = _conv(out, x, Window(), x.shape[0], has_bias=True)
                norm = self.lowered.norms[name] = Normalisation(op, spec)
                if self._uses_batch_statistics(layer):
                    norm.statistics = self._channel_sums(f"{name}:statistics", x, x)
                    self.barriers.add(norm.statistics.name)
            case rewrites.Rescale():
                spec = _conv(out, x, Window(), x.shape[0], op.bias)
                spec = dataclasses.replace(spec, weight=Array(f"{name}:ones", spec.weight.shape))
            case ops.Conv():
                spec = _conv(out, x, op.window, op.groups, op.bias)
            case ops.Dense():
                spec = _conv(out, x.flattened(), Window(), 1, op.bias)
            case ops.ScaleShift():
                spec = _conv(out, x, Window(), x.shape[0], op.bias)
            case ops.MaxPool():
                argmax = Tensor(f"{name}:argmax", out.shape)
                needed = name in self.needs_gradient
                spec = specs.MaxPool(name, out, x, argmax if needed else None, op.window)
            case ops.AvgPool():
                reciprocals = Array(f"{name}:reciprocals", out.shape[1:])
                spec = specs.AvgPool(name, out, x, reciprocals, op.window, op.counted)
            case ops.Relu():
                spec = specs.Relu(name, out, x)
            case ops.Activation():
                return self._function(name, x, op.function)
            case ops.Add():
                spec = specs.Add(name, out, (x, inputs[1]))
            case ops.Concat():
                spec = specs.Concat(name, out, inputs)
            case _:
                raise FtrainError(f"layer {name!r}: {type(op).__name__} cannot be lowered")
        self.forward_specs[name] = spec
        return self._emit(spec)

    def _function(self, name: str, x: Tensor, function: Expression) -> Tensor:
        """A table; and where words are wider than its index, the tangent at its nearest entry."""
        out = Tensor(name, x.shape)
        if self.words and functions.is_steep(function):
            if x.name == INPUT:  # the host may hold only its own rank's samples
                x = self._emit(specs.Slice(f"{name}:copy", Tensor(f"{name}:copy", x.shape), x, 0))
            self.lowered.steep[name] = (x, function)
        lookup = self.forward_specs[name] = specs.Lookup(name, out, x, self._table(name), function)
        if not self.words or self.words.bits == self.words.index_bits:
            return self._emit(lookup)
        b, ax = (Tensor(f"{name}:{term}", x.shape) for term in ("intercept", "rise"))
        self._emit(specs.Lookup(b.name, b, x, self._table(b.name), function, tangent=True))
        slopes = self._table(ax.name)
        self._emit(specs.LookupGradient(ax.name, ax, x, x, slopes, function, tangent=True))
        return self._emit(specs.Add(name, out, (b, ax)))

    def _channel_sums(self, name: str, x: Tensor, dy: Tensor) -> specs.ConvWeightGradient:
        """Each channel's sums of `dy * x` and `dy`: a scale and shift's gradient."""
        channels = x.shape[0]
        products = self._sums(f"{name}:products", (channels, 1, 1, 1), dy, factors=2)
        plain = self._sums(f"{name}:sums", (channels,), dy, factors=1)
        spec = specs.ConvWeightGradient(name, products, plain, x, dy, Window(), channels)
        self.specs.append(spec)
        return spec

    def backward(self) -> None:
        last = self.layers[-1].name
        if last not in self.needs_gradient:
            raise FtrainError("nothing is left to train: every parameter is frozen, or none exists")
        arriving: dict[str, list[Tensor]] = {last: [self._loss_gradient()]}
        for layer in reversed(self.layers):
            if layer.name not in self.needs_gradient:
                continue
            dy = self._fan_in(layer.name, arriving[layer.name])
            if isinstance(layer.op, ops.BatchNorm):
                self._batch_norm_sums(layer, dy)
            elif self._trains(layer):
                self._weight_gradient(layer, dy)
            for position, source in enumerate(layer.inputs):
                if source in self.needs_gradient:
                    gradient = self._input_gradient(layer, position, dy)
                    arriving.setdefault(source, []).append(gradient)

    def _loss_gradient(self) -> Tensor:
        x = self.lowered.output
        targets = self.lowered.targets = Tensor(":targets", x.shape)
        out = Tensor(":loss", x.shape)
        if self.graph.loss == "softmax":
            table = self._table(out.name)
            return self._emit(specs.SoftmaxGradient(out.name, out, x, targets, table))
        if self.graph.loss == "sigmoid":
            x = self._function(":sigmoid", x, SIGMOID)
        return self._emit(specs.Add(out.name, out, (x, targets)))

    def _fan_in(self, layer: str, gradients: list[Tensor]) -> Tensor:
        """Add two at a time, in the order in which the backward pass made them."""
        shape = self.values[layer].shape
        total, *others = (Tensor(gradient.name, shape) for gradient in gradients)
        for count, other in enumerate(others, 1):
            name = f"{layer}:fan-in{count}"
            total = self._emit(specs.Add(name, Tensor(name, shape), (total, other)))
        return total

    def _weight_gradient(self, layer: Layer, dy: Tensor) -> None:
        conv = self.forward_specs[layer.name]
        assert isinstance(conv, specs.Conv)
        weight_sums = self._sums(f"{conv.weight.name}:sums", conv.weight.shape, dy, factors=2)
        bias_sums = self._sums(f"{owner(layer.name)}.bias:sums", dy.shape[:1], dy, factors=1)
        reader = self.readers.get(layer.name)
        cancels = bool(reader and self._cancels_bias(reader, conv.out))
        if cancels and conv.bias and conv.bias.name in self.trained:
            # Rounding would leave a trace of a gradient, which Adam takes as far as a real one.
            self.lowered.cancelled.append(conv.bias.name)
        if cancels and self.words and self.words.is_narrow and conv.weight.name in self.trained:
            inputs = self._channel_sums(f"{layer.name}:input-sums", conv.x, conv.x)
            self.lowered.residues[conv.weight.name] = (bias_sums, inputs)
        has_sums = conv.weight.name in self.lowered.residues or (conv.bias and not cancels)
        name = f"{layer.name}:weight-gradient"
        spec = specs.ConvWeightGradient(
            name, weight_sums, bias_sums if has_sums else None, conv.x, dy, conv.window, conv.groups
        )
        self.specs.append(spec)
        self._keep_sums(conv, spec)

    def _cancels_bias(self, reader: Layer, out: Tensor) -> bool:
        """A batch norm of one value a channel has no statistics to take, and so cancels nothing."""
        return self._uses_batch_statistics(reader) and self.capacity * out.size > out.shape[0]

    def _batch_norm_sums(self, layer: Layer, dy: Tensor) -> None:
        norm = self.lowered.norms[layer.name]
        passes_back = bool(norm.statistics) and layer.inputs[0] in self.needs_gradient
        if passes_back or self._trains(layer):
            name = f"{layer.name}:weight-gradient"
            norm.products = self._channel_sums(name, norm.forward.x, dy)
            self._keep_sums(norm.forward, norm.products)
            if passes_back:
                self.barriers.add(name)

    def _keep_sums(self, conv: specs.Conv, gradient: specs.ConvWeightGradient) -> None:
        cancelled = self.lowered.cancelled[-1:]
        for array, sums in ((conv.weight, gradient.weight_sums), (conv.bias, gradient.bias_sums)):
            if array and sums and array.name in self.trained and array.name not in cancelled:
                self.lowered.sums[array.name] = sums

    def _sums(self, name: str, shape: tuple[int, ...], dy: Tensor, factors: int) -> Array:
        """Sums over the samples and positions of `dy`, of products of that many words."""
        limit = self.words.limit if self.words else 1
        bound = self.capacity * dy.shape[1] * dy.shape[2] * limit**factors
        if bound >= 1 << 63:
            raise FtrainError(f"the gradient of {owner(name)} needs over 64 bits at this batch")
        return Array(name, shape, "int32" if bound < 1 << 31 else "int64")

    def _input_gradient(self, layer: Layer, position: int, dy: Tensor) -> Tensor:
        if isinstance(layer.op, ops.Add) or layer.name not in self.forward_specs:
            return dy
        name = f"{layer.name}:input-gradient{position or ''}"
        spec = self.forward_specs[layer.name]
        out = Tensor(name, self.values[layer.inputs[position]].shape)
        gradient: specs.TensorSpec
        match spec:
            case specs.Conv() if self._uses_batch_statistics(layer):
                weight = Array(f"{name}:weight", (out.shape[0], 2))
                bias = Array(f"{name}:bias", out.shape[:1], "int32")
                gradient = specs.BatchNormGradient(name, out, dy, spec.x, weight, bias)
                self.lowered.norms[layer.name].gradient = gradient
            case specs.Product():
                gradient = specs.Product(name, out, dy, spec.factor)
            case specs.Conv():
                out = Tensor(name, spec.x.shape)
                gradient = specs.ConvInputGradient(
                    name, out, dy, spec.weight, spec.window, spec.groups
                )
            case specs.MaxPool(argmax=Tensor() as argmax):
                gradient = specs.MaxPoolGradient(name, out, dy, argmax, spec.window)
            case specs.AvgPool():
                gradient = specs.AvgPoolGradient(name, out, dy, spec.reciprocals, spec.window)
            case specs.Relu():
                gradient = specs.ReluGradient(name, out, dy, spec.out)
            case specs.Lookup():
                table = self._table(name)
                gradient = specs.LookupGradient(name, out, dy, spec.x, table, spec.function)
            case specs.Concat():
                start = sum(part.shape[0] for part in spec.parts[:position])
                gradient = specs.Slice(name, out, dy, start)
            case _:
                raise FtrainError(f"layer {layer.name!r} has no backward rule")
        return self._emit(gradient)


def _conv(out: Tensor, x: Tensor, window: Window, groups: int, has_bias: bool) -> specs.Conv:
    channels = out.shape[0]
    layer = owner(out.name)
    weight = Array(f"{layer}.weight", (channels, x.shape[0] // groups, *window.kernel))
    bias = Array(f"{layer}.bias", (channels,), "int32") if has_bias else None
    return specs.Conv(out.name, out, x, weight, bias, window, groups)
