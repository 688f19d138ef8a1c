"""The progress bar of a run: on standard error, or as a widget in a notebook."""

import math
import sys
import warnings

from ftrain.numbers import ceil_div
from ftrain.runs.run import Run

_RECENT_STEPS = 20
_LOG_SECONDS = 5


class ProgressBar:
    def __init__(self, run: Run, last_step: int, shown: bool) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # without ipywidgets, the text bar serves
            from tqdm.auto import tqdm

        self._run = run
        self._epochs = ceil_div(last_step, run.steps_per_epoch)
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._bar = tqdm(
            total=last_step,
            initial=run.steps,
            disable=not shown or run.steps >= last_step,
            mininterval=0.2 if watched else _LOG_SECONDS,
            bar_format="{percentage:3.0f}%|{bar}| {desc} [{elapsed}, {remaining} left]",
        )

    def advance(self, images_per_second: float) -> None:
        if self._bar.disable:
            return
        run = self._run
        recent = run.history["loss"][-_RECENT_STEPS:]
        epoch = (run.steps - 1) // run.steps_per_epoch + 1
        text = f"epoch {epoch}/{self._epochs}, loss {sum(recent) / len(recent):.4f}"
        accuracy = run.history["test_accuracy"]
        if accuracy and not math.isnan(accuracy[-1]):
            text += f", test {accuracy[-1]:.2%}"
        self._bar.set_description_str(f"{text}, {images_per_second:,.0f} images/s", refresh=False)
        self._bar.update()

    def close(self) -> None:
        self._bar.close()
