"""Filling a folder with generated files, without harming what the user keeps there."""

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from ftrain.errors import FtrainError
from ftrain.utilities.files import PathLike, paths_among, refuse_to_overwrite, write_atomically


def claim(
    folder: PathLike, names: Iterable[str], force: bool, inputs: Iterable[object] = ()
) -> None:
    """Refuse, before any work or any write, if one of the files cannot be had."""
    if Path(folder).exists() and not Path(folder).is_dir():
        raise FtrainError(f"{folder} is a file; name a folder")
    read = [path for path in paths_among(inputs) if path.is_file()]
    for name in names:
        refuse_to_overwrite(Path(folder, name), force, read)


def write_files(folder: PathLike, files: Mapping[str, str | bytes], force: bool) -> None:
    claim(folder, files, force)
    for name, content in files.items():
        path = Path(folder, name)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FtrainError(f"cannot make the folder {path.parent}: {error.strerror}") from None
        write_atomically(path, content.encode() if isinstance(content, str) else content)


def render(package: str, template: str, **values: Any) -> str:
    """Fill in the package's Jinja template `TEMPLATE.j2`."""
    return _templates(package).get_template(f"{template}.j2").render(values)


@cache
def _templates(package: str) -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package, ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
