"""`Trainer`: training steps that the user's own loop calls."""

import logging
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from ftrain import options
from ftrain.api.evaluate import Predictions, predictions
from ftrain.api.signatures import takes_options
from ftrain.api.train import planned
from ftrain.controllers.module import ModuleController
from ftrain.errors import FtrainError
from ftrain.loading import pairing
from ftrain.options import Hardware, Recipe, flag
from ftrain.parallel.groups import open_devices
from ftrain.runs import storage
from ftrain.runs.run import Run
from ftrain.training import loaders, recipes, schedules, stream_start
from ftrain.training.monitors import EventLog
from ftrain.training.reader import Reader
from ftrain.training.reports import Reporter
from ftrain.training.stream_step import StreamStepper
from ftrain.utilities import files
from ftrain.utilities.files import PathLike

logger = logging.getLogger(__name__)


class Trainer:
    """Trains a model one minibatch at a time, on data as it arrives. A `with` block closes it."""

    @takes_options(Recipe, Hardware)
    def __init__(
        self,
        model: Any,
        example: Any = None,
        *,
        total_steps: int | None = None,
        steps_per_epoch: int | None = None,
        log: PathLike | None = None,
        **settings: Any,
    ) -> None:
        """Load `model` on the backend, for minibatches like `example`, which is `(x, y)`.

        The example is not trained on. The rate is constant, unless the run is given a length:
        `total_steps`, or `epochs` and `steps_per_epoch`. `log` is a folder for TensorBoard.
        A run that a Trainer saved goes on where it was, and needs no example.
        """
        given, hardware = options.split(settings)
        per_epoch = _steps_per_epoch(given, total_steps, steps_per_epoch)
        source, batch = pairing.opened(model), None
        self._own_files = set[Path]()
        if run := stream_start.continued_by_hand(source, given, per_epoch):
            reader = Reader(run.model, run.recipe)
            self._own_files.update(path.resolve() for path in files.paths_among([model]))
        elif example is None:
            raise FtrainError("a new Trainer needs example=(x, y), a minibatch like those to come")
        else:
            pair = loaders.pair(example)
            run, reader, batch = stream_start.new_by_hand(source, pair, given, per_epoch)
        hardware = planned(run, hardware)
        with ExitStack() as stack:
            backend = stack.enter_context(closing(open_devices(hardware)))
            modules = ModuleController(backend, hardware.strategy or "resident")
            stepper = StreamStepper(run, reader, batch, modules, hardware)
            self._stepper, self._reporter = stack.enter_context(closing(stepper)), Reporter(stepper)
            self._events = stack.enter_context(closing(EventLog(run, log))) if log else None
            self._resources: ExitStack | None = stack.pop_all()
        self._model_source = model if isinstance(model, str | Path) else None
        self._has_warned = False
        logger.info("%s", recipes.describe(run.recipe, per_epoch if "epochs" in given else 0))

    def step(self, x: Any, y: Any) -> float:
        """Train on one minibatch, in arrays or tensors, and return its loss before the update."""
        started, stepper = time.perf_counter(), self._open()
        run, recipe = stepper.run, stepper.run.recipe
        if run.steps >= run.planned_steps and recipe.schedule in schedules.NEED_A_LENGTH:
            raise FtrainError(
                f"the {recipe.schedule} schedule has ended, after {run.steps:,} steps; "
                "for a stream with no end, give no length"
            )
        inputs = stepper.reader.samples(x)
        if len(inputs) > recipe.batch_size:
            raise FtrainError(
                f"the minibatch has {len(inputs):,} samples, but the Trainer takes up to "
                f"{recipe.batch_size:,}; give it a larger example, or --batch-size"
            )
        loss = stepper.step(inputs[:], stepper.reader.labels(y, len(inputs)))
        self._reporter.count(len(inputs), time.perf_counter() - started)
        if self._events:
            self._events.after_step(stepper.rate, 0)
        return loss

    def predict(self, x: Any) -> Predictions:
        """What the model now says of any number of samples, as `ftrain.predict` gives it."""
        stepper = self._open()
        inputs = stepper.reader.samples(x)
        inference = stepper.inference(stepper.latest_model(), aside=True)
        found = predictions(inference, list(map(str, range(len(inputs)))), inputs)
        if found.saturations and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "Some values were clipped, as they lie beyond those of the last steps. "
                "Each prediction counts them in `saturations`."
            )
        return found

    def add_classes(self, *labels: int | str) -> None:
        """Give the model an output for each of these labels that is no class yet."""
        stepper = self._open()
        stepper.reader.add_labels(labels)
        stepper.adapt()

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write a run file. Only `force` replaces one that is not an earlier save of this run."""
        if Path(path).resolve() not in self._own_files:
            is_run = storage.is_run(path)
            files.refuse_to_overwrite(path, force, [] if is_run else [self._model_source])
        run = self.run
        run.report["out"] = str(path)
        with files.sole_writer(path):
            storage.write(run, path)
        self._own_files.add(Path(path).resolve())

    @property
    def run(self) -> Run:
        """The run so far: its `weights` and `history`, and a model for every other function."""
        if self._resources:
            self._reporter.update_run(None)
        elif self._stepper.lacks_weights:
            raise FtrainError("the weights were lost with the device; go on from the last save")
        return self._stepper.run

    @property
    def steps(self) -> int:
        return self._stepper.run.steps

    @property
    def classes(self) -> tuple[str, ...]:
        return self._stepper.run.model.classes

    def close(self) -> None:
        """Release the device. `run` and `save` still work."""
        if self._resources:
            with self._resources:
                try:
                    self._reporter.update_run(None)
                finally:
                    self._resources = None

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Trainer of {self._stepper.run.model.name}: {self.steps} steps>"

    def _open(self) -> StreamStepper:
        if not self._resources:
            raise FtrainError("this Trainer is closed; to go on, give its `run` to a new one")
        return self._stepper


def _steps_per_epoch(given: dict[str, Any], total: int | None, per_epoch: int | None) -> int:
    """The length of an epoch, or 0. `total` steps are one epoch, which is noted in `given`."""
    for name in given.keys() & {"validation", "patience"}:
        raise FtrainError(f"{flag(name)} is for `train`; a Trainer holds no samples out")
    for name, count in (("total_steps", total), ("steps_per_epoch", per_epoch)):
        if count is not None and not (hasattr(count, "__index__") and count > 0):
            raise FtrainError(f"{name}= must be a whole number above 0, not {count!r}")
    if (total and (per_epoch or "epochs" in given)) or ("epochs" in given and not per_epoch):
        raise FtrainError(
            "a Trainer's length is total_steps=, or else epochs= and steps_per_epoch="
        )
    if total:
        given["epochs"] = 1
    return int(total or per_epoch or 0)
