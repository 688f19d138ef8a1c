"""What `convert` writes, in Icarus and GHDL, and between cocotbext-axi's models."""

import json
import re
from pathlib import Path

import pytest
from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

import ftrain
from ftrain.cli import main
from tests.helpers.benches import simulate
from tests.helpers.cores import FAST_UNITS

TINY = {"multipliers": 4, "batch_size": 4}


def assert_passes(converted, modules):
    done = simulate(converted)
    assert (done.returncode, "PASS" in done.stdout) == (0, True), done.stdout + done.stderr
    assert all(module in done.stdout for module in modules)


@pytest.mark.parametrize(
    ("hdl", "array"),
    [
        ("verilog", {}),
        pytest.param("vhdl", {"multipliers": 16, "lanes": 8, "bits": 16}, marks=pytest.mark.long),
    ],
)
def test_the_bench_passes_and_fails_with_one_word_altered(hdl, array, tmp_path):
    converted = ftrain.convert("lenet5", tmp_path, hdl=hdl, **array)
    assert_passes(converted, ["conv1+pool1", ":loss", "conv1:weight-gradient"])

    bench = Path(converted.testbench)
    last_digit = re.compile(r'(check\(\d+, .*)([0-9a-f])("?\);)')
    text = last_digit.sub(lambda m: f"{m[1]}{int(m[2], 16) ^ 1:x}{m[3]}", bench.read_text(), 1)
    bench.write_text(text)
    done = simulate(converted)
    assert done.returncode and "FAIL: beat" in done.stdout and "PASS" not in done.stdout


@pytest.mark.parametrize("hdl", ["verilog", "vhdl"])
def test_the_bench_runs_chains_and_pairs(hdl, tmp_path):
    parameters = {"units": FAST_UNITS}
    converted = ftrain.convert("lenet5", tmp_path, hdl=hdl, parameters=parameters, **TINY)
    assert_passes(converted, ["conv3:weight-gradient", "fc2:input-gradient+relu:input-gradient"])


def test_one_module_with_given_parameters_from_the_command_line(tmp_path, capsys):
    options = "--module fc1:weight-gradient --multipliers 4 --parameters columns=2 burst=8 --json"
    assert main(["convert", "mlp", "-o", str(tmp_path / "a"), *options.split()]) == 0
    facts = json.loads(capsys.readouterr().out)
    (design,) = facts["designs"]
    assert design["modules"] == ["fc1:weight-gradient"]
    assert [design["parameters"][name] for name in ("columns", "burst", "units")] == [2, 8, 2]
    assert "softmax" not in Path(facts["sources"][0]).read_text()

    again = ftrain.convert(
        "mlp",
        tmp_path / "b",
        module="fc1:weight-gradient",
        multipliers=4,
        parameters={"columns": 2, "burst": 8},
    )
    written = [{p.name: p.read_bytes() for p in (tmp_path / name).iterdir()} for name in "ab"]
    assert written[0] == written[1] and "manifest.json" in written[0]
    assert_passes(again, ["fc2:weight-gradient"])


def test_per_module_writes_a_design_for_each_kind_and_one_bench(tmp_path):
    converted = ftrain.convert("mlp", tmp_path, strategy="per-module", **TINY)
    tops = [design["top"] for design in converted.facts["designs"]]
    assert tops == ["ftrain_core_sums", "ftrain_core_sums_softmax", "ftrain_core_gradients"]
    assert_passes(converted, tops)


def test_forward_only_has_no_gradients(tmp_path):
    converted = ftrain.convert("lenet5", tmp_path, forward_only=True, **TINY)
    assert "gradient_sums" not in Path(converted.sources[0]).read_text()
    assert_passes(converted, ["tanh1+conv2+pool2"])


def test_the_ports_against_cocotbext_axi(tmp_path, monkeypatch):
    converted = ftrain.convert("lenet5", tmp_path, parameters={"burst": 256}, **TINY)
    monkeypatch.syspath_prepend(Path(__file__).parents[3])
    runner = get_runner("icarus")
    runner.build(sources=converted.sources, hdl_toplevel=converted.top, build_dir=tmp_path / "b")
    assert get_results(
        runner.test("tests.helpers.axi_bench", converted.top, test_dir=tmp_path)
    ) == (1, 0)
