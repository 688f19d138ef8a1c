"""Bring-up against planted faults, and the transport against boards that will not serve."""

import socket
import threading
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from ftrain.backends.board import BoardBackend, bringup, ethernet, packets, power
from ftrain.backends.board.board import Board
from ftrain.backends.board.ethernet import EthernetBoard
from ftrain.backends.board.packets import DramState, Verdict
from ftrain.errors import FtrainError
from ftrain.isa import registers
from ftrain.isa.design import Design, Unit
from tests.helpers.boards import OPTIONS, small_cnn
from tests.helpers.networks import train_briefly
from tests.helpers.pynq_stand_in import write_sensor


class Wired(Board):
    """Registers and memory with no core. The bits of each mask are stuck at zero."""

    name, tested_bytes = "a test board", 1 << 18

    def __init__(self, register=0, data=0, address=0):
        self.masks, self.registers = (register, data, address), {}
        self.memory = np.zeros(self.tested_bytes, np.uint8)

    def reserve(self, size):
        return 0

    def read_register(self, offset):
        return self.registers.get(offset, 0) & ~self.masks[0]

    def write_register(self, offset, value):
        self.registers[offset] = value

    def read_memory(self, address, size):
        return self.memory[np.arange(address, address + size) & ~self.masks[2]]

    def write_memory(self, address, data):
        places = np.arange(address, address + len(data)) & ~self.masks[2]
        self.memory[places] = data & ~np.uint8(self.masks[1])


@pytest.mark.parametrize(
    ("stuck", "first"),
    [
        ({}, None),
        ({"register": 1 << 31}, "registers"),
        ({"data": 1 << 3}, "memory data"),
        ({"address": 1 << 17}, "memory addresses"),
    ],
)
def test_bring_up_names_the_part_with_a_stuck_line(stuck, first):
    faulty = (check.name for check in bringup.self_test(Wired(**stuck)) if check.fault)
    assert next(faulty, None) == first


def test_a_bitstream_of_something_else_is_refused():
    with pytest.raises(FtrainError, match="identity 0x00000000"):
        BoardBackend(Wired())


def test_a_bitstream_that_lacks_a_unit_is_refused_before_any_write(monkeypatch):
    board, design = Wired(), Design(units=Unit.SUMS | Unit.GRADIENTS)
    for name, value in registers.constants(design).items():
        board.write_register(registers.OFFSETS[name], value)
    monkeypatch.setattr("ftrain.backends.board.EthernetBoard", lambda address: board)
    with pytest.raises(FtrainError, match="which the design leaves out"):
        train_briefly(small_cnn(), **OPTIONS, backend="board", board="wired")
    assert not board.memory.any()


def test_joules_are_the_integral_of_the_sensor(tmp_path, monkeypatch):
    times, sensor = iter([10, 12, 15]), write_sensor(tmp_path, 2_000_000)
    monkeypatch.setattr(power, "time", SimpleNamespace(monotonic=lambda: next(times)))
    monkeypatch.setattr(power, "_SAMPLE_SECONDS", 3600)
    with closing(power.EnergyMeter(sensor)) as meter:
        sensor.write_text("4000000")
        assert meter.facts() == {"joules": 6, "watts": 3}
        sensor.write_text("")  # a read that fails
        assert meter.facts()["joules"] == 6
        sensor.write_text("6000000")
        assert meter.facts() == {"joules": 21, "watts": 4.2}


@pytest.fixture
def port():
    with socket.socket(type=socket.SOCK_DGRAM) as bound:
        bound.bind(("127.0.0.1", 0))
        bound.settimeout(60)
        yield bound


def connect(port):
    return closing(EthernetBoard("{}:{}".format(*port.getsockname())))


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ({"kind": Verdict.DONE, "value": DramState.FAILED}, "failed its test"),
        ({"kind": Verdict.REFUSED, "version": packets.VERSION + 1}, "another protocol"),
        ({}, "another protocol"),  # an echo
    ],
)
def test_a_board_that_cannot_serve_is_explained(port, reply, message):
    def answer():
        packet, host = port.recvfrom(2048)
        port.sendto(packets.pack(packets.unpack(packet)[0]._replace(**reply)), host)

    threading.Thread(target=answer).start()
    with pytest.raises(FtrainError, match=message):
        connect(port)


def test_silence_ends_in_an_error(port, monkeypatch):
    monkeypatch.setattr(ethernet, "TIMEOUT_SECONDS", 0.05)
    with pytest.raises(FtrainError, match=r"127\.0\.0\.1:\d+ has not answered"):
        connect(port)


@pytest.mark.parametrize("address", ["127.0.0.1:port", "127.0.0.1:70000", "127.0.0.1/24", ":1"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(FtrainError, match="cannot reach board="):
        EthernetBoard(address)
