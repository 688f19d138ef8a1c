"""Which of a table's columns are its labels, and what they hold."""

import re
from fnmatch import fnmatchcase

import numpy as np

from ftrain.datasets import columns, identifiers, labels, names
from ftrain.datasets.cells import Cells
from ftrain.datasets.dataset import Reading
from ftrain.datasets.labels import FEW_CLASSES, Labels
from ftrain.errors import FtrainError

_ONE_OF_SEVERAL = re.compile(r"(label|target|output|class)([_ .-].+|\d+)|y_?\d+")
_CLASS_WORDS = {"label", "class", "species", "kind", "category", "diagnosis", "outcome", "digit"}
_FEATURE_WORDS = {"sex", "gender", "region", "country", "city", "state", "month", "day", "brand"}
_REMARK_WORDS = {"note", "notes", "remark", "remarks", "comment", "comments"}
_QUANTITY_WORDS = {"y", "price", "sales", "cost", "amount", "charges", "salary", "output", "yield"}


def find(cells: Cells, reading: Reading, unlabelled: Cells | None = None) -> list[int]:
    """`unlabelled` is a table of the same features, such as Kaggle's test.csv."""
    folded = [name.casefold() for name in cells.names]
    if reading.label is not None:
        return _named(cells, folded, str(reading.label).strip())
    stored = (
        zip(reading.columns, columns.positions(cells, reading.columns), strict=True)
        if reading.columns
        else ()
    )
    places = [place for column, place in stored if column.role == "label"]
    needs_none = reading.label_kind == "none"
    if places or (reading.columns and needs_none):
        if None in places and not needs_none:
            raise FtrainError("it lacks the model's label column")
        return [place for place in places if place is not None]
    if unlabelled and any(unlabelled.names):
        others = {name.casefold() for name in unlabelled.names}
        if missing := [index for index, name in enumerate(folded) if name not in others]:
            return missing
    for name in names.LABELS:
        if name in folded:
            return [folded.index(name)]
    several = [index for index, name in enumerate(folded) if _ONE_OF_SEVERAL.fullmatch(name)]
    if 1 < len(several) < len(folded) and several == list(range(several[0], len(folded))):
        if len({tuple(names.words(folded[index])[:1]) for index in several}) == 1:
            return several
    if needs_none:
        return _beside_the_features(cells, reading.features)
    return [_likeliest(cells, reading.label_kind)]


def _beside_the_features(cells: Cells, features: int) -> list[int]:
    """An autoencoder learns every column, except one that plainly holds each row's class."""
    last = len(cells.names) - 1
    if features == last + 1:
        return []
    named = [i for i in range(last + 1) if _names_classes(cells, i) and _holds_classes(cells, i)]
    is_feature = bool(_FEATURE_WORDS & set(names.words(cells.names[last])))
    is_label = _holds_classes(cells, last) and (features == last or not is_feature)
    return named[-1:] or [last] * is_label


def _named(cells: Cells, folded: list[str], wanted: str) -> list[int]:
    """By `--label`: names, numbers or globs, with commas between them."""
    if folded.count(wanted.casefold()) > 1:
        raise FtrainError(f"several columns are named {wanted!r}; give --label a number, from 0")
    if wanted.casefold() in folded:
        return [folded.index(wanted.casefold())]
    if wanted.removeprefix("-").isdecimal() and -len(folded) <= int(wanted) < len(folded):
        return [int(wanted) % len(folded)]
    if "," in wanted:
        found = (i for part in wanted.split(",") for i in _named(cells, folded, part.strip()))
        return sorted(set(found))
    if matches := [i for i, name in enumerate(folded) if fnmatchcase(name, wanted.casefold())]:
        return matches
    shown = ", ".join(filter(None, cells.names[:50])) or "a number"
    raise FtrainError(f"no column {wanted!r}; --label takes {shown} (0 to {len(folded) - 1})")


