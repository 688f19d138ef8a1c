"""Where `train` gets its minibatches and its scores: a data set that ftrain read, or loaders."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection, Generator, Iterator
from contextlib import closing

import numpy as np

from ftrain.controllers.data import ordered_batches
from ftrain.controllers.module import ModuleController
from ftrain.datasets.dataset import Dataset, Split
from ftrain.datasets.lazy import Samples
from ftrain.errors import FtrainError
from ftrain.inference import scoring
from ftrain.inference.forward import CALIBRATION_BATCH, Inference
from ftrain.inference.scoring import Evaluation
from ftrain.ir.losses import IGNORED
from ftrain.loading.minibatches import Batch, minibatches
from ftrain.options import Hardware
from ftrain.runs.run import Run
from ftrain.training import generators, recipes
from ftrain.training.loaders import Loader
from ftrain.training.reader import Reader
from ftrain.training.step import Stepper
from ftrain.training.stream_step import StreamStepper


class Source(ABC):
    """The data of one run."""

    scored: Collection[str]  # which of "validation" and "test" it has

    def __init__(self, run: Run) -> None:
        self.run = run

    @abstractmethod
    def stepper(self, modules: ModuleController, hardware: Hardware) -> Stepper:
        """Load the run on the device. Call this first, and once."""

    @abstractmethod
    def rest_of_epoch(self) -> Generator[Batch, None, None]:
        """The minibatches from the run's next step to the end of its epoch."""

    @abstractmethod
    def score(self, part: str, inference: Inference) -> Evaluation:
        """The model's figures on one of the parts that `scored` names."""

    @abstractmethod
    def training_samples(self) -> Split | None:
        """All of them, or else some that were trained on lately."""

    def end_epoch(self) -> None:  # noqa: B027
        """Note that `rest_of_epoch` has run out."""

    def mark_epoch_start(self) -> None:  # noqa: B027
        """Store in the run whatever the next epoch's minibatches follow from."""


class DatasetSource(Source):
    """A data set that ftrain has read, and shuffles by the seed."""

    def __init__(self, run: Run, dataset: Dataset) -> None:
        super().__init__(run)
        self._training = dataset.train
        parts = {"test": dataset.test, "validation": dataset.validation}
        self._parts = {name: part for name, part in parts.items() if part}
        self.scored = self._parts.keys()

    def stepper(self, modules: ModuleController, hardware: Hardware) -> Stepper:
        self._stepper = Stepper(self.run, self._training.x, modules, hardware)
        return self._stepper

    def rest_of_epoch(self) -> Generator[Batch, None, None]:
        run = self.run
        with closing(minibatches(self._training, run.model, run.recipe, run.steps)) as endless:
            rest = itertools.islice(endless, (run.epochs + 1) * run.steps_per_epoch - run.steps)
            if not self._stepper.has_link:
                yield from rest
            batch = next(rest, None)
            while batch:
                following = next(rest, None)
                self._stepper.following = following[0] if following else None
                yield batch
                batch = following

    def score(self, part: str, inference: Inference) -> Evaluation:
        return scoring.score(inference, self._parts[part])

    def training_samples(self) -> Split:
        return self._training


class LoaderSource(Source):
    """The user's loaders, which are read one minibatch at a time. A new run has an `example`."""

    def __init__(
        self, run: Run, loaders: dict[str, Loader], reader: Reader, example: Split | None
    ) -> None:
        super().__init__(run)
        assert run.stream
        self._stream, self._loaders, self._reader, self._example = (
            run.stream,
            loaders,
            reader,
            example,
        )
        self.scored = loaders.keys() - {"train"}

    def stepper(self, modules: ModuleController, hardware: Hardware) -> Stepper:
        self._stepper = StreamStepper(self.run, self._reader, self._example, modules, hardware)
        return self._stepper

    def rest_of_epoch(self) -> Generator[Batch, None, None]:
        run, loader = self.run, self._loaders["train"]
        pairs = loader.minibatches(run.epochs, self._taken)
        if loader.once and self._stream.steps_per_epoch:
            pairs = itertools.islice(pairs, self._stream.steps_per_epoch - self._taken)
        for x, y in pairs:
            batch = self._reader.read(x, y)
            yield np.asarray(batch.x), batch.y
        if not self._taken:
            raise FtrainError(
                f"the data gave no minibatch in epoch {run.epochs + 1}; "
                "for several epochs, each `iter` of it must start anew"
            )

    def end_epoch(self) -> None:
        run, stream = self.run, self._stream
        stream.steps_per_epoch = stream.steps_per_epoch or run.steps
        if stream.epochs_are_default:
            run.recipe = recipes.with_epochs_for(run.recipe, run.steps, run.step_limit)
            stream.epochs_are_default = False
        stream.epoch_ends.append(run.steps)

    def mark_epoch_start(self) -> None:
        self.run.progress.generators = generators.states(self._loaders["train"].source)

    def score(self, part: str, inference: Inference) -> Evaluation:
        """Only the outputs and the labels are kept, unless the samples are the targets."""
        model, loader = inference.model, self._loaders[part]
        outputs, kept = [], []
        with generators.preserved(self._loaders["train"].source):  # testing changes no bit
            for x, y in loader.minibatches():
                batch = self._reader.read(x, y, training=False)
                if model.classes and not model.by_position:
                    batch = batch.take(batch.y != IGNORED)
                if batch:
                    outputs.append(inference.outputs(batch.x).astype(np.float32))
                    kept.append(batch if model.reconstructs else Split(batch.y, batch.y))
        if not outputs:
            raise FtrainError(f"the {part} data gave no sample to score")
        x, y = (np.concatenate([getattr(batch, name) for batch in kept]) for name in "xy")
        return scoring.score(_Replay(inference, np.concatenate(outputs)), Split(x, y))

    def training_samples(self) -> Split | None:
        return self._stepper.recent

    @property
    def _taken(self) -> int:
        """The steps taken in this epoch."""
        return self.run.steps - (self._stream.epoch_ends or [0])[-1]


class _Replay(Inference):
    """Hands `scoring` the outputs that `inference` has computed already."""

    def __init__(self, inference: Inference, outputs: np.ndarray) -> None:
        self.model, self.saturations = inference.model, 0
        self._outputs, self._saturated = outputs, inference.saturations
        inference.saturations = 0

    def batches(self, x: Samples) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        self.saturations += self._saturated
        for part in ordered_batches(len(x), CALIBRATION_BATCH):
            yield np.arange(*part.indices(len(x))), self._outputs[part].astype(np.float64)
