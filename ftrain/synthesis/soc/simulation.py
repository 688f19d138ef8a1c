"""The SoC in Verilator, answering on a loopback UDP port as a board does on its network."""

import hashlib
import logging
import select
import socket
import subprocess
import threading
from collections import deque
from contextlib import suppress
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

import filelock

from ftrain.hdl.emit import emit
from ftrain.hdl.verilator import verilate
from ftrain.isa.design import Design
from ftrain.synthesis.soc.hosts import UdpHost, faulty_network
from ftrain.synthesis.soc.sources import NET_HZ, TOP, soc_sources
from ftrain.targets import Target, load_target
from ftrain.utilities.files import PathLike
from ftrain.utilities.folders import cache_folder

log = logging.getLogger(__name__)

_HARNESS = Path(__file__).with_name("harness.cpp")
_LINE_HZ = 125e6
_OPTIONS = ("--prefix", "Vsoc", "--top-module", TOP, "-o", "../simulator", "--no-timing")


def build_simulator(design: Design, target: Target, bios: bool) -> Path:
    """Without `bios` there is no CPU, which the model of DRAM does not need. Builds are cached."""
    files = {**soc_sources("models", design, target, bios=bios), **emit(design)}
    files[_HARNESS.name] = _HARNESS.read_text()
    folder = cache_folder("soc") / hashlib.sha256(repr((files, _OPTIONS)).encode()).hexdigest()[:24]
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not (folder / "simulator").exists():
            log.info("Building a simulator of the SoC")
            verilate(files, _OPTIONS, folder)
    return folder / "simulator"


class SimulatedBoard:
    """Give `address` to `--board`. Set `to_board` and `to_host` to make the network worse."""

    def __init__(
        self, design: Design, target: Target | PathLike = "ecpix5", bios: bool = False
    ) -> None:
        self._target = load_target(target)
        self._program = build_simulator(design, self._target, bios)
        self.to_board = self.to_host = faulty_network()
        self.seconds = 0.0  # simulated, at the end of the board's last frame
        self._host = UdpHost(IPv4Address(self._target.ip_address))
        self.address = self._host.address
        self._switch_on()

    def reset(self) -> None:
        self._switch_off()
        self._switch_on()

    def close(self) -> None:
        self._switch_off()
        self._host.close()

    def _switch_on(self) -> None:
        self._line, far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        periods = (round(1e12 / hz) for hz in (self._target.clock_mhz * 1e6, NET_HZ, _LINE_HZ))
        with far_end:
            self._process = subprocess.Popen(
                [str(self._program), *map(str, periods)],
                cwd=self._program.parent,  # where the ROM's contents are
                stdin=far_end.fileno(),
                stdout=subprocess.PIPE,
            )
        self._thread = threading.Thread(target=self._carry, daemon=True)
        self._thread.start()

    def _switch_off(self) -> None:
        self._process.kill()
        self.console = self._process.communicate()[0].decode(errors="replace")
        self._thread.join()
        self._line.close()

    def _carry(self) -> None:
        host, line = self._host, self._line
        waiting: deque[bytes] = deque()
        with suppress(ConnectionError):
            while True:
                ends: list[Any] = [line, host]
                readable, writable, _ = select.select(ends, [line] * bool(waiting), [])
                if writable:
                    line.send(waiting.popleft())
                if host in readable:
                    waiting.extend(host.take(self.to_board))
                if line in readable:
                    if not (message := line.recv(1 << 16)):
                        return
                    self.seconds = int.from_bytes(message[:8], "little") * 1e-12
                    waiting.extend(host.give(message[8:], self.to_host, self.to_board))
