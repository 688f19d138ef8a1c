"""What the tests of both kinds of board share."""

from ftrain.ir import functions, ops
from ftrain.ir.graph import Graph
from ftrain.ir.window import Window

OPTIONS = {"batch_size": 11, "samples": 14}


def small_cnn():
    graph = Graph((1, 8, 8), "softmax")
    graph.add("conv1", ops.Conv(3, Window.square(3, padding=1)))
    graph.add("pool1", ops.MaxPool(Window.square(2, stride=2)))
    graph.add("tanh1", ops.Activation(functions.TANH))
    graph.add("conv2", ops.Conv(4, Window.square(3)))
    graph.add("relu2", ops.Relu())
    graph.add("fc", ops.Dense(4))
    return graph
