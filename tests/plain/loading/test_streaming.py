"""Data that streams gives what the same data gives in memory, in every command."""

import os
import threading

import h5py
import numpy as np
import pytest
from PIL import Image

import ftrain
from ftrain import FtrainError, Run, datasets
from ftrain.datasets import disk, lazy
from ftrain.loading import minibatches

RANDOM = np.random.RandomState(0)
Y = np.arange(90) % 3
PIXELS = (RANDOM.randint(0, 200, (90, 8, 8, 3)) + 25 * Y[:, None, None, None]).astype(np.uint8)
GLITCHY = RANDOM.randn(90, 7) * 50 + 300 + 40 * Y[:, None]
GLITCHY[11, 2] = 99999
OPTIONS = {"backend": "ref", "progress": False, "batch_size": 16, "epochs": 2}


@pytest.fixture
def stream(monkeypatch, tmp_path):
    """Call it to make small data take the way of large data, threads and all."""
    monkeypatch.setenv("FTRAIN_CACHE", str(tmp_path / "cache"))

    def begin(has_room=True):
        monkeypatch.setattr(lazy, "STREAMED_BYTES", 3000)
        monkeypatch.setattr(lazy, "_READ_BYTES", 2000)
        monkeypatch.setattr(lazy, "_CACHED_VALUES", 500)
        monkeypatch.setattr(minibatches, "_THREADED_BYTES", 0)
        monkeypatch.setattr(disk, "_USABLE_SHARE", float(has_room))

    return begin


def hdf5(folder, x, **layout):
    with h5py.File(folder / "d.h5", "w") as file:
        for part, rows in (("train", slice(60)), ("val", slice(60, 75)), ("test", slice(75, 90))):
            file.create_dataset(f"x_{part}", data=x[rows], **layout)
            file[f"y_{part}"] = Y[rows]
    return folder / "d.h5"


def npy(folder, x):
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", Y)
    return folder / "x.npy"


def images(folder, deep):
    for number, (pixels, label) in enumerate(zip(PIXELS, Y, strict=True)):
        (folder / f"set/{label}").mkdir(parents=True, exist_ok=True)
        grey = pixels[..., 0].astype(np.uint16) * 257 if deep else pixels[..., 0]
        Image.fromarray(pixels if number % 4 else grey).save(folder / f"set/{label}/{number}.png")
    return folder / "set"


CASES = {
    "bytes": (lambda at: hdf5(at, PIXELS), {"augment": True}),
    "12 bits": (lambda at: hdf5(at, PIXELS * np.int16(16), compression="gzip"), {}),
    "wide bytes": (lambda at: npy(at, PIXELS.astype(int)), {"validation": 0.2}),
    "levels": (lambda at: npy(at, PIXELS / 255), {"image_size": 10, "augment": "rotate noise"}),
    "features": (lambda at: npy(at, np.asfortranarray(GLITCHY)), {}),
    "images": (lambda at: images(at, deep=False), {}),
    "mixed depths": (lambda at: images(at, deep=True), {}),
}


def results(path, options):
    run = ftrain.train("mlp", path, **OPTIONS, **options)
    score = ftrain.evaluate(run, backend="ref")
    answers = ftrain.predict(run, path, backend="ref")
    return {
        **{key: run.report[key] for key in ("weights_sha256", "clipped_inputs", "test_loss")},
        "data": run.data,
        "input": run.model.preprocess,
        "seen": run.model.seen.trained.tolist(),
        "eval": (score.loss, score.samples, score.left_out, score.saturations),
        "predict": (answers.inputs, answers.outputs.tolist()),
    }


@pytest.mark.parametrize(
    ("case", "has_room"), [*((case, True) for case in CASES), ("12 bits", False), ("images", False)]
)
def test_streaming_changes_no_bit(tmp_path, stream, case, has_room):
    write, options = CASES[case]
    path = write(tmp_path)
    wanted = results(path, options)
    assert isinstance(datasets.load(path).train.x, np.ndarray)
    stream(has_room)
    assert isinstance(datasets.load(path).train.x, lazy.LazyArray)
    assert results(path, options) == wanted


def test_the_start_reads_bytes_once_beside_a_few_samples(tmp_path, stream, monkeypatch):
    x = RANDOM.randint(0, 256, (40_000, 8, 8), np.uint8)
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.update(x=x, y=np.arange(len(x)) % 2, x_test=x[:9] // 2, y_test=np.arange(9) % 2)
    monkeypatch.setattr(lazy, "STREAMED_BYTES", x.nbytes // 2)
    monkeypatch.setattr(disk, "_NEAR_ROWS", 1)
    sizes, read = [], disk.File.read
    monkeypatch.setattr(disk.File, "read", lambda f, at, n: sizes.append(n.sum()) or read(f, at, n))
    ftrain.train("mlp", tmp_path / "d.h5", steps=1, **OPTIONS)
    assert x.nbytes < sum(sizes) < 1.5 * x.nbytes


def test_damage_in_mid_run_keeps_a_run_that_resumes_to_the_same_bits(tmp_path, stream):
    path, out = npy(tmp_path, PIXELS), tmp_path / "run.h5"
    options = {**OPTIONS, "augment": "shift cutout"}
    wanted = ftrain.train("mlp", path, **options).report["weights_sha256"]
    stream()
    content, threads = path.read_bytes(), threading.active_count()
    with pytest.raises(FtrainError, match=r"x\.npy: it (is truncated|has changed)"):
        ftrain.train("mlp", path, out=out, callbacks=[lambda _: os.truncate(path, 500)], **options)
    assert threading.active_count() == threads
    assert 5 <= Run.load(out).steps < 10
    path.write_bytes(content)
    assert (
        ftrain.train(resume=out, backend="ref", progress=False).report["weights_sha256"] == wanted
    )
