"""The ECPIX-5's SoC with LiteX's models in place of its DRAM and its Ethernet PHY."""

from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from litedram.common import PhySettings
from litedram.modules import MT41K256M16
from litedram.phy import ECP5DDRPHY
from litedram.phy.model import SDRAMPHYModel
from liteeth.phy.model import LiteEthPHYModel
from litex.build.generic_platform import Pins, Subsignal
from litex.build.sim import SimPlatform
from litex_boards.platforms.lambdaconcept_ecpix5 import Platform as RealPlatform
from migen import ClockDomain, ClockDomainsRenamer

from ftrain.isa.design import Design
from ftrain.synthesis.soc.system import System
from ftrain.targets import Target

_DOMAINS = ("sys", "net", "line")


class _Chip(MT41K256M16):
    """With 32 MB of its rows, as the simulator has to hold them."""

    nrows = 2048


class _Phy(LiteEthPHYModel):
    """The MAC keeps its preamble and CRC, as on the board."""

    with_preamble_crc = True


class _Platform(SimPlatform):
    def __init__(self) -> None:
        def streams(name: str, *signals: str) -> tuple:
            return name, 0, *(Subsignal(s, Pins(8 if "data" in s else 1)) for s in signals)

        ends = ("source_valid", "source_data", "sink_valid", "sink_data")
        pins = [(name, 0, Pins(1)) for name in ("reset", *(f"{d}_clock" for d in _DOMAINS))]
        serial = streams("serial", *ends, "source_ready", "sink_ready")
        super().__init__("SIM", [*pins, streams("eth", *ends), serial])

    def build(self, soc: System, build_dir: str, build_name: str, **_: Any) -> Any:
        """Only the Verilog: LiteX's own simulator needs a tap device, and so privileges."""
        output = self.get_verilog(soc, name=build_name, regular_comb=False)
        Path(build_dir, f"{build_name}.v").write_text(output.main_source)
        for name, text in output.data_files.items():
            Path(build_dir, name).write_text(text)
        return output.ns


class Board(System):
    def __init__(self, design: Design, target: Target, bios: bool) -> None:
        platform, clock_hz = _Platform(), target.clock_mhz * 1e6
        reset = platform.request("reset")
        for name in _DOMAINS:
            domain = ClockDomain(name)
            self.clock_domains += domain
            self.comb += [domain.clk.eq(platform.request(f"{name}_clock")), domain.rst.eq(reset)]
        super().__init__(platform, clock_hz, bios, uart_name="sim")
        if not bios:
            platform.request("serial")  # the harness listens to it all the same
        self.add_config("BIOS_NO_DELAYS")
        self.add_constant("MEMTEST_DATA_SIZE", 1024)
        self.add_constant("MEMTEST_ADDR_SIZE", 1024)

        chip = _Chip(clock_hz, "1:2")
        self.sdrphy = SDRAMPHYModel(chip, _real_latencies(clock_hz), clk_freq=clock_hz)
        self.add_dram(self.sdrphy, chip)
        self.add_core(design)
        self.ethphy = ClockDomainsRenamer("line")(_Phy(platform.request("eth")))
        self.add_link(self.ethphy, IPv4Address(target.ip_address))


def _real_latencies(clock_hz: float) -> PhySettings:
    settings = ECP5DDRPHY(RealPlatform().request("ddram"), sys_clk_freq=clock_hz).settings
    settings.phytype, settings.read_leveling = "SDRAMPHYModel", False
    settings.bitslips = settings.delays = 0
    return settings
