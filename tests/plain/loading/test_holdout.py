"""Held out means never trained on. The labels are random, so only memory beats chance."""

import json

import h5py
import numpy as np
import pandas as pd
import pytest

import ftrain
from ftrain.cli import main
from ftrain.datasets.dataset import Split
from ftrain.datasets.preprocess import Preprocess
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.models.seen import fingerprints
from ftrain.training.start import new_run

QUICK = {"backend": "ref", "steps": 1, "progress": False}


def network(features=6):
    graph = Graph((features, 1, 1))
    graph.add("fc", ops.Dense(2))
    return graph


def noise(count, seed=0):
    random = np.random.RandomState(seed)
    return random.standard_normal((count, 6)).astype(np.float32), random.randint(2, size=count)


def switches(count, seed=0):
    """Three features of two values, so that every sample has many equals."""
    random = np.random.RandomState(seed)
    return random.randint(2, size=(count, 3)).astype(np.float32), random.randint(2, size=count)


def write_table(path, x, y):
    frame = pd.DataFrame(x, columns=list("abcdef")).assign(label=np.array(["no", "yes"])[y])
    frame.to_csv(path, index=False)
    return path


def rows(*splits):
    return {sample.tobytes() for split in splits if split for sample in split.x}


def start(model, data, **options):
    run, dataset = new_run(model, data, options, None)
    return run.model, dataset


def test_fingerprints_ignore_the_type_and_the_standardisation():
    x = np.random.RandomState(0).randint(0, 256, (50, 1, 4, 4)).astype(np.uint8)
    y = np.arange(50) % 2
    prints = fingerprints(Split(x, y), ("a", "b"), Preprocess())
    assert len(set(prints)) == 50
    other = fingerprints(Split(x[::-1] / 255, 1 - y[::-1]), ("b", "a"), Preprocess((3.0,), (2.0,)))
    np.testing.assert_array_equal(other[::-1], prints)


def test_fingerprints_tell_apart_samples_that_differ_in_one_round_number():
    x = np.concatenate([np.eye(500, dtype=np.float32) * size for size in (1, -1, 2, 4)])
    split = Split(x[:, :, None, None], np.zeros(2000, np.int64))
    assert len(set(fingerprints(split, ("a",), Preprocess()))) == 2000


def test_no_test_of_a_chain_of_runs_holds_a_sample_that_an_earlier_one_used(tmp_path):
    x, y = noise(300)
    model, used = network(), set()
    orders = [np.arange(200), np.argsort(y[:200]), np.arange(250), np.arange(300)[::-1]]
    for seed, order in enumerate(orders):
        trained = rows(start(model, (x[order], y[order]), seed=seed)[1].test)
        assert len(trained) >= 20 and not trained & used
        model, dataset = start(model, (x[order], y[order]), seed=seed, validation=0.1)
        assert dataset.test and not rows(dataset.test) & used
        assert dataset.validation and not rows(dataset.validation) & rows(dataset.train)
        used |= rows(dataset.train, dataset.validation)
        ftrain.export(model, tmp_path / f"{seed}.onnx")
        model = tmp_path / f"{seed}.onnx"


def test_validation_of_further_training_is_on_unseen_samples():
    model, first = start(network(), noise(200))
    second = start(model, noise(200), seed=1, validation=0.1)[1]
    assert rows(second.validation, second.test) == rows(first.test)
    assert len(second.validation) + len(second.test) == len(first.test)


