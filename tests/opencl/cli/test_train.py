import json

import pytest

from ftrain.cli import main


def train(digits_file, *options):
    command = ["train", "mlp", "--data", digits_file, "--steps", 3, "--no-eval", *options]
    return main([*map(str, command), "--out", str(digits_file.with_name("run.h5")), "--force"])


def test_a_run_on_the_emulator_ends_with_its_time_on_the_target(digits_file, capsys):
    assert train(digits_file) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("Modelled: on ecp5-85f with 128")
    assert train(digits_file, "--json", "--target", "zynq-7020") == 0
    modelled = json.loads(capsys.readouterr().out)["modelled"]
    assert main(["plan", "mlp", "--data", str(digits_file), "--json", "--target", "zynq-7020"]) == 0
    planned = json.loads(capsys.readouterr().out)["seconds_per_step"]
    assert modelled["seconds"] == pytest.approx(3 * planned, 0.1)


def test_a_run_that_cannot_be_modelled_still_succeeds(digits_file, capsys):
    assert train(digits_file, "--multipliers", 100) == 0
    assert "Not modelled on the target: --multipliers" in capsys.readouterr().out


def test_an_unknown_target_is_refused_before_the_run(digits_file, capsys):
    assert train(digits_file, "--target", "nonesuch") == 2
    assert "nonesuch" in capsys.readouterr().err and not digits_file.with_name("run.h5").exists()
