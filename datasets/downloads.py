"""The public data sets that have a name. Each is fetched once, and checked on every use."""

import logging
from dataclasses import dataclass
from pathlib import Path

from ftrain.errors import FtrainError
from ftrain.utilities.folders import cache_folder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Download:
    mirrors: tuple[str, ...]
    files: dict[str, str]  # SHA-256 by name
    classes: tuple[str, ...] = ()


def _idx_files(*hashes: str) -> dict[str, str]:
    contents = ("images-idx3", "labels-idx1")
    names = (f"{split}-{content}-ubyte.gz" for split in ("train", "t10k") for content in contents)
    return dict(zip(names, hashes, strict=True))


DOWNLOADS = {
    "mnist": Download(
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        _idx_files(
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    ),
    "fashion-mnist": Download(
        ("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
        _idx_files(
            "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84",
            "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845",
            "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073",
            "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5",
        ),
        (
            "T-shirt",
            "trouser",
            "pullover",
            "dress",
            "coat",
            "sandal",
            "shirt",
            "sneaker",
            "bag",
            "boot",
        ),
    ),
    "cifar10": Download(
        ("https://www.cs.toronto.edu/~kriz/",),
        {
            "cifar-10-binary.tar.gz": (
                "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
            )
        },
    ),
}


def fetch(name: str) -> Path:
    """The folder that holds the data set's files."""
    import pooch

    download, folder = DOWNLOADS[name], cache_folder(f"data/{name}")
    pooch.get_logger().setLevel(logging.WARNING)
    for file, sha256 in download.files.items():
        for mirror in download.mirrors:
            if not (folder / file).exists():
                log.info("Downloading %s%s", mirror, file)
            try:
                pooch.retrieve(mirror + file, f"sha256:{sha256}", file, folder)
                break
            except (OSError, ValueError) as error:
                problem = "its checksum is wrong" if isinstance(error, ValueError) else str(error)
        else:
            raise FtrainError(f"cannot download {file}: {problem}; --data also takes a folder")
    return folder
