"""Opening the devices that `--devices` and `--parallel` ask for."""

import dataclasses
from contextlib import ExitStack, closing
from pathlib import Path

from ftrain.backends import open_backend
from ftrain.backends.base import Backend
from ftrain.errors import FtrainError
from ftrain.options import Hardware
from ftrain.parallel.data import DataParallel
from ftrain.parallel.pipeline import Pipeline

MAX_DEVICES = 256


def check_devices(hardware: Hardware) -> None:
    if hardware.devices > MAX_DEVICES:
        raise FtrainError(f"--devices must be at most {MAX_DEVICES}, not {hardware.devices}")


def open_devices(hardware: Hardware, first: int = 0) -> Backend:
    """`hardware.devices` devices as one. Other processes on this host took the `first` ones."""
    if hardware.devices == 1 and not first:
        return open_backend(hardware)
    check_devices(hardware)
    devices = _open_each(hardware, range(first, first + hardware.devices))
    strategy = hardware.strategy or "resident"
    if len(devices) == 1:
        return devices[0]
    if hardware.parallel == "pipeline":
        from ftrain.parallel.placement import place

        return Pipeline(devices, strategy, lambda program: place(program, hardware))
    return DataParallel(devices, strategy)


def _open_each(hardware: Hardware, numbers: range) -> list[Backend]:
    if hardware.backend == "emu":
        from ftrain.backends.emu.backend import EmuBackend
        from ftrain.backends.emu.runtime import open_device
        from ftrain.parallel.opencl import opencl_devices

        chosen, isa = open_device(hardware.device)
        return [EmuBackend(device, isa) for device in opencl_devices(chosen, numbers)]
    if hardware.backend == "board" and hardware.devices > 1:
        raise FtrainError("a process drives one board; for several, start a rank each with mpiexec")
    with ExitStack() as opened:
        devices = [
            opened.enter_context(closing(open_backend(_own_waveform(hardware, index))))
            for index in numbers
        ]
        opened.pop_all()
    return devices


def _own_waveform(hardware: Hardware, index: int) -> Hardware:
    if not hardware.waveform:
        return hardware
    path = Path(hardware.waveform)
    return dataclasses.replace(hardware, waveform=str(path.with_stem(f"{path.stem}-{index}")))
