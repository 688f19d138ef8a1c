"""The `board` backend: the driver that `rtl` uses, on a real bus."""

from collections.abc import Iterable
from contextlib import ExitStack, closing
from typing import Any

from ftrain.backends.base import Backend
from ftrain.backends.board import bringup
from ftrain.backends.board.board import Board
from ftrain.backends.board.ethernet import EthernetBoard
from ftrain.backends.board.zynq import PynqBoard, is_overlay
from ftrain.backends.checks import Check
from ftrain.backends.core.backend import CoreBackend
from ftrain.backends.core.driver import Driver
from ftrain.errors import FtrainError
from ftrain.options import Hardware


class BoardBackend(CoreBackend):
    """Runs on the design that the board's registers describe."""

    def __init__(self, board: Board) -> None:
        design = board.design()
        Driver(board).settle()  # a program that was killed may have left it running
        super().__init__(board, lambda program: design)
        self.design, self._board = design, board

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), **self._board.measurements()}

    def self_test(self) -> Iterable[Check]:
        return bringup.self_test(self._board)


def open_backend(hardware: Hardware) -> Backend:
    if not (address := hardware.board):
        raise FtrainError(
            "--backend board needs --board: an Ethernet board's address, or on PYNQ a .bit file"
        )
    is_pynq = is_overlay(address)
    if hardware.strategy == "per-module" and not is_pynq:
        raise FtrainError(
            "a new bitstream would stop this board's DRAM, so it keeps one for a whole run; use "
            "--strategy resident"
        )
    with ExitStack() as opened:
        kind = PynqBoard if is_pynq else EthernetBoard
        backend = BoardBackend(opened.enter_context(closing(kind(address))))
        for option in ("multipliers", "lanes"):
            found = getattr(backend.design, option)
            if getattr(hardware, option) not in (None, found):
                raise FtrainError(
                    f"{backend.transport.name} has {found} {option}; leave out --{option}"
                )
        built = backend.design
        assert built
        if built.changed(dict(hardware.parameters)) != built:
            has = " ".join(f"{name}={getattr(built, name):d}" for name, _ in hardware.parameters)
            raise FtrainError(f"{backend.transport.name} has {has}; leave out --parameters")
        opened.pop_all()
    return backend
