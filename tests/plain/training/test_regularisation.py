import numpy as np
import pytest
from sklearn.linear_model import LinearRegression

import ftrain
from ftrain.training import start
from ftrain.training.regularisation import unexplained_share


def noisy_line(rows):
    random = np.random.RandomState(0)
    x = random.standard_normal((rows, 20)).astype(np.float32)
    return x, x.sum(axis=1) / 20**0.5 + random.standard_normal(rows)


def test_noise_is_told_from_curvature():
    x, y = noisy_line(300)
    assert unexplained_share(x.astype(float), y[:, None]) == pytest.approx(0.5, abs=0.12)
    assert unexplained_share(x[:, :2].astype(float), x[:, :1] * x[:, 1:2]) < 0.01


def test_mlp_is_as_good_as_a_line_on_a_small_noisy_table():
    x, y = noisy_line(1250)
    data = {"x_train": x[:250], "y_train": y[:250], "x_test": x[250:], "y_test": y[250:]}
    run = ftrain.train("mlp", data, backend="ref", bits="float", evaluate=False, progress=False)
    linear = LinearRegression().fit(x[:250], y[:250]).score(x[250:], y[250:])
    assert ftrain.evaluate(run, data).r2 > linear - 0.03


@pytest.mark.parametrize("options", [{"lr": 0.01}, {"optimizer": "adam"}, {"weight_decay": 0}])
def test_options_of_the_users_get_no_penalty(options):
    run, _ = start.new_run("mlp", noisy_line(100), options, None)
    assert run.recipe.weight_decay == 0
