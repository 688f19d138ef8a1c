"""A `torch.nn.Module` as a model, by way of PyTorch's own exporter."""

import copy
import dataclasses
import inspect
import json
import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import onnx_ir as ir
import torch
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from ftrain.errors import FtrainError
from ftrain.models.model import Model
from ftrain.nn.module import UNTRACKED_STATISTICS
from ftrain.nn.tensor import Misfit
from ftrain.onnx import gates, hints, importer, reading, torch_recurrent
from ftrain.onnx.folding import RESHAPES

_BATCH = 2
MORE_IN_TRAINING = "Of what the module does in train() alone, only dropout and batch norm run."
# Each kind of dropout, and whether it drops whole channels.
_DROPOUTS = {
    **dict.fromkeys((F.dropout, torch.dropout), False),
    **dict.fromkeys((F.dropout1d, F.dropout2d, torch.feature_dropout), True),
}


def convert(module: Any, name: str, sample: tuple[int, ...], loss: str | None = None) -> Model:
    """The module as it trains, on samples of this shape. The module is left as it is."""
    with warnings.catch_warnings(), torch.random.fork_rng(devices=[]):
        warnings.simplefilter("ignore")
        try:
            exported, notes = _export(_copy(module), sample)
            proto = reading.parse(ir.to_proto(exported).SerializeToString())
            model = importer.to_model(proto, name, loss)
        except Misfit as error:
            raise Misfit(f"{name} cannot take samples of {sample}: {error}") from None
        except FtrainError as error:
            raise FtrainError(f"{name}: {error}") from None
    declared = model.declared_input and dataclasses.replace(model.declared_input, in_file=False)
    return dataclasses.replace(model, notes=(*model.notes, *notes), declared_input=declared)


def _copy(module: Any) -> Any:
    # A lazy batch norm's empty statistics cannot copy themselves.
    empty = filter(torch.nn.parameter.is_lazy, module.buffers())
    copies = {id(buffer): torch.nn.UninitializedBuffer() for buffer in empty}
    try:
        return copy.deepcopy(module, copies).cpu().float()
    except (RuntimeError, TypeError) as error:
        raise FtrainError(f"it cannot be copied: {reading.first_line(error)}") from None


class _Tracing(torch.overrides.TorchFunctionMode):
    """Runs a module that is in training mode with stored statistics, and dropping nothing."""

    def __init__(self) -> None:
        super().__init__()
        self.exporting = False  # then each active dropout leaves a node
        self.all_dropouts = False  # count as active, as the module is in evaluation mode
        self.momenta: dict[int, float | None] = {}  # of the running means that training updates

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _DROPOUTS:
            given = dict(zip(("input", "p", "training"), args, strict=False)) | kwargs
            is_active = self.all_dropouts or given.get("training", given.get("train"))
            if not (self.exporting and is_active):
                return given["input"]
            return _dropout_node(given["input"], given["p"], _DROPOUTS[func])
        if func is F.batch_norm:
            given = inspect.signature(func).bind(*args, **kwargs).arguments
            if given["running_mean"] is None:
                raise FtrainError(UNTRACKED_STATISTICS)
            if given["training"] and not self.exporting:
                self.momenta[id(given["running_mean"])] = given["momentum"]
            return func(**{**given, "training": False})
        if func is F.interpolate and kwargs.get("mode") == "linear" and self.exporting:
            return _interpolated_as_row(*args, **kwargs)
        if func in torch_recurrent.CELLS:
            return self._recurrent(func, torch_recurrent.Call(*args))
        return func(*args, **kwargs)

    def _recurrent(self, func: Any, call: torch_recurrent.Call) -> Any:
        if not self.exporting:
            call.check(_BATCH)
            return func(*call._replace(dropout=0.0))
        p = call.dropout if call.training or self.all_dropouts else 0
        return torch_recurrent.exported(
            torch_recurrent.CELLS[func], call, lambda x: _dropout_node(x, p, False) if p else x
        )


def _interpolated_as_row(x: torch.Tensor, **settings: Any) -> torch.Tensor:
    """The exporter spells a series' interpolation out, but has one node for an image's."""
    for name in ("size", "scale_factor"):
        if (given := settings[name]) is not None:
            settings[name] = (1, *given) if isinstance(given, Sequence) else (1, given)
    return F.interpolate(x.unsqueeze(2), **{**settings, "mode": "bilinear"}).squeeze(2)


