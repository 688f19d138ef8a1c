"""The Ethernet frames of a host that has one neighbour, the simulated board."""

import struct
import zlib
from ipaddress import IPv4Address

from ftrain.backends.board.packets import UDP_PORT

_PREAMBLE = b"\x55" * 7 + b"\xd5"
_SHORTEST = 60
_IP, _ARP = b"\x08\x00", b"\x08\x06"
_ARP_START = struct.pack("!H2sBB", 1, _IP, 6, 4)
_HOST_MAC, _HOST_IP = bytes.fromhex("020000000001"), IPv4Address("192.0.2.1").packed
_EVERYONE = b"\xff" * 6


def datagram(payload: bytes, from_port: int, board: IPv4Address, mac: bytes) -> bytes:
    udp = struct.pack("!4H", from_port, UDP_PORT, 8 + len(payload), 0) + payload
    start = struct.pack("!BBHHHBB", 0x45, 0, 20 + len(udp), 0, 0, 64, 17)
    addresses = _HOST_IP + board.packed
    checksum = -int.from_bytes(start + addresses, "big") % 0xFFFF
    return _frame(mac, _IP, start + checksum.to_bytes(2, "big") + addresses + udp)


def arp_request(board: IPv4Address) -> bytes:
    question = _ARP_START + b"\0\1" + _HOST_MAC + _HOST_IP + bytes(6) + board.packed
    return _frame(_EVERYONE, _ARP, question)


def announced_mac(frame: bytes, board: IPv4Address) -> bytes | None:
    """The board's MAC address, if this frame answers `arp_request`."""
    body = _body(frame, _ARP)
    if not body or body[:8] != _ARP_START + b"\0\2" or body[14:18] != board.packed:
        return None
    return body[8:14]


def arp_reply(frame: bytes) -> bytes | None:
    """The answer, if this frame asks for the host's address."""
    body = _body(frame, _ARP)
    if not body or body[:8] != _ARP_START + b"\0\1" or body[24:28] != _HOST_IP:
        return None
    return _frame(body[8:14], _ARP, _ARP_START + b"\0\2" + _HOST_MAC + _HOST_IP + body[8:18])


def delivery(frame: bytes) -> tuple[bytes, int] | None:
    """The payload and the port, if the host's stack would deliver this frame."""
    body = _body(frame, _IP)
    if not body or body[9] != 17 or body[16:20] != _HOST_IP:
        return None
    from_port, port, length = struct.unpack_from("!3H", body, 20)
    if int.from_bytes(body[:20], "big") % 0xFFFF or from_port != UDP_PORT:
        return None
    return body[28 : 20 + length], port


def _frame(to: bytes, kind: bytes, body: bytes) -> bytes:
    content = (to + _HOST_MAC + kind + body).ljust(_SHORTEST, b"\0")
    return _PREAMBLE + content + zlib.crc32(content).to_bytes(4, "little")


def _body(frame: bytes, kind: bytes) -> bytes | None:
    content, check = frame[len(_PREAMBLE) : -4], int.from_bytes(frame[-4:], "little")
    intact = (
        frame.startswith(_PREAMBLE) and len(content) >= _SHORTEST and zlib.crc32(content) == check
    )
    ours = content[:6] in (_HOST_MAC, _EVERYONE) and content[12:14] == kind
    return content[14:] if intact and ours else None
