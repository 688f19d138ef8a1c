"""`export`: a model's float32 weights as an ONNX file."""

from pathlib import Path
from typing import Any

from ftrain.errors import FtrainError
from ftrain.loading import model_sources, pairing, run_data
from ftrain.onnx import exporting
from ftrain.runs.run import Run
from ftrain.utilities import files
from ftrain.utilities.files import PathLike


def export(model: Any, out: PathLike, *, force: bool = False) -> dict[str, Any]:
    """Write a run, or any model that has weights. An imported model keeps its own graph.

    The graph takes the preprocessed input, and gives a quantity in its own unit. Returns what the
    file's user needs to know; its metadata holds the same, as JSON under `ftrain.` keys.
    """
    source = pairing.opened(model)
    data = source.data["source"] if isinstance(source, Run) else None
    files.refuse_to_overwrite(out, force, [model, data])
    loaded = model_sources.load_model(source)
    if loaded.graph.parameters.keys() - loaded.weights.keys():
        raise FtrainError(f"{loaded.name} has no weights yet; train it, and export the run")
    run_data.recall_samples(source, loaded)
    proto, facts = exporting.exported(loaded)
    files.write_atomically(out, proto.SerializeToString())
    weights = {tensor.name for tensor in proto.graph.initializer}
    (sample,) = (value for value in proto.graph.input if value.name not in weights)
    return {
        "out": str(Path(out)),
        "input": sample.name,
        "input_shape": [d.dim_value or None for d in sample.type.tensor_type.shape.dim],
        "output": proto.graph.output[0].name,
        **facts,
    }
