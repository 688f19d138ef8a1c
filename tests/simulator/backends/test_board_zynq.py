"""The PYNQ transport, unchanged, on the simulated core behind a stand-in for PYNQ."""

import json
import subprocess
import sys
from functools import partial

import pytest

import ftrain
from ftrain import nn
from ftrain.backends.board import power
from ftrain.backends.board.zynq import PynqBoard
from ftrain.backends.core.driver import Driver
from ftrain.cli import main
from ftrain.conversion.request import read_request
from ftrain.errors import FtrainError
from ftrain.isa.design import Design
from tests.helpers import pynq_stand_in
from tests.helpers.boards import OPTIONS, small_cnn
from tests.helpers.cores import CRAMPED
from tests.helpers.networks import assert_same_run, train_briefly
from tests.helpers.pynq_stand_in import Pynq, write_overlay, write_sensor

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


@pytest.mark.long
def test_per_module_loads_an_overlay_for_each_module_and_keeps_its_memory(
    pynq, digits_file, tmp_path
):
    """With the designs that the test of `rtl` builds."""
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.MaxPool2d(2), nn.Tanh(), nn.Flatten(), nn.Linear(36, 4)
    )
    array = {"strategy": "per-module", "multipliers": 16, "lanes": 8, "batch_size": 22}
    builds = read_request(model, digits_file, array).builds
    for build in builds:
        write_overlay(tmp_path, build.design, name=build.top)
    train = partial(ftrain.train, model, digits_file, batch_size=22, steps=2, progress=False)
    board = {"backend": "board", "board": str(tmp_path)}
    run = train(**board, strategy="per-module")
    assert_same_run(run, train(backend="ref"))
    assert set(pynq.loaded[len(builds) :]) == {build.design for build in builds}
    assert len(pynq.loaded) - len(builds) == pytest.approx(run.report["reconfigurations"], abs=1)

    with pytest.raises(FtrainError, match=r"has all the units .*strategy='per-module'"):
        train(**board)
    write_overlay(tmp_path, CRAMPED, name="other")
    with pytest.raises(FtrainError, match="differ in more than their units"):
        PynqBoard(str(tmp_path))


@pytest.mark.parametrize(("pll", "mhz"), [(1000, 100), (2000, 100), (1640, 1640 / 17)])
def test_the_clock_is_the_fastest_that_was_timed(board, monkeypatch, pll, mhz):
    monkeypatch.setitem(sys.modules, "pynq", pynq := Pynq(pll_mhz=pll))
    PynqBoard(board["board"]).close()
    assert pynq.Clocks.fclk0_mhz == mhz


def test_a_power_sensor_gives_measured_joules(board, digits_file, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(power, "HWMON", tmp_path)
    write_sensor(tmp_path, 9_000_000, name="gpu")
    assert "joules" not in train_briefly(small_cnn(), **OPTIONS, **board).report
    write_sensor(tmp_path, 4_250_000)
    command = f"train mlp --data {digits_file} --out {tmp_path}/run.h5 --steps 1 --batch-size 8"
    command += f" --no-eval --backend board --board {board['board']} --json"
    assert main(command.split()) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["watts"] == pytest.approx(4.25) and report["basis"]["joules"] == "measured"
    assert report["joules_per_image"] == pytest.approx(4.25 / report["images_per_second"])
    assert report["joules"] >= 8 * report["joules_per_image"]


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
        ({"strategy": "per-module", "board": "./no-port"}, "keeps one for a whole run"),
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


def test_the_command_needs_only_what_32_bit_arm_has(board, digits_file, tmp_path):
    absent = "pyopencl litex migen rattler onnx onnxscript pandas PIL matplotlib pyarrow"
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({absent.split()})); "
        "from tests.helpers.pynq_stand_in import Pynq; sys.modules['pynq'] = Pynq(); "
        "from ftrain.cli import main; sys.exit(main(sys.argv[1:]))"
    )
    command = ["train", "mlp", "--data", digits_file, "--out", tmp_path / "run.h5", "--steps", "1"]
    command += ["--batch-size", "8", "--backend", "board", "--board", board["board"]]
    done = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    command = ["export", tmp_path / "run.h5", "-o", tmp_path / "run.onnx"]
    done = subprocess.run([sys.executable, "-c", script, *command], capture_output=True, text=True)
    assert done.returncode == 2 and "this needs onnx" in done.stderr
