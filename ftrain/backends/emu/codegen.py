"""OpenCL C for each module, specialised to its shapes. The kernels themselves are in kernels/."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

from ftrain.backends.emu.convolutions import convolution_kernels
from ftrain.backends.emu.fusion import covered, is_depthwise, pointwise_inputs
from ftrain.backends.emu.gradients import gradient_kernels
from ftrain.backends.emu.isa import Isa
from ftrain.backends.emu.layout import Form, Layouts
from ftrain.backends.emu.operands import Control, Kernel, Operands, Region
from ftrain.backends.emu.programs import render
from ftrain.backends.emu.stages import make_stages
from ftrain.backends.emu.tiling import Tiling, axes
from ftrain.ir import specs
from ftrain.ir.fusion import Module
from ftrain.ir.maps import Map
from ftrain.ir.specs import Array, Program, Spec, Tensor
from ftrain.numbers import SOFTMAX_FRACTION_BITS, ceil_div

_POINTWISE_CHANNELS = 64
_COPIED_VECTORS = 512
_SQUARES_AT_ONCE, _TRANSPOSED_CHANNELS = 8, 16

# The heads that slide a window over each channel alone.
_Forward = specs.MaxPool | specs.AvgPool | specs.Conv
_Backward = specs.MaxPoolGradient | specs.AvgPoolGradient | specs.ConvInputGradient


class Generator:
    """Takes a program's modules in order."""

    def __init__(
        self, program: Program, isa: Isa, layouts: Layouts, control: Control, cores: int
    ) -> None:
        assert program.words
        self._program = program
        self._words = program.words
        self._isa = isa
        self._layouts = layouts
        self._control = control
        self._cores = cores
        self._results = {result.name for result in program.results}
        self._prepared: set[Kernel] = set()
        self._rendered: dict[Hashable, tuple[list[str], list[Kernel]]] = {}

    def preamble(self) -> str:
        return render("vectors.cl", isa=self._isa, words=self._words)

    def kernels(self, module: Module) -> list[Kernel]:
        """First those that bring its operands into its order, unless an earlier module's have."""
        form, kernels = self._layouts.forms[module], []
        made = {handle.name for spec in module.specs for handle in spec.outputs}
        for x in (handle for spec in module.specs for handle in spec.inputs):
            if isinstance(x, Tensor) and x.name not in made:
                if (home := self._layouts.home_form(x)) is not form:
                    whole = self._layouts.whole(x)
                    key: Hashable = (home, form, self._described(whole))
                    make = partial(self._transpose, whole, home, form)
                    kernels += self._shared(key, [x.name], make)
        if isinstance(concat := module.specs[0], specs.Concat):
            kernels += self._concat(concat)
        else:
            names = [each.name for spec in module.specs for each in (spec, *spec.handles)]
            key = (form, *((self._described(s), s.name in module.hidden) for s in module.specs))
            kernels += self._shared(key, names, partial(self._computing, module, form))
        for y in (handle for handle in module.kept if handle.name in self._results):
            if isinstance(y, Tensor) and (read := self._layouts.for_host(y).form) is not form:
                kernels += self._transpose(y.flattened(), form, read)
        needed = []
        for kernel in kernels:
            if not (kernel.prepares and kernel in self._prepared):
                needed.append(kernel)
            if kernel.prepares:
                self._prepared.add(kernel)
        return needed

    def _shared(
        self, shapes: Hashable, names: list[str], make: Callable[[], list[Kernel]]
    ) -> list[Kernel]:
        """Rendering is slow, so kernels that differ only in their operands' names take one turn."""
        key = (shapes, *map(names.index, names))
        if key not in self._rendered:
            self._rendered[key] = (names, make())
        first_names, kernels = self._rendered[key]
        renaming = dict(zip(first_names, names, strict=True))
        return [kernel.renamed(renaming) for kernel in kernels]

    def _described(self, value: Any) -> Hashable:
        """All that a kernel's source takes from a spec, or from one of its fields."""
        if isinstance(value, Tensor):
            return value.shape, self._layouts.widest(value)
        if isinstance(value, Array):
            return value.shape, value.dtype
        if isinstance(value, Map):
            return value.axis, value.terms, value.weights is None
        if isinstance(value, Spec):
            names = (name for name in value.__match_args__ if name not in ("name", "function"))
            return type(value), *[self._described(getattr(value, name)) for name in names]
        return tuple(map(self._described, value)) if isinstance(value, tuple) else value

    def _operands(self, form: Form) -> Operands:
        return Operands(self._layouts, self._control, form, self._isa.lanes)

    def _computing(self, module: Module, form: Form) -> list[Kernel]:
        head, operands = module.specs[0], self._operands(form)
        match head:
            case specs.Conv() | specs.ConvInputGradient() if not is_depthwise(head):
                stages = make_stages(module, operands, self._program)
                return convolution_kernels(stages, operands, self._isa, self._program)
            case specs.ConvWeightGradient():
                return gradient_kernels(head, operands, self._isa, self._program, self._cores)
            case specs.SoftmaxGradient():
                (stage,) = make_stages(module, operands, self._program)
                sizes: dict[str, Any] = {
                    "classes": head.x.size,
                    "fraction_bits": SOFTMAX_FRACTION_BITS,
                }
                return [operands.kernel("softmax.cl", self._isa.lanes, head=stage, **sizes)]
        return [self._pointwise(module, operands)]

    def _pointwise(self, module: Module, operands: Operands) -> Kernel:
        stages = make_stages(module, operands, self._program)
        spec, at_once = module.specs[0], _POINTWISE_CHANNELS
        assert isinstance(spec, specs.TensorSpec)
        values: dict[str, Any] = {"head": None, "tail": stages, "weight": None}
        places = covered(spec)
        if pointwise_inputs(spec) is None:
            assert isinstance(spec, _Forward | _Backward)
            source, places = spec.dy if isinstance(spec, _Backward) else spec.x, spec.out
            values.update(head=stages[0], tail=stages[1:], source=operands.tensor(source))
            values.update(axes(spec.window, source.shape, isinstance(spec, _Backward)))
            if isinstance(spec, specs.Conv | specs.ConvInputGradient):
                values.update(weight=operands.array(spec.weight), taps=spec.window.taps)
                at_once = 1 if operands.by_channel else at_once
        vectors, rows, columns = operands.layout(places).vector_shape
        tiling = Tiling.evenly(vectors, at_once)
        values.update(tiling=tiling, out_rows=rows, out_columns=columns)
        return operands.kernel("pointwise.cl", tiling.tiles * rows, stages=stages, **values)

    def _concat(self, spec: specs.Concat) -> Iterator[Kernel]:
        """A kernel for each part, with pointers to its own place and factor."""
        stride, start = 2 * self._layouts.of(spec.out, Form.SAMPLES).strides[1 + spec.axis], 0
        for number, part in enumerate(spec.parts):
            key = (specs.Concat, self._described(part), self._described(spec.out))
            names = [part.name, spec.out.name, spec.name]
            (kernel,) = self._shared(key, names, partial(self._part, spec, part))
            (target, _), (factor, _), *others = kernel.pointers
            pointers = ((target, start * stride), (factor, 4 * (2 + number)), *others)
            yield kernel._replace(pointers=pointers)
            start += part.shape[spec.axis]

    def _part(self, spec: specs.Concat, part: Tensor) -> list[Kernel]:
        operands = self._operands(Form.SAMPLES)
        channels, rows, columns = part.shape
        tiling = Tiling.evenly(channels, max(_POINTWISE_CHANNELS, _COPIED_VECTORS // columns))
        kernel = operands.kernel(
            "concat.cl",
            tiling.tiles * rows,
            target=operands.tensor(spec.out),
            factor=operands.pointer(Region(spec.name, "arguments"), "int", 8),
            arguments=operands.arguments(spec),
            source=operands.tensor(part),
            tiling=tiling,
            rows=rows,
            columns=columns,
        )
        return [kernel]

    def _transpose(self, tensor: Tensor, before: Form, after: Form) -> list[Kernel]:
        source, target = self._layouts.of(tensor, before), self._layouts.of(tensor, after)
        lanes, (channels, rows, columns) = self._isa.lanes, source.shape
        counts = {"position": rows * columns, "channel": channels, "sample": self._program.capacity}
        loaded, stored = source.form.value, target.form.value
        if source.form is Form.PLAIN and target.form is Form.SAMPLES and rows * columns == 1:
            loaded = "channel"
        (other,) = counts.keys() - {loaded, stored}
        # Long runs on the side that has each sample apart, and whole cache lines on the other.
        along = stored if loaded == "sample" else loaded
        squares = min(ceil_div(counts[along], lanes), _SQUARES_AT_ONCE)
        sizes = {loaded: lanes, stored: lanes, other: _SQUARES_AT_ONCE // squares}
        sizes[along] = squares * lanes
        if other == "channel":
            sizes[other] = _TRANSPOSED_CHANNELS
        tilings = {axis: Tiling(count, sizes[axis]) for axis, count in counts.items()}
        operands = self._operands(target.form)
        kernel = operands.kernel(
            "transpose.cl",
            tilings[loaded].tiles * tilings[stored].tiles * tilings[other].tiles,
            per_block=False,
            source=operands.tensor(source),
            target=operands.tensor(target),
            tilings=tilings,
            loaded=loaded,
            stored=stored,
            other=other,
            channels=channels,
            positions=rows * columns,
            lanes=lanes,
        )
        return [kernel._replace(prepares=True)]
