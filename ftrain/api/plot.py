"""`plot` and `plot_predictions`: pictures for which a model has to run."""

import logging
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ftrain.api.evaluate import opened_for_test
from ftrain.api.signatures import takes_options
from ftrain.errors import FtrainError
from ftrain.runs import plots, prediction_plots
from ftrain.runs.prediction_plots import Examples
from ftrain.runs.run import Run
from ftrain.utilities import files
from ftrain.utilities.files import PathLike

log = logging.getLogger(__name__)

_SHAPED_SAMPLES, _PLAIN_SAMPLES = 6, 500


def plot(
    *runs: Run | PathLike,
    out: PathLike | None = None,
    labels: list[str] | None = None,
    force: bool = False,
    data: Any = None,
) -> Figure:
    """Loss and accuracy curves, overlaid. `out` may end in .png, .pdf or .svg.

    Under the curves of a single run stand its predictions for `data`. A run whose outputs are
    images or series shows those for its own data without being asked.
    """
    if out:
        files.refuse_to_overwrite(out, force, [*runs, data])
    if data is not None and len(runs) != 1:
        raise FtrainError("predictions are drawn for one run at a time")
    loaded, labels = plots.labelled(runs, labels)
    examples = None
    if data is not None:
        examples = _examples(loaded[0], data, None, {})
    elif len(loaded) == 1 and prediction_plots.has_shape(loaded[0].model):
        try:
            examples = _examples(loaded[0], None, None, {})
        except FtrainError as error:
            log.warning("The plot has no predictions: %s", error)
    if examples:
        heights = (plots.CURVES_SIZE[1], examples.height)
        figure = plots.new_figure(plots.CURVES_SIZE[0], sum(heights))
        above, below = figure.subfigures(2, height_ratios=heights)  # type: ignore[misc]
        plots.draw_curves(above, loaded, labels)
        prediction_plots.draw(below, examples)
    else:
        figure = plots.plot(*loaded, labels=labels)
    if out:
        plots.save(figure, out, force)
    return figure


@takes_options("label ignore_class mean std image_size loss bits backend device")
def plot_predictions(
    model: Any,
    data: Any = None,
    *,
    count: int | None = None,
    out: PathLike | None = None,
    force: bool = False,
    **settings: Any,
) -> Figure:
    """Predictions beside their targets, for `count` of the samples that `evaluate` would score."""
    if out:
        files.refuse_to_overwrite(out, force, [model, data])
    examples = _examples(model, data, count, settings)
    figure = plots.new_figure(plots.CURVES_SIZE[0], examples.height)
    prediction_plots.draw(figure, examples)
    if out:
        plots.save(figure, out, force)
    return figure


def _examples(model: Any, data: Any, count: int | None, settings: dict[str, Any]) -> Examples:
    if count is not None and count < 1:
        raise FtrainError(f"count must be above 0, not {count}")
    # For so few samples, `ref` is done before another backend has compiled.
    with opened_for_test(model, data, {"backend": "ref", **settings}) as (inference, test):
        trained, split = inference.model, test.split
        count = count or (
            _SHAPED_SAMPLES if prediction_plots.has_shape(trained) else _PLAIN_SAMPLES
        )
        step = max(len(split) // count, 1)
        some = split.take(slice(0, step * count, step))
        return Examples(trained, np.asarray(some.x), some.y, inference.outputs(some.x))
