import errno
import os
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest

import ftrain
from ftrain import FtrainError, Run
from ftrain.quant import optimisers
from ftrain.utilities import files
from tests.helpers.networks import assert_same_run


def train(*arguments, **options):
    return ftrain.train(*arguments, backend="ref", progress=False, **options)


@pytest.mark.parametrize("loss", ["softmax", "sigmoid", "squared"])
@pytest.mark.parametrize("bits", [8, 12])
def test_it_learns(digits, loss, bits):
    run = train("mlp", digits, epochs=30, loss=loss, bits=bits)
    assert run.test_accuracy == 1
    assert (len(run.history["loss"]), len(run.history["test_accuracy"])) == (60, 30)


def test_it_fits_quantities():
    x = np.random.RandomState(0).standard_normal((300, 4)).astype(np.float32)
    run = train("mlp", (x, x[:, 0] - 2 * x[:, 1]), epochs=30, lr=0.01)
    assert run.test_accuracy is None
    assert run.report["test_loss"] < 0.05


@pytest.mark.parametrize("options", [{}, {"optimizer": "adam", "augment": True, "validation": 0.2}])
@pytest.mark.parametrize("stop", [1, 4, 5])
def test_a_resumed_run_has_an_unbroken_runs_bits(digits_file, tmp_path, options, stop):
    options = {"epochs": 4, "batch_size": 32, **options}
    train("mlp", digits_file, out=tmp_path / "run.h5", steps=stop, **options)
    resumed = train(resume=tmp_path / "run.h5", epochs=4)
    assert_same_run(resumed, train("mlp", digits_file, **options))
    assert_same_run(Run.load(tmp_path / "run.h5"), resumed)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT, signal.SIGTERM])
def test_a_killed_run_resumes_to_the_same_bits(digits_file, tmp_path, number):
    out = tmp_path / "run.h5"
    command = f"train mlp --backend ref --epochs 40 --batch-size 8 --data {digits_file} --out {out}"
    with subprocess.Popen([sys.executable, "-m", "ftrain", *command.split()]) as process:
        while process.poll() is None and not (out.exists() and Run.load(out).steps):
            time.sleep(0.01)
        process.send_signal(number)
    assert process.returncode == (-number if number == signal.SIGKILL else 130)
    assert 0 < Run.load(out).steps < 600
    assert_same_run(train(resume=out), train("mlp", digits_file, epochs=40, batch_size=8))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["digits.npz", "run.h5"]


def test_ctrl_c_within_an_update_waits_for_its_end(digits_file, tmp_path, monkeypatch):
    descend = optimisers.AdamW._descend

    def interrupted(self, change, spare, state, rate, step):
        descend(self, change, spare, state, rate, step)
        if step == 3:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(optimisers.AdamW, "_descend", interrupted)
        train("mlp", digits_file, epochs=3, out=tmp_path / "run.h5")
    assert Run.load(tmp_path / "run.h5").steps == 3
    assert_same_run(train(resume=tmp_path / "run.h5"), train("mlp", digits_file, epochs=3))


