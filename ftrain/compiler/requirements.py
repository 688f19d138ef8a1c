"""Checks that a design's words and accumulators are wide enough for a program."""

from collections.abc import Iterator

from ftrain.errors import FtrainError
from ftrain.ir import specs
from ftrain.ir.specs import Program
from ftrain.isa.design import SOFTMAX_TOTAL_BITS, Design
from ftrain.numbers import SOFTMAX_ONE, integer_words


def accumulator_bits(program: Program) -> Iterator[tuple[str, str, int]]:
    """For each spec that sums: its name, the parameter that holds its sums, and the bits needed."""
    assert program.words
    for spec in program.specs:
        if isinstance(spec, specs.SummingSpec):
            yield spec.name, "sum_bits", spec.bound(program.words).bit_length() + 1
        elif isinstance(spec, specs.ConvWeightGradient):
            terms = program.capacity * spec.dy.shape[1] * spec.dy.shape[2]
            yield spec.name, "gradient_bits", (terms * program.words.limit**2).bit_length() + 1


def widened(design: Design, program: Program) -> Design:
    """`design`, with accumulators that hold the program's sums."""
    for _, parameter, bits in accumulator_bits(program):
        if bits > getattr(design, parameter):
            design = design.changed({parameter: bits})
    return design


def check(program: Program, design: Design) -> None:
    """Refuse a program whose values the design cannot hold."""
    if (bits := integer_words(program.words).bits) != design.bits:
        raise FtrainError(
            f"the design has words of {design.bits} bits, not {bits}; "
            f"use --bits {design.bits}, or build one for this width"
        )
    for name, parameter, bits in accumulator_bits(program):
        if bits > (found := getattr(design, parameter)):
            raise FtrainError(
                f"{name} needs {parameter} of {bits}, and the design has {found}; "
                "build one for this model and batch size"
            )
    for spec in program.specs:
        if isinstance(spec, specs.MaxPool) and spec.argmax:
            _at_most(spec.name, spec.window.taps, 1 << min(design.bits, 15), "taps in a window")
        elif isinstance(spec, specs.SoftmaxGradient):
            _at_most(spec.name, spec.x.size, (1 << SOFTMAX_TOTAL_BITS) // SOFTMAX_ONE, "classes")


def _at_most(name: str, count: int, most: int, things: str) -> None:
    if count > most:
        raise FtrainError(f"{name} has {count:,} {things}, and this design takes at most {most:,}")
