"""The tests that a board must pass before any module can: its registers, then its memory."""

from collections.abc import Iterator

import numpy as np

from ftrain.backends.board.board import Board
from ftrain.backends.checks import Check
from ftrain.backends.core.driver import Driver

_STAGE = "bring-up"
_BLOCK_BYTES = 1 << 16
_WORD_BYTES = 8


def self_test(board: Board) -> Iterator[Check]:
    yield _registers(Driver(board))
    base = board.reserve(board.tested_bytes)
    random = np.random.RandomState(0)
    block = {base: random.randint(0, 256, _BLOCK_BYTES, np.uint8)}
    yield _memory("memory data", board, block)
    # A word for each address line, so that a stuck line makes two of them one.
    lines = range(_WORD_BYTES.bit_length() - 1, board.tested_bytes.bit_length() - 1)
    offsets = (0, *(1 << line for line in lines))
    words = {base + offset: random.randint(0, 256, _WORD_BYTES, np.uint8) for offset in offsets}
    yield _memory("memory addresses", board, words)


def _registers(driver: Driver) -> Check:
    patterns = [1 << bit for bit in range(32)]
    fault = None
    for wanted in patterns:
        driver.write("scratch", wanted)
        if (found := driver.read("scratch")) != wanted:
            fault = fault or f"scratch gave 0x{found:08X} after a write of 0x{wanted:08X}"
    return Check(_STAGE, "registers", len(patterns), fault)


def _memory(name: str, board: Board, pieces: dict[int, np.ndarray]) -> Check:
    for address, data in pieces.items():
        board.write_memory(address, data)
    fault = None
    for address, wanted in pieces.items():
        found = board.read_memory(address, len(wanted))
        if not fault and len(wrong := np.flatnonzero(found != wanted)):
            at = wrong[0]
            fault = (
                f"the byte at 0x{address + at:08X} gave 0x{found[at]:02X} after a write of "
                f"0x{wanted[at]:02X}"
            )
    return Check(_STAGE, name, sum(map(len, pieces.values())), fault)
