"""A table's columns as a model's features: what each one is, and its values."""

from collections import Counter

import numpy as np
import pandas as pd

from ftrain.datasets import identifiers, numerals, statistics
from ftrain.datasets.cells import Cells
from ftrain.datasets.lazy import check_size
from ftrain.datasets.preprocess import Column
from ftrain.errors import FtrainError

MAX_CATEGORIES = 1000
_MOST_NUMBERED_CATEGORIES = 12
_LARGEST_NUMBER = 1e37
_TRUTHS = {"false": 0.0, "true": 1.0}
_MOST_NOTES = 8


def key(value: str | float) -> str:
    """What makes two cells the same category. Only single letters keep their case."""
    if not isinstance(value, str):
        return f"{value:.15g}"
    return value.casefold() if len(value) > 1 else value


def known(column: np.ndarray) -> np.ndarray:
    return column[~pd.isna(column)]


def are_dates(column: np.ndarray) -> bool:
    some = known(column)[:100] if column.dtype == object else ()
    return 2 * sum(map(numerals.is_date, some)) > len(some)


def are_categories(cells: Cells, index: int) -> bool:
    """Whether text among numbers is one of a few values, as in 0, 1, 2, 3+, and no slip."""
    counts = Counter(known(cells.columns[index]).tolist())
    texts = [cell for cell in counts if np.isnan(numerals.number(cell, "."))]
    return len(counts) <= _MOST_NUMBERED_CATEGORIES and all(counts[cell] > 1 for cell in texts)


def identifies(cells: Cells, index: int, for_quantities: bool = False) -> bool:
    name, values = cells.names[index], known(cells.columns[index])
    if are_dates(values):
        return False
    if index in cells.faults and not identifiers.is_named_as_one(name):
        # Codes such as "A/5 21171" among plain numbers, but not measurements with a slip or a unit.
        codes = [c for c in values if not (numerals.digits(c) or numerals.WITH_UNIT.fullmatch(c))]
        if 10 * len(set(codes)) < len(values):
            return False
    if not name and any(cells.names) and index == 0:
        name = "index"  # as pandas saves it
    return identifiers.identifies(name, values, for_quantities)


def describe(cells: Cells, index: int, training: np.ndarray, notes: list[str]) -> Column:
    """How the column becomes features, from its `training` rows."""
    name, column, title = cells.names[index], cells.columns[index], cells.title(index)
    values = known(column[training])
    if not len(values):
        notes.append(f"Left out: {title}, which is empty.")
        return Column(name, "unused")
    if index in cells.faults and not are_categories(cells, index):
        raise cells.faults[index]
    if column.dtype != object:
        return Column(name, "number", statistics.mean(statistics.without_outliers(values)))
    if are_dates(values):
        form = _date_format(cells, index)
        notes.append(f"Dates in {title} become days since 1970.")
        fill = statistics.mean(known(_days(cells, index, form)[training]))
        return Column(name, "date", fill, date_format=form)
    categories = tuple(sorted(set(map(key, values))))
    if _TRUTHS.keys() >= set(categories):
        return Column(name, "number", statistics.mean(np.array([_TRUTHS[key(v)] for v in values])))
    if len(categories) > MAX_CATEGORIES:
        raise FtrainError(f"{title} has over {MAX_CATEGORIES:,} different texts; remove it")
    notes.append(f"Text in {title} becomes {len(categories)} features of 0 or 1.")
    return Column(name, "text", categories=categories)


def positions(cells: Cells, columns: tuple[Column, ...]) -> list[int | None]:
    """Where each of a model's columns is: by name if both have names, or else by order."""
    names = [name.casefold() for name in cells.names]
    wanted = [column.name.casefold() for column in columns]
    if names != wanted and any(names) and any(wanted):
        counts, places = Counter(names), {name: place for place, name in enumerate(names)}
        for column, name in zip(columns, wanted, strict=True):
            if column.features and counts[name] != 1:
                raise FtrainError(f"the model needs one column named {column.name!r}")
        return [places.get(name) for name in wanted]
    for absent in ((), ("label",), ("label", "unused")):
        present = [column.role not in absent for column in columns]
        if sum(present) == len(names):
            order = iter(range(len(names)))
            return [next(order) if is_there else None for is_there in present]
    raise FtrainError(f"it has {len(names)} columns, but the model takes {sum(present)}")


