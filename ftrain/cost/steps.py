"""What one descriptor asks of its engine, if nothing holds it up."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ftrain.compiler.descriptors import Compute, Load, Store
from ftrain.isa.design import Design
from ftrain.isa.formats import INNER_LOOPS

# Results that leave in longer runs than this are followed run by run.
_EVEN_BEATS = 32


class Steps(NamedTuple):
    """A compute, as stretches of time in which it makes beats at an even rate."""

    stretches: Sequence[tuple[float, float]]  # cycles, and beats in each of them
    lead: int  # steps up to the first that must keep its distance from an earlier result
    first_beats: int  # of the result that ends its first stretch; the rates count the others
    pause: int  # from its last step to the next result, at least


def steps(compute: Compute, modes: Mapping[str, int], design: Design) -> Steps:
    """This follows `modules/sequencer.py`."""
    if compute.report or compute.switch:
        return Steps([(1, 0)], 1, compute.beats, compute.gap)
    counts = [loop[0] for loop in compute.loops] + [1, 1, 1]
    terms = math.prod(counts[:INNER_LOOPS])
    places, units = counts[INNER_LOOPS] * counts[INNER_LOOPS + 1], counts[INNER_LOOPS + 2]
    holding = compute.columns * (terms if modes.get("matches") else modes.get("holds", 0))
    holding += modes.get("pairs", 0) * modes.get("holds", 0)
    one_sum, drain = holding + compute.sums_bias + terms, compute.columns * design.slices
    if modes.get("withholds"):
        compute = compute._replace(beats=0)
    gap, beats = compute.gap, compute.beats
    if modes.get("pools_terms"):
        first = 1 + (terms - 1) * drain
        if not compute.ends:
            return Steps([(first, 0)], 1, 0, drain)
        return _even(first, places * units, first - 1 + gap, 1, compute)
    if not compute.ends:
        return Steps([(places * units * one_sum, 0)], 0, 0, 0)
    if modes.get("across"):
        rows, quiet = compute.sums_bias + terms, (places - 1) * one_sum + holding + 1
        sending = (rows - 1) * gap
        period = sending + max(quiet, gap)
        if rows * beats > _EVEN_BEATS:
            stretches = [(quiet, 0.0), (rows * gap, beats / gap)]
            stretches += [(max(quiet - gap, 0), 0), stretches[1]] * (units - 1)
            stretches[-1] = (sending, beats / gap)
        else:
            rest = (units - 1) * period + sending
            stretches = [(quiet, 0), (rest, (units * rows - 1) * beats / max(rest, 1))]
        return Steps(stretches, quiet, beats, gap)
    if modes.get("pools_sums"):
        window = (places - 1) * max(one_sum, drain)
        return _even(one_sum + window, units, window + max(one_sum, gap), one_sum, compute)
    return _even(one_sum, places * units, max(one_sum, gap), one_sum, compute)


def _even(first: int, results: int, period: int, lead: int, compute: Compute) -> Steps:
    stretches = [(first, 0), ((results - 1) * period, compute.beats / period)]
    return Steps(stretches, lead, compute.beats, compute.gap)


def transfer(descriptor: Load | Store, burst: int) -> tuple[int, float]:
    """Its beats and bursts. Runs are cut at multiples of `burst`, wherever their loops put them."""
    runs, grain = 1, burst
    for loop in descriptor.loops:
        runs *= loop[0]
        grain = math.gcd(grain, loop[1])
    cuts = (descriptor.address % grain + descriptor.run - 1) // grain * grain / burst
    return runs * descriptor.run, runs * (1 + cuts)
