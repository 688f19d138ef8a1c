"""IDX files, arrays, CIFAR's batches and the downloads."""

import functools
import gzip
import hashlib
import http.server
import io
import struct
import tarfile
import threading

import h5py
import numpy as np
import pytest

from ftrain import FtrainError, datasets
from ftrain.datasets import downloads
from ftrain.datasets.augment import crop_and_flip
from ftrain.datasets.dataset import held_out

IDX_NAMES = {
    "x_train": "train-images-idx3-ubyte",
    "y_train": "train-labels-idx1-ubyte",
    "x_test": "t10k-images-idx3-ubyte",
    "y_test": "t10k-labels-idx1-ubyte",
}


def write_idx(folder, arrays, suffix=""):
    folder.mkdir(exist_ok=True)
    for key, array in arrays.items():
        header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
        content = header + array.astype(np.uint8).tobytes()
        (folder / (IDX_NAMES[key] + suffix)).write_bytes(
            gzip.compress(content) if suffix else content
        )
    return folder


def test_the_sample_says_what_it_is():
    sample = datasets.load()
    assert (len(sample.train), len(sample.test), sample.shape) == (4000, 1000, (1, 28, 28))
    assert set(np.bincount(sample.test.y)) == {100}
    assert "sample" in sample.notes[0]


def test_every_format_gives_the_same_data(digits, digits_file, tmp_path):
    with h5py.File(tmp_path / "d.H5", "w") as file:
        file.update({key.upper(): value for key, value in digits.items()})
    pairs = tuple((digits[f"x_{part}"], digits[f"y_{part}"]) for part in ("train", "test"))
    one_hot = {
        k: np.eye(4)[v] if k[0] == "y" else v.astype(np.int64)[..., None] for k, v in digits.items()
    }
    folders = write_idx(tmp_path / "plain", digits), write_idx(tmp_path / "zipped", digits, ".gz")
    wanted = datasets.load(digits)
    np.testing.assert_array_equal(wanted.train.x[:, 0], digits["x_train"])
    for source in (digits_file, tmp_path / "d.H5", pairs, one_hot, *folders):
        assert datasets.load(source).sha256 == wanted.sha256


@pytest.mark.parametrize("shape", [(3, 8, 8), (1, 9, 7), (16, 6, 6), (3, 3, 3)])
def test_channels_may_come_first_or_last(shape):
    x = np.random.RandomState(0).rand(6, *shape).astype(np.float32)
    layouts = [x] if shape == (3, 3, 3) else [x, x.transpose(0, 2, 3, 1)]
    for layout in layouts:
        found = datasets.load(((layout, np.arange(6) % 2),) * 2)
        np.testing.assert_array_equal(found.train.x, x)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_truncated_idx_file_is_named(digits, tmp_path, suffix):
    path = write_idx(tmp_path, digits, suffix) / f"train-images-idx3-ubyte{suffix}"
    for keep in (path.stat().st_size // 2, 3):
        path.write_bytes(path.read_bytes()[:keep])
        with pytest.raises(FtrainError, match=r"train-images.*truncated"):
            datasets.load(tmp_path)


def test_a_header_that_promises_too_much_is_refused_at_once(digits, tmp_path):
    path = write_idx(tmp_path, digits) / "train-images-idx3-ubyte"
    path.write_bytes(struct.pack(">HBB3I", 0, 8, 3, 1 << 30, 1000, 1000))
    with pytest.raises(FtrainError, match="the limit is 16 GiB"):
        datasets.load(tmp_path)


def with_value(array, index, value):
    array = array.astype(np.result_type(array, np.array(value)))
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("y_train", lambda y: y[:-1], "120 training samples, but 119 labels"),
        ("x_train", lambda x: with_value(x, (7, 1, 1), np.nan), "NaN, first in sample 7"),
        ("y_train", lambda y: with_value(y, 5, 255), "label 255 of training sample 5 is out of"),
        ("y_train", lambda y: with_value(y, 5, -1), "label -1 of training sample 5 is out of"),
        ("y_test", lambda y: with_value(y, 2, 4), "label 4 of test sample 2 is out of range"),
        ("x_test", lambda x: x[:, :7], r"test samples uint8 \(1, 7, 8\)"),
        ("y_train", lambda y: y.astype(object), "cannot be read"),
    ],
)
def test_bad_arrays_are_named(digits, tmp_path, key, change, message):
    np.savez(tmp_path / "bad.npz", **{**digits, key: change(digits[key])})
    with pytest.raises(FtrainError, match=f"bad.npz: .*{message}"):
        datasets.load(tmp_path / "bad.npz")


def test_a_truncated_npz_is_named(digits_file):
    digits_file.write_bytes(digits_file.read_bytes()[:3000])
    with pytest.raises(FtrainError, match=r"digits\.npz: it cannot be read"):
        datasets.load(digits_file)


