"""What an exported file says of its model beside the graph, as JSON under `ftrain.` keys."""

import base64
import dataclasses
import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ftrain.datasets.preprocess import Preprocess
from ftrain.models.model import Model, TargetScale
from ftrain.models.seen import Seen
from ftrain.utilities import strict_json

_KEYS = (
    *("loss", "preprocess", "targets", "multi_label", "ignored_class", "reconstructs"),
    *("warning", "ranges", "seen"),
)
# The tensors of the two nodes that give a quantity its own unit.
_SCALED, _CENTRED = "ftrain:scaled", "ftrain:centred"
_STD, _MEAN = "ftrain:target_std", "ftrain:target_mean"


@dataclass(frozen=True)
class _Ranges:
    """They hold only for the layers, weights and preprocessing that have this digest."""

    sha256: str
    tops: dict[str, int]
    offsets: dict[str, list[int]]


@dataclass(frozen=True)
class _Fingerprints:
    """Each in base 64, of little-endian numbers."""

    trained: str
    validated: str
    distinctive: bool


def write(proto: onnx.ModelProto, model: Model) -> dict[str, Any]:
    """Returns the facts that the file's user needs."""
    facts: dict[str, Any] = {"loss": model.graph.loss, "classes": model.classes}
    if model.preprocess:
        facts["preprocess"] = dataclasses.asdict(model.preprocess)
    if model.target_names:
        facts["targets"] = model.target_names
    if model.multi_label:
        facts["multi_label"] = True
    if model.ignored_class is not None:
        facts["ignored_class"] = model.ignored_class
    if model.reconstructs:
        facts["reconstructs"] = True
    if model.warning:
        facts["warning"] = model.warning
    own = {**facts, "bits": model.bits}
    if model.loss_is_open:
        del own["loss"]
    if model.ranges:
        own["ranges"] = vars(_Ranges(_digest(model), model.ranges, model.offsets))
    if seen := model.seen:
        own["seen"] = vars(
            _Fingerprints(_text(seen.trained), _text(seen.validated), seen.distinctive)
        )
    stale = {f"ftrain.{key}" for key in _KEYS}  # of the export that the model was read from
    metadata = {e.key: e.value for e in proto.metadata_props if e.key not in stale}
    metadata.update({f"ftrain.{key}": json.dumps(value) for key, value in own.items()})
    helper.set_model_props(proto, metadata)
    if model.target_scale:
        _append_target_scale(proto.graph, model.target_scale, model)
    return facts


def read(
    proto: onnx.ModelProto, model: Model, loss: str | None, scale: TargetScale | None = None
) -> Model:
    """The imported model with all that the file says of it. `loss` replaces the file's."""
    model.preprocess = _entry(proto, "preprocess", Preprocess) or model.preprocess
    model.classes = _entry(proto, "classes", tuple[str, ...]) or ()
    model.target_names = _entry(proto, "targets", tuple[str, ...]) or ()
    model.multi_label = bool(_entry(proto, "multi_label", bool))
    model.ignored_class = _entry(proto, "ignored_class", int)
    model.reconstructs = bool(_entry(proto, "reconstructs", bool))
    model.warning = _entry(proto, "warning", str) or ""
    model.warn(model.name)
    model.bits = _entry(proto, "bits", int | str)
    model.target_scale = scale and _by_channel(scale, model)
    if seen := _entry(proto, "seen", _Fingerprints):
        model.seen = Seen(_prints(seen.trained), _prints(seen.validated), seen.distinctive)
    if loss := loss or _entry(proto, "loss", str):
        model.graph, model.loss_is_open = model.graph.with_layers(model.graph.layers, loss), False
    model.check()
    return model


def restore_ranges(proto: onnx.ModelProto, model: Model) -> None:
    """Give the model the file's ranges, unless the file was edited since."""
    ranges = _entry(proto, "ranges", _Ranges)
    if ranges and ranges.sha256 == _digest(model):
        model.ranges, model.offsets = ranges.tops, ranges.offsets
    model.check()


def take_target_scale(proto: onnx.ModelProto) -> TargetScale | None:
    """Remove the nodes that `write` appended: the host applies them, to every bit."""
    graph = proto.graph
    ending = [(node.op_type, *node.input) for node in graph.node[-2:]]
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    if ending != [("Mul", _SCALED, _STD), ("Add", _CENTRED, _MEAN)] or {_STD, _MEAN} - set(tensors):
        return None
    mean, std = (tuple(numpy_helper.to_array(tensors[n]).ravel().tolist()) for n in (_MEAN, _STD))
    _rename(graph, _SCALED, graph.node[-1].output[0])
    del graph.node[-2:]
    for values in (graph.initializer, graph.input, graph.value_info):
        for value in [v for v in values if v.name in (_SCALED, _CENTRED, _STD, _MEAN)]:
            values.remove(value)
    return strict_json.parse(TargetScale, {"mean": mean, "std": std})


def _by_channel(scale: TargetScale, model: Model) -> TargetScale:
    """From the order of the file's outputs to that of the graph's."""
    if not model.output_channels_last:
        return scale
    order = np.argsort(model.as_declared(np.arange(model.graph.output_count)[None]).ravel())
    return TargetScale(*(tuple(np.array(part)[order].tolist()) for part in (scale.mean, scale.std)))


def _append_target_scale(graph: onnx.GraphProto, scale: TargetScale, model: Model) -> None:
    output, outputs = graph.output[0], model.graph.output_count
    dims = [dim.dim_value for dim in output.type.tensor_type.shape.dim[1:]]
    shape = dims if np.prod(dims) == outputs else list(model.output_shape)
    lists_weights = len(graph.input) > 1  # as the first versions of ONNX demand
    _rename(graph, output.name, _SCALED)
    for name, values in ((_STD, scale.std), (_MEAN, scale.mean)):
        declared = model.as_declared(np.array([values], np.float32))
        tensor = numpy_helper.from_array(declared.reshape(shape), name)
        graph.initializer.append(tensor)
        if lists_weights:
            graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, shape))
    graph.node.append(helper.make_node("Mul", [_SCALED, _STD], [_CENTRED]))
    graph.node.append(helper.make_node("Add", [_CENTRED, _MEAN], [output.name]))


def _rename(graph: onnx.GraphProto, old: str, new: str) -> None:
    for node in graph.node:
        node.output[:] = [new if name == old else name for name in node.output]


def _entry(proto: onnx.ModelProto, key: str, kind: Any) -> Any:
    text = next((e.value for e in proto.metadata_props if e.key == f"ftrain.{key}"), "null")
    return strict_json.parse(kind | None, json.loads(text))


def _digest(model: Model) -> str:
    graph = json.loads(model.graph.to_json())
    preprocess = model.preprocess or Preprocess()
    parts = [graph["input_shape"], graph["layers"], preprocess.mean, preprocess.std]
    return hashlib.sha256((json.dumps(parts) + model.weights_sha256).encode()).hexdigest()


def _text(prints: np.ndarray) -> str:
    return base64.b64encode(prints.astype("<u8").tobytes()).decode()


def _prints(text: str) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text, validate=True), "<u8").astype(np.uint64)
