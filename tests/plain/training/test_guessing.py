import numpy as np
import pytest

import ftrain
from ftrain import FtrainError, Run, nn

RANDOM = np.random.RandomState(0)
X = RANDOM.standard_normal((500, 20)).astype(np.float32)
CLASSES = (X[:, 0] > 0).astype(int)


def warning(y, model=None, **options):
    model = model or nn.Sequential(nn.Linear(20, 16), nn.ReLU(), nn.Linear(16, 2))
    options = {"epochs": 20, "backend": "ref", "bits": "float", "progress": False, **options}
    return ftrain.train(model, (X, y), **options).report["warning"]


@pytest.mark.parametrize("evaluate", [True, False])
def test_a_run_that_learns_has_no_warning(evaluate):
    assert warning(CLASSES, evaluate=evaluate) is None
    assert warning(X[:, 0] * 900 + 0.5, nn.Linear(20, 1), evaluate=evaluate) is None


def test_finding_a_rare_class_is_no_guess():
    assert warning((X[:, 0] > 1.5).astype(int)) is None


def test_random_labels_are_told(caplog):
    found = warning(RANDOM.permutation(CLASSES), "mlp", optimizer="adam", lr=0.003)
    assert "no better than guessing" in found
    assert "fits its training samples only" in found
    assert found in caplog.text
    assert "(R2 " in warning(RANDOM.standard_normal(500), nn.Linear(20, 1))


def test_always_the_commonest_class_is_a_guess():
    assert "commonest class is 9" in warning((RANDOM.rand(500) < 0.06).astype(int), lr=0.01)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"steps": 2}, "too short"),
        ({"lr": 1e-7}, "rate of 1e-07 may not suit"),
        ({"lr": 1e-7, "evaluate": False}, "training loss"),
        ({"optimizer": "adam", "lr": 5, "steps": 2}, "too high"),
    ],
)
def test_the_likely_cause_is_named(options, cause):
    assert cause in warning((X[:, 0] * X[:, 1] > 0).astype(int), **options)


def test_a_diverged_file_says_so(digits, tmp_path, caplog):
    out = tmp_path / "run.h5"
    with pytest.raises(FtrainError, match="diverged"):
        ftrain.train("mlp", digits, lr=1e4, out=out, backend="ref", progress=False)
    assert "reached" in Run.load(out).report["diverged"]
    caplog.clear()
    ftrain.predict(out, digits["x_test"], backend="ref")
    assert "diverged" in caplog.text
