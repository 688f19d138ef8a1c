"""`--update` on `rtl`: the host's bits wherever the weights are, and what crosses the link."""

import dataclasses

import numpy as np
import pytest

import ftrain
from ftrain import nn
from ftrain.backends.core.driver import Driver
from ftrain.backends.rtl.simulator import Simulator
from ftrain.errors import FtrainError
from ftrain.runs.run import Run
from ftrain.training.step import Stepper
from tests.helpers.boards import small_cnn
from tests.helpers.engines import ON_DEVICE, WITH_ENGINE
from tests.helpers.networks import assert_same_run, random_data, random_graph, train_briefly

# The host's update, on the design that has the whole engine.
ON_HOST = {**ON_DEVICE, "update": "host"}
QUIET = {"progress": False, "evaluate": False}


def assert_same_state(run, reference):
    assert_same_run(run, reference)
    for name, state in reference.progress.optimiser.items():
        assert run.progress.optimiser[name].tobytes() == state.tobytes(), name


@pytest.mark.parametrize(
    "recipe",
    [{"lr": None}, {"lr": 0.5, "weight_decay": 0.01}, {"optimizer": "adam", "lr": 0.1}],
    ids=["default", "sgd", "adam"],
)
def test_the_device_gives_the_hosts_bits_through_tests_and_short_minibatches(recipe):
    options = {"samples": 24, "batch_size": 7, "steps": 6, **recipe}
    run = train_briefly(small_cnn(), **options, **ON_DEVICE)
    assert run.report["update"] == "device" and run.report["design"] == WITH_ENGINE.parameters()
    assert_same_state(run, train_briefly(small_cnn(), **options, backend="ref"))


def test_a_run_resumes_across_the_two_through_replays_and_new_exponents(tmp_path):
    graph, path = small_cnn(), tmp_path / "run.h5"
    data, options = random_data(graph, 60), {"batch_size": 7, "optimizer": "adamw", "lr": 0.2}
    first = ftrain.train(graph, data, out=path, steps=9, **options, **QUIET, **ON_DEVICE)
    assert first.report["restarts"] and first.report["replays"]
    for steps, hardware in ((12, ON_HOST), (14, {"backend": "ref"}), (20, ON_DEVICE)):
        run = ftrain.train(graph, data, resume=path, steps=steps, **QUIET, **hardware)
    assert_same_state(run, ftrain.train(graph, data, steps=20, backend="ref", **options, **QUIET))


@pytest.mark.parametrize(("seed", "hardware"), [(0, ON_DEVICE), (1, ON_HOST), (2, ON_DEVICE)])
@pytest.mark.usefixtures("eager")
def test_random_networks_keep_their_bits(seed, hardware):
    graph, options = random_graph(seed), {"samples": 20, "batch_size": 8, "steps": 3}
    run = train_briefly(graph, **options, **hardware)
    assert_same_state(run, train_briefly(graph, **options, backend="ref"))


def wide_network():
    """Its samples, weights and sums are each worth round trips of their own."""
    layers = nn.Conv2d(1, 2, 8, stride=8), nn.Flatten(), nn.Linear(72, 240), nn.Tanh()
    random = np.random.RandomState(0)
    data = random.rand(100, 1, 48, 48).astype(np.float32), random.randint(0, 3, 100)
    return nn.Sequential(*layers, nn.Linear(240, 3)), data


