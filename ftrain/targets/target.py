"""What a target is: an FPGA, with the DRAM and the link to the host that stand round it."""

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Any

RESOURCES = {"lut": "LUTs", "ff": "flip-flops", "bram": "block RAMs", "dsp": "DSP blocks"}
FAMILIES = ("ecp5", "xc7", "xcup", "stratixv")
ECP5_PART = re.compile(
    r"LFE5(?P<series>U|UM|UM5G)-(?P<size>12|25|45|85)F-"
    r"(?P<grade>[678])(?P<package>BG|MG|TG)(?P<pins>\d{3})[CI]"
)
# The family that each board's SoC or overlay is written for.
BOARDS = {"ecpix5": "ecp5", "kv260": "xcup", "pynq-z2": "xc7"}
_LARGEST = 1e15


def _key(kind: type, allowed: str, test: Callable[[Any], Any], **default: Any) -> Any:
    return dataclasses.field(metadata={"kind": kind, "allowed": allowed, "test": test}, **default)


def _count(**default: Any) -> Any:
    return _key(int, "a whole number, 0 or more", lambda n: 0 <= n <= _LARGEST, **default)


def _rate() -> Any:
    return _key(float, "a number, 1 or more", lambda x: 1 <= x <= _LARGEST)


def _seconds(**default: Any) -> Any:
    return _key(float, "a number of seconds, 0 to 3600", lambda x: 0 <= x <= 3600, **default)


def _power_of_two(least: int, most: int, default: int) -> Any:
    allowed = f"a power of two from {least} to {most}"
    return _key(int, allowed, lambda n: least <= n <= most and n.bit_count() == 1, default=default)


def _up_to(most: float, default: float) -> Any:
    return _key(float, f"a number from 0 to {most:g}", lambda x: 0 <= x <= most, default=default)


def _is_host_address(text: str) -> bool:
    try:
        address = IPv4Address(text)
    except ValueError:
        return not text
    return not (address.is_multicast or address.is_reserved or address.is_unspecified)


@dataclass(frozen=True, kw_only=True)
class Target:
    """Every field but `name` is a key of the file. docs/targets.md gives their meanings."""

    name: str
    description: str = _key(str, "one line of text", str.isprintable, default="")
    family: str = _key(str, " or ".join(FAMILIES), FAMILIES.__contains__)
    # The part goes into Tcl, so it is held to the characters that part numbers have.
    part: str = _key(str, "the vendor's part number", re.compile(r"\w[\w-]{0,63}", re.A).fullmatch)
    lut: int = _count()
    ff: int = _count()
    bram: int = _count()
    dsp: int = _count()
    clock_mhz: float = _key(float, "a number from 1 to 2000", lambda x: 1 <= x <= 2000)
    bus_bits: int = _power_of_two(32, 1024, default=128)
    longest_burst: int = _power_of_two(1, 256, default=256)
    dram_bytes: int = _count()
    dram_bytes_per_second: float = _rate()
    link_bytes_per_second: float = _rate()
    link_latency_seconds: float = _seconds(default=0.0)
    link_overlaps: bool = _key(bool, "true or false", lambda _: True, default=True)
    reconfiguration_seconds: float = _seconds()
    watts: float = _up_to(10_000, default=0.0)
    board: str = _key(str, " or ".join(BOARDS), ("", *BOARDS).__contains__, default="")
    ip_address: str = _key(str, "an address such as 192.168.1.50", _is_host_address, default="")
    shell_lut: int = _count(default=0)
    shell_ff: int = _count(default=0)
    shell_bram: int = _count(default=0)
    sources: tuple[str, ...] = _key(
        list, "a list of texts", lambda items: all(isinstance(s, str) for s in items), default=()
    )

    def source(self, topic: str) -> str:
        """Where the figures on this topic come from; empty if the file does not say."""
        pairs = (source.partition(":") for source in self.sources)
        return next((origin.strip() for own, _, origin in pairs if own == topic), "")

    @property
    def resources(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in RESOURCES}

    @property
    def room(self) -> dict[str, int]:
        """What the board's own logic leaves for a core."""
        return {name: n - getattr(self, f"shell_{name}", 0) for name, n in self.resources.items()}
