"""The image, the C driver and the bench of the forward-only core, against `predict`."""

import dataclasses
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import ftrain
from ftrain import nn
from ftrain.cli import main
from ftrain.deployment import forward_core
from tests.helpers import benches, dense
from tests.helpers.boards import small_cnn
from tests.helpers.c_driver import STRICT, Program
from tests.helpers.cores import SMALL

# The design that other tests simulate too. 27 samples are a batch, a block and a part of one.
DESIGN = {"parameters": SMALL.parameters(), "batch_size": 16}
SAMPLES = 27


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    """Without the Verilog, which the simulator has already."""
    monkeypatch.setattr(forward_core, "emit", lambda design, hdl, top: {f"{top}.v": ""})
    return lambda model, **options: ftrain.deploy(model, tmp_path, force=True, **DESIGN | options)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    model = dense.chain(2, 2)
    return Program(ftrain.deploy(model, tmp_path_factory.mktemp("program"), **DESIGN))


def trained(model, x, y=None, **options):
    y = np.arange(len(x)) % 3 if y is None else y
    options = {"backend": "ref", "batch_size": 8, "steps": 2, **options}
    return ftrain.train(model, (x, y), evaluate=False, progress=False, **options)


def pixels(*shape):
    return np.random.RandomState(0).randint(0, 256, (SAMPLES, *shape), np.uint8)


def floats(*shape, seed=0):
    return np.random.RandomState(seed).normal(size=(SAMPLES, *shape)).astype(np.float32)


def assert_predicts(program, core, model, x, **layout):
    driven, wanted = program.run(core.image, x, **layout), ftrain.predict(model, x, backend="ref")
    np.testing.assert_array_equal(driven.outputs, wanted.outputs.reshape(len(x), -1))
    assert driven.saturations == wanted.saturations and np.ptp(driven.outputs, axis=0).any()
    return driven


@pytest.mark.parametrize(
    ("name", "x", "options"),
    [
        ("lenet5", pixels(1, 16, 16), {}),
        ("resnet8", pixels(8, 8, 3), {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25)}),
        ("lstm", floats(4, 16), {"prune": 0.75, "epochs": 2, "steps": None}),
    ],
    ids=["lenet5", "resnet8", "pruned lstm"],
)
def test_the_driver_gives_predicts_bits_in_the_planned_time(program, deploy, name, x, options):
    run = trained(name, x, **options)
    assert bool(run.report["pruned"]) == ("prune" in options)
    core = deploy(run)
    layout = {"channels_last": x.shape[1] != run.model.graph.input_shape[0]}
    assert_predicts(program, core, run, x, **layout)
    plan = ftrain.plan(run, forward_only=True, **DESIGN).facts
    assert (core.latency_cycles, core.batch_cycles) == (
        plan["latency_cycles"],
        plan["cycles_per_step"],
    )
    for count, planned in ((1, core.latency_cycles), (16, core.batch_cycles)):
        cycles = program.run(core.image, x[:count], **layout).cycles
        assert cycles == pytest.approx(planned, rel=0.01)


def test_tables_quantities_and_values_out_of_range(program, deploy):
    x = floats(3) * np.float32([1e3, 1e-3, 40]) + np.float32([5e3, 0, -7])
    network = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 2))
    run = trained(network, x, x[:, :2].astype(float) * [0.37, 91], loss="squared")
    run.model.preprocess = dataclasses.replace(
        run.model.preprocess, mean=(5e3, 0, -7), std=(1.1e3, 1e-3, 41), clips=((2, -30.1, 20.3),)
    )
    assert run.model.target_scale
    core, x = deploy(run), x * np.float32(3)
    driven = assert_predicts(program, core, run, x)
    assert driven.saturations
    np.testing.assert_array_equal(program.run(core.image, core.encode(x)).outputs, driven.outputs)


def test_inputs_round_to_even(program, deploy):
    model = dense.chain(1, 1, weights=[[1.0]])
    core = deploy(model, data=np.float32([[-1.9], [1.9]]))
    halves = np.ldexp(np.arange(-13, 14, dtype=np.float32)[:, None] / 2, core.input_exponent)
    assert_predicts(program, core, core.model, halves)


def test_a_model_without_ranges_is_saved_with_those_of_its_image(program, deploy):
    model, x = ftrain.Model("small", small_cnn()), floats(1, 8, 8)
    model.initialise(0)
    core = deploy(model, data=x)
    assert_predicts(program, core, core.calibrated, 2 * x)


def test_the_driver_refuses_what_would_give_wrong_results(program, deploy, tmp_path):
    model, x = dense.chain(2, 2), floats(2)
    other = deploy(model, parameters={**SMALL.parameters(), "vectors": 1024})
    with pytest.raises(RuntimeError, match="not the design"):
        program.run(other.image, x)
    image = Path(deploy(model).image)
    with pytest.raises(RuntimeError, match="not finite"):
        program.run(image, x * np.float32([1, np.inf]))
    whole = image.read_bytes()
    for damaged in (whole[:-1], whole[:20], whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]):
        image.write_bytes(damaged)
        with pytest.raises(RuntimeError, match="damaged"):
            program.run(image, x)


def test_the_driver_compiles_for_a_bare_32_bit_cpu(deploy, tmp_path):
    source = deploy(dense.chain(2, 2)).c_sources[0]
    options = [*STRICT, "-Wconversion", "-ffreestanding", "-march=rv32imfd", "-mabi=ilp32d"]
    command = ["riscv64-unknown-elf-gcc", *options, "-c", source, "-o", tmp_path / "driver.o"]
    subprocess.run(command, check=True)


@pytest.mark.parametrize("hdl", ["verilog", "vhdl"])
def test_new_weights_change_the_image_alone_and_the_bench_knows(hdl, tmp_path, capsys):
    x = floats(1, 8, 8)
    np.save(tmp_path / "x.npy", x)
    trained(small_cnn(), x, out=tmp_path / "run.h5")
    options = f"--multipliers 4 --batch-size 4 --hdl {hdl} --json".split()
    paths = [tmp_path / "run.h5", "-o", tmp_path / "a", "--data", tmp_path / "x.npy"]
    assert main(["deploy", *map(str, paths), *options]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["bench_samples"] == 4 and facts["descriptors"]["loads"]["fields"]["run"]["bits"]

    design = {"multipliers": 4, "batch_size": 4, "hdl": hdl}
    core = ftrain.deploy(trained(small_cnn(), x, seed=1), tmp_path / "b", data=x, **design)
    same = {
        path.name
        for path in (tmp_path / "a").iterdir()
        if path.read_bytes() == (tmp_path / "b" / path.name).read_bytes()
    }
    assert same == {Path(path).name for path in (*core.sources, *core.c_sources)}
    done = benches.simulate(core)
    assert (done.returncode, "PASS" in done.stdout) == (0, True), done.stdout + done.stderr
    (tmp_path / "a/ftrain_core_tb.hex").replace(tmp_path / "b/ftrain_core_tb.hex")
    done = benches.simulate(core)
    assert done.returncode and "FAIL: beat" in done.stdout
