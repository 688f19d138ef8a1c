"""`--backend rtl` as users meet it."""

import pytest

import ftrain
from ftrain import nn
from ftrain.backends.core import driver
from ftrain.backends.core.driver import Driver
from ftrain.backends.rtl.simulator import Simulator
from ftrain.controllers.module import ModuleController
from ftrain.errors import FtrainError
from ftrain.ir.lowering import lower_training
from ftrain.ir.specs import Arguments
from ftrain.utilities import tools
from tests.helpers.cores import SMALL, core_backend
from tests.helpers.networks import assert_same_run, random_graph

ARRAY = {"backend": "rtl", "multipliers": 16, "lanes": 8}


def train(digits_file, **options):
    model = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.MaxPool2d(2), nn.Tanh(), nn.Flatten(), nn.Linear(36, 4)
    )
    return ftrain.train(model, digits_file, batch_size=22, progress=False, **options)


def test_a_cnn_converges_with_the_references_loss_curve(digits_file):
    run = train(digits_file, epochs=8, lr=0.05, **ARRAY)
    assert_same_run(run, train(digits_file, epochs=8, lr=0.05, backend="ref"))
    assert run.test_accuracy == 1 and run.history["loss"][-1] < 0.1
    report = run.report
    assert (report["multipliers"], report["reconfigurations"]) == (16, 1)
    assert report["cycles"] == sum(report["module_cycles"].values()) > 0


def test_per_module_swaps_designs_and_keeps_the_bits(digits_file):
    run = train(digits_file, steps=2, evaluate=False, strategy="per-module", **ARRAY)
    assert_same_run(run, train(digits_file, steps=2, evaluate=False, backend="ref"))
    modules = len(run.report["module_cycles"])
    # The first step goes through the modules once more, to find their exponents.
    assert run.report["reconfigurations"] == modules * (3 + run.report["replays"])


def test_the_registers_describe_the_design():
    simulator = Simulator()
    simulator.configure(SMALL)
    assert Driver(simulator).read_design() == SMALL


def loaded_program():
    program = lower_training(random_graph(1, kinds=["relu"]), SMALL.words, 3).program
    modules = ModuleController(core_backend(SMALL))
    modules.load(program)
    return modules, {spec.name: Arguments() for spec in program.specs}


@pytest.mark.parametrize(("stream", "cause"), [("loads", "a read"), ("stores", "a write")])
def test_a_bus_error_names_the_module_and_the_core_recovers(stream, cause):
    modules, arguments = loaded_program()
    records = getattr(modules.backend.image.schedules(3)[1], stream)
    good, records[0] = records[0], records[0]._replace(address=1 << 27)
    with pytest.raises(FtrainError, match=f"module {modules.modules[1].name} failed.*{cause}"):
        modules.run(arguments, 3)
    records[0] = good
    modules.load(modules.backend.image.program)
    assert len(modules.run(arguments, 3).cycles) == len(modules.modules)


def test_a_module_that_never_finishes_is_named(monkeypatch):
    monkeypatch.setattr(driver, "WATCHDOG_CYCLES", 5000)
    modules, arguments = loaded_program()
    computes = modules.backend.image.schedules(3)[1].computes
    computes[-1] = computes[-1]._replace(after_loads=computes[-1].after_loads + 5)
    with pytest.raises(FtrainError, match=f"module {modules.modules[1].name} failed.*no progress"):
        modules.run(arguments, 3)


def test_a_missing_verilator_names_its_install_command(digits_file, monkeypatch):
    monkeypatch.setattr(tools, "find_program", lambda *names: None)
    with pytest.raises(FtrainError, match="apt-get install verilator"):
        train(digits_file, **ARRAY)


@pytest.mark.long
def test_a_waveform_is_recorded_and_never_overwritten(digits_file, tmp_path):
    options = {"steps": 1, "backend": "rtl", "multipliers": 4, "waveform": tmp_path / "core.fst"}
    train(digits_file, evaluate=False, **options)
    recorded = options["waveform"].read_bytes()
    assert len(recorded) > 10_000
    with pytest.raises(FtrainError, match="cannot record a waveform"):
        train(digits_file, **options)
    assert options["waveform"].read_bytes() == recorded
