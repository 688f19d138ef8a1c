"""The accuracy benchmark's data: the same arrays for ftrain and PyTorch, decoded once."""

from pathlib import Path

import numpy as np
from PIL import Image

from ftrain import datasets

Arrays = dict[str, np.ndarray]

FILES = {
    "mnist": "mnist",
    "cifar": "cifar10/cifar10-jpeg-60k.tar.gz",
    "cifar-subset": "cifar10/cifar10-jpeg-12k.tar.gz",
    "spoken-digits": "speech/spoken-digits-logmel.npz",
    "camvid": "segmentation/camvid-72x96.npz",
}


def load(name: str, folder: Path, cache: Path) -> Arrays:
    """One of `FILES` in `folder`, or "five-classes"."""
    if FILES.get(name, "").endswith(".npz"):
        with np.load(folder / FILES[name]) as file:
            return {key: _channels_first(array) for key, array in file.items()}
    cached = cache / f"{name}.npz"
    if not cached.exists():
        if name == "five-classes":
            arrays = _five_classes(load("cifar-subset", folder, cache))
        else:
            read = datasets.load(folder / FILES[name])
            arrays = {"x_train": read.train.x, "y_train": read.train.y}
            arrays |= {"x_test": read.test.x, "y_test": read.test.y}
        cache.mkdir(parents=True, exist_ok=True)
        np.savez(cached, **arrays)
    with np.load(cached) as file:
        return dict(file)


def first_of_each_class(arrays: Arrays, train: int, test: int, classes: int = 10) -> Arrays:
    """That many training and test samples of each of the first classes."""
    taken = {}
    for split, count in (("train", train), ("test", test)):
        x, y = arrays[f"x_{split}"], arrays[f"y_{split}"]
        samples = np.concatenate([np.flatnonzero(y == label)[:count] for label in range(classes)])
        taken |= {f"x_{split}": x[samples], f"y_{split}": y[samples]}
    return taken


def _channels_first(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array.transpose(0, 3, 1, 2)) if array.ndim == 4 else array


def enlarged(x: np.ndarray, size: int) -> np.ndarray:
    images = map(Image.fromarray, x.transpose(0, 2, 3, 1))
    resized = [image.resize((size, size), Image.Resampling.BILINEAR) for image in images]
    return _channels_first(np.stack(resized))


def _five_classes(cifar: Arrays) -> Arrays:
    """500 training and 1,000 test images, enlarged to 64x64."""
    arrays = first_of_each_class(cifar, 100, 200, classes=5)
    return arrays | {name: enlarged(arrays[name], 64) for name in ("x_train", "x_test")}
