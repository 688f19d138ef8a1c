"""A table, from a file or a DataFrame, as columns of numbers or of text."""

import bz2
import dataclasses
import gzip
import io
import logging
import lzma
import re
import warnings
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd

from ftrain.datasets import headers, numerals
from ftrain.datasets.archives import PARQUET_SUFFIXES
from ftrain.datasets.dataset import check_size
from ftrain.datasets.preprocess import Column
from ftrain.errors import FtrainError

log = logging.getLogger(__name__)

_ENCODINGS = [
    "utf_8",
    "utf_16",
    "cp1252",
]  # what Excel saves; the last would decode nearly anything
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_PIECE = 1 << 22
_MOST_NUMBERED_CATEGORIES = 12  # such as 1st, 2nd, 3rd
_DOLLARS = re.compile(r"[$£¥] ?\d+,\d{3}\b")  # whose commas mark thousands
_GROUPED = r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+"


@dataclass(frozen=True)
class Cells:
    """A column is float64 with NaN where empty, or objects: text, with None where empty."""

    names: list[str]  # empty strings where there is no header
    columns: list[np.ndarray]
    lines: np.ndarray  # each row's line in the file, from 1; or its position in a DataFrame
    written: dict[int, np.ndarray] = field(default_factory=dict)  # text that became numbers
    faults: dict[int, FtrainError] = field(default_factory=dict)  # why numbers stayed text
    first_line: int = 0  # below the header

    def title(self, column: int) -> str:
        return f"column {self.names[column]!r}" if self.names[column] else f"column {column}"

    def error(self, row: int, column: int, problem: str) -> FtrainError:
        return FtrainError(f"row {self.lines[row]}, {self.title(column)}: {problem}")

    def rows(self, kept: np.ndarray) -> "Cells":
        return dataclasses.replace(
            self,
            columns=[column[kept] for column in self.columns],
            lines=self.lines[kept],
            written={index: column[kept] for index, column in self.written.items()},
        )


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


def from_frame(frame: pd.DataFrame) -> Cells:
    if frame.empty:
        raise FtrainError("it has no rows of data")
    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    names = ["" if unnamed else numerals.plain(str(name)) for name in frame.columns]
    cells = Cells(names, [_column(series) for _, series in frame.items()], np.arange(len(frame)))
    _convert_numbers(cells, ",", has_points=True)
    return cells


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
    as_text = not has_points and _has_cell(body, separator, _GROUPED)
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
    columns = [_column(frame[c]) for c in used]
    cells = Cells([names[c] for c in used], columns, lines, first_line=first + 1)
    _convert_numbers(cells, separator, has_points)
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
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `_column` deals with mixtures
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


def _column(series: pd.Series) -> np.ndarray:
    series = series.dt.total_seconds() if series.dtype.kind == "m" else series
    if series.dtype.kind in "iuf":
        return series.to_numpy(np.float64, na_value=np.nan)
    codes, distinct = pd.factorize(series)
    texts = [numerals.plain(str(cell)) for cell in distinct]
    empty = set(numerals.EMPTY) - ({"-"} if "+" in texts else set())
    return np.array([*(None if t in empty else t for t in texts), None], object)[codes]


def _convert_numbers(cells: Cells, separator: str, has_points: bool) -> None:
    """Turn into numbers the columns of text that mostly look like numbers."""
    texts: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    fractional = None
    for index, column in enumerate(cells.columns):
        if column.dtype == object:
            codes, distinct = pd.factorize(column)
            many = len(distinct) > _MOST_NUMBERED_CATEGORIES
            numeric = np.array([_looks_numeric(cell, many) for cell in distinct], bool)
            if 2 * numeric[codes[codes >= 0]].sum() >= (codes >= 0).sum():
                texts[index] = codes, distinct
        elif np.isinf(column).any():
            raise cells.error(int(np.isinf(column).argmax()), index, "infinity is no usable number")
        elif not fractional and (rows := np.flatnonzero(column % 1 > 0)).size:
            fractional = (int(rows[0]), index)
    written = {numerals.digits(cell) for _, distinct in texts.values() for cell in distinct}
    has_commas = any(map(numerals.DECIMAL_COMMA.fullmatch, written))
    if has_commas and fractional:
        raise cells.error(*fractional, "a point, in a file with decimal commas, is ambiguous")
    has_points |= any(_DOLLARS.search(cell) for _, distinct in texts.values() for cell in distinct)
    decimal, doubtful = _decimal_mark(written, separator, has_commas, has_points)
    for index, (codes, distinct) in texts.items():
        values = np.array([*(numerals.number(cell, decimal) for cell in distinct), np.nan])
        sign = "." if doubtful and _may_be_grouped(distinct) else doubtful
        if doubts := [n for n, cell in enumerate(distinct) if sign and _in_doubt(cell, sign)]:
            mark, cell = "comma" if sign == "," else "point", distinct[doubts[0]]
            problem = f"the {mark} in {cell!r} may mark thousands or decimals; save plain numbers"
            raise cells.error(int((codes == doubts[0]).argmax()), index, problem)
        if (bad := np.flatnonzero(np.isnan(values[:-1]))).size:
            problem = f"{distinct[bad[0]]!r} is no plain number"
            cells.faults[index] = cells.error(int((codes == bad[0]).argmax()), index, problem)
        else:
            cells.written[index], cells.columns[index] = cells.columns[index], values[codes]


def _looks_numeric(cell: str, with_unit: bool) -> bool:
    if numerals.is_date(cell):
        return False
    numeric = numerals.NUMERIC.fullmatch(cell) or numerals.digits(cell)
    return bool(numeric or (with_unit and numerals.WITH_UNIT.fullmatch(cell)))


def _decimal_mark(
    written: set[str], separator: str, has_commas: bool, has_points: bool
) -> tuple[str, str]:
    """The file's decimal mark, and the mark whose meaning nothing in it shows, if there is one."""
    if has_commas or any(re.fullmatch(_GROUPED, cell) and cell.count(".") > 1 for cell in written):
        return ",", ""
    if has_points or any(
        cell.count(",") > 1 or re.fullmatch(numerals.DECIMAL_POINT, cell) for cell in written
    ):
        return ".", ""
    return (",", ".") if separator == ";" else (".", ",")


def _may_be_grouped(cells: np.ndarray) -> bool:
    """No format of decimals writes both 940 and 2.940."""
    padded = any(cell.endswith("0") and re.fullmatch(_GROUPED, cell) for cell in cells)
    return padded and any(cell.isdecimal() for cell in cells)


def _in_doubt(cell: str, mark: str) -> bool:
    return bool(re.fullmatch(rf"\d+{re.escape(mark)}\d{{3}}", numerals.digits(cell)))
