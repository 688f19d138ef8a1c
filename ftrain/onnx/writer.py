"""A graph that was built here, as ONNX: a node for each layer, under the layer's name."""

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
from ftrain.ir.window import Window
from ftrain.models.model import Model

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
        writer.layer(Layer(layer.name, layer.op, inputs))
    output = "output"
    while output in graph.shapes:
        output += "_"
    writer.reshape(graph.output if graph.layers else first, model.output_shape, output)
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
        layout = Layout(sample, any(node.op_type == "Transpose" for node in proto.graph.node))
        declared = DeclaredInput(layout, in_file=True)
        model = Model(name, graph, weights, declared_input=declared, declared_output=output)
        again = write(model)
    except (FtrainError, LookupError, TypeError, ValueError):
        return None
    if math.prod(sample) != math.prod(graph.input_shape):
        return None
    again.graph.name = proto.graph.name
    is_intact = (again.graph, again.opset_import) == (proto.graph, proto.opset_import)
    return model if is_intact and all(np.isfinite(w).all() for w in weights.values()) else None


def _sample_shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    return tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim[1:])


class _Writer:
    """No layer's name holds a colon, so those that are derived with one are free."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[TensorProto] = []
        self.flat = {INPUT} if model.graph.input_shape[1:] == (1, 1) else set()  # of two axes

    def node(self, op_type: str, inputs: list[str], name: str = "", **attributes: Any) -> str:
        name = name or f"{op_type}:{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def _constant(self, values: Any, name: str = "", dtype: type = np.float32) -> str:
        name = name or f"constant:{len(self.tensors)}"
        self.tensors.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def _parameters(self, layer: Layer, shape: tuple[int, ...] | None = None) -> list[str]:
        weights = self._model.weights
        return [
            self._constant(weights[name].reshape(shape or weights[name].shape), name)
            for name in (f"{layer.name}.weight", f"{layer.name}.bias")
            if name in self._model.graph.parameters
        ]

    def reshape(self, x: str, sample: tuple[int, ...], name: str = "") -> str:
        if len(sample) == 1:
            return self.node("Flatten", [x], name)
        return self.node("Reshape", [x, self._constant([-1, *sample], dtype=np.int64)], name)

    def channels_first(self, layout: Layout) -> str:
        """The input by channel, row and column."""
        channels, *size = self._model.graph.input_shape
        if not layout.channels_last:
            return self.reshape(INPUT, (channels, *size))
        return self.node("Transpose", [self.reshape(INPUT, (*size, channels))], perm=(0, 3, 1, 2))

    def _vector(self, name: str) -> str:
        return name if name in self.flat else self.node("Flatten", [name])

    def _image(self, name: str) -> str:
        if name not in self.flat:
            return name
        return self.node("Unsqueeze", [name, self._constant([2, 3], dtype=np.int64)])

    def layer(self, layer: Layer) -> None:
        name, op, x = layer.name, layer.op, layer.inputs[0]
        flat = self.flat.issuperset(layer.inputs) and not isinstance(op, ops.Conv | ops.Pool)
        if flat or isinstance(op, ops.Dense | ops.Flatten):
            self.flat.add(name)
        match op:
            case ops.Conv():
                inputs = [self._image(x), *self._parameters(layer)]
                self.node("Conv", inputs, name, group=op.groups, **_geometry(op.window))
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
                self.node("MaxPool", [self._image(x)], name, **_geometry(op.window))
            case ops.AvgPool():
                self._average_pool(name, op, self._image(x))
            case ops.Activation():
                self._expression(op.function, x, name)
            case ops.Relu() | ops.Flatten():
                self.node(type(op).__name__, [x], name)
            case ops.Add() | ops.Concat():
                inputs = list(layer.inputs if flat else map(self._image, layer.inputs))
                axis = {"axis": 1} if isinstance(op, ops.Concat) else {}
                self.node(type(op).__name__, inputs, name, **axis)
            case _:
                raise NotImplementedError(type(op).__name__)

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
            pads = self._constant([0, 0, top, left, 0, 0, bottom, right], dtype=np.int64)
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


def _geometry(window: Window) -> dict[str, Any]:
    return {"kernel_shape": window.kernel, "strides": window.stride, "pads": window.padding}
