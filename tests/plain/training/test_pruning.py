import numpy as np
import pytest

import ftrain
from ftrain import FtrainError
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.ir.lowering import count_macs

QUIET = {"backend": "ref", "progress": False, "batch_size": 20, "epochs": 10}


def network():
    graph = Graph((1, 8, 8))
    graph.add("wide", ops.Dense(40))
    graph.add("relu", ops.Relu())
    graph.add("last", ops.Dense(4))
    return graph


@pytest.mark.parametrize("share", [0.5, 0.75, 0.9])
def test_that_share_goes_from_each_output_and_the_network_still_learns(digits, share):
    graph = network()
    run = ftrain.train(graph, digits, prune=share, lr=0.1, **QUIET)
    assert run.test_accuracy > 0.9
    np.testing.assert_allclose((run.weights["wide.weight"] == 0).mean(axis=1), share, atol=0.01)
    assert run.weights["last.weight"].all()
    assert count_macs(run.model.graph)[0]["wide"] == pytest.approx(64 * 40 * (1 - share), rel=0.1)
    assert not graph.sparse


@pytest.mark.parametrize("stop", [12, 24, 30])
def test_it_goes_little_by_little_and_resumes_to_the_same_bits(digits_file, tmp_path, stop):
    out, options = tmp_path / "run.h5", {"prune": 0.75, **QUIET}
    early = ftrain.train(network(), digits_file, steps=stop, out=out, **options)
    gone = (early.weights["wide.weight"] == 0).mean()
    assert 0.3 < gone < 0.7 if stop < 24 else gone == 0.75
    whole = ftrain.train(network(), digits_file, **options)
    np.testing.assert_equal(ftrain.train(resume=out, steps=60, **QUIET).weights, whole.weights)


def test_a_network_with_nothing_to_prune_is_refused(digits):
    with pytest.raises(FtrainError, match="no layer to prune"):
        ftrain.train(network(), digits, prune=0.5, freeze=["wide"], **QUIET)
