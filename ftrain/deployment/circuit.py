"""From a frozen network to a netlist."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ftrain.deployment import adders, limits
from ftrain.deployment.folding import Folding, fold
from ftrain.deployment.frozen import Affine, Frozen, Lookup, Product, Relu
from ftrain.deployment.netlist import Builder, Term, Value
from ftrain.ir.graph import INPUT
from ftrain.isa.netlist import Netlist
from ftrain.numbers import ceil_div


@dataclass(frozen=True)
class Circuit:
    netlist: Netlist
    counts: dict[str, Counter[str]]  # cells of each kind, by step
    ready: dict[str, int]  # the cycle in which each step's last word is right


def build_circuit(network: Frozen, interval: int, multipliers: int | None) -> Circuit:
    foldings, operators, tables = _share_out(network, interval, multipliers)
    if not limits.fits(operators, tables):
        longer = (1 << n for n in range(interval.bit_length(), limits.MAX_INTERVAL.bit_length()))
        fitting = (n for n in longer if limits.fits(*_share_out(network, n, multipliers)[1:]))
        raise limits.too_much_logic(interval, operators, tables, next(fitting, None))
    builder, limit = Builder(interval), network.words.limit
    values = {INPUT: [builder.input(lane, limit) for lane in range(network.input_count)]}
    # A ReLU after a sum moves the lower limit of its saturation, and so takes no time.
    unsaturated: dict[str, list[Value]] = {}
    for step in network.steps:
        builder.owner = name = step.name
        x = [value for source in step.inputs for value in values[source]]
        match step:
            case Affine():
                unsaturated[name] = _affine(builder, x, step, foldings[name])
                values[name] = [builder.clamp(v, -limit, limit) for v in unsaturated[name]]
            case Relu():
                values[name] = [
                    builder.clamp(v, 0, limit) for v in unsaturated.get(step.inputs[0], x)
                ]
            case Lookup():
                groups = (x[n : n + interval] for n in range(0, len(x), interval))
                values[name] = [word for group in groups for word in _lookup(builder, group, step)]
            case Product():
                pairs = zip(*(values[source] for source in step.inputs), strict=True)
                products = [Term(builder.multiply(a, b)) for a, b in pairs]
                rounded = [builder.rounded_sum([term], 0, step.shift) for term in products]
                values[name] = [builder.clamp(v, -limit, limit) for v in rounded]
    ready = {name: max(value.cycle for value in vector) for name, vector in values.items()}
    return Circuit(*builder.finish(network.input_count, values[network.output]), ready)


def _share_out(
    network: Frozen, interval: int, multipliers: int | None
) -> tuple[dict[str, Folding], int, int]:
    """Each matrix's folding, and the operators and tables that the whole network then takes."""
    matrices = {step.name: step.weights for step in network.steps if isinstance(step, Affine)}
    foldings = dict(
        zip(matrices, fold(list(matrices.values()), interval, multipliers), strict=True)
    )
    operators = 0
    for name, folding in foldings.items():
        digits = adders.digit_counts(folding.left_to_adders(matrices[name]))
        operators += int(digits.sum() + folding.multiplied.sum())
    widths, tables = {INPUT: network.input_count}, 0
    for step in network.steps:
        widths[step.name] = (
            len(step.weights) if isinstance(step, Affine) else widths[step.inputs[0]]
        )
        tables += ceil_div(widths[step.name], interval) if isinstance(step, Lookup) else 0
        operators += widths[step.name] if isinstance(step, Product) else 0
    return foldings, operators, tables


def _affine(builder: Builder, x: list[Value], step: Affine, folding: Folding) -> list[Value]:
    multiplied = folding.products(builder, x, step.weights)
    added = adders.products(builder, x, folding.left_to_adders(step.weights))
    return [
        builder.rounded_sum(first + second, bias, step.shift)
        for first, second, bias in zip(multiplied, added, step.bias.tolist(), strict=True)
    ]


def _lookup(builder: Builder, x: list[Value], step: Lookup) -> list[Value]:
    """One table for all of `x`, without the ends where the function is flat."""
    word = x[0] if len(x) == 1 else builder.in_turn(x, max(value.cycle for value in x) + 1)
    middle = len(step.table) // 2
    changes = np.flatnonzero(np.diff(step.table[1:])) + 1 - middle
    low, high = (int(changes[0]), int(changes[-1]) + 1) if changes.size else (0, 0)
    if shift := step.index_shift:  # rounded up: the odd bias leaves no ties
        word = builder.rounded_sum([Term(word, 1)], (1 << shift) - 1, shift + 1)
    index = builder.clamp(word, low, high)
    found = builder.look_up(
        index, step.table[middle + index.low : middle + index.high + 1].tolist()
    )
    return [found] if len(x) == 1 else [builder.hold(found, turn) for turn in range(len(x))]
