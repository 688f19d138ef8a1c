"""The forward pass: the specs of each layer, from the input to the output."""

from ftrain.errors import FtrainError
from ftrain.ir import functions, ops, parts, rewrites, specs
from ftrain.ir.functions import Expression
from ftrain.ir.graph import INPUT, Graph, Layer, owner
from ftrain.ir.lowered import Lowered, Normalisation, Source
from ftrain.ir.maps import Map
from ftrain.ir.sparsity import PrunedConv
from ftrain.ir.specs import Array, Spec, Tensor
from ftrain.ir.window import Window
from ftrain.numbers import Format, peak


class Forward:
    """Making it lowers the layers. `trained` names parameters, and is None for inference."""

    def __init__(
        self,
        graph: Graph,
        layers: list[Layer],
        words: Format | None,
        capacity: int,
        trained: set[str] | None,
        input_gradient: bool = False,
    ) -> None:
        self.graph, self.layers, self.words, self.capacity = graph, layers, words, capacity
        self.training, self.trained = trained is not None, trained or set()
        self.specs: list[Spec] = []
        self.values = {INPUT: Tensor(INPUT, graph.input_shape)}
        self.lowered = Lowered(self.values[INPUT])
        self.forward_specs: dict[str, Spec] = {}
        self.needs_gradient = {INPUT} if input_gradient else set()
        self.barriers: set[str] = set()
        self._sliced: dict[str, str] = {}  # the whole tensor behind each slice
        self._tables: dict[tuple[str, Expression, str], Array] = {}
        for layer in layers:
            if self.trains(layer) or not self.needs_gradient.isdisjoint(layer.inputs):
                self.needs_gradient.add(layer.name)
            self.values[layer.name] = self._lower(layer)
        self.lowered.output = self.values[graph.output].flattened()

    def trains(self, layer: Layer) -> bool:
        return not self.trained.isdisjoint(_source(layer).parameters)

    def uses_batch_statistics(self, layer: Layer) -> bool:
        is_norm = isinstance(layer.op, ops.BatchNorm)
        return is_norm and f"{layer.name}.running_mean" in self.trained

    def emit(self, spec: specs.TensorSpec) -> Tensor:
        self.specs.append(spec)
        return spec.out

    def table(self, name: str) -> Array:
        return Array(f"{name}:table", (1 << self.words.index_bits if self.words else 1,))

    def function_table(self, name: str, x: Tensor, function: Expression, role: str) -> Array:
        """Slices of one tensor have one exponent, so a cell's gates share their tables."""
        if functions.is_steep(function):  # its table is scaled to the values that it meets
            return self.table(name)
        key = self._sliced.get(x.name, x.name), function, role
        return self._tables.setdefault(key, self.table(name))

    def _lower(self, layer: Layer) -> Tensor:
        name, op = layer.name, layer.op
        inputs = tuple(self.values[source] for source in layer.inputs)
        x = inputs[0]
        out = Tensor(name, op.output_shape(*(tensor.shape for tensor in inputs)))
        spec: specs.TensorSpec
        match op:
            case ops.Flatten() | ops.Reshape():
                return Tensor(x.name, out.shape)
            case ops.InputScaling():
                return x
            case ops.Dropout():
                if not (self.training and op.p):
                    return x
                spec = specs.Product(name, out, x, Tensor(f"{name}:mask", x.shape))
                self.lowered.masks[spec.factor] = op
            case ops.BatchNorm():
                spec = self._conv(layer, out, x, Window(), x.shape[0])
                norm = self.lowered.norms[name] = Normalisation(op, spec)
                if self.uses_batch_statistics(layer):
                    norm.statistics = self.channel_sums(f"{name}:statistics", x, x)
                    self.barriers.add(norm.statistics.name)
            case ops.ScaleShift() | rewrites.Rescale() | parts.Bias():
                spec = self._conv(layer, out, x, Window(), x.shape[0])
            case ops.Conv():
                spec = self._conv(layer, out, x, op.window, op.groups)
            case ops.Dense():
                spec = self._conv(layer, out, x.flattened(), Window(), 1)
            case ops.ConvTranspose():
                self.lowered.sources[name] = _source(layer)
                weight = Array(layer.parameter("weight"), op.parameter_shapes(x.shape)["weight"])
                spec = specs.TransposedConv(name, out, x, weight, op.window, op.groups)
            case parts.Span():
                spec = self.span(out, x, op)
            case parts.Resample():
                spec = self.resample(out, x, op.map)
            case ops.Mul():
                spec = specs.Product(name, out, x, inputs[1])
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
                return self.function(name, x, op.function)
            case ops.Add():
                spec = specs.Add(name, out, (x, inputs[1]))
            case ops.Concat():
                spec = specs.Concat(name, out, inputs, op.axis)
            case _:
                raise FtrainError(f"layer {name!r}: {type(op).__name__} cannot be lowered")
        self.forward_specs[name] = spec
        return self.emit(spec)

    def function(self, name: str, x: Tensor, function: Expression) -> Tensor:
        """A table; and where words are wider than its index, the tangent at its nearest entry."""
        out = Tensor(name, x.shape)
        if self.words and functions.is_steep(function):
            if x.name == INPUT:  # the host may hold only its own rank's samples
                x = self.emit(specs.Slice(f"{name}:copy", Tensor(f"{name}:copy", x.shape), x, 0))
            self.lowered.steep[name] = (x, function)
        table = self.function_table(name, x, function, "values")
        lookup = self.forward_specs[name] = specs.Lookup(name, out, x, table, function)
        if not self.words or self.words.bits == self.words.index_bits:
            return self.emit(lookup)
        b, ax = (Tensor(f"{name}:{term}", x.shape) for term in ("intercept", "rise"))
        self.emit(specs.Lookup(b.name, b, x, self.table(b.name), function, tangent=True))
        slopes = self.table(ax.name)
        self.emit(specs.LookupGradient(ax.name, ax, x, x, slopes, function, tangent=True))
        return self.emit(specs.Add(name, out, (b, ax)))

    def channel_sums(self, name: str, x: Tensor, dy: Tensor) -> specs.ConvWeightGradient:
        """Each channel's sums of `dy * x` and `dy`: a scale and shift's gradient."""
        channels = x.shape[0]
        products = self.sums(f"{name}:products", (channels, 1, 1, 1), dy, factors=2)
        plain = self.sums(f"{name}:sums", (channels,), dy, factors=1)
        spec = specs.ConvWeightGradient(name, products, plain, x, dy, Window(), channels)
        self.specs.append(spec)
        return spec

    def resample(self, out: Tensor, x: Tensor, mapping: Map) -> specs.Resample:
        if mapping.weights is None or not self.words:
            return specs.Resample(out.name, out, x, mapping)
        exponent = self.words.exponent_for(peak(mapping.weights))
        rounded = mapping.with_weights(self.words.quantise(mapping.weights, exponent))
        return specs.Resample(out.name, out, x, rounded, exponent)

    def span(self, out: Tensor, x: Tensor, span: parts.Span) -> specs.TensorSpec:
        if span.axis == 0:
            self._sliced[out.name] = self._sliced.get(x.name, x.name)
            return specs.Slice(out.name, out, x, span.start)
        return self.resample(out, x, span.map(x.shape))

    def sums(self, name: str, shape: tuple[int, ...], dy: Tensor, factors: int) -> Array:
        """Sums over the samples and positions of `dy`, of products of that many words."""
        limit = self.words.limit if self.words else 1
        bound = self.capacity * dy.shape[1] * dy.shape[2] * limit**factors
        if bound >= 1 << 63:
            raise FtrainError(f"the gradient of {owner(name)} needs over 64 bits at this batch")
        return Array(name, shape, "int32" if bound < 1 << 31 else "int64")

    def _conv(
        self, layer: Layer, out: Tensor, x: Tensor, window: Window, groups: int
    ) -> specs.Conv:
        source = self.lowered.sources[layer.name] = _source(layer)
        shape = (out.shape[0], x.shape[0] // groups, *window.kernel)
        weight, bias = Array(source.weight or f"{layer.name}:ones", shape), None
        if source.bias:
            name = f"{layer.name}:bias" if source.is_shared else source.bias
            bias = Array(name, shape[:1], "int32")
        return specs.Conv(out.name, out, x, weight, bias, window, groups)


def _source(layer: Layer) -> Source:
    op = layer.op
    with_weight = ops.Conv | ops.Dense | ops.ScaleShift | ops.BatchNorm | ops.ConvTranspose
    has_bias = isinstance(op, ops.BatchNorm) or getattr(op, "bias", False)
    return Source(
        layer.parameter("weight") if isinstance(op, with_weight) else None,
        layer.parameter("bias") if has_bias else None,
        bool(layer.shares),
        op.blocks if isinstance(op, PrunedConv) else None,
        layer.second_bias or None,
    )
