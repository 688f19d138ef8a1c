import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.metrics import r2_score

import ftrain
from ftrain import FtrainError
from ftrain.controllers.data import shuffled_batches
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from tests.helpers.streams import minibatches, small_network


def trainer(model, example=None, **options):
    return ftrain.Trainer(model, example, backend="ref", **options)


def stepped(trainer, batches):
    for x, y in batches:
        trainer.step(x, y)
    return trainer


@pytest.mark.parametrize("norm", [False, True])
@pytest.mark.parametrize("options", [{}, {"lr": 0.05, "augment": True, "label_smoothing": 0.1}])
def test_it_gives_the_weights_of_train_on_a_loader(digits, norm, options):
    batches = minibatches(digits, 32)  # the last is short
    run = ftrain.train(small_network(norm), batches, epochs=2, backend="ref", **options)
    own = trainer(small_network(norm), batches[0], epochs=2, steps_per_epoch=4, **options)
    assert [own.step(x, y) for x, y in batches * 2] == run.history["loss"]
    np.testing.assert_equal(own.run.weights, run.weights)


def test_it_gives_the_weights_of_train_on_arrays(digits):
    x, y, options = digits["x_train"], digits["y_train"], {"epochs": 2, "batch_size": 40}
    run = ftrain.train("mlp", digits, backend="ref", **options)
    own = trainer("mlp", (x, y), steps_per_epoch=3, **options)
    order = [rows for epoch in range(2) for rows in shuffled_batches(len(x), 40, 0, epoch)]
    stepped(own, [(x[rows], y[rows]) for rows in order])
    np.testing.assert_equal(own.run.weights, run.weights)


def test_a_given_rate_is_pytorchs_constant_one_and_the_module_takes_the_weights():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(6, 9), torch.nn.ReLU(), torch.nn.Linear(9, 5))
    x, y = torch.randn(4, 8, 6), torch.randint(5, (4, 8))
    y[0] = 1  # the example shows one class
    own = trainer(module, (x[0], y[0]), optimizer="sgd", lr=0.1, bits="float")
    optimiser = torch.optim.SGD(module.parameters(), 0.1, momentum=0.9)
    for size, inputs, labels in zip((8, 1, 5, 8), x, y, strict=True):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(inputs[:size]), labels[:size])
        loss.backward()
        optimiser.step()
        assert own.step(inputs[:size], labels[:size]) == pytest.approx(loss.item(), rel=1e-5)
    wanted = module(x[1]).detach()
    np.testing.assert_allclose(own.predict(x[1]).outputs, wanted, atol=1e-5)
    torch.nn.init.zeros_(module[0].weight)
    np.testing.assert_allclose(own.run.load_into(module)(x[1]).detach(), wanted, atol=1e-5)


