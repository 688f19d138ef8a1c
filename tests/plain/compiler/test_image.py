import numpy as np

from ftrain import zoo
from ftrain.compiler.image import Image
from ftrain.ir import maps
from ftrain.ir.lowering import lower_training
from ftrain.ir.specs import Program, Resample, Tensor
from ftrain.isa.design import Design
from ftrain.numbers import Format


def test_a_shared_weight_has_one_copy_for_each_direction():
    program = lower_training(zoo.build("lstm", (5, 1, 12)), Format(), 4).program
    memory = Image(program, Design()).memory
    weight = program.handles[max(program.readers, key=lambda name: len(program.readers[name]))]
    assert weight.name.startswith("lstm.weight")
    assert len(list(memory.encode(weight, np.zeros(weight.shape, np.int16)))) == 2


def test_a_regular_map_takes_few_descriptors():
    x, y = Tensor("x", (16, 32, 32)), Tensor("y", (16, 64, 64))
    doubled = maps.grid((32, 32), np.arange(64) // 2, np.arange(64) // 2)
    image = Image(Program((Resample("y", y, x, doubled),), Format(), 32, (y,)), Design())
    assert len(image.schedule(0, blocks=1).computes) < y.size / 500
