import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
import torch

from ftrain.backends.ref import RefBackend
from ftrain.controllers.data import Minibatch
from ftrain.controllers.module import ModuleController
from ftrain.controllers.runtime import RuntimeController
from ftrain.errors import DivergedError
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.ir.lowering import lower_training
from ftrain.models.model import Model
from ftrain.numbers import Format
from ftrain.parallel.data import DataParallel
from ftrain.parallel.pipeline import Pipeline
from ftrain.parallel.ranks import Ranks
from ftrain.quant.exponents import History
from ftrain.quant.master_weights import MasterWeights
from tests.helpers.networks import random_graph
from tests.helpers.parallel import random_placement
from tests.helpers.torch_twin import Twin

SAMPLES = 5
KINDS = ["norm", "relu", "dropout", "residual", "table"]


def runtime_of(graph, words, backend=None):
    model = Model("", graph)
    model.initialise(0)
    lowered = lower_training(graph, words, SAMPLES, host_loss=True, input_gradient=True)
    modules = ModuleController(backend or RefBackend())
    return RuntimeController(modules, lowered, MasterWeights(model.weights)), model


def example(runtime, seed, samples=SAMPLES, size=1):
    random, lowered = np.random.RandomState(seed), runtime.lowered
    x = size * random.standard_normal((samples, *lowered.input.shape)).astype(np.float32)
    batch = Minibatch.of(x, lowered.program.words)
    dy = random.standard_normal((samples, lowered.output.size))
    return Minibatch(batch.words, batch.exponent, draw=(0, seed)), dy


def results(runtime, done):
    found = {**runtime.gradients(done), "x": runtime.input_gradient(done)}
    return {name: sums.astype(np.float64) * factor for name, (sums, factor) in found.items()}


def steps(runtime, between=lambda history: None):
    """A first step, one that overflows in both directions, and a short one."""
    history, found = History(), []
    for seed, (samples, size) in enumerate([(SAMPLES, 1), (SAMPLES, 40), (2, 1), (SAMPLES, 1)]):
        batch, dy = example(runtime, seed, samples, size)
        if seed == 3:
            history = History({name: [max(seen) - 4] for name, seen in history.ranges.items()})
        done = runtime.forward(batch, history)
        outputs = runtime.outputs(done)
        between(history)
        done = runtime.backward(done, dy, history)
        np.testing.assert_array_equal(runtime.outputs(done), outputs)
        found.append((outputs, results(runtime, done), done.ranges))
        history.record(done.ranges)
    assert runtime.counters.replays
    return found


@pytest.mark.parametrize("words, tolerance", [(None, 1e-4), (Format(16), 5e-3)])
@pytest.mark.parametrize("seed", [1, 2])  # without a ReLU, whose sign a rounding could flip
def test_a_loss_on_the_host_gives_pytorchs_gradients(seed, words, tolerance):
    graph = random_graph(seed, kinds=["norm", "residual", "concat", "average"])
    runtime, model = runtime_of(graph, words)
    batch, dy = example(runtime, seed)
    found = results(runtime, runtime.backward(runtime.forward(batch, History()), dy, History()))
    twin = Twin(graph, model.weights)
    x = torch.tensor(batch.words * 2.0**batch.exponent, dtype=torch.float32, requires_grad=True)
    twin(x).backward(torch.tensor(dy))
    wanted = {name: tensor.grad.numpy() for name, tensor in {**twin.named, "x": x}.items()}
    for name, gradient in wanted.items():
        error = np.linalg.norm(found[name].reshape(gradient.shape) - gradient)
        assert error < tolerance * max(np.linalg.norm(gradient), 1), name


@pytest.mark.parametrize("bits", [8, 12])
def test_a_pass_that_the_device_no_longer_holds_gives_the_same_bits(bits):
    graph = random_graph(1, kinds=KINDS)
    (runtime, _), (undisturbed, _) = (runtime_of(graph, Format(bits)) for _ in range(2))
    other, _ = example(runtime, 9, 3, size=0.01)
    found = steps(runtime, lambda history: runtime.forward(other, history))
    np.testing.assert_equal(found, steps(undisturbed))


