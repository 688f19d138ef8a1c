"""Unrolls a recurrent layer into a row of layers for each time step, which share their weights.

The backward pass through those layers is backpropagation through time. A part of step `t` has a
name that ends in `@t`.
"""

import re
from collections.abc import Callable

from ftrain.ir import functions, ops, sparsity
from ftrain.ir.graph import Layer
from ftrain.ir.parts import Bias, Parts, Span
from ftrain.ir.window import Window

_SIGMOID, _TANH = ops.Activation(functions.SIGMOID), ops.Activation(functions.TANH)
_REST = ops.Activation(("Sub", 1.0, functions.SIGMOID))
_STEP = re.compile(r"(:[^:@]*)@\d+")

Add = Callable[..., str]  # a part of one step, by its label, operation and inputs


def timeless(name: str) -> str:
    """What a part's name, or that of its gradient, has in common with its like at other steps."""
    return _STEP.sub(r"\1", name)


def unroll(parts: Parts, layer: Layer, op: ops.Recurrent, pattern: tuple[int, int] | None) -> None:
    name, (x,), gates = layer.name, layer.inputs, ops.GATES[op.cell]
    shares, rows, steps = layer.shares or name, gates * op.features, parts.shapes[x][2]

    def weighted(label: str, own: ops.Op, source: str, suffix: str, second_bias: str = "") -> str:
        names = {"shares": shares, "suffix": suffix, "second_bias": second_bias}
        if pattern and not isinstance(own, Bias):
            part = Layer(f"{name}:{label}", own, (source,), **names)
            return sparsity.add_pruned(parts, part, pattern, gates)
        return parts.add(f"{name}:{label}", own, source, **names)

    # The inputs' share of the gates needs no state, so one convolution makes it for all steps.
    # It adds the state's bias too, unless a GRU's reset gate must scale that.
    second_bias = f"{shares}.bias_hh" if op.bias and op.cell != "gru" else ""
    driven = weighted("inputs", ops.Conv(rows, Window(), bias=op.bias), x, "_ih", second_bias)
    state = cell = ""
    states = [""] * steps
    for t in reversed(range(steps)) if op.reverse else range(steps):

        def add(label: str, own: ops.Op, *inputs: str, t: int = t) -> str:
            return parts.add(f"{name}:{label}@{t}", own, *inputs)

        given = add("input", Span(2, t, t + 1), driven)
        fed = state and weighted(f"fed@{t}", ops.Dense(rows, bias=False), state, "_hh")
        if op.cell == "gru":
            fed = fed or parts.channels(f"{name}:fed@{t}", given, [-1] * rows)
            fed = weighted(f"biased@{t}", Bias(), fed, "_hh") if op.bias else fed
            state = _gru(add, op.features, given, fed, state)
        else:
            sums = add("gates", ops.Add(), fed, given) if fed else given
            if op.cell == "lstm":
                state, cell = _lstm(add, op.features, sums, cell)
            else:
                state = add("state", _TANH if op.cell == "tanh" else ops.Relu(), sums)
        states[t] = state
    parts.states[name] = states
    parts.add(name, ops.Concat(axis=2), *states)


def _lstm(add: Add, size: int, sums: str, cell: str) -> tuple[str, str]:
    def gate(label: str, index: int, function: ops.Op) -> str:
        return add(
            label, function, add(f"{label}-sum", Span(0, index * size, (index + 1) * size), sums)
        )

    new = add("new", ops.Mul(), gate("in", 0, _SIGMOID), gate("candidate", 2, _TANH))
    if cell:
        new = add("cell", ops.Add(), new, add("kept", ops.Mul(), gate("forget", 1, _SIGMOID), cell))
    out = gate("out", 3, _SIGMOID)
    return add("state", ops.Mul(), add("squashed", _TANH, new), out), new


def _gru(add: Add, size: int, given: str, fed: str, state: str) -> str:
    def halves(label: str, index: int) -> list[str]:
        span = Span(0, index * size, (index + 1) * size)
        return [add(f"{label}-given", span, given), add(f"{label}-fed", span, fed)]

    reset = add("reset", _SIGMOID, add("reset-sum", ops.Add(), *halves("reset", 0)))
    own, recurring = halves("candidate", 2)
    recurring = add("candidate-reset", ops.Mul(), recurring, reset)
    candidate = add("candidate", _TANH, add("candidate-sum", ops.Add(), recurring, own))
    update = add("update-sum", ops.Add(), *halves("update", 1))
    new = add("new", ops.Mul(), add("replace", _REST, update), candidate)
    if not state:
        return new
    return add(
        "state", ops.Add(), add("kept", ops.Mul(), add("keep", _SIGMOID, update), state), new
    )
