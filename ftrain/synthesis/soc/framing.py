"""Between LiteEth's UDP port and the server: whole packets, under a CRC of our own.

LiteEth passes a frame on before it has seen the frame's CRC, and ignores UDP's checksum.
"""

from liteeth.mac.crc import LiteEthMACCRC32
from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from litex.soc.interconnect.packet import PacketFIFO
from migen import FSM, If, NextState, NextValue, Signal

from ftrain.backends.board import packets

LONGEST_WORDS = packets.LONGEST_BYTES // 4
_PEER = [("ip_address", 32), ("udp_port", 16), ("length", packets.LONGEST_BYTES.bit_length())]


def words(*more: tuple[str, int]) -> stream.EndpointDescription:
    """A packet's words. `length` is in bytes, and counts the CRC."""
    return stream.EndpointDescription([("data", 32)], [*_PEER, *more])


class Inbox(LiteXModule):
    """`source` has each packet with its CRC as the last word, and says if it is `intact`.

    What does not fit is dropped at once: to wait would also hold up ARP, which replies need.
    """

    def __init__(self, udp: stream.Endpoint, depth: int = 2048) -> None:
        self.queue = queue = PacketFIFO(words(("intact", 1)), depth, 62, buffered=True)
        self.source = queue.source
        self.crc = crc = LiteEthMACCRC32(32)
        received = Signal(max=packets.LONGEST_BYTES + 8)
        room = queue.param_fifo.sink.ready & (queue.payload_fifo.level <= depth - LONGEST_WORDS)
        plausible = (udp.length >= packets.EMPTY_BYTES) & (udp.length <= packets.LONGEST_BYTES)
        self.comb += [
            crc.be.eq(0b1000),
            crc.data.eq(udp.data),
            queue.sink.data.eq(udp.data),
            queue.sink.last.eq(udp.last),
            queue.sink.ip_address.eq(udp.ip_address),
            queue.sink.udp_port.eq(udp.src_port),
            queue.sink.length.eq(received),
            queue.sink.intact.eq(~crc.error & (received == udp.length)),
        ]
        self.fsm = fsm = FSM("IDLE")
        fsm.act(
            "IDLE",
            crc.reset.eq(1),
            NextValue(received, 4),
            If(udp.valid, If(room & plausible, NextState("KEEP")).Else(NextState("DROP"))),
        )
        ended = If(udp.valid & udp.last, NextState("IDLE"))
        fsm.act(
            "KEEP",
            udp.ready.eq(1),
            queue.sink.valid.eq(udp.valid),
            crc.ce.eq(udp.valid),
            If(udp.valid, NextValue(received, received + 4)),
            ended,
        )
        fsm.act("DROP", udp.ready.eq(1), ended)


class Outbox(LiteXModule):
    """Adds the CRC to what `sink` gets. It sends only whole packets, as a frame cannot pause."""

    def __init__(self, udp: stream.Endpoint, depth: int = 1024) -> None:
        self.sink = sink = stream.Endpoint(words())
        self.queue = queue = PacketFIFO(words(), depth, 14, buffered=True)
        self.crc = crc = LiteEthMACCRC32(32)
        total = Signal(32)
        # The queue notes a packet whenever its last word is offered, even if it has no room for it.
        room = queue.sink.ready
        self.comb += [
            crc.be.eq(0b1000),
            crc.data.eq(sink.data),
            queue.source.connect(udp, omit={"udp_port"}),
            udp.src_port.eq(packets.UDP_PORT),
            udp.dst_port.eq(queue.source.udp_port),
            If(queue.source.last, udp.last_be.eq(0b1000)),
        ]
        self.fsm = fsm = FSM("BODY")
        fsm.act(
            "BODY",
            sink.connect(queue.sink, keep={"valid", "ready", "data"}),
            If(
                sink.valid & room,
                crc.ce.eq(1),
                NextValue(total, crc.value),
                *(NextValue(getattr(queue.sink, name), getattr(sink, name)) for name, _ in _PEER),
                If(sink.last, NextState("CRC")),
            ),
        )
        fsm.act(
            "CRC",
            crc.reset.eq(1),
            queue.sink.valid.eq(room),
            queue.sink.data.eq(total),
            queue.sink.last.eq(1),
            If(room, NextState("BODY")),
        )
