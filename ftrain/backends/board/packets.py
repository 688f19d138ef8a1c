"""The UDP packets between a host and an Ethernet board: one description for both ends.

A packet is a header, whole beats of memory, and the CRC-32 of both. Each request gets one reply.
Three rules make it harmless to lose, repeat, delay or reorder any of them:

1. A host claims the board by swapping the board's *session* number for a random one. The board
   refuses the packets of any other session, and forgets its session when it is reset.
2. Each call of the transport is a *turn*, which ends only when all its requests are answered. The
   board refuses every turn but its current one and the next.
3. A turn's memory requests do not overlap, so they can be done in any order, and again; so can
   those that set a register. A write that starts the core is done only if it begins a turn.
"""

import struct
import zlib
from enum import IntEnum
from typing import NamedTuple

VERSION = 2
UDP_PORT = 7050
BEAT_BYTES = 16
MOST_BEATS = 90  # that fit an Ethernet frame


class Request(IntEnum):
    LOOK = 0  # the reply's `address` is the size of memory, and its `value` a `DramState`
    CLAIM = 1  # `value` is the session to replace
    READ_REGISTER = 2
    WRITE_REGISTER = 3
    READ_MEMORY = 4
    WRITE_MEMORY = 5
    SET_REGISTER = 6  # a write that does no harm if it is done again


class Verdict(IntEnum):
    DONE = 0x80
    REFUSED = 0x81


class DramState(IntEnum):
    STARTING = 0
    READY = 1
    FAILED = 3


class Header(NamedTuple):
    """A reply has the board's own `session` and `turn`, and its request's `tag`."""

    version: int
    kind: int
    beats: int
    session: int
    turn: int
    tag: int
    address: int
    value: int


FIELD_BITS = Header(8, 8, 16, 32, 32, 32, 32, 32)
_HEADER = struct.Struct("<" + "".join({8: "B", 16: "H", 32: "I"}[bits] for bits in FIELD_BITS))
HEADER_BYTES = _HEADER.size
EMPTY_BYTES = HEADER_BYTES + 4
LONGEST_BYTES = EMPTY_BYTES + MOST_BEATS * BEAT_BYTES
# The CRC-32 of anything that ends in its own CRC-32.
_RESIDUE = 0x2144DF1C


def pack(header: tuple[int, ...], payload: bytes | memoryview = b"") -> bytes:
    body = _HEADER.pack(*header) + payload
    return body + zlib.crc32(body).to_bytes(4, "little")


def unpack(packet: bytes) -> tuple[Header, bytes] | None:
    """The header and the payload; None if the packet is damaged."""
    if len(packet) < EMPTY_BYTES or zlib.crc32(packet) != _RESIDUE:
        return None
    return Header._make(_HEADER.unpack_from(packet)), packet[HEADER_BYTES:-4]