def test_resuming_refuses_other_options_and_other_data(digits, digits_file, tmp_path):
    out = tmp_path / "run.h5"
    train("mlp", digits_file, out=out, steps=1)
    with pytest.raises(FtrainError, match="started with batch_size=64"):
        train(resume=out, batch_size=32)
    np.savez(digits_file, **{**digits, "x_train": digits["x_train"] // 2})
    with pytest.raises(FtrainError, match="not the data that the run was started on"):
        train(resume=out)


def test_validation_keeps_the_best_epoch(digits):
    # With random labels, a model can only overfit.
    x = np.random.RandomState(0).standard_normal((120, 30))
    noise = {"x_train": x, "y_train": digits["y_train"], "x_test": x, "y_test": digits["y_train"]}
    options = {"validation": 0.3, "epochs": 12, "batch_size": 21}
    run = train("mlp", noise, **options)
    accuracy = run.history["validation_accuracy"]
    assert run.best_epoch < 12
    assert accuracy[run.best_epoch - 1] == max(accuracy)
    stopped = train("mlp", noise, steps=run.best_epoch * run.steps_per_epoch, **options)
    np.testing.assert_equal(run.weights, stopped.progress.weights)
    assert run.test_accuracy == run.history["test_accuracy"][run.best_epoch - 1]


def test_a_diverged_run_leaves_its_last_good_checkpoint(digits, tmp_path):
    with pytest.raises(FtrainError, match=r"diverged.*lower lr="):
        train("mlp", digits, lr=1e4, out=tmp_path / "run.h5")
    assert all(abs(weight).max() < 1e4 for weight in Run.load(tmp_path / "run.h5").weights.values())


def test_a_full_disk_leaves_the_last_checkpoint(digits_file, tmp_path, monkeypatch):
    out = tmp_path / "run.h5"
    train("mlp", digits_file, out=out, steps=2)

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FtrainError, match="No space left on device; its earlier contents are kept"):
        train(resume=out, steps=4)
    assert Run.load(out).steps == 2
    assert not list(tmp_path.glob(".*"))


def test_a_run_file_is_not_overwritten_or_shared(digits, tmp_path):
    out = tmp_path / "run.h5"
    train("mlp", digits, out=out, steps=1)
    with pytest.raises(FtrainError, match="force=True"):
        train("mlp", digits, out=out, steps=2)
    with files.sole_writer(out), pytest.raises(FtrainError, match="another run is writing"):
        train("mlp", digits, out=out, steps=2, force=True)
    assert Run.load(out).steps == 1
    assert train("mlp", digits, out=out, steps=2, force=True).steps == Run.load(out).steps == 2


def test_the_file_has_its_documented_layout(tmp_path):
    train("lenet5", out=tmp_path / "run.h5", steps=2, batch_size=4, evaluate=False)
    with h5py.File(tmp_path / "run.h5") as file:
        assert file.attrs["format_version"] == 2
        assert file["history/loss"].shape == (2,)
        assert file["weights/conv2.weight"].shape == (50, 20, 5, 5)
        assert (file["weights/fc1.weight"].shape, file["weights/fc1.bias"].dtype) == (
            (500, 800),
            "f4",
        )


def test_no_damage_to_a_run_file_passes_unseen(digits, tmp_path):
    out = tmp_path / "run.h5"
    run = train(
        ftrain.nn.Sequential(ftrain.nn.Flatten(), ftrain.nn.Linear(64, 4)), digits, out=out, steps=2
    )
    whole, refused = out.read_bytes(), 0
    for position in range(0, len(whole), 61):
        out.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            found = Run.load(out)
        except FtrainError:
            refused += 1
        else:  # the byte was padding
            assert_same_run(found, run)
            np.testing.assert_equal(found.progress.optimiser, run.progress.optimiser)
    assert refused > 50
    out.write_bytes(whole[:-100])
    with pytest.raises(FtrainError, match=r"run\.h5 is damaged"):
        Run.load(out)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch_size= must be a whole number above 0"),
        ({"lr": float("nan")}, "lr= must be"),
        ({"optimizer": "lion"}, "optimizer= must be adamw or adam or sgd"),
        ({"bits": 20}, "bits= must be from 8 to 16"),
        ({"std": 0}, "std= finite and above zero"),
        ({"mean": (1, 2)}, "mean= has 2 values, but the data has 1 channels"),
        ({"epoch": 1}, "unknown option 'epoch'"),
    ],
)
def test_bad_options_are_named(digits, options, message):
    with pytest.raises(FtrainError, match=message):
        train("mlp", digits, **options)


def test_two_commands_given_one_out_leave_one_whole_run(digits_file, tmp_path):
    out = tmp_path / "run.h5"
    command = [sys.executable, "-m", "ftrain", "train", "mlp", "--backend", "ref", "--epochs", "9"]
    command += ["--data", digits_file, "--out", out, "--seed"]
    both = [subprocess.Popen([*command, seed]) for seed in "01"]
    statuses = [process.wait() for process in both]
    assert sorted(statuses) == [0, 2]
    assert_same_run(Run.load(out), train("mlp", digits_file, epochs=9, seed=statuses.index(0)))
