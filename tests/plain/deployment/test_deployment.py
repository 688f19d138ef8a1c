import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ftrain
from ftrain import cli
from ftrain.deployment import adders, deploy, drawing, forward_core
from ftrain.deployment.folding import fold
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.models.model import Model
from tests.helpers import dense


@given(st.integers(-32767, 32767))
def test_signed_digits_add_up_and_never_touch(number):
    digits = list(adders.signed_digits(number))
    assert sum(sign << places for places, sign in digits) == number
    assert (np.diff([places for places, _ in digits]) > 1).all()  # so there are no fewer


@pytest.mark.parametrize("interval", [1, 2, 5, 64])
@pytest.mark.parametrize("most", [None, 1000])
def test_zero_and_power_of_two_weights_get_no_multiplier(interval, most):
    weights = np.random.RandomState(0).choice([0, 1, -2, 64, -1024], (8, 8))
    assert fold([weights], interval, most)[0].multiplied.sum() == 0
    weights[3, 4] = 1365
    assert fold([weights], interval, most)[0].multiplied.sum() == 1


@pytest.mark.parametrize("seed", range(3))
def test_multipliers_fall_as_the_interval_grows(seed):
    random = np.random.RandomState(seed)
    matrices = [random.randint(-2047, 2048, shape) for shape in ((8, 8), (8, 8), (4, 8), (1, 4))]
    counts = [sum(f.multiplied.sum() for f in fold(matrices, 1 << n, None)) for n in range(7)]
    assert counts[0] <= 78
    assert (np.diff(counts) < 0).all()
    assert counts[-1] <= len(matrices)


def test_the_limit_on_multipliers_keeps_them_for_the_dearest_weights():
    (folding,) = fold([np.array([[3, 1365, 7], [85, 5, 0]])], 1, 2)
    assert folding.left_to_adders(np.array([[3, 1365, 7], [85, 5, 0]])).tolist() == [
        [3, 0, 7],
        [0, 5, 0],
    ]


def test_neurons_share_the_sums_that_they_have_in_common(tmp_path):
    model = dense.chain(2, 4, weights=np.array([[5, 9], [10, 18], [-5, -9], [20, 36]]) / 64)
    core = deploy(model, tmp_path, multipliers=0, data=dense.samples(model))
    assert (core.multipliers, core.adders) == (0, 3 + 4)  # one sum of four digits, and the biases


def test_the_command_writes_what_it_reports_and_overwrites_nothing(digits_file, tmp_path, capsys):
    run, out = tmp_path / "run.h5", tmp_path / "core"
    ftrain.train(dense.chain(64, 4), digits_file, steps=2, backend="ref", out=run, progress=False)
    command = ["deploy", str(run), "-o", str(out), "--interval", "64", "--top", "digits", "--json"]
    assert cli.main(command) == 0
    facts = json.loads(capsys.readouterr().out)
    (source,) = map(Path, facts["sources"])
    text = source.read_text()
    assert (facts["top"], facts["multipliers"], text.count(" * ")) == ("digits", 4, 4)
    assert "module digits_tb" in Path(facts["testbench"]).read_text()
    assert json.loads((out / "manifest.json").read_text())["sources"] == ["digits.v"]
    graph = json.loads(Path(facts["graph"]).read_text())
    assert graph["edges"] == [{"from": "input", "to": "fc1"}]
    assert [(node["words"], node["multipliers"]) for node in graph["nodes"]] == [(64, 0), (4, 4)]

    source.write_text("edited")
    assert cli.main(command) == 2
    assert source.read_text() == "edited"
    assert cli.main([*command, "--force"]) == 0
    assert source.read_text() == text


def test_names_stay_text_in_dot():
    node = {"name": 'a"];\\N&lt;', "op": "dense", "words": 1, "cycle": None}
    node.update(multipliers=0, adders=0, tables=0)
    assert r'[label="a\"];\\N&amp;lt;\ndense, 1 wide"];' in drawing.as_dot(
        {"nodes": [node], "edges": []}
    )


def test_a_model_without_exponents_or_data_says_what_it_assumed(tmp_path, caplog):
    core = deploy(dense.chain(2, 1), tmp_path)
    assert "saturates inputs beyond +-8. Give --data" in caplog.text
    assert core.encode([[1.0, -100.0]]).tolist() == [[256, -2047]]


@pytest.mark.parametrize(
    ("sizes", "options", "kind"),
    [
        ((2, 1), {}, "pipelined"),
        ((2, 1), {"forward_only": True}, "forward-only"),
        ((100, 50), {}, "forward-only"),
        ((2000, 1), {}, "forward-only"),
    ],
)
def test_a_network_gets_the_core_that_holds_it(sizes, options, kind, tmp_path, monkeypatch):
    monkeypatch.setattr(forward_core, "emit", lambda design, hdl, top: {f"{top}.v": ""})
    facts = deploy(dense.chain(*sizes), tmp_path, **options).facts
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert facts["kind"] == manifest["kind"] == kind
    assert all((tmp_path / name).is_file() for name in manifest.get("c_sources", ()))
    assert ("c_sources" in manifest) == (kind == "forward-only")


def _convolutional():
    model = ftrain.load_model("lenet5")
    model.initialise(0)
    return model


def _untrained():
    graph = Graph((2, 1, 1))
    graph.add("fc", ops.Dense(2))
    return Model("untrained", graph)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (_convolutional, {"interval": 1}, "'conv1' of lenet5 is a Conv; without interval="),
        (lambda: dense.chain(784, 256), {"interval": 64}, "200,704 weights.*forward-only core"),
        (lambda: dense.chain(2000, 1), {"interval": 1}, "2,000 values a layer.*forward-only"),
        (lambda: dense.chain(100, 50), {"interval": 1}, "at interval=1: .*interval=16 fits"),
        (lambda: dense.chain(2, 1), {"interval": 2, "lanes": 4}, "is for the pipelined core"),
        (lambda: dense.chain(2000, 1), {"multipliers": 100}, "a power of two"),
        (lambda: dense.chain(2000, 1), {"multipliers": 64, "target": "ecp5-25f"}, "DSP blocks"),
        (_untrained, {}, "train it first"),
        (lambda: dense.chain(2, 1), {"interval": 0}, "interval= must be"),
        (lambda: dense.chain(2, 1), {"interval": 1.5}, "interval= must be"),
        (lambda: dense.chain(2, 1), {"multipliers": -1}, "multipliers= must be"),
        (lambda: dense.chain(2, 1), {"bits": "float"}, "choose a width from 8 to 16"),
        (lambda: dense.chain(2, 1), {"top": "../a"}, "cannot name a module"),
        (lambda: dense.chain(2, 1), {"top": "module"}, "verilog reserves that word"),
        (lambda: dense.chain(2, 1), {"top": "Entity", "hdl": "vhdl"}, "vhdl reserves that word"),
        (lambda: dense.chain(2, 1), {"hdl": "chisel"}, "verilog or vhdl"),
        (lambda: dense.chain(2, 1), {"data": np.ones((4, 3))}, "but chain takes 2 features"),
    ],
)
def test_refusals_write_nothing(model, options, message, tmp_path):
    with pytest.raises(ftrain.FtrainError, match=message):
        deploy(model(), tmp_path / "core", **options)
    assert not list(tmp_path.iterdir())
