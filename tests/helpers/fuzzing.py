"""A small file of each kind that ftrain reads, ways to damage them, and the check of a reader."""

import faulthandler
import gzip
import io
import json
import random
import resource
import struct
import tarfile
import tempfile
import traceback
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import onnx
import pandas as pd
from PIL import Image

import ftrain
from ftrain import FtrainError, nn
from ftrain.datasets.dataset import Reading
from ftrain.datasets.inputs import read_inputs

SECONDS, BYTES = 30, 4 << 30
_NUMBERS = (0, 1, -1, 2, 3, 7, 255, 2**15, 2**31 - 1, -(2**31), 2**40, 2**62)
_VALUES = (*_NUMBERS, 0.5, 1e308, float("nan"), None, True, "", "x", [], [[]], {}, [1, 2, 3, 4, 5])
_TOKENS = (*(bytes([c]) for c in b'\n\r\t\0 ,;."-'), b"1e999", b"nan", b"\xef\xbb\xbf", b"9" * 400)
_OPERATORS = ("Conv", "Gemm", "Add", "Mul", "Concat", "Reshape", "Pad", "MaxPool", "Tile", "Relu")

Damage = Callable[[bytes, random.Random], bytes]


class Subject(NamedTuple):
    file: Path  # which is damaged
    source: Path  # which is read: the file, or its folder
    read: Callable[[Path], object]
    damage: Damage
    has_checksums: bool = False


def damage_bytes(content: bytes, chance: random.Random) -> bytes:
    changed = bytearray(content)
    for _ in range(chance.choice((1, 1, 2, 8))):
        # Headers and directories are at the ends.
        at = chance.choice((chance.randrange(len(content)), chance.randrange(-128, 128)))
        at %= len(content)
        word = struct.pack(chance.choice((">I", "<I")), chance.choice(_NUMBERS) % 2**32)
        length, new = chance.choice(
            (
                (1, bytes([content[at] ^ 1 << chance.randrange(8)])),
                (1, chance.randbytes(1)),
                (4, word),
                (chance.randrange(40), b""),
                (chance.randrange(2), chance.choice(_TOKENS)),
                (0, content[at : at + 40]),
                (len(content), b""),
            )
        )
        changed[at : at + length] = new
    return bytes(changed)


def damage_graph(content: bytes, chance: random.Random) -> bytes:
    """Well-formed protobuf that breaks ONNX's rules."""
    model = onnx.load_from_string(content)
    graph = model.graph
    node, other = chance.choice(graph.node), chance.choice(graph.node)
    lists = [a.ints for n in graph.node for a in n.attribute if a.ints]
    numbers = chance.choice([*lists, *(tensor.dims for tensor in graph.initializer if tensor.dims)])
    match chance.randrange(8):
        case 0:
            node.op_type = chance.choice(_OPERATORS)
        case 1:
            node.input[chance.randrange(len(node.input))] = chance.choice(
                [*other.input, *other.output, ""]
            )
        case 2:
            chance.choice((numbers, node.input, node.output, graph.node, graph.initializer)).pop()
        case 3:
            dimension = chance.choice(graph.input[0].type.tensor_type.shape.dim)
            dimension.dim_value = chance.choice(_NUMBERS)
        case 4:
            chance.choice(graph.initializer).data_type = chance.randrange(30)
        case 5:
            entry = chance.choice(model.metadata_props)
            entry.value = _damage_json(entry.value, chance)
        case _:
            numbers[chance.randrange(len(numbers))] = chance.choice(_NUMBERS)
    return model.SerializeToString()


def damage_record(content: bytes, chance: random.Random) -> bytes:
    """A run file whose checksums hold, as after a script has edited it."""
    image = io.BytesIO(content)
    with h5py.File(image, "r+") as file:
        record = _damage_json(file["record"][()].tobytes().decode(), chance)
        del file["record"]
        file["record"] = np.frombuffer(record.encode(), np.uint8)
    return image.getvalue()


def _damage_json(text: str, chance: random.Random) -> str:
    def places(parent: Any) -> Iterator[tuple[Any, Any]]:
        for key in parent if isinstance(parent, dict) else range(len(parent)):
            yield parent, key
            if isinstance(parent[key], dict | list):
                yield from places(parent[key])

    root = [json.loads(text)]
    parent, key = chance.choice(list(places(root)))
    if parent is not root and chance.random() < 0.2:
        del parent[key]
    else:
        parent[key] = chance.choice(_VALUES)
    return json.dumps(root[0])


def read_data(path: Path) -> object:
    data = ftrain.datasets.load(path)
    for split in (data.train, data.test):
        assert len(split.x) == len(split.y) and np.isfinite(split.x).all()
        assert not data.classes or np.isin(split.y, range(len(data.classes))).all()
    return data.sha256


def read_samples(path: Path) -> object:
    return [part.x.tobytes() for part in read_inputs(path, Reading(shape=(1, 6, 6)), [])]


def read_model(path: Path) -> object:
    """Whatever is accepted must also run."""
    model = ftrain.load_model(path)
    x = np.ones((1, *model.graph.input_shape), np.float32)
    found = ftrain.predict(model, x, backend="ref")
    assert np.isfinite(found.outputs).all()
    return model.weights_sha256, found.outputs.tobytes(), found.labels


def read_run(path: Path) -> object:
    steps = ftrain.Run.load(path).steps + 1
    model = read_model(path)
    return model, ftrain.train(resume=path, steps=steps, backend="ref", progress=False).history