def _dropout_node(x: torch.Tensor, p: float, by_channel: bool) -> torch.Tensor:
    return torch.onnx.ops.symbolic(
        "Dropout",
        (x, torch.tensor(float(p))),
        dtype=x.dtype,
        shape=x.shape,
        metadata_props={hints.KEY: hints.Hint(by_channel=by_channel).to_json()},
    )


def _export(module: Any, sample: tuple[int, ...]) -> tuple[ir.Model, list[str]]:
    example = torch.randn(_BATCH, *sample, generator=torch.Generator().manual_seed(0))
    tracing = _Tracing()
    notes = _prepare(module, example, tracing)
    tracing.exporting = True
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    batch: Any = torch.export.ShapesCollection()
    batch[example] = {0: torch.export.Dim.AUTO}
    try:
        with tracing:
            traced = torch.export.export(module, (example,), dynamic_shapes=batch, strict=False)
        # The optimiser would merge batch norm into the convolutions.
        program = torch.onnx.export(traced, optimize=False, verbose=False)
    except Exception as error:  # tracing runs the user's code, and has no error type of its own
        cause = reading.first_line(error.__cause__ or error)
        raise FtrainError(f"PyTorch cannot export it: {cause}") from None
    assert program
    _add_hints(program.model, module, tracing.momenta)
    return program.model, notes


def _prepare(module: Any, example: torch.Tensor, tracing: _Tracing) -> list[str]:
    """Put the module in the mode that it is traced in. Returns notes for the user.

    A module in training mode keeps the modes of its parts; any other is put in training mode.
    """
    if not module.training:
        module.train()
    modes = {part: part.training for part in module.modules()}
    norms = {name: part for name, part in module.named_modules() if isinstance(part, _BatchNorm)}
    for name, norm in norms.items():
        if not norm.track_running_stats:
            raise FtrainError(f"{name}: {UNTRACKED_STATISTICS}")
    expected = _run(module.eval(), example, tracing)
    if isinstance(expected, torch.Tensor) and expected.shape[:1] != example.shape[:1]:
        raise Misfit(f"a batch of {len(example)} gives an output of {tuple(expected.shape)}")
    for part, training in modes.items():
        part.training = training and not isinstance(part, _BatchNorm)
    for norm in filter(modes.get, norms.values()):
        tracing.momenta[id(norm.running_mean)] = norm.momentum
    notes = []
    if kept := [name for name, norm in norms.items() if not modes[norm]]:
        more = f" and {len(kept) - 1} more" if kept[1:] else ""
        notes.append(f"Batch norm that is in eval() keeps its statistics: {kept[0]}{more}.")
    if not _trains_as_it_evaluates(module, example, tracing, expected):
        module.eval()
        tracing.all_dropouts = True
        for part, training in modes.items():
            if isinstance(part, _DropoutNd) and not training:
                part.p = 0
            elif isinstance(part, torch.nn.RNNBase) and not training:
                part.dropout = 0
        notes.append(MORE_IN_TRAINING)
    return notes


def _run(module: Any, example: torch.Tensor, tracing: _Tracing) -> Any:
    try:
        with torch.no_grad(), tracing:
            return module(example.clone())
    except FtrainError:
        raise
    except (AssertionError, IndexError, RuntimeError, ValueError) as error:
        raise Misfit(reading.first_line(error)) from None


def _trains_as_it_evaluates(
    module: Any, example: torch.Tensor, tracing: _Tracing, expected: Any
) -> bool:
    """False for added noise, stochastic depth, auxiliary outputs and the like."""
    state, buffers = torch.get_rng_state(), [(b, b.clone()) for b in module.buffers()]
    try:
        torch.testing.assert_close(_run(module, example, tracing), expected, equal_nan=True)
    except (AssertionError, Misfit, TypeError):
        return False
    finally:
        for buffer, before in buffers:
            buffer.copy_(before)
    return torch.equal(state, torch.get_rng_state())


