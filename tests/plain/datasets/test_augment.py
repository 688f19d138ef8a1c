import hashlib

import numpy as np
import pytest
from scipy import ndimage

from ftrain import FtrainError
from ftrain.datasets import augment
from ftrain.datasets.augment import Augmentation
from ftrain.options import AUGMENTATIONS

X = np.random.RandomState(0).randint(1, 256, (40, 2, 16, 16)).astype(np.uint8)


def drawn(names, x=X):
    return Augmentation(names, x.shape, np.random.RandomState(1))


def test_the_default_keeps_the_bits_of_stored_runs():
    assert (
        hashlib.sha256(drawn(("shift", "flip")).applied(X).tobytes()).hexdigest()[:16]
        == "4eeb3496be1d80bc"
    )


def test_shift_alone_never_mirrors():
    x = np.zeros((400, 2, 16, 16), np.uint8)
    x[:, :, 8, 4] = 255
    _, rows, columns = drawn(("shift",), x).applied(x)[:, 1].nonzero()
    assert (set(rows), set(columns)) == (set(range(6, 11)), set(range(2, 7)))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_each_transform_changes_a_copy_and_keeps_its_kind(name, dtype):
    x = X.astype(dtype)
    changed = drawn((name,)).applied(x)
    assert (changed.shape, changed.dtype) == (x.shape, x.dtype)
    assert (changed != x).any(axis=(1, 2, 3)).mean() > 0.3
    assert (x == X).all()


@pytest.mark.parametrize(
    ("name", "forms"),
    [
        ("flip", lambda x: [x, x[:, :, ::-1]]),
        ("vflip", lambda x: [x, x[:, ::-1]]),
        ("turn", lambda x: [np.rot90(x, quarters, (1, 2)) for quarters in range(4)]),
    ],
)
def test_mirrors_and_turns_give_each_of_their_forms(name, forms):
    pairs = zip(X, drawn((name,)).applied(X), strict=True)
    found = {[(form == new).all() for form in forms(old)].index(True) for old, new in pairs}
    assert found == set(range(len(forms(X[0]))))


def test_rotation_is_scipys():
    tangents = np.random.RandomState(1).uniform(-0.1317, 0.1317, len(X))
    for old, new, tangent in zip(X, drawn(("rotate",)).applied(X), tangents, strict=True):
        angle = np.degrees(2 * np.arctan(tangent))
        wanted = ndimage.rotate(old, angle, (1, 2), False, order=0, mode="grid-constant")
        assert abs(angle) <= 15.01 and (new == wanted).mean() > 0.99


def test_cutout_and_noise_have_their_sizes():
    assert ((drawn(("cutout",)).applied(X) == 0).sum(axis=(2, 3)) == 25).all()
    x = X.astype(np.float32)
    assert (drawn(("noise",)).applied(x) - x).std() == pytest.approx(0.05 * 253, rel=0.03)


def test_targets_move_with_their_pixels():
    draw = drawn(AUGMENTATIONS[:6])
    assert (draw.moved(X[:, :1].astype(np.int16) * 3) == draw.applied(X)[:, :1] * np.int16(3)).all()


@pytest.mark.parametrize(
    ("names", "shape", "message"),
    [
        (("noise",), (9, 1, 1), "these samples are none"),
        (("shift", "flip"), (2, 1, 30), "for signals, name any of shift"),
        (("turn",), (1, 8, 9), "square images only"),
    ],
)
def test_a_transform_that_does_not_suit_is_refused(names, shape, message):
    with pytest.raises(FtrainError, match=message):
        augment.check(names, shape)
