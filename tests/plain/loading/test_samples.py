"""A model takes its samples in one way: as it was trained, or as it declares."""

import numpy as np
import onnx
import pandas as pd
import pytest
import torch
from onnx import helper, numpy_helper
from PIL import Image

import ftrain
from ftrain import FtrainError, nn
from ftrain.loading import pairing, samples
from ftrain.options import Recipe

RANDOM = np.random.RandomState(0)
Y = np.arange(60) % 3
PIXELS = (RANDOM.randint(0, 60, (60, 16, 16)) + 80 * Y[:, None, None]).astype(np.uint8)
FLOAT = {"backend": "ref", "bits": "float"}


def fitted(source, data, **options):
    """The model as training would start it, and what it would be given."""
    model, dataset = pairing.model_and_data(source, data, Recipe(**options))
    return model, model.preprocess.apply(dataset.train.x)


def given(model, *inputs):
    x = samples.read_samples(inputs, Recipe(), model)[1]
    return model.preprocess.apply(x)


def folders(root, images, suffix="png", classes=("a", "b", "c")):
    for index, image in enumerate(images):
        (root / classes[Y[index]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(root / classes[Y[index]] / f"{index:02}.{suffix}")
    return root


def onnx_file(path, shape, nodes, **weights):
    tensors = [numpy_helper.from_array(array, name) for name, array in weights.items()]
    x, y = (helper.make_tensor_value_info(n, 1, s) for n, s in (("x", ["N", *shape]), ("y", None)))
    graph = helper.make_graph(nodes, "g", [x], [y], tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def dense_file(path, weight):
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    return onnx_file(path, [len(weight)], [node], w=np.asarray(weight, np.float32))


@pytest.mark.parametrize("options", [{}, {"mean": 80, "std": 60}])
@pytest.mark.parametrize("dtype", [np.uint16, np.int64, np.float32])
@pytest.mark.parametrize("peak", [1, 16, 200, 400])
def test_a_sample_is_prepared_alike_alone_among_others_and_in_training(dtype, peak, options):
    x = RANDOM.randint(0, peak + 1, (60, 8, 8)).astype(dtype)
    x[1] //= 4
    x[2] = x[2] > 0
    model, trained_on = fitted("mlp", ((x, Y), (x, Y)), **options)
    glitch = np.full((1, 8, 8), 999, dtype)
    for row in range(3):
        np.testing.assert_array_equal(given(model, x[row])[0], trained_on[row])
    np.testing.assert_array_equal(given(model, np.concatenate([x, glitch]))[:-1], trained_on)


@pytest.mark.parametrize("options", [{}, {"mean": 80, "std": 70}])
def test_image_files_reach_the_scale_of_floats_up_to_255(tmp_path, options):
    x = PIXELS.astype(np.float32)
    model, trained_on = fitted("mlp", ((x, Y), (x, Y)), **options)
    Image.fromarray(PIXELS[5]).save(tmp_path / "5.png")
    both = given(model, tmp_path / "5.png", x[5], PIXELS[5])
    np.testing.assert_array_equal(both, trained_on[[5, 5, 5]])
    assert np.abs(trained_on).max() < 3


@pytest.mark.parametrize(
    ("white", "dtype", "suffix"),
    [
        *((white, np.uint16, "png") for white in (255, 1023, 4095, 65535)),
        *((white, np.float32, "tif") for white in (1, 255)),
    ],
)
def test_images_of_any_depth_are_as_bright_as_8_bit_ones(tmp_path, white, dtype, suffix):
    eight = folders(tmp_path / "8", PIXELS)
    deep = folders(tmp_path / "deep", (PIXELS * (white / 255)).astype(dtype), suffix)
    (usual, wanted), (model, found) = fitted("mlp", eight), fitted("mlp", deep)
    np.testing.assert_allclose(found, wanted, atol=0.005)
    if suffix == "tif":
        np.testing.assert_allclose(given(usual, deep), given(usual, eight), atol=0.005)
    for folder in (eight, deep):
        np.testing.assert_allclose(given(model, folder), given(usual, eight), atol=0.005)


def test_a_model_of_8_bit_images_refuses_deep_ones_that_would_be_black(tmp_path):
    model, _ = fitted("mlp", (PIXELS, Y))
    full = folders(tmp_path / "16", PIXELS[:1].astype(np.uint16) * 257)
    np.testing.assert_allclose(given(model, full)[0, 0], PIXELS[0] / 255, atol=1e-6)
    with pytest.raises(FtrainError, match="would see as black"):
        given(model, folders(tmp_path / "12", PIXELS[:1].astype(np.uint16) * 16))


def test_8_bit_images_stay_8_bit_in_memory():
    for x in (PIXELS, PIXELS.astype(np.int64)):
        assert pairing.model_and_data("mlp", (x, Y), Recipe())[1].train.x.dtype == np.uint8


@pytest.mark.parametrize("header", [True, False])
def test_a_table_of_pixels_is_the_images(tmp_path, header):
    frame = pd.DataFrame(PIXELS.reshape(60, -1)).add_prefix("pixel")
    frame.to_csv(tmp_path / "unlabelled.csv", index=False, header=header)
    frame.insert(0, "label", Y)
    frame.to_csv(tmp_path / "t.csv", index=False, header=header)
    model, found = fitted("lenet5", tmp_path / "t.csv")
    of_images, wanted = fitted("lenet5", (PIXELS, Y))
    np.testing.assert_array_equal(found, wanted)
    for each in (model, of_images):
        np.testing.assert_array_equal(given(each, tmp_path / "unlabelled.csv"), given(each, PIXELS))


def test_pixels_are_divided_once_whether_or_not_the_table_has_done_it():
    frame = pd.DataFrame(PIXELS.reshape(60, -1)).add_prefix("pixel")
    for table in (frame, frame / 255):
        model, trained_on = fitted("lenet5", (table, Y))
        assert trained_on.max() == pytest.approx(PIXELS.max() / 255)
        for inputs in (frame, frame / 255, PIXELS):
            np.testing.assert_allclose(given(model, inputs)[:, 0], PIXELS / 255, atol=1e-6)


def test_an_onnx_file_gets_its_table_as_it_is_in_every_command(tmp_path):
    path = dense_file(tmp_path / "m.onnx", [[0, 1], [0, -100]])
    frame = pd.DataFrame({"a": RANDOM.uniform(0, 900, 60), "b": RANDOM.uniform(1, 2, 60)})
    wanted = frame.a - 100 * frame.b
    frame["label"] = (wanted > 0) * 1
    assert ftrain.evaluate(path, frame, **FLOAT).accuracy == 1
    np.testing.assert_allclose(
        ftrain.predict(path, frame, **FLOAT).outputs[:, 1], wanted, atol=1e-3
    )
    assert fitted(path, frame)[1].max() > 800
    frame.loc[3, "a"] = np.nan
    for command in (ftrain.evaluate, ftrain.predict):
        with pytest.raises(FtrainError, match="row 3, column 'a': the cell is empty"):
            command(path, frame, **FLOAT)


def test_a_module_gets_a_standardised_table_only_when_it_is_trained_from_the_start():
    frame = pd.DataFrame({"a": RANDOM.uniform(0, 900, 60), "b": RANDOM.rand(60), "label": Y})
    module, x = torch.nn.Linear(2, 3), frame[["a", "b"]]
    np.testing.assert_allclose(fitted(module, frame)[1].std(axis=0), 1, atol=1e-5)
    assert fitted(module, (x.to_numpy(), Y))[1].max() > 800
    wanted = module(torch.tensor(x.to_numpy(np.float32))).detach()
    np.testing.assert_allclose(ftrain.predict(module, x, **FLOAT).outputs, wanted, atol=1e-3)


@pytest.mark.parametrize("declared", [(2, 2, 2), (8,)])
def test_the_declared_order_of_axes_is_kept(tmp_path, declared):
    nodes = [
        helper.make_node("Reshape", ["x", "sizes"], ["image"]),
        helper.make_node("Transpose", ["image"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Conv", ["planes", "w"], ["first"]),
        helper.make_node("Flatten", ["first"], ["y"]),
    ]
    weights = {"sizes": np.array([-1, 2, 2, 2]), "w": np.float32([1, 0]).reshape(1, 2, 1, 1)}
    path = onnx_file(tmp_path / "m.onnx", declared, nodes, **weights)
    found = ftrain.predict(path, np.arange(8).reshape(1, *declared), **FLOAT)
    assert found.outputs.tolist() == [[0, 2, 4, 6]]


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_series_reaches_conv1d(channels_last):
    x = RANDOM.randn(60, 3, 10).astype(np.float32)
    stored = x.transpose(0, 2, 1) if channels_last else x
    module = nn.Sequential(nn.Conv1d(3, 4, 3), nn.Flatten(), nn.Linear(32, 3))
    model, trained_on = fitted(module, ((stored, Y), (stored, Y)))
    np.testing.assert_array_equal(trained_on[:, :, 0], x)
    np.testing.assert_array_equal(given(model, stored, x), np.concatenate([trained_on] * 2))
    assert fitted("mlp", (stored, Y))[0].graph.input_shape == (1, *stored.shape[1:])


def test_a_module_predicts_on_images_at_their_own_size(tmp_path):
    layers = torch.nn.Conv2d(3, 2, 3), torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()
    module, root = torch.nn.Sequential(*layers), folders(tmp_path, PIXELS[:1])
    wanted = module(torch.tensor(PIXELS[:1, None] / np.float32(255)).repeat(1, 3, 1, 1)).detach()
    np.testing.assert_allclose(ftrain.predict(module, root, **FLOAT).outputs, wanted, atol=1e-5)
    Image.fromarray(PIXELS[0, :9]).save(root / "other.png")
    with pytest.raises(FtrainError, match="differ in size"):
        ftrain.predict(module, root, **FLOAT)


def test_the_image_size_holds_for_files_and_arrays_and_is_kept(tmp_path):
    root, colour = folders(tmp_path, PIXELS), np.stack([PIXELS] * 3, axis=3)
    of_files, _ = fitted("mlp", root, image_size=(8, 6))
    model, _ = fitted("mlp", (colour, Y), image_size=(8, 6))
    assert (of_files.graph.input_shape, model.graph.input_shape) == ((1, 8, 6), (3, 8, 6))
    np.testing.assert_array_equal(given(model, colour[:1])[:, :1], given(of_files, root)[:1])
    with pytest.raises(FtrainError, match="takes 3x8x6"):
        fitted(model, (colour, Y), image_size=9)


def test_a_model_from_elsewhere_has_its_folders_in_sorted_order(tmp_path):
    images = np.zeros((60, 8, 8), np.uint8)
    images[np.arange(60), 0, Y] = 255
    root = folders(tmp_path / "set", images, classes=("Zebra", "ant10", "ant9"))
    score = ftrain.evaluate(dense_file(tmp_path / "m.onnx", np.eye(64, 3)), root, **FLOAT)
    assert (score.accuracy, score.classes) == (1, ("Zebra", "ant10", "ant9"))


def test_each_row_keeps_its_number_its_columns_and_its_categories(tmp_path):
    frame = pd.DataFrame({"a": Y / 2, "n": np.array(["0", "1", "3+"])[Y], "b": -Y / 4, "label": Y})
    model, _ = fitted("mlp", frame)
    (tmp_path / "t.csv").write_text("b,n,a\n0,0,0\n,,\n-0.25,1,0.5\n")
    names, _ = samples.read_samples([tmp_path / "t.csv"], Recipe(), model)
    assert [name[-3:] for name in names] == ["[0]", "[2]"]
    np.testing.assert_array_equal(given(model, tmp_path / "t.csv"), given(model, frame[:2]))
    (tmp_path / "t.csv").write_text(",1,-0.25,1\n")
    np.testing.assert_array_equal(
        given(model, tmp_path / "t.csv")[:, 1:], given(model, frame[1:2])[:, 1:]
    )


def test_one_output_of_a_file_takes_whole_numbers_as_a_quantity(tmp_path):
    x = np.float32(Y)[:, None]
    score = ftrain.evaluate(dense_file(tmp_path / "m.onnx", [[2]]), (x, 2 * Y), **FLOAT)
    assert (score.loss, score.accuracy) == (0, None)


def test_many_outputs_take_sparse_whole_numbers_as_classes():
    y = RANDOM.randint(1000, size=60)
    module = nn.Sequential(nn.Flatten(), nn.Linear(256, 1000))
    model, dataset = pairing.model_and_data(module, ((PIXELS, y), (PIXELS, y)), Recipe())
    assert (model.graph.loss, dataset.train.y.tolist()) == ("softmax", y.tolist())


def test_a_module_that_flattens_gets_channels_last_as_they_are_given():
    x = RANDOM.rand(2, 5, 6, 3).astype(np.float32)
    module = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(90, 3))
    wanted = module(torch.tensor(x)).detach()
    np.testing.assert_allclose(ftrain.predict(module, x, **FLOAT).outputs, wanted, atol=1e-5)


def test_a_file_takes_wide_integers_as_they_are_unless_the_options_are_for_pixels(tmp_path):
    nodes = [helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[16, 16])]
    path, x = onnx_file(tmp_path / "m.onnx", (1, 16, 16), nodes), PIXELS[:1].astype(np.int64)
    for options in ({}, {"std": 1 / 255}):
        assert ftrain.predict(path, x, **options, **FLOAT).outputs.item() == pytest.approx(x.max())


def test_data_without_labels_suits_an_autoencoder_alone(tmp_path):
    x = np.random.RandomState(0).randint(0, 256, (10, 8, 8), np.uint8)
    np.save(tmp_path / "faces.npy", x)
    np.savez(tmp_path / "faces.npz", x)
    (tmp_path / "faces").mkdir()
    for number, pixels in enumerate(x):
        Image.fromarray(pixels).save(tmp_path / f"faces/{number}.png")
    for data in (x, {"x": x}, *tmp_path.iterdir()):
        model, dataset = pairing.model_and_data("autoencoder", data, Recipe())
        found = np.concatenate([dataset.train.x, dataset.test.x])
        assert model.reconstructs and {*map(bytes, found)} == {*map(bytes, x)}
        with pytest.raises(FtrainError, match=r"labels|needs the arrays|classes|not ndarray"):
            pairing.model_and_data("mlp", data, Recipe())


def test_a_module_is_found_to_be_an_autoencoder_whatever_labels_the_data_lacks(tmp_path):
    x, anomalies = np.random.RandomState(0).randn(40, 6), np.arange(40) % 2
    pd.DataFrame(x, columns=list("abcdef")).to_csv(tmp_path / "t.csv", index=False)
    normal = {"x_train": x, "x_test": x + 1, "y_test": anomalies}
    for data in (tmp_path / "t.csv", normal, {**normal, "y_train": 0 * anomalies}):
        module = nn.Sequential(nn.Flatten(), nn.Linear(6, 2), nn.ReLU(), nn.Linear(2, 6))
        model, dataset = pairing.model_and_data(module, data, Recipe())
        assert model.reconstructs and dataset.shape == (6, 1, 1)
