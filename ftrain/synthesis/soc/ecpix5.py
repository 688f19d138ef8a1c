"""LambdaConcept's ECPIX-5: its pins and clocks, from litex-boards."""

from ipaddress import IPv4Address

from litedram.modules import MT41K256M16
from litedram.phy import ECP5DDRPHY
from liteeth.phy.ecp5rgmii import LiteEthPHYRGMII
from litex_boards.platforms.lambdaconcept_ecpix5 import Platform
from litex_boards.targets.lambdaconcept_ecpix5 import _CRG
from migen import ClockDomain
from migen.genlib.resetsync import AsyncResetSynchronizer

from ftrain.isa.design import Design
from ftrain.synthesis.soc.sources import NET_HZ
from ftrain.synthesis.soc.system import System
from ftrain.targets import Target


class Board(System):
    def __init__(self, design: Design, target: Target) -> None:
        platform, clock_hz = Platform(), target.clock_mhz * 1e6
        self.crg = crg = _CRG(platform, clock_hz)
        self.cd_net = ClockDomain("net")
        # The fastest that the PLL can make beside the other clocks, from 80% to 100% of NET_HZ.
        crg.pll.create_clkout(self.cd_net, 0.9 * NET_HZ, margin=0.112, with_reset=False)
        self.specials += AsyncResetSynchronizer(self.cd_net, crg.cd_sys.rst)
        for domain in (crg.cd_sys, crg.cd_init, self.cd_net):
            domain.clk.attr.add("keep")  # so that timing reports have these names
        super().__init__(platform, clock_hz)

        self.ddrphy = ECP5DDRPHY(platform.request("ddram"), sys_clk_freq=clock_hz)
        self.comb += [crg.stop.eq(self.ddrphy.init.stop), crg.reset.eq(self.ddrphy.init.reset)]
        self.add_dram(self.ddrphy, MT41K256M16(clock_hz, "1:2"))
        self.add_core(design)
        # The board's PHY delays the receive clock itself.
        pads = platform.request("eth_clocks"), platform.request("eth")
        self.ethphy = LiteEthPHYRGMII(*pads, rx_delay=0)
        self.add_link(self.ethphy, IPv4Address(target.ip_address))
