"""The random generators that a user's loader draws from: PyTorch's, NumPy's and Python's.

A run stores their states as plain arrays, so that it resumes with the same minibatches.
"""

import math
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from ftrain.errors import FtrainError
from ftrain.utilities import seeds


def states(loader: Any = None) -> dict[str, np.ndarray]:
    """The state of each global generator, and of any that `loader` has of its own."""
    _, keys, *rest = np.random.get_state()
    _, words, gaussian = random.getstate()
    found = {
        "numpy": np.array([*keys.tolist(), *rest], np.float64),
        "python": np.array([*words, math.nan if gaussian is None else gaussian]),
    }
    return found | {
        name: own.get_state().numpy() for name, own in _torch_generators(loader).items()
    }


def restore(stored: Mapping[str, np.ndarray], loader: Any = None) -> None:
    """Put the generators back as `states` found them."""
    try:
        *keys, position, has_gaussian, gaussian = stored["numpy"].tolist()
        if not 0 <= position <= len(keys):
            raise ValueError("a position is out of range")
        np.random.set_state(("MT19937", keys, int(position), int(has_gaussian), gaussian))
        *words, gaussian = stored["python"].tolist()
        cached = None if math.isnan(gaussian) else gaussian
        random.setstate((random.Random.VERSION, tuple(map(int, words)), cached))
        for name, generator in _torch_generators(loader).items():
            if name in stored:
                generator.set_state(sys.modules["torch"].from_numpy(stored[name]))
    except (LookupError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise FtrainError(f"the run's random states are damaged ({error})") from None


@contextmanager
def preserved(loader: Any = None) -> Iterator[None]:
    """Whatever this block draws, later draws are as they would have been without it."""
    before = states(loader)
    try:
        yield
    finally:
        restore(before, loader)


@contextmanager
def seeded(seed: int, count: int) -> Iterator[None]:
    """Within this block, the global generators follow from the seed and the count alone."""
    with preserved():
        number = int.from_bytes(seeds.random_words(seed, "transforms", count, 2).data, "little")
        np.random.seed(number)
        random.seed(number)
        for generator in _torch_generators(None).values():
            generator.manual_seed(number)
        yield


def _torch_generators(loader: Any) -> dict[str, Any]:
    if not (torch := sys.modules.get("torch")):
        return {}
    sampler = getattr(getattr(loader, "batch_sampler", loader), "sampler", None)
    found = {"torch": torch.default_generator}
    found["loader"], found["sampler"] = (getattr(o, "generator", None) for o in (loader, sampler))
    return {name: one for name, one in found.items() if isinstance(one, torch.Generator)}
