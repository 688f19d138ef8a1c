import json
import zipfile

import h5py
import pytest

import ftrain
from ftrain.cli import main

SCRIPT = """
from ftrain import nn
from sizes_beside_the_script import HIDDEN


def build():
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 4))


class Broken(nn.Module):
    def forward(self, x):
        return x.nonsense()


class Table(nn.Module):
    def __init__(self):
        self.layers = [nn.Linear(8, 3), nn.Linear(3, 1)]

    def forward(self, x):
        return self.layers[1](self.layers[0](x))


instance = build()
number = 3
"""


@pytest.fixture
def script(tmp_path):
    (tmp_path / "sizes_beside_the_script.py").write_text("HIDDEN = 6")
    (tmp_path / "nets.py").write_text(SCRIPT)
    return tmp_path / "nets.py"


@pytest.mark.parametrize("name", ["build", "instance"])
def test_a_script_on_the_command_line(script, digits_file, tmp_path, capsys, name):
    out = tmp_path / "run.h5"
    options = ["--data", str(digits_file), "--backend", "ref", "--steps", "1", "--json"]
    assert main(["train", f"{script}:{name}", "--out", str(out), *options]) == 0
    assert json.loads(capsys.readouterr().out)["model"] == name
    assert ftrain.load_model(out).weights["1.weight"].shape == (6, 64)


def test_without_data_the_input_is_a_stated_guess(script):
    model = ftrain.load_model(f"{script}:Table")
    assert (model.graph.input_shape, model.graph.loss) == ((8, 1, 1), "sigmoid")
    assert "layers.0.weight" in model.graph.parameters
    assert "(8, 1, 1)" in model.notes[-1]


@pytest.mark.parametrize(
    ("suffix", "cause"),
    [
        ("", "nets.py:NAME"),
        (":absent", "it defines build, Broken, Table"),
        (":Broken", "line 12: AttributeError"),
        (":number", "int is no model"),
        (".gone.py:build", "no such file"),
    ],
)
def test_mistakes_with_a_script(script, suffix, cause):
    with pytest.raises(ftrain.FtrainError, match=cause):
        ftrain.load_model(f"{script}{suffix}")


def test_a_checkpoint_of_another_framework_is_never_opened(tmp_path):
    (tmp_path / "net.pt").write_bytes(b"")
    with pytest.raises(ftrain.FtrainError, match="export this model to ONNX"):
        ftrain.load_model(tmp_path / "net.pt")


def keras_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_group("model_weights")


def archive_of(member):
    def write(path):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(member, "")

    return write


NO_MODELS = {
    "Keras model; export": keras_hdf5,
    "is a Keras model": archive_of("model.weights.h5"),
    "PyTorch checkpoint": archive_of("net/data.pkl"),
    "zip archive; unpack": archive_of("net.onnx"),
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "web page": b"\n<!DOCTYPE html><html>404",
    "Python pickle": b"\x80\x04\x95\x05",
    "safetensors": b'\x10\0\0\0\0\0\0\0{"w":{}}',
    "TensorFlow Lite": b"\x1c\0\0\0TFL3",
    "is empty": b"",
}


@pytest.mark.parametrize("name", ["model.onnx", "model.h5"])
@pytest.mark.parametrize("cause", NO_MODELS)
def test_a_file_that_is_no_model_is_named_by_its_content(tmp_path, cause, name):
    content = NO_MODELS[cause]
    content(tmp_path / name) if callable(content) else (tmp_path / name).write_bytes(content)
    with pytest.raises(ftrain.FtrainError, match=cause):
        ftrain.inspect(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "parameters", "norms"),
    [("resnet8", 78_186, 7), ("resnet20", 272_474, 21), ("cnn1x", 82_330, 0)],
)
def test_the_zoo_has_the_published_sizes(name, parameters, norms):
    graph = ftrain.load_model(name).graph
    assert graph.parameter_count == parameters
    assert sum(name.endswith("running_var") for name in graph.parameters) == norms


def test_loss_replaces_a_models_own_in_the_copy_only():
    model = ftrain.load_model("mlp")
    assert ftrain.load_model(model, loss="squared").graph.loss == "squared"
    assert model.graph.loss == "softmax"
