import struct

import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

import ftrain
from ftrain import FtrainError
from ftrain.cli import main
from tests.helpers.streams import small_network

QUIET = {"backend": "ref", "progress": False}


def test_a_callback_sees_each_epoch_and_only_true_stops_the_run(digits_file, tmp_path):
    seen, options = [], {"epochs": 4, **QUIET}

    def note(run):
        seen.append((run.epochs, run.test_accuracy, run.weights))
        return len(seen)

    callbacks = [lambda run: np.int64(run.steps) == 4, note]
    out = tmp_path / "run.h5"
    run = ftrain.train(small_network(), digits_file, callbacks=callbacks, out=out, **options)
    assert (run.steps, run.report["stopped_by"]) == (4, "callback")
    run = ftrain.train(resume=out, callbacks=[note], **QUIET)
    assert [one[:2] for one in seen] == list(enumerate(run.history["test_accuracy"], 1))
    first = ftrain.train(small_network(), digits_file, steps=2, **options)
    np.testing.assert_equal(seen[0][2], first.weights)
    np.testing.assert_equal(
        run.weights, ftrain.train(small_network(), digits_file, **options).weights
    )


def test_a_failing_callback_loses_no_step(digits, tmp_path):
    with pytest.raises(ZeroDivisionError):
        ftrain.train(
            small_network(), digits, callbacks=[lambda _: 1 / 0], out=tmp_path / "r", **QUIET
        )
    assert ftrain.Run.load(tmp_path / "r").steps == 2
    with pytest.raises(FtrainError, match="takes functions"):
        ftrain.train(small_network(), digits, callbacks=["stop"], **QUIET)


def test_patience_goes_by_validation_alone_and_resumes(digits, tmp_path):
    noise = digits | {"y_train": np.random.RandomState(0).permutation(digits["y_train"])}
    options, out = {"patience": 3, "epochs": 60, "lr": 0.1, **QUIET}, tmp_path / "run.h5"
    run = ftrain.train(small_network(), noise, **options)
    assert run.epochs == run.best_epoch + 3 < 60 and run.report["stopped_by"] == "patience"
    assert run.data["training_samples"] == 108
    other_test = noise | {"y_test": digits["y_test"][::-1]}
    ftrain.train(small_network(), other_test, steps=run.steps - 3, out=out, **options)
    for _ in range(2):  # a run that has stopped stays so
        resumed = ftrain.train(data=other_test, resume=out, epochs=60, **QUIET)
        assert resumed.history["loss"] == run.history["loss"]
        np.testing.assert_equal(resumed.weights, run.weights)
    assert ftrain.train(data=other_test, resume=out, patience=4, **QUIET).steps > run.steps


def scalars(folder):
    """Each record is its length, a checksum, an event and another checksum."""
    found = {}
    for path in folder.iterdir():
        content = path.read_bytes()
        while content:
            (size,) = struct.unpack_from("<Q", content)
            event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
            for value in event.summary.value:
                found.setdefault(value.tag, {})[event.step] = value.simple_value
    return found


def test_tensorboard_gets_each_step_and_each_epoch(digits_file, tmp_path):
    out, log = tmp_path / "run.h5", tmp_path / "logs" / "a"
    flags = "--backend ref --epochs 2 --lr 0.1 --schedule step --step-size 1 --gamma 0.5".split()
    places = map(str, ("--data", digits_file, "--out", out, "--log", log))
    assert main(["train", "mlp", *flags, *places]) == 0
    history, logged = ftrain.Run.load(out).history, scalars(log)
    assert logged["train/loss"] == pytest.approx(dict(enumerate(history["loss"], 1)))
    assert logged["train/lr"] == pytest.approx({1: 0.1, 2: 0.1, 3: 0.05, 4: 0.05})
    wanted = dict(zip((2, 4), history["test_accuracy"], strict=True))
    assert logged["test/accuracy"] == pytest.approx(wanted)
    with pytest.raises(FtrainError, match="cannot log to"):
        ftrain.train("mlp", digits_file, log=out, **QUIET)
