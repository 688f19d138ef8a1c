from dataclasses import dataclass

import pytest

from ftrain import FtrainError, zoo
from ftrain.cost.analytic import AnalyticModel
from ftrain.ir.lowering import lower_training
from ftrain.ir.specs import Program, Tensor, TensorSpec
from ftrain.isa.design import Design
from ftrain.numbers import Format


@dataclass(frozen=True)
class Fourier(TensorSpec):
    x: Tensor


def test_an_unknown_spec_is_refused():
    x, y = Tensor("x", (8, 1, 1)), Tensor("y", (8, 1, 1))
    model = AnalyticModel(Program((Fourier("y", y, x),), Format(), 4, (y,)))
    with pytest.raises(FtrainError, match="y is a Fourier, which the core cannot run"):
        model.costs(Design(), 4, 1)


def test_a_longer_sequence_has_no_more_kinds_of_module():
    def kinds(steps):
        program = lower_training(zoo.build("lstm", (5, 1, steps)), Format(), 4).program
        return len(set(AnalyticModel(program).kinds))

    assert kinds(60) == kinds(6)
