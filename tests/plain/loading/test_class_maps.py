"""A class for each pixel or time step, from the labels to the scores."""

import json

import numpy as np
import pytest
import torch
from sklearn import metrics

import ftrain
from ftrain import FtrainError
from ftrain.cli import main
from ftrain.ir import ops
from ftrain.ir.graph import Graph
from ftrain.ir.window import Window

FLOAT = {"backend": "ref", "bits": "float"}
TRAIN = {"progress": False, "epochs": 8, "batch_size": 8, "lr": 0.5, **FLOAT}
ONE_STEP = {"progress": False, "steps": 1, **FLOAT}


def scenes(classes=3, size=(8, 6), count=40, seed=0):
    """Each position's class is its brightest channel."""
    x = np.random.default_rng(seed).normal(size=(count, classes, *size)).astype(np.float32)
    return x, x.argmax(axis=1)


def pointwise(outputs, shape=(3, 8, 6), loss="softmax"):
    graph = Graph(shape, loss)
    graph.add("conv", ops.Conv(outputs, Window.square(1)))
    return graph


def with_void(y, label):
    return np.where(np.random.default_rng(1).random(y.shape) < 0.2, label, y)


class Tagger(torch.nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.cells = torch.nn.GRU(3, 5, batch_first=True)
        self.head = torch.nn.Linear(5, outputs)

    def forward(self, x):
        return self.head(self.cells(x)[0])


@pytest.mark.parametrize("kind", ["pixels", "mask", "steps"])
def test_a_step_is_pytorchs(kind):
    torch.manual_seed(0)
    x, y = scenes(size=(7,) if kind == "steps" else (8, 6), count=6)
    module = torch.nn.Conv2d(3, 1 if kind == "mask" else 3, 3, padding=1)
    if kind == "steps":
        module, x = Tagger(3), np.ascontiguousarray(x.swapaxes(1, 2))
    y = with_void(y % 2 if kind == "mask" else y, 7)
    run = ftrain.train(
        module, ((x, y), (x + 1, y)), optimizer="sgd", lr=0.3, ignore_class=7, **ONE_STEP
    )

    outputs, labels = module(torch.tensor(x)), torch.tensor(y)
    if kind == "mask":
        counted = labels != 7
        loss = torch.nn.BCEWithLogitsLoss()(outputs[:, 0][counted], labels[counted].float())
    else:
        by_class = outputs.transpose(1, 2) if kind == "steps" else outputs
        loss = torch.nn.functional.cross_entropy(by_class, labels, ignore_index=7)
    loss.backward()
    torch.optim.SGD(module.parameters(), 0.3).step()
    assert run.history["loss"][0] == pytest.approx(loss.item(), rel=1e-5)
    with torch.no_grad():
        expected = module(torch.tensor(x)).numpy()
    np.testing.assert_allclose(ftrain.predict(run, x, **FLOAT).outputs, expected, atol=1e-5)


@pytest.mark.parametrize("ignored", [0, 3])
def test_the_scores_are_scikit_learns(ignored):
    (x, y), (new, truth) = scenes(), scenes(seed=1)
    y, truth = with_void(y, ignored), with_void(truth, ignored)
    run = ftrain.train(pointwise(3), ((x, y), (new, truth)), ignore_class=ignored, **ONE_STEP)
    score, found = (
        ftrain.evaluate(run, ((x, y), (new, truth)), **FLOAT),
        ftrain.predict(run, new, **FLOAT),
    )

    counted, classes = truth != ignored, [n for n in range(3) if n != ignored]
    pair = truth[counted], found.class_maps[counted]
    assert score.accuracy == pytest.approx(metrics.accuracy_score(*pair))
    iou = metrics.jaccard_score(*pair, labels=classes, average="macro")
    assert score.mean_iou == run.report["test_mean_iou"] == pytest.approx(iou)
    assert score.macro_f1 == pytest.approx(metrics.f1_score(*pair, labels=classes, average="macro"))
    np.testing.assert_array_equal(score.confusion, metrics.confusion_matrix(*pair, labels=range(3)))
    chances = np.moveaxis(found.scores, 1, -1)[counted]
    assert score.loss == pytest.approx(metrics.log_loss(pair[0], chances, labels=range(3)), 1e-5)


@pytest.mark.parametrize("void", [255, -100, -1])
def test_a_usual_mark_of_no_label_is_no_class(void):
    x, y = scenes(size=(8, 8))
    run = ftrain.train("unet", (x, with_void(y, void)), **ONE_STEP)
    assert (run.model.classes, run.model.ignored_class) == (("0", "1", "2"), void)
    assert run.model.output_shape == (3, 8, 8)


@pytest.mark.parametrize(
    "saved",
    [
        lambda y: y.astype(np.uint8),
        lambda y: y.astype(np.float32)[:, None],
        lambda y: y[..., None] + 1,
        lambda y: np.array([0, 128, 255], np.uint8)[y],
        lambda y: np.eye(3)[y],
        lambda y: np.moveaxis(np.eye(3)[y], -1, 1),
    ],
)
def test_masks_give_the_same_weights_however_they_are_saved(saved):
    (x, y), (new, truth) = scenes(), scenes(seed=1)
    first, second = (
        ftrain.train(pointwise(3), ((x, form(y)), (new, form(truth))), **ONE_STEP)
        for form in (np.asarray, saved)
    )
    assert first.model.weights_sha256 == second.model.weights_sha256


def test_a_mask_of_0_and_255_has_two_classes():
    x, _ = scenes()
    run = ftrain.train(pointwise(1, loss="sigmoid"), (x, np.uint8(255) * (x[:, 0] > 0)), **TRAIN)
    assert run.model.classes == ("0", "255") and run.report["test_mean_iou"] > 0.9


def test_the_zoos_lstm_follows_the_labels():
    x, y = scenes(size=(5,), count=20)
    x = x.swapaxes(1, 2)
    cases = {(5, 3): y, (3,): y[:, -1], (5, 1): x[..., 0], (5, 2): x[..., :2], (2,): x[:, 0, :2]}
    for shape, labels in cases.items():
        model = ftrain.train("lstm", (x, labels), **ONE_STEP).model
        assert (model.output_shape, model.by_position) == (shape, labels is y)


def test_rows_of_whole_numbers_stay_labels_or_quantities_for_a_flat_output():
    x, y = scenes(size=(5,))
    assert ftrain.train("mlp", (x, y), **ONE_STEP).report["test_rmse"] > 0
    assert ftrain.train("mlp", (x, y % 2), **ONE_STEP).model.multi_label


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y: with_void(y, 3), "no class '3'.*ignore_class=3"),
        (lambda y: y.swapaxes(1, 2), r"targets of shape \(6, 8\)"),
        (lambda y: y[:, :4], r"targets of shape \(4, 6\)"),
        (lambda y: y / 2, "not all whole numbers"),
        (lambda y: y[:, 0, 0], "one class for each sample"),
    ],
)
def test_labels_that_do_not_suit_the_output_are_refused(change, message):
    x, y = scenes()
    with pytest.raises(FtrainError, match=message):
        ftrain.train(pointwise(3), (x, change(y)), **ONE_STEP)


