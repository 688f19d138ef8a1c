"""A PyTorch module, in the modes that its parts are in, as a model on the module's own tensors."""

import itertools
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import onnx
import torch

from ftrain.acceleration import links
from ftrain.datasets.preprocess import Preprocess
from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.onnx import folding, from_torch, importer, reading

_SETTINGS = frozenset((bool, int, float, str, type(None)))
_ENDINGS: dict[str, Callable[[torch.Tensor, int], torch.Tensor]] = {
    "Softmax": torch.softmax,
    "LogSoftmax": torch.log_softmax,
    "Sigmoid": lambda x, _: x.sigmoid(),
    "Log": lambda x, _: x.log(),
}


def configuration(module: torch.nn.Module) -> tuple[Hashable, ...]:
    """All that a trace depends on but values: the parts, their modes and settings, what trains."""
    found: list[Hashable] = []
    for part in module.modules():
        found += part, *part._forward_hooks, *part._forward_pre_hooks, *map(id, _loose(part))
        found += [item for item in vars(part).items() if type(item[1]) in _SETTINGS]
        for tensor in itertools.chain(part._parameters.values(), part._buffers.values()):
            if tensor is not None:
                found += id(tensor), tensor.requires_grad, tensor.shape
    return tuple(found)


def _loose(part: torch.nn.Module) -> list[torch.Tensor]:
    """The tensors that it holds as plain attributes."""
    return [value for value in vars(part).values() if type(value) is torch.Tensor]


class _AsItIs(torch.nn.Module):
    """The importer keeps the modes of a training module's parts, and so those of `module`."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.module(x)


class Trace:
    """It holds for as long as the module's `configuration` does, and it `is_current`."""

    def __init__(self, module: torch.nn.Module, sample: tuple[int, ...]) -> None:
        root = module if module.training else _AsItIs(module)
        self.model = model = from_torch.convert(root, type(module).__name__, sample)
        if from_torch.MORE_IN_TRAINING in model.notes:
            raise FtrainError(
                f"{model.name} does more in train() than dropout and batch norm, such as noise, "
                "stochastic depth or an extra output; turn that off, or leave that part to PyTorch"
            )
        model.preprocess = Preprocess()
        proto = reading.parse(model.origin)
        model.origin = b""
        self._tensors: dict[str, torch.Tensor] = dict(root.named_parameters(remove_duplicate=False))
        self._tensors.update(root.named_buffers(remove_duplicate=False))
        constants = [*self._link(proto), *(t for part in module.modules() for t in _loose(part))]
        self._constants = [(tensor, links.as_array(tensor).tobytes()) for tensor in constants]
        self._views: dict[str, tuple[Hashable, np.ndarray]] = {}
        self._find_ending(proto)
        self.statistics = [name for name in model.graph.trainable if name.endswith(ops.STATISTICS)]
        means = {id(self.links[name].tensor) for name in self.statistics}
        self._norms: list[Any] = [
            m for m in module.modules() if id(m._buffers.get("running_mean")) in means
        ]

    @property
    def is_current(self) -> bool:
        """Whether the tensors that became constants of the model are as they were."""
        return all(links.as_array(t).tobytes() == before for t, before in self._constants)

    def weights(self) -> dict[str, np.ndarray]:
        """Flat. A view stays the same array, which spares a backend's update binding it anew."""
        found = {}
        for name, link in self.links.items():
            place = link.tensor.data_ptr(), link.tensor.stride(), link.tensor.dtype
            if name in self._views and self._views[name][0] == place:
                found[name] = self._views[name][1]
                continue
            found[name] = values = link.values()
            if values.ctypes.data == place[0]:
                self._views[name] = place, values
        return found

    def gradients(self, found: Mapping[str, np.ndarray]) -> list[torch.Tensor | None]:
        """For each of `parameters`, from the gradients of the model's own."""
        totals: dict[int, torch.Tensor] = {}
        for name, values in found.items():
            link = self.links[name]
            own, key = link.in_module_order(values), id(link.tensor)
            totals[key] = totals[key] + own if key in totals else own
        return [totals.get(id(parameter)) for parameter in self.parameters]

    def count_batch(self) -> int:
        """Count a minibatch in each batch norm that trains, and return its number."""
        return max((int(norm.num_batches_tracked.add_(1)) for norm in self._norms), default=0)

    def store_statistics(self, weights: Mapping[str, np.ndarray]) -> None:
        for name in self.statistics:
            link = self.links[name]
            link.tensor.copy_(link.in_module_order(weights[name]))

    def arranged(self, x: np.ndarray) -> np.ndarray:
        """The module's input, by the model's channels, rows and columns."""
        assert self.model.declared_input
        return self.model.declared_input.layout.arrange(x, self.model.graph.input_shape)

    def restored(self, x: np.ndarray) -> np.ndarray:
        """Undo `arranged`."""
        assert self.model.declared_input
        return self.model.declared_input.layout.restore(x)

    def finished(self, rows: torch.Tensor) -> torch.Tensor:
        """What the module returns, from the model's outputs: these lack what a loss stands for."""
        model = self.model
        if model.output_channels_last:
            rows = rows.unflatten(1, (model.graph.shapes[model.graph.output][0], -1)).mT
        outputs = rows.reshape(len(rows), *self._ending_shape)
        for op in self._ending:
            outputs = _ENDINGS[op](outputs, self._ending_axis)
        return outputs.reshape(len(rows), *model.output_shape).contiguous()

    def _link(self, proto: onnx.ModelProto) -> list[torch.Tensor]:
        """Set `links` and `parameters`. Returns the tensors that became constants instead."""
        names = (initializer.name for initializer in proto.graph.initializer)
        used = {name: self._tensors[name] for name in names if name in self._tensors}
        weights = {
            name: tensor
            for name, tensor in used.items()
            if tensor.requires_grad
            or name.endswith(ops.STATISTICS)
            or (isinstance(tensor, torch.nn.Parameter) and tensor.numel() > 1)
        }
        self.links, fixed = links.find(self.model, proto, weights)
        linked = {id(link.tensor) for link in self.links.values()} - fixed
        if unlinked := sorted(self.model.graph.trainable - self.links.keys()):
            raise FtrainError(
                f"{unlinked[0]} is computed from the module's parameters, which would get no "
                "gradient; set their requires_grad to False, or leave that layer to PyTorch"
            )
        self.parameters = list({id(t): t for t in used.values() if t.requires_grad}.values())
        return [t for t in used.values() if not (t.requires_grad or id(t) in linked)]

    def _find_ending(self, proto: onnx.ModelProto) -> None:
        graph = self.model.graph
        nodes = [] if importer.KEPT_SIGMOID in graph.shapes else importer.convert(proto).ending
        self._ending = [node.op for node in nodes]
        self._ending_shape: tuple[int, ...] = (graph.output_count,)
        self._ending_axis = 1
        if nodes and "Softmax" in nodes[0].op and graph.shapes[graph.output][1:] != (1, 1):
            self._ending_shape = folding.fold(proto).shapes[nodes[0].inputs[0]][1:]
            self._ending_axis = nodes[0].attributes.get("axis", -1)