def test_a_split_is_seeded_and_stratified():
    y = np.repeat([0, 1, 2], [100, 20, 1])
    held = held_out(y, 0.2, 0, "test")
    assert np.bincount(y[held], minlength=3).tolist() == [20, 4, 0]
    assert (held == held_out(y, 0.2, 0, "test")).all()
    assert (held != held_out(y, 0.2, 1, "test")).any()


def test_augmenting_shifts_and_mirrors():
    x = np.zeros((400, 2, 16, 16), np.uint8)
    x[:, :, 8, 4] = 255
    changed = crop_and_flip(x, np.random.RandomState(0))
    _, rows, columns = changed[:, 1].nonzero()
    assert set(rows) == set(range(6, 11))
    assert set(columns) == {*range(2, 7), *range(9, 14)}
    assert x[:, 0, 8, 4].all()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Serves `served` on loopback, in place of a data set's own hosts."""
    monkeypatch.setenv("FTRAIN_CACHE", str(tmp_path / "cache"))
    served = tmp_path / "served"
    served.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"

        def publish(name):
            files = {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in served.iterdir()}
            assert files.keys() == downloads.DOWNLOADS[name].files.keys()
            entry = downloads.Download((f"{url}gone/", url), files)
            monkeypatch.setitem(downloads.DOWNLOADS, name, entry)

        yield served, publish
        server.shutdown()


def test_a_download_is_checked_and_happens_once(mirror, digits):
    served, publish = mirror
    write_idx(served, digits, ".gz")
    publish("mnist")
    labels = served / "t10k-labels-idx1-ubyte.gz"
    whole = labels.read_bytes()
    labels.write_bytes(whole[:-1])
    with pytest.raises(FtrainError, match=r"t10k-labels.*checksum is wrong"):
        datasets.load("mnist")
    labels.write_bytes(whole)
    assert datasets.load("mnist").sha256 == datasets.load(digits).sha256
    for file in served.iterdir():
        file.unlink()
    assert datasets.load("mnist").source == "mnist"


def test_cifar_batches_are_read_from_their_archive(mirror):
    served, publish = mirror
    records = np.random.RandomState(0).randint(0, 256, (30, 3073)).astype(np.uint8)
    records[:, 0] = np.arange(30) % 10
    with tarfile.open(served / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for name, part in (("data_batch_2", 1), ("test_batch", 2), ("data_batch_1", 0)):
            entry = tarfile.TarInfo(f"cifar-10-batches-bin/{name}.bin")
            entry.size = 10 * 3073
            archive.addfile(entry, io.BytesIO(records[10 * part :][:10].tobytes()))
    publish("cifar10")
    found = datasets.load("cifar10")
    np.testing.assert_array_equal(found.train.x.reshape(20, -1), records[:20, 1:])
    assert (len(found.test), found.classes[3]) == (10, "cat")


def test_npy_files_side_by_side_are_one_data_set(digits, tmp_path):
    for key, array in digits.items():
        np.save(tmp_path / f"{key.capitalize()}.npy", array)
    for source in (tmp_path, tmp_path / "X_train.npy"):
        assert datasets.load(source).sha256 == datasets.load(digits).sha256
    pair = datasets.load((tmp_path / "X_test.npy", tmp_path / "Y_test.npy"))
    assert pair.sha256 == datasets.load((digits["x_test"], digits["y_test"])).sha256


@pytest.mark.parametrize("names", [("x_val", "y_val"), ("valid_images", "valid_labels")])
def test_validation_arrays_are_kept(digits, names):
    found = datasets.load(
        {**digits, names[0]: digits["x_test"][:7], names[1]: digits["y_test"][:7]}
    )
    np.testing.assert_array_equal(found.validation.x, found.test.x[:7])
    np.testing.assert_array_equal(found.validation.y, found.test.y[:7])


@pytest.mark.parametrize(
    ("y", "kind"),
    [
        (np.arange(200) % 50, "classes"),
        (np.arange(200) % 25 * 100, "classes"),
        (np.eye(3)[np.arange(200) % 3], "classes"),
        (np.random.RandomState(0).rand(200, 3) > 0.5, "multilabel"),
        (np.random.RandomState(0).randint(900, 9000, 200), "quantities"),
        (np.arange(200) / 7, "quantities"),
    ],
)
def test_the_kind_of_labels_is_recognised(y, kind):
    assert datasets.load((np.zeros((200, 2)), y)).label_kind == kind


@pytest.mark.parametrize("gap", [None, np.nan])
def test_a_missing_text_label_is_no_class(gap):
    with pytest.raises(FtrainError, match="the label of sample 1 is missing"):
        datasets.load((np.zeros((3, 2)), np.array(["a", gap, "b"], object)))
