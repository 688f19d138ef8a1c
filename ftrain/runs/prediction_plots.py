"""Drawing a model's predictions beside their targets."""

from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.patches import Patch

from ftrain.errors import FtrainError
from ftrain.ir.losses import IGNORED, LOSSES, HostCrossEntropy
from ftrain.models.model import Model

_MOST_LINES, _MOST_CLASSES_IN_LEGEND = 4, 24
_CLASSES_IN_A_ROW = 12


@dataclass(frozen=True)
class Examples:
    model: Model
    x: np.ndarray  # raw samples
    labels: np.ndarray
    outputs: np.ndarray  # of the last layer, a row for each sample

    @property
    def height(self) -> float:
        """Of their picture, in inches."""
        return 4.8 if has_shape(self.model) else 3.4


def has_shape(model: Model) -> bool:
    """Whether the model's output is an image, a series or a copy of its input."""
    is_shaped = len(model.output_shape) > 1 and not (model.classes or model.target_names)
    return model.by_position or model.reconstructs or is_shaped


def draw(figure: FigureBase, examples: Examples) -> None:
    model = examples.model
    if model.by_position:
        _draw_class_maps(figure, examples)
    elif model.classes or (model.multi_label and not has_shape(model)):
        raise FtrainError(
            f"{model.name} gives classes for a whole sample; ftrain.plot_confusion and "
            "ftrain.plot_mistakes draw those"
        )
    else:
        truth = model.truth(examples.labels, examples.x)
        said = LOSSES[model.graph.loss].each(model.in_own_unit(examples.outputs))
        (_draw_shaped if has_shape(model) else _draw_quantities)(figure, examples, truth, said)


def _draw_class_maps(figure: FigureBase, examples: Examples) -> None:
    model, labels = examples.model, examples.labels
    logits = HostCrossEntropy(model.class_outputs).logits(examples.outputs)
    said = logits.argmax(axis=1).reshape(labels.shape)
    count = len(model.classes)
    if count <= 20:
        colours = colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))
    else:
        colours = colormaps["turbo"](np.linspace(0, 1, count))
    colours = np.vstack([colours, (0, 0, 0, 1)])  # IGNORED indexes the last
    panels = _panels(figure, examples, ("Input", "Target", "Prediction"))
    for sample, (first, *others) in enumerate(panels.T):
        _show(first, model.unscaled(examples.x[sample : sample + 1])[0])
        for axes, maps in zip(others, (labels, said), strict=True):
            aspect = "equal" if maps.shape[1] > 1 else "auto"
            axes.imshow(colours[maps[sample]], aspect=aspect, interpolation="nearest")
            axes.set(xticks=[], yticks=[])
    shown, names = np.union1d(labels, said), (*model.classes, "ignored")
    if len(shown) <= _MOST_CLASSES_IN_LEGEND:
        shown = np.roll(shown, -int(shown[0] == IGNORED))
        handles = [Patch(color=colours[number]) for number in shown]
        legend = figure.legend(
            handles,
            [names[number] for number in shown],
            loc="outside lower center",
            ncols=_CLASSES_IN_A_ROW,
            fontsize=8,
            columnspacing=1,
            handlelength=1,
        )
        for text in legend.get_texts():
            text.set_parse_math(False)


def _draw_shaped(
    figure: FigureBase, examples: Examples, truth: np.ndarray, said: np.ndarray
) -> None:
    model = examples.model
    shape: tuple[int, ...] = model.graph.shapes[model.graph.output]
    inputs = model.unscaled(examples.x)
    if model.reconstructs:
        # Outputs may hold the input's values in another order, or as one row.
        order = np.argsort(model.as_outputs(np.arange(inputs[0].size).reshape(inputs[:1].shape))[0])
        truth, said, shape = truth[:, order], said[:, order], inputs.shape[1:]
        rows = {"Input": truth, "Reconstruction": said, "Difference": abs(said - truth)}
    else:
        shape = _as_image(shape, model.output_shape)
        rows = {"Input": inputs, "Target": truth, "Prediction": said}
    panels, limits = _panels(figure, examples, tuple(rows)), (truth.min(), truth.max())
    for row, (title, values) in zip(panels, rows.items(), strict=True):
        for axes, sample in zip(row, values, strict=True):
            if values is inputs:
                _show(axes, sample)
            else:
                own = (0, limits[1] - limits[0]) if title == "Difference" else limits
                _show(axes, sample.reshape(shape), own)


def _draw_quantities(
    figure: FigureBase, examples: Examples, truth: np.ndarray, said: np.ndarray
) -> None:
    count = min(truth.shape[1], _MOST_LINES)
    for output, axes in enumerate(figure.subplots(1, count, squeeze=False)[0]):
        axes.plot(truth[:, output], said[:, output], ".", markersize=4)
        axes.axline((truth[0, output],) * 2, slope=1, color="grey", linewidth=1)
        axes.set(xlabel="Target", ylabel="Prediction")
        if names := examples.model.target_names:
            axes.set_title(names[output], parse_math=False)


def _as_image(shape: tuple[int, ...], declared: tuple[int, ...]) -> tuple[int, ...]:
    """A dense layer's row, in the shape that the model's author gave it."""
    return (1, 1, *declared)[-3:] if shape[1:] == (1, 1) else shape


def _panels(figure: FigureBase, examples: Examples, titles: tuple[str, ...]) -> np.ndarray:
    """A row for each title, and a column for each sample."""
    panels = figure.subplots(len(titles), len(examples.x), squeeze=False)
    for row, title in zip(panels, titles, strict=True):
        row[0].set_ylabel(title)
    return panels


def _show(axes: Axes, sample: np.ndarray, limits: tuple[float, float] | None = None) -> None:
    """An image as an image, and a series or a row of features as lines."""
    channels, rows, columns = sample.shape
    low, high = limits or (sample.min(), sample.max())
    span = (high - low) or 1
    if rows > 1:
        image = sample.transpose(1, 2, 0) if channels == 3 else sample[0]
        axes.imshow(np.clip((image - low) / span, 0, 1), cmap="gray", vmin=0, vmax=1)
    elif columns > 1 and channels > _MOST_LINES:
        axes.imshow(sample[:, 0], aspect="auto", vmin=low, vmax=high)
    else:
        axes.plot(sample[:, 0].T if columns > 1 else sample.ravel(), linewidth=1)
        axes.set_ylim(low - span / 10, high + span / 10)
    axes.set(xticks=[], yticks=[])
