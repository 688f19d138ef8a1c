"""Loading a trained model's weights and running statistics into the user's PyTorch module."""

import re
from typing import Any

import numpy as np
import torch

from ftrain.errors import FtrainError
from ftrain.ir import ops
from ftrain.models.finetuning import head_and_tail
from ftrain.models.model import Model

_NAMES_IN_MESSAGE = 6


def load_into(model: Model, module: Any) -> None:
    """Copy the weights in under the module's own names. On an error, the module is unchanged.

    After `--classes`, the module's last layer takes the new size, and a batch norm behind that
    layer is replaced by `Identity`.
    """
    if not isinstance(module, torch.nn.Module):
        raise FtrainError(f"load_into takes a torch.nn.Module; a {type(module).__name__} is none")
    state = module.state_dict(keep_vars=True)
    stored, removed, unchanged = _stored_tensors(model)
    values = {name: value for name, value in stored.items() if name in state}
    _refuse("the module lacks", stored.keys() - values.keys() - unchanged)
    known = {id(state[name]) for name in (values.keys() | removed) & state.keys()}
    _refuse("the run has no weights for", _needed(module, model, known))
    head = {layer.name for layer in head_and_tail(model.graph)}
    if isinstance(module, torch.nn.Linear):  # the module is the last layer itself
        head.add("")
    resized = {name for name in values if not _fits(values[name], state[name])}
    resizable = {n for n in resized if {n, _owner(n)} & head and _fits(values[n], state[n], 1)}
    _refuse("the module has other shapes than the run for", resized - resizable)
    norms = {name for name in removed & state.keys() if _is_batch_norm(module, _owner(name))}
    _refuse("the run's new last layer replaced", (removed & state.keys()) - norms)
    for path in set(map(_owner, norms)):
        module.set_submodule(path, torch.nn.Identity())
    for name in resized:
        _resize(module, name, len(values[name]))
    state = module.state_dict(keep_vars=True)
    for name, value in values.items():
        shape = value.shape if torch.nn.parameter.is_lazy(state[name]) else state[name].shape
        state[name] = torch.tensor(value).reshape(shape)
    module.load_state_dict({name: state[name] for name in values}, strict=False)


def _stored_tensors(model: Model) -> tuple[dict[str, np.ndarray], set[str], set[str]]:
    """The tensors in the module's layout; those that a new head removed; and the constants."""
    if not model.origin:
        fixed = model.graph.parameters.keys() - model.graph.trainable - model.graph.frozen
        return {_torch_name(name): w for name, w in model.weights.items()}, set(), fixed
    from onnx import numpy_helper

    from ftrain.onnx import reading, rewriter

    before, after = (
        {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
        for proto in (reading.parse(model.origin), rewriter.rewrite(model))
    )
    unchanged = {
        name
        for name, value in after.items()
        if value.dtype != np.float32 or np.array_equal(value, before.get(name, ()))
    }
    return after, before.keys() - after.keys(), unchanged


def _torch_name(name: str) -> str:
    """PyTorch keeps all layers of an LSTM in one module: `lstm.l1.bias_ih` is `lstm.bias_ih_l1`."""
    found = re.fullmatch(r"(.*?)(?:\b(l\d+(?:_reverse)?)\.)?((?:weight|bias)_[ih]h)", name)
    return f"{found[1]}{found[3]}_{found[2] or 'l0'}" if found else name


def _needed(module: Any, model: Model, known: set[int]) -> set[str]:
    """The module's parameters and statistics that would be left as they are."""
    names = {name for name, p in module.named_parameters() if id(p) not in known}
    for name, buffer in module.named_buffers():
        if name.endswith(ops.STATISTICS) and id(buffer) not in known:
            names.add(name)
    return names - _unused(model)


def _unused(model: Model) -> set[str]:
    """The tensors of the module that the model came from which its output does not depend on."""
    from ftrain.onnx import hints, reading

    return hints.unused_tensors(reading.parse(model.origin)) if model.origin else set()


def _owner(name: str) -> str:
    return name.rpartition(".")[0]


def _is_batch_norm(module: Any, path: str) -> bool:
    return isinstance(module.get_submodule(path), torch.nn.modules.batchnorm._BatchNorm)


def _fits(value: np.ndarray, tensor: Any, first_axis: int = 0) -> bool:
    """A 1-D convolution's kernel is one row in the run, and that of a Linear by step is 1x1."""
    if torch.nn.parameter.is_lazy(tensor):
        return True
    shape = value.shape
    if (len(shape), tensor.ndim) == (4, 3) and shape[2] == 1:
        shape = shape[:2] + shape[3:]
    if tensor.ndim == 2 and shape[2:] == (1, 1):
        shape = shape[:2]
    return shape[first_axis:] == tuple(tensor.shape[first_axis:])


def _resize(module: Any, name: str, outputs: int) -> None:
    path, _, role = name.rpartition(".")
    layer = module.get_submodule(path)
    old = getattr(layer, role)
    new = old.new_empty(outputs, *old.shape[1:])
    setattr(layer, role, torch.nn.Parameter(new) if isinstance(old, torch.nn.Parameter) else new)
    for size in ("out_features", "out_channels", "num_features"):
        if hasattr(layer, size):
            setattr(layer, size, outputs)


def _refuse(cause: str, names: set[str]) -> None:
    if names:
        more = len(names) - _NAMES_IN_MESSAGE
        shown = ", ".join(sorted(names)[:_NAMES_IN_MESSAGE])
        raise FtrainError(
            f"{cause} {shown}{f' and {more} more' if more > 0 else ''}; "
            "give a module like the one that the run was trained from"
        )
