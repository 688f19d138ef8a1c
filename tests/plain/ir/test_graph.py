import pytest

from ftrain import FtrainError, zoo
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.ir.lowering import count_macs
from ftrain.ir.window import Window
from tests.helpers.networks import ALL_KINDS, random_graph


def test_lenet5_is_the_papers():
    graph = zoo.build("lenet5")
    assert (graph.parameter_count, count_macs(graph)[1]) == (431_080, 6_591_000)


@pytest.mark.parametrize("name", sorted(zoo.ZOO.keys() - {"unet", "autoencoder"}))
def test_the_zoo_sizes_itself(name):
    graph = zoo.build(name, (2, 33, 40), 7)
    assert (graph.input_shape, graph.output_count) == ((2, 33, 40), 7)


@pytest.mark.parametrize("seed", range(10))
def test_json_keeps_every_layer(seed):
    graph = random_graph(seed, among=ALL_KINDS)
    assert Graph.from_json(graph.to_json()).layers == graph.layers


@pytest.mark.parametrize(
    ("name", "op", "inputs", "message"),
    [
        ("a", ops.Conv(4, Window.square(9)), (), "'a': a 9x9 kernel does not fit a 8x8"),
        ("a", ops.Conv(4, Window(), groups=2), (), "2 groups do not divide 3"),
        ("a", ops.MaxPool(Window.square(2, padding=2)), (), "padding must be smaller"),
        ("a", ops.Dense(1 << 23), (), "parameters"),
        ("a", ops.Relu(), ("b",), "'b' is no earlier layer"),
        ("input", ops.Relu(), (), "taken"),
        ("a/b", ops.Relu(), (), "no '/'"),
    ],
)
def test_an_impossible_layer_is_named(name, op, inputs, message):
    with pytest.raises(FtrainError, match=message):
        Graph((3, 8, 8)).add(name, op, *inputs)
