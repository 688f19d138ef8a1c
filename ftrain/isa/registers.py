"""The control port's registers: one description for the hardware, the driver and the manual."""

import dataclasses
from typing import NamedTuple

from ftrain.isa.design import Design

# "FT", then the version of the registers and descriptors.
IDENTITY = 0x46540003
ADDRESS_BITS, REGISTER_BYTES = 8, 4

# The bits of `status`.
BUSY, DONE, READ_ERROR, WRITE_ERROR, STALLED = 1, 2, 4, 8, 16


class Register(NamedTuple):
    name: str
    access: str  # "constant", "read" or "write"; what is written can be read back
    meaning: str


STREAMS = ("loads", "computes", "stores")

REGISTERS = (
    Register("identity", "constant", f"0x{IDENTITY:08X}"),
    *(
        Register(field.name, "constant", f"The design's `{field.name}`")
        for field in dataclasses.fields(Design)
    ),
    Register("status", "read", "Bits 0 to 4: busy, done, read error, write error, stalled"),
    Register("jobs_done", "read", "Jobs finished since the start"),
    Register("cycles_low", "read", "Cycles from the start to the end, but for waits for weights"),
    Register("cycles_high", "read", "Their upper bits"),
    Register("scratch", "write", "Does nothing: for testing the port"),
    Register("watchdog", "write", "Cycles without progress that count as a stall"),
    *(
        register
        for stream in STREAMS
        for register in (
            Register(f"{stream}_address", "write", f"Where the descriptors of the {stream} begin"),
            Register(f"{stream}_count", "write", "How many there are"),
        )
    ),
    Register("jobs", "write", "Writing it starts that many jobs, unless the core is busy"),
    Register("held_jobs", "write", "So many of the last jobs wait, and the commands while any do"),
    Register("commands_address", "write", "Where the update engine's commands begin"),
    Register("commands_count", "write", "How many of them a start runs"),
    Register("update_cycles", "read", "Cycles in which the core waited for those commands"),
)

OFFSETS = {register.name: REGISTER_BYTES * index for index, register in enumerate(REGISTERS)}


def constants(design: Design) -> dict[str, int]:
    return {"identity": IDENTITY, **design.parameters()}


def markdown_table() -> str:
    rows = (
        f"| 0x{OFFSETS[r.name]:02X} | `{r.name}` | {r.access} | {r.meaning} |" for r in REGISTERS
    )
    return "\n".join(("| Offset | Name | Access | Meaning |", "|---|---|---|---|", *rows))
