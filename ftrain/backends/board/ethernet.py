"""The transport to a board on Ethernet. `ftrain.boards.packets` has the protocol."""

import secrets
import socket
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import numpy as np

from ftrain.backends.board import packets
from ftrain.backends.board.board import Board
from ftrain.backends.board.packets import (
    BEAT_BYTES,
    MOST_BEATS,
    DramState,
    Header,
    Request,
    Verdict,
)
from ftrain.backends.core.transport import Extent, Piece
from ftrain.errors import FtrainError
from ftrain.numbers import ceil_div

# Requests in flight: enough to fill gigabit Ethernet across a round trip of 400 us.
WINDOW = 32
TIMEOUT_SECONDS = 10.0
# The silence after which the host asks what was lost. It doubles while the silence lasts.
PROBE_SECONDS, _LONGEST_WAIT = 0.002, 0.25
_POLL_SECONDS = 1e-4
_WATCH_SECONDS = 0.2
_MASK = 0xFFFFFFFF


class _Ask(NamedTuple):
    kind: Request
    address: int = 0
    value: int = 0
    beats: int = 0
    payload: bytes | memoryview = b""


class EthernetBoard(Board):
    """`address` is `HOST` or `HOST:PORT`."""

    is_concurrent = True

    def __init__(self, address: str) -> None:
        self.name = f"the board at {address}"
        self.repeats = 0  # requests that were sent again
        self._session = self._turn = 0
        self._serial = secrets.randbits(32)  # of the last packet; its low bits are the tag
        self._unfinished = False
        self._socket = _connect(address)
        try:
            self._claim()
        except BaseException:
            self.close()
            raise

    def reserve(self, size: int) -> int:
        if size > self._memory_bytes:
            raise FtrainError(
                f"this needs {size:,} bytes of memory, and {self.name} has "
                f"{self._memory_bytes:,}; lower --batch-size"
            )
        return 0

    def read_register(self, offset: int) -> int:
        return self.fetch((), [offset])[1][0]

    def write_register(self, offset: int, value: int) -> None:
        self._take_turn([_Ask(Request.WRITE_REGISTER, offset, value)])

    def read_memory(self, address: int, size: int) -> np.ndarray:
        return self.fetch([(address, size)], ())[0][0]

    def write_memory(self, address: int, data: np.ndarray) -> None:
        self.send([(address, data)], {})

    def send(self, pieces: Sequence[Piece], registers: Mapping[int, int]) -> None:
        asks = [_Ask(Request.SET_REGISTER, *setting) for setting in registers.items()]
        for address, data in self._whole_beats(pieces):
            view = memoryview(data.data)
            asks += (
                _Ask(Request.WRITE_MEMORY, at, 0, n, view[at - address :][: n * BEAT_BYTES])
                for at, n in _packets(address, len(data))
            )
        self._take_turn(asks)

    def fetch(
        self, extents: Sequence[Extent], registers: Sequence[int]
    ) -> tuple[list[np.ndarray], list[int]]:
        cut = [_packets(*extent) for extent in extents]
        asks = [_Ask(Request.READ_MEMORY, at, 0, n) for own in cut for at, n in own]
        asks += (_Ask(Request.READ_REGISTER, offset) for offset in registers)
        replies, data = iter(self._take_turn(asks)), []
        for (address, size), own in zip(extents, cut, strict=True):
            joined = bytearray().join(next(replies)[1] for _ in own)
            data.append(np.frombuffer(joined, np.uint8)[address % BEAT_BYTES :][:size])
        return data, [header.value for header, _ in replies]

    def close(self) -> None:
        self._socket.close()

    def _whole_beats(self, pieces: Sequence[Piece]) -> list[Piece]:
        """Packets carry whole beats, so a piece takes along what memory has around its ends."""
        edges = []
        for address, data in pieces:
            before, end = address % BEAT_BYTES, address + len(data)
            edges += [(address - before, before), (end, -end % BEAT_BYTES)]
        around = self.fetch(edges, ())[0]
        return [
            (address - len(before), np.concatenate([before, data, after]))
            for (address, data), before, after in zip(
                pieces, around[::2], around[1::2], strict=True
            )
        ]

    def _claim(self) -> None:
        state = self._await_memory()
        if state.session:
            time.sleep(_WATCH_SECONDS)
            if self._look().turn != state.turn:
                raise FtrainError(f"another program is using {self.name}; wait for it, or stop it")
        self._memory_bytes = self.tested_bytes = state.address
        self._session = 1 + secrets.randbelow(_MASK)
        self._exchange([_Ask(Request.CLAIM, value=state.session)])

    def _await_memory(self) -> Header:
        """The BIOS takes a moment after loading to train and test the DRAM."""
        state, deadline = self._look(), time.monotonic() + 3 * TIMEOUT_SECONDS
        while state.value == DramState.STARTING and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            state = self._look()
        if state.value != DramState.READY:
            what = "did not start" if state.value == DramState.STARTING else "failed its test"
            raise FtrainError(
                f"the DRAM of {self.name} {what}; reset the board, and read what its serial port "
                "prints at 115,200 baud"
            )
        return state

    def _look(self) -> Header:
        return self._exchange([_Ask(Request.LOOK)])[0][0]

    def _take_turn(self, asks: Sequence[_Ask]) -> list[tuple[Header, bytes]]:
        if not asks:
            return []
        if self._unfinished:  # the board may never have heard of an interrupted turn
            self._exchange([_Ask(Request.READ_REGISTER)])
        self._turn, self._unfinished = self._turn + 1 & _MASK, True
        replies = self._exchange(asks)
        self._unfinished = False
        return replies

    def _exchange(self, asks: Sequence[_Ask]) -> list[tuple[Header, bytes]]:
        """Send each request until it is answered.

        The board answers in order, so a reply shows that all sent before its request were lost.
        In silence, a short probe draws such a reply.
        """
        replies: dict[int, tuple[Header, bytes]] = {}
        unsent = deque(range(len(asks)))
        flying: deque[tuple[int, int]] = deque()  # serial numbers and their requests, in order
        asked: dict[int, int | None] = {}  # by serial number; None for a probe
        deadline, wait = time.monotonic() + TIMEOUT_SECONDS, PROBE_SECONDS
        while len(replies) < len(asks):
            while unsent and len(flying) < WINDOW:
                if (index := unsent.popleft()) not in replies:
                    asked[self._send(asks[index])] = index
                    flying.append((self._serial, index))
            reply = self._receive(wait)
            if reply and (serial := self._serial - (self._serial - reply[0].tag & _MASK)) in asked:
                self._check(reply[0])
                if (answered := asked[serial]) is not None:
                    replies[answered] = reply
                    deadline = time.monotonic() + TIMEOUT_SECONDS
                wait = PROBE_SECONDS
                while flying and flying[0][0] <= serial:
                    if (lost := flying.popleft()[1]) not in replies:
                        unsent.append(lost)
                        self.repeats += 1
            elif not reply:
                asked[self._send(_Ask(Request.LOOK))] = None
                wait = min(2 * wait, _LONGEST_WAIT)
            if time.monotonic() > deadline:
                raise FtrainError(
                    f"{self.name} has not answered for {TIMEOUT_SECONDS:g} seconds; check its "
                    "power, its bitstream, and that its link is gigabit with an MTU of 1500"
                )
        return [replies[index] for index in range(len(asks))]

    def _send(self, ask: _Ask) -> int:
        self._serial += 1
        kind, address, value, beats, payload = ask
        tag = self._serial & _MASK
        header = packets.VERSION, kind, beats, self._session, self._turn, tag, address, value
        with suppress(OSError):  # as good as lost: a cable may be out for a moment
            self._socket.send(packets.pack(header, payload))
        return self._serial

    def _receive(self, wait: float) -> tuple[Header, bytes] | None:
        if self._socket.gettimeout() != wait:
            self._socket.settimeout(wait)
        try:
            return packets.unpack(self._socket.recv(2048))
        except TimeoutError:
            return None
        except OSError:  # an ICMP error, which comes at once
            time.sleep(wait)
            return None

    def _check(self, reply: Header) -> None:
        if reply.version != packets.VERSION or reply.kind < Verdict.DONE:
            raise FtrainError(
                f"{self.name} speaks another protocol; load a bitstream that this ftrain built"
            )
        if reply.kind == Verdict.REFUSED:
            cause = "taken by another program" if reply.session else "reset, and lost its memory"
            raise FtrainError(f"{self.name} was {cause}")


def _packets(address: int, size: int) -> list[tuple[int, int]]:
    """The address and the beats of each packet that has some of these bytes."""
    before = address % BEAT_BYTES
    address, beats = address - before, ceil_div(before + size, BEAT_BYTES) if size else 0
    firsts = range(0, beats, MOST_BEATS)
    return [(address + first * BEAT_BYTES, min(MOST_BEATS, beats - first)) for first in firsts]


def _connect(address: str) -> socket.socket:
    connection = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        parts = urlsplit(f"//{address}")
        if not parts.hostname or parts.netloc != address or parts.username is not None:
            raise ValueError("it must be HOST or HOST:PORT, or on PYNQ a .bit file")
        connection.connect((parts.hostname, parts.port or packets.UDP_PORT))
    except (OSError, ValueError) as error:
        connection.close()
        raise FtrainError(f"cannot reach --board {address}: {error}") from None
    return connection
