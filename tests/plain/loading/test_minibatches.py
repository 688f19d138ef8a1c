import itertools
import threading
from contextlib import closing

import numpy as np
import pytest

from ftrain.loading import minibatches as module
from ftrain.loading.minibatches import minibatches
from ftrain.loading.pairing import model_and_data
from ftrain.options import AUGMENTATIONS, Recipe

MASKS = np.random.RandomState(0).randint(0, 3, (10, 16, 16)).astype(np.uint8)
DATA = ((MASKS * 80 + 40, MASKS),) * 2


def first(count, recipe, start=0):
    model, dataset = model_and_data("unet", DATA, recipe)
    with closing(minibatches(dataset.train, model, recipe, start)) as batches:
        return list(itertools.islice(batches, count))


def test_an_epoch_has_each_sample_once_in_an_order_of_its_own():
    batches = first(6, Recipe(batch_size=4))
    assert [len(x) for x, _ in batches] == [4, 4, 2] * 2
    epochs = [[y.tobytes() for _, ys in batches[at : at + 3] for y in ys] for at in (0, 3)]
    assert epochs[0] != epochs[1] and set(epochs[0]) == set(epochs[1]) and len(set(epochs[0])) == 10


def test_a_later_start_and_a_thread_give_the_same(monkeypatch):
    recipe = Recipe(batch_size=4, augment=AUGMENTATIONS)
    wanted, threads = first(8, recipe)[4:], threading.active_count()
    monkeypatch.setattr(module, "_THREADED_BYTES", 0)
    np.testing.assert_equal(first(4, recipe, start=4), wanted)
    assert threading.active_count() == threads


@pytest.mark.parametrize("name", ["shift", "flip", "vflip", "turn", "rotate", "zoom"])
def test_each_pixel_keeps_its_class_and_a_gap_has_none(name):
    [(x, y)] = first(1, Recipe(augment=name))
    assert (x != first(1, Recipe())[0][0]).any()
    np.testing.assert_array_equal(np.where(y < 0, 0, y * 80 + 40), x[:, 0])