@pytest.mark.parametrize("norm", [False, True])
def test_a_saved_run_goes_on_evaluates_and_exports(digits, tmp_path, norm):
    batches, path, x = minibatches(digits, 20) * 7, tmp_path / "run.h5", digits["x_test"]
    with trainer(small_network(norm), batches[0]) as first:
        first.save(path)
        stepped(first, batches[:13]).save(path)
        said = first.predict(x).outputs  # which changes no later step
        stepped(first, batches[13:])
    assert (ftrain.predict(path, x, backend="ref").outputs == said).all()
    second = trainer(path)
    assert (second.predict(x).outputs == said).all()
    stepped(second, batches[13:]).save(path)
    np.testing.assert_equal(ftrain.Run.load(path).weights, first.run.weights)
    score = ftrain.evaluate(path, digits, backend="ref")
    assert score.accuracy > 0.9 and score.held_out is None
    ftrain.export(path, tmp_path / "run.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "run.onnx")
    (outputs,) = session.run(None, {session.get_inputs()[0].name: x[:, None] / np.float32(255)})
    np.testing.assert_allclose(outputs, second.predict(x).outputs, atol=0.05)
    with pytest.raises(FtrainError, match="exists"):
        second.save(tmp_path / "run.onnx")
    with pytest.raises(FtrainError, match="closed"):
        first.step(*batches[0])
    with pytest.raises(FtrainError, match="a Trainer saved"):
        ftrain.train(data=batches, resume=path, backend="ref")


def test_a_new_rate_keeps_the_optimiser_and_a_new_optimiser_keeps_the_weights(digits):
    batches = minibatches(digits, 40)
    run = stepped(trainer(small_network(), batches[0], lr=0.1), batches).run
    slower, other = trainer(run, lr=0.01).run, trainer(run, batches[0], optimizer="adam").run
    assert (slower.steps, slower.recipe.lr, other.steps) == (3, 0.01, 0)
    np.testing.assert_equal(slower.progress.optimiser, run.progress.optimiser)
    np.testing.assert_equal(other.weights, run.weights)


def test_a_model_that_lists_its_samples_lists_the_streams_too(digits):
    run = ftrain.train(small_network(), digits, epochs=1, backend="ref")
    leaked = digits["x_test"][:10], digits["y_test"][:10]
    own = stepped(trainer(run, leaked), [leaked, leaked])
    assert ftrain.evaluate(own.run, digits, backend="ref").left_out == 10


@pytest.mark.parametrize("names", [np.arange(4), np.array(["up", "down", "left", "right"])])
@pytest.mark.parametrize("room", [None, 4])
def test_classes_that_the_example_lacks_are_learnt_later(digits, tmp_path, names, room):
    x, y = digits["x_train"], names[digits["y_train"]]
    early = digits["y_train"] < 2
    own = trainer("mlp", (x[early], y[early]), classes=room)
    stepped(own, [(x[early], y[early])] * 3)
    assert len(own.classes) == (room or 2)
    stepped(own, [(x[:60], y[:60]), (x[60:], y[60:])] * 15).save(tmp_path / "run.h5")
    wanted = names[digits["y_test"]].astype(str).tolist()
    assert trainer(tmp_path / "run.h5").predict(digits["x_test"]).labels == wanted


def test_added_classes_change_no_answer(digits):
    batches = minibatches(digits, 40)
    own = stepped(trainer(small_network(True), batches[0]), batches)
    before = own.predict(digits["x_test"])
    own.add_classes(5)
    assert own.classes == tuple("012345")
    assert own.predict(digits["x_test"]).labels == before.labels
    assert own.step(batches[0][0][:2], [5, 4]) > 0


@pytest.mark.parametrize("gain", [300, 1e-4])
def test_inputs_far_from_the_examples_range_are_neither_clipped_nor_lost(gain):
    random, graph = np.random.RandomState(0), Graph((5, 1, 1), "squared")
    graph.add("line", ops.Dense(1, bias=False))
    x, y = random.randn(16, 5).astype(np.float32), random.randn(16).astype(np.float32)
    options = {"lr": 1e-7, "momentum": 0.0, "mean": 0.0, "std": 1.0}
    found = []
    for bits in (12, "float"):
        own = trainer(graph, (x, y * gain), bits=bits, **options)
        own.step(x * gain, y * gain)
        found.append((own.run.progress.optimiser["line.weight.velocity"], own.predict(x * gain)))
    (gradient, said), (exact, wanted) = found
    np.testing.assert_allclose(gradient, exact, atol=0.01 * abs(exact).max())
    np.testing.assert_allclose(said.outputs, wanted.outputs, atol=0.01 * abs(wanted.outputs).max())
    assert said.saturations == 0


def test_a_table_is_learnt_one_row_at_a_time():
    random = np.random.RandomState(0)
    rows = pd.DataFrame({"area": random.uniform(500, 3000, 200), "age": random.uniform(1, 90, 200)})
    price = 150 * rows.area - 900 * rows.age + 100_000.5
    own = trainer("mlp", (rows[:1], price[:1]))
    stepped(own, [(rows[n : n + 1], price[n : n + 1]) for n in range(200)])
    assert r2_score(price, own.predict(rows).outputs) > 0.9


def test_labels_may_be_a_series_of_texts_or_several_to_a_sample(digits):
    x, y = digits["x_train"][:8], digits["y_train"][:8]
    names = pd.Series(list("dcba"), dtype=object)[y]
    assert trainer(small_network(), {"image": x, "label": names}).classes == tuple("abcd")
    own = trainer(small_network(), (x, np.eye(4)[y]), loss="sigmoid")
    assert own.step(x, np.ones((8, 4))) == pytest.approx(np.log(2), abs=0.2)


def test_a_prediction_that_clips_says_so(digits, caplog):
    x, y = digits["x_train"][:8] / 255, digits["y_train"][:8]
    own = stepped(trainer(small_network(), (x, y)), [(x, y)])
    assert own.predict(x * 50.5).saturations and "clipped" in caplog.text


def test_classes_of_pixels_are_learnt_around_an_ignored_one():
    graph, random = Graph((2, 4, 4)), np.random.RandomState(0)
    graph.add("conv", ops.Conv(3, ops.Window((1, 1))))
    x = random.randn(8, 2, 4, 4).astype(np.float32)
    y = np.where(x[:, 0] > 0, 0, 2)
    own = trainer(graph, (x, y), ignore_class=255, lr=0.5)
    stepped(own, [(x, np.where(x[:, 1] > 0, 255, y))] * 30)
    assert (own.predict(x).class_maps == y).mean() > 0.9


def test_a_bad_minibatch_is_named_and_changes_nothing(digits):
    (x, y), *_ = minibatches(digits, 8)
    own = trainer(small_network(), (x, y))
    cases = {
        "takes 1x8x8": (x[:, :7], y),
        "has 16 samples, but the Trainer takes up to 8": (x.repeat(2, 0), y.repeat(2)),
        "8 samples, but 7 labels": (x, y[:7]),
        "at least one sample": (x[:0], y[:0]),
        "NaN, first in sample 0": (x * np.nan, y),
        "label 4 is no class": (x, y + 1),
        "label -1 is no class": (x, y - 1),
        "label 0.5 is no class": (x, y + 0.5),
        "label 'cat' is no class": (x, ["cat"] * 8),
        "must be one-hot": (x, np.full((8, 4), 0.25)),
        r"shape \(8, 3\)": (x, np.zeros((8, 3), int)),
    }
    for message, batch in cases.items():
        with pytest.raises(FtrainError, match=message):
            own.step(*batch)
    assert own.step(x, np.eye(4)[y]) == trainer(small_network(), (x, y)).step(x, y)
    with pytest.raises(FtrainError, match="label 999 is no class"):
        trainer("mlp", (x, y)).step(x[:1], [999])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"schedule": "cosine"}, "needs the run's length"),
        ({"prune": 0.5}, "needs the run's length"),
        ({"schedule": "step"}, "needs steps_per_epoch"),
        ({"epochs": 3}, "total_steps"),
        ({"total_steps": 0}, "above 0"),
        ({"patience": 2}, "holds no samples out"),
        ({"total_steps": 1}, "schedule has ended"),
    ],
)
def test_options_that_need_a_length_say_so(digits, options, message):
    batches = minibatches(digits, 60)
    with pytest.raises(FtrainError, match=message):
        stepped(trainer(small_network(), batches[0], **options), batches)
