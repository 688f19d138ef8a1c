"""What a PyTorch module says of a node and ONNX cannot, kept as JSON in the node's metadata."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass

import onnx

from ftrain.errors import FtrainError
from ftrain.utilities import strict_json

KEY = "ftrain.hint"
UNUSED_KEY = "unused_tensors"  # in the model's metadata


@dataclass(frozen=True)
class Hint:
    """The defaults hold for a file from elsewhere."""

    name: str = ""  # of the layer
    # The inputs that training changes, each with its name in the module. None: any weight.
    trained: dict[int, str] | None = None
    affine: bool = True
    momentum: float | None = None  # PyTorch's
    by_channel: bool = False
    frozen: tuple[str, ...] = ()  # of a recurrent layer's two biases, which are one input

    @property
    def is_from_module(self) -> bool:
        return self.trained is not None

    def may_train(self, index: int) -> bool:
        return self.trained is None or index in self.trained

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))


def read(metadata: Mapping[str, str]) -> Hint:
    if KEY not in metadata:
        return Hint()
    stored = json.loads(metadata[KEY])
    if trained := stored["trained"]:
        stored["trained"] = {int(index): name for index, name in trained.items()}
    return strict_json.parse(Hint, stored | {"frozen": tuple(stored.get("frozen", ()))})


def unused_tensors(proto: onnx.ModelProto) -> set[str]:
    """The module's parameters and buffers that its output does not depend on."""
    stored = {entry.key: entry.value for entry in proto.metadata_props}
    return set(strict_json.parse(list[str], json.loads(stored.get(UNUSED_KEY, "[]"))))


def untrainable(parameter: str, cause: str) -> FtrainError:
    return FtrainError(
        f"the parameter {parameter!r} cannot be trained, as {cause}; "
        "to keep it as it is, set its requires_grad to False"
    )
