"""A table, from a file or a DataFrame, as columns of numbers or of text."""

import dataclasses
import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ftrain.datasets import numerals
from ftrain.errors import FtrainError

_MOST_NUMBERED_CATEGORIES = 12  # such as 1st, 2nd, 3rd
_DOLLARS = re.compile(r"[$£¥] ?\d+,\d{3}\b")  # whose commas mark thousands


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


def from_frame(frame: pd.DataFrame) -> Cells:
    if frame.empty:
        raise FtrainError("it has no rows of data")
    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    names = ["" if unnamed else numerals.plain(str(name)) for name in frame.columns]
    cells = Cells(names, [column_of(series) for _, series in frame.items()], np.arange(len(frame)))
    convert_numbers(cells, ",", has_points=True)
    return cells


def column_of(series: pd.Series) -> np.ndarray:
    """A pandas column as one of `Cells`."""
    series = series.dt.total_seconds() if series.dtype.kind == "m" else series
    if series.dtype.kind in "iuf":
        return series.to_numpy(np.float64, na_value=np.nan)
    codes, distinct = pd.factorize(series)
    texts = [numerals.plain(str(cell)) for cell in distinct]
    empty = set(numerals.EMPTY) - ({"-"} if "+" in texts else set())
    return np.array([*(None if t in empty else t for t in texts), None], object)[codes]


def convert_numbers(cells: Cells, separator: str, has_points: bool) -> None:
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
    if has_commas or any(
        re.fullmatch(numerals.GROUPED, cell) and cell.count(".") > 1 for cell in written
    ):
        return ",", ""
    if has_points or any(
        cell.count(",") > 1 or re.fullmatch(numerals.DECIMAL_POINT, cell) for cell in written
    ):
        return ".", ""
    return (",", ".") if separator == ";" else (".", ",")


def _may_be_grouped(cells: np.ndarray) -> bool:
    """No format of decimals writes both 940 and 2.940."""
    padded = any(cell.endswith("0") and re.fullmatch(numerals.GROUPED, cell) for cell in cells)
    return padded and any(cell.isdecimal() for cell in cells)


def _in_doubt(cell: str, mark: str) -> bool:
    return bool(re.fullmatch(rf"\d+{re.escape(mark)}\d{{3}}", numerals.digits(cell)))
