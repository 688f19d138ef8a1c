"""Which values of a PyTorch module each parameter of its imported model holds.

The importer renames, transposes and permutes weights. To find out how, the module is imported once
more with each value's number in place of the value.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from ftrain.ir import ops
from ftrain.models.model import Model
from ftrain.onnx import importer

# Numbers are written in digits of this base, plus the base: exact in float32, and no likely weight.
_BASE = 1 << 22


class Link(NamedTuple):
    """A model's parameter is the flattened `tensor`, taken at `places`, or else whole."""

    tensor: torch.Tensor
    places: np.ndarray | None

    def values(self) -> np.ndarray:
        """Flat, and where possible in the tensor's own memory."""
        flat = as_array(self.tensor).reshape(-1)
        return flat if self.places is None else flat.take(self.places)

    def in_module_order(self, values: np.ndarray) -> torch.Tensor:
        """Undo `values`, adding up what belongs to one place, as a gradient needs."""
        found = torch.from_numpy(values).reshape(-1)
        if self.places is not None:
            total = found.new_zeros(self.tensor.numel())
            found = total.index_add_(0, torch.from_numpy(self.places), found)
        return found.reshape(self.tensor.shape).to(self.tensor)


def as_array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float32).contiguous().numpy()


def find(
    model: Model, proto: onnx.ModelProto, tensors: Mapping[str, torch.Tensor]
) -> tuple[dict[str, Link], set[int]]:
    """The links to `tensors`, which are by initializer, for each parameter that has one.

    Also the `id` of each tensor that a parameter is computed from in any other way.
    """
    sources = list(tensors.values())
    ends = np.cumsum([0, *(tensor.numel() for tensor in sources)])
    starts = dict(zip(tensors, ends.tolist(), strict=False))
    numbers = {name: np.zeros(weight.size, np.int64) for name, weight in model.weights.items()}
    computed: set[str] = set()
    for unit in (1, _BASE) if ends[-1] > _BASE else (1,):
        for name, digits in _imported_digits(proto, starts, unit).items():
            if name not in numbers:
                continue
            if (
                digits.size == numbers[name].size
                and _BASE <= digits.min() <= digits.max() < 2 * _BASE
            ):
                numbers[name] += (digits.ravel().astype(np.int64) - _BASE) * unit
                continue
            del numbers[name]
            if not np.array_equal(digits, model.weights[name]):
                computed.add(name)
    links = {}
    for name, places in numbers.items():
        place = min(int(np.searchsorted(ends, places[0], "right")), len(sources)) - 1
        places -= ends[place]
        link = _link(sources[place], places)
        if link and np.array_equal(link.values(), model.weights[name].ravel()):
            links[name] = link
        else:
            computed.add(name)
    # The host applies the input's scaling as it was imported.
    fixed = {layer.name for layer in model.graph.layers if isinstance(layer.op, ops.InputScaling)}
    fixed.update(map(_layer, computed))
    kept = {name: link for name, link in links.items() if _layer(name) not in fixed}
    return kept, {id(link.tensor) for name, link in links.items() if name not in kept}


def _imported_digits(
    proto: onnx.ModelProto, starts: Mapping[str, int], unit: int
) -> dict[str, np.ndarray]:
    numbered = onnx.ModelProto()
    numbered.CopyFrom(proto)
    for tensor in numbered.graph.initializer:
        if tensor.name in starts:
            numbers = starts[tensor.name] + np.arange(np.prod(tensor.dims, dtype=int))
            digits = (numbers // unit % _BASE + _BASE).astype(np.float32).reshape(tensor.dims)
            tensor.CopyFrom(numpy_helper.from_array(digits, tensor.name))
    return importer.convert(numbered).weights


def _link(tensor: torch.Tensor, places: np.ndarray) -> Link | None:
    if places.min() < 0 or places.max() >= tensor.numel():
        return None
    return Link(tensor, None if np.array_equal(places, np.arange(tensor.numel())) else places)


def _layer(parameter: str) -> str:
    return parameter.rpartition(".")[0]
