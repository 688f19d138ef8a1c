"""From an ONNX file to one checked, self-contained, float32 model."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import TensorProto, external_data_helper, numpy_helper

from ftrain.errors import FtrainError
from ftrain.ir.graph import MAX_PARAMETERS

# One protobuf message holds 2 GiB; the rest of that is left for the graph.
MAX_BYTES = 1900 << 20
MAX_NODES = 50_000
FIRST_OPSET = 7
STANDARD_DOMAINS = ("", "ai.onnx")
_OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)


def read(path: Path) -> onnx.ModelProto:
    if path.stat().st_size > MAX_BYTES:
        raise FtrainError(f"it is larger than the limit of {MAX_BYTES >> 20:,} MiB")
    model = parse(path.read_bytes())
    for tensor in _tensors(model.graph):
        if external_data_helper.uses_external_data(tensor):
            _load_external(tensor, path.parent)
    return model


def parse(content: bytes) -> onnx.ModelProto:
    """The model, with its functions inlined and its sizes within the limits."""
    try:
        model = onnx.load_from_string(content)
    except DecodeError:
        raise FtrainError("it is damaged or cut short, or is no ONNX file") from None
    if not model.graph.node:
        raise FtrainError("it holds no ONNX graph")
    if opset(model) < FIRST_OPSET:
        raise FtrainError(f"its opset is {opset(model)}; export it with {FIRST_OPSET} or later")
    if model.graph.sparse_initializer:
        raise FtrainError("its weights are sparse; export them dense")
    try:
        if _node_count(model) > MAX_NODES:
            raise FtrainError(f"it has more than the limit of {MAX_NODES:,} nodes")
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
    except (RuntimeError, onnx.checker.ValidationError) as error:  # RecursionError too
        raise FtrainError(f"its functions cannot be inlined: {first_line(error)}") from None
    values = sum(math.prod(map(abs, tensor.dims)) for tensor in _tensors(model.graph))
    if 4 * values > MAX_BYTES:
        limit = min(MAX_BYTES // 4, MAX_PARAMETERS)
        raise FtrainError(f"it declares {values:,} weights; the limit is {limit:,}")
    return model


def opset(model: onnx.ModelProto) -> int:
    return max((o.version for o in model.opset_import if o.domain in STANDARD_DOMAINS), default=0)


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:300]


def _node_count(model: onnx.ModelProto) -> int:
    bodies = {(f.domain, f.name, f.overload): f.node for f in model.functions}

    @cache
    def expanded(key: tuple[str, str, str]) -> int:
        return sum(expanded((n.domain, n.op_type, n.overload)) for n in bodies.get(key, ())) or 1

    return sum(expanded((n.domain, n.op_type, n.overload)) for n in model.graph.node)


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _tensors(top: onnx.GraphProto) -> Iterator[TensorProto]:
    for graph in _graphs(top):
        yield from graph.initializer
        yield from (a.t for node in graph.node for a in node.attribute if a.HasField("t"))


def _load_external(tensor: TensorProto, folder: Path) -> None:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = fields.get("location", "")
    try:
        target = (folder / location).resolve()
        if not target.is_relative_to(folder.resolve()):
            raise FtrainError(f"its external data {location!r} lies outside the model's folder")
        if not target.is_file():
            raise FtrainError(f"its external data {location!r} is missing; put it beside the model")
        # Read what the tensor's shape needs, whatever length it claims.
        word = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        length = word * math.prod(tensor.dims)
        with open(target, "rb") as file:
            file.seek(int(fields.get("offset", 0)))
            tensor.raw_data = file.read(max(length, 0))
    except (OSError, ValueError, KeyError, OverflowError) as error:
        raise FtrainError(f"its external data {location!r} cannot be read: {error}") from None
    if len(tensor.raw_data) < min(length, int(fields.get("length", length))):
        raise FtrainError(f"its external data {location!r} is cut short")
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]


def make_float32(model: onnx.ModelProto) -> bool:
    """Change every other floating-point type, in place. Says whether there was one."""
    changed = False
    for tensor in _tensors(model.graph):
        if tensor.data_type in _OTHER_FLOATS:
            values = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
            changed = True
    for graph in _graphs(model.graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            if value.type.tensor_type.elem_type in _OTHER_FLOATS:
                value.type.tensor_type.elem_type = TensorProto.FLOAT
        for cast in (node for node in graph.node if node.op_type == "Cast"):
            for attribute in cast.attribute:
                if attribute.name == "to" and attribute.i in _OTHER_FLOATS:
                    attribute.i = TensorProto.FLOAT
    return changed
