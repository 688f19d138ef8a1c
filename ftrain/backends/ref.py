"""The reference backend: textbook NumPy, one spec at a time. It defines the arithmetic.

In a program without a word format, the same code computes in float32 and rounds nothing.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ftrain.backends.base import Backend, Outcome
from ftrain.ir import functions, maps, specs
from ftrain.ir.fusion import Module
from ftrain.ir.losses import SoftmaxCrossEntropy
from ftrain.ir.specs import Arguments, Array, Handle, Program, Report, Spec, Tensor
from ftrain.ir.window import Shape, Window
from ftrain.numbers import SOFTMAX_FRACTION_BITS, magnitude, round_shift
from ftrain.options import Hardware

# float64 adds this many products of two 16-bit words exactly.
_EXACT_TERMS = 1 << 22


def open_backend(hardware: Hardware) -> Backend:
    return RefBackend()


class RefBackend(Backend):
    def allocate(self, program: Program) -> list[Module]:
        self._words = program.words
        self._training = program.training
        self._barriers = program.barriers
        self._dtype = np.int64 if program.words else np.float32
        self._memory: dict[str, np.ndarray] = {}
        self._outcome = Outcome()
        return [Module((spec,)) for spec in program.specs]

    def write(self, handle: Handle, values: np.ndarray) -> None:
        self._memory[handle.name] = values.astype(self._dtype)

    def read(self, handle: Handle) -> np.ndarray:
        values = self._memory[handle.name]
        if isinstance(handle, Array):
            return values.reshape(handle.shape)
        return values[: self._samples].reshape(self._samples, *handle.shape)

    def run(self, module: Module, arguments: Mapping[str, Arguments], samples: int) -> None:
        self._samples = samples
        for spec in module.specs:
            results = self._compute(spec, arguments[spec.name])
            if isinstance(spec, specs.SummingSpec):
                results = [self._round(spec, results[0], arguments[spec.name].shift)]
            for handle, values in zip(spec.outputs, results, strict=False):
                exact = spec.name in self._barriers
                self._memory[handle.name] = values if exact else values.astype(self._dtype)

    def wait(self) -> Outcome:
        outcome, self._outcome = self._outcome, Outcome()
        return outcome

    def describe(self) -> dict[str, Any]:
        return {"device": "NumPy on the CPU"}

    def _round(self, spec: Spec, sums: np.ndarray, shift: int) -> np.ndarray:
        if self._words is None:
            return sums
        rounded = round_shift(sums, shift)
        words = np.clip(rounded, -self._words.limit, self._words.limit)
        if spec.observed:
            saturations = 0 if self._training else int(np.count_nonzero(words != rounded))
            self._outcome.reports[spec.name] = Report(magnitude(sums), saturations)
        return words

    def _compute(self, spec: Spec, arguments: Arguments) -> list[np.ndarray]:
        """The spec's outputs in order, before any rounding."""
        read = self.read
        match spec:
            case specs.Conv():
                sums = conv(read(spec.x), read(spec.weight), spec.window, spec.groups)
                return [sums + read(spec.bias)[:, None, None] if spec.bias else sums]
            case specs.ConvInputGradient():
                dy, weight = read(spec.dy), read(spec.weight)
                return [conv_input_gradient(dy, weight, spec.window, spec.groups, spec.out.shape)]
            case specs.ConvWeightGradient():
                x, dy = read(spec.x), read(spec.dy)
                if self._words is None and spec.name in self._barriers:
                    x, dy = x.astype(np.float64), dy.astype(np.float64)  # a variance cancels
                return [conv_weight_gradient(x, dy, spec.window, spec.groups), dy.sum((0, 2, 3))]
            case specs.BatchNormGradient():
                a, b, c = (v[:, None, None] for v in (*read(spec.weight).T, read(spec.bias)))
                return [a * read(spec.dy) + b * read(spec.x) + c]
            case specs.Product():
                return [read(spec.x) * read(spec.factor)]
            case specs.MaxPool():
                x = read(spec.x)
                windows = gather(x, spec.window, padding=x.min() - abs(x.min()) - 1)
                return [windows.max(axis=2), windows.argmax(axis=2)]
            case specs.MaxPoolGradient():
                won = read(spec.argmax)[:, :, None] == np.arange(spec.window.taps)[:, None, None]
                return [scatter(read(spec.dy)[:, :, None] * won, spec.window, spec.out.shape)]
            case specs.AvgPool():
                return [gather(read(spec.x), spec.window).sum(axis=2) * read(spec.reciprocals)]
            case specs.AvgPoolGradient():
                share = (read(spec.dy) * read(spec.reciprocals))[:, :, None]
                return [scatter(share.repeat(spec.window.taps, 2), spec.window, spec.out.shape)]
            case specs.Relu():
                return [np.maximum(read(spec.x), 0)]
            case specs.ReluGradient():
                return [read(spec.dy) * (read(spec.y) > 0)]
            case specs.Lookup():
                return [self._look_up(spec, arguments.index_shift)]
            case specs.LookupGradient():
                return [read(spec.dy) * self._look_up(spec, arguments.index_shift)]
            case specs.Add():
                first, second = self._aligned(spec.parts, arguments)
                return [first + second]
            case specs.Concat():
                return [np.concatenate(self._aligned(spec.parts, arguments), axis=1 + spec.axis)]
            case specs.Slice():
                return [read(spec.x)[:, spec.start : spec.start + spec.out.shape[0]]]
            case specs.Resample():
                return [resample(read(spec.x), spec.map)]
            case specs.SoftmaxGradient():
                return [self._softmax_gradient(spec, arguments.index_shift)]
        raise NotImplementedError(type(spec).__name__)

    def _aligned(self, parts: tuple[Tensor, ...], arguments: Arguments) -> list[np.ndarray]:
        return [self.read(x) * factor for x, factor in zip(parts, arguments.factors, strict=True)]

    def _look_up(self, spec: specs.Lookup | specs.LookupGradient, index_shift: int) -> np.ndarray:
        x = self.read(spec.x)
        if self._words is None:
            value, slope = functions.evaluate(spec.function, x)
            return value if isinstance(spec, specs.Lookup) else slope
        middle = spec.table.size // 2
        index = np.clip(-(-x >> index_shift), 1 - middle, middle - 1)
        return self.read(spec.table)[middle + index]

    def _softmax_gradient(self, spec: specs.SoftmaxGradient, index_shift: int) -> np.ndarray:
        x, is_label = self.read(spec.x), self.read(spec.targets) != 0
        if self._words is None:
            return SoftmaxCrossEntropy().scores(x) - is_label
        distance = round_shift(x.max(axis=1, keepdims=True) - x, index_shift)
        powers = self.read(spec.table)[np.minimum(distance, spec.table.size - 1)]
        total = powers.sum(axis=1, keepdims=True)
        quotient = (np.where(is_label, total - powers, powers) << SOFTMAX_FRACTION_BITS) // total
        return np.where(is_label, -quotient, quotient)


