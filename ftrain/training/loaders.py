"""A user's own sources of minibatches: PyTorch's `Dataset` and `DataLoader`, and any iterable.

Nothing here imports PyTorch: whoever has one of its objects has imported it.
"""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ftrain.controllers.data import ordered_batches, shuffled_batches
from ftrain.datasets import arrays
from ftrain.errors import FtrainError
from ftrain.options import Recipe
from ftrain.training import generators
from ftrain.utilities import seeds

Pair = tuple[Any, Any]  # the samples and the labels of a minibatch, as the user gave them

_PARTS = {2: ("train", "test"), 3: ("train", "validation", "test")}
_KEPT_BY_A_COPY = (
    "batch_size num_workers collate_fn worker_init_fn multiprocessing_context prefetch_factor "
    "persistent_workers timeout"
).split()


def parts_of(data: Any) -> dict[str, Any]:
    """The user's loaders, as "train", "validation" and "test". Empty for any other data."""
    if isinstance(data, Mapping) and "train" in data and _is_loader(data["train"], nested=True):
        if strays := data.keys() - set(_PARTS[3]):
            raise FtrainError(f"loaders are named train, validation or test, not {strays.pop()!r}")
        parts = dict(data)
    elif (
        isinstance(data, tuple | list) and len(data) in _PARTS and _is_loader(data[0], nested=True)
    ):
        parts = dict(zip(_PARTS[len(data)], data, strict=True))
    else:
        return {"train": data} if _is_loader(data, nested=False) else {}
    return {
        name: part if _is_loader(part, nested=True) else [part]  # arrays are one minibatch
        for name, part in parts.items()
        if part is not None
    }


def _is_loader(data: Any, nested: bool) -> bool:
    if isinstance(data, list):
        # Two tuples are Keras's training and test arrays.
        is_keras = len(data) == 2 and isinstance(data[0], tuple) and not nested
        return bool(data) and not is_keras and all(map(_is_minibatch, data))
    if _is_torch(data, "Dataset"):
        return True
    is_plain = isinstance(data, str | bytes | os.PathLike | tuple | Mapping)
    return isinstance(data, Iterable) and not (is_plain or hasattr(data, "shape"))


def _is_minibatch(item: Any) -> bool:
    return isinstance(item, tuple | list) and len(item) == 2 and getattr(item[0], "ndim", 0) > 1


def _is_torch(data: Any, kind: str) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch) and isinstance(data, getattr(_torch_data(), kind))


def _torch_data() -> Any:
    return sys.modules["torch"].utils.data


def pair(item: Any) -> Pair:
    """The samples and the labels in one item of a loader."""
    if isinstance(item, Mapping):
        keys = arrays.roles(map(str, item))
        if ("train", "x") in keys and ("train", "y") in keys:
            return item[keys["train", "x"]], item[keys["train", "y"]]
    if isinstance(item, tuple | list) and len(item) == 2:
        return item[0], item[1]
    found = f"a row of {len(item)}" if isinstance(item, tuple | list) else type(item).__name__
    raise FtrainError(
        f"a minibatch must be a pair (x, y), or (x, x) for an autoencoder, not {found}"
    )


