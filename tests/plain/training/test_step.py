"""Float steps with each loss and schedule, against PyTorch's own."""

import numpy as np
import pytest
import torch
from sklearn.utils.class_weight import compute_class_weight
from torch.optim.lr_scheduler import OneCycleLR, StepLR

import ftrain
from ftrain import FtrainError
from ftrain.options import Recipe
from ftrain.training.schedules import learning_rate
from tests.helpers.streams import minibatches, small_network
from tests.helpers.torch_twin import Twin

WEIGHTS = [0.5, 2.0, 0.0, 3.0]


def follow(digits, options, criterion=None, scheduler=None, each_epoch=False):
    batches = minibatches(digits, 25)
    settings = {"lr": 0.03, "schedule": "constant", "bits": "float", "backend": "ref", **options}
    first = ftrain.Trainer(small_network(), batches[0], backend="ref").run.weights
    run = ftrain.train(small_network(), batches, epochs=4, progress=False, **settings)
    twin, losses = Twin(small_network(), first), []
    if options.get("optimizer") == "adam":
        optimiser = torch.optim.Adam(twin.parameters(), 0.03)
    else:
        optimiser = torch.optim.SGD(twin.parameters(), 0.03, momentum=0.9)
    schedule = scheduler and scheduler(optimiser)
    for step, (x, y) in enumerate(batches * 4, 1):
        optimiser.zero_grad()
        outputs = twin(torch.tensor(x[:, None]) / 255)
        loss = torch.nn.functional.cross_entropy(outputs, torch.tensor(y), **criterion or {})
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        if schedule and not (each_epoch and step % len(batches)):
            schedule.step()
    np.testing.assert_allclose(run.history["loss"], losses, rtol=1e-4)
    for name, parameter in twin.named.items():
        np.testing.assert_allclose(run.weights[name], parameter.detach(), atol=2e-5)


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_smoothing_and_weights(digits, smoothing, weights):
    criterion = {"label_smoothing": smoothing, "weight": weights and torch.tensor(weights)}
    follow(digits, {"label_smoothing": smoothing, "class_weights": weights}, criterion)


def test_an_ignored_class(digits):
    follow(digits, {"ignore_class": 1}, {"ignore_index": 1})


def test_the_step_schedule(digits):
    options = {"schedule": "step", "step_size": 2, "gamma": 0.3}
    follow(digits, options, scheduler=lambda o: StepLR(o, 2, 0.3), each_epoch=True)


@pytest.mark.parametrize("options", [{}, {"optimizer": "adam"}, {"momentum": 0.9}])
def test_the_one_cycle_schedule(digits, options):
    def scheduler(optimiser):
        return OneCycleLR(optimiser, 0.03, 20, cycle_momentum="momentum" not in options)

    follow(digits, {"schedule": "one-cycle", **options}, scheduler=scheduler)


def test_the_rate_rises_and_then_falls():
    rates = [learning_rate(Recipe(lr=1, warmup=4), step, 8) for step in range(8)]
    assert rates == pytest.approx([0.25, 0.5, 0.75, 1, 1, 0.854, 0.5, 0.146], abs=0.001)


def test_balanced_weights_are_scikit_learns_and_resume(digits, tmp_path):
    y, out = np.minimum(digits["y_train"], 2), tmp_path / "run.h5"
    data = digits | {"y_train": y, "y_test": np.minimum(digits["y_test"], 2)}
    options = {"class_weights": "balanced", "label_smoothing": 0.1, "epochs": 2, "backend": "ref"}
    ftrain.train("mlp", data, steps=3, out=out, **options)
    run = ftrain.train(data=data, resume=out, **options)
    wanted = compute_class_weight("balanced", classes=np.arange(3), y=y)
    assert run.recipe.class_weights == pytest.approx(wanted)
    np.testing.assert_equal(run.weights, ftrain.train("mlp", data, **options).weights)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_weights": [1, 2]}, "2 values for 4 classes"),
        ({"class_weights": [1, -1, 1, 1]}, "not negative"),
        ({"class_weights": {0: 1, 5: 2}}, "for each class"),
        ({"class_weights": "auto"}, "takes 'balanced'"),
        ({"label_smoothing": 0.1, "loss": "squared"}, "softmax"),
        ({"gamma": 0.5}, "needs schedule='step'"),
        ({"augment": "shift mirror"}, "not 'mirror'"),
    ],
)
def test_options_that_do_not_suit_are_refused(digits, options, message):
    with pytest.raises(FtrainError, match=message):
        ftrain.train(small_network(), digits, backend="ref", **options)
