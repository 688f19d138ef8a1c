"""`train`: the steps of a run, with its evaluations, checkpoints and progress bar."""

import logging
import math
import time
from contextlib import closing
from typing import Any

from ftrain.controllers.module import ModuleController
from ftrain.datasets.dataset import Dataset, Split
from ftrain.errors import DivergedError, FtrainError, for_caller
from ftrain.inference import scoring
from ftrain.inference.forward import Inference
from ftrain.inference.scoring import Evaluation
from ftrain.options import Hardware
from ftrain.parallel.world import OtherRankError, World
from ftrain.runs import storage
from ftrain.runs.run import Run
from ftrain.training import guessing, recipes, start
from ftrain.training.progress_bar import ProgressBar
from ftrain.training.step import Trainer
from ftrain.utilities import interrupts
from ftrain.utilities.files import PathLike

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 45
_SMALLEST_EVALUATION_BATCH = 32


def _is_run(path: PathLike) -> bool:
    """A run file may be replaced even if it lies in the data's folder, or is the model."""
    try:
        Run.load(path)
    except FtrainError:
        return False
    return True


class Training:
    def __init__(
        self,
        run: Run,
        dataset: Dataset,
        modules: ModuleController,
        hardware: Hardware,
        path: PathLike | None,
        evaluate: bool,
        everyone: World,
    ) -> None:
        self._everyone = everyone
        self._run = run
        self._modules = modules
        self._hardware = hardware
        self._path = path
        training, self._validation = start.training_splits(dataset, run.recipe)
        self._labels = training.y
        self._test = dataset.test if evaluate else None
        self._trainer = Trainer(run, training, modules, hardware)
        self._earlier = dict(run.report)
        self._images, self._seconds = 0, 0.0
        self._scored: tuple[int, Evaluation] | None = None
        self._saved_at = time.monotonic()

    def finish(self, show_progress: bool) -> None:
        run = self._run
        last = min((run.recipe.epochs or 0) * run.steps_per_epoch, run.step_limit or math.inf)
        log.info("Training %s on %s", run.model.name, self._modules.backend.describe()["device"])
        log.info("%s", recipes.describe(run.recipe, run.steps_per_epoch))
        if run.steps >= last:
            log.info(for_caller("The run is complete; raise --epochs or --steps to extend it."))
        self._save()
        try:
            with closing(ProgressBar(run, int(last), show_progress)) as bar:
                self._loop(int(last), bar)
            self._check_replicas()
            self._trainer.update_run()
            score = self._final_score()
            warning = guessing.warning(run, self._labels, score)
            self._save(score, warning)
            if warning and self._everyone.leads:
                log.warning("%s", for_caller(warning))
        except DivergedError as error:
            self._mark_diverged(error.args[0])
            raise
        except (KeyboardInterrupt, OtherRankError):
            with interrupts.held():
                self._save()
                if self._path:
                    resume = for_caller("--resume")
                    log.warning("Saved at step %d; go on with %s %s", run.steps, resume, self._path)
            raise

    def _mark_diverged(self, symptom: str) -> None:
        """The file keeps its last checkpoint, since the weights in memory are spoilt."""
        if self._path:
            saved = Run.load(self._path)
            saved.report["diverged"] = symptom
            storage.write(saved, self._path)

    def _loop(self, last: int, bar: ProgressBar) -> None:
        run = self._run
        first = run.steps
        while True:
            if run.steps and run.steps % run.steps_per_epoch == 0:
                self._end_epoch(run.steps // run.steps_per_epoch, run.steps < last)
            elif time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
                self._save()
            if run.steps >= last:
                return
            started = time.perf_counter()
            images = self._trainer.step()
            if run.steps == first + 2:
                self._images, self._seconds = 0, 0.0  # the first step also compiles
            self._images += images
            self._seconds += time.perf_counter() - started
            bar.advance(self._images / self._seconds)

    def _end_epoch(self, epoch: int, more: bool) -> None:
        self._check_replicas()
        history = self._run.history
        splits = {"test": self._test, "validation": self._validation}
        due = {n: s for n, s in splits.items() if s and len(history[f"{n}_loss"]) < epoch}
        if due:
            inference = self._inference(self._trainer.latest_model())
            scores = {name: scoring.score(inference, split) for name, split in due.items()}
            with interrupts.held():
                for name, score in scores.items():
                    self._record(name, score, epoch)
        if more:
            self._save()
            if due:
                self._trainer.load()

    def _check_replicas(self) -> None:
        """Each rank updates weights of its own, and they must never drift apart unseen."""
        if self._everyone.size > 1:
            facts = {"their weights (SHA-256)": self._trainer.latest_model().weights_sha256}
            self._everyone.agree(facts, "resume with the same NumPy and C library on every host")

    def _record(self, split: str, score: Evaluation, epoch: int) -> None:
        run = self._run
        for name, value in (("accuracy", score.accuracy), ("loss", score.loss)):
            series = run.history[f"{split}_{name}"]
            series += [math.nan] * (epoch - 1 - len(series))  # epochs that ran with --no-eval
            series.append(math.nan if value is None else value)
        if split == "test":
            self._scored = (run.steps, score)
        elif run.best_epoch is None or self._rank(epoch) > self._rank(run.best_epoch):
            run.best_epoch, run.model = epoch, self._trainer.latest_model()
            run.model.weights = {name: weight.copy() for name, weight in run.weights.items()}

    def _rank(self, epoch: int) -> tuple[float, float]:
        history = self._run.history
        accuracy = history["validation_accuracy"][epoch - 1]
        return 0 if math.isnan(accuracy) else accuracy, -history["validation_loss"][epoch - 1]

    def _final_score(self) -> Evaluation | None:
        run = self._run
        test: Split | None = self._test
        if not test:
            return None
        step = run.steps if run.best_epoch is None else run.best_epoch * run.steps_per_epoch
        if self._scored and self._scored[0] == step:
            return self._scored[1]
        return scoring.score(self._inference(run.model), test)

    def _inference(self, model: Any) -> Inference:
        batch_size = max(self._trainer.lowered.program.capacity, _SMALLEST_EVALUATION_BATCH)
        return Inference(self._modules, model, self._trainer.words, batch_size)

    def _save(self, score: Evaluation | None = None, warning: str | None = None) -> None:
        self._trainer.update_run()
        self._run.report = self._report(score) | {"warning": warning}
        if self._path:
            storage.write(self._run, self._path)
        self._saved_at = time.monotonic()

    def _report(self, score: Evaluation | None) -> dict[str, Any]:
        run, counters, earlier = self._run, self._trainer.counters, self._earlier
        report = {
            "model": run.model.name,
            "data": run.data["source"],
            "backend": self._hardware.backend,
            **self._modules.backend.describe(),
            "bits": run.recipe.bits,
            "optimizer": run.recipe.optimizer,
            "lr": run.recipe.lr,
            "classes": list(run.model.classes),
            "steps": run.steps,
            "loss": run.history["loss"][-1] if run.steps else None,
            **scoring.report(score, run.data),
            "clipped_inputs": self._trainer.clipped_inputs,
            "best_epoch": run.best_epoch,
            "images_per_second": (
                self._images / self._seconds if self._seconds else earlier.get("images_per_second")
            ),
            "weights_sha256": run.model.weights_sha256,
            "reconfigurations": earlier.get("reconfigurations", 0) + self._modules.reconfigurations,
            "replays": earlier.get("replays", 0) + counters.replays,
            "out": str(self._path) if self._path else None,
            "basis": {"test_accuracy": "measured", "images_per_second": "measured"},
        }
        cycles = counters.cycles.copy()
        cycles.update(earlier.get("module_cycles", {}))
        if cycles:
            elapsed = earlier.get("cycles", 0) + counters.cycles.total() - self._trainer.overlap
            report.update(cycles=elapsed, module_cycles=dict(cycles))
            report["basis"]["cycles"] = "measured" if report["backend"] == "board" else "simulated"
        return report