class Loader:
    """Passes over any iterable of minibatches, in its own order."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.once = isinstance(source, Iterator)  # there is no second pass
        self.batch_size: int | None = getattr(source, "batch_size", None)
        self.dataset: Any = getattr(source, "dataset", None)
        self._begun: Iterator[Pair] | None = None

    @property
    def steps(self) -> int:
        """The minibatches in a pass; 0 if it does not say."""
        try:
            return len(self.source)
        except (TypeError, NotImplementedError):
            return 0

    @property
    def is_fixed(self) -> bool:
        """Whether its first minibatch is the same whenever it is read."""
        return isinstance(self.source, list)

    def first(self) -> Pair:
        """A look at the first minibatch, which the next pass still gives."""
        rest = self.minibatches()
        for found in rest:
            self._begun = itertools.chain([found], rest)
            return found
        raise FtrainError("the data gives no minibatch")

    def minibatches(self, epoch: int = 0, skipped: int = 0) -> Iterator[Pair]:
        """The pass of that epoch, less its first few minibatches."""
        begun, self._begun = self._begun, None
        return begun or self._pass(epoch, skipped)

    def rewind(self) -> None:
        """Forget the pass that `first` began."""
        self._begun = None

    def _pass(self, epoch: int, skipped: int) -> Iterator[Pair]:
        # An iterator has moved on since those that were skipped.
        return map(pair, itertools.islice(self.source, 0 if self.once else skipped, None))


class _DatasetLoader(Loader):
    """Cuts an indexed `Dataset` into minibatches, whose order and transforms follow the seed."""

    def __init__(self, dataset: Any, recipe: Recipe, shuffled: bool) -> None:
        super().__init__(dataset)
        self.dataset, self.batch_size = dataset, recipe.batch_size
        self._size, self._seed, self._shuffled = recipe.batch_size, recipe.seed, shuffled

    @property
    def steps(self) -> int:
        return len(range(0, len(self.dataset), self._size))

    @property
    def is_fixed(self) -> bool:
        return True

    def _pass(self, epoch: int, skipped: int) -> Iterator[Pair]:
        count = len(self.dataset)
        if self._shuffled:
            order = shuffled_batches(count, self._size, self._seed, epoch)
        else:
            order = [np.arange(count)[part] for part in ordered_batches(count, self._size)]
        for position in range(skipped, len(order)):
            with generators.seeded(self._seed, epoch * len(order) + position):
                items = [self.dataset[index] for index in order[position].tolist()]
            try:
                collated = _torch_data().default_collate(items)
            except (TypeError, RuntimeError) as error:
                raise FtrainError(f"the Dataset's samples do not stack: {error}") from None
            yield pair(collated)


def opened(parts: dict[str, Any], recipe: Recipe) -> dict[str, Loader]:
    """A `Loader` for each part, after holding out the samples that `--validation` asks for."""
    if recipe.validation:
        parts = parts | dict(zip(_PARTS[3], _held_out(parts["train"], recipe), strict=False))
    loaders = {name: _loader(part, recipe, name == "train") for name, part in parts.items()}
    for name in loaders.keys() - {"train"}:
        if loaders[name].once:
            raise FtrainError(f"the {name} data is read many times, so it cannot be an iterator")
    return loaders


def _loader(source: Any, recipe: Recipe, training: bool) -> Loader:
    if _is_torch(source, "IterableDataset"):
        return Loader(_torch_data().DataLoader(source, recipe.batch_size))
    if _is_torch(source, "Dataset"):
        return _DatasetLoader(source, recipe, training)
    return Loader(source)


def _held_out(source: Any, recipe: Recipe) -> list[Any]:
    """Two sources like this one: the samples that stay, and those for validation."""
    if isinstance(source, list):
        return [[source[n] for n in part] for part in _divided(len(source), recipe)]
    if _is_torch(source, "Dataset") and not _is_torch(source, "IterableDataset"):
        return [_torch_data().Subset(source, part) for part in _divided(len(source), recipe)]
    if not _is_plain_loader(source):
        raise FtrainError(
            "samples cannot be held out of this loader, as --validation and --patience need; "
            "give the data as (train, validation, test), where test may be None"
        )
    torch_data, (kept, held) = _torch_data(), _held_out(source.dataset, recipe)
    options = {name: getattr(source, name) for name in _KEPT_BY_A_COPY}
    own = {"drop_last": source.drop_last, "generator": source.generator}
    own["shuffle"] = isinstance(source.sampler, torch_data.RandomSampler)
    return [torch_data.DataLoader(kept, **own, **options), torch_data.DataLoader(held, **options)]


def _is_plain_loader(source: Any) -> bool:
    """Whether it is a `DataLoader` that gives each sample once, in order or shuffled."""
    if not (_is_torch(source, "DataLoader") and source.batch_size):
        return False
    torch_data, sampler = _torch_data(), source.sampler
    is_plain = type(sampler) in (torch_data.SequentialSampler, torch_data.RandomSampler)
    repeats = getattr(sampler, "replacement", False)
    return is_plain and not repeats and len(sampler) == len(source.dataset)


def _divided(count: int, recipe: Recipe) -> list[list[int]]:
    held = max(round(count * recipe.validation), 1)
    if held >= count:
        raise FtrainError(f"--validation {recipe.validation} leaves nothing to train on, of so few")
    order = seeds.generator(recipe.seed, "validation").permutation(count)
    return [np.sort(part).tolist() for part in (order[held:], order[:held])]
