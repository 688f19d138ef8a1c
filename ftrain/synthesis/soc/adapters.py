"""What stands between LiteX's buses, for the sake of the clock or of a narrow core."""

from litedram.common import LiteDRAMNativePort
from litex.gen import LiteXModule
from litex.soc.interconnect import stream, wishbone
from migen import Cat, Mux, Replicate


class RegisteredWishbone(LiteXModule):
    """The CPU only starts the DRAM, so it may wait; its paths must not limit the core's clock."""

    def __init__(self, master: wishbone.Interface) -> None:
        self.bus = bus = wishbone.Interface()
        asking = master.cyc & master.stb & ~master.ack & ~bus.ack
        self.sync += [
            *master.connect(bus, keep={"adr", "dat_w", "dat_r", "sel", "we", "ack"}),
            bus.cyc.eq(asking),
            bus.stb.eq(asking),
        ]


class RegisteredPort(LiteXModule):
    """Commands pass a register, or each master's logic would add to the banks' arbiters."""

    def __init__(self, dram: LiteDRAMNativePort) -> None:
        self.port = port = LiteDRAMNativePort(dram.mode, dram.address_width, dram.data_width)
        self.commands = stream.Buffer(dram.cmd.description, pipe_valid=True, pipe_ready=True)
        self.comb += [
            port.cmd.connect(self.commands.sink),
            self.commands.source.connect(dram.cmd),
            port.wdata.connect(dram.wdata),
            dram.rdata.connect(port.rdata),
        ]


class HalfWidthPort(LiteXModule):
    """Each command uses half of a DRAM word, with fewer than `depth` of a kind in flight.

    LiteDRAM's own converter pairs commands, and deadlocks behind its AXI bridge.
    """

    def __init__(self, dram: LiteDRAMNativePort, depth: int) -> None:
        bits = dram.data_width // 2
        self.port = port = LiteDRAMNativePort(dram.mode, dram.address_width + 1, bits)
        self.writes = writes = stream.SyncFIFO([("upper", 1)], depth)
        self.reads = reads = stream.SyncFIFO([("upper", 1)], depth)
        asked, upper = port.cmd.valid & port.cmd.ready, writes.source.upper
        self.comb += [
            port.cmd.connect(dram.cmd, omit={"addr"}),
            dram.cmd.addr.eq(port.cmd.addr[1:]),
            writes.sink.valid.eq(asked & port.cmd.we),
            reads.sink.valid.eq(asked & ~port.cmd.we),
            *(queue.sink.upper.eq(port.cmd.addr[0]) for queue in (writes, reads)),
            port.wdata.connect(dram.wdata, keep={"valid", "ready"}),
            dram.wdata.data.eq(Replicate(port.wdata.data, 2)),
            dram.wdata.we.eq(Cat(Mux(upper, 0, port.wdata.we), Mux(upper, port.wdata.we, 0))),
            writes.source.ready.eq(dram.wdata.ready),
            dram.rdata.connect(port.rdata, keep={"valid", "ready"}),
            port.rdata.data.eq(Mux(reads.source.upper, dram.rdata.data[bits:], dram.rdata.data)),
            reads.source.ready.eq(dram.rdata.valid),
        ]
