"""What a test bench feeds a design, and what it must then find in memory.

A step of a real model takes Icarus many minutes, so the vectors are those of a tiny network that
has a module for every unit. Expected values come from `ref`.
"""

import dataclasses
from typing import NamedTuple

import numpy as np

from ftrain.backends.core.driver import start_registers
from ftrain.compiler import requirements
from ftrain.compiler.image import Image
from ftrain.inference.golden import GoldenModel, GoldenStep
from ftrain.ir import functions, ops
from ftrain.ir.graph import Graph
from ftrain.ir.lowering import lower_training
from ftrain.ir.specs import Handle
from ftrain.ir.window import Window
from ftrain.isa import registers
from ftrain.isa.design import BASIC_UNITS, Design, Unit
from ftrain.models.model import Model


class Trial(NamedTuple):
    """One module's run: the registers to write, and the bits of memory that it must leave."""

    name: str
    writes: list[tuple[int, int]]  # offsets and values
    mask: np.ndarray  # bytes, by beat of the whole memory
    expected: np.ndarray


class Vectors(NamedTuple):
    memory: np.ndarray  # bytes, by beat, from address 0
    trials: list[Trial]


def make_vectors(design: Design) -> Vectors:
    samples = design.lanes - 1
    model = Model("bench", _network(design))
    model.initialise(seed=0)
    lowered = lower_training(model.graph, design.words, samples)
    step = GoldenModel(model, lowered, seed=0).step(samples)
    # Neither the other basic units nor the accumulators' widths change a descriptor.
    whole = dataclasses.replace(design, units=BASIC_UNITS ^ Unit.SKIP | design.units)
    image = Image(step.program, requirements.widened(whole, step.program), eager=True)
    every = range(len(image.jobs))
    chosen = [index for index in every if design.has(image.jobs[index].units)]
    outputs = {index: image.jobs[index].module.kept for index in chosen}
    made = {handle.name for handles in outputs.values() for handle in handles}
    stored = (handle for job in image.jobs for handle in job.module.kept)
    given = [*step.program.given, *(h for h in stored if h.name not in made)]

    streams = image.streams(samples, base=0)
    memory = np.zeros((image.size // design.beat_bytes, design.beat_bytes), np.uint8)
    for address, data in (
        *image.memory.constants,
        *(piece for handle in given for piece in image.memory.encode(handle, step.values(handle))),
        *((stream.address, stream.data) for stream in streams),
        *image.settings(every, step.arguments, samples),
    ):
        memory[address:].reshape(-1)[: len(data)] = data

    trials = []
    for index in chosen:
        values = start_registers(streams, range(index, index + 1), 0, design)
        writes = [(registers.OFFSETS[name], value) for name, value in values.items()]
        trial = Trial(image.jobs[index].module.name, writes, memory * 0, memory * 0)
        for handle in outputs[index]:
            _expect_values(trial, image, handle, step)
        _expect_magnitude(trial, image, index, step)
        trials.append(trial)
    return Vectors(memory, trials)


def _network(design: Design) -> Graph:
    graph = Graph((1, 7, 7), "softmax")
    for stage, channels in enumerate((2, design.columns + 1), 1):
        graph.add(f"conv{stage}", ops.Conv(channels, Window.square(2)))
        graph.add(f"pool{stage}", ops.MaxPool(Window.square(2, stride=2)))
        graph.add(f"tanh{stage}", ops.Activation(functions.TANH))
    if design.has(Unit.PAIRS):  # a pool's gradients are not paired
        graph.add("conv3", ops.Conv(design.columns + 1, Window.square(2, padding=1)))
    graph.add("fc1", ops.Dense(3))
    graph.add("relu", ops.Relu())
    graph.add("fc2", ops.Dense(2))
    return graph


def _expect_values(trial: Trial, image: Image, handle: Handle, step: GoldenStep) -> None:
    """Decoding a region that holds its own indices shows where each value lies."""
    region = image.memory.region(handle, step.samples)
    blank = np.zeros(region.beats * image.design.beat_bytes, np.uint8)
    kind = image.memory.decode(handle, step.samples, blank).dtype
    mask, expected = (
        array[region.address :][: region.beats].reshape(-1).view(kind)
        for array in (trial.mask, trial.expected)
    )
    indices = np.arange(len(mask), dtype=kind).view(np.uint8)
    places = image.memory.decode(handle, step.samples, indices)
    mask[places], expected[places] = -1, step.values(handle)


def _expect_magnitude(trial: Trial, image: Image, index: int, step: GoldenStep) -> None:
    """Only the highest bit that is set counts."""
    spec = image.jobs[index].spec
    if spec.observed:
        beat = image.report_region(range(index, index + 1)).address
        highest = (1 << step.reports[spec.name].magnitude) >> 1
        trial.mask[beat].view("<i8")[0] = -max(highest, 1)
        trial.expected[beat].view("<i8")[0] = highest