def test_eval_scores_the_runs_test_after_the_file_is_sorted_and_extended(tmp_path, capsys):
    x, y = noise(201)
    table = write_table(tmp_path / "noise.csv", x[:200], y[:200])
    run = ftrain.train(network(), table, validation=0.1, out=tmp_path / "run.h5", **QUICK)
    order = np.argsort(x[:200, 0])
    write_table(table, x[order], y[order])
    assert ftrain.evaluate(run, backend="ref").loss == pytest.approx(run.report["test_loss"])
    write_table(table, x, y)
    assert main(["eval", str(tmp_path / "run.h5"), "--backend", "ref", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["samples"], facts["left_out"], facts["held_out"]) == (41, 160, True)


def test_training_samples_are_not_called_held_out(tmp_path, capsys):
    x, y = noise(100)
    data = {"x_train": x[:80], "y_train": y[:80], "x_test": x[80:], "y_test": y[80:]}
    run = ftrain.train(network(), data, out=tmp_path / "run.h5", **QUICK)
    np.savez(tmp_path / "old.npz", x=x[:30], y=1 - y[:30])
    main(["eval", str(tmp_path / "run.h5"), "--data", str(tmp_path / "old.npz"), "--backend=ref"])
    assert "30 samples, all of which the model was trained on" in capsys.readouterr().out
    assert ftrain.train(run, (x[:30], y[:30]), **QUICK).test_accuracy is None
    moved = {"x_train": x[:70], "y_train": y[:70], "x_test": x[70:], "y_test": y[70:]}
    assert ftrain.evaluate(run, moved, backend="ref").samples == 20
    assert ftrain.train(run, moved, **QUICK).report["test_samples"] == 20


@pytest.mark.parametrize("copies", [2, 5])
def test_the_copies_of_a_sample_stay_on_one_side(copies):
    x, y = noise(150)
    dataset = start(network(), (np.tile(x, (copies, 1)), np.tile(y, copies)), validation=0.2)[1]
    parts = (dataset.train, dataset.validation, dataset.test)
    assert sum(len(rows(part)) for part in parts) == 150
    assert sum(map(len, parts)) == 150 * copies
    assert 18 <= len(rows(dataset.test)) <= 42


def test_equal_samples_of_few_discrete_features_still_test():
    x, y = switches(300)
    run = ftrain.train(network(3), (x, y), **QUICK)
    assert run.report["test_samples"] == 60
    order = np.argsort(y)
    again = ftrain.evaluate(run, (x[order], y[order]), backend="ref")
    assert (again.samples, again.accuracy, again.held_out) == (60, run.test_accuracy, True)
    assert ftrain.evaluate(run, switches(90, seed=1), backend="ref").samples == 90


def test_a_data_sets_own_test_keeps_its_repeats_and_counts_them():
    x, y = noise(100)
    data = {"x_train": x[:80], "y_train": y[:80], "x_test": x[77:], "y_test": y[77:]}
    run = ftrain.train(network(), data, **QUICK)
    score = ftrain.evaluate(run, data, backend="ref")
    assert (run.report["test_samples"], run.report["test_samples_seen"]) == (23, 3)
    assert (score.samples, score.seen, score.held_out) == (23, 3, False)


def test_further_training_resumes_with_its_own_split(tmp_path):
    first = ftrain.train(network(), noise(100), **QUICK)
    options = {**QUICK, "seed": 1, "epochs": 3}
    ftrain.train(first, noise(100), out=tmp_path / "run.h5", **options)
    options["steps"] = 5
    resumed = ftrain.train(data=noise(100), resume=tmp_path / "run.h5", **options)
    whole = ftrain.train(first, noise(100), **options)
    for key in ("weights_sha256", "test_loss"):
        assert resumed.report[key] == whole.report[key]


def test_the_datas_own_validation_samples_choose_the_epoch():
    x, y = noise(150)
    data = {"x_train": x[:100], "y_train": y[:100], "x_val": x[100:], "y_val": y[100:]}
    run = ftrain.train(network(), data, backend="ref", epochs=2, progress=False)
    assert run.best_epoch and len(run.history["validation_loss"]) == 2
    assert ftrain.evaluate(run, (x[100:], y[100:]), backend="ref").seen == 50


def test_a_run_without_fingerprints_gets_them_from_its_data(tmp_path, caplog):
    x, y = noise(101)
    table, path = write_table(tmp_path / "noise.csv", x[:100], y[:100]), tmp_path / "run.h5"
    ftrain.train(network(), table, out=path, **QUICK)
    with h5py.File(path, "r+") as file:  # as in format 1
        del file["seen"], file["roles"]
    longer = write_table(tmp_path / "longer.csv", x, y)
    ftrain.export(path, tmp_path / "run.onnx")
    for model in (path, tmp_path / "run.onnx"):
        assert ftrain.evaluate(model, longer, backend="ref").samples == 21
    longer.replace(table)
    assert ftrain.evaluate(path, backend="ref").held_out is False
    assert "noise.csv has changed" in caplog.text
