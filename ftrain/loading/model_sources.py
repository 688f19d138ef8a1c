"""From whatever a user calls a model to a `Model`."""

import dataclasses
import os
import sys
from pathlib import Path
from typing import Any

from ftrain import nn, zoo
from ftrain.datasets import layout
from ftrain.errors import FtrainError
from ftrain.ir.graph import Graph
from ftrain.ir.window import Shape
from ftrain.loading import scripts
from ftrain.models import foreign_files
from ftrain.models.finetuning import with_loss
from ftrain.models.model import Model
from ftrain.nn.module import Sample, own_shape, sample_shape, to_model
from ftrain.nn.tensor import Misfit
from ftrain.runs.run import Run

_USUAL_IMAGES = ((1, 28, 28), (3, 32, 32), (3, 224, 224))
_USUAL_LENGTH = 128  # of a time series


def sizes_itself(source: Any) -> bool:
    """Whether the model takes its input shape from the data, rather than bringing its own."""
    if isinstance(source, str) and source in zoo.ZOO:
        return True
    if script := _script(source):
        source = scripts.look_up(*script)
        with scripts.errors_of(script[0]):
            source = _built(source)
    source = _built(source)
    return _is_module(source) and own_shape(source) is None


def load_model(
    source: Any,
    input_shape: Sample | list[Sample] | None = None,
    outputs: int | None = None,
    loss: str | None = None,
    each_step: bool = False,
) -> Model:
    """A copy of the model that the caller may change.

    `input_shape` serves only a model that sizes itself: one sample's shape, or a list of shapes,
    of which the model takes the first that suits it. `loss` replaces the model's own.
    `outputs` serves only one of the zoo, and so does `each_step`: an output at each time step.
    """
    is_open = isinstance(input_shape, list)
    shapes = input_shape if isinstance(input_shape, list) else []
    if input_shape and not isinstance(input_shape, list):
        shapes = [sample_shape(input_shape)]
    if isinstance(source, str) and source in zoo.ZOO:
        shape, declared = _zoo_input(source, _channels_first(shapes) if is_open else shapes)
        graph = zoo.build(source, shape, outputs or 10, loss or "softmax", each_step)
        return Model(source, graph, declared_input=declared)
    if script := _script(source):
        found = scripts.look_up(*script)
        with scripts.errors_of(script[0]):
            return dataclasses.replace(load_model(found, input_shape, loss=loss), name=script[1])
    if isinstance(source, str | os.PathLike):
        return _from_file(source, loss)
    source = _built(source)
    if not _is_module(source):
        return _copied(source, loss)
    if own := own_shape(source):
        shapes = [own]
    elif is_open and _takes_any_channels(source):
        shapes = _channels_first(shapes)
    return _first_that_fits(source, shapes, loss) if shapes else _without_data(source, loss)


def _from_file(source: str | os.PathLike[str], loss: str | None) -> Model:
    path = Path(source)
    foreign_files.refuse(path)
    if not path.is_file():
        raise FtrainError(f"{source} is no file, and no model of the zoo: {', '.join(zoo.ZOO)}")
    if path.suffix.lower() == ".onnx":
        from ftrain.onnx import importer

        return importer.load(path, loss)
    return _copied(Run.load(path), loss)


def _channels_first(shapes: list[Sample]) -> list[Sample]:
    """The shapes, after the channel-first one that an image of the first probably has."""
    return [layout.guess(shapes[0])[1], *shapes] if shapes and len(shapes[0]) == 3 else shapes


def _takes_any_channels(module: Any) -> bool:
    """Whether the module could not refuse an image that has its channels last."""
    if isinstance(module, nn.Module):
        return True
    return any(map(sys.modules["torch"].nn.parameter.is_lazy, module.parameters()))


