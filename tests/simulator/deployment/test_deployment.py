"""The emitted cores, in Icarus and GHDL."""

import re
from pathlib import Path

import numpy as np
import pytest
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

import ftrain
from ftrain.deployment import deploy
from tests.helpers import benches, dense

both_languages = pytest.mark.parametrize("hdl", ["verilog", "vhdl"])


def assert_passes(core):
    done = benches.simulate(core)
    assert (done.returncode, "PASS" in done.stdout) == (0, True), done.stdout + done.stderr


@both_languages
def test_from_a_table_to_a_core_that_equals_predict(hdl, tmp_path):
    x = np.random.RandomState(0).gamma(2, [1, 60, 30, 10, 50, 15, 0.2, 15], (200, 8))
    table = tmp_path / "table.csv"
    np.savetxt(table, np.c_[x, x[:, 1] > 100], "%g", ",")
    recipe = {"optimizer": "adam", "loss": "sigmoid", "lr": 0.02, "epochs": 5}
    run = ftrain.train(dense.pima_network, table, backend="ref", progress=False, **recipe)
    core = deploy(run, tmp_path, hdl=hdl)
    assert core.interval == 1 and core.multipliers <= 78 and core.latency_cycles <= 15
    benches.expect_predictions(core, run, table, backend="ref")
    assert_passes(core)


@both_languages
@pytest.mark.parametrize(
    ("seed", "bits", "interval", "multipliers"),
    [(1, 8, 1, None), (3, 16, 3, 1000), (5, 10, 2, 0), (6, 8, 13, None)],
)
def test_every_kind_of_layer(hdl, seed, bits, interval, multipliers, tmp_path):
    model = dense.random_model(
        seed, ["scale", "concat", "relu", "residual", "dense", "gated", "table"]
    )
    options = {"hdl": hdl, "bits": bits, "interval": interval, "multipliers": multipliers}
    assert_passes(deploy(model, tmp_path, data=dense.samples(model), **options))


@both_languages
def test_huge_biases_and_constant_neurons(hdl, tmp_path):
    model = dense.chain(2, 4, weights=[[0.3, -0.7], [0, 0], [0.9, 0.6], [0, 0]])
    model.weights["fc1.bias"] = np.float32([-5e4, 6e4, 3e4, -1])
    assert_passes(deploy(model, tmp_path, hdl=hdl, bits=16, data=dense.samples(model)))


def test_an_onnx_file_gives_a_core_that_equals_predict(tmp_path):
    model, path = dense.chain(3, 4, 2), tmp_path / "net.onnx"
    ftrain.export(model, path)
    x = dense.samples(model)
    core = deploy(path, tmp_path, data=x)
    benches.expect_predictions(core, core.model, x, backend="ref")
    assert_passes(core)


@both_languages
def test_the_bench_fails_on_a_broken_core(hdl, tmp_path):
    core = deploy(dense.chain(2, 2), tmp_path, hdl=hdl)
    source = Path(core.sources[-1])
    whole = source.read_text()
    faults = [
        (r"(_add0_q <?= .*) \+ ", r"\1 - ", "FAIL: result .* is .*, not"),
        (r"count < \d+", "count < 63", "FAIL"),  # takes samples that its queue has no room for
        (r"_lasts([\[(])\d+([\])];)", r"_lasts\g<1>0\2", "tlast is wrong"),
    ]
    for pattern, replacement, complaint in faults:
        source.write_text(re.sub(pattern, replacement, whole))
        done = benches.simulate(core)
        assert done.returncode and re.search(complaint, done.stdout + done.stderr), pattern


@pytest.mark.parametrize("interval", [1, 3])
def test_the_ports_against_cocotbext_axi(interval, tmp_path, monkeypatch):
    model = dense.chain(3, 2)
    x = dense.samples(model, 120)
    core = deploy(model, tmp_path, interval=interval, data=x)
    outputs = ftrain.predict(core.model, x, backend="ref").outputs
    np.savez(tmp_path / "words.npz", x=core.encode(x), y=outputs / core.decode(1))
    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    runner = get_runner("icarus")
    runner.build(sources=core.sources, hdl_toplevel=core.top, build_dir=tmp_path / "build")
    results = runner.test("tests.helpers.stream_bench", core.top, test_dir=tmp_path)
    assert get_results(results) == (1, 0)
