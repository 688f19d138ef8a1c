"""Finding again the data that a stored run was trained on."""

import dataclasses
import logging
from typing import Any

from ftrain.datasets.dataset import Dataset
from ftrain.errors import FtrainError
from ftrain.loading import holdout, pairing, samples
from ftrain.models.model import Model
from ftrain.runs.run import Run

log = logging.getLogger(__name__)


def own_data(run: Run) -> str:
    if not run.data["source"]:
        if run.stream:
            raise FtrainError("the run was trained on a loader or by a Trainer; pass `data`")
        raise FtrainError("the run was trained on arrays; pass them again as `data`")
    return run.data["source"]


def recall_samples(
    source: Any, model: Model, data: Any = None, dataset: Dataset | None = None
) -> None:
    """Give the model of a format-1 run the fingerprints that its file lacks, from its data.

    `data` is what the user gave now, and `dataset` is that, fitted to the model.
    """
    if not isinstance(source, Run) or source.stream or model.seen is not None:
        return
    path = source.data["source"]
    for candidate in (path or None, data):
        try:
            own = None if candidate is None else read_for(source, candidate)
        except (FtrainError, OSError):
            continue
        if own and own.sha256 == source.data["sha256"]:
            holdout.remember(own, model, holdout.roles_in_format_1(own, source.recipe))
            return
    cause = f"{path} has changed or is gone" if path else "its arrays are not at hand"
    if dataset and path and dataset.source == path:
        holdout.remember(dataset, model)
        cause = f"{path} has changed since"
    log.warning(
        "This run's file does not list its training samples, and %s, so it may have been "
        "trained on any of the samples that it is tested on.",
        cause,
    )


def read_for(run: Run, data: Any) -> Dataset:
    model = dataclasses.replace(run.model)
    return pairing.fit(samples.read_data(data, run.recipe, model), model, run.recipe)[1]
