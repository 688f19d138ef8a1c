"""Turns what the libraries raise on a bad file into a message that names it."""

import lzma
import struct
import tarfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from ftrain.errors import FtrainError

_TRUNCATED = (EOFError, struct.error)
_DAMAGED = (
    *(OSError, ValueError, SyntaxError, KeyError, RuntimeError, TypeError, OverflowError),
    *(zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError, tokenize.TokenError),
)


@contextmanager
def naming(name: object) -> Iterator[None]:
    try:
        yield
    except FtrainError as error:
        raise FtrainError(f"{name}: {error}") from None
    except _TRUNCATED:
        raise FtrainError(f"{name}: it is truncated") from None
    except MemoryError:
        raise FtrainError(f"{name}: it declares more data than fits in memory") from None
    except _DAMAGED as error:
        raise FtrainError(f"{name}: it cannot be read ({str(error).strip()})") from None
