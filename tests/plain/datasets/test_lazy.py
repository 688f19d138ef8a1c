"""Lazy arrays against NumPy, over each way in which a file may hold its samples."""

import errno
import os
import threading

import h5py
import numpy as np
import pytest

from ftrain import FtrainError, datasets
from ftrain.datasets import arrays, disk, lazy

X = np.random.RandomState(0).randn(50, 3, 4, 5).astype(np.float32)
Y = np.arange(50) % 2
INDICES = [
    *(7, -1, slice(None), slice(3, 40, 4), slice(None, None, -1), slice(0), X[:, 0, 0, 0] > 0),
    *([4, 4, 5, 3, 49, 0, 9], [-2], [], (slice(2, 9), 1), (3, 0, slice(2))),
]


@pytest.fixture(autouse=True)
def everything_streams(monkeypatch, tmp_path):
    monkeypatch.setattr(lazy, "STREAMED_BYTES", 1000)
    monkeypatch.setattr(lazy, "_READ_BYTES", 2000)
    monkeypatch.setattr(lazy, "_CACHED_VALUES", 200)
    monkeypatch.setenv("FTRAIN_CACHE", str(tmp_path / "cache"))


def from_hdf5(path, user_block=0, **layout):
    with h5py.File(path, "w", userblock_size=user_block) as file:
        file.create_dataset("x", data=X, **layout)
    with h5py.File(path) as file:
        return arrays.opened(file["x"])


def from_npy(path, x=X):
    np.save(path := path.with_suffix(".npy"), x)
    return arrays.opened(arrays.open_npy(path))


FILES = {
    "npy": from_npy,
    "fortran": lambda path: from_npy(path, np.asfortranarray(X)),
    "big-endian": lambda path: from_hdf5(path, dtype=">f8"),
    "user block": lambda path: from_hdf5(path, 512),
    "chunks of rows": lambda path: from_hdf5(path, chunks=(7, 3, 4, 5)),
    "chunks and user block": lambda path: from_hdf5(path, 512, chunks=(7, 3, 4, 5)),
    "tiles": lambda path: from_hdf5(path, chunks=(20, 1, 2, 5)),
    "gzip": lambda path: from_hdf5(path, chunks=(3, 3, 4, 5), compression="gzip", shuffle=True),
}


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize("kind", FILES)
def test_indexing_is_numpys(tmp_path, monkeypatch, kind, has_room):
    monkeypatch.setattr(disk, "_USABLE_SHARE", float(has_room))
    x = FILES[kind](tmp_path / "x")
    assert isinstance(x, lazy.LazyArray)
    for index in INDICES:
        assert np.array_equal(x[index], X[index]), index
    with pytest.raises(IndexError):
        x[50]
    assert not any((tmp_path / "cache").glob("*/*"))


def test_what_a_pass_found_follows_the_samples_and_is_not_read_again(monkeypatch):
    monkeypatch.setattr(lazy, "STREAMED_BYTES", X.nbytes)
    reads = []
    x = lazy.LazyArray(X.shape, X.dtype, lambda rows: reads.extend(rows) or X[rows])
    seen = []
    assert np.array_equal(np.concatenate([*lazy.surveyed(x, seen.append)]), np.concatenate(seen))
    assert reads == list(range(50))
    moved = lazy.concatenate([lazy.every(x, 3), lazy.take(x, np.array([8, 1]))])
    wanted = np.concatenate([X[::3], X[[8, 1]]])
    found = np.concatenate([*lazy.extremes(moved)])
    assert len(reads) == 50
    assert np.array_equal(found, np.stack([wanted.min((2, 3)), wanted.max((2, 3))], 2))
    assert np.array_equal(moved[::-1], wanted[::-1])


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda f: f.truncate(3000), "it is truncated"), (lambda f: f.write(b"?"), "it has changed")],
)
def test_a_file_that_changes_is_named_and_no_thread_stays(tmp_path, damage, message):
    x, threads = from_npy(tmp_path / "x"), threading.active_count()
    with open(tmp_path / "x.npy", "r+b") as file:
        damage(file)
    os.utime(tmp_path / "x.npy", (1, 1))  # the clock of files is coarse
    with pytest.raises(FtrainError, match=f"x.npy: {message}"):
        x[-1]
    with pytest.raises(FtrainError, match=r"x\.npy: "):
        list(lazy.pieces(x))
    assert threading.active_count() == threads


def test_a_deleted_file_is_still_read(tmp_path):
    x = from_npy(tmp_path / "x")
    (tmp_path / "x.npy").unlink()
    assert np.array_equal(x, X)


def test_a_map_that_differs_from_its_file_is_read_as_it_is(tmp_path):
    np.save(tmp_path / "x.npy", X)
    changed = np.load(tmp_path / "x.npy", mmap_mode="c")
    changed[3] = 0
    for x in (changed, np.load(tmp_path / "x.npy", mmap_mode="r")[10::2]):
        assert np.array_equal(arrays.opened(x), x)


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (1e300, "infinity")])
def test_a_bad_value_is_found_on_disk(tmp_path, value, name):
    x = X.astype(np.float64)
    x[37, 1, 2, 3] = value
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.update(x=x, y=Y)
    with pytest.raises(FtrainError, match=f"d.h5: .*hold {name}, first in sample 37"):
        datasets.load(tmp_path / "d.h5")


def test_an_array_that_was_only_declared_is_refused(tmp_path):
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.create_dataset("x", (50, 1000, 1000), np.uint8)
        file["y"] = Y
    with pytest.raises(FtrainError, match="nothing was ever written to its array x"):
        datasets.load(tmp_path / "d.h5")


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    def append(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(disk.File, "append", append)
    with pytest.raises(FtrainError, match=r"cannot be kept in .*scratch \(No space left"):
        FILES["gzip"](tmp_path / "x")


def test_a_spool_moves_to_disk_when_it_outgrows_memory():
    spool = disk.Spool()
    for one in X:
        spool.append(one[None])
    assert isinstance(x := spool.finished(), lazy.LazyArray) and np.array_equal(x, X)
