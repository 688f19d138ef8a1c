import numpy as np
import pytest

import ftrain
from ftrain import zoo

SHAPES = [(3, 72, 96), (1, 7, 10), (2, 1, 13), (1, 2, 1), (5, 1, 1)]


@pytest.mark.parametrize("shape", SHAPES)
def test_outputs_with_a_shape_have_the_inputs_size(shape):
    unet, autoencoder = zoo.build("unet", shape, 4), zoo.build("autoencoder", shape)
    assert unet.shapes[unet.output] == (4, *shape[1:])
    assert autoencoder.shapes[autoencoder.output] == shape
    assert autoencoder.shapes["code"][0] < np.prod(shape)


def test_ds_cnn_has_the_trained_parameters_of_mlperf_tinys():
    assert zoo.build("ds-cnn", outputs=12).parameter_count == 23_756


@pytest.mark.parametrize(
    ("sample", "steps"), [((6, 3), 6), ((3, 6), 3), ((4, 4), 4), ((5,), 5), ((3, 4, 6), 4)]
)
def test_lstm_steps_along_a_samples_first_axis_or_an_images_rows(sample, steps):
    x = np.random.default_rng(0).normal(size=(12, *sample)).astype(np.float32)
    options = {"backend": "ref", "bits": "float"}
    run = ftrain.train("lstm", (x, np.arange(12) % 3), steps=1, progress=False, **options)
    assert run.model.graph.shapes["lstm"] == (128, 1, steps)

    run.model.weights["lstm.weight_hh"][:] = 0
    run.model.weights["lstm.bias_hh"][128:256] = -100  # so it forgets all but the last step
    earlier = x.copy()
    np.moveaxis(earlier, 2 if len(sample) == 3 else 1, 0)[:-1] += 1
    outputs = [ftrain.predict(run.model, given, **options).outputs for given in (x, earlier, x + 1)]
    np.testing.assert_allclose(outputs[0], outputs[1], atol=1e-6)
    assert not np.allclose(outputs[0], outputs[2], atol=1e-3)


def test_lstm_can_give_an_output_at_each_step():
    graph = ftrain.load_model("lstm", (6, 3), 4, each_step=True).graph
    assert (graph.input_shape, graph.shapes[graph.output]) == ((3, 1, 6), (4, 1, 6))
