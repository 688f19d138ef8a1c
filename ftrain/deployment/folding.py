"""Which weights get a multiplier, and how one multiplier serves many in an interval."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ftrain.deployment.adders import digit_counts
from ftrain.deployment.netlist import Builder, Term, Value
from ftrain.numbers import ceil_div

# By default a multiplier that saves this many adders is always built.
_WORTH_A_MULTIPLIER = 24


@dataclass(frozen=True)
class Folding:
    """A weight matrix cut into tiles of `turns` neurons by `steps` inputs.

    A tile in `multiplied` has one multiplier, which takes its weights row by row, one a cycle.
    """

    turns: int
    steps: int
    multiplied: np.ndarray  # a flag for each tile

    def left_to_adders(self, weights: np.ndarray) -> np.ndarray:
        taken = self.multiplied.repeat(self.turns, 0).repeat(self.steps, 1)
        return weights * ~taken[: weights.shape[0], : weights.shape[1]]

    def products(self, builder: Builder, x: list[Value], weights: np.ndarray) -> list[list[Term]]:
        """For each row of `weights`, terms that add up to its multiplied tiles' part of the sum."""
        if self.turns * self.steps == 1:
            return [
                [
                    Term(builder.multiply(x[n], builder.constant(int(row[n]))))
                    for n in has.nonzero()[0]
                ]
                for row, has in zip(weights, self.multiplied, strict=True)
            ]
        tiles = _tiles(weights, self.turns, self.steps)
        start = max(2, *(value.cycle + 1 for value in x))
        x = x + [builder.constant(0)] * (-len(x) % self.steps)
        streams = [
            builder.in_turn(x[n : n + self.steps], start) for n in range(0, len(x), self.steps)
        ]
        rows: list[list[Term]] = []
        for band, has in zip(tiles, self.multiplied, strict=True):
            terms = [
                Term(builder.multiply(streams[n], builder.sequence(band[n].tolist(), start)))
                for n in has.nonzero()[0]
            ]
            sums = builder.sums_of(self.steps, builder.total(terms).value) if terms else None
            for turn in range(self.turns):
                rows.append([Term(builder.hold(sums, turn * self.steps))] if sums else [])
        return rows[: len(weights)]


def fold(matrices: Sequence[np.ndarray], interval: int, most: int | None) -> list[Folding]:
    """Give at most `most` multipliers to the tiles where they save the most adders.

    By default there is one for each `interval + 2` weights that need one, so that the multipliers
    and the adders both shrink as the interval grows.
    """
    shapes = [_tile_shape(weights, interval) for weights in matrices]
    adders = [np.maximum(digit_counts(weights) - 1, 0) for weights in matrices]
    savings = [_tiles(each, *shape).sum(axis=2) for each, shape in zip(adders, shapes, strict=True)]
    ranked = np.concatenate([np.zeros(0), *(saved.ravel() for saved in savings)])
    if most is None:
        share = ceil_div(sum(map(np.count_nonzero, adders)), interval + 2)
        most = max(int(share), int(np.count_nonzero(ranked >= _WORTH_A_MULTIPLIER)))
    chosen = np.zeros(len(ranked), bool)
    chosen[np.argsort(-ranked, kind="stable")[:most]] = True
    by_matrix = np.split(
        chosen & (ranked > 0), np.cumsum([saved.size for saved in savings], dtype=int)
    )
    return [
        Folding(*shape, flags.reshape(saved.shape))
        for shape, flags, saved in zip(shapes, by_matrix, savings, strict=False)
    ]


def _tile_shape(weights: np.ndarray, interval: int) -> tuple[int, int]:
    """The turns and steps that make the fewest tiles; then the quickest, and the fewest turns."""
    neurons, inputs = weights.shape
    choices = []
    for steps in range(1, min(inputs, interval) + 1):
        bands = ceil_div(neurons, interval // steps)
        turns = ceil_div(neurons, bands)
        choices.append((bands * ceil_div(inputs, steps), turns * steps, turns, steps))
    return min(choices)[2:]


def _tiles(weights: np.ndarray, turns: int, steps: int) -> np.ndarray:
    """By band of neurons, group of inputs, and cycle."""
    padded = np.pad(weights, ((0, -weights.shape[0] % turns), (0, -weights.shape[1] % steps)))
    bands = len(padded) // turns
    return padded.reshape(bands, turns, -1, steps).swapaxes(1, 2).reshape(bands, -1, turns * steps)
