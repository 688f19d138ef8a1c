"""Writing files so that a crash or a full disk leaves the old one whole."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ftrain.errors import FtrainError

PathLike = str | os.PathLike[str]

# A run that has just been killed may hold its lock a moment longer.
_DYING_SECONDS = 1
# A longer list holds samples.
_MOST_PATHS = 4


def write_atomically(path: PathLike, content: bytes | memoryview) -> None:
    """A file that is replaced keeps its permissions."""
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        with open(
            temporary, "wb", opener=lambda name, flags: _open_like(target, name, flags)
        ) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        kept = "; its earlier contents are kept" if target.is_file() else ""
        raise FtrainError(f"cannot write {path}: {error.strerror}{kept}") from None
    finally:
        temporary.unlink(missing_ok=True)


def _open_like(original: Path, name: str, flags: int) -> int:
    """Create a file with the original's owner and mode, if there is an original."""
    if not original.is_file():
        return os.open(name, flags, 0o666)
    status = original.stat()
    descriptor = os.open(name, flags, 0o600)
    # Only root may give a file away, and some file systems have no modes.
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.fchown(descriptor, owner, group)
    with suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
    return descriptor


def refuse_to_overwrite(path: PathLike, force: bool, inputs: Iterable[object] = ()) -> None:
    """Refuse to replace a file without `force`, and even with it, one that the command reads.

    `inputs` are the command's models and data, as the user gave them.
    """
    if Path(path).is_dir():
        raise FtrainError(f"{path} is a folder; name a file")
    if not Path(path).exists():
        return
    places = (Path(path), *Path(path).absolute().parents, *Path(path).resolve().parents)
    for source in paths_among(inputs):
        if any(place.samefile(source) for place in places):
            role = f"part of the input {source}" if source.is_dir() else "an input"
            raise FtrainError(f"{path} is {role}, which is never overwritten; choose another name")
    if not force:
        raise FtrainError(f"{path} exists; choose another name, or overwrite it with --force")


def paths_among(inputs: Iterable[object]) -> Iterator[Path]:
    """The files and folders that models and data name: paths, `FILE.py:NAME`, or lists of them."""
    for source in inputs:
        if isinstance(source, tuple | list) and len(source) <= _MOST_PATHS:
            yield from paths_among(source)
        elif isinstance(source, str | os.PathLike):
            name = os.path.expanduser(source)
            yield from (Path(n) for n in (name, name.rpartition(":")[0]) if os.path.exists(n))
        elif origin := getattr(source, "source", None):  # a data set that has been read
            yield from paths_among([origin])


@contextmanager
def sole_writer(path: PathLike) -> Iterator[None]:
    """Keep other processes from writing `path`, and clear away what a killed one left."""
    import filelock

    target = Path(path).resolve()
    lock = filelock.FileLock(target.with_name(f".{target.name}.lock"))
    try:
        lock.acquire(timeout=_DYING_SECONDS)
    except filelock.Timeout:
        raise FtrainError(f"another run is writing {path}") from None
    except OSError as error:
        raise FtrainError(f"cannot write {path}: {error.strerror}") from None
    try:
        for sibling in target.parent.glob(".*.tmp"):
            if sibling.name.rsplit(".", 2)[0] == f".{target.name}":
                sibling.unlink()
        yield
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
