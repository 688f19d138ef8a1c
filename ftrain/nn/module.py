"""Modules, their containers, and tracing one into a model."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ftrain.datasets.layout import DeclaredInput, Layout
from ftrain.errors import FtrainError
from ftrain.ir import input_scaling, ops
from ftrain.ir.arrangement import as_shape, in_order
from ftrain.ir.graph import INPUT, Graph
from ftrain.ir.views import View
from ftrain.models.model import Model
from ftrain.nn.tensor import Tensor, Trace

Sample = tuple[int, ...]  # the shape of one: features, a time series or an image

# The layers that a series needs more of when it is read the wrong way round.
_TURNS = (ops.Transpose, ops.ChannelMean)
_MOVES = (ops.Concat, ops.Flatten, ops.Reshape, ops.Select, ops.Transpose)

UNTRACKED_STATISTICS = (
    "batch norm needs track_running_stats=True; without stored statistics, "
    "a sample's answer would depend on the others in its batch"
)


class Module:
    """Keep modules in attributes, and call them in `forward`. Layers take the attributes' names.

    A model takes its input's shape from the data, unless `input_shape` gives it: as channels,
    rows and columns, as the two axes of a time series, or as a number of features.
    """

    input_shape: tuple[int, ...] | int | None = None
    training = True

    def forward(self, *inputs: Any) -> Any:
        raise FtrainError(f"{type(self).__name__} needs a `forward` method")

    def __call__(self, *inputs: Any) -> Any:
        trace = _first_tensor(inputs).trace
        path = trace.paths.get(id(self), "")
        trace.scopes.append(path or trace.scopes[-1])
        try:
            return self.forward(*inputs)
        finally:
            trace.scopes.pop()

    def named_children(self) -> Iterator[tuple[str, "Module"]]:
        for name, value in vars(self).items():
            value = ModuleList(value) if isinstance(value, list | tuple) else value
            if isinstance(value, Module):
                yield name, value

    def named_modules(self) -> Iterator[tuple[str, "Module"]]:
        """Each module once, under the first path that reaches it."""
        waiting, seen = [("", self)], {}
        while waiting:
            path, module = waiting.pop()
            if id(module) not in seen:
                seen[id(module)] = module
                yield path, module
                children = [(f"{path}.{n}".lstrip("."), m) for n, m in module.named_children()]
                waiting.extend(reversed(children))


class ModuleList(Module):
    def __init__(self, modules: Iterable[Module] = ()) -> None:
        self._modules = {str(index): module for index, module in enumerate(modules)}

    def add_module(self, name: str, module: Module) -> None:
        self._modules[name] = module

    def append(self, module: Module) -> None:
        self.add_module(str(len(self)), module)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return ((name, m) for name, m in self._modules.items() if isinstance(m, Module))

    def __iter__(self) -> Iterator[Module]:
        return iter(self._modules.values())

    def __len__(self) -> int:
        return len(self._modules)

    def __getitem__(self, index: int) -> Module:
        return self._modules[str(index)] if str(index) in self._modules else list(self)[index]


class Sequential(ModuleList):
    """Modules in a row: numbered, or named by a dictionary or by keywords."""

    def __init__(self, *modules: Any, input_shape: Any = None, **named: Module) -> None:
        is_mapping = len(modules) == 1 and isinstance(modules[0], Mapping)
        super().__init__(() if is_mapping else modules)
        self._modules.update(modules[0] if is_mapping else {}, **named)
        self.input_shape = input_shape

    def forward(self, *inputs: Any) -> Any:
        (x,) = inputs
        for module in self:
            x = module(x)
        return x


def _first_tensor(inputs: Any) -> Tensor:
    while isinstance(inputs, list | tuple) and inputs:
        inputs = inputs[0]
    if not isinstance(inputs, Tensor):
        raise FtrainError("a module only describes a network: give it to ftrain.train, not values")
    return inputs


def own_shape(module: Any) -> Sample | None:
    given = getattr(module, "input_shape", None)
    return None if given is None else sample_shape(given)


def sample_shape(given: int | Iterable[int]) -> Sample:
    """A sample of one row and column is a vector."""
    sizes = tuple(map(int, given if isinstance(given, Iterable) else (given,)))
    if not 1 <= len(sizes) <= 3:
        raise FtrainError(
            "input_shape is (channels, rows, columns), a time series' two axes, or features; "
            f"not {given}"
        )
    return sizes[:1] if sizes[1:] == (1, 1) else sizes


def to_model(module: Module, name: str, sample: Sample, loss: str | None = None) -> Model:
    """Trace `forward`. A time series has its channels where its layers need them."""
    models = [_traced(module, name, Layout(sample), loss)]
    if len(sample) == 2 and _turns(models[0]):
        models.append(_traced(module, name, Layout(sample, channels_last=True), loss))
    return min(models, key=_turns)


def _turns(model: Model) -> int:
    """How many layers move values between the channels and the positions."""
    layers = model.graph.layers
    moved = (each.op for each in layers if each.inputs == (INPUT,) or type(each.op) in _TURNS)
    return sum(isinstance(op, (*_TURNS, ops.Reshape)) for op in moved)


def _traced(module: Module, name: str, layout: Layout, loss: str | None) -> Model:
    """A last softmax or sigmoid chooses the loss, and is left to it."""
    step = -1 if layout.channels_last else 1
    paths = {id(part): path for path, part in module.named_modules()}
    trace = Trace(Graph(as_shape(layout.shape[::step])), paths)
    order = in_order(layout.shape[::step])
    output = module(Tensor(trace, View(INPUT, (order.T if layout.channels_last else order)[None])))
    if not isinstance(output, Tensor):
        raise FtrainError(f"{name}: `forward` must return one tensor, not {type(output).__name__}")
    view, own, is_open = dataclasses.replace(output, softmax_axis=None).values, "softmax", False
    if output.softmax_axis is not None:
        view = view if output.flat else trace.channels_first(view, output.softmax_axis)
    elif isinstance(view.function, tuple) and view.function[0] == "Sigmoid" and loss != "squared":
        view, own = dataclasses.replace(view, function=view.function[1]), "sigmoid"
    else:
        own, is_open = "sigmoid" if view.order.size == 1 else own, loss is None
    view, channels_last = trace.as_output(view)
    pruned = trace.graph.pruned(view.layer)
    notes = tuple(
        f"{layer.name} is left out, as the output does not depend on it."
        for layer in trace.graph.layers
        if layer.name not in pruned.shapes and not isinstance(layer.op, _MOVES)
    )
    graph, weights = input_scaling.gathered(pruned.with_layers(pruned.layers, loss or own), {})
    return Model(
        name,
        graph,
        weights,
        notes=notes,
        declared_input=DeclaredInput(layout),
        declared_output=view.order.shape[1:],
        output_channels_last=channels_last,
        loss_is_open=is_open,
    )
