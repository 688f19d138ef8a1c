"""The SoC's Verilog, with LiteX's DRAM and Ethernet models, through the real host transport."""

import random
import socket
from contextlib import closing

import numpy as np
import pytest

import ftrain
from ftrain.backends.board import ethernet, packets
from ftrain.backends.board.ethernet import EthernetBoard
from ftrain.backends.board.packets import Request, Verdict
from ftrain.errors import FtrainError
from ftrain.isa import registers
from ftrain.isa.design import Design
from ftrain.synthesis.soc.hosts import faulty_network
from ftrain.synthesis.soc.simulation import SimulatedBoard
from ftrain.targets import load_target
from ftrain.training.step import Stepper
from tests.helpers.boards import OPTIONS, small_cnn
from tests.helpers.networks import assert_same_run, random_data, train_briefly

SCRATCH = registers.OFFSETS["scratch"]


@pytest.fixture(scope="module")
def built():
    """The benchmark has the BIOS too, and the full width of the bus."""
    with closing(SimulatedBoard(Design(lanes=8, columns=2, bus_bits=64))) as simulated:
        yield simulated


@pytest.fixture
def soc(built):
    built.to_board = built.to_host = faulty_network()
    built.reset()
    return built


@pytest.fixture
def link(soc):
    with closing(EthernetBoard(soc.address)) as board:
        yield board


def noise(size, seed=0):
    return np.random.RandomState(seed).randint(0, 256, size, np.uint8)


@pytest.mark.parametrize(
    "faults",
    [{}, {"lost": 0.05}, {"lost": 0.05, "repeated": 0.1, "late": 0.1, "damaged": 0.05}],
    ids=["sound", "lossy", "hostile"],
)
def test_it_trains_to_the_emulators_bits(soc, faults, monkeypatch):
    with closing(EthernetBoard(soc.address)) as board:
        board.write_memory(0, noise(1 << 16))  # DRAM is not cleared
    soc.to_board, soc.to_host = faulty_network(1, **faults), faulty_network(2, **faults)
    repeats = []
    close = EthernetBoard.close
    monkeypatch.setattr(EthernetBoard, "close", lambda b: repeats.append(b.repeats) or close(b))
    run = train_briefly(small_cnn(), **OPTIONS, backend="board", board=soc.address)
    assert_same_run(run, train_briefly(small_cnn(), **OPTIONS, backend="emu"))
    assert bool(sum(repeats)) == bool(faults)


def test_bring_up_passes(soc):
    done = ftrain.verify(small_cnn(), batch_size=9, steps=1, backend="board", board=soc.address)
    assert done.passed and done.checks[0].name == "registers"


def test_memory_is_a_byte_array_on_any_network(soc, link):
    wanted, draw = noise(9000), random.Random(0)
    link.write_memory(0, wanted)
    faults = {"lost": 0.1, "repeated": 0.2, "late": 0.2, "damaged": 0.1}
    soc.to_board, soc.to_host = faulty_network(3, **faults), faulty_network(4, **faults)
    for turn in range(25):
        start = draw.randrange(len(wanted))
        piece = wanted[start:][: draw.choice([1, 8, 16, 1440, 1441, 5000])]
        piece[:] = noise(len(piece), turn + 1)
        link.write_memory(start, piece)
        start = draw.randrange(len(wanted))
        np.testing.assert_array_equal(link.read_memory(start, len(wanted) - start), wanted[start:])


def test_a_write_that_comes_again_later_changes_nothing(soc, link):
    recorded = []
    soc.to_board = lambda frame: recorded.append(frame) or [frame]
    link.write_memory(0, noise(32))
    link.write_register(SCRATCH, 1)
    soc.to_board = faulty_network()
    link.write_memory(0, noise(32, 1))
    link.write_register(SCRATCH, 2)
    soc.to_board = lambda frame: [*recorded, frame]
    assert link.read_register(SCRATCH) == 2
    np.testing.assert_array_equal(link.read_memory(0, 32), noise(32, 1))


def test_a_repeated_start_starts_nothing(soc, link):
    """Two different writes in one turn show which of them the board did."""
    link.write_register(SCRATCH, 1)
    link._exchange([ethernet._Ask(Request.WRITE_REGISTER, SCRATCH, 2)])
    assert link.read_register(SCRATCH) == 1


def test_bulk_transfers_reach_the_rate_that_plan_assumes(soc, link, monkeypatch):
    """In simulated time, so neither the host's speed nor its impatience counts."""
    monkeypatch.setattr(ethernet, "PROBE_SECONDS", 5)
    data, assumed = noise(1 << 18), load_target("ecpix5").link_bytes_per_second
    start = soc.seconds
    link.write_memory(0, data)
    middle = soc.seconds
    np.testing.assert_array_equal(link.read_memory(0, len(data)), data)
    assert len(data) / max(middle - start, soc.seconds - middle) > assumed


def test_other_versions_and_malformed_packets_do_no_harm(soc, link):
    link.write_register(SCRATCH, 7)
    host, port = soc.address.split(":")
    with socket.socket(type=socket.SOCK_DGRAM) as other:
        other.connect((host, int(port)))
        other.settimeout(60)
        for size in (1, 5, 27, 28, 29, 1472):
            other.send(noise(size).tobytes())
        other.send(packets.pack((packets.VERSION + 1, Request.LOOK, 0, 0, 0, 99, 0, 0)))
        reply, _ = packets.unpack(other.recv(2048))
    assert (reply.tag, reply.kind) == (99, Verdict.REFUSED)
    assert link.read_register(SCRATCH) == 7


def test_a_reset_or_another_program_is_never_mistaken_for_our_memory(soc, link):
    with closing(EthernetBoard(soc.address)) as other:
        with pytest.raises(FtrainError, match="taken by another program"):
            link.write_register(SCRATCH, 1)
        soc.reset()
        with pytest.raises(FtrainError, match="was reset"):
            other.read_memory(0, 16)


def test_a_board_in_use_is_not_taken(soc, link, monkeypatch):
    monkeypatch.setattr(ethernet.time, "sleep", lambda seconds: link.read_register(SCRATCH))
    with pytest.raises(FtrainError, match="another program is using"):
        EthernetBoard(soc.address)


def test_a_silent_board_leaves_a_checkpoint_that_resumes(soc, tmp_path, monkeypatch):
    graph, path, step = small_cnn(), tmp_path / "run.h5", Stepper.step
    data = random_data(graph, 14)
    options = {"batch_size": 11, "epochs": 2, "progress": False}
    steps = iter(range(100))

    def pull_the_cable_in_the_second_epoch(self, *batch):
        if next(steps) == 3:
            soc.to_host = faulty_network(lost=1)
            patch.setattr(ethernet, "TIMEOUT_SECONDS", 0.3)
        return step(self, *batch)

    with monkeypatch.context() as patch, pytest.raises(FtrainError, match="has not answered"):
        patch.setattr(Stepper, "step", pull_the_cable_in_the_second_epoch)
        ftrain.train(graph, data, out=path, backend="board", board=soc.address, **options)
    resumed = ftrain.train(graph, data, resume=path, backend="ref", progress=False)
    assert_same_run(resumed, ftrain.train(graph, data, backend="ref", **options))
