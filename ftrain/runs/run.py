"""A training run: all that is needed to resume, evaluate, export or repeat it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ftrain.models import units
from ftrain.models.model import Model
from ftrain.numbers import ceil_div
from ftrain.options import Recipe
from ftrain.utilities.files import PathLike

if TYPE_CHECKING:
    from pandas import DataFrame

EPOCH_SERIES = ("test_accuracy", "test_loss", "validation_accuracy", "validation_loss")
# Only a model that gives a class for each pixel or time step has these.
MAP_SERIES = ("test_mean_iou", "validation_mean_iou")


@dataclass
class Progress:
    """All that the next step needs, beside its minibatch."""

    weights: dict[str, np.ndarray]
    optimiser: dict[str, np.ndarray] = field(default_factory=dict)
    ranges: dict[str, list[int]] = field(default_factory=dict)  # of the last steps
    offsets: dict[str, list[int]] = field(default_factory=dict)  # of the channels' exponents
    # The state of each random generator that a user's loader draws from, as the epoch began.
    generators: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass
class Stream:
    """What a run knows of data that came one minibatch at a time, from a loader or by hand."""

    by_hand: bool  # through `Trainer.step`
    steps_per_epoch: int  # 0 while it is unknown
    epochs_are_default: bool = False  # and so to be chosen anew, once an epoch's length is known
    epoch_ends: list[int] = field(default_factory=list)  # the steps taken as each pass ended
    input_exponent: int | None = None  # the range that the first minibatch showed


@dataclass
class Run:
    """A model with the record of its training: its options, its history and its report.

    `model` is the last step's, or with validation, the best epoch's.
    """

    model: Model
    recipe: Recipe
    progress: Progress
    data: dict[str, Any]  # source, sha256, training_samples
    step_limit: int | None = None
    best_epoch: int | None = None
    # `loss` has a value for each step, the others for each epoch.
    history: dict[str, list[float]] = field(
        default_factory=lambda: {name: [] for name in ("loss", *EPOCH_SERIES)}
    )
    report: dict[str, Any] = field(default_factory=dict)  # what `train --json` prints
    versions: dict[str, str] = field(default_factory=dict)
    # What each sample of the data serves as, a `holdout.Role`. None in a run of format 1.
    roles: np.ndarray | None = None
    stream: Stream | None = None  # None where ftrain read the data itself

    @property
    def steps(self) -> int:
        return len(self.history["loss"])

    @property
    def steps_per_epoch(self) -> int:
        """A stream of unknown length counts as one epoch, as far as it has come."""
        if self.stream:
            return self.stream.steps_per_epoch or max(self.steps, 1)
        return ceil_div(self.data["training_samples"], self.recipe.batch_size)

    @property
    def planned_steps(self) -> int:
        """The length that the schedule spans; 0 while it is unknown."""
        is_known = not self.stream or self.stream.steps_per_epoch
        return (self.recipe.epochs or 0) * self.steps_per_epoch if is_known else 0

    @property
    def epoch_ends(self) -> Sequence[int]:
        """The number of steps that had been taken at the end of each epoch so far."""
        if self.stream and not (self.stream.by_hand and self.stream.steps_per_epoch):
            return self.stream.epoch_ends
        return range(self.steps_per_epoch, self.steps + 1, self.steps_per_epoch)

    @property
    def epochs(self) -> int:
        """How many epochs are complete."""
        return len(self.epoch_ends)

    @property
    def weights(self) -> dict[str, np.ndarray]:
        return self.model.weights

    @property
    def test_accuracy(self) -> float | None:
        return self.report.get("test_accuracy")

    def __repr__(self) -> str:
        return f"<Run of {self.model.name}: {self.steps} steps, accuracy {self.test_accuracy}>"

    def _repr_html_(self) -> str:
        from ftrain.runs import plots

        return plots.run_as_html(self)

    def history_frame(self) -> "DataFrame":
        """A row for each step. The figures of an epoch stand in the row of its last step."""
        import pandas as pd

        step = pd.RangeIndex(1, self.steps + 1, name="step")
        frame = pd.DataFrame({"epoch": step / self.steps_per_epoch}, index=step)
        frame["loss"] = self.history["loss"]
        for name in (*EPOCH_SERIES, *MAP_SERIES):
            if values := self.history.get(name):
                frame[name] = pd.Series(values, self.epoch_ends[: len(values)])
        return frame

    def load_into(self, module: Any) -> Any:
        """Copy the weights and running statistics into the module that was trained. Returns it."""
        from ftrain.onnx import state_dicts

        state_dicts.load_into(units.in_own_unit(self.model), module)
        return module

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write the run file. `force` lets it replace a file."""
        from ftrain.runs import storage
        from ftrain.utilities import files

        files.refuse_to_overwrite(path, force, [self.data["source"]])
        storage.write(self, path)

    @staticmethod
    def is_file(path: PathLike) -> bool:
        """Whether `path` is HDF5, and so meant as a run file."""
        import h5py

        return h5py.is_hdf5(path)

    @staticmethod
    def load(path: PathLike) -> "Run":
        """Read a run file, and check it."""
        from ftrain.runs import storage

        run = storage.read(path)
        run.model.warn(path)
        return run
