"""The accuracy benchmark's networks, as their users write them in PyTorch."""

import torch
from torch import nn

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class Block(nn.Module):
    """Two 3x3 convolutions with batch norm, around which the input skips."""

    def __init__(self, before: int, after: int, stride: int, normalise_skip: bool) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(before, after, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(after)
        self.conv2 = nn.Conv2d(after, after, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(after)
        self.skip = nn.Sequential()
        if stride > 1:
            self.skip.append(nn.Conv2d(before, after, 1, stride, bias=not normalise_skip))
            if normalise_skip:
                self.skip.append(nn.BatchNorm2d(after))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        body = self.bn2(self.conv2(torch.relu(self.bn1(self.conv1(x)))))
        return torch.relu(body + self.skip(x))


def _resnet(blocks_per_stage: int, normalise_skip: bool) -> nn.Module:
    layers = [nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()]
    before = 16
    for after in (16, 32, 64):
        for _ in range(blocks_per_stage):
            layers.append(Block(before, after, after // before, normalise_skip))
            before = after
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def resnet8() -> nn.Module:
    """MLPerf Tiny's ResNet-8."""
    return _resnet(1, normalise_skip=False)


def resnet20() -> nn.Module:
    """He et al.'s ResNet-20, with 1x1 convolutions where the skips change shape."""
    return _resnet(3, normalise_skip=True)


def vgg() -> nn.Module:
    """The zoo's `vgg`, with He's initialisation, as torchvision gives its own."""
    network = nn.Sequential()
    for before, after in ((3, 32), (32, 64), (64, 128)):
        network.extend([nn.Conv2d(before, after, 3, padding=1), nn.ReLU()])
        network.extend([nn.Conv2d(after, after, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)])
    network.extend([nn.Flatten(), nn.Linear(2048, 256), nn.ReLU(), nn.Linear(256, 10)])
    for layer in network:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
    return network


def mnist_example() -> nn.Module:
    """The layers of the MNIST classifier in PyTorch's examples."""
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Dropout(0.25), nn.Flatten(), nn.Linear(9216, 128), nn.ReLU()),
        *(nn.Dropout(0.5), nn.Linear(128, 10), nn.LogSoftmax(1)),
    )


class Recurrent(nn.Module):
    """One layer of 128 cells over 24 bands. Its last state gives the digit."""

    def __init__(self, cells: type[nn.LSTM] | type[nn.GRU]) -> None:
        super().__init__()
        self.cells = cells(24, 128, batch_first=True)
        self.head = nn.Linear(128, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.cells(x)[0][:, -1])


def _normalised(conv: nn.Conv2d) -> nn.Sequential:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU())


def ds_cnn() -> nn.Module:
    """MLPerf Tiny's keyword spotter, on 32 frames of 24 bands."""
    first = _normalised(nn.Conv2d(1, 64, (10, 4), 2, (4, 1)))
    network = nn.Sequential(nn.Unflatten(1, (1, -1)), first, nn.Dropout(0.2))
    for _ in range(4):
        network.append(_normalised(nn.Conv2d(64, 64, 3, padding=1, groups=64)))
        network.append(_normalised(nn.Conv2d(64, 64, 1)))
    network.extend([nn.Dropout(0.4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)])
    return network


class UNet(nn.Module):
    """The zoo's `unet`: three halvings, and one convolution at each size on either way."""

    def __init__(self, classes: int = 11) -> None:
        super().__init__()

        def block(before: int, after: int) -> nn.Module:
            return _normalised(nn.Conv2d(before, after, 3, padding=1, bias=False))

        self.down = nn.ModuleList([block(3, 8), block(8, 16), block(16, 32)])
        self.bottom = block(32, 32)
        self.up = nn.ModuleList(nn.ConvTranspose2d(*c, 2, 2) for c in ((32, 16), (16, 8), (8, 8)))
        self.joined = nn.ModuleList([block(48, 16), block(24, 8), block(16, 8)])
        self.head = nn.Conv2d(8, classes, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips = []
        for block in self.down:
            skips.append(block(x))
            x = nn.functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for up, block in zip(self.up, self.joined, strict=True):
            x = block(torch.cat([up(x), skips.pop()], 1))
        return self.head(x)


def pretrained(name: str, **options: int) -> nn.Module:
    """One of timm's ImageNet models, from the Hugging Face hub."""
    _allow_torchvision_for_cuda()
    import timm

    return timm.create_model(name, pretrained=True, **options)


def _allow_torchvision_for_cuda() -> None:
    """PyPI's torchvision, which timm imports, needs these beside the CPU build of PyTorch."""
    for operator in ("nms", "qnms"):
        if torch.version.cuda is None and not hasattr(torch.ops.torchvision, operator):
            schema = "(Tensor boxes, Tensor scores, float threshold) -> Tensor"
            torch.library.define(f"torchvision::{operator}", schema)
