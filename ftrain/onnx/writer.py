"""A graph that was built here, as ONNX: a node for each layer, under the layer's name."""

import dataclasses
import itertools
import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from ftrain.datasets.layout import DeclaredInput, Layout
from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.ir.functions import Expression, X
from ftrain.ir.graph import INPUT, Graph, Layer
from ftrain.ir.window import Shape, Window
from ftrain.models.model import Model
from ftrain.onnx import gates

OPSET, IR_VERSION = 17, 8
_GRAPH_KEY = "ftrain.graph"


def write(model: Model) -> onnx.ModelProto:
    """The batch size is free. A sample of one row and column is a vector."""
    graph, writer = model.graph, _Writer(model)
    sample = graph.input_shape[:1] if INPUT in writer.flat else graph.input_shape
    layout = model.declared_input.layout if model.declared_input else Layout(sample)
    first = INPUT if layout == Layout(sample) else writer.channels_first(layout)
    for layer in graph.layers:
        inputs = tuple(first if name == INPUT else name for name in layer.inputs)
        writer.layer(dataclasses.replace(layer, inputs=inputs), graph.shapes[layer.inputs[0]])
    output = "output"
    while output in graph.shapes:
        output += "_"
    last = graph.output if graph.layers else first
    if model.output_channels_last:
        last = writer.node("Transpose", [writer.image(last)], perm=(0, 2, 3, 1))
    writer.reshape(last, model.output_shape, output)
    proto = helper.make_graph(
        writer.nodes,
        model.name or "model",
        [helper.make_tensor_value_info(INPUT, TensorProto.FLOAT, ["batch", *layout.shape])],
        [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["batch", *model.output_shape])],
        writer.tensors,
    )
    opsets = [helper.make_opsetid("", OPSET)]
    written = helper.make_model(
        proto, opset_imports=opsets, ir_version=IR_VERSION, producer_name="ftrain"
    )
    helper.set_model_props(written, {_GRAPH_KEY: graph.to_json()})
    return written


def read_back(proto: onnx.ModelProto, name: str) -> Model | None:
    """The very model that `write` made this file of, unless its nodes were edited since."""
    stored = {entry.key: entry.value for entry in proto.metadata_props}
    if _GRAPH_KEY not in stored:
        return None
    tensors = {tensor.name: tensor for tensor in proto.graph.initializer}
    try:
        graph = Graph.from_json(stored[_GRAPH_KEY])
        weights = {
            key: numpy_helper.to_array(tensors[key]).astype(np.float32).reshape(shape)
            for key, shape in graph.parameters.items()
        }
        sample, output = map(_sample_shape, (proto.graph.input[0], proto.graph.output[0]))
        if math.prod(sample) != math.prod(graph.input_shape):
            return None
        for input_last, output_last in itertools.product((False, True), repeat=2):
            model = Model(
                name,
                graph,
                weights,
                declared_input=DeclaredInput(Layout(sample, input_last), in_file=True),
                declared_output=output,
                output_channels_last=output_last,
            )
            again = write(model)
            again.graph.name = proto.graph.name
            if (again.graph, again.opset_import) == (proto.graph, proto.opset_import):
                return model if all(np.isfinite(w).all() for w in weights.values()) else None
    except (FtrainError, LookupError, TypeError, ValueError):
        pass
    return None


def _sample_shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    return tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim[1:])


