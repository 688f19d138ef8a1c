"""The emulated device DRAM: OpenCL buffers for one program."""

from typing import NamedTuple

import numpy as np
import pyopencl as cl

from ftrain.backends.emu.layout import Layouts
from ftrain.backends.emu.operands import Control, Region
from ftrain.errors import FtrainError
from ftrain.ir.maps import Map
from ftrain.ir.specs import Array, Handle, Program, Resample
from ftrain.numbers import ceil_div

_PAGE, _LINE = 4096, 128
# On a CPU, regions are cut from buffers of at least this size.
_SMALLEST_BUFFER = 4 << 20


class Place(NamedTuple):
    buffer: cl.Buffer
    offset: int
    address: int  # for a CPU, whose kernels can use the host's addresses

    def moved(self, by: int) -> "Place":
        return Place(self.buffer, self.offset + by, self.address + by)


class Buffers:
    """What crosses to or from the host lies in one buffer, which on a CPU is the host's own memory.

    That buffer holds what the host writes, then `control`, then what the host reads. So a step
    costs one transfer each way. All other tensors stay on the device. All start as zeros.
    """

    def __init__(
        self, queue: cl.CommandQueue, program: Program, layouts: Layouts, control: Control
    ) -> None:
        self._queue = queue
        self._capacity = program.capacity
        self._layouts = layouts
        self._on_cpu = bool(queue.device.type & cl.device_type.CPU)
        self._allocated = self._room = 0
        self._spans: dict[str, slice] = {}
        end = 0
        regions = [self._home(h) for h in (*program.given, control.array, *program.results)]
        for region in regions:
            self._spans[region.name] = slice(end, end := end + _padded(region.size))
        self._free = shared = self._allocate(end, in_host=True)
        self._shared, self._host = shared.buffer, np.asarray(shared.buffer.hostbuf)
        self._control = self._spans[control.array.name]
        self._places = {r[:2]: shared.moved(self._spans[r.name].start) for r in regions}
        for role, places in (("arguments", control.arguments), ("report", control.reports)):
            for name, index in places.items():
                self._places[name, role] = shared.moved(self._control.start + 4 * index)
        self._views: dict[tuple[str, tuple[int, ...]], np.ndarray] = {}
        self._write_maps(program)

    def place(self, region: Region) -> Place:
        if (place := self._places.get(region[:2])) is None:
            size = _padded(region.size)
            if size > self._room:
                self._room = max(size, _SMALLEST_BUFFER) if self._on_cpu else size
                self._free = self._allocate(self._room, in_host=self._on_cpu)
            place = self._places[region[:2]] = self._free
            self._free, self._room = place.moved(size), self._room - size
        return place

    def write(self, handle: Handle, values: np.ndarray) -> None:
        view = self.host_view(handle)
        if isinstance(handle, Array):
            view[...] = values.reshape(handle.shape)
        else:
            view[: len(values)] = values.reshape(-1, *view.shape[1:])

    def read(self, handle: Handle, samples: int) -> np.ndarray:
        if handle.name in self._spans:
            view = self.host_view(handle)
        else:
            region = self._home(handle)
            copy, place = np.empty(region.size, np.uint8), self.place(region)
            cl.enqueue_copy(self._queue, copy, place.buffer, src_offset=place.offset)
            view = self._view(handle, copy)
        return view if isinstance(handle, Array) else view.reshape(-1, *handle.shape)[:samples]

    def host_view(self, handle: Handle) -> np.ndarray:
        key = (handle.name, handle.shape)  # quicker to hash
        if (view := self._views.get(key)) is None:
            view = self._views[key] = self._view(handle, self._host[self._spans[handle.name]])
        return view

    def upload(self) -> cl.Event:
        written = self._host[: self._control.stop]
        return cl.enqueue_copy(self._queue, self._shared, written, is_blocking=False)

    def download(self) -> None:
        start = self._control.start
        cl.enqueue_copy(self._queue, self._host[start:], self._shared, src_offset=start)

    def _write_maps(self, program: Program) -> None:
        """The tables of each map, once however many specs use it."""
        first_users: dict[Map, str] = {}
        for spec in (spec for spec in program.specs if isinstance(spec, Resample)):
            user = first_users.setdefault(spec.map, spec.name)
            tables = (("indices", spec.map.indices, "i4"), ("weights", spec.map.weights, "i2"))
            for role, values, dtype in tables:
                if values is not None:
                    table = values.astype(dtype)
                    place = self.place(Region(user, role, table.nbytes))
                    self._places[spec.name, role] = place
                    if user == spec.name:
                        cl.enqueue_copy(self._queue, place.buffer, table, dst_offset=place.offset)

    def _home(self, handle: Handle) -> Region:
        return Region.of(handle if isinstance(handle, Array) else self._layouts.for_host(handle))

    def _view(self, handle: Handle, memory: np.ndarray) -> np.ndarray:
        if isinstance(handle, Array):
            return np.ndarray(handle.shape, handle.dtype, memory)
        return self._layouts.for_host(handle).view(memory, self._capacity)

    def _allocate(self, size: int, in_host: bool) -> Place:
        device, context = self._queue.device, self._queue.context
        self._allocated += size
        if size > device.max_mem_alloc_size or self._allocated > device.global_mem_size:
            raise FtrainError(
                f"the model needs more than the {device.global_mem_size >> 20:,} MB of "
                f"{device.name}; lower --batch-size"
            )
        if not in_host:
            zeros = np.zeros(size, np.uint8)
            return Place(cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=zeros), 0, 0)
        unaligned = np.zeros(size + _PAGE, np.uint8)
        host = unaligned[-unaligned.ctypes.data % _PAGE :][:size]
        buffer = cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=host)
        return Place(buffer, 0, host.ctypes.data)


def _padded(size: int) -> int:
    return ceil_div(size, _LINE) * _LINE
