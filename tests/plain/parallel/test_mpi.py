import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import ftrain
from ftrain.parallel.world import world
from tests.helpers.networks import assert_same_run
from tests.helpers.parallel import finish, start_ranks

# 11 samples make batches of 5, 5 and 1: none divides, and the last leaves ranks idle.
OPTIONS = {"backend": "ref", "batch_size": 5, "epochs": 2, "lr": 0.01, "augment": True}
FLAGS = "--backend ref --batch-size 5 --epochs 2 --lr 0.01 --augment".split()


def write_data(path, seed):
    random = np.random.RandomState(seed)
    x, y = random.randint(256, size=(15, 16, 16)).astype(np.uint8), np.arange(15) % 3
    np.savez(path, x_train=x[:11], y_train=y[:11], x_test=x[11:], y_test=y[11:])


@pytest.fixture
def folder(tmp_path):
    write_data(tmp_path / "data.npz", 0)
    return tmp_path


def rank(*extra, accident="none", model="lenet5"):
    start = ["-m", "tests.helpers.rank", accident, "train", model, "--data", "data.npz"]
    return [*start, *FLAGS, "--out", "run.h5", *extra]


def alone(folder, model="lenet5"):
    return ftrain.train(model, folder / "data.npz", progress=False, **OPTIONS)


def resumed(folder):
    return ftrain.train(resume=folder / "run.h5", backend="ref", progress=False)


@pytest.mark.parametrize("model", ["lenet5", "resnet8"])
@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_ranks_train_the_bits_of_one_process_and_one_of_them_speaks(folder, model, ranks):
    job = start_ranks(*[rank("--json", model=model)] * ranks, cwd=folder)
    status, out, errors = finish(job)
    assert status == 0, errors
    assert json.loads(out).get("ranks", 1) == ranks
    assert errors.count("Training") == 1
    assert sorted(os.listdir(folder)) == ["data.npz", "run.h5"]
    assert_same_run(ftrain.Run.load(folder / "run.h5"), alone(folder, model))


def test_a_run_moves_between_any_numbers_of_ranks_and_devices(folder):
    assert finish(start_ranks(*[rank("--steps", "1")] * 3, cwd=folder))[0] == 0
    more = "-m ftrain train --backend ref --steps 4 --devices 2 --parallel data --resume".split()
    job = start_ranks([*more, "run.h5"], [*more, "only-the-leader-has-it.h5"], cwd=folder)
    assert finish(job)[0] == 0
    assert ftrain.Run.load(folder / "run.h5").steps == 4
    options = {"backend": "ref", "devices": 3, "parallel": "pipeline", "progress": False}
    assert_same_run(ftrain.train(resume=folder / "run.h5", steps=6, **options), alone(folder))


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (["--data", "other.npz"], "the ranks differ in their data"),
        (["--lr", "0.02"], "the ranks differ in --lr: rank 0 has 0.01, rank 1 has 0.02"),
        (["--data", "missing.npz"], "rank 1: "),
    ],
)
def test_ranks_that_differ_are_refused_at_the_start(folder, extra, message):
    write_data(folder / "other.npz", 1)
    status, out, errors = finish(start_ranks(rank(), rank(*extra), cwd=folder))
    assert (status, out) == (2, "")
    assert errors.count(message) == 1 and "Traceback" not in errors
    assert not (folder / "run.h5").exists()


@pytest.mark.parametrize(
    ("accidents", "cause", "saved"),
    [
        (["none", "raise"], "rank 1: ZeroDivisionError", 2),
        (["raise", "none"], "ZeroDivisionError", 0),
        (["stall", "raise"], "rank 1: ZeroDivisionError", 0),
        (["none", "kill"], "Killed", 0),
        (["none", "interrupt"], "Saved at step 2", 2),
        (["none", "drift"], "the ranks differ in their weights", 0),
    ],
)
def test_an_accident_ends_the_job_with_its_cause_and_a_whole_run(folder, accidents, cause, saved):
    job = start_ranks(*(rank(accident=accident) for accident in accidents), cwd=folder)
    status, out, errors = finish(job)
    assert status != 0 and cause in out + errors
    assert ftrain.Run.load(folder / "run.h5").steps == saved
    assert resumed(folder).report["weights_sha256"] == alone(folder).report["weights_sha256"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_the_launcher_saves_the_run(folder, number):
    job = start_ranks(*[rank("--epochs", "100000", "--no-eval")] * 2, cwd=folder)
    while job.stderr.read(1) not in ("%", ""):  # the progress bar
        pass
    job.send_signal(number)
    errors = finish(job)[2]
    assert f"Saved at step {ftrain.Run.load(folder / 'run.h5').steps};" in errors
    assert "Traceback" not in errors


def test_mpi_is_not_imported_without_its_launcher(folder):
    script = (
        "import sys, ftrain; ftrain.train('mlp', 'data.npz', steps=1, backend='ref', devices=2); "
        "sys.exit('mpi4py' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=folder, check=True)


def test_a_launcher_without_mpi4py_is_told_what_to_install(monkeypatch):
    monkeypatch.setenv("PMI_SIZE", "2")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(ftrain.FtrainError, match=r"ftrain\[mpi\]"):
        world()