def _zoo_input(name: str, shapes: list[Sample]) -> tuple[Shape | None, layout.DeclaredInput | None]:
    """The input's shape; and for a series, that its samples are by step and feature."""
    if not shapes:
        return None, None
    prefers = zoo.ZOO[name].prefers
    series = [shape for shape in shapes if len(shape) == 2]
    if prefers == "series" and series and len(shapes[0]) > 1:
        steps, features = series[0]
        by_step = layout.Layout(series[0], channels_last=True)
        return (features, 1, steps), layout.DeclaredInput(by_step)
    images = [shape for shape in shapes if len(shape) == 3 and prefers == "image"]
    shape = (images or shapes)[0]
    channels, rows, columns = (1, *shape) if len(shape) == 2 else (*shape, 1, 1)[:3]
    return (channels, rows, columns), None


def _script(source: Any) -> tuple[Path, str] | None:
    return scripts.split(os.fspath(source)) if isinstance(source, str | os.PathLike) else None


def _is_module(source: Any) -> bool:
    torch = sys.modules.get("torch")  # whoever has one of its modules has imported it
    return isinstance(source, nn.Module) or bool(torch and isinstance(source, torch.nn.Module))


def _built(source: Any) -> Any:
    """A class or a function is called for its model."""
    return source() if callable(source) and not _is_module(source) else source


def _copied(source: Any, loss: str | None) -> Model:
    if isinstance(source, Run):
        source = source.model
    if isinstance(source, Graph):
        source = Model("model", source)
    if not isinstance(source, Model):
        raise FtrainError(f"a {type(source).__name__} is no model; use ftrain.nn, PyTorch or ONNX")
    model = dataclasses.replace(source, weights=dict(source.weights))
    return with_loss(model, loss) if loss else model


def _from_module(module: Any, shape: Sample, loss: str | None) -> Model:
    if isinstance(module, nn.Module):
        return to_model(module, type(module).__name__, shape, loss)
    from ftrain.onnx import from_torch

    return from_torch.convert(module, type(module).__name__, shape, loss)


def _first_that_fits(module: Any, shapes: list[Sample], loss: str | None) -> Model:
    """Linear layers alone get a flat sample if they can take it, rather than each of its rows."""
    errors, shapes = [], list(dict.fromkeys(map(tuple, shapes)))
    by_row: dict[int, Model] = {}  # by the rank of the input
    for shape in shapes:
        try:
            model = _from_module(module, shape, loss)
        except FtrainError as error:
            errors.append(error)
            continue
        is_flat = model.graph.shapes[model.graph.output][1:] == (1, 1) or len(shape) == 1
        if (
            is_flat
            or _sizes(module, "in_channels", "input_size")
            or not _sizes(module, "in_features")
        ):
            return model
        by_row.setdefault(len(shape), model)
    if by_row:
        return by_row[min(by_row)]
    cause = min(errors, key=lambda error: isinstance(error, Misfit))
    if isinstance(cause, Misfit) and len(errors) > 1:
        message = f"{cause}; nor does it take {' or '.join(map(str, shapes[1:]))}"
        raise Misfit(message).with_traceback(cause.__traceback__)
    raise cause


def _sizes(module: Any, *attributes: str) -> list[Any]:
    """The input sizes that the module's parts state."""
    parts = (part for _, part in module.named_modules())
    return [getattr(part, name) for part in parts for name in attributes if hasattr(part, name)]


def _without_data(module: Any, loss: str | None) -> Model:
    """The model for the first of the usual inputs that it takes."""
    features = list(filter(None, _sizes(module, "in_features")))
    channels = list(filter(None, _sizes(module, "in_channels", "input_size")))
    series = [shape for n in channels[:1] for shape in ((n, _USUAL_LENGTH), (_USUAL_LENGTH, n))]
    try:
        model = _first_that_fits(module, [*_USUAL_IMAGES, *zip(features[:1]), *series], loss)
    except FtrainError as error:
        message = f"{error} (with no data and no input_shape, the input's shape was a guess)"
        raise FtrainError(message).with_traceback(error.__traceback__) from None
    note = f"With no data and no input_shape, the input is taken to be {model.graph.input_shape}."
    return dataclasses.replace(model, notes=(*model.notes, note))
