"""The host's side of a simulated board's link: a UDP port on loopback."""

import random
import socket
from collections.abc import Callable, Iterable
from ipaddress import IPv4Address

from ftrain.synthesis.soc import frames

# What a network makes of a frame: none, itself, or several.
Network = Callable[[bytes], Iterable[bytes]]


def faulty_network(
    seed: int = 0, lost: float = 0, repeated: float = 0, late: float = 0, damaged: float = 0
) -> Network:
    """Each fault strikes that share of the frames. A late frame, or a repeat, lets others pass."""
    draw = random.Random(seed)
    held: list[bytes] = []

    def carry(frame: bytes) -> list[bytes]:
        if draw.random() < damaged:
            at = draw.randrange(len(frame))
            frame = frame[:at] + bytes([frame[at] ^ 1 << draw.randrange(8)]) + frame[at + 1 :]
        copies = [frame] * ((draw.random() >= lost) + (draw.random() < repeated))
        due = [held.pop(draw.randrange(len(held)))] if held and draw.random() < 0.3 else []
        if copies and draw.random() < (late if len(copies) == 1 else 0.5):
            held.append(copies.pop())
        return copies + due

    return carry


class UdpHost:
    """A network stack with one neighbour. Its ARP goes over a network that loses none."""

    def __init__(self, board: IPv4Address) -> None:
        self._board = board
        self._port = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._port.bind(("127.0.0.1", 0))
        self.address = "{}:{}".format(*self._port.getsockname())
        self._callers: set[int] = set()
        self._board_mac: bytes | None = None
        self._unsent: list[tuple[bytes, int]] = []

    def fileno(self) -> int:
        return self._port.fileno()

    def take(self, to_board: Network) -> list[bytes]:
        """The frames for what a program has sent."""
        payload, (_, port) = self._port.recvfrom(2048)
        self._callers.add(port)
        self._unsent.append((payload, port))
        return self._datagrams(to_board) if self._board_mac else [frames.arp_request(self._board)]

    def give(self, sent: bytes, to_host: Network, to_board: Network) -> list[bytes]:
        """Deliver the board's frame, and return those that it draws from the stack."""
        if answer := frames.arp_reply(sent):
            return [answer]
        if mac := frames.announced_mac(sent, self._board):
            self._board_mac = mac
            return self._datagrams(to_board)
        for frame in to_host(sent):
            # A damaged request may have named any port.
            if (found := frames.delivery(frame)) and found[1] in self._callers:
                self._port.sendto(found[0], ("127.0.0.1", found[1]))
        return []

    def close(self) -> None:
        self._port.close()

    def _datagrams(self, to_board: Network) -> list[bytes]:
        assert self._board_mac
        unsent, self._unsent = self._unsent, []
        made = (frames.datagram(*each, self._board, self._board_mac) for each in unsent)
        return [frame for datagram in made for frame in to_board(datagram)]
