"""`file.py:name`: a model from the user's own Python file."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from ftrain.errors import FtrainError


def split(source: str) -> tuple[Path, str] | None:
    """The file and the name, if `source` is of this form."""
    if source.endswith(".py"):
        raise FtrainError(f"say which model of the file to take: {source}:NAME")
    file, _, name = source.rpartition(":")
    return (Path(file), name) if file.endswith(".py") else None


def look_up(file: Path, name: str) -> Any:
    if not file.is_file():
        raise FtrainError(f"{file}: no such file")
    with errors_of(file):
        script = _run(file.resolve(), file.read_bytes())
    if not hasattr(script, name):
        names = [
            key
            for key, value in vars(script).items()
            if callable(value) and getattr(value, "__module__", "") == script.__name__
        ]
        raise FtrainError(f"{file} has no {name!r}; it defines {', '.join(names) or 'no class'}")
    return getattr(script, name)


@lru_cache(maxsize=8)
def _run(file: Path, content: bytes) -> ModuleType:
    """Once for each content. The file may import those beside it, as a script can."""
    spec = importlib.util.spec_from_file_location(f"_ftrain_script_{file.stem}", file)
    assert spec
    script = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.parent))
    try:
        exec(compile(content, file, "exec"), vars(script))
    finally:
        sys.path.remove(str(file.parent))
    return script


@contextmanager
def errors_of(file: Path) -> Iterator[None]:
    """Report what the user's code raises, with its line."""
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {f.lineno}" for f in frames if Path(f.filename) == file.resolve()]
        kind = "" if isinstance(error, FtrainError) else f"{type(error).__name__}: "
        raise FtrainError(f"{file}{lines[-1] if lines else ''}: {kind}{error}") from error
