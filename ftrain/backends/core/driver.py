"""The driver: it starts jobs and waits for them, through registers alone."""

import dataclasses
from collections.abc import Mapping, Sequence

from ftrain.backends.core.transport import Transport
from ftrain.compiler.image import Stream
from ftrain.errors import FtrainError
from ftrain.isa import registers
from ftrain.isa.design import Design

# Cycles without a beat or a step, after which the core gives up.
WATCHDOG_CYCLES = 1 << 20

_FAULTS = {
    registers.READ_ERROR: "memory answered a read with an error",
    registers.WRITE_ERROR: "memory answered a write with an error",
    registers.STALLED: "it made no progress for {watchdog:,} cycles",
}


def start_registers(
    streams: Sequence[Stream], span: range, base: int, design: Design
) -> dict[str, int]:
    """The writes, in order, that run the jobs of `span` in memory at the byte address `base`."""
    values = {"watchdog": WATCHDOG_CYCLES}
    for name, stream in zip(registers.STREAMS, streams, strict=True):
        first, end = stream.starts[span.start], stream.starts[span.stop]
        values[f"{name}_address"] = (
            base + (stream.address + first * stream.beats) * design.beat_bytes
        )
        values[f"{name}_count"] = end - first
    return {**values, "jobs": len(span)}


class Driver:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def read(self, register: str) -> int:
        return self._transport.read_register(registers.OFFSETS[register])

    def write(self, register: str, value: int) -> None:
        self._transport.write_register(registers.OFFSETS[register], value)

    def read_design(self) -> Design:
        if (identity := self.read("identity")) != registers.IDENTITY:
            raise FtrainError(
                f"{self._transport.name} has the identity 0x{identity:08X}, not this version's "
                f"0x{registers.IDENTITY:08X}; load a bitstream that this ftrain built"
            )
        return Design.of({f.name: self.read(f.name) for f in dataclasses.fields(Design)})

    def settle(self) -> int:
        """Wait until the core is idle, which its watchdog ensures, and return its status."""
        while (status := self.read("status")) & registers.BUSY:
            self._transport.pause()
        return status

    def run(self, values: Mapping[str, int], names: Sequence[str]) -> int:
        """Write `start_registers`, and return the cycles that the jobs of these `names` took."""
        for register, value in values.items():
            self.write(register, value)
        status = self.settle()
        faults = [text for bit, text in _FAULTS.items() if status & bit]
        if faults or not status & registers.DONE:
            name = names[min(self.read("jobs_done"), len(names) - 1)]
            cause = (
                faults[0].format(watchdog=values["watchdog"]) if faults else "the core was reset"
            )
            raise FtrainError(f"the module {name} failed on {self._transport.name}: {cause}")
        return self.read("cycles_low") | self.read("cycles_high") << 32