def _likeliest(cells: Cells, kind: str) -> int:
    """The last column, unless that holds no classes and another clearly does."""
    usable = list(range(len(cells.names)))
    for end in (-1, 0):
        while len(usable) > 2 and _is_aside(cells, usable[end]):
            usable.pop(end)
    first, last = usable[0], usable[-1]
    is_quantity = cells.columns[last].dtype != object
    if is_quantity and kind in ("quantities", "numbers"):
        return last
    is_feature = bool(_FEATURE_WORDS & set(names.words(cells.names[last])))
    if _holds_classes(cells, last) and not is_feature:
        return last
    possible = [index for index in usable if _holds_classes(cells, index)]
    named = [i for i in possible if _CLASS_WORDS & set(names.words(cells.names[i]))]
    if is_quantity and kind != "classes" and _QUANTITY_WORDS & set(names.words(cells.names[last])):
        return last
    if len(named) == 1:
        return named[0]
    if last in possible:
        return last
    if len(possible) == 1 and (kind == "classes" or not is_quantity):
        return possible[0]
    if possible == [first] and not _FEATURE_WORDS & set(names.words(cells.names[first])):
        values = columns.known(cells.columns[first])
        if values.dtype == object or not cells.names[first] or _count_up(values):
            return first
    if not is_quantity:
        if last in cells.faults:
            raise cells.faults[last]
        raise FtrainError("its last column holds no classes; name the label with --label")
    return last


def _count_up(values: np.ndarray) -> bool:
    distinct = np.unique(values)
    return bool(distinct[0] in (0, 1) and (np.diff(distinct) == 1).all())


def _is_aside(cells: Cells, index: int) -> bool:
    """Whether a first or last column is plainly no label. A quantity may count up by one."""
    column = cells.columns[index]
    if index and column.dtype != object and not identifiers.is_named_as_one(cells.names[index]):
        return False
    is_remark = bool(_REMARK_WORDS & set(names.words(cells.names[index])))
    return is_remark or columns.identifies(cells, index) or columns.are_dates(column)


def _holds_classes(cells: Cells, index: int) -> bool:
    values = columns.known(cells.columns[index])
    count = len(set(values.tolist()))
    if values.dtype == object:
        return 1 < count <= max(len(values) // 2, FEW_CLASSES) and not columns.are_dates(values)
    return count > 1 and not labels.are_quantities(values, "", _names_classes(cells, index))


def _names_classes(cells: Cells, index: int) -> bool:
    return bool(_CLASS_WORDS & set(names.words(cells.names[index])))


def read(tables: list[tuple[Cells, list[int]]], kind: str, are_pixels: bool) -> Labels:
    """The labels of each table in turn, from the columns at these places."""
    cells, places = tables[0]
    if not places:
        return Labels(np.zeros((sum(len(table.lines) for table, _ in tables), 0), np.float32))
    titles = tuple(cells.names[place] for place in places)
    titles = titles if all(titles) else ()
    if len(places) > 1:
        rows = [np.stack([columns.numbers_of(t, p) for p in at], axis=1) for t, at in tables]
        return labels.of_rows(np.concatenate(rows), titles, kind)
    (index,) = places
    is_text = any(table.columns[at[0]].dtype == object for table, at in tables)
    if not is_text or (kind == "quantities" and index in cells.faults):
        values = np.concatenate([columns.numbers_of(table, at[0]) for table, at in tables])
        likely = are_pixels or (kind != "numbers" and _names_classes(cells, index))
        if labels.are_quantities(values, kind, likely):
            return Labels(values.astype(np.float32)[:, None], (), titles)
        spellings = keys = values
    else:
        for table, (place,) in tables:
            if place in table.faults and not columns.are_categories(table, place):
                raise table.faults[place]
        spellings = np.concatenate([table.columns[at[0]].astype(object) for table, at in tables])
        keys = np.array([columns.key(cell) for cell in spellings])
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    if len(first) > max(len(keys) // 2, FEW_CLASSES) and (is_text or kind != "classes"):
        raise FtrainError(
            f"{cells.title(index)} has {len(first):,} values in {len(keys):,} rows, so no "
            "classes; choose another with --label"
        )
    classes = tuple(c if isinstance(c, str) else columns.key(c) for c in spellings[first])
    return Labels(numbers.astype(np.int64), classes)
