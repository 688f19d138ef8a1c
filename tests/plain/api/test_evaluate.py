import numpy as np
import pandas as pd
import pytest
from PIL import Image

import ftrain
from ftrain import FtrainError, Model

ON_REF = {"backend": "ref"}


@pytest.fixture
def run(digits_file):
    return ftrain.train("mlp", digits_file, epochs=15, progress=False, **ON_REF)


def test_eval_repeats_the_runs_own_test(run, tmp_path):
    run.save(tmp_path / "run.h5")
    score = ftrain.evaluate(tmp_path / "run.h5", batch_size=7, **ON_REF)
    assert (score.accuracy, score.loss) == (run.test_accuracy, run.report["test_loss"])
    assert score.confusion.sum(axis=1).tolist() == [10] * 4
    assert score.confusion.trace() == round(40 * score.accuracy)


def test_a_samples_result_does_not_depend_on_its_batch(run, digits):
    x = digits["x_test"] / np.float32(255)
    alone = ftrain.predict(run, x[0], **ON_REF)
    x[1:] *= 500
    together = ftrain.predict(run, x, **ON_REF)
    np.testing.assert_array_equal(together.outputs[0], alone.outputs[0])
    assert together.saturations > 0 == alone.saturations


def test_a_model_without_exponents_gets_them_from_the_data(run, digits):
    foreign = Model("foreign", run.model.graph, run.weights)
    score = ftrain.evaluate(foreign, digits, **ON_REF)
    exact = ftrain.evaluate(foreign, digits, bits="float", **ON_REF)
    np.testing.assert_allclose(score.scores, exact.scores, atol=0.002)
    assert score.saturations == 0


def test_predict_takes_images_arrays_and_folders(run, digits, tmp_path):
    x = digits["x_test"][:3]
    (tmp_path / "new").mkdir()
    for index, image in enumerate(x):
        Image.fromarray(image).convert("RGB").save(tmp_path / "new" / f"{index}.png")
    np.save(tmp_path / "x.npy", x)
    found = ftrain.predict(run, tmp_path / "new", tmp_path / "x.npy", x / 255, **ON_REF)
    np.testing.assert_array_equal(found.outputs, np.tile(found.outputs[:3], (3, 1)))
    assert found.labels[:3] == ["0", "1", "2"]
    assert found.inputs[0].endswith("0.png")


def test_a_table_is_encoded_as_in_training(tmp_path):
    size = np.linspace(1000, 2000, 60)
    frame = pd.DataFrame({"size": size, "side": ["left", "right", "up"] * 20})
    frame["kind"] = np.where((size > 1500) & (frame.side != "up"), "yes", "no")
    frame.to_csv(tmp_path / "all.csv", index=False)
    options = {"loss": "sigmoid", "epochs": 150, "progress": False, **ON_REF}
    run = ftrain.train("mlp", tmp_path / "all.csv", **options)
    assert run.model.graph.output_count == 1
    assert ftrain.evaluate(run, **ON_REF).samples == 12
    frame.iloc[-3:, [1, 0]].to_csv(tmp_path / "new.csv", index=False, sep=";", decimal=",")
    assert ftrain.predict(run, tmp_path / "new.csv", **ON_REF).labels == ["yes", "yes", "no"]
    frame.iloc[-3:-1].to_csv(tmp_path / "one-class.csv", index=False)
    score = ftrain.evaluate(run, tmp_path / "one-class.csv", **ON_REF)
    assert score.confusion.tolist() == [[0, 0], [0, 2]]


def test_data_that_does_not_fit_is_named(run, digits):
    with pytest.raises(FtrainError, match="samples of 1x28x28, but mlp takes 1x8x8"):
        ftrain.evaluate(run, "mnist-sample", **ON_REF)
    more = {**digits, "y_train": np.arange(120) % 6}
    with pytest.raises(FtrainError, match=r"mlp has no class '4'.* are 0, 1, 2, 3$"):
        ftrain.evaluate(run, more, **ON_REF)
    with pytest.raises(FtrainError, match="no weights"):
        ftrain.evaluate("lenet5", **ON_REF)
