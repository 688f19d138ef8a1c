"""The shape of a table's text: its separator, its header, and the row where the data starts."""

import csv
import io
import itertools
from collections import Counter

import numpy as np

from ftrain.datasets import names, numerals
from ftrain.errors import FtrainError

_SEPARATORS = "\t;|, "
_LINES_SAMPLED = 200
_FEWEST_COMPARED = 8  # rows or columns, to tell a header of numbers from data

Rows = list[list[str]]


def sniff(text: str) -> tuple[str, Rows]:
    """The separator that cuts most lines alike, and the first rows."""
    lines = [line.strip(" \n") for line in itertools.islice(io.StringIO(text), _LINES_SAMPLED)]
    best: tuple[float, str, Rows] = (0, ",", [[line] for line in lines])
    for separator in _SEPARATORS:
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            continue
        widths = Counter(len(row) for row in rows if len(trimmed(row)) > 1)
        agreeing = max(widths.values(), default=0)
        # A later separator must do clearly better: commas and spaces also occur within cells.
        if agreeing > 1.25 * best[0]:
            best = (agreeing, separator, rows)
    if not any(map(trimmed, best[2])):
        raise FtrainError("it is empty")
    return best[1], best[2]


def trimmed(row: list[str]) -> list[str]:
    end = len(row)
    while end and not row[end - 1].strip():
        end -= 1
    return row[:end]


def find_header(rows: Rows, expected: set[str]) -> tuple[list[str], int]:
    """The header, if any, and the first row of data. Titles and units around it are passed over.

    `expected` has the names of a model's features, in lower case.
    """
    width = Counter(len(trimmed(row)) for row in rows if _filled(row)).most_common(1)[0][0]
    full = [index for index, row in enumerate(rows) if 2 * len(_filled(row)) > width]
    full = full or [index for index, row in enumerate(rows) if _filled(row)]
    table = [(rows[index] + [""] * width)[:width] for index in full]
    later = list(zip(*table[len(table) // 2 :], strict=True))
    numeric = [c for c in range(width) if 2 * sum(map(_is_text, later[c])) < len(later[c])]

    def is_heading(position: int) -> bool:
        row = table[position]
        if position == 0:
            cells = {numerals.plain(cell).casefold() for cell in row}
            if (len(expected) > 1 and expected <= cells) or _is_numbered(row, table[1:]):
                return True
        if numeric:
            texts = sum(_is_text(row[c]) for c in numeric)
            filled = sum(row[c].strip() not in numerals.EMPTY for c in numeric)
            return 2 * texts >= len(numeric) or texts == filled > 0  # the latter are units
        if position or any(numerals.is_date(cell) for cell in row):
            return False
        if expected:
            return not expected.isdisjoint(cells)
        return not any(row[c] == other[c] for other in table[1:] for c in range(width))

    headings = list(itertools.takewhile(is_heading, range(len(table))))
    if len(headings) == len(table):
        raise FtrainError("it has no rows of data")
    if not headings:
        # Rows with mostly empty cells are data too, unless they start with a title's text.
        starts = (i for i, row in enumerate(rows) if _filled(row) and not _is_text(_filled(row)[0]))
        return [], min(next(starts, full[0]), full[0])
    header = max(reversed(headings), key=lambda position: len(set(_filled(table[position]))))
    return rows[full[header]], full[headings[-1]] + 1


def _is_numbered(row: list[str], below: Rows) -> bool:
    """Whether a row of numbers heads its columns, as wavelengths, years or pandas's 0, 1, 2 do."""
    for column, cell in enumerate(row):
        if cell.strip().casefold() in names.LABELS and _heads(cell, [r[column] for r in below]):
            return True
    first = _numbers(row)
    columns = np.flatnonzero(np.isfinite(first))
    first = first[columns]
    if len(columns) < 2 or not below or not _is_ordered(first):
        return False
    data = np.array([_numbers(other)[columns] for other in below[: 4 * _FEWEST_COMPARED]])
    regular = _is_regular(first) and 2 * sum(map(_is_regular, data)) < len(data)
    if regular and first[:2].tolist() == [0, 1] and len(first) == len(_filled(row)):
        return True
    if len(below) < _FEWEST_COMPARED:
        return False
    # Beyond the column's own range, by as much again.
    low, high = np.fmin.reduce(data), np.fmax.reduce(data)
    apart = 2 * ((first < 2 * low - high) | (first > 2 * high - low)).sum() > len(first)
    unlike = len(first) >= _FEWEST_COMPARED and 2 * sum(map(_is_ordered, data)) < len(data)
    if any(_heads(cell, [other[c] for other in below]) for c, cell in enumerate(row)):
        return bool(regular or apart or unlike)
    return bool((regular and len(first) > 3 and apart) or (unlike and (regular or apart)))


def _heads(cell: str, column: list[str]) -> bool:
    """Whether a text stands alone above numbers, or above texts that repeat."""
    if not _is_text(cell) or cell in column:
        return False
    return 2 * len(set(filter(_is_text, column))) <= len(column)


def _numbers(row: list[str]) -> np.ndarray:
    return np.array([numerals.number(cell.strip().replace(",", "."), ".") for cell in row])


def _is_ordered(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def _is_regular(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return len(steps) > 1 and steps[0] != 0 and bool(np.allclose(steps, steps[0]))


def _filled(row: list[str]) -> list[str]:
    return [cell for cell in map(str.strip, row) if cell]


def _is_text(cell: str) -> bool:
    cell = cell.strip()
    return not (cell in numerals.EMPTY or numerals.NUMERIC.fullmatch(cell) or numerals.digits(cell))