def conv(x: np.ndarray, weight: np.ndarray, window: Window, groups: int) -> np.ndarray:
    windows = gather(x, window)
    samples, _, _, rows, columns = windows.shape
    filters = weight.reshape(groups, len(weight) // groups, -1)
    return _from_matrices(matmul(filters, _matrices(windows, groups)), (samples, -1, rows, columns))


def conv_input_gradient(
    dy: np.ndarray, weight: np.ndarray, window: Window, groups: int, shape: Shape
) -> np.ndarray:
    samples, _, rows, columns = dy.shape
    filters = weight.reshape(groups, len(weight) // groups, -1)
    windows = matmul(filters.swapaxes(1, 2), _matrices(dy, groups))
    return scatter(
        _from_matrices(windows, (samples, -1, window.taps, rows, columns)), window, shape
    )


def conv_weight_gradient(x: np.ndarray, dy: np.ndarray, window: Window, groups: int) -> np.ndarray:
    return matmul(_matrices(dy, groups), _matrices(gather(x, window), groups).swapaxes(1, 2))


def resample(x: np.ndarray, mapping: maps.Map) -> np.ndarray:
    """By sample, channel and position."""
    axis = 1 if mapping.axis == maps.CHANNELS else 2
    values = np.moveaxis(x.reshape(*x.shape[:2], -1), axis, 2)
    weights = (mapping.indices >= 0) * (1 if mapping.weights is None else mapping.weights)
    sums = (values[:, :, mapping.indices] * weights.astype(x.dtype)).sum(axis=3)
    return np.moveaxis(sums, 2, axis)


def gather(x: np.ndarray, window: Window, padding: float = 0) -> np.ndarray:
    """What each window covers, by sample, channel, tap, output row and output column."""
    top, left, bottom, right = window.padding
    padded = np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)), constant_values=padding)
    return np.stack(list(_taps(padded, window, window.positions(*x.shape[2:]))), axis=2)


def scatter(windows: np.ndarray, window: Window, shape: Shape) -> np.ndarray:
    """The transpose of `gather`: add each window's values to the places that it covers."""
    top, left, bottom, right = window.padding
    channels, rows, columns = shape
    padded_shape = (len(windows), channels, top + rows + bottom, left + columns + right)
    padded = np.zeros(padded_shape, windows.dtype)
    for tap, covered in enumerate(_taps(padded, window, windows.shape[3:])):
        covered += windows[:, :, tap]
    return padded[:, :, top : top + rows, left : left + columns]


def matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`. Integers go through float64, where BLAS is, in pieces short enough to be exact."""
    if a.dtype.kind == "f":
        return a @ b
    pieces = (slice(k, k + _EXACT_TERMS) for k in range(0, a.shape[-1], _EXACT_TERMS))
    products = (a[..., k].astype(np.float64) @ b[..., k, :].astype(np.float64) for k in pieces)
    return np.sum([product.astype(np.int64) for product in products], axis=0)


def _taps(padded: np.ndarray, window: Window, positions: tuple[int, ...]) -> Iterator[np.ndarray]:
    for row, column in np.ndindex(window.kernel):
        strided = padded[:, :, row :: window.stride[0], column :: window.stride[1]]
        yield strided[:, :, : positions[0], : positions[1]]


def _matrices(values: np.ndarray, groups: int) -> np.ndarray:
    """A matrix for each group, with a column for each sample and position."""
    samples, positions = len(values), values.shape[-2] * values.shape[-1]
    by_group = values.reshape(samples, groups, -1, positions)
    return np.moveaxis(by_group, 0, 2).reshape(groups, -1, samples * positions)


def _from_matrices(matrices: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.moveaxis(matrices.reshape(*matrices.shape[:2], shape[0], -1), 2, 0).reshape(shape)
