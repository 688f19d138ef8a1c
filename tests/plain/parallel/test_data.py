from contextlib import closing

import numpy as np
import pytest

import ftrain
from ftrain.backends.ref import RefBackend
from ftrain.ir.lowering import lower_inference, lower_training
from ftrain.numbers import Format
from ftrain.parallel.data import DataParallel
from ftrain.parallel.devices import share
from tests.helpers.extremes import FILLS, assert_equals_ref
from tests.helpers.networks import (
    ALL_KINDS,
    assert_same_run,
    random_data,
    random_graph,
    train_briefly,
)


@pytest.mark.parametrize("parts", range(1, 6))
def test_shares_cover_each_sample_once_and_differ_by_one_at_most(parts):
    for samples in range(1, 12):
        shares = [range(samples)[share(samples, parts, index)] for index in range(parts)]
        assert [sample for own in shares for sample in own] == list(range(samples))
        assert len(shares[0]) == max(map(len, shares)) <= min(map(len, shares)) + 1


@pytest.mark.parametrize("seed", range(16))
def test_every_tensor_and_report_is_that_of_one_device(seed):
    lower = lower_inference if seed % 3 == 0 else lower_training
    program = lower(random_graph(seed, among=ALL_KINDS), Format(8 + seed % 9), 11).program
    with closing(DataParallel([RefBackend() for _ in range(2 + seed % 3)])) as devices:
        assert_equals_ref(devices, program, 1 + seed % 11, FILLS[seed % 4], seed)


@pytest.mark.parametrize("devices", [2, 3, 40])
def test_a_last_batch_of_one_sample_leaves_devices_idle(devices):
    options = {"samples": 38, "backend": "ref"}
    run = train_briefly(random_graph(1), devices=devices, parallel="data", **options)
    assert_same_run(run, train_briefly(random_graph(1), **options))
    assert run.report["devices"] == devices


def test_all_devices_replay_when_one_overflows():
    graph = random_graph(2, kinds=["relu"])
    data = random_data(graph, 24)
    data.train.x[np.arange(24) != 5] *= 2.0**-5
    options = {"backend": "ref", "batch_size": 4, "lr": 0.001, "progress": False}
    first_step = ftrain.train(graph, data, steps=1, **options)
    alone = ftrain.train(graph, data, steps=6, **options)
    assert alone.report["replays"] > first_step.report["replays"]
    assert_same_run(
        ftrain.train(graph, data, steps=6, devices=3, parallel="data", **options), alone
    )


def test_each_device_is_reconfigured_for_each_module():
    options = {"backend": "ref", "strategy": "per-module", "evaluate": False}

    def in_later_steps(**more):
        runs = (train_briefly(random_graph(3), steps=n, **options, **more) for n in (1, 3))
        first, all_three = (run.report["reconfigurations"] for run in runs)
        return all_three - first

    assert in_later_steps(devices=3, parallel="data") == 3 * in_later_steps() > 3


@pytest.mark.parametrize("parallel", ["data", "pipeline", None])
def test_float_sums_are_refused(parallel):
    with pytest.raises(ftrain.FtrainError, match="depend on their order"):
        train_briefly(random_graph(0), backend="ref", bits="float", devices=2, parallel=parallel)


def test_too_many_devices_are_refused():
    with pytest.raises(ftrain.FtrainError, match="devices= must be at most"):
        train_briefly(random_graph(0), backend="ref", devices=10**9)
