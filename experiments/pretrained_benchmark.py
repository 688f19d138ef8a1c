"""How far the logits of timm's pretrained models are from PyTorch's, as modules and as ONNX.

python -m experiments.pretrained_benchmark --data FOLDER
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch

import ftrain
from experiments import accuracy_data, torch_networks

MODELS = (
    "resnet18.a1_in1k",
    "mobilenetv2_100.ra_in1k",
    "mobilenetv3_small_100.lamb_in1k",
    "efficientnet_b0.ra_in1k",
)


def compare(name: str, x: np.ndarray, bits: int | None) -> None:
    module = torch_networks.pretrained(name).eval()
    with torch.no_grad():
        wanted = module(torch.from_numpy(x)).numpy()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        torch.onnx.export(module, (torch.from_numpy(x[:1]),), path, verbose=False)
        for kind, source in (("module", module), ("ONNX", path)):
            found = ftrain.predict(source, x, bits=bits).outputs
            error = np.sqrt(np.square(found - wanted).mean()) / wanted.std()
            agreed = (found.argmax(axis=1) == wanted.argmax(axis=1)).mean()
            print(f"| `{name}` | {kind} | {error:.1%} | {agreed:.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=MODELS)
    parser.add_argument("--data", type=Path, default=Path(), help="as for accuracy_benchmark")
    parser.add_argument("--cache", type=Path, default=Path("build/accuracy"), help="decoded data")
    parser.add_argument("--size", type=int, default=96, help="of the images")
    parser.add_argument("--bits", type=int, help="by default, what ftrain chooses")
    arguments = parser.parse_args()
    cifar = accuracy_data.load("cifar-subset", arguments.data, arguments.cache)
    images = accuracy_data.first_of_each_class(cifar, 0, 10)["x_test"]
    x = accuracy_data.enlarged(images, arguments.size) / 255
    mean, std = (np.reshape(torch_networks.IMAGENET[key], (3, 1, 1)) for key in ("mean", "std"))
    print("| Model | As | Error of the logits | Top-1 agrees |\n|---|---|---|---|")
    for name in arguments.names:
        compare(name, ((x - mean) / std).astype(np.float32), arguments.bits)


if __name__ == "__main__":
    main()
