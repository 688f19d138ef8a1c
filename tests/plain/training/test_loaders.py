import itertools
import random
import weakref

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

import ftrain
from ftrain import FtrainError
from tests.helpers.streams import minibatches, small_network


class Noisy(Dataset):
    """Its transform draws from every global generator."""

    def __init__(self, digits, part="train"):
        self.x, self.y, self.read = digits[f"x_{part}"], digits[f"y_{part}"], []

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        self.read.append(index)
        noise = torch.rand(()) + np.random.rand() + random.gauss(0, 1)
        return torch.tensor(self.x[index : index + 1]) / 255 + noise / 50, int(self.y[index])


class Unsized(IterableDataset):
    def __init__(self, digits):
        self.samples = Noisy(digits)

    def __iter__(self):
        return (self.samples[index] for index in torch.randperm(120).tolist())


def seed_all(seed):
    torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)


def train(data, model=None, **options):
    model = None if "resume" in options else model or small_network()
    return ftrain.train(model, data, backend="ref", progress=False, **options)


def own_generator():
    return torch.Generator().manual_seed(3)


SOURCES = {
    "Dataset": Noisy,
    "IterableDataset": Unsized,
    "shuffled": lambda d: DataLoader(Noisy(d), 32, shuffle=True),
    "own generator": lambda d: DataLoader(Noisy(d), 32, shuffle=True, generator=own_generator()),
    "list": lambda d: minibatches(d, 32),
}


@pytest.mark.parametrize("kind", ["shuffled", "own generator"])
def test_a_loader_gives_the_minibatches_that_a_plain_loop_gets(digits, kind):
    seed_all(0)
    test = DataLoader(Noisy(digits, "test"), 7)
    run = train((SOURCES[kind](digits), test), epochs=3, lr=0.1, schedule="constant")
    seed_all(0)
    loader = SOURCES[kind](digits)
    batches = [batch for _ in range(3) for batch in loader]
    trainer = ftrain.Trainer(small_network(), batches[0], lr=0.1, backend="ref")
    assert [trainer.step(x, y) for x, y in batches] == run.history["loss"]
    assert (run.recipe.batch_size, run.report["test_samples"]) == (32, 40)
    assert run.history_frame().dropna().index.tolist() == [4, 8, 12]


def test_a_test_loader_is_scored_as_its_arrays_are(digits):
    run = train((minibatches(digits, 20), minibatches(digits, 7, "test")), epochs=2)
    score = ftrain.evaluate(run, digits, backend="ref")
    assert (run.test_accuracy, run.report["test_loss"]) == (score.accuracy, score.loss)


@pytest.mark.parametrize("stop", [2, 4, 7])
@pytest.mark.parametrize("kind", SOURCES)
def test_it_resumes_to_the_same_bits(digits, tmp_path, kind, stop):
    options, path = {"epochs": 3, "batch_size": 32}, tmp_path / "run.h5"
    seed_all(0)
    whole = train(SOURCES[kind](digits), **options)
    seed_all(0)
    train(SOURCES[kind](digits), steps=stop, out=path, **options)
    seed_all(1)
    resumed = train(SOURCES[kind](digits), resume=path, epochs=3)
    assert resumed.history["loss"] == whole.history["loss"] and resumed.steps == 12
    np.testing.assert_equal(resumed.weights, whole.weights)


def test_other_data_is_refused_on_resume(digits, tmp_path):
    batches, path = minibatches(digits, 40), tmp_path / "run.h5"
    train(batches, steps=1, out=path)
    for data in (batches[::-1], DataLoader(Noisy(digits), 10)):
        with pytest.raises(FtrainError, match="not the data"):
            train(data, resume=path)
    with pytest.raises(FtrainError, match="trained on a loader"):
        train(None, resume=path)


def test_only_the_minibatches_that_are_needed_are_read_or_kept(digits):
    dataset = Noisy(digits)
    train(DataLoader(dataset, 5), steps=3)
    assert dataset.read == list(range(15))
    alive = []

    def endless():
        while True:
            x = digits["x_train"][:4].copy()
            alive.append(weakref.ref(x))
            assert sum(one() is not None for one in alive) < 5
            yield x, digits["y_train"][:4]

    assert train(endless(), steps=30).steps == len(alive) == 30


def test_an_iterator_is_one_epoch_at_the_trainers_rate(digits):
    batches = minibatches(digits, 20)
    run, trainer = train(iter(batches)), ftrain.Trainer(small_network(), batches[0], backend="ref")
    assert [trainer.step(x, y) for x, y in batches] == run.history["loss"]
    with pytest.raises(FtrainError, match="one epoch"):
        train(iter(batches), epochs=2)


def test_the_default_length_waits_for_the_first_epoch(digits):
    run = train(Unsized(digits), batch_size=10, callbacks=lambda run: True)
    assert (run.steps, run.recipe.epochs) == (12, 50)


@pytest.mark.parametrize("kind", ["Dataset", "shuffled"])
def test_patience_holds_out_samples_that_are_never_trained_on(digits, kind):
    source = SOURCES[kind](digits)
    run = train(source, patience=1, lr=0.0, epochs=9, batch_size=32)
    read = getattr(source, "dataset", source).read
    assert len(set(read[:108])) == 108 and set(read[108:120]) == set(read[228:240])
    assert len(set(read[:120])) == 120 and run.epochs == run.best_epoch + 1
    with pytest.raises(FtrainError, match="cannot be held out"):
        train(Unsized(digits), patience=1)


def test_a_zoo_model_follows_sorted_classes_and_growing_minibatches(digits):
    order = np.argsort(digits["y_train"], kind="stable")
    x, y = digits["x_train"][order], digits["y_train"][order]
    batches = [(x[a:b], y[a:b]) for a, b in itertools.pairwise([0, 10, 60, 100, 120])]
    run = train(batches, "mlp", epochs=1)
    assert (run.model.classes, run.recipe.batch_size, run.steps) == (tuple("0123"), 50, 4)
    balanced = train(batches[:3], "mlp", steps=1, class_weights="balanced")
    assert balanced.recipe.class_weights == pytest.approx([25 / 30] * 3 + [2.5])


def test_classes_take_the_names_that_a_dataset_lists(digits):
    dataset = Noisy(digits)
    dataset.classes = ["up", "down", "left", "right"]
    run = train(DataLoader(dataset, 2), "mlp", steps=3)
    assert run.model.classes == tuple(dataset.classes)


def test_a_failing_loader_loses_no_step(digits, tmp_path):
    batches = minibatches(digits, 20)
    with pytest.raises(FtrainError, match="must be a pair"):
        train(iter([*batches, batches[0][0]]), out=tmp_path / "run.h5")
    assert ftrain.Run.load(tmp_path / "run.h5").steps == 6
    with pytest.raises(FtrainError, match="no minibatch"):
        train(iter([]))
    with pytest.raises(FtrainError, match="minibatches of 8"):
        train(DataLoader(Noisy(digits), 8), batch_size=16)