def test_augmentation_moves_the_labels_with_the_images():
    x, y = scenes(size=(8, 8))
    run = ftrain.train(pointwise(3, (3, 8, 8)), (x, y), augment=True, **TRAIN)
    assert run.report["test_mean_iou"] > 0.9


def test_further_training_gains_a_class_and_keeps_the_others():
    graph = Graph((3, 4, 3))
    graph.add("up", ops.ConvTranspose(3, Window.square(2, stride=2)))
    x, y = scenes(size=(4, 3))[0], scenes()[1]
    run = ftrain.train(graph, (x, y), **ONE_STEP)
    more = ftrain.train(run, (x + 1, with_void(y, 3)), lr=0, **ONE_STEP)
    before, after = (ftrain.predict(each, x, **FLOAT).outputs for each in (run, more))
    assert after.shape == (40, 4, 8, 6)
    np.testing.assert_allclose(after[:, :3], before, atol=1e-6)


def test_an_ignored_class_of_whole_samples_is_left_out():
    x, y = scenes(size=(), count=200)
    y = with_void(y, -100)
    data = ((x[:150], y[:150]), (x[150:], y[150:]))
    run = ftrain.train("mlp", data, ignore_class=-100, **ONE_STEP)
    assert run.model.classes == ("0", "1", "2")
    assert run.data["training_samples"] == (y[:150] >= 0).sum()
    assert ftrain.evaluate(run, data, **FLOAT).samples == (y[150:] >= 0).sum()


def test_the_commands_on_a_run_and_its_export(tmp_path, capsys, monkeypatch):
    def command(line):
        assert main([*line.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    x, y = scenes()
    np.savez("scenes.npz", x=x, y=with_void(y, 9))
    options = {**TRAIN, "bits": 12, "validation": 0.25}
    run = ftrain.train(pointwise(3), "scenes.npz", ignore_class=9, out="run.h5", **options)
    assert run.best_epoch is not None
    by_epoch = run.history["validation_mean_iou"]
    assert by_epoch[run.best_epoch - 1] == max(by_epoch)
    command("export run.h5 --out run.onnx")
    for model in ("run.h5", "run.onnx"):
        score = command(f"eval {model} --data scenes.npz --backend ref")
        assert score["mean_iou"] == run.report["test_mean_iou"] > 0.9
        found = command(f"predict {model} scenes.npz --backend ref")["predictions"]
        assert (np.array([sample["class_map"] for sample in found]) == y).mean() > 0.9
    command("predict run.h5 scenes.npz --backend ref --out maps.npz")
    assert np.load("maps.npz")["class_maps"].tolist() == [each["class_map"] for each in found]
    assert main(["predict", "run.h5", "scenes.npz", "--out", "scenes.npz", "--force"]) != 0
    command("plot run.h5 --out run.svg")
    assert "Prediction" in (tmp_path / "run.svg").read_text()