@pytest.mark.parametrize(
    ("hardware", "overlaps"),
    [(ON_DEVICE, True), (ON_HOST, True), (ON_HOST, False)],
    ids=["device", "host", "in turn"],
)
def test_transfers_run_beside_the_core_as_planned(tmp_path, hardware, overlaps):
    target, path = dataclasses.replace(ftrain.load_target(), link_overlaps=overlaps), tmp_path / "h"
    options = {"batch_size": 8, "backend": "ref", **QUIET}
    ftrain.train(*wide_network(), steps=4, out=path, **options)  # the first steps are not usual
    run = ftrain.train(*wide_network(), resume=path, steps=6, target=target, **QUIET, **hardware)
    assert_same_state(run, ftrain.train(*wide_network(), steps=6, **options))
    planned = ftrain.plan(*wide_network(), batch_size=8, target=target, **hardware).facts
    assert run.report["round_trips_per_step"] == planned["round_trips_per_step"]
    assert (planned["round_trips_per_step"] > 4) == overlaps
    assert run.report["link_bytes_per_step"] == pytest.approx(planned["link_bytes_per_step"], 0.01)
    seconds = run.report["simulated_seconds_per_step"]
    assert seconds == pytest.approx(planned["seconds_per_step"], 0.03)
    samples, weights = 2 * 8 * 48 * 48, 2 * 72 * 240
    least = samples + (0 if hardware is ON_DEVICE else 3 * weights)
    assert least < run.report["link_bytes_per_step"] < least + weights / 2


def test_what_the_engine_lacks_is_refused_or_left_to_the_host():
    with pytest.raises(FtrainError, match="update='device' is not possible here: clip="):
        train_briefly(small_cnn(), clip=1, **ON_DEVICE)
    with pytest.raises(FtrainError, match="the design has no update engine"):
        train_briefly(small_cnn(), **{**ON_DEVICE, "parameters": {"units": 63}})
    options = {"samples": 14, "batch_size": 7, "clip": 0.1}
    run = train_briefly(small_cnn(), **options, **{**ON_HOST, "update": None})
    assert run.report["update"] == "host"
    assert_same_state(run, train_briefly(small_cnn(), **options, backend="ref"))


def fail_in_step(monkeypatch, step, owner, method, error):
    """From that step on, the method fails; only once, if it is by an interrupt."""
    take_step, original, armed = Stepper.step, getattr(owner, method), []

    def watched(stepper, *batch):
        armed[:] = [error] * (stepper.run.steps == step)
        return take_step(stepper, *batch)

    def failing(*arguments):
        if armed:
            raise armed.pop() if error is KeyboardInterrupt else error
        return original(*arguments)

    monkeypatch.setattr(Stepper, "step", watched)
    monkeypatch.setattr(owner, method, failing)


@pytest.mark.parametrize(
    ("method", "error"),
    [
        ("send", KeyboardInterrupt),
        ("wait", KeyboardInterrupt),
        ("fetch", KeyboardInterrupt),
        ("wait", FtrainError("the board is dead")),
    ],
)
def test_no_checkpoint_has_half_an_update(tmp_path, monkeypatch, method, error):
    graph, path = small_cnn(), tmp_path / "run.h5"
    data, options = random_data(graph, 32), {"batch_size": 7, "epochs": 2, **QUIET}
    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, FtrainError)):
        fail_in_step(patch, 5, Driver, method, error)
        ftrain.train(graph, data, out=path, **options, **ON_DEVICE)
    kept = Run.load(path)
    assert kept.steps == (5 if error is KeyboardInterrupt else kept.steps_per_epoch)
    assert_same_state(kept, ftrain.train(graph, data, steps=kept.steps, backend="ref", **options))


def test_a_trainer_predicts_between_steps_and_saves_nothing_that_it_has_lost(tmp_path, monkeypatch):
    x, y = np.random.RandomState(0).rand(7, 1, 8, 8).astype(np.float32), np.arange(7) % 4
    trainers = [ftrain.Trainer(small_cnn(), (x, y), **o) for o in (ON_DEVICE, {"backend": "ref"})]
    for _ in range(2):
        assert len({trainer.step(x, y) for trainer in trainers * 2}) == 2
        np.testing.assert_array_equal(*(trainer.predict(x).outputs for trainer in trainers))
    trainer = trainers[0]
    trainer.step(x, y)

    def dead(*_):
        raise FtrainError("the board is dead")

    monkeypatch.setattr(Simulator, "fetch", dead)
    with pytest.raises(FtrainError, match="dead"):
        trainer.close()
    with pytest.raises(FtrainError, match="lost with the device"):
        trainer.save(tmp_path / "run.h5")
