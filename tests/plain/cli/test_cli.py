import json
import os
import subprocess
import sys

import pandas as pd
import pytest
from PIL import Image

from ftrain import Run
from ftrain.cli import main


@pytest.fixture
def ftrain(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(command, status=0):
        assert main(command.split()) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in command else out

    return call


def test_from_training_to_a_plot(ftrain, digits_file, tmp_path):
    train = f"train mlp --backend ref --data {digits_file} --epochs 3"
    report = ftrain(f"{train} --json")
    assert (report["steps"], report["out"], report["reconfigurations"]) == (6, "mlp.h5", 1)
    assert report["images_per_second"] > 0
    assert "Saved mlp-2.h5" in ftrain(train)
    unscored = ftrain(f"{train} --no-eval --strategy per-module --json")
    assert unscored["test_accuracy"] is None
    assert unscored["weights_sha256"] == report["weights_sha256"]
    assert unscored["reconfigurations"] > 6 * 10
    score = ftrain("eval mlp.h5 --backend ref --json")
    assert (score["accuracy"], score["samples"]) == (report["test_accuracy"], 40)
    assert "true \\ predicted" in ftrain("eval mlp.h5 --backend ref")
    assert len(ftrain(f"predict mlp.h5 {digits_file} --backend ref --json")["predictions"]) == 40
    assert "probability" in ftrain(f"predict mlp.h5 {digits_file} --backend ref")
    ftrain("plot mlp.h5 mlp-3.h5 -o curves.png")
    assert Image.open(tmp_path / "curves.png").width > 1000
    assert "--force" in ftrain("plot mlp.h5 -o curves.png", status=2)
    ftrain("plot mlp.h5 -o history.csv")
    history = pd.read_csv("history.csv").dropna()
    assert history.step.tolist() == [2, 4, 6]
    assert history.test_accuracy.tolist() == Run.load("mlp.h5").history["test_accuracy"]
    assert "data:image/png" in Run.load("mlp.h5")._repr_html_()


def test_inspect_lists_the_layers(ftrain):
    summary = ftrain("inspect lenet5 --json")
    assert summary["layers"][3]["name"] == "conv2"
    assert (summary["layers"][3]["macs"], summary["parameters"]) == (1_600_000, 431_080)
    assert "conv 3x3 stride 2 pad 1" in ftrain("inspect resnet8")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train lenet6", "lenet5"),
        ("train lenet5 --data nowhere", "nowhere is no file or folder"),
        ("train lenet5 --backend ref --out /dev/null/run.h5", "cannot write"),
        ("train --resume nothing.h5", "no such run file"),
        ("train", "name a model"),
    ],
)
def test_a_mistake_gets_a_short_message(ftrain, tmp_path, command, message):
    assert message in ftrain(command, status=2)
    assert not list(tmp_path.iterdir())


def test_help_loads_no_heavy_library():
    code = "import sys, ftrain.cli; ftrain.cli.build_parser(); assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_class_names_print_as_text_in_any_locale(ftrain, tmp_path):
    (tmp_path / "t.csv").write_text("x,label\n" + "1,caf\u00e9\n2,\x1b[31mred\n" * 5, "utf-8")
    ftrain("train mlp --data t.csv --backend ref --steps 1")
    command = [sys.executable, "-m", "ftrain", "eval", "mlp.h5", "--backend", "ref"]
    out = subprocess.check_output(command, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert rb"caf\xe9" in out and rb"\x1b[31mred" in out
