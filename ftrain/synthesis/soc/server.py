"""The board's end of `backends/board/packets.py`: does each request, in order, and answers it."""

from litedram.common import LiteDRAMNativePort
from litex.gen import LiteXModule
from litex.soc.interconnect import stream
from litex.soc.interconnect.axi import AXILiteInterface
from migen import FSM, Array, Case, Cat, If, Mux, NextState, NextValue, Record, Signal

from ftrain.backends.board import packets
from ftrain.backends.board.packets import BEAT_BYTES, FIELD_BITS, Header, Request, Verdict

HEADER_WORDS = packets.HEADER_BYTES // 4
# DRAM's replies cannot be held up, so no more are asked for than its port's queue holds.
READS_IN_FLIGHT = 12
_BEAT_SHIFT = BEAT_BYTES.bit_length() - 1


class Server(LiteXModule):
    """`requests` comes from an `Inbox`, and `replies` goes to an `Outbox`.

    The header of a request is turned, in place, into that of its reply.
    """

    def __init__(
        self,
        requests: stream.Endpoint,
        replies: stream.Endpoint,
        control: AXILiteInterface,
        dram: LiteDRAMNativePort,
        memory_bytes: int,
    ) -> None:
        self.memory_state = Signal(2)
        self._requests, self._replies = requests, replies
        self._header = Record(list(zip(Header._fields, FIELD_BITS, strict=True)))
        self._session, self._turn = Signal(32), Signal(32)
        self.fsm = FSM("RECEIVE")
        self._carry_headers()
        self._judge(memory_bytes)
        self._serve_registers(control)
        self._serve_memory(dram)

    def _carry_headers(self) -> None:
        requests, replies, header, fsm = self._requests, self._replies, self._header, self.fsm
        bits, count = header.raw_bits(), Signal(max=HEADER_WORDS)
        final, shift = count == HEADER_WORDS - 1, Signal()
        self.sync += If(
            shift,
            bits.eq(Cat(bits[32:], requests.data)),
            count.eq(Mux(final, 0, count + 1)),
        )
        self.comb += [
            requests.connect(replies, keep={"ip_address", "udp_port"}),
            replies.length.eq(packets.EMPTY_BYTES + (header.beats << _BEAT_SHIFT)),
        ]
        fsm.act(
            "RECEIVE",
            If(
                requests.valid & requests.intact,
                requests.ready.eq(1),
                shift.eq(1),
                If(final, NextState("JUDGE")),
            ).Elif(requests.valid, NextState("DISCARD")),
        )
        fsm.act(
            "DISCARD",
            requests.ready.eq(1),
            If(requests.valid & requests.last, NextState("RECEIVE")),
        )
        fsm.act(
            "ANSWER",
            NextValue(header.version, packets.VERSION),
            NextValue(header.session, self._session),
            NextValue(header.turn, self._turn),
            If(header.kind != Verdict.REFUSED, NextValue(header.kind, Verdict.DONE)),
            If(header.kind != Request.READ_MEMORY, NextValue(header.beats, 0)),
            NextState("SEND"),
        )
        fsm.act(
            "SEND",
            replies.valid.eq(1),
            replies.data.eq(Array(bits[n : n + 32] for n in range(0, len(bits), 32))[count]),
            replies.last.eq(final & (header.beats == 0)),
            If(
                replies.ready,
                NextValue(count, Mux(final, 0, count + 1)),
                If(replies.last, NextState("DISCARD")).Elif(final, NextState("READ_MEMORY")),
            ),
        )

    def _judge(self, memory_bytes: int) -> None:
        header, session, turn = self._header, self._session, self._turn
        carried = Mux(header.kind == Request.WRITE_MEMORY, header.beats << _BEAT_SHIFT, 0)
        moves = (header.kind == Request.READ_MEMORY) | (header.kind == Request.WRITE_MEMORY)
        sound, owned, begins, continues = (Signal() for _ in range(4))
        self.sync += [
            sound.eq(
                (header.version == packets.VERSION)
                & (self._requests.length == packets.EMPTY_BYTES + carried)
                & (header.beats <= packets.MOST_BEATS)
                & (moves == (header.beats != 0))
            ),
            owned.eq((header.session == session) & (session != 0)),
            begins.eq(header.turn == (turn + 1)[:32]),
            continues.eq(header.turn == turn),
        ]
        refuse = NextValue(header.kind, Verdict.REFUSED)
        work = {
            Request.READ_REGISTER: NextState("READ_REGISTER"),
            Request.WRITE_REGISTER: If(begins, NextState("WRITE_REGISTER")),
            Request.SET_REGISTER: NextState("WRITE_REGISTER"),
            Request.READ_MEMORY: [],
            Request.WRITE_MEMORY: NextState("WRITE_MEMORY"),
            "default": refuse,
        }
        self.fsm.act("JUDGE", NextState("DISPATCH"))
        self.fsm.act(
            "DISPATCH",
            NextState("ANSWER"),
            # Replies get no answer, or two boards could keep each other busy for ever.
            If(header.kind >= Verdict.DONE, NextState("DISCARD"))
            .Elif(~sound, refuse)
            .Elif(
                header.kind == Request.LOOK,
                NextValue(header.address, memory_bytes),
                NextValue(header.value, self.memory_state),
            )
            .Elif(
                (header.kind == Request.CLAIM) & (header.value == session),
                NextValue(session, header.session),
                NextValue(turn, header.turn),
            )
            .Elif((header.kind == Request.CLAIM) & owned, [])
            .Elif(
                owned & (begins | continues), NextValue(turn, header.turn), Case(header.kind, work)
            )
            .Else(refuse),
        )

    def _serve_registers(self, control: AXILiteInterface) -> None:
        """The port is behind queues that are empty between requests, so it is always ready."""
        header, fsm = self._header, self.fsm
        self.comb += [
            control.ar.addr.eq(header.address),
            control.aw.addr.eq(header.address),
            control.w.data.eq(header.value),
            control.w.strb.eq(0b1111),
            control.b.ready.eq(1),
            control.r.ready.eq(1),
        ]
        fsm.act("READ_REGISTER", control.ar.valid.eq(1), NextState("AWAIT_REGISTER"))
        fsm.act(
            "WRITE_REGISTER",
            control.aw.valid.eq(1),
            control.w.valid.eq(1),
            NextState("AWAIT_REGISTER"),
        )
        fsm.act(
            "AWAIT_REGISTER",
            If(control.r.valid, NextValue(header.value, control.r.data)),
            If(control.r.valid | control.b.valid, NextState("ANSWER")),
        )

    def _serve_memory(self, dram: LiteDRAMNativePort) -> None:
        requests, replies, header, fsm = self._requests, self._replies, self._header, self.fsm
        self.widen = widen = stream.Converter(32, dram.data_width)
        self.narrow = narrow = stream.Converter(dram.data_width, 32)
        asked, answered = (Signal(max=packets.MOST_BEATS + 1) for _ in range(2))
        self.comb += [
            dram.cmd.addr.eq(header.address[_BEAT_SHIFT:] + asked),
            widen.sink.data.eq(requests.data),
            dram.wdata.data.eq(widen.source.data),
            dram.wdata.we.eq((1 << BEAT_BYTES) - 1),
            narrow.sink.data.eq(dram.rdata.data),
            narrow.sink.last.eq(answered == header.beats - 1),
        ]
        self.sync += [
            If(dram.cmd.valid & dram.cmd.ready, asked.eq(asked + 1)),
            If(dram.rdata.valid & dram.rdata.ready, answered.eq(answered + 1)),
            If(fsm.ongoing("JUDGE"), asked.eq(0), answered.eq(0)),
        ]
        both = widen.source.valid & dram.cmd.ready & dram.wdata.ready
        fsm.act(
            "WRITE_MEMORY",
            If(~requests.last, requests.connect(widen.sink, keep={"valid", "ready"})),
            dram.cmd.we.eq(1),
            *(wire.eq(both) for wire in (dram.cmd.valid, dram.wdata.valid, widen.source.ready)),
            If(asked == header.beats, NextState("FENCE")),
        )
        # A port keeps its commands in order, so once a read returns, the writes are in DRAM.
        fsm.act("FENCE", dram.cmd.valid.eq(1), If(dram.cmd.ready, NextState("AWAIT_FENCE")))
        fsm.act("AWAIT_FENCE", dram.rdata.ready.eq(1), If(dram.rdata.valid, NextState("ANSWER")))
        fsm.act(
            "READ_MEMORY",
            dram.cmd.valid.eq((asked != header.beats) & (asked != answered + READS_IN_FLIGHT)),
            dram.rdata.connect(narrow.sink, keep={"valid", "ready"}),
            narrow.source.connect(replies, keep={"valid", "ready", "data", "last"}),
            If(replies.valid & replies.ready & replies.last, NextState("DISCARD")),
        )