def features(cells: Cells, columns: tuple[Column, ...], notes: list[str]) -> np.ndarray:
    """Float32, a row for each of the table's."""
    width = sum(column.features for column in columns)
    if not width:
        raise FtrainError("no column is left as a feature")
    check_size(4 * width * len(cells.lines))
    found: list[np.ndarray] = []
    gaps: list[str] = []
    for column, index in zip(columns, positions(cells, columns), strict=True):
        if index is None or not column.features:
            continue
        title = cells.title(index)
        if column.role == "text":
            numbers = _category_numbers(cells, index, column.categories)
            found += [numbers == number for number in range(len(column.categories))]
            if unknown := int((numbers < 0).sum()):
                gaps.append(f"{unknown:,} empty or new cells in {title} count as no category.")
            continue
        is_date = column.role == "date"
        values = _days(cells, index, column.date_format) if is_date else numbers_of(cells, index)
        empty = np.isnan(values)
        found.append(np.where(empty, column.fill, values))
        if empty.any():
            gaps.append(f"{empty.sum():,} empty cells in {title} take {column.fill:.6g}, its mean.")
    notes += gaps[:_MOST_NOTES]
    if len(gaps) > _MOST_NOTES:
        notes.append(f"So it is with the empty cells of {len(gaps) - _MOST_NOTES:,} more columns.")
    return np.stack(found, axis=1, dtype=np.float32)


def numbers_of(cells: Cells, index: int) -> np.ndarray:
    """A column that must hold numbers, or true and false. NaN where it is empty."""
    values = cells.columns[index]
    if index in cells.faults:
        raise cells.faults[index]
    if values.dtype == object:
        truths = np.array([_TRUTHS.get(key(cell or ""), np.nan) for cell in values])
        for row in np.flatnonzero(np.isnan(truths) & ~pd.isna(values))[:1]:
            raise cells.error(int(row), index, f"{values[row]!r} is no number")
        return truths
    if (huge := np.abs(values) > _LARGEST_NUMBER).any():
        raise cells.error(int(huge.argmax()), index, "the number is too large for float32")
    return values


def _category_numbers(cells: Cells, index: int, categories: tuple[str, ...]) -> np.ndarray:
    """Each row's category, or -1. In a file without text, `01` has been read as the number 1."""
    by_value = {key(numerals.number(name, ".")): n for n, name in enumerate(categories)}
    by_text = {name: number for number, name in enumerate(categories)}
    codes, distinct = pd.factorize(cells.written.get(index, cells.columns[index]))
    numbers = []
    for cell in distinct:
        value = numerals.number(cell, ".") if isinstance(cell, str) else cell
        numbers.append(
            by_text.get(key(cell), -1 if np.isnan(value) else by_value.get(key(value), -1))
        )
    return np.array([*numbers, -1])[codes]


def _date_format(cells: Cells, index: int) -> str:
    column = cells.columns[index]
    formats = numerals.date_formats(known(column))
    if len(formats) != 1:
        row = int((~pd.isna(column)).argmax())
        problem = "may have the day or the month first" if formats else "is no date of a known form"
        raise cells.error(row, index, f"{column[row]!r} {problem}; save dates as 2026-01-31")
    return formats[0]


def _days(cells: Cells, index: int, form: str) -> np.ndarray:
    """Dates in the model's format, or as ISO 8601 has them."""
    column = cells.columns[index]
    filled = ~pd.isna(column)
    texts = np.array([cell if isinstance(cell, str) else key(cell) for cell in column], object)
    days = numerals.days(texts, form)
    if (missed := filled & np.isnan(days)).any():
        days[missed] = numerals.days(texts[missed], numerals.ISO)
    for row in np.flatnonzero(filled & np.isnan(days))[:1]:
        raise cells.error(int(row), index, f"{texts[row]!r} is no date of the form {form}")
    return days
