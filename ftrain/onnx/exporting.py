"""A model that has weights, as an ONNX model with ftrain's metadata."""

from typing import Any

import onnx

from ftrain.models.model import Model
from ftrain.onnx import metadata, rewriter, writer


def exported(model: Model) -> tuple[onnx.ModelProto, dict[str, Any]]:
    """An imported model keeps its own graph. The second result is what the metadata says."""
    proto = rewriter.rewrite(model) if model.origin else writer.write(model)
    return proto, metadata.write(proto, model)
