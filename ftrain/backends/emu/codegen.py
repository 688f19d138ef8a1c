"""OpenCL C for each module, specialised to its shapes. The kernels themselves are in kernels/."""

from types import SimpleNamespace
from typing import Any

from ftrain.backends.emu.convolutions import convolution_kernels
from ftrain.backends.emu.fusion import is_depthwise, pointwise_inputs
from ftrain.backends.emu.gradients import gradient_kernel
from ftrain.backends.emu.isa import Isa
from ftrain.backends.emu.layout import Form, Layout, Layouts
from ftrain.backends.emu.operands import Control, Kernel, Operands
from ftrain.backends.emu.programs import render
from ftrain.backends.emu.stages import make_stages
from ftrain.backends.emu.tiling import Tiling, axes
from ftrain.ir import specs
from ftrain.ir.fusion import Module
from ftrain.ir.specs import Program, Tensor
from ftrain.numbers import SOFTMAX_FRACTION_BITS, ceil_div

_POINTWISE_CHANNELS = 64
_SQUARES_AT_ONCE = 8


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
        self._transposed: set[str] = set()

    def preamble(self) -> str:
        return render("vectors.cl", isa=self._isa, words=self._words)

    def kernels(self, module: Module) -> list[Kernel]:
        """First those that bring its inputs into its form."""
        form, kernels = self._layouts.forms[module], []
        made = {handle.name for spec in module.specs for handle in spec.outputs}
        for handle in (handle for spec in module.specs for handle in spec.inputs):
            if isinstance(handle, Tensor) and handle.name not in made:
                home = self._layouts.home(handle)
                wanted = self._layouts.of(self._layouts.whole(handle), form)
                if home.form is not form and wanted.name not in self._transposed:
                    self._transposed.add(wanted.name)
                    kernels.append(self._transpose(home, wanted))
        return kernels + self._computing(module, form)

    def _operands(self, form: Form) -> Operands:
        return Operands(self._layouts, self._control, form, self._isa.lanes)

    def _computing(self, module: Module, form: Form) -> list[Kernel]:
        head, operands = module.specs[0], self._operands(form)
        match head:
            case specs.Conv() | specs.ConvInputGradient() if not is_depthwise(head):
                stages = make_stages(module, operands, self._program)
                return convolution_kernels(stages, operands, self._isa, self._program)
            case specs.ConvWeightGradient():
                return [gradient_kernel(head, operands, self._isa, self._program, self._cores)]
            case specs.SoftmaxGradient():
                (stage,) = make_stages(module, operands, self._program)
                sizes: dict[str, Any] = {
                    "classes": head.x.size,
                    "fraction_bits": SOFTMAX_FRACTION_BITS,
                }
                return [operands.kernel("softmax.cl", self._isa.lanes, head=stage, **sizes)]
            case specs.Concat():
                return [
                    self._pointwise(module, operands.fresh(), n) for n in range(len(head.parts))
                ]
        return [self._pointwise(module, operands)]

    def _pointwise(self, module: Module, operands: Operands, part: int = 0) -> Kernel:
        stages = make_stages(module, operands, self._program)
        spec = module.specs[0]
        assert isinstance(spec, specs.TensorSpec)
        values: dict[str, Any] = {
            "head": stages[0],
            "tail": stages[1:],
            "weight": None,
            "bias": None,
        }
        covered, at_once = spec.out, _POINTWISE_CHANNELS
        if loaded := pointwise_inputs(spec):
            source = covered = loaded[0]
            values.update(head=SimpleNamespace(kind="Load", out=None), tail=stages)
        elif isinstance(spec, specs.Concat):
            source = covered = spec.parts[part]
            first_channel = sum(before.shape[0] for before in spec.parts[:part])
            values.update(part=part, first_channel=first_channel)
        elif isinstance(
            spec, specs.MaxPoolGradient | specs.AvgPoolGradient | specs.ConvInputGradient
        ):
            source = spec.dy
            values.update(axes(spec.window, source.shape, transposed=True))
        elif isinstance(spec, specs.BatchNormGradient):
            source = spec.dy
        elif isinstance(spec, specs.MaxPool | specs.AvgPool | specs.Conv):
            source = spec.x
            values.update(axes(spec.window, source.shape))
        else:
            assert isinstance(spec, specs.Slice)
            source = spec.x
        if isinstance(spec, specs.Conv | specs.ConvInputGradient | specs.BatchNormGradient):
            taps = spec.weight.size // spec.out.shape[0]
            bias = getattr(stages[0], "bias", None)
            values.update(weight=operands.array(spec.weight), bias=bias, taps=taps)
            at_once = 1 if operands.by_channel else at_once
        vectors, rows, columns = operands.layout(covered).vector_shape
        tiling = Tiling.evenly(vectors, at_once)
        return operands.kernel(
            "pointwise.cl",
            tiling.tiles * rows,
            stages=stages,
            source=operands.tensor(source),
            tiling=tiling,
            out_rows=rows,
            out_columns=columns,
            **values,
        )

    def _transpose(self, source: Layout, target: Layout) -> Kernel:
        lanes, (channels, rows, columns) = self._isa.lanes, source.shape
        counts = {"position": rows * columns, "channel": channels, "sample": self._program.capacity}
        loaded, stored = source.form.value, target.form.value
        if source.form is Form.PLAIN and target.form is Form.SAMPLES and rows * columns == 1:
            loaded = "channel"
        (other,) = counts.keys() - {loaded, stored}
        squares = min(ceil_div(counts[loaded], lanes), _SQUARES_AT_ONCE)
        sizes = {loaded: squares * lanes, stored: lanes, other: _SQUARES_AT_ONCE // squares}
        tilings = {axis: Tiling(count, sizes[axis]) for axis, count in counts.items()}
        operands = self._operands(target.form)
        return operands.kernel(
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
