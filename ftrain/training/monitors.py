"""What shows a run as it goes: TensorBoard's events, and a loss curve in a notebook."""

import math
import sys
import time
from pathlib import Path
from typing import Any

from ftrain.errors import FtrainError
from ftrain.runs.run import EPOCH_SERIES, MAP_SERIES, Run
from ftrain.utilities.files import PathLike

_FLUSH_SECONDS = 5
# A curve is drawn at most this often, and may take this share of the run's time.
_DRAW_SECONDS, _DRAW_SHARE = 1.0, 0.04


class Monitor:
    """Is told of a run's progress, and changes nothing in it."""

    def after_step(self, rate: float, images_per_second: float) -> None:
        """`rate` is the step's learning rate."""

    def after_epoch(self) -> None:
        """The run's history has the epoch's scores."""

    def close(self) -> None:
        """The run is over, or has failed."""


class EventLog(Monitor):
    """Writes the loss, the rate and each epoch's scores for TensorBoard, by the step's number."""

    def __init__(self, run: Run, folder: PathLike) -> None:
        from tensorboardX import SummaryWriter

        self._run = run
        try:
            # An absolute path is never taken for the address of a cloud store.
            path = Path(folder).expanduser().absolute()
            path.mkdir(parents=True, exist_ok=True)
            # A killed run may have logged steps past its checkpoint, which come again.
            again = run.steps + 1 if run.steps else None
            self._writer = SummaryWriter(str(path), purge_step=again, flush_secs=_FLUSH_SECONDS)
        except OSError as error:
            raise FtrainError(f"cannot log to the folder {folder}: {error.strerror}") from None

    def after_step(self, rate: float, images_per_second: float) -> None:
        run = self._run
        self._writer.add_scalar("train/loss", run.history["loss"][-1], run.steps)
        self._writer.add_scalar("train/lr", rate, run.steps)

    def after_epoch(self) -> None:
        run = self._run
        for name in (*EPOCH_SERIES, *MAP_SERIES):
            for value in run.history.get(name, [])[run.epochs - 1 : run.epochs]:
                if not math.isnan(value):
                    self._writer.add_scalar(name.replace("_", "/", 1), value, run.steps)

    def close(self) -> None:
        self._writer.close()


def in_notebook() -> bool:
    """Whether output goes to a Jupyter front end, which can show a picture."""
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


class LiveCurve(Monitor):
    """Draws the run's curves in a notebook's cell, and again in that place as they grow."""

    def __init__(self, run: Run) -> None:
        self._run, self._drawn_steps = run, run.steps
        self._due = time.monotonic() + _DRAW_SECONDS
        self._display: Any = None

    def after_step(self, rate: float, images_per_second: float) -> None:
        if time.monotonic() >= self._due:
            self._draw()

    def close(self) -> None:
        if self._display or self._run.steps > self._drawn_steps:
            self._draw()

    def _draw(self) -> None:
        from IPython.display import display

        from ftrain.runs import plots  # matplotlib is slow to import

        started, figure = time.monotonic(), plots.plot(self._run)
        if self._display:
            self._display.update(figure)
        else:
            self._display = display(figure, display_id=True)
        now = time.monotonic()
        self._due = now + max(_DRAW_SECONDS, (now - started) / _DRAW_SHARE)
