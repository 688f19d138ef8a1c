"""The files of a folder, or of a tar or zip archive, which is never unpacked to disk."""

import os
import tarfile
import zipfile
from pathlib import Path, PurePosixPath

from ftrain.datasets.lazy import check_size
from ftrain.errors import FtrainError

MAX_FILES = 5_000_000
SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".pgm", ".ppm")
PARQUET_SUFFIXES = (".parquet", ".pq")
_TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".data")
TABLE_SUFFIXES = (
    *(text + packed for text in _TEXT_SUFFIXES for packed in ("", ".gz", ".bz2", ".xz")),
    *(".xlsx", *PARQUET_SUFFIXES),
)

# By their relative path: where a file is, or what it holds.
Files = dict[PurePosixPath, Path | bytes]


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def folder_files(folder: Path) -> Files:
    files: Files = {}
    for parent, folders, names in os.walk(folder, followlinks=True):
        here = Path(parent)
        real = here.resolve()
        # A link to a folder above would never end.
        folders[:] = [
            name
            for name in folders
            if not is_hidden(name) and not real.is_relative_to((here / name).resolve())
        ]
        relative = PurePosixPath(here.relative_to(folder).as_posix())
        files.update((relative / name, here / name) for name in names if not is_hidden(name))
        _check_count(files)
    return files


def archive_files(path: Path) -> Files:
    files: Files = {}
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            check_size(sum(member.file_size for member in members))
            files = {PurePosixPath(member.filename): archive.read(member) for member in members}
    else:
        size = 0
        with tarfile.open(path, "r|*") as tar:
            for entry in tar:
                check_size(size := size + entry.size)
                _check_count(files)
                if entry.isfile() and (content := tar.extractfile(entry)):
                    files[PurePosixPath(entry.name)] = content.read()
    return {name: file for name, file in files.items() if not any(map(is_hidden, name.parts))}


def _check_count(files: Files) -> None:
    if len(files) > MAX_FILES:
        raise FtrainError(f"it has over {MAX_FILES:,} files")
