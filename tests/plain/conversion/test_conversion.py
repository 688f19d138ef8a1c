"""What `convert` refuses, before it converts anything."""

import json

import pytest

import ftrain
from ftrain.cli import main
from ftrain.conversion.request import read_request
from ftrain.cost.resources import ENGINE_DSPS
from ftrain.errors import FtrainError


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parameters": {"lanes": 12}}, "lanes must be a power of two from 4 to 256, not 12"),
        ({"parameters": {"bus_bits": 512}}, "bus_bits must be from 64 to .*not 512"),
        ({"parameters": {"burst": 512}}, "burst must be a power of two from 8 to 256, not 512"),
        ({"parameters": {"vectors": 1.5}}, "vectors must be a whole number, not 1.5"),
        ({"parameters": {"sum_bits": 28}}, "needs sum_bits of .*the design has 28"),
        ({"parameters": {"units": 1}}, "needs the unit"),
        ({"parameters": {"rows": 4}}, "a design has no rows, only bits, lanes"),
        ({"parameters": "columns"}, "parameters= takes names with whole numbers"),
        ({"module": "conv9"}, "no module 'conv9', only: conv1"),
        ({"bits": "float"}, "bits='float' runs only on"),
        ({"hdl": "chisel"}, "hdl= must be verilog or vhdl"),
        ({"top": "core; stop"}, "cannot name a module"),
    ],
)
def test_impossible_parameters_are_named_with_their_limit(options, message, tmp_path):
    with pytest.raises(FtrainError, match=message):
        ftrain.convert("lenet5", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_plan_and_convert_take_the_same_parameters_to_the_same_design(capsys):
    assert (
        main("plan mlp --multipliers 16 --parameters columns=8 weight-rows=64 --json".split()) == 0
    )
    facts = json.loads(capsys.readouterr().out)
    options = {"multipliers": 16, "parameters": {"columns": 8, "weight_rows": 64}}
    (build,) = read_request("mlp", None, options).builds
    assert facts["design"] == build.design.parameters()
    assert (build.design.columns, build.design.weight_rows) == (8, 64)
    assert facts["resources"]["dsp"] == build.design.multipliers + ENGINE_DSPS


def test_a_users_file_is_not_overwritten(tmp_path):
    (tmp_path / "manifest.json").write_text("mine")
    with pytest.raises(FtrainError, match="force=True"):
        ftrain.convert("mlp", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_force_does_not_let_synth_replace_its_model(tmp_path, monkeypatch):
    monkeypatch.setattr("ftrain.synthesis.flow.find_command", lambda program: None)
    monkeypatch.setattr("ftrain.synthesis.cores.emit", lambda design, top: {f"{top}.v": ""})
    model = tmp_path / "netlist.json"  # what synthesis would write, and where the model lies
    untrained = ftrain.load_model("mlp")
    untrained.initialise(seed=0)
    ftrain.export(untrained, link := tmp_path / "model.onnx")
    link.rename(model)
    link.symlink_to(model)
    before = model.read_bytes()
    with pytest.raises(FtrainError, match="input"):
        ftrain.synthesise(link, tmp_path, force=True, route=False)
    assert model.read_bytes() == before
