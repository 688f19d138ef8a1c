"""Finding a target's file, and checking what it says."""

import dataclasses
import difflib
import os
import reprlib
from pathlib import Path
from typing import Any

import platformdirs
import tomli

from ftrain.errors import FtrainError
from ftrain.targets.target import BOARDS, ECP5_PART, Target
from ftrain.utilities.files import PathLike

DEFAULT_TARGET = "ecp5-85f"
_LARGEST_FILE = 1 << 16
_KEYS = {field.name: field for field in dataclasses.fields(Target) if field.metadata}


def user_folder() -> Path:
    """Where users keep targets that they want to call by name."""
    folder = os.environ.get("FTRAIN_TARGETS")
    return Path(folder) if folder else platformdirs.user_config_path("ftrain") / "targets"


def list_targets() -> list[Target]:
    """The shipped targets, then the user's."""
    return [_load(path) for path in _named_files().values()]


def load_target(source: Target | PathLike | None = None) -> Target:
    """The target with this name, or in this TOML file; by default the ECP5-85F."""
    if isinstance(source, Target):
        return source
    name, known = os.fspath(DEFAULT_TARGET if source is None else source), _named_files()
    if name.lower() in known:
        return _load(known[name.lower()])
    if Path(name).is_file():
        return _load(Path(name))
    raise FtrainError(f"{name} is no file, and no known target: {', '.join(known)}")


def _named_files() -> dict[str, Path]:
    """A user's file cannot take a shipped name, which must mean the same everywhere."""
    files = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
    for path in sorted(user_folder().glob("*.toml")):
        if files.setdefault(path.stem.lower(), path) != path:
            raise FtrainError(f"{path}: a target named {path.stem} exists already; rename the file")
    return files


def _load(path: Path) -> Target:
    values = _values(path, ())
    missing = [
        key
        for key, field in _KEYS.items()
        if key not in values and field.default is dataclasses.MISSING
    ]
    if missing:
        raise FtrainError(
            f"{path} lacks {', '.join(missing)}; add each, or start from a known target with "
            f'based_on = "{DEFAULT_TARGET}"'
        )
    if values["family"] == "ecp5" and not ECP5_PART.fullmatch(values["part"]):
        raise FtrainError(
            f"{path}: an ECP5's part is written as LFE5U-85F-8BG381C, not {values['part']!r}"
        )
    target = Target(name=path.stem, **values)
    if target.board and BOARDS[target.board] != target.family:
        raise FtrainError(f"{path}: the {target.board}'s family is {BOARDS[target.board]}")
    return target


def _values(path: Path, heirs: tuple[Path, ...]) -> dict[str, Any]:
    """The file's checked keys, over those of the target that it is based on."""
    table = _table(path)
    base = table.pop("based_on", None)
    values = {key: _checked(path, key, value) for key, value in table.items()}
    if base is None:
        return values
    known = _named_files()
    if not isinstance(base, str) or base not in known:
        raise FtrainError(f"{path}: based_on must be one of {', '.join(known)}")
    if known[base] in heirs:
        raise FtrainError(f"{path}: based_on leads in a circle")
    inherited = _values(known[base], (*heirs, path))
    own = values.get("sources", ())
    topics = {source.partition(":")[0] for source in own}
    if "watts" in values:  # the base's source is that of another figure
        topics.add("Power")
    kept = (s for s in inherited.get("sources", ()) if s.partition(":")[0] not in topics)
    return {**inherited, **values, "sources": (*own, *kept)}


def _table(path: Path) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise FtrainError(f"{path} is no target: it has over {_LARGEST_FILE:,} bytes")
        wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))  # as PowerShell writes
        return tomli.loads(content.decode("utf-16" if wide else "utf-8-sig"))
    except OSError as error:
        raise FtrainError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise FtrainError(f"{path} is not a TOML file: {error}") from None


def _checked(path: Path, key: str, value: Any) -> Any:
    if key not in _KEYS:
        near = difflib.get_close_matches(key.lower(), [*_KEYS, "based_on"], 1)
        remedy = f"did you mean {near[0]}?" if near else f"the keys are {', '.join(_KEYS)}"
        raise FtrainError(f"{path}: unknown key {reprlib.repr(key)}; {remedy}")
    rules = _KEYS[key].metadata
    kind = rules["kind"]
    if kind is int and type(value) is float and value.is_integer():  # as in 512e6
        value = int(value)
    if type(value) not in ((int, float) if kind is float else (kind,)) or not rules["test"](value):
        raise FtrainError(f"{path}: {key} must be {rules['allowed']}, not {reprlib.repr(value)}")
    return tuple(value) if kind is list else kind(value)
