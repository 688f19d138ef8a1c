"""The learning rate and the momentum of each step, by the definitions of PyTorch's schedulers."""

import math

from ftrain.options import Recipe

NEED_A_LENGTH = ("cosine", "one-cycle")

# OneCycleLR's defaults: the share of the steps in which the rate rises, and its first and last
# values as shares of the highest.
_RISE, _FIRST, _LAST = 0.3, 1 / 25, 1 / 250_000


def learning_rate(recipe: Recipe, step: int, steps: int, epoch: int = 0) -> float:
    """The rate of a step. `step` and `epoch` count from 0; `steps` is 0 while it is unknown."""
    assert recipe.lr is not None
    warmup = recipe.warmup or 0
    if recipe.schedule == "step":
        assert recipe.gamma is not None and recipe.step_size
        rate = recipe.lr * recipe.gamma ** (epoch // recipe.step_size)
        return rate * (step + 1) / warmup if step < warmup else rate
    if step < warmup:
        return recipe.lr * (step + 1) / warmup
    if recipe.schedule == "constant" or steps <= warmup:
        return recipe.lr
    if recipe.schedule == "cosine":
        return recipe.lr * _cosine(min(step - warmup, steps - warmup - 1) / (steps - warmup))
    return recipe.lr * _cycle(_FIRST, 1, _LAST, step - warmup, steps - warmup)


def momentum(recipe: Recipe, step: int, steps: int) -> float:
    """The momentum of a step. Under the one-cycle schedule, it is lowest where the rate peaks."""
    usual, warmup = recipe.momentum or 0.0, recipe.warmup or 0
    if recipe.base_momentum is None or not warmup <= step or steps <= warmup:
        return usual
    return _cycle(usual, recipe.base_momentum, usual, step - warmup, steps - warmup)


def _cycle(first: float, middle: float, last: float, step: int, steps: int) -> float:
    turn = _RISE * steps - 1
    if step <= turn:
        return middle + (first - middle) * _cosine(step / turn if turn else 1)
    return last + (middle - last) * _cosine(min((step - turn) / (steps - 1 - turn), 1))


def _cosine(done: float) -> float:
    """Falls from 1 to 0 as `done` goes from 0 to 1."""
    return (1 + math.cos(math.pi * done)) / 2
