import hashlib
import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import ftrain
from ftrain import FtrainError, Run

# Never write these files again: they stand for the runs that users keep.
VERSION_1 = Path(__file__).parents[2] / "files" / "run-format-1.h5"
VERSION_2 = VERSION_1.with_name("run-format-2.h5")
QUIETLY = {"backend": "ref", "progress": False}


def digest(*arrays):
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def edit_record(path, change):
    with h5py.File(path, "r+") as file:
        record = json.loads(file["record"][()].tobytes())
        del file["record"]
        file["record"] = np.frombuffer(json.dumps(change(record)).encode(), np.uint8)


@pytest.fixture
def copy(tmp_path):
    return shutil.copy(VERSION_1, tmp_path)


@pytest.fixture
def saved(digits_file, tmp_path):
    ftrain.train("mlp", digits_file, epochs=3, out=tmp_path / "run.h5", **QUIETLY)
    return tmp_path / "run.h5"


def test_format_1_evaluates_and_exports(tmp_path):
    run = Run.load(VERSION_1)
    assert (run.steps, run.best_epoch, run.test_accuracy) == (12, 1, 0.358)
    assert run.model.weights_sha256 == run.report["weights_sha256"]
    ftrain.export(VERSION_1, tmp_path / "run.onnx")
    for model in (run, tmp_path / "run.onnx"):
        score = ftrain.evaluate(model, backend="ref")
        assert (score.accuracy, score.held_out) == (run.test_accuracy, True)


def test_format_1_predicts_and_resumes_to_the_bits_of_the_version_that_wrote_it(copy):
    x = ftrain.datasets.load().test.x[:50]
    assert digest(ftrain.predict(copy, x, backend="ref").outputs) == "bcd8ee421908e6b5"
    ftrain.train(resume=copy, steps=13, **QUIETLY)  # which saves it in today's format
    weights = ftrain.train(resume=copy, steps=14, **QUIETLY).progress.weights
    assert digest(*(weights[name] for name in sorted(weights))) == "8629d9c441fd0caa"


def prices():
    """The data of the format-2 file: a dense network with batch norm, after 6 of 12 steps."""
    x = np.random.RandomState(0).standard_normal((100, 3)).astype(np.float32)
    return x, 300 + 20 * x[:, 0]


def test_format_2_evaluates_exports_and_resumes(tmp_path):
    run, path = Run.load(VERSION_2), shutil.copy(VERSION_2, tmp_path)
    assert (run.steps, len(run.model.seen), run.model.target_scale is None) == (6, 80, False)
    ftrain.export(path, tmp_path / "run.onnx")
    for model in (path, tmp_path / "run.onnx"):
        score = ftrain.evaluate(model, prices(), backend="ref")
        assert (score.samples, score.rmse) == (20, run.report["test_rmse"])
    resumed = ftrain.train(data=prices(), resume=path, steps=12, **QUIETLY)
    assert resumed.report["test_rmse"] < run.report["test_rmse"]


def test_channel_exponents_are_stored(saved, tmp_path):
    run = Run.load(saved)
    run.model.offsets, run.progress.offsets = {"fc3": [0, -1, -2, 0]}, {"fc3": [-3, 0, 0, 0]}
    run.save(tmp_path / "other.h5")
    again = Run.load(tmp_path / "other.h5")
    assert again.model.offsets == run.model.offsets
    assert again.progress.offsets == run.progress.offsets


@pytest.mark.parametrize(
    "change", [lambda a: a[:-1], lambda a: a.astype(np.float16), lambda a: a[:, None], None]
)
def test_the_optimisers_arrays_are_checked(saved, change):
    with h5py.File(saved, "r+") as file:
        name, stored = next(iter(file["optimiser"].items()))
        values = stored[()]
        del file["optimiser"][name]
        file["optimiser"][name if change else "stray"] = change(values) if change else values
    with pytest.raises(FtrainError, match=f"damaged.*{name}"):
        ftrain.train(resume=saved, epochs=4, **QUIETLY)


@pytest.mark.parametrize("length", [{"epochs": 1}, {"steps": 1}, {"epochs": 3}])
def test_a_shorter_length_leaves_a_finished_run_as_it_is(saved, length):
    before = Run.load(saved)
    ftrain.train(resume=saved, **length, **QUIETLY)
    after = Run.load(saved)
    assert (after.recipe, after.step_limit, after.steps) == (before.recipe, None, before.steps)


def test_a_diverged_run_warns_when_its_file_or_its_export_is_used(saved, tmp_path, caplog):
    edit_record(saved, lambda r: r | {"report": r["report"] | {"diverged": "the loss was 9e9"}})
    ftrain.export(saved, tmp_path / "run.onnx")
    for model in (saved, tmp_path / "run.onnx"):
        caplog.clear()
        ftrain.predict(model, np.zeros((1, 8, 8), np.uint8), backend="ref")
        assert caplog.text.count("diverged (the loss was 9e9)") == 1


def test_a_later_format_is_named(copy):
    with h5py.File(copy, "r+") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(FtrainError, match="its format 3 needs a newer ftrain"):
        Run.load(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"classes": ["cat", "dog"]}, "names 2 classes, but has 10 outputs"),
        ({"tops": {"input": 2**40}}, "exponents are out of range"),
        ({"recent_tops": {"input": []}}, "exponents are out of range"),
        ({"classes": "0123456789"}, "'0123456789' stands where"),
        ({"surprise": 1}, "'surprise' is no known key"),
        ({"preprocess": {"mean": [True]}}, "True stands where float should"),
        ({"step_limit": "12"}, "'12' stands where"),
        ({"recipe": {}}, "its options lack epochs"),
    ],
)
def test_an_edited_record_is_checked(copy, change, message):
    edit_record(copy, lambda record: record | change)
    with pytest.raises(FtrainError, match=message):
        Run.load(copy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offsets": {"fc3": [0, 0, 0, -(2**40)]}}, "exponents are out of range"),
        ({"recent_offsets": {"fc3": [0]}}, "do not suit the channels"),
        ({"target_scale": {"mean": [0], "std": [1]}}, "scale does not suit 4 outputs"),
    ],
)
def test_what_format_2_added_is_checked(saved, change, message):
    edit_record(saved, lambda record: record | change)
    with pytest.raises(FtrainError, match=message):
        Run.load(saved)
