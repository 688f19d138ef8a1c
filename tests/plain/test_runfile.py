import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import ftrain
from ftrain import FtrainError, Run, nn

# Never write this file again: it stands for the runs that users keep.
VERSION_1 = Path(__file__).parents[1] / "files" / "run-format-1.h5"
QUIETLY = {"backend": "ref", "progress": False}


class Network(nn.Module):
    """The file's network, with one layer of each kind."""

    def __init__(self):
        self.stem = nn.Sequential(nn.AvgPool2d(4), nn.Conv2d(1, 2, 3, padding=1), nn.ReLU())
        self.branch = nn.Sequential(nn.BatchNorm2d(2), nn.LeakyReLU(0.1))
        self.head = nn.Sequential(nn.MaxPool2d(3, 2), nn.Flatten(), nn.Linear(36, 10))

    def forward(self, x):
        x = self.stem(x)
        return self.head(nn.cat([x, x + self.branch(x)]))


def train(**options):
    recipe = {"epochs": 2, "batch_size": 200, "optimizer": "adam", "lr": 0.05, "validation": 0.5}
    return ftrain.train(Network(), **recipe, **options, **QUIETLY)


@pytest.fixture
def copy(tmp_path):
    return shutil.copy(VERSION_1, tmp_path)


def test_format_1_evaluates_and_exports(tmp_path):
    run = Run.load(VERSION_1)
    assert (run.steps, run.best_epoch, run.test_accuracy) == (12, 1, 0.358)
    assert run.model.weights_sha256 == run.report["weights_sha256"]
    assert ftrain.evaluate(run, backend="ref").accuracy == run.test_accuracy
    ftrain.export(VERSION_1, tmp_path / "run.onnx")
    assert ftrain.load_model(tmp_path / "run.onnx").graph.output_count == 10


def test_format_1_resumes_to_the_bits_of_a_run_made_today(copy):
    resumed = ftrain.train(resume=copy, steps=14, **QUIETLY)
    np.testing.assert_equal(vars(resumed.progress), vars(train(steps=14).progress))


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
        ({"step_limit": "12"}, "'12' stands where"),
        ({"recipe": {}}, "its options lack epochs"),
    ],
)
def test_an_edited_record_is_checked(copy, change, message):
    with h5py.File(copy, "r+") as file:
        record = json.loads(file["record"][()].tobytes()) | change
        del file["record"]
        file["record"] = np.frombuffer(json.dumps(record).encode(), np.uint8)
    with pytest.raises(FtrainError, match=message):
        Run.load(copy)
