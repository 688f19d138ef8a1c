"""Files that are given as a model and are none: what each is, and what to give in its place.

They are told apart by their first bytes and their names. No pickle is ever loaded.
"""

import re
import zipfile
from pathlib import Path

from ftrain.errors import FtrainError

_HEAD_BYTES = 512
_GIVE = "export this model to ONNX with {}, and give the .onnx file"
_FROM_KERAS = _GIVE.format('model.export("model.onnx", format="onnx") or tf2onnx')
_FROM_TORCH = _GIVE.format("torch.onnx.export") + "; or give the module itself, as FILE.py:NAME"
_KERAS = f"a Keras model; {_FROM_KERAS}"
_TENSORFLOW = f"a TensorFlow model; {_GIVE.format('tf2onnx')}"
_TFLITE = f"a TensorFlow Lite model; {_GIVE.format('tf2onnx --tflite')}"
_TORCH = f"a PyTorch checkpoint, whose pickle ftrain never loads; {_FROM_TORCH}"
_SAFETENSORS = f"a safetensors file, with weights but no layers; {_FROM_TORCH}"
_PICKLE = f"a Python pickle, which ftrain never loads; {_GIVE.format('the tools of its library')}"
_EMPTY = "empty: no ONNX file and no run file; save or download it again"
_ARRAYS = "a file of NumPy arrays, and no model; data goes after --data"

_BY_CONTENT = {
    rb"version https://git-lfs": "a Git LFS pointer, and no ONNX or run file; run `git lfs pull`, "
    "or download the file itself",
    rb"(\.\./)*(\.git|/annex)/(annex/)?objects/": "a git-annex pointer in place of the model; "
    "run `git annex get`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)": "a web page, as a failed "
    "download leaves it; download the model's raw file",
    rb"(?s).{4}TFL3": _TFLITE,
    rb"(?s).{4}ORTM": "in onnxruntime's own format; give the .onnx file that it was made from",
    rb'(?s).{4}\0{4}\{"': _SAFETENSORS,
    rb"\x80\x02\x8a\x0al\xfc": _TORCH,
    rb"\x80[\x02-\x05]": _PICKLE,
    rb"\x93NUMPY": _ARRAYS,
    rb"\x1f\x8b": "compressed with gzip; unpack it, and give the model inside",
    rb'\s*\{\s*"': "JSON text, such as a model's settings or a server's error; give an ONNX file "
    "or a run file",
}
_BY_MEMBER = {"data.pkl": _TORCH, "model.weights.h5": _KERAS, "archive_format": _TORCH}
_BY_SUFFIX = {
    **dict.fromkeys((".pt", ".pth", ".pt2"), _TORCH),
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), _PICKLE),
    **dict.fromkeys((".pb", ".pbtxt"), _TENSORFLOW),
    **dict.fromkeys((".csv", ".tsv", ".parquet"), "a table, and no model; data goes after --data"),
    ".keras": _KERAS,
    ".npz": _ARRAYS,
    ".safetensors": _SAFETENSORS,
    ".tflite": _TFLITE,
}
# What Keras 2 and 3 keep at the top of a model's or its weights' HDF5 file.
_KERAS_KEYS = {"keras_version", "model_config", "model_weights", "layer_names", "layers", "vars"}


def refuse(path: Path) -> None:
    """Raise an error if `path` is known to be neither an ONNX file nor a run file."""
    if kind := _kind(path):
        raise FtrainError(f"{path} is {kind}")


def _kind(path: Path) -> str | None:
    if path.is_dir():
        return _TENSORFLOW if (path / "saved_model.pb").is_file() else None
    if not path.is_file():
        return None
    with open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(b"\x89HDF"):
        return _hdf5_kind(path)
    if head.startswith(b"PK\x03\x04"):
        return _archive_kind(path)
    by_content = (kind for pattern, kind in _BY_CONTENT.items() if re.match(pattern, head))
    return next(by_content, None) or _BY_SUFFIX.get(path.suffix.lower(), None if head else _EMPTY)


def _hdf5_kind(path: Path) -> str | None:
    import h5py

    try:
        with h5py.File(path) as file:
            return _KERAS if _KERAS_KEYS & {*file.attrs, *file} else None
    except (OSError, KeyError, RuntimeError, ValueError):
        return None  # the reader of run files names the damage


def _archive_kind(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {name.rpartition("/")[2] for name in archive.namelist()}
    except (zipfile.BadZipFile, ValueError):
        members = set()
    by_member = (kind for member, kind in _BY_MEMBER.items() if member in members)
    other = "a zip archive; unpack it, and give the model inside"
    return next(by_member, None) or _BY_SUFFIX.get(path.suffix.lower(), other)
