"""A training run: all that is needed to resume, evaluate, export or repeat it."""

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


@dataclass
class Progress:
    """Where the optimiser stands."""

    weights: dict[str, np.ndarray]
    optimiser: dict[str, np.ndarray] = field(default_factory=dict)
    ranges: dict[str, list[int]] = field(default_factory=dict)  # of the last steps
    offsets: dict[str, list[int]] = field(default_factory=dict)  # of the channels' exponents


@dataclass
class Run:
    """`model` is the result: the last step's, or with `validation`, the best epoch's."""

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

    @property
    def steps(self) -> int:
        return len(self.history["loss"])

    @property
    def steps_per_epoch(self) -> int:
        return ceil_div(self.data["training_samples"], self.recipe.batch_size)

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
        for name in EPOCH_SERIES:
            if values := self.history[name]:
                frame[name] = pd.Series(
                    values, np.arange(1, len(values) + 1) * self.steps_per_epoch
                )
        return frame

    def load_into(self, module: Any) -> Any:
        """Copy the weights and running statistics into the module that was trained. Returns it."""
        from ftrain.onnx import state_dicts

        state_dicts.load_into(units.in_own_unit(self.model), module)
        return module

    def save(self, path: PathLike, force: bool = False) -> None:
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
        from ftrain.runs import storage

        return storage.read(path)
