"""Where the emulator keeps each value of a tensor."""

from collections import defaultdict
from dataclasses import dataclass
from enum import Enum

import numpy as np

from ftrain.backends.emu.fusion import is_dense, is_depthwise
from ftrain.ir import maps, specs
from ftrain.ir.fusion import Module
from ftrain.ir.specs import Program, Spec, Tensor
from ftrain.ir.window import Shape
from ftrain.numbers import ceil_div

# A kernel's last tile may read this many channels or vectors beyond the real ones.
_SLACK = 32
_LARGE_RESULT = 256  # words of one sample


class Form(Enum):
    """What the lanes of a vector hold."""

    SAMPLES = "sample"
    CHANNELS = "channel"  # for batches too small to fill the lanes
    PLAIN = "position"  # as the host has it


@dataclass(frozen=True)
class Layout:
    """One form of a tensor. A *block* is a vector's worth of samples, or else one sample."""

    name: str  # the tensor's
    form: Form
    shape: Shape
    lanes: int
    strides: tuple[int, int, int, int]  # in words: of block, channel, row and column
    size: int  # in bytes

    @property
    def block_samples(self) -> int:
        return self.lanes if self.form is Form.SAMPLES else 1

    @property
    def vector_shape(self) -> Shape:
        """The vectors of a block."""
        channels, rows, columns = self.shape
        return (
            ceil_div(channels, self.lanes) if self.form is Form.CHANNELS else channels,
            rows,
            columns,
        )

    @property
    def vector_strides(self) -> list[int]:
        return [max(stride // self.lanes, 1) for stride in self.strides]

    def view(self, memory: np.ndarray, samples: int) -> np.ndarray:
        """The words in `memory`, by block, sample, channel, row and column."""
        block, *inner = (2 * stride for stride in self.strides)
        shape = (ceil_div(samples, self.block_samples), self.block_samples, *self.shape)
        return np.ndarray(shape, np.int16, memory, strides=(block, 2, *inner))


class Layouts:
    """Each module works in one form, and each tensor's *home* is the form that it is made in."""

    def __init__(self, program: Program, modules: list[Module], lanes: int) -> None:
        self._capacity, self._lanes = program.capacity, lanes
        self._shapes: dict[str, set[Shape]] = defaultdict(set)
        for handles in (*(spec.handles for spec in program.specs), program.results):
            for handle in handles:
                if isinstance(handle, Tensor):
                    self._shapes[handle.name].add(handle.shape)
        self._results = {result.name for result in program.results}
        self.forms = {module: self._form(module) for module in modules}
        self._homes = {h.name: form for module, form in self.forms.items() for h in module.kept}

    def whole(self, tensor: Tensor) -> Tensor:
        """The view in which it changes form: one with the fewest channels."""
        return Tensor(tensor.name, min(self._shapes[tensor.name]))

    def widest(self, tensor: Tensor) -> int:
        """The most positions among its views; 0 if it has but one."""
        shapes = self._shapes[tensor.name]
        return max(rows * columns for _, rows, columns in shapes) if len(shapes) > 1 else 0

    def home_form(self, tensor: Tensor) -> Form:
        return self._homes.get(tensor.name, Form.PLAIN)

    def home(self, tensor: Tensor) -> Layout:
        return self.of(self.whole(tensor), self.home_form(tensor))

    def for_host(self, tensor: Tensor) -> Layout:
        """Where the host finds a tensor. NumPy is slow to take a large result out of the lanes."""
        in_order = self.widest(tensor) or tensor.shape[1:] == (1, 1)
        is_large = tensor.name in self._results and tensor.size >= _LARGE_RESULT
        if is_large and in_order and 2 * self._capacity > self._lanes:
            return self.of(tensor.flattened(), Form.CHANNELS)
        return self.home(tensor)

    def of(self, tensor: Tensor, form: Form) -> Layout:
        channels, rows, columns = tensor.shape
        lanes = self._lanes
        if form is Form.CHANNELS:
            pitch = ceil_div(channels, lanes) * lanes
            strides = (rows * columns * pitch, 1, columns * pitch, pitch)
            words = self._capacity * strides[0] + _SLACK * lanes
        elif form is Form.PLAIN:
            strides = (tensor.size, rows * columns, columns, 1)
            words = self._capacity * tensor.size + lanes
        else:
            if widest := self.widest(tensor) or rows * columns == 1:
                # Its other views fix its order.
                vectors = (tensor.size, rows * columns, columns, 1)
            else:
                # An odd pitch spreads a channel's values over all the sets of a cache.
                pitch, widest = channels | 1, 1
                vectors = (rows * columns * pitch, 1, columns * pitch, pitch)
            block, channel, row, column = (lanes * count for count in vectors)
            strides = (block, channel, row, column)
            words = ceil_div(self._capacity, lanes) * block + _SLACK * widest * lanes
        return Layout(tensor.name, form, tensor.shape, lanes, strides, 2 * words)

    def _form(self, module: Module) -> Form:
        if 2 * self._capacity > self._lanes or not all(map(_runs_by_channel, module.specs)):
            return Form.SAMPLES
        tensors = [h for spec in module.specs for h in spec.handles if isinstance(h, Tensor)]
        whole = all(tensor == self.whole(tensor) for tensor in tensors)
        flat = all(tensor.shape[1:] == (1, 1) for tensor in tensors)
        return Form.CHANNELS if whole and not flat else Form.SAMPLES


def _runs_by_channel(spec: Spec) -> bool:
    """A dense layer loses less to idle lanes than it would to reordering its weights."""
    if isinstance(spec, specs.Conv | specs.ConvInputGradient | specs.ConvWeightGradient):
        return is_depthwise(spec) or (spec.groups == 1 and not is_dense(spec))
    if isinstance(spec, specs.Resample):
        # One position taken alone is a time step, on its way to a dense layer.
        return spec.map.axis == maps.POSITIONS and spec.map.indices.size > 1
    return not isinstance(spec, specs.SoftmaxGradient | specs.Concat | specs.Slice)
