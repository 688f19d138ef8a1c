"""`emu` against `ref`, bit for bit, with each set of kernels that this machine runs."""

import json
import os
import subprocess
import sys

import pytest

import ftrain
from ftrain.backends.emu import operands, runtime
from ftrain.backends.emu.backend import EmuBackend
from ftrain.backends.emu.codegen import Generator
from ftrain.backends.emu.fusion import fuse
from ftrain.backends.emu.isa import ISAS
from ftrain.backends.emu.layout import Layouts
from ftrain.ir import functions, ops
from ftrain.ir.graph import Graph
from ftrain.ir.lowering import lower_inference, lower_training
from ftrain.ir.window import Window
from ftrain.numbers import Format
from tests.helpers.extremes import FILLS, assert_equals_ref
from tests.helpers.networks import (
    ALL_KINDS,
    COMPOSITE_KINDS,
    KINDS,
    assert_same_run,
    random_graph,
    train_briefly,
)


def emulator(rank):
    """With the machine's fastest kernels for rank 0, the next for 1, and the portable ones last."""
    isas = [isa for name, isa in ISAS.items() if name in runtime.choose().isas]
    return EmuBackend(runtime.open_device()[0], isas[min(rank, len(isas) - 1)])


def long_sums():
    """Every sum here is too long for 32 bits at 12 bits a word."""
    graph = Graph((61, 6, 6))
    graph.add("conv", ops.Conv(27, Window.square(3, padding=1)))
    graph.add("pool", ops.MaxPool(Window.square(2, 2)))
    graph.add("tanh", ops.Activation(functions.TANH))
    graph.add("fc1", ops.Dense(531))
    graph.add("fc2", ops.Dense(3))
    return graph


def many_channels():
    graph = Graph((3, 14, 11))
    graph.add("stem", ops.Conv(61, Window.square(3, 2, padding=1)))
    graph.add("sigmoid", ops.Activation(functions.SIGMOID))
    graph.add("depthwise", ops.Conv(61, Window.square(3, padding=1), groups=61))
    graph.add("long", ops.Conv(70, Window((4, 3), (1, 1), (0, 1, 0, 1))))
    graph.add("pool", ops.MaxPool(Window.square(2, 2)))
    graph.add("strided", ops.Conv(9, Window.square(1, 2)))
    graph.add("fc", ops.Dense(3))
    return graph


@pytest.mark.parametrize(("rank", "bits"), [(0, 12), (0, 16), (1, 14), (2, 15), (3, 13)])
def test_long_sums_of_extreme_words(rank, bits):
    backend, program = emulator(rank), lower_training(long_sums(), Format(bits), 530).program
    for seed, fill in enumerate(FILLS):
        assert_equals_ref(backend, program, 530 if fill == "highest" else 37, fill, seed)


@pytest.mark.parametrize(("rank", "bits"), [(0, 16), (2, 8), (3, 12)])
def test_every_operation_on_extreme_words(rank, bits):
    graph = random_graph(rank, kinds=KINDS)
    backend, program = emulator(rank), lower_training(graph, Format(bits), 37).program
    for seed, fill in enumerate(FILLS):
        assert_equals_ref(backend, program, (37, 1, 32, 9)[seed], fill, seed)


@pytest.mark.parametrize(("rank", "bits"), [(0, 12), (0, 16), (2, 9), (3, 15)])
def test_small_batches_have_channels_in_the_lanes(rank, bits):
    backend = emulator(rank)
    for graph in (random_graph(7 + rank, kinds=KINDS), many_channels()):
        program = lower_training(graph, Format(bits), 3).program
        for seed, fill in enumerate(FILLS):
            assert_equals_ref(backend, program, (3, 1)[seed % 2], fill, seed)


def composite():
    """Each composite layer, in an order that keeps the tensors small."""
    first = ("lstm", "transposed", "gate", "dilated", "norm", "select", "bilinear", "mean")
    return random_graph(3, kinds=(*first, *(kind for kind in COMPOSITE_KINDS if kind not in first)))


