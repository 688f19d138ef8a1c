"""Import, fine-tune and export real ONNX files, with onnxruntime as the judge.

DATA holds mnist/ (the IDX files), cifar10/*.tar.gz (train/ and test/ class folders) and onnx/
(the four public files of docs/accuracy.md). Exits with 1 if a figure misses its mark.
"""

import argparse
import subprocess
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from torch import nn

import ftrain
from ftrain.cli._shared import table
from ftrain.datasets.dataset import Dataset
from ftrain.datasets.preprocess import Preprocess

AGREEMENT, GAP = 0.99, 0.003
# The data of each public file, and the preprocessing that it was trained with.
PUBLIC: dict[str, tuple[str, dict[str, Any]]] = {
    "lenet5_pytorch": ("mnist", {}),
    "mnist8_cntk": ("mnist", {}),
    "mnist_bn_pytorch": ("mnist", {"mean": (0.1307,), "std": (0.3081,)}),
    "resnet8_fp16_tf2onnx": ("cifar10", {"std": (1 / 255,)}),
}


class Mobile(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 16, 3, padding=1, bias=False),
            nn.BatchNorm2d(16),
            nn.ReLU6(),
            nn.MaxPool2d(3, 2, padding=1),
        )
        self.block = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding="same", groups=16),
            nn.GELU(),
            nn.Conv2d(16, 16, 1),
            nn.BatchNorm2d(16),
        )
        self.down = nn.Sequential(nn.Conv2d(16, 32, 3, 2, 1), nn.LeakyReLU(0.1))
        self.pool = nn.AvgPool2d(2)
        self.head = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(48, 10)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.stem(x)
        x = x + self.block(x)
        return self.head(torch.cat([self.down(x), self.pool(x)], 1))


def torch_exports(data: Dataset, folder: Path) -> None:
    torch.manual_seed(0)
    net, x, y = Mobile(), torch.tensor(data.train.x) / 255, torch.tensor(data.train.y)
    optimiser = torch.optim.Adam(net.parameters(), 0.005)
    for _ in range(3):
        for batch in torch.randperm(len(x)).split(64):
            optimiser.zero_grad()
            nn.functional.cross_entropy(net(x[batch]), y[batch]).backward()
            optimiser.step()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name, dynamo in (("torch_dynamo", True), ("torch_legacy", False)):
            path = folder / f"{name}.onnx"
            torch.onnx.export(net.eval(), (x[:4],), path, dynamo=dynamo, verbose=False)


def keras_exports(python: str, sets: dict[str, Dataset], folder: Path) -> None:
    for name, data in sets.items():
        np.savez(folder / f"{name}.npz", x_train=data.train.x[:10000], y_train=data.train.y[:10000])
    script = Path(__file__).with_name("keras_exports.py")
    subprocess.run([python, script, folder], check=True, capture_output=True)


def judged(path: Path, x: np.ndarray) -> np.ndarray:
    """onnxruntime's top-1 for preprocessed, channel-first samples."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    (sample,) = session.get_inputs()
    if tuple(sample.shape[1:]) != x.shape[1:]:
        x = np.moveaxis(x, 1, -1)
    x = x.astype(np.float16 if "16" in sample.type else np.float32)
    size = sample.shape[0] if isinstance(sample.shape[0], int) else 100
    batches = (x[start : start + size] for start in range(0, len(x), size))
    return np.concatenate([session.run(None, {sample.name: b})[0] for b in batches]).argmax(axis=1)


def accept(path: Path, data: Dataset, scaling: dict[str, Any], folder: Path) -> list[float]:
    x, y = Preprocess(**scaling).apply(data.test.x), data.test.y
    before = ftrain.evaluate(path, data, **scaling)
    agreement = (before.scores.argmax(axis=1) == judged(path, x)).mean()
    run = ftrain.train(path, data, epochs=1, progress=False, **scaling)
    ftrain.export(run, folder / "exported.onnx", force=True)
    exported = (judged(folder / "exported.onnx", x) == y).mean()
    return [agreement, before.accuracy, ftrain.evaluate(run, data).accuracy, exported]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("--keras", metavar="PYTHON", help="one with tensorflow, keras and tf2onnx")
    arguments = parser.parse_args()
    rows, passed = [], True
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with tarfile.open(next(arguments.data.glob("cifar10/*.tar.gz"))) as archive:
            archive.extractall(folder / "cifar10", filter="data")
        places = {"mnist": arguments.data / "mnist", "cifar10": folder / "cifar10"}
        sets = {name: ftrain.datasets.load(place) for name, place in places.items()}
        cases = {arguments.data / f"onnx/{name}.onnx": case for name, case in PUBLIC.items()}
        torch_exports(sets["cifar10"], folder)
        if arguments.keras:
            keras_exports(arguments.keras, sets, folder)
        for path in sorted(folder.glob("*.onnx")):
            cases[path] = ("mnist" if path.stem == "keras_convnet" else "cifar10", {})
        for path, (data, scaling) in cases.items():
            agreement, _, tuned, exported = figures = accept(path, sets[data], scaling, folder)
            passed &= agreement >= AGREEMENT and abs(tuned - exported) <= GAP
            rows.append([path.stem, data, *(f"{figure:.2%}" for figure in figures)])
            print(*rows[-1], file=sys.stderr)
    print(table(["file", "data", "agreement", "as imported", "after an epoch", "exported"], rows))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
