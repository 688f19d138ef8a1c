"""A run's minibatches: shuffled, read and augmented while the device works on the one before."""

import itertools
from collections.abc import Generator, Iterator

import numpy as np

from ftrain.controllers.data import shuffled_batches
from ftrain.datasets.augment import Augmentation
from ftrain.datasets.dataset import Split
from ftrain.datasets.lazy import LazyArray
from ftrain.models.model import Model
from ftrain.numbers import ceil_div
from ftrain.options import Recipe
from ftrain.utilities import seeds
from ftrain.utilities.ahead import map_ahead

Batch = tuple[np.ndarray, np.ndarray]

# A smaller minibatch is made in less time than handing it over from a thread takes.
_THREADED_BYTES = 128 << 10


def minibatches(
    split: Split, model: Model, recipe: Recipe, first: int = 0
) -> Generator[Batch, None, None]:
    """The samples and labels of step `first` and of all after it. Close it when done.

    Each follows from the seed and its step alone, so a resumed run gets the same.
    """

    def made(planned: tuple[int, np.ndarray]) -> Batch:
        step, samples = planned
        return augmented(split.x[samples], split.y[samples], model, recipe, step)

    plan = enumerate(_samples(len(split), recipe, first), first)
    size = split.x.nbytes // len(split) * min(recipe.batch_size, len(split))
    if size >= _THREADED_BYTES and (recipe.augment or isinstance(split.x, LazyArray)):
        return map_ahead(made, plan)
    return (made(planned) for planned in plan)


def augmented(x: np.ndarray, y: np.ndarray, model: Model, recipe: Recipe, step: int) -> Batch:
    """The minibatch as `--augment` changes it at this step. Targets move with their pixels."""
    if not recipe.augment:
        return x, y
    draw = Augmentation(recipe.augment, x.shape, seeds.generator(recipe.seed, "augment", step))
    return draw.applied(x), model.moved(y, draw.moved) if draw.moves else y


def _samples(count: int, recipe: Recipe, first: int) -> Iterator[np.ndarray]:
    start, position = divmod(first, ceil_div(count, recipe.batch_size))
    for epoch in itertools.count(start):
        yield from shuffled_batches(count, recipe.batch_size, recipe.seed, epoch)[position:]
        position = 0
