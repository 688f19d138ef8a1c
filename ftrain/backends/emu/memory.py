"""The emulated device DRAM: OpenCL buffers for one program."""

import math
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from ftrain.backends.emu.layout import Layout, Layouts
from ftrain.backends.emu.operands import Operand
from ftrain.errors import FtrainError
from ftrain.ir.specs import Array, Handle, Program
from ftrain.numbers import ceil_div

_ALIGNMENT = 4096
# A kernel's last tile may read this many entries and rows beyond an array's end.
_SLACK, _SLACK_ROWS = 32, 12


class Place(NamedTuple):
    buffer: cl.Buffer
    offset: int
    host: np.ndarray | None  # the buffer's bytes, if it lies in the host's own memory


class Buffers:
    """What crosses to or from the host lies in one buffer, which on a CPU is the host's own memory.

    That buffer holds what the host writes, then `control`, then what the host reads. So a step
    costs one transfer each way. All other tensors stay on the device. Arrays start as zeros.
    """

    def __init__(self, queue: cl.CommandQueue, program: Program, layouts: Layouts, control: Array):
        self._queue = queue
        self._capacity = program.capacity
        self._layouts = layouts
        self._allocated = 0
        self._spans: dict[str, slice] = {}
        end = 0
        for operand in map(self._home, (*program.given, control, *program.results)):
            self._spans[operand.name] = slice(end, end + _bytes(operand))
            end = self._spans[operand.name].stop
        self._shared, _, host = shared = self._allocate(end, in_host=True)
        assert host is not None
        self._host = host
        self._control = self._spans[control.name]
        self._places = {name: shared._replace(offset=at.start) for name, at in self._spans.items()}
        self._views: dict[Handle, np.ndarray] = {}

    def place(self, operand: Operand) -> Place:
        if operand.name not in self._places:
            on_cpu = bool(self._queue.device.type & cl.device_type.CPU)
            place = self._places[operand.name] = self._allocate(_bytes(operand), in_host=on_cpu)
            if isinstance(operand, Array) and not on_cpu:
                cl.enqueue_copy(self._queue, place.buffer, np.zeros(_bytes(operand), np.uint8))
        return self._places[operand.name]

    def address(self, operand: Operand) -> int:
        """For a CPU, whose kernels can use the host's addresses."""
        _, offset, host = self.place(operand)
        assert host is not None
        return host.ctypes.data + offset

    def write(self, handle: Handle, values: np.ndarray) -> None:
        view = self.host_view(handle)
        if isinstance(handle, Array):
            view[...] = values.reshape(handle.shape)
        else:
            view[: len(values)] = values.reshape(-1, *view.shape[1:])

    def read(self, handle: Handle, samples: int) -> np.ndarray:
        if handle in self._views or self._home(handle).name in self._spans:
            view = self.host_view(handle)
        else:
            copy = np.empty(_bytes(self._home(handle)), np.uint8)
            cl.enqueue_copy(self._queue, copy, self.place(self._home(handle)).buffer)
            view = self._view(handle, copy)
        return view if isinstance(handle, Array) else view.reshape(-1, *handle.shape)[:samples]

    def host_view(self, handle: Handle) -> np.ndarray:
        if handle not in self._views:
            span = self._spans[self._home(handle).name]
            self._views[handle] = self._view(handle, self._host[span])
        return self._views[handle]

    def upload(self) -> cl.Event:
        written = self._host[: self._control.stop]
        return cl.enqueue_copy(self._queue, self._shared, written, is_blocking=False)

    def download(self) -> None:
        start = self._control.start
        cl.enqueue_copy(self._queue, self._host[start:], self._shared, src_offset=start)

    def _home(self, handle: Handle) -> Operand:
        return handle if isinstance(handle, Array) else self._layouts.home(handle)

    def _view(self, handle: Handle, memory: np.ndarray) -> np.ndarray:
        if isinstance(handle, Array):
            return np.ndarray(handle.shape, handle.dtype, memory)
        return self._layouts.home(handle).view(memory, self._capacity)

    def _allocate(self, size: int, in_host: bool) -> Place:
        device, context = self._queue.device, self._queue.context
        self._allocated += size
        if size > device.max_mem_alloc_size or self._allocated > device.global_mem_size:
            raise FtrainError(
                f"the model needs more than the {device.global_mem_size >> 20:,} MB of "
                f"{device.name}; lower --batch-size"
            )
        if not in_host:
            return Place(cl.Buffer(context, cl.mem_flags.READ_WRITE, size), 0, None)
        unaligned = np.zeros(size + _ALIGNMENT, np.uint8)
        host = unaligned[-unaligned.ctypes.data % _ALIGNMENT :][:size]
        return Place(cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=host), 0, host)


def _bytes(operand: Operand) -> int:
    if isinstance(operand, Layout):
        size = operand.size
    else:
        slack = _SLACK + min(_SLACK_ROWS, operand.shape[0]) * math.prod(operand.shape[1:])
        size = (operand.size + slack) * np.dtype(operand.dtype).itemsize
    return ceil_div(size, 128) * 128
