"""What an exported file says of its model beside the graph, as JSON under `ftrain.` keys."""

import dataclasses
import json
from typing import Any

import onnx

from ftrain import records
from ftrain.datasets.preprocess import Preprocess
from ftrain.model import Model


def write(proto: onnx.ModelProto, model: Model) -> dict[str, Any]:
    """Returns the facts that the file's user needs."""
    facts: dict[str, Any] = {"loss": model.graph.loss, "classes": model.classes}
    if model.preprocess:
        facts["preprocess"] = dataclasses.asdict(model.preprocess)
    metadata = {entry.key: entry.value for entry in proto.metadata_props}
    metadata.update({f"ftrain.{key}": json.dumps(value) for key, value in facts.items()})
    onnx.helper.set_model_props(proto, metadata)
    return facts


def read(proto: onnx.ModelProto, model: Model, loss: str | None) -> Model:
    """The imported model with all that the file says of it. `loss` replaces the file's."""
    stored = {entry.key: entry.value for entry in proto.metadata_props}
    if "ftrain.preprocess" in stored:
        model.preprocess = records.parse(Preprocess, json.loads(stored["ftrain.preprocess"]))
    model.classes = records.parse(tuple[str, ...], json.loads(stored.get("ftrain.classes", "[]")))
    model.check_classes()
    loss = loss or json.loads(stored.get("ftrain.loss", "null"))
    model.graph = model.graph.with_layers(model.graph.layers, loss)
    return model
