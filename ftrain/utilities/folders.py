"""Where ftrain keeps what it downloads and builds."""

import atexit
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """A folder that exists and is writable, under `$FTRAIN_CACHE` or the user's cache."""
    folder = Path(os.environ.get("FTRAIN_CACHE") or platformdirs.user_cache_dir("ftrain")) / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return folder
    except OSError:
        pass
    folder = _temporary_cache() / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@cache
def _temporary_cache() -> Path:
    folder = tempfile.mkdtemp(prefix="ftrain-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
