"""The PYNQ transport, unchanged, on the simulated core behind a stand-in for PYNQ."""

import subprocess
import sys

import pytest

import ftrain
from ftrain.backends.board.zynq import PynqBoard
from ftrain.backends.core.driver import Driver
from ftrain.errors import FtrainError
from ftrain.isa.design import Design
from tests.helpers import pynq_stand_in
from tests.helpers.boards import OPTIONS, small_cnn
from tests.helpers.networks import assert_same_run, train_briefly
from tests.helpers.pynq_stand_in import Pynq, write_overlay

DESIGN = Design(lanes=8, columns=2, bus_bits=64)


@pytest.fixture
def pynq(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynq", Pynq())
    return sys.modules["pynq"]


@pytest.fixture
def board(pynq, tmp_path):
    return {"backend": "board", "board": write_overlay(tmp_path, DESIGN)}


def test_it_trains_to_the_emulators_bits(board, pynq):
    run = train_briefly(small_cnn(), **OPTIONS, **board)
    assert_same_run(run, train_briefly(small_cnn(), **OPTIONS, backend="emu"))
    assert run.report["multipliers"] == 16 and pynq.buffer is None


def test_bring_up_tests_registers_then_memory_then_modules(board):
    done = ftrain.verify(small_cnn(), batch_size=9, **board)
    names = [check.name for check in done.checks]
    assert done.passed and names[:3] == ["registers", "memory data", "memory addresses"]
    assert names[3].startswith("conv1")


@pytest.mark.parametrize("maintenance", ["flush", "invalidate"])
def test_the_stand_in_punishes_a_transport_that_skips_cache_maintenance(
    board, monkeypatch, maintenance
):
    monkeypatch.setattr(pynq_stand_in._Buffer, maintenance, lambda buffer: None)
    try:
        assert not ftrain.verify(small_cnn(), batch_size=9, **board)
    except FtrainError as error:
        assert "failed on the overlay" in str(error)


def test_an_interrupt_frees_memory_only_once_the_core_is_idle(board, pynq, monkeypatch):
    write = Driver.write

    def start_and_interrupt(driver, register, value):
        write(driver, register, value)
        if register == "jobs":
            assert pynq.busy()
            raise KeyboardInterrupt

    monkeypatch.setattr(Driver, "write", start_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train_briefly(small_cnn(), **OPTIONS, **board)
    assert pynq.buffer is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bits": 8}, "words of 12 bits, not 8"),
        ({"multipliers": 128}, "has 16 multipliers"),
        ({"parameters": {"columns": 4}}, "has columns=2"),
        ({"strategy": "per-module"}, "one bitstream"),
        ({"board": None}, "needs board="),
    ],
)
def test_what_the_bitstream_cannot_run_is_refused(board, options, message):
    with pytest.raises(FtrainError, match=message):
        train_briefly(small_cnn(), **OPTIONS, **{**board, **options})


@pytest.mark.parametrize(
    ("memory", "message"),
    [({"contiguous_bytes": 4096}, "cannot allocate"), ({"base": 0x8_0000_0000}, "above 4 GB")],
)
def test_memory_that_will_not_do_is_explained(board, monkeypatch, memory, message):
    monkeypatch.setitem(sys.modules, "pynq", Pynq(**memory))
    with pytest.raises(FtrainError, match=message):
        train_briefly(small_cnn(), **OPTIONS, **board)


def test_an_overlay_that_is_not_ours_is_never_loaded(pynq, tmp_path, monkeypatch):
    path = write_overlay(tmp_path, DESIGN, cell="dpu")
    with pytest.raises(FtrainError, match="has no cell ftrain"):
        PynqBoard(path)
    assert not pynq.loaded
    monkeypatch.setitem(sys.modules, "pynq", None)
    with pytest.raises(FtrainError, match="needs PYNQ"):
        PynqBoard(path)
    (tmp_path / "ftrain.hwh").unlink()
    with pytest.raises(FtrainError, match=r"ftrain\.hwh is missing"):
        PynqBoard(path)


def test_the_command_needs_neither_opencl_nor_litex(board, digits_file, tmp_path):
    script = (
        "import sys; sys.modules.update(pyopencl=None, litex=None, migen=None, rattler=None); "
        "from tests.helpers.pynq_stand_in import Pynq; sys.modules['pynq'] = Pynq(); "
        "from ftrain.cli import main; sys.exit(main(sys.argv[1:]))"
    )
    command = ["train", "mlp", "--data", digits_file, "--out", tmp_path / "run.h5", "--steps", "1"]
    command += ["--batch-size", "8", "--backend", "board", "--board", board["board"]]
    done = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
