"""The loop of `train`: a run's steps, with its evaluations, checkpoints and callbacks."""

import logging
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from ftrain.errors import DivergedError, for_caller
from ftrain.inference.scoring import Evaluation
from ftrain.loading.minibatches import Batch
from ftrain.parallel.world import OtherRankError, World
from ftrain.runs import storage
from ftrain.runs.run import Run
from ftrain.training import guessing, recipes
from ftrain.training.monitors import EventLog, LiveCurve, Monitor, in_notebook
from ftrain.training.progress_bar import ProgressBar
from ftrain.training.reports import Reporter
from ftrain.training.sources import Source
from ftrain.training.step import Stepper
from ftrain.utilities import interrupts
from ftrain.utilities.files import PathLike

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 45

Callback = Callable[[Run], Any]


class Training:
    """Takes a run to its end, and saves it in `path` on the way, if that is given."""

    def __init__(
        self,
        source: Source,
        stepper: Stepper,
        everyone: World,
        path: PathLike | None,
        evaluate: bool,
        callbacks: Sequence[Callback],
    ) -> None:
        self._source, self._stepper, self._everyone = source, stepper, everyone
        self._run, self._reporter = source.run, Reporter(stepper)
        self._path, self._callbacks = path, callbacks
        self._monitors: list[Monitor] = []
        self._parts = [p for p in ("test", "validation")[not evaluate :] if p in source.scored]
        self._scored: tuple[int, Evaluation] | None = None  # the last test, and its step
        self._is_called_off = False
        self._saved_at = time.monotonic()

    def finish(self, show_progress: bool, events: PathLike | None) -> None:
        """Train to the end, test the result, and save it. `events` is TensorBoard's folder."""
        run, device = self._run, self._stepper.modules.backend.describe()["device"]
        log.info("Training %s on %s", run.model.name, device)
        log.info("%s", recipes.describe(run.recipe, run.planned_steps and run.steps_per_epoch))
        if self._is_over:
            option = "--patience" if self._stopped_by else "--epochs or --steps"
            log.info(for_caller(f"The run is complete; raise {option} to extend it."))
        self._monitors = [EventLog(run, events)] if events else []
        try:
            self._loop(show_progress and not self._is_over)
            self._check_replicas()
            self._stepper.update_run()
            score = self._final_score()
            warning = guessing.warning(run, self._source.training_samples(), score)
            self._save(score, warning=warning, stopped_by=self._stopped_by)
            if warning and self._everyone.leads:
                log.warning("%s", for_caller(warning))
        except DivergedError as error:
            self._mark_diverged(error.args[0])
            raise
        except (KeyboardInterrupt, OtherRankError):
            self._save_to_resume()
            raise

    def _loop(self, show_progress: bool) -> None:
        run = self._run
        try:
            self._save()
            if show_progress:
                self._monitors += [ProgressBar(run), *[LiveCurve(run)] * in_notebook()]
            if run.steps and run.steps in run.epoch_ends[-1:]:
                self._score_epoch()  # the run may have been stopped before it could
            while not self._is_over:
                if self._train_epoch():
                    self._end_epoch()
        finally:
            for monitor in self._monitors:
                monitor.close()

    def _train_epoch(self) -> bool:
        """Take the rest of the epoch's steps. Returns whether `--steps` let it reach its end."""
        run, stepper, reporter = self._run, self._stepper, self._reporter
        limit = run.step_limit or math.inf
        end = (run.epoch_ends or [0])[-1] + run.steps_per_epoch if run.planned_steps else None
        stepper.reload()
        with closing(self._minibatches()) as minibatches:
            started = time.perf_counter()
            for x, y in minibatches:
                if run.steps >= limit:  # a loader that is longer than it said
                    return False
                stepper.step(x, y)
                reporter.count(len(x), time.perf_counter() - started)
                for monitor in self._monitors:
                    monitor.after_step(stepper.rate, reporter.images_per_second or 0)
                if run.steps != end:
                    if run.steps >= limit:
                        return False
                    if self._path and time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
                        self._save()
                started = time.perf_counter()
        return True

    def _minibatches(self) -> Generator[Batch, None, None]:
        with self._saved_if_it_fails():
            yield from self._source.rest_of_epoch()

    def _end_epoch(self) -> None:
        with interrupts.held():
            self._source.end_epoch()
            self._source.mark_epoch_start()
        self._score_epoch()
        if self._callbacks:
            scored = self._scored
            self._reporter.update_run(self._path, scored and scored[1])
            with self._saved_if_it_fails():
                answers = [callback(self._run) for callback in self._callbacks]
            self._is_called_off = any(map(_is_true, answers))
            self._everyone.agree(
                {"a callback's stop": self._is_called_off}, "stop all ranks at once"
            )
            self._source.mark_epoch_start()
        if not self._is_over:
            self._save()

    def _score_epoch(self) -> None:
        self._check_replicas()
        run = self._run
        if due := [part for part in self._parts if len(run.history[f"{part}_loss"]) < run.epochs]:
            inference = self._stepper.inference(self._stepper.latest_model())
            with self._saved_if_it_fails():
                scores = {part: self._source.score(part, inference) for part in due}
            with interrupts.held():
                for part, score in scores.items():
                    self._record(part, score)
            for monitor in self._monitors:
                monitor.after_epoch()

    def _record(self, part: str, score: Evaluation) -> None:
        run, figures = self._run, score.figures
        names = ["accuracy", "loss"] + ["mean_iou"] * (figures.get("mean_iou") is not None)
        for name in names:
            series, value = run.history.setdefault(f"{part}_{name}", []), figures[name]
            series += [math.nan] * (run.epochs - 1 - len(series))  # epochs that ran with --no-eval
            series.append(math.nan if value is None else value)
        if part == "test":
            self._scored = (run.steps, score)
        elif self._stepper.is_pruning:
            return
        elif run.best_epoch is None or self._rank(run.epochs) > self._rank(run.best_epoch):
            run.best_epoch, run.model = run.epochs, self._stepper.snapshot()

    def _rank(self, epoch: int) -> tuple[float, float]:
        """How good an epoch is on the validation samples; more is better."""
        history = self._run.history
        score = history.get("validation_mean_iou", history["validation_accuracy"])[epoch - 1]
        return 0 if math.isnan(score) else score, -history["validation_loss"][epoch - 1]

    @property
    def _is_over(self) -> bool:
        run = self._run
        is_cut_short = run.steps >= (run.step_limit or math.inf) or self._stopped_by
        return bool(is_cut_short) or run.epochs >= (run.recipe.epochs or 0)

    @property
    def _stopped_by(self) -> str | None:
        """What ends the run before its length, if anything does."""
        run, patience = self._run, self._run.recipe.patience
        if self._is_called_off:
            return "callback"
        scored = len(run.history["validation_loss"])
        is_spent = patience and run.best_epoch and scored - run.best_epoch >= patience
        return "patience" if is_spent and run.epochs < (run.recipe.epochs or 0) else None

    def _check_replicas(self) -> None:
        """Each rank updates weights of its own, and they must never drift apart unseen."""
        if self._everyone.size > 1:
            facts = {"their weights (SHA-256)": self._stepper.latest_model().weights_sha256}
            self._everyone.agree(facts, "resume with the same NumPy and C library on every host")

    def _final_score(self) -> Evaluation | None:
        run = self._run
        if "test" not in self._parts:
            return None
        step = run.steps if run.best_epoch is None else run.epoch_ends[run.best_epoch - 1]
        if self._scored and self._scored[0] == step:
            return self._scored[1]
        with self._saved_if_it_fails():
            return self._source.score("test", self._stepper.inference(run.model))

    def _save(self, score: Evaluation | None = None, **more: Any) -> None:
        self._reporter.update_run(self._path, score, **more)
        if self._path:
            storage.write(self._run, self._path)
        self._saved_at = time.monotonic()

    def _save_to_resume(self) -> None:
        with interrupts.held():
            self._save()
            if self._path:
                resume = for_caller("--resume")
                log.warning(
                    "Saved at step %d; go on with %s %s", self._run.steps, resume, self._path
                )

    @contextmanager
    def _saved_if_it_fails(self) -> Iterator[None]:
        """A fault in the user's data or callback loses no step."""
        try:
            yield
        except OtherRankError:
            raise
        except Exception:
            self._save_to_resume()
            raise

    def _mark_diverged(self, symptom: str) -> None:
        """The file keeps its last checkpoint, since the weights in memory are spoilt."""
        if self._path:
            saved = Run.load(self._path)
            saved.report["diverged"] = symptom
            storage.write(saved, self._path)


def _is_true(answer: Any) -> bool:
    """Only a truth value stops a run, and not whatever a callback's last call happens to return."""
    return (answer.item() if getattr(answer, "shape", None) == () else answer) is True
