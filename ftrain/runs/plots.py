"""Pictures of runs and evaluations, as matplotlib figures."""

import base64
import html
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, FigureBase
from matplotlib.ticker import MaxNLocator

from ftrain.errors import FtrainError
from ftrain.inference.scoring import Evaluation
from ftrain.numbers import ceil_div
from ftrain.runs.run import Run
from ftrain.utilities import files
from ftrain.utilities.files import PathLike

CURVES_SIZE = (9, 3.4)  # inches
_SMOOTHED_POINTS = 100
_MOST_LABELLED_CLASSES = 25
_MISTAKES_A_ROW = 8


class _Picture(Figure):
    """A notebook shows a plain `Figure` only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        return _rendered(self, "png", dpi=100)


def new_figure(width: float, height: float) -> Figure:
    """In inches. It needs no display, and shows itself in a notebook."""
    return _Picture(figsize=(width, height), layout="constrained")


def plot(
    *runs: Run | PathLike,
    out: PathLike | None = None,
    labels: list[str] | None = None,
    force: bool = False,
) -> Figure:
    """Loss and accuracy curves, overlaid. `out` may end in .png, .pdf or .svg."""
    if out:
        files.refuse_to_overwrite(out, force, runs)
    figure = new_figure(*CURVES_SIZE)
    draw_curves(figure, *labelled(runs, labels))
    if out:
        save(figure, out, force)
    return figure


def labelled(
    runs: Sequence[Run | PathLike], labels: list[str] | None
) -> tuple[list[Run], list[str]]:
    """The runs, read where they are files, and a name for each."""
    if not runs:
        raise FtrainError("name at least one run")
    labels = labels or [run.model.name if isinstance(run, Run) else Path(run).stem for run in runs]
    if len(labels) != len(runs):
        raise FtrainError(f"there are {len(labels)} labels for {len(runs)} runs")
    return [run if isinstance(run, Run) else Run.load(run) for run in runs], labels


def draw_curves(figure: FigureBase, loaded: list[Run], labels: list[str]) -> None:
    """The loss, and beside it the accuracy; or the mean IoU, if every run has one."""
    has_iou = all(_by_epoch(run, "mean_iou") for run in loaded)
    series = [_by_epoch(run, "mean_iou" if has_iou else "accuracy") for run in loaded]
    panels = figure.subplots(1, 2 if any(series) else 1, squeeze=False)[0]
    lines = []
    for index, (run, accuracies) in enumerate(zip(loaded, series, strict=True)):
        colour = f"C{index % 10}"
        lines += _draw_loss(panels[0], run, colour)
        for name, values in accuracies.items():
            style = "o-" if name == "test" else "s--"
            epochs = np.arange(1, len(values) + 1)
            panels[1].plot(epochs, 100 * values, style, color=colour, markersize=3)
    panels[0].set(xlabel="Epoch", ylabel="Training loss", yscale="log")
    _literal(panels[0].legend(lines, labels).get_texts())
    if any(series):
        dashed = any("validation" in accuracies for accuracies in series)
        title = f"Test {'mean IoU' if has_iou else 'accuracy'} (%)"
        panels[1].set(xlabel="Epoch", ylabel=title + "; dashed: validation" * dashed)
        panels[1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    for panel in panels:
        panel.grid(alpha=0.3)


def plot_confusion(evaluation: Evaluation) -> Figure:
    """How often each true class was taken for each class."""
    counts = evaluation.confusion
    if counts is None:
        raise FtrainError("this evaluation has no confusion matrix")
    figure = new_figure(5.2, 4.4)
    axes = figure.subplots()
    figure.colorbar(
        axes.imshow(counts, cmap="Blues"),
        label="Samples" if evaluation.mean_iou is None else "Positions",
    )
    axes.set(xlabel="Predicted class", ylabel="True class")
    if len(counts) <= _MOST_LABELLED_CLASSES:
        names = evaluation.classes or [str(number) for number in range(len(counts))]
        slant = 90 if max(map(len, names)) > 2 else 0
        axes.set_xticks(range(len(counts)), names, rotation=slant, parse_math=False)
        axes.set_yticks(range(len(counts)), names, parse_math=False)
        for row, column in zip(*counts.nonzero(), strict=True):
            colour = "white" if counts[row, column] > counts.max() / 2 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", size=7, c=colour)
    return figure


def plot_mistakes(evaluation: Evaluation, images: np.ndarray, count: int = 16) -> Figure:
    """The samples whose true class got the lowest score. `images` are those that were evaluated."""
    labels, guesses, confidence = evaluation.labels, evaluation.predicted, evaluation.confidence
    if guesses is None or confidence is None or evaluation.true_scores is None:
        raise FtrainError("this evaluation has no classes to mistake")
    if images.ndim != 4 or len(images) != evaluation.samples or images.shape[1] not in (1, 3):
        raise FtrainError(
            f"give the {evaluation.samples} images that were evaluated, as in a data set's test.x"
        )
    worst = np.argsort(evaluation.true_scores, kind="stable")[: max(count, 1)]
    rows = ceil_div(len(worst), _MISTAKES_A_ROW)
    figure = new_figure(9, 1.5 * rows)
    names = evaluation.classes or range(len(evaluation.by_output["samples"]))
    for place, sample in enumerate(worst, 1):
        axes = figure.add_subplot(rows, _MISTAKES_A_ROW, place)
        image, guess = images[sample].transpose(1, 2, 0), guesses[sample]
        axes.imshow((image - image.min()) / (np.ptp(image) or 1), cmap="gray_r")
        title = f"true {names[labels[sample]]}\nsaid {names[guess]} ({confidence[sample]:.0%})"
        axes.set_title(title, size=9, parse_math=False)
        axes.set(xticks=[], yticks=[])
    return figure


def save(figure: Figure, out: PathLike, force: bool = False) -> None:
    files.refuse_to_overwrite(out, force)
    kind = Path(out).suffix[1:].lower()
    if kind not in ("png", "pdf", "svg", "jpg", "jpeg", "eps"):
        raise FtrainError(f"{out}: a plot's name must end in .png, .pdf, .svg, .jpg or .eps")
    files.write_atomically(out, _rendered(figure, kind, dpi=150))


def run_as_html(run: Run) -> str:
    """What a notebook shows for a run."""
    recipe, accuracy = run.recipe, run.test_accuracy
    numbers = "float32" if recipe.bits == "float" else f"{recipe.bits} bits"
    facts = {
        "Model": run.model.name,
        "Data": Path(run.data["source"]).name or "arrays",
        "Recipe": f"{recipe.optimizer} from {recipe.lr}, batch {recipe.batch_size}",
        "Numbers": f"{numbers}, on {run.report.get('backend')}",
        "Steps": f"{run.steps:,}",
        "Test accuracy": "none" if accuracy is None else f"{accuracy:.2%} (measured)",
    }
    if (rmse := run.report.get("test_rmse")) is not None:
        del facts["Test accuracy"]
        facts["Test RMSE"] = f"{rmse:.6g} (measured)"
    if (iou := run.report.get("test_mean_iou")) is not None:
        facts["Test mean IoU"] = f"{iou:.2%} (measured)"
    rows = "".join(f"<tr><th>{k}</th><td>{html.escape(v)}</td></tr>" for k, v in facts.items())
    picture = base64.b64encode(_rendered(plot(run), "png", dpi=80)).decode()
    return (
        f'<table>{rows}</table><img alt="Loss and accuracy" src="data:image/png;base64,{picture}">'
    )


def _rendered(figure: Figure, kind: str, dpi: int) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format=kind, dpi=dpi)
    return content.getvalue()


def _by_epoch(run: Run, figure: str) -> dict[str, np.ndarray]:
    series = {n: np.array(run.history.get(f"{n}_{figure}", [])) for n in ("test", "validation")}
    return {name: values for name, values in series.items() if np.isfinite(values).any()}


def _draw_loss(axes: Axes, run: Run, colour: str) -> list[Any]:
    """The mean over each stretch of steps; single steps are too noisy to compare."""
    loss = np.array(run.history["loss"])
    stretches = np.array_split(np.arange(run.steps), min(max(run.steps, 1), _SMOOTHED_POINTS))
    stretches = [steps for steps in stretches if steps.size]
    epochs = [(steps.mean() + 1) / run.steps_per_epoch for steps in stretches]
    return axes.plot(epochs, [loss[steps].mean() for steps in stretches], color=colour)


def _literal(texts: list[Any]) -> None:
    for text in texts:
        text.set_parse_math(False)
