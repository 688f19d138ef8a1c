"""The signals of the two bus ports, under their AXI names."""

from ftrain.isa import registers
from ftrain.isa.design import ADDRESS_BITS, Design
from ftrain.modules.wires import Bundle, flag, unsigned


def _ports(widths: dict[str, int], channels: tuple[str, ...]) -> Bundle:
    handshakes = {f"{channel}{end}": 1 for channel in channels for end in ("valid", "ready")}
    every = {**widths, **handshakes}
    return Bundle(**{name: flag() if bits == 1 else unsigned(bits) for name, bits in every.items()})


_CHANNELS = ("aw", "w", "b", "ar", "r")


def control_port() -> Bundle:
    """AXI4-Lite."""
    address = registers.ADDRESS_BITS
    writing = {"awaddr": address, "wdata": 32, "wstrb": 4, "bresp": 2}
    return _ports({**writing, "araddr": address, "rdata": 32, "rresp": 2}, _CHANNELS)


def memory_port(design: Design) -> Bundle:
    """AXI4, with one ID."""
    request = {
        "id": 1,
        "addr": ADDRESS_BITS,
        "len": 8,
        "size": 3,
        "burst": 2,
        "cache": 4,
        "prot": 3,
    }
    requests = {side + name: bits for side in ("aw", "ar") for name, bits in request.items()}
    writing = {
        "wdata": design.bus_bits,
        "wstrb": design.beat_bytes,
        "wlast": 1,
        "bid": 1,
        "bresp": 2,
    }
    reading = {"rid": 1, "rdata": design.bus_bits, "rresp": 2, "rlast": 1}
    return _ports({**requests, **writing, **reading}, _CHANNELS)
