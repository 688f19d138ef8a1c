import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight

from ftrain.ir.losses import IGNORED, HostCrossEntropy, balanced_weights


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("channels", "positions"), [(4, ()), (1, ()), (3, (90, 100)), (1, (1, 7))])
def test_the_hosts_loss_and_gradient_are_pytorchs(channels, positions, weighted, smoothing):
    random, classes = np.random.default_rng(0), max(channels, 2)
    outputs = 5 * random.normal(size=(9, channels, *positions))
    labels = random.integers(IGNORED, classes, (9, *positions)).astype(np.int16)
    weights = tuple(random.uniform(0.1, 3, classes)) if weighted else None
    own = torch.tensor(outputs, requires_grad=True)
    expected = torch.nn.functional.cross_entropy(
        own if channels > 1 else torch.cat([0 * own, own], 1),
        torch.tensor(labels).long(),
        weight=weights and torch.tensor(weights),
        ignore_index=IGNORED,
        label_smoothing=smoothing,
    )
    expected.backward()

    loss = HostCrossEntropy(channels, smoothing, weights)
    mean, gradient = loss.mean_and_gradient(outputs.reshape(9, -1), labels)
    assert mean == pytest.approx(expected.item(), rel=1e-5)
    wanted = own.grad.reshape(9, -1).numpy()
    np.testing.assert_allclose(gradient, wanted, atol=1e-6 * abs(wanted).max())


def test_a_minibatch_in_which_nothing_counts_has_no_gradient():
    labels = np.full((2, 1, 5), IGNORED)
    mean, gradient = HostCrossEntropy(3, 0.1).mean_and_gradient(np.ones((2, 15)), labels)
    assert mean == 0 and not gradient.any()


def test_balanced_weights_are_scikit_learns():
    labels = np.array([[0, 0, 0, IGNORED], [0, 1, 3, 3]])
    present = np.array([0, 1, 3])
    expected = compute_class_weight("balanced", classes=present, y=labels[labels != IGNORED])
    np.testing.assert_allclose(np.array(balanced_weights(labels, 4))[present], expected)