class _Writer:
    """No layer's name holds a colon, so those that are derived with one are free."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[TensorProto] = []
        self._shapes: dict[str, tuple[int, ...]] = {}  # of the parameters' tensors
        self.flat = {INPUT} if model.graph.input_shape[1:] == (1, 1) else set()  # of two axes

    def node(self, op_type: str, inputs: list[str], name: str = "", **attributes: Any) -> str:
        name = name or f"{op_type}:{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def _constant(self, values: Any, name: str = "", dtype: type = np.float32) -> str:
        name = name or f"constant:{len(self.tensors)}"
        self.tensors.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def _integers(self, *values: int) -> str:
        return self._constant(values, dtype=np.int64)

    def _parameter(self, name: str, shape: tuple[int, ...] | None = None) -> str:
        """One tensor, however many layers share it."""
        values = self._model.weights[name]
        values = values.reshape(shape or values.shape)
        if name not in self._shapes:
            self._shapes[self._constant(values, name)] = values.shape
        if self._shapes[name] == values.shape:
            return name
        return self.node("Reshape", [name, self._integers(*values.shape)])

    def _parameters(self, layer: Layer, shape: tuple[int, ...] | None = None) -> list[str]:
        roles = ("weight", "bias") if getattr(layer.op, "bias", True) else ("weight",)
        names = filter(self._model.graph.parameters.__contains__, map(layer.parameter, roles))
        return [self._parameter(name, shape) for name in names]

    def reshape(self, x: str, sample: tuple[int, ...], name: str = "") -> str:
        if len(sample) == 1:
            return self.node("Flatten", [x], name)
        return self.node("Reshape", [x, self._integers(-1, *sample)], name)

    def channels_first(self, layout: Layout) -> str:
        """The input by channel, row and column."""
        channels, *size = self._model.graph.input_shape
        if not layout.channels_last:
            return self.reshape(INPUT, (channels, *size))
        return self.node("Transpose", [self.reshape(INPUT, (*size, channels))], perm=(0, 3, 1, 2))

    def _vector(self, name: str) -> str:
        return name if name in self.flat else self.node("Flatten", [name])

    def image(self, name: str) -> str:
        if name not in self.flat:
            return name
        return self.node("Unsqueeze", [name, self._integers(2, 3)])

    def layer(self, layer: Layer, shape: Shape) -> None:
        """`shape` is that of its first input."""
        name, op, x = layer.name, layer.op, layer.inputs[0]
        flat = self.flat.issuperset(layer.inputs) and not _needs_image(op)
        if flat or isinstance(op, ops.Dense | ops.Flatten):
            self.flat.add(name)
        match op:
            case ops.Conv():
                inputs = [self.image(x), *self._parameters(layer)]
                dilated: dict = {} if op.dilation == (1, 1) else {"dilations": op.dilation}
                self.node("Conv", inputs, name, group=op.groups, **_geometry(op.window), **dilated)
            case ops.ConvTranspose():
                inputs = [self.image(x), *self._parameters(layer)]
                settings = {"output_padding": op.output_padding, **_geometry(op.window)}
                self.node("ConvTranspose", inputs, name, group=op.groups, **settings)
            case ops.Recurrent():
                self._recurrent(layer, op)
            case ops.PRelu():
                self.node(
                    "PRelu", [x, *self._parameters(layer, (-1,) if flat else (-1, 1, 1))], name
                )
            case ops.Reshape():
                self.reshape(x, op.shape, name)
            case ops.Transpose():
                self.node("Transpose", [self.image(x)], name, perm=[0, *(n + 1 for n in op.axes)])
            case ops.Select():
                self._select(name, op, self.image(x), shape)
            case ops.Interpolate():
                self._interpolate(name, op, self.image(x))
            case ops.ChannelMean():
                self.node("ReduceMean", [x], name, axes=[1])
            case ops.Dense():
                self.node("Gemm", [self._vector(x), *self._parameters(layer)], name, transB=1)
            case ops.ScaleShift():
                scale, *shift = self._parameters(layer, (-1,) if flat else (-1, 1, 1))
                scaled = self.node("Mul", [x, scale], "" if shift else name)
                if shift:
                    self.node("Add", [scaled, *shift], name)
            case ops.BatchNorm():
                self._batch_norm(layer, op)
            case ops.Dropout():
                self.node("Dropout", [x, self._constant(op.p)], name)
            case ops.MaxPool():
                self.node("MaxPool", [self.image(x)], name, **_geometry(op.window))
            case ops.AvgPool():
                self._average_pool(name, op, self.image(x))
            case ops.Activation():
                self._expression(op.function, x, name)
            case ops.Relu() | ops.Flatten():
                self.node(type(op).__name__, [x], name)
            case ops.Elementwise() | ops.Concat():
                inputs = list(layer.inputs if flat else map(self.image, layer.inputs))
                axis = {"axis": 1 + op.axis} if isinstance(op, ops.Concat) else {}
                self.node(type(op).__name__, inputs, name, **axis)
            case _:
                raise NotImplementedError(type(op).__name__)

    def _recurrent(self, layer: Layer, op: ops.Recurrent) -> None:
        rows = self._integers(*gates.onnx_rows(op.cell, op.features))
        first, second, *biases = (
            self.node("Gather", [self._parameter(layer.parameter(role)), rows])
            for role in op.parameter_shapes((1, 1, 1))
        )
        weights = [first, second, *([self.node("Concat", biases, axis=0)] if biases else ())]
        inputs = [self.node("Unsqueeze", [name, self._integers(0)]) for name in weights]
        series = self.node("Squeeze", [self.image(layer.inputs[0]), self._integers(2)])
        inputs.insert(0, self.node("Transpose", [series], perm=(2, 0, 1)))
        states = self.node(gates.OPERATORS[op.cell][0], inputs, **gates.attributes(op))
        self.node("Transpose", [states], layer.name, perm=(2, 3, 1, 0))

    def _select(self, name: str, op: ops.Select, x: str, shape: Shape) -> None:
        """An index of -1 takes the last value of its axis, which a Pad makes a zero."""
        zeros = [int(-1 in chosen) for chosen in op.indices(shape)]
        if any(zeros):
            x = self.node("Pad", [x, self._integers(0, 0, 0, 0, 0, *zeros)])
        for axis, chosen in enumerate((op.channels, op.rows, op.columns), 1):
            if chosen is not None:
                x = self.node("Gather", [x, self._integers(*chosen)], axis=axis)
        self.node("Identity", [x], name)

    def _interpolate(self, name: str, op: ops.Interpolate, x: str) -> None:
        if op.scales and not op.align_corners:
            inputs = [x, "", self._constant([1, 1, *op.scales])]
        else:
            kept = self.node("Shape", [x], end=2)
            inputs = [x, "", "", self.node("Concat", [kept, self._integers(*op.size)], axis=0)]
        mode = "align_corners" if op.align_corners else "half_pixel"
        self.node("Resize", inputs, name, mode="linear", coordinate_transformation_mode=mode)

    def _batch_norm(self, layer: Layer, op: ops.BatchNorm) -> None:
        names = [f"{layer.name}.{role}" for role in ops.STATISTICS]
        statistics = [self._constant(self._model.weights[name], name) for name in names]
        ones = np.ones(self._model.graph.shapes[layer.name][0])
        affine = self._parameters(layer) or [self._constant(ones), self._constant(0 * ones)]
        inputs, momentum = [*layer.inputs, *affine, *statistics], 1.0 - (op.momentum or 0)
        self.node(
            "BatchNormalization", inputs, layer.name, epsilon=float(op.eps), momentum=momentum
        )

    def _average_pool(self, name: str, op: ops.AvgPool, x: str) -> None:
        geometry = _geometry(op.window)
        counts_all = any(op.counted) and op.counted == op.window.padding
        if any(op.counted) and not counts_all:
            top, left, bottom, right = op.counted
            pads = self._integers(0, 0, top, left, 0, 0, bottom, right)
            x = self.node("Pad", [x, pads])
            geometry["pads"] = np.subtract(op.window.padding, op.counted).tolist()
        self.node("AveragePool", [x], name, count_include_pad=int(counts_all), **geometry)

    def _expression(self, function: Expression, x: str, name: str = "") -> str:
        if not isinstance(function, tuple):
            value = x if function == X else self._constant(function)
            return self.node("Identity", [value], name) if name else value
        primitive, *operands = function
        inputs = [self._expression(operand, x) for operand in operands]
        if primitive == "Where":
            inputs[0] = self.node("Cast", inputs[:1], to=TensorProto.BOOL)
        if primitive.startswith(("Greater", "Less")):
            return self.node("Cast", [self.node(primitive, inputs)], name, to=TensorProto.FLOAT)
        return self.node(primitive, inputs, name)


def _needs_image(op: ops.Op) -> bool:
    """Whether its nodes take and give rows and columns, even if there is only one of each."""
    spatial = ops.Conv | ops.ConvTranspose | ops.Pool | ops.Recurrent | ops.Interpolate
    moves = ops.Reshape | ops.Transpose | ops.Select
    return isinstance(op, spatial | moves) or op == ops.Concat(axis=2)


def _geometry(window: Window) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.stride, "pads": window.padding}
