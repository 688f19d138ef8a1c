"""Reading a table's cells from text, a workbook or Parquet."""

import bz2
import gzip
import io
import logging
import lzma
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd

from ftrain.datasets import headers, numerals
from ftrain.datasets.archives import PARQUET_SUFFIXES
from ftrain.datasets.cells import Cells, column_of, convert_numbers, from_frame
from ftrain.datasets.lazy import check_size
from ftrain.datasets.preprocess import Column
from ftrain.errors import FtrainError

log = logging.getLogger(__name__)

# What Excel saves. The last decodes nearly anything, so it yields to the others.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_PIECE = 1 << 22


def read_cells(name: str, file: Path | bytes, expected: tuple[Column, ...] = ()) -> Cells:
    """The format goes by the file's `name`. `expected` are the columns of a model."""
    name = name.lower()
    check_size(4 * (file.stat().st_size if isinstance(file, Path) else len(file)))
    content = file.read_bytes() if isinstance(file, Path) else file
    if name.endswith(PARQUET_SUFFIXES):
        return from_frame(_parquet(content))
    if name.endswith(".xlsx"):
        text = _largest_sheet(name, content)
    else:
        text = _decoded(_unpacked(content, Path(name).suffix))
    return _from_text(text, expected)


def _parquet(content: bytes) -> pd.DataFrame:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError:
        raise FtrainError("reading Parquet needs pyarrow: pip install pyarrow") from None
    try:
        file = parquet.ParquetFile(io.BytesIO(content))
        check_size(8 * file.metadata.num_rows * file.metadata.num_columns)
        return file.read().to_pandas()
    except (ArrowException, AttributeError, AssertionError, IndexError) as error:
        raise FtrainError(f"it cannot be read ({error})") from None


def _unpacked(content: bytes, suffix: str) -> bytes:
    if suffix not in _OPENERS:
        return content
    unpacked = bytearray()
    with _OPENERS[suffix](io.BytesIO(content)) as file:
        while piece := file.read(_PIECE):
            unpacked += piece
            check_size(4 * len(unpacked))
    return bytes(unpacked)


def _decoded(content: bytes) -> str:
    matches = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=9)
    text = str(min(matches, key=lambda match: match.encoding == "cp1252", default="\0"))
    if "\0" in text:
        raise FtrainError("it is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _largest_sheet(name: str, content: bytes) -> str:
    """As CSV. Other sheets tend to hold a cover page, notes or a summary."""
    with zipfile.ZipFile(io.BytesIO(content)) as packed:
        check_size(4 * sum(member.file_size for member in packed.infolist()))
    book = io.BytesIO(content)
    sheets = pd.read_excel(book, None, header=None, na_filter=False, engine="openpyxl")
    largest = max(sheets, key=lambda sheet: (sheets[sheet] != "").to_numpy().sum())
    if len(sheets) > 1:
        log.info("Of the %d sheets in %s, the largest is read: %r.", len(sheets), name, largest)
    return sheets[largest].to_csv(index=False, header=False)


def _from_text(text: str, expected: tuple[Column, ...]) -> Cells:
    separator, sample = headers.sniff(text)
    features = {column.name.casefold() for column in expected if column.features and column.name}
    header, first = headers.find_header(sample, features)
    width = max(len(headers.trimmed(row)) for row in (header, *sample[first:]))
    body = text.split("\n", first)[-1]
    has_points = _has_cell(body, separator, numerals.DECIMAL_POINT)
    # Where no cell shows that points mark decimals, 2.940 may be 2940.
    as_text = not has_points and _has_cell(body, separator, numerals.GROUPED)
    frame = _parse(text, separator, first, max(map(len, sample[first:])), as_text)
    filled = frame.notna().to_numpy()
    frame, filled = frame[filled.any(axis=1)], filled[filled.any(axis=1)]
    if len(frame) > 1 and _is_total(frame.iloc[-1, int(filled[-1].argmax())], frame):
        frame, filled = frame.iloc[:-1], filled[:-1]
    if frame.empty:
        raise FtrainError("it has no rows of data")
    names = [numerals.plain(name) for name in header] + [""] * frame.shape[1]
    used = [int(c) for c in np.flatnonzero(filled.any(axis=0) | _are_named(names, frame))]
    lines = frame.index.to_numpy() + first + 1
    limit = len(headers.trimmed(header)) or width
    if used[-1] >= limit:
        row = int(filled[:, limit:].any(axis=1).argmax())
        raise FtrainError(f"row {lines[row]} has more cells than the {limit} expected")
    if not header:
        used = _in_their_places(used, frame.shape[1], expected)
    columns = [column_of(frame[c]) for c in used]
    cells = Cells([names[c] for c in used], columns, lines, first_line=first + 1)
    convert_numbers(cells, separator, has_points)
    return cells


def _in_their_places(used: list[int], width: int, expected: tuple[Column, ...]) -> list[int]:
    """Without names, a column that happens to be empty in these rows must still be counted."""
    roles = [column.role for column in expected]
    unlabelled = len(roles) - roles.count("label")
    counts = (len(roles), unlabelled, unlabelled - roles.count("unused"))
    between = range(used[0], used[-1] + 1)
    choices = (range(width), range(used[-1] + 1), between, used)
    return list(next((choice for choice in choices if len(choice) in counts), between))


def _are_named(names: list[str], frame: pd.DataFrame) -> np.ndarray:
    return np.array([bool(name) for name in names[: frame.shape[1]]])


def _has_cell(text: str, separator: str, number: str) -> bool:
    """Whether some cell is a number of this pattern, which has a point."""
    if "." not in text:
        return False
    edge = re.escape(separator)
    number = number.replace(r"[\d,]", r"[\d]") if separator == "," else number
    padding = rf"[^\w.,\n{edge}]{{0,8}}"
    return bool(re.search(rf"(?m)(?:^|{edge}){padding}{number}{padding}(?:{edge}|$)", text))


def _is_total(cell: object, frame: pd.DataFrame) -> bool:
    """A spreadsheet's last row of sums starts with a word that no other row has."""
    named = isinstance(cell, str) and cell.casefold().strip(": ") in ("total", "totals", "sum")
    return named and not frame.iloc[:-1].isin([cell]).to_numpy().any()


def _parse(text: str, separator: str, first: int, width: int, as_text: bool) -> pd.DataFrame:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `column_of` deals with mixtures
        return pd.read_csv(
            io.BytesIO(text.encode()),
            sep=r"\s+" if separator == " " else separator,
            skiprows=first,
            names=range(width),
            dtype=object if as_text else None,
            index_col=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            na_values=[cell for cell in numerals.EMPTY if cell != "-"],
            keep_default_na=False,
            low_memory=width < 1000,  # reading in pieces takes time by the square of the width
        )