def subjects(folder: Path) -> dict[str, Subject]:
    """Write a small file of each kind."""
    x, y = np.random.RandomState(0).randint(0, 256, (12, 6, 6), np.uint8), np.arange(12) % 3
    found: dict[str, Subject] = {}

    def add(name: str, file: str, read: Any = read_data, damage: Damage = damage_bytes) -> Path:
        source, checked = folder / Path(file).parts[0], name in ("idx-gz", "npz", "run")
        found[name] = Subject(folder / file, source, read, damage, checked)
        found[name].file.parent.mkdir(exist_ok=True)
        return found[name].file

    for name, suffix, pack in (("idx", "", bytes), ("idx-gz", ".gz", gzip.compress)):
        images = add(name, f"{name}/train-images-idx3-ubyte{suffix}")
        images.write_bytes(pack(struct.pack(">4I", 0x803, *x.shape) + x.tobytes()))
        labels = struct.pack(">2I", 0x801, len(y)) + bytes(y.tolist())
        images.with_name("train-labels-idx1-ubyte").write_bytes(labels)
    batch = add("cifar", "cifar/test_batch.bin")
    for path in (batch, batch.with_name("data_batch_1.bin")):
        path.write_bytes(b"".join(bytes([label]) * 3073 for label in range(3)))
    np.savez_compressed(add("npz", "data.npz"), x=x, y=y)
    np.save(add("npy", "samples.npy", read_samples), x)
    with h5py.File(add("hdf5", "data.h5"), "w") as file:
        file.update(x=x, y=y)
    with h5py.File(add("hdf5-inputs", "inputs.h5", read_samples), "w") as file:
        file.create_dataset("x", data=x, compression="gzip")

    frame = pd.DataFrame({"a": x[:, 0, 0] / 8, "b": x[:, 0, 1], "c": list("uv" * 6), "label": y})
    frame.to_csv(add("csv", "commas.csv"), index=False)
    frame.to_csv(add("semicolons", "semicolons.csv"), sep=";", decimal=",", header=False)
    frame.to_excel(add("xlsx", "table.xlsx"), index=False)
    frame.to_parquet(add("parquet", "table.parquet"))
    frame.to_csv(add("csv-gz", "table.csv.gz"), index=False)
    frame.to_csv(add("utf-16", "wide.csv"), index=False, sep="\t", encoding="utf-16")
    dates = pd.date_range("2026-01-10", periods=len(y)).strftime("%d/%m/%Y")
    written = frame.assign(
        a=frame.a.map("{:.1%}".format), b=frame.b.map("€{:,.2f}".format), c=dates
    )
    written.to_csv(add("cp1252", "written.csv"), index=False, encoding="cp1252")
    frame.to_csv(add("tables", "tables/test.csv"), index=False)
    frame.to_csv(folder / "tables/train.csv", index=False)
    np.save(add("npy-pair", "pair/x.npy"), x)
    np.save(folder / "pair/y.npy", y)

    for kind in ("png", "jpg", "tif"):
        Image.fromarray(x[0]).save(add(kind, f"image.{kind}", read_samples))
    Image.fromarray(x[0].astype(np.uint16) * 16).save(add("png-16", "deep.png", read_samples))
    Image.fromarray(x[0] / np.float32(255)).save(add("tif-float", "deep.tif", read_samples))
    with (
        zipfile.ZipFile(add("zip", "images.zip"), "w", zipfile.ZIP_DEFLATED) as zipped,
        tarfile.open(add("tar", "images.tar.xz"), "w:xz") as tar,
    ):
        for name in ("a/1.png", "a/2.png", "b/1.png", "b/2.png"):
            zipped.write(found["png"].file, name)
            tar.add(found["png"].file, name)

    np.savez(folder / "training.npz", x=x, y=y)
    layers = nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(), nn.MaxPool2d(2), nn.Tanh()
    network = nn.Sequential(*layers, nn.AvgPool2d(2), nn.Flatten(), nn.LazyLinear(3))
    run = ftrain.train(network, folder / "training.npz", steps=2, backend="ref", progress=False)
    run.save(add("run", "run.h5", read_run))
    run.save(add("run-record", "record.h5", read_run, damage_record))
    ftrain.export(run, add("onnx", "bytes.onnx", read_model))
    ftrain.export(run, add("onnx-graph", "graph.onnx", read_model, damage_graph))
    return found


def fuzz(name: str, subject: Subject, cases: range) -> Counter[str]:
    whole, outcomes = subject.file.read_bytes(), Counter[str]()
    expected = subject.read(subject.source)
    for case in cases:
        subject.file.write_bytes(subject.damage(whole, random.Random(f"{name} {case}")))
        # This ends a hang within a library too, and shows where it was.
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        try:
            found = subject.read(subject.source)
            assert found == expected or not subject.has_checksums, "the damage passed unseen"
            outcomes["read"] += 1
        except FtrainError:
            outcomes["refused"] += 1
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if "site-packages" not in frame.filename][-1]
            print(f"{name} case {case}: {error!r:.200} at {Path(own.filename).name}:{own.lineno}")
            outcomes["failed"] += 1
        faulthandler.cancel_dump_traceback_later()
    subject.file.write_bytes(whole)
    return outcomes


def count_failures(cases: range, only: list[str] | None = None) -> int:
    """Fuzz every kind of file. It caps the memory of this process, so give it one of its own."""
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    total = Counter[str]()
    with tempfile.TemporaryDirectory() as folder:
        for name, subject in subjects(Path(folder)).items():
            if name in (only or [name]):
                outcomes = fuzz(name, subject, cases)
                print(name, dict(outcomes), flush=True)
                total += outcomes
    print("all", dict(total))
    return total["failed"]
