"""What the SoC is on every board, and in simulation: all but the clocks and the PHYs."""

from ipaddress import IPv4Address
from typing import Any

from litedram.common import LiteDRAMNativePort
from litedram.frontend.adapter import LiteDRAMNativePortCDC
from litedram.frontend.axi import LiteDRAMAXI2Native
from litedram.frontend.wishbone import LiteDRAMWishbone2Native
from liteeth.core import LiteEthUDPIPCore
from litex.gen import LiteXModule
from litex.soc.integration.soc import SoCRegion
from litex.soc.integration.soc_core import SoCCore
from litex.soc.interconnect import axi, wishbone
from litex.soc.interconnect.csr import CSRStorage
from migen import Cat, ClockDomainsRenamer, ClockSignal, Instance, ResetSignal, Signal
from migen.genlib.cdc import MultiReg

from ftrain.backends.board import packets
from ftrain.hdl.emit import TOP
from ftrain.isa import registers
from ftrain.isa.design import Design
from ftrain.modules.axi import control_port, memory_port
from ftrain.synthesis.soc.adapters import HalfWidthPort, RegisteredPort, RegisteredWishbone
from ftrain.synthesis.soc.framing import Inbox, Outbox
from ftrain.synthesis.soc.server import Server
from ftrain.synthesis.soc.sources import NET_HZ

# Enough beats in flight to cover DRAM's latency.
DRAM_QUEUE = 32
# Locally administered. The IP address follows, so a MAC address is as unique as that.
_MAC_PREFIX = 0x0246


class System(SoCCore):
    """The core and LiteDRAM on `sys`, Ethernet on `net`, and a CPU whose BIOS trains the DRAM.

    A board's subclass makes both clock domains, then calls `add_dram`, `add_core` and `add_link`.
    """

    def __init__(self, platform: Any, clock_hz: float, bios: bool = True, **settings: Any) -> None:
        self.bios = bios
        super().__init__(
            platform,
            int(clock_hz),
            cpu_type="vexriscv" if bios else None,
            cpu_variant="minimal" if bios else None,
            integrated_rom_size=0x8000 if bios else 0,
            integrated_sram_size=0x2000 if bios else 0,
            with_uart=bios,
            with_timer=bios,
            bus_timeout=None,
            **settings,
        )
        # Without its banner, the BIOS has no date in it, and the same design gives the same bits.
        self.add_config("BIOS_NO_PROMPT")
        self.add_config("BIOS_NO_BOOT")
        for name, master in self.bus.masters.items():
            self.submodules += (cut := RegisteredWishbone(master))
            self.bus.masters[name] = cut.bus
        self._control = axi.AXILiteInterface(address_width=registers.ADDRESS_BITS)

    def add_dram(self, phy: Any, module: Any) -> None:
        self.add_sdram(phy=phy, module=module, with_soc_interconnect=False)
        self.ddrctrl = _DramState(known=not self.bios)
        if self.bios:  # its memory test has to reach the chip, so there is no cache
            port = self._dram_port()
            narrow, wide = wishbone.Interface(), wishbone.Interface(port.data_width)
            region = SoCRegion(self.mem_map["main_ram"], port.data_width // 8 << port.address_width)
            self.bus.add_slave("main_ram", narrow, region)
            self.submodules += wishbone.Converter(narrow, wide)
            self.submodules += LiteDRAMWishbone2Native(wide, port, region.origin)

    def add_core(self, design: Design) -> None:
        memory = axi.AXIInterface(data_width=design.bus_bits)
        port = self._dram_port()
        if design.bus_bits < port.data_width:
            self.halves = HalfWidthPort(port, 2 * DRAM_QUEUE)
            port = self.halves.port
        self.core_bridge = LiteDRAMAXI2Native(memory, port, DRAM_QUEUE, DRAM_QUEUE)
        reset = Signal(reset=1, reset_less=True)
        self.sync += reset.eq(ResetSignal())
        self.specials += Instance(
            TOP,
            name="core",
            i_clk=ClockSignal(),
            i_rst=reset,
            o_irq=Signal(),
            **_connections("s_axil", control_port(), self._control, core_is_master=False),
            **_connections("m_axi", memory_port(design), memory, core_is_master=True),
        )

    def add_link(self, phy: Any, address: IPv4Address) -> None:
        port = self._dram_port()
        dram = LiteDRAMNativePort(port.mode, port.address_width, port.data_width, "net")
        self.dram_crossing = LiteDRAMNativePortCDC(dram, port)
        assert dram.data_width == 8 * packets.BEAT_BYTES
        control = axi.AXILiteInterface(address_width=registers.ADDRESS_BITS)
        self.control_crossing = axi.AXILiteClockDomainCrossing(control, self._control, "net", "sys")
        self.link = ClockDomainsRenamer("net")(_Link(phy, address, control, dram))
        state = Cat(self.ddrctrl.init_done.storage, self.ddrctrl.init_error.storage)
        self.specials += MultiReg(state, self.link.server.memory_state, "net")

    def _dram_port(self) -> LiteDRAMNativePort:
        self.submodules += (cut := RegisteredPort(self.sdram.crossbar.get_port()))
        return cut.port


class _DramState(LiteXModule):
    """The BIOS writes these when it finds them under the name `ddrctrl`."""

    def __init__(self, known: bool) -> None:
        self.init_done = CSRStorage(name="init_done", reset=int(known))
        self.init_error = CSRStorage(name="init_error")


class _Link(LiteXModule):
    def __init__(
        self, phy: Any, address: IPv4Address, control: Any, dram: LiteDRAMNativePort
    ) -> None:
        self.stack = LiteEthUDPIPCore(
            phy,
            mac_address=_MAC_PREFIX << 32 | int(address),
            ip_address=int(address),
            clk_freq=NET_HZ,
            dw=32,
            with_ip_broadcast=False,
            with_sys_datapath=True,
        )
        udp = self.stack.udp.crossbar.get_port(packets.UDP_PORT, dw=32)
        self.inbox, self.outbox = Inbox(udp.source), Outbox(udp.sink)
        memory_bytes = packets.BEAT_BYTES << dram.address_width
        self.server = Server(self.inbox.source, self.outbox.sink, control, dram, memory_bytes)


def _connections(prefix: str, ports: Any, bus: Any, core_is_master: bool) -> dict[str, Signal]:
    """Arguments of `Instance` that join each of the core's AXI signals to LiteX's of that name."""
    connections = {}
    for name in vars(ports):
        channel = name[:2] if name[0] == "a" else name[0]
        field = name.removeprefix(channel)
        from_master = (channel in ("aw", "w", "ar")) != (field == "ready")
        direction = "o" if from_master == core_is_master else "i"
        connections[f"{direction}_{prefix}_{name}"] = getattr(getattr(bus, channel), field)
    return connections