@pytest.mark.parametrize(("rank", "bits", "capacity"), [(0, 12, 37), (0, 16, 3), (3, 14, 4)])
def test_composite_layers_on_extreme_words(rank, bits, capacity):
    program = lower_training(composite(), Format(bits), capacity, host_loss=True).program
    backend = emulator(rank)
    for seed, fill in enumerate(FILLS):
        assert_equals_ref(backend, program, (capacity, 1)[seed == 1], fill, seed)


def large_planes():
    """Sums that are made in parts of the minibatch, and an output that leaves sample by sample."""
    graph = Graph((3, 9, 35))
    graph.add("conv", ops.Conv(35, Window((3, 4), (1, 2), (1, 3, 1, 2))))
    graph.add("norm", ops.BatchNorm())
    graph.add("depthwise", ops.Conv(35, Window.square(3, padding=1), groups=35))
    graph.add("pointwise", ops.Conv(67, Window()))
    graph.add("square", ops.Mul(), "pointwise", "pointwise")
    graph.add("head", ops.Conv(5, Window()))
    return graph


@pytest.mark.parametrize(("rank", "bits"), [(0, 12), (3, 16)])
def test_large_planes_of_extreme_words(rank, bits):
    program = lower_training(large_planes(), Format(bits), 70, host_loss=True).program
    backend = emulator(rank)
    for seed, fill in enumerate(FILLS):
        assert_equals_ref(backend, program, (37, 1, 70, 9)[seed], fill, seed)


def test_a_longer_sequence_is_neither_rendered_nor_packed_more(monkeypatch):
    def work(steps):
        graph, rendered = Graph((3, 1, steps)), []
        graph.add("lstm", ops.Recurrent("lstm", 5))
        graph.add("last", ops.Select(columns=(steps - 1,)))
        graph.add("fc", ops.Dense(2))
        program = lower_training(graph, Format(12), 37).program
        monkeypatch.setattr(operands, "render", lambda name, **_: rendered.append(name) or name)
        modules, isa = fuse(program), ISAS["avx2"]
        layouts = Layouts(program, modules, isa.lanes)
        generator = Generator(program, isa, layouts, operands.Control(program), cores=2)
        run = [kernel.source.body for module in modules for kernel in generator.kernels(module)]
        return len(rendered), run.count("pack_weights.cl")

    assert work(100) == work(300)


@pytest.mark.parametrize(("rank", "bits"), [(0, 16), (3, 9)])
def test_inference_counts_its_saturations(rank, bits):
    program = lower_inference(random_graph(5, kinds=KINDS), Format(bits), 20).program
    backend = emulator(rank)
    for seed in range(6):
        assert_equals_ref(backend, program, 19, "random", seed)


@pytest.mark.parametrize(("seed", "bits", "batch_size"), [(0, 8, 37), (1, 10, 1), (29, 11, 19)])
def test_random_networks_train_to_the_same_bits(seed, bits, batch_size):
    graph, options = random_graph(seed, among=ALL_KINDS), {"bits": bits, "batch_size": batch_size}
    assert_same_run(train_briefly(graph, **options), train_briefly(graph, backend="ref", **options))


def test_the_default_command_learns_the_same_bits_on_any_number_of_threads(tmp_path):
    def train(threads, *options):
        limits = dict.fromkeys(("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT"), str(threads))
        command = [sys.executable, "-m", "ftrain", "train", "lenet5", "--json", *options]
        done = subprocess.run(
            command, env={**os.environ, **limits}, cwd=tmp_path, capture_output=True, check=True
        )
        assert b"sample" in done.stderr
        return json.loads(done.stdout)

    assert train(2)["test_accuracy"] >= 0.96
    reference = ftrain.train("lenet5", backend="ref", steps=4, evaluate=False, progress=False)
    for threads in (1, 3):
        report = train(threads, "--steps", "4", "--no-eval")
        assert f"{threads} cores" in report["device"]
        assert report["weights_sha256"] == reference.report["weights_sha256"]
