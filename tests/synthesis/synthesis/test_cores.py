"""`synth` on a small whole design. experiments/hardware_benchmark.py routes the full one."""

import json
from pathlib import Path

import pytest

import ftrain
from ftrain.cli import main
from ftrain.errors import FtrainError
from tests.helpers.netlists import simulate_netlist

SMALL = {"bits": 8, "multipliers": 4, "batch_size": 4, "target": "ecp5-25f"}


@pytest.mark.long
def test_a_small_design_reaches_a_bitstream_and_its_netlist_passes_the_bench(tmp_path, capsys):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]
    assert main(["synth", "lenet5", "-o", str(tmp_path), "--json", *options]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["fmax_mhz"] >= 100 and facts["timing_harness"]
    assert facts["dsp"] == 4 and facts["bram"] > 10
    assert b"LFE5U-25F" in Path(facts["bitstream"]).read_bytes()[:100]

    converted = ftrain.convert("lenet5", tmp_path / "hdl", **SMALL)
    done = simulate_netlist(tmp_path, converted.top, converted.testbench)
    assert (done.returncode, "PASS" in done.stdout) == (0, True), done.stdout + done.stderr


def test_a_design_that_does_not_fit_is_refused_before_synthesis(tmp_path):
    with pytest.raises(FtrainError, match=r"(?s)128 DSP.*multipliers=16 lanes=8"):
        ftrain.synthesise("lenet5", tmp_path / "out", target="ecp5-25f", multipliers=128)
    assert not (tmp_path / "out").exists()
