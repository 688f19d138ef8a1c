"""A dense model as integers: the weights, shifts and tables that inference gives a backend."""

from dataclasses import dataclass

import numpy as np

from ftrain.backends import ref
from ftrain.ir import specs
from ftrain.ir.graph import INPUT
from ftrain.ir.lowered import Lowered
from ftrain.ir.lowering import lower_inference
from ftrain.ir.specs import Arguments, Array
from ftrain.models.model import Model
from ftrain.numbers import Format, integer_words
from ftrain.quant.exponents import Scaler, Scaling, Writer
from ftrain.quant.master_weights import MasterWeights
from ftrain.quant.parameters import DeviceParameters


@dataclass(frozen=True)
class Operation:
    name: str
    inputs: tuple[str, ...]  # earlier steps, or the input; their words are read as one vector


@dataclass(frozen=True)
class Affine(Operation):
    """Dense, scale and shift, add and concat are each a matrix and a bias, rounded once."""

    weights: np.ndarray
    bias: np.ndarray
    shift: int


@dataclass(frozen=True)
class Relu(Operation):
    pass


@dataclass(frozen=True)
class Lookup(Operation):
    table: np.ndarray  # index 0 is in the middle
    index_shift: int


@dataclass(frozen=True)
class Product(Operation):
    """Of its two inputs, word by word, rounded once."""

    shift: int


@dataclass(frozen=True)
class Frozen:
    words: Format
    input_count: int
    steps: list[Operation]
    exponents: dict[str, int]  # of the input and of each step

    @property
    def output(self) -> str:
        return self.steps[-1].name


def stored_scaling(model: Model, lowered: Lowered, write: Writer) -> Scaling:
    """The exponents of a calibrated model's forward pass. `write` gets its weights and tables."""
    words = integer_words(lowered.program.words)
    parameters = DeviceParameters(lowered, MasterWeights(model.weights), model.offsets)
    given = {INPUT: model.ranges[INPUT] - (words.bits - 1)}
    return Scaler(lowered, parameters, write).scale(given, model.ranges)


def freeze(model: Model, words: Format) -> Frozen:
    """The model must be calibrated, and have no convolution or pool."""
    lowered = lower_inference(model.graph, words, 1, model.offsets)
    arrays: dict[str, np.ndarray] = {}

    def keep(array: Array, values: np.ndarray) -> None:
        arrays[array.name] = values.astype(np.int64)

    scaling = stored_scaling(model, lowered, keep)
    steps: list[Operation] = []
    for spec in lowered.program.specs:
        arguments = scaling.arguments[spec.name]
        if isinstance(spec, specs.LookupGradient):
            table, entries = spec.table.name, arrays[spec.table.name]
            steps.append(Lookup(table, (spec.x.name,), entries, arguments.index_shift))
            steps.append(Product(spec.name, (spec.dy.name, table), arguments.shift))
        else:
            steps.append(_step(spec, arguments, arrays))
    return Frozen(words, lowered.input.size, steps, scaling.exponents)


def _step(spec: specs.Spec, arguments: Arguments, arrays: dict[str, np.ndarray]) -> Operation:
    match spec:
        case specs.Relu():
            return Relu(spec.name, (spec.x.name,))
        case specs.Lookup():
            return Lookup(spec.name, (spec.x.name,), arrays[spec.table.name], arguments.index_shift)
        case specs.Conv():
            positions = spec.out.size // spec.out.shape[0]
            filters = arrays[spec.weight.name].reshape(spec.weight.shape)
            sums = ref.conv(_each_alone(spec.x), filters, spec.window, spec.groups)
            weights = sums.reshape(spec.x.size, -1).T
            bias = arrays[spec.bias.name] if spec.bias else np.zeros(len(filters), np.int64)
            return Affine(
                spec.name, (spec.x.name,), weights, bias.repeat(positions), arguments.shift
            )
        case specs.Product():
            return Product(spec.name, (spec.x.name, spec.factor.name), arguments.shift)
        case specs.Slice() | specs.Resample():
            picks = _each_alone(spec.x)
            if isinstance(spec, specs.Slice):
                picks = picks[:, spec.start :][:, : spec.out.shape[0]]
            else:
                picks = ref.resample(picks, spec.map)
            weights = picks.reshape(spec.x.size, -1).T
            bias = np.zeros(len(weights), np.int64)
            return Affine(spec.name, (spec.x.name,), weights, bias, arguments.shift)
        case specs.Add() | specs.Concat():
            factors = np.repeat(arguments.factors, [part.size for part in spec.parts])
            rows = np.arange(len(factors)) % spec.out.size
            if isinstance(spec, specs.Concat) and spec.axis:
                places = np.split(rows, np.cumsum([part.size for part in spec.parts])[:-1])
                shaped = (at.reshape(p.shape) for at, p in zip(places, spec.parts, strict=True))
                rows = np.concatenate(list(shaped), spec.axis).ravel().argsort()
            weights = (rows == np.arange(spec.out.size)[:, None]) * factors
            inputs = tuple(part.name for part in spec.parts)
            return Affine(
                spec.name, inputs, weights, np.zeros(len(weights), np.int64), arguments.shift
            )
    raise NotImplementedError(type(spec).__name__)


def _each_alone(x: specs.Tensor) -> np.ndarray:
    """A sample for each value, which is 1 in it. A linear spec turns these into its matrix."""
    return np.eye(x.size, dtype=np.int64).reshape(x.size, *x.shape)
