"""Memory and rate of an epoch over data that streams from disk, against the same data in memory.

    python experiments/streaming_benchmark.py                 # 8 GB of HDF5, and 100,000 JPEG files
    python experiments/streaming_benchmark.py --gb 0.5 --images 0 --layout gzip

It makes its data in a temporary folder, and removes it. Each run is a process of its own. The
in-memory run needs about twice the data's size in memory; --no-baseline leaves it out.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

import ftrain
from ftrain import nn
from ftrain.nn import functional

SIDE, PHOTO_SIDE, CLASSES = 128, 96, 10
BLOCK = 1024  # samples that are made at once
LAYOUTS = {
    "plain": {},
    "chunked": {"chunks": (32, 3, SIDE, SIDE)},
    "gzip": {"chunks": (32, 3, SIDE, SIDE), "compression": "gzip", "compression_opts": 1},
}


class Net(nn.Module):
    """Little work for each byte, so that slow reading would show."""

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, 16, 4, stride=4)
        self.conv = nn.Conv2d(16, 32, 3, stride=2, padding=1)
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.head = nn.Linear(32, CLASSES)

    def forward(self, x):
        x = functional.relu(self.conv(functional.relu(self.patches(x))))
        return self.head(self.pool(x).flatten(1))


def samples(count: int, side: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Noise, in a colour that tells the class."""
    random = np.random.default_rng(seed)
    y = random.integers(CLASSES, size=count)
    colours = np.random.default_rng(0).integers(192, size=(CLASSES, 3, 1, 1), dtype=np.uint8)
    return random.integers(64, size=(count, 3, side, side), dtype=np.uint8) + colours[y], y


def write_hdf5(path: Path, size: float, layout: str) -> None:
    count = int(np.ceil(size / (3 * SIDE * SIDE)))
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x_train", (count, 3, SIDE, SIDE), np.uint8, **LAYOUTS[layout])
        y = file.create_dataset("y_train", (count,), np.int64)
        for start in range(0, count, BLOCK):
            part = slice(start, min(start + BLOCK, count))
            x[part], y[part] = samples(part.stop - start, SIDE, start + 1)
        file["x_test"], file["y_test"] = samples(BLOCK, SIDE, 0)


def write_images(folder: Path, count: int) -> None:
    for start in range(0, count, BLOCK):
        x, y = samples(min(BLOCK, count - start), PHOTO_SIDE, start + 1)
        for number, (pixels, label) in enumerate(zip(x, y, strict=True), start):
            (folder / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.transpose(1, 2, 0)).save(folder / f"{label}/{number}.jpg")


def one_epoch(path: str, in_memory: bool) -> dict:
    started, data = time.perf_counter(), path
    if in_memory:
        with h5py.File(path) as file:
            data = {name: array[:] for name, array in file.items()}
    run = ftrain.train(Net(), data, epochs=1, progress=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "memory": peak * (1 if sys.platform == "darwin" else 1024),
        "seconds": time.perf_counter() - started,
        "samples": run.data["training_samples"],
        **{
            key: run.report[key] for key in ("images_per_second", "test_accuracy", "weights_sha256")
        },
    }


def measured(title: str, path: Path, in_memory: bool = False) -> dict:
    command = [sys.executable, __file__, "--epoch", str(path), *["--in-memory"] * in_memory]
    facts = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    rate = facts["images_per_second"]
    print(
        f"{title}: peak memory {facts['memory'] / 1e6:,.0f} MB, {rate:,.0f} images/s, "
        f"{facts['samples'] / rate:.0f} s of steps, {facts['seconds']:.0f} s in all, "
        f"test accuracy {facts['test_accuracy']:.1%} (measured)",
        flush=True,
    )
    return facts


def forget(path: Path) -> None:
    """Take the file out of the system's cache, so that the run starts from the disk."""
    if hasattr(os, "posix_fadvise"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--gb", type=float, default=8, help="of HDF5; 0 leaves it out")
    parser.add_argument("--layout", choices=LAYOUTS, default="plain", help="of the HDF5 array")
    parser.add_argument("--images", type=int, default=100_000, help="files; 0 leaves them out")
    parser.add_argument("--no-baseline", action="store_true", help="no in-memory run")
    parser.add_argument("--folder", help="to make the data in (default: the temporary folder)")
    parser.add_argument("--epoch", help=argparse.SUPPRESS)
    parser.add_argument("--in-memory", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.epoch:
        print(json.dumps(one_epoch(asked.epoch, asked.in_memory)))
        return
    if asked.gb:
        with tempfile.TemporaryDirectory(dir=asked.folder) as folder:
            write_hdf5(path := Path(folder, "data.h5"), asked.gb * 1e9, asked.layout)
            forget(path)
            streamed = measured(f"{asked.gb:g} GB of {asked.layout} HDF5, streamed", path)
            if not asked.no_baseline:
                held = measured("The same, in memory", path, in_memory=True)
                ratio = streamed["images_per_second"] / held["images_per_second"]
                same = streamed["weights_sha256"] == held["weights_sha256"]
                weights = "the same" if same else "OTHER"
                print(f"Streaming has {ratio:.0%} of the rate, and {weights} weights.")
    if asked.images:
        with tempfile.TemporaryDirectory(dir=asked.folder) as folder:
            write_images(Path(folder), asked.images)
            measured(f"{asked.images:,} JPEG files of {PHOTO_SIDE}x{PHOTO_SIDE}", Path(folder))


if __name__ == "__main__":
    main()
