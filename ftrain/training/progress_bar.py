"""The progress bar of a run: on standard error, or as a widget in a notebook."""

import math
import sys
import warnings

from ftrain.numbers import ceil_div
from ftrain.runs.run import Run
from ftrain.training.monitors import Monitor

_RECENT_STEPS = 20
_LOG_SECONDS = 5
_BAR = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}, {remaining} left]"
_COUNTER = "step {n}, {desc} [{elapsed}]"  # while the run's length is unknown


class ProgressBar(Monitor):
    """Shows the epoch, the recent loss, the last test and the speed."""

    def __init__(self, run: Run) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # without ipywidgets, the text bar serves
            from tqdm.auto import tqdm

        self._run = run
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(
            total=self._last_step,
            initial=run.steps,
            mininterval=0.2 if watched else _LOG_SECONDS,
            bar_format=_BAR if self._last_step else _COUNTER,
        )

    def after_step(self, rate: float, images_per_second: float) -> None:
        run = self._run
        recent = run.history["loss"][-_RECENT_STEPS:]
        text = f"loss {sum(recent) / len(recent):.4f}"
        if last := self._last_step if run.planned_steps else None:
            epoch, epochs = (ceil_div(steps, run.steps_per_epoch) for steps in (run.steps, last))
            text = f"epoch {epoch}/{epochs}, {text}"
            self._bar.total, self._bar.bar_format = max(last, run.steps), _BAR
        accuracy = run.history["test_accuracy"]
        if accuracy and not math.isnan(accuracy[-1]):
            text += f", test {accuracy[-1]:.2%}"
        self._bar.set_description_str(f"{text}, {images_per_second:,.0f} images/s", refresh=False)
        self._bar.update()

    def close(self) -> None:
        self._bar.close()

    @property
    def _last_step(self) -> int | None:
        return min(filter(None, (self._run.planned_steps, self._run.step_limit)), default=None)
