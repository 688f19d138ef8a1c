"""Every backward rule, against PyTorch's autograd."""

import dataclasses

import numpy as np
import pytest
import torch

from ftrain import FtrainError, Model, zoo
from ftrain.backends.ref import RefBackend
from ftrain.controllers.data import Minibatch
from ftrain.controllers.module import ModuleController
from ftrain.controllers.runtime import RuntimeController
from ftrain.ir import ops, specs
from ftrain.ir.graph import Graph
from ftrain.ir.losses import LOSSES
from ftrain.ir.lowering import lower_inference, lower_training
from ftrain.ir.window import Window
from ftrain.numbers import Format
from ftrain.quant.exponents import History
from ftrain.quant.master_weights import MasterWeights
from tests.helpers.networks import ALL_KINDS, KINDS, random_data, random_graph
from tests.helpers.torch_step import SAMPLES, masks, step_error, worst_error
from tests.helpers.torch_twin import Twin

NO_NORM = tuple(kind for kind in KINDS if kind != "norm")


class Follower(Twin):
    """Checks each forward value against the device's, then goes on from the device's.

    Otherwise a value that rounds across a kink, or past a pool's winner, would swamp the rest.
    """

    def __init__(self, model, backend, lowered, done):
        super().__init__(model.graph, model.weights)
        self.backend, self.lowered, self.scaling = backend, lowered, done.scaling
        self.forward_error = 0.0
        self.masks = masks(model.graph, 0, np.arange(SAMPLES))

    def apply_layer(self, layer, inputs, *parameters):
        exact = super().apply_layer(layer, inputs, *parameters)
        if isinstance(layer.op, ops.Activation) and self.specs(layer):
            exact = self.replace(self.with_table_slope(layer, inputs[0]), exact)
        for spec in self.specs(layer):
            words = torch.tensor(self.backend.read(spec.out)).reshape(exact.shape)
            found = words * 2.0 ** self.scaling.exponents[spec.name]
            error = (found - exact).abs().max() / exact.abs().max().clamp(min=1e-30)
            self.forward_error = max(self.forward_error, error.item())
            return self.replace(exact, found)
        return exact

    def with_table_slope(self, layer, x):
        """The slope of a wide word is that in the middle of its table's entry."""
        lookup = next(
            spec
            for spec in self.lowered.program.specs
            if isinstance(spec, specs.Lookup) and spec.name.partition(":")[0] == layer.name
        )
        unit = 2.0 ** self.scaling.exponents[lookup.x.name]
        words = 1 << self.scaling.arguments[lookup.name].index_shift
        middle = ((x / unit / words).ceil() * words - (words - 1) / 2) * unit
        return super().apply_layer(layer, [self.replace(x, middle)], None, None)

    def specs(self, layer):
        return [spec for spec in self.lowered.program.specs if spec.name == layer.name]

    @staticmethod
    def replace(exact, found):
        return found.detach() + (exact - exact.detach())


def errors_in_units(graph, bits, seed):
    """The worst forward error and the worst gradient error, in 2**-bits of their tensor's size."""
    model, words, loss = Model("random", graph), Format(bits), LOSSES[graph.loss]
    model.initialise(seed)
    data = random_data(graph, SAMPLES, seed).train
    backend, lowered = RefBackend(), lower_training(graph, words, SAMPLES)
    runtime = RuntimeController(ModuleController(backend), lowered, MasterWeights(model.weights))
    targets = loss.targets(data.y, graph.output_count)
    batch = dataclasses.replace(Minibatch.of(data.x, words), targets=targets)
    done = runtime.run_exactly(batch, History())
    twin = Follower(model, backend, lowered, done).double()
    twin.loss(torch.tensor(data.x).double(), torch.tensor(data.y)).backward()
    found = {name: sums * factor for name, (sums, factor) in runtime.gradients(done, loss).items()}
    return twin.forward_error * 2**bits, worst_error(found, twin) * 2**bits


@pytest.mark.parametrize("seed", range(30))
def test_a_float_step_is_pytorchs(seed):
    assert step_error(random_graph(seed, among=ALL_KINDS), "float", seed) < 1e-4


def test_a_quantised_step_comes_closer_to_pytorchs_with_each_width():
    graphs = [random_graph(seed) for seed in range(15)]
    errors = [np.median([step_error(graph, bits, 0) for graph in graphs]) for bits in (10, 13, 16)]
    assert errors[0] > errors[1] > errors[2]
    assert errors[2] < 0.01


@pytest.mark.parametrize("kinds", [*([kind] for kind in NO_NORM), None], ids=str)
@pytest.mark.parametrize("bits", [8, 12, 16])
def test_every_operation_is_within_its_quantisation_error(kinds, bits):
    # One rounding is up to 4 units: a bit each for the sign, the headroom, and a peak just past a
    # power of two. A layer also rounds its weights; a gradient has passed through every layer.
    for seed in range(5):
        forward, backward = errors_in_units(random_graph(seed, 4, kinds, NO_NORM), bits, seed)
        assert forward < 4 * 4
        assert backward < 4 * 16


@pytest.mark.parametrize("bits", [12, 16])
def test_batch_norm_is_within_its_quantisation_error(bits):
    # It magnifies the rounding of a channel by how much less that varies than the others.
    for seed in range(10):
        forward, backward = errors_in_units(random_graph(seed, kinds=["norm", "conv"]), bits, seed)
        assert forward < 4 * 16
        assert backward < 4 * 64


def kinds_of(lowered):
    return [(type(spec), spec.name.partition(":")[0]) for spec in lowered.program.specs]


def test_frozen_layers_cost_no_gradient_work():
    graph = zoo.build("lenet5")
    frozen = [name for name in graph.parameters if name.startswith("conv")]
    kinds = kinds_of(lower_training(graph, Format(), 64, frozen))
    assert [layer for kind, layer in kinds if kind is specs.ConvWeightGradient] == ["fc2", "fc1"]
    assert [layer for kind, layer in kinds if kind is specs.ConvInputGradient] == ["fc2"]


def test_freezing_everything_is_refused():
    graph = zoo.build("mlp")
    with pytest.raises(FtrainError, match="nothing is left to train"):
        lower_training(graph, Format(), 64, graph.parameters)


def test_sums_come_back_in_the_narrower_safe_width():
    sums = lower_training(zoo.build("lenet5"), Format(), 384).sums
    assert (sums["fc1.weight"][0].dtype, sums["conv1.weight"][0].dtype) == ("int32", "int64")


def test_a_relu_moves_after_its_pool_and_the_gradients_stay():
    graph = Graph((2, 8, 8))
    graph.add("conv", ops.Conv(3, Window.square(3)))
    graph.add("relu", ops.Relu())
    graph.add("pool", ops.MaxPool(Window.square(2, 2)))
    graph.add("fc", ops.Dense(4))
    order = [kind for kind, _ in kinds_of(lower_inference(graph, Format(), 1))]
    assert order == [specs.Conv, specs.MaxPool, specs.Relu, specs.Conv]
    assert step_error(graph, "float", 0) < 1e-4
