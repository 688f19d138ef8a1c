"""The driver: it moves memory, starts jobs and waits for them, and counts what that costs."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ftrain.backends.core.transport import Extent, Piece, Transport
from ftrain.compiler.image import Stream
from ftrain.errors import FtrainError
from ftrain.isa import registers
from ftrain.isa.design import Design
from ftrain.isa.registers import OFFSETS, REGISTER_BYTES

# Cycles without a beat or a step, after which the core gives up.
WATCHDOG_CYCLES = 1 << 20
PROGRESS, CYCLES = ("status", "jobs_done"), ("cycles_low", "cycles_high", "update_cycles")

_FAULTS = {
    registers.READ_ERROR: "memory answered a read with an error",
    registers.WRITE_ERROR: "memory answered a write with an error",
    registers.STALLED: "it made no progress for {watchdog:,} cycles",
}


def idle_registers() -> dict[str, int]:
    """The writes that run no job and no command."""
    counts = (f"{name}_count" for name in (*registers.STREAMS, "commands"))
    return {"watchdog": WATCHDOG_CYCLES, **dict.fromkeys((*counts, "held_jobs", "jobs"), 0)}


def start_registers(
    streams: Sequence[Stream], span: range, base: int, design: Design
) -> dict[str, int]:
    """The writes that run the jobs of `span` in memory at the byte address `base`, `jobs` last."""
    values = {name: value for name, value in idle_registers().items() if name != "jobs"}
    for name, stream in zip(registers.STREAMS, streams, strict=True):
        first, end = stream.starts[span.start], stream.starts[span.stop]
        values[f"{name}_address"] = (
            base + (stream.address + first * stream.beats) * design.beat_bytes
        )
        values[f"{name}_count"] = end - first
    return {**values, "jobs": len(span)}


class Driver:
    """`link_bytes` has no headers in it. A wait is one round trip, however often it asks."""

    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self.link_bytes = self.round_trips = self.update_cycles = 0

    def read(self, register: str) -> int:
        return self.fetch((), [register])[1][0]

    def write(self, register: str, value: int) -> None:
        self._count(REGISTER_BYTES)
        self._transport.write_register(OFFSETS[register], value)

    def send(self, pieces: Sequence[Piece], values: Mapping[str, int] = {}) -> None:
        """Write memory and registers, but not `jobs`, in any order."""
        self._count(sum(len(data) for _, data in pieces) + REGISTER_BYTES * len(values))
        self._transport.send(pieces, {OFFSETS[name]: value for name, value in values.items()})

    def fetch(
        self, extents: Sequence[Extent], names: Iterable[str] = ()
    ) -> tuple[list[np.ndarray], list[int]]:
        """Read memory and registers, in any order."""
        offsets = [OFFSETS[name] for name in names]
        self._count(sum(size for _, size in extents) + REGISTER_BYTES * len(offsets))
        return self._transport.fetch(extents, offsets)

    def read_design(self) -> Design:
        if (identity := self.read("identity")) != registers.IDENTITY:
            raise FtrainError(
                f"{self._transport.name} has the identity 0x{identity:08X}, not this version's "
                f"0x{registers.IDENTITY:08X}; load a bitstream that this ftrain built"
            )
        names = [field.name for field in dataclasses.fields(Design)]
        return Design.of(dict(zip(names, self.fetch((), names)[1], strict=True)))

    def settle(self) -> int:
        """Let go of any held jobs, wait until the core is idle, and return its status."""
        self.send((), {"held_jobs": 0})
        return self.wait()

    def wait(self, jobs: int | None = None) -> int:
        """Until so many jobs are done, or the core is idle, which its watchdog ensures."""
        self._count(REGISTER_BYTES * len(PROGRESS))
        while True:
            _, (status, done) = self._transport.fetch((), [OFFSETS[name] for name in PROGRESS])
            if not status & registers.BUSY or (jobs is not None and done >= jobs):
                return status
            self._transport.pause()

    def check(self, status: int, names: Sequence[str]) -> None:
        """Raise FtrainError, unless that is the status after the jobs of these `names` ran well."""
        faults = [text for bit, text in _FAULTS.items() if status & bit]
        if faults or not status & registers.DONE:
            done = min(self.read("jobs_done"), len(names) - 1)
            part = f"module {names[done]}" if names else "update engine"
            cause = faults[0].format(watchdog=WATCHDOG_CYCLES) if faults else "the core was reset"
            raise FtrainError(f"the {part} failed on {self._transport.name}: {cause}")

    def _count(self, size: int) -> None:
        self.link_bytes += size
        self.round_trips += 1