def test_a_pass_that_the_device_holds_runs_each_spec_once():
    ran = []

    class Counting(RefBackend):
        def run(self, module, arguments, samples):
            ran.extend(module.specs)
            super().run(module, arguments, samples)

    runtime, _ = runtime_of(random_graph(1, kinds=KINDS), Format(), Counting())
    history, (batch, dy) = History(), example(runtime, 0)
    for _ in range(2):
        ran.clear()
        history.record(runtime.backward(runtime.forward(batch, history), dy, history).ranges)
    assert tuple(ran) == runtime.lowered.program.specs


def test_the_scale_of_the_loss_changes_no_word_and_costs_no_replay():
    runtime, _ = runtime_of(random_graph(2, kinds=KINDS), Format())
    history, (batch, dy), found = History(), example(runtime, 0), []
    for scale in (1, 1, 2.0**30, 2.0**-30):
        done = runtime.backward(runtime.forward(batch, history), dy * scale, history)
        history.record(done.ranges)
        found.append({name: values / scale for name, values in results(runtime, done).items()})
    np.testing.assert_equal(found[2:], [found[1]] * 2)
    assert not runtime.counters.replays
    with pytest.raises(DivergedError, match="nan"):
        runtime.backward(runtime.forward(batch, history), dy * np.nan, history)


@pytest.mark.parametrize("seed", range(6))
def test_several_devices_give_the_bits_of_one(seed):
    graph, devices = random_graph(seed, kinds=KINDS), [RefBackend() for _ in range(3)]
    place = random_placement(seed, len(devices))
    with closing(Pipeline(devices, "resident", place) if seed else DataParallel(devices)) as group:
        found = steps(runtime_of(graph, Format(), group)[0])
    np.testing.assert_equal(found, steps(runtime_of(graph, Format())[0]))


def test_ranks_give_the_bits_of_one_device():
    graph, meeting, offered = random_graph(0, kinds=KINDS), threading.Barrier(3, timeout=60), {}

    def rank(number):
        def add_up(*buffers):
            offered[number] = [buffer.copy() for buffer in buffers]
            meeting.wait()
            for buffer, *parts in zip(buffers, *offered.values(), strict=True):
                buffer[...] = sum(parts)
            meeting.wait()

        ranks = Ranks(RefBackend(), "resident", number, 3, add_up)
        return steps(runtime_of(graph, Format(), ranks)[0])

    with ThreadPoolExecutor(3) as threads:
        found = list(threads.map(rank, range(3)))
    np.testing.assert_equal(found, [steps(runtime_of(graph, Format())[0])] * 3)


def recurrent_graph(steps):
    graph = Graph((2, 1, steps))
    graph.add("rnn", ops.Recurrent("gru", 3))
    graph.add("fc", ops.Dense(2))
    return graph


@pytest.mark.parametrize("graph", [random_graph(3, kinds=KINDS), recurrent_graph(3)])
def test_revised_exponents_are_those_that_a_fresh_start_works_out(graph):
    runtime, model = runtime_of(graph, Format())
    weights, history, random = MasterWeights(model.weights), History(), np.random.RandomState(0)
    runtime = RuntimeController(ModuleController(RefBackend()), runtime.lowered, weights)
    for step in range(8):
        name = random.choice([name for name in weights.values if "running" not in name])
        weights.replace(name, weights.values[name] * random.choice([0.1, 5]))
        fresh = RuntimeController(ModuleController(RefBackend()), runtime.lowered, weights)
        batch, dy = example(runtime, step, size=random.choice([0.2, 1, 9]))
        done, wanted = (
            r.backward(r.forward(batch, history), dy, history) for r in (runtime, fresh)
        )
        assert done.scaling == wanted.scaling
        np.testing.assert_equal(results(runtime, done), results(fresh, wanted))
        history.record(done.ranges)


def test_the_history_of_a_recurrent_layer_does_not_grow_with_its_steps():
    sizes = []
    for length in (6, 12):
        runtime, _ = runtime_of(recurrent_graph(length), Format())
        batch, dy = example(runtime, 0)
        sizes.append(len(runtime.backward(runtime.forward(batch, History()), dy, History()).ranges))
    assert sizes[0] == sizes[1]
