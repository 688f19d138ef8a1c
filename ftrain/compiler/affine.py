"""Finding the loops in a list of addresses, so that few descriptors can walk it."""

from collections.abc import Iterable, Sequence
from operator import sub
from typing import NamedTuple

from ftrain.compiler.descriptors import Loop


class Walk(NamedTuple):
    """Nested loops over several addresses at once. Each loop is a count, then a stride for each."""

    start: tuple[int, ...]
    loops: tuple[Loop, ...] = ()


def find_walks(points: Iterable[tuple[int, ...]], levels: int) -> list[Walk]:
    """Walks of at most `levels` loops, which together visit `points` in order."""
    walks = [Walk(point) for point in points]
    for _ in range(levels):
        walks = _joined(walks)
    return walks


def _joined(walks: Sequence[Walk]) -> list[Walk]:
    """Put a loop round each run of walks that are alike and evenly spaced."""

    def spacing(index: int) -> tuple[int, ...] | None:
        if index == len(walks) or walks[index].loops != walks[index - 1].loops:
            return None
        return tuple(map(sub, walks[index].start, walks[index - 1].start))

    joined, first = [], 0
    while first < len(walks):
        walk, stop = walks[first], first + 1
        if strides := spacing(stop):
            while spacing(stop) == strides:
                stop += 1
            walk = Walk(walk.start, (*walk.loops, (stop - first, *strides)))
        joined.append(walk)
        first = stop
    return joined
