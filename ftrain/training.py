"""`train`: the steps of a run, with its evaluations, checkpoints and progress bar."""

import dataclasses
import hashlib
import importlib.metadata
import logging
import math
import time
from contextlib import ExitStack, closing
from typing import Any

from ftrain import files, guessing, interrupts, options, preparation, recipes, runfile, scoring
from ftrain.controllers.module import ModuleController
from ftrain.datasets.dataset import Dataset, Split
from ftrain.errors import DivergedError, FtrainError, for_caller
from ftrain.files import PathLike
from ftrain.inference import Inference
from ftrain.keywords import takes_options
from ftrain.options import Hardware, Recipe, flag
from ftrain.parallel.data import shard
from ftrain.parallel.groups import check_devices
from ftrain.parallel.world import OtherRankError, World, world
from ftrain.progress import ProgressBar
from ftrain.run import Run
from ftrain.scoring import Evaluation
from ftrain.targets import load_target
from ftrain.trainer import Trainer

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 45
_SMALLEST_EVALUATION_BATCH = 32
_SAME_START = "give every rank the same model, data and options"
_OWN_TO_A_HOST = ("device", "board", "waveform")


@takes_options(Recipe, Hardware)
def train(
    model: Any = None,
    data: Any = None,
    *,
    out: PathLike | None = None,
    resume: PathLike | None = None,
    force: bool = False,
    steps: int | None = None,
    evaluate: bool = True,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train `model` on `data`, by default the shipped sample of MNIST.

    The run is saved in `out`, if that is given, and `force` lets it replace a file.
    `resume` continues the run in that file instead. `steps` stops it after so many minibatches.
    `evaluate` tests it after each epoch, and `progress` shows a bar.
    Under `mpiexec`, every rank makes this call and gets the run; only rank 0 prints and writes.
    """
    everyone = world()
    with interrupts.caught(), everyone.together(), ExitStack() as stack:
        given, hardware = options.split(settings)
        _check_request(model, out, resume, steps)
        everyone.agree({"--resume": bool(resume)}, _SAME_START)
        path = (resume or out) if everyone.leads else None
        if path:
            stack.enter_context(files.sole_writer(path))
        if resume:
            run = everyone.load_run(resume)
            dataset = preparation.resume_run(run, data, given, steps)
        else:
            if path:
                files.refuse_to_overwrite(path, force, () if _is_run(path) else (model, data))
            run, dataset = preparation.new_run(model, data, Recipe(**given), steps)
        everyone.agree(_starting_facts(run, hardware, evaluate), _SAME_START)
        hardware = _planned(run, hardware, everyone.size)
        backend = stack.enter_context(closing(everyone.open_backend(hardware)))
        modules = ModuleController(backend, hardware.strategy or "resident")
        training = Training(run, dataset, modules, hardware, path, evaluate, everyone)
        training.finish(progress and everyone.leads)
    return run


def _check_request(model: Any, out: Any, resume: Any, steps: int | None) -> None:
    if steps is not None and steps < 1:
        raise FtrainError(f"--steps must be above 0, not {steps}")
    if model is None and resume is None:
        raise FtrainError("name a model to train, or a run to --resume")
    if resume and out:
        raise FtrainError("--resume continues in its own file; leave out --out")


def _is_run(path: PathLike) -> bool:
    """A run file may be replaced even if it lies in the data's folder, or is the model."""
    try:
        Run.load(path)
    except FtrainError:
        return False
    return True


def _planned(run: Run, hardware: Hardware, ranks: int) -> Hardware:
    """The planner chooses what the options leave open, where that makes a difference."""
    if hardware.target:
        load_target(hardware.target)  # a wrong name should not wait for the end of the run
    if run.recipe.bits == "float" or (hardware.devices == 1 and hardware.backend != "rtl"):
        return hardware
    from ftrain.planning.plans import training_program
    from ftrain.planning.timeline import settled

    check_devices(hardware)
    program = training_program(run.model.graph, run.recipe, run.data["training_samples"])
    return settled(shard(program, ranks), hardware)


def _starting_facts(run: Run, hardware: Hardware, evaluate: bool) -> dict[str, Any]:
    """What every rank must have the same of, with each cause before what follows from it."""
    model = run.model
    given = dataclasses.asdict(run.recipe) | dataclasses.asdict(hardware)
    for name in ("epochs", "lr", "head_lr", "warmup", "weight_decay"):
        given[name] = given.pop(name)
    return {
        "ftrain's version": importlib.metadata.version("ftrain"),
        "--steps": run.step_limit,
        "--no-eval": not evaluate,
        **{flag(name): given[name] for name in ("seed", "label")},
        "their data (SHA-256)": run.data["sha256"],
        **{flag(name): value for name, value in given.items() if name not in _OWN_TO_A_HOST},
        "their model (SHA-256)": hashlib.sha256(model.graph.to_json().encode()).hexdigest(),
        "their weights (SHA-256)": model.weights_sha256,
        "the input's scaling": model.preprocess and [model.preprocess.mean, model.preprocess.std],
    }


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
        training, self._validation = preparation.training_splits(dataset, run.recipe)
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
            runfile.write(saved, self._path)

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
            runfile.write(self._run, self._path)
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
