"""What the commands have in common."""

import argparse
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

from ftrain.options import FIELDS, flag, meaning


class Result(NamedTuple):
    facts: dict[str, Any]  # printed with --json
    text: str  # printed without
    status: int = 0


def add_model(parser: argparse.ArgumentParser, **parsing: Any) -> None:
    zoo = "lenet5, lenet5-classic, mlp, vgg, cnn1x, resnet8, resnet20"
    zoo += ", ds-cnn, lstm, unet, autoencoder"
    text = f"a zoo name ({zoo}), FILE.onnx, FILE.py:NAME or a run"
    parser.add_argument("model", metavar="MODEL", help=text, **parsing)


def add_data(parser: argparse.ArgumentParser, default: str = "a shipped sample of MNIST") -> None:
    text = f"mnist, fashion-mnist, cifar10, or a file or folder (default: {default})"
    parser.add_argument("--data", metavar="D", help=text)


def add_out(parser: argparse.ArgumentParser, metavar: str, text: str, **parsing: Any) -> None:
    parser.add_argument("-o", "--out", metavar=metavar, help=text, **parsing)
    parser.add_argument("--force", action="store_true", help="overwrite what is there")


def add_options(parser: argparse.ArgumentParser, title: str, names: str) -> None:
    """Add the fields of `Recipe` and `Hardware` that `names` lists, between spaces."""
    group = parser.add_argument_group(title)
    for name in names.split():
        field = FIELDS[name]
        parsing = {k: v for k, v in field.metadata.items() if k not in ("limits", "parse")}
        parsing["help"] = meaning(field)
        group.add_argument(flag(name), default=None, **parsing)


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The shared options that the user gave, as keywords for the Python API."""
    return {k: v for k, v in vars(arguments).items() if k in FIELDS and v is not None}


def given_arguments(arguments: argparse.Namespace) -> dict[str, Any]:
    """All that the user gave, for a function whose keywords are the command's own options."""
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    return {name: given[name] for name in given.keys() - {"command", "json"}}


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Aligned columns; whole numbers go to the right."""
    cells = [[_cell(value) for value in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    right = [any(isinstance(row[index], int) for row in rows) for index in range(len(header))]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if numeric else cell.ljust(width)
            for cell, width, numeric in zip(line, widths, right, strict=True)
        ).rstrip()
        for line in cells
    )


def _cell(value: Any) -> str:
    """Line breaks and terminal codes in a user's names are shown, not obeyed."""
    text = f"{value:,}" if isinstance(value, int) else str(value)
    return "".join(repr(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)
