"""`verify` must find, and rightly place, faults that are planted in a copy of `ref`."""

import json

import numpy as np
import pytest

from ftrain.api.verify import verify
from ftrain.backends.checks import Check
from ftrain.backends.ref import RefBackend
from ftrain.cli import main
from ftrain.errors import FtrainError
from ftrain.ir.fusion import Module
from tests.helpers.networks import random_data, random_graph

GRAPH = random_graph(0, kinds=("max", "table", "residual"))


class Faulty(RefBackend):
    """Adds one to the last value of `operand`, whenever `when` says so."""

    def __init__(self, operand, when=lambda backend: True):
        self.operand, self.when, self.queued = operand, when, 0

    def run(self, module, arguments, samples):
        super().run(module, arguments, samples)
        self.queued += 1
        for handle in module.specs[-1].outputs:
            if handle.name == self.operand and self.when(self):
                values = self.read(handle).copy()
                values.flat[-1] += 1
                self.write(handle, values)

    def wait(self):
        self.queued = 0
        return super().wait()


@pytest.fixture
def plant(monkeypatch):
    return lambda backend: monkeypatch.setattr("ftrain.api.verify.open_devices", lambda _: backend)


@pytest.mark.parametrize("strategy", ["resident", "per-module"])
@pytest.mark.parametrize("data", [None, random_data(GRAPH, 20)])
def test_a_sound_backend_passes_every_stage(data, strategy):
    done = verify(GRAPH, data, backend="ref", batch_size=7, strategy=strategy)
    assert done.passed and done.failure is None
    assert list(dict.fromkeys(c.stage for c in done.checks)) == ["step 1", "step 2", "inference"]


@pytest.mark.parametrize(
    ("operand", "module"),
    [
        ("conv0", "conv0"),
        ("max1:argmax", "max1"),
        ("table2:input-gradient", "table2:input-gradient"),
        ("conv0:weight-gradient:sums", "conv0:weight-gradient"),
    ],
)
def test_one_wrong_value_names_its_module(plant, operand, module):
    plant(Faulty(operand))
    done = verify(GRAPH, batch_size=5)
    assert not done and done.checks[-1] == done.failure
    assert done.failure.name == module and f"{operand} differs in 1 of" in done.failure.fault


def test_a_fault_of_short_batches_is_traced_to_its_tensor(plant):
    plant(Faulty("table2:input-gradient", lambda backend: backend._samples < 9))
    failure = verify(GRAPH, batch_size=9).failure
    assert (failure.stage, failure.name) == ("step 2", "table2:input-gradient")


def test_a_fault_that_needs_a_full_queue_is_found(plant):
    plant(Faulty("conv0:weight-gradient:sums", lambda backend: backend.queued > 1))
    failure = verify(GRAPH, batch_size=5).failure
    assert (failure.stage, failure.name) == ("step 2", "conv0:weight-gradient")


def test_hidden_tensors_are_not_read_but_their_reports_count(plant):
    class Fused(RefBackend):
        def allocate(self, program):
            first, second, *rest = super().allocate(program)
            return [Module(first.specs + second.specs, frozenset({"conv0"})), *rest]

        def wait(self):
            self._memory.pop("conv0")
            outcome = super().wait()
            outcome.reports["conv0"] = outcome.reports["conv0"]._replace(magnitude=1)
            return outcome

    plant(Fused())
    failure = verify(GRAPH, batch_size=5).failure
    assert failure.name == "conv0+max1" and "magnitude=1," in failure.fault


def test_no_module_runs_after_a_failed_self_test(plant):
    class Board(RefBackend):
        def self_test(self):
            yield Check("board", "registers", 4)
            yield Check("board", "memory", 256, "bit 3 is stuck")

    plant(Board())
    assert [check.name for check in verify(GRAPH).checks] == ["registers", "memory"]


def test_the_command_exits_with_one_on_a_difference(plant, capsys):
    command = ["verify", "mlp", "--batch-size", "3", "--json"]
    assert main([*command, "--backend", "ref"]) == 0
    assert json.loads(capsys.readouterr().out)["passed"]
    plant(Faulty("fc2"))
    assert main(command) == 1
    assert json.loads(capsys.readouterr().out)["first_difference"]["name"] == "fc2"


@pytest.mark.parametrize("options", [{"bits": "float"}, {"steps": 0}])
def test_bad_options_are_refused(options):
    with pytest.raises(FtrainError, match=f"^{next(iter(options))}="):
        verify(GRAPH, backend="ref", **options)


def test_a_class_map_is_checked_with_its_loss_on_the_host():
    x = np.random.default_rng(0).normal(size=(12, 3, 8, 8)).astype(np.float32)
    for data in ((x, x.argmax(axis=1)), None):
        done = verify("unet", data, backend="ref", batch_size=2)
        modules = {check.name for check in done.checks}
        assert done.passed and ":loss" not in modules and any("gradient" in m for m in modules)


def test_an_autoencoder_is_checked_on_its_own_samples():
    x = np.random.default_rng(0).normal(size=(12, 20)).astype(np.float32)
    assert verify("autoencoder", {"x_train": x}, backend="ref", batch_size=4).passed
