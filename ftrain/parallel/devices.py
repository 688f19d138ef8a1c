"""What every group of devices in one process has in common."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import Any, ClassVar, TypeVar

from ftrain.backends.base import DRIVER_COUNTS, Backend, Group
from ftrain.controllers.module import ModuleController
from ftrain.ir.specs import Report
from ftrain.quant.updates import Update

Result = TypeVar("Result")


class Devices(Group):
    """Each device has its own module controller, and a thread that drives it."""

    mode: ClassVar[str]

    def __init__(self, devices: Sequence[Backend], strategy: str = "resident") -> None:
        self._devices = [ModuleController(device, strategy) for device in devices]
        self._threads = ThreadPoolExecutor(len(devices), "ftrain-device")

    @property
    def reconfigurations(self) -> int:
        return sum(device.reconfigurations for device in self._devices)

    def describe(self) -> dict[str, Any]:
        each, count = [device.backend.describe() for device in self._devices], len(self._devices)
        facts = {name: fact for name, fact in each[0].items() if name != "simulated_seconds"}
        facts.update(
            (name, sum(own[name] for own in each)) for name in DRIVER_COUNTS if name in facts
        )
        device = f"{count} x {facts['device']}"
        return {**facts, "device": device, "devices": count, "parallel": self.mode}

    def host_update(self) -> Update:
        return self._devices[0].backend.host_update()

    def close(self) -> None:
        with ExitStack() as stack:
            for device in self._devices:
                stack.callback(device.backend.close)
            self._threads.shutdown()

    def _at_once(self, drive: Callable[[int], Result], devices: Iterable[int]) -> list[Result]:
        """Drive these devices together. The first failure is raised without waiting for more."""
        running = [self._threads.submit(drive, device) for device in devices]
        for done in wait(running, return_when=FIRST_EXCEPTION).done:
            done.result()
        return [done.result() for done in running]


def share(samples: int, parts: int, index: int) -> slice:
    """One of `parts` even shares. The first is the largest, and the last ones may be empty."""
    each, extra = divmod(samples, parts)
    start = index * each + min(index, extra)
    return slice(start, start + each + (index < extra))


def merged(parts: Iterable[Mapping[str, Report]]) -> dict[str, Report]:
    """The reports that one device would have made on all of these samples."""
    reports: dict[str, Report] = {}
    for part in parts:
        for name, (magnitude, saturations) in part.items():
            known = reports.get(name, Report(0))
            reports[name] = Report(max(known.magnitude, magnitude), known.saturations + saturations)
    return reports