def _add_hints(model: ir.Model, module: Any, momenta: dict[int, float | None]) -> None:
    """Say in each node what training changes there, and drop the exporter's stack traces."""
    tensors = dict(module.named_parameters(remove_duplicate=False))
    tensors.update(module.named_buffers(remove_duplicate=False))
    first_names = {id(tensor): name for name, tensor in reversed(tensors.items())}
    _remove_added_biases(model)
    trained: dict[ir.Node, dict[int, str]] = {node: {} for node in model.graph}
    names: dict[ir.Node, dict[int, str]] = {node: {} for node in model.graph}
    frozen: dict[ir.Node, list[str]] = {node: [] for node in model.graph}
    for key, value in model.graph.initializers.items():
        if key not in tensors:
            continue
        name, readers = first_names[id(tensors[key])], _readers(value)
        for node, index in readers:
            names[node][index] = name
        if tensors[key].requires_grad or id(tensors[key]) in momenta:
            for node, index in readers:
                trained[node][index] = name
        elif (recurrent := torch_recurrent.PARAMETER.fullmatch(name)) and "bias" in recurrent[2]:
            for node, _ in readers:
                frozen[node].append(recurrent[2])
    for node in model.graph:
        hint = dataclasses.replace(
            hints.read(node.metadata_props), trained=trained[node], frozen=tuple(frozen[node])
        )
        if names[node]:
            hint = dataclasses.replace(hint, name=_layer_name(names[node][min(names[node])]))
        if node.op_type == "BatchNormalization":
            momentum = momenta.get(id(tensors.get(names[node].get(3, ""))))
            affine = not all(map(_is_filled_in, node.inputs[1:3]))
            hint = dataclasses.replace(hint, affine=affine, momentum=momentum)
            if 3 in trained[node]:
                trained[node][4] = names[node][4]
                node.attributes["momentum"] = ir.AttrFloat32("momentum", 1 - (momentum or 0))
        node.metadata_props.clear()
        node.metadata_props[hints.KEY] = hint.to_json()
    model.graph.metadata_props.clear()
    used = {id(tensors[key]) for key in model.graph.initializers if key in tensors}
    unused = [name for name, tensor in tensors.items() if id(tensor) not in used]
    model.metadata_props[hints.UNUSED_KEY] = json.dumps(unused)


def _remove_added_biases(model: ir.Model) -> None:
    """The exporter gives zeros to a convolution that has no bias."""
    for node in model.graph:
        if (
            node.op_type.startswith("Conv")
            and len(node.inputs) == 3
            and _is_filled_in(node.inputs[2])
        ):
            node.resize_inputs(2)
    ir.passes.common.RemoveUnusedNodesPass()(model)


def _is_filled_in(value: ir.Value | None) -> bool:
    """Whether the exporter made the tensor from one number, for a parameter that is None."""
    node = value and value.producer()
    if not node or node.op_type not in ("Expand", "CastLike"):
        return bool(node and node.op_type == "Constant")
    return _is_filled_in(node.inputs[0])


def _readers(value: ir.Value, transposed: bool = False) -> list[tuple[ir.Node, int]]:
    """The nodes that compute with a weight, behind those that an export can undo."""
    readers = []
    for node, index in value.uses():
        is_transpose = node.op_type == "Transpose"
        moves = is_transpose or node.op_type in (
            "Identity",
            "Cast",
            *(() if transposed else RESHAPES),
        )
        if node.op_type in ("Gather", "Concat") and not transposed:  # a recurrent layer's gates
            later = _readers(node.outputs[0])
            is_gates = all(reader.op_type in gates.RECURRENT and at < 4 for reader, at in later)
            readers += later if is_gates else [(node, index)]
        elif moves and not index:
            readers += _readers(node.outputs[0], transposed or is_transpose)
        elif node.op_type != "Shape" and (node.op_type, index) != ("CastLike", 1):
            readers.append((node, index))
    return readers


def _layer_name(parameter: str) -> str:
    layer, _, role = parameter.rpartition(".")
    name = layer if role in ("weight", "bias", "running_mean") else parameter
    if recurrent := torch_recurrent.PARAMETER.fullmatch(parameter):
        name = recurrent[1] + recurrent[3]
    elif role in ("weight_ih", "weight_hh"):  # of a cell that the module steps itself
        name = f"{layer}.{role.removeprefix('weight_')}".lstrip(".")
    return name.replace("/", "_").replace(":", "_")
