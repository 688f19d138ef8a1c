"""Tables as data sets, and as the inputs of `predict`."""

import dataclasses
import re
from contextlib import nullcontext
from typing import Any

import numpy as np
import pandas as pd

from ftrain.datasets import columns, identifiers, label_columns, layout, names, scaling, statistics
from ftrain.datasets.cells import Cells, from_frame
from ftrain.datasets.dataset import TEST_SHARE, Dataset, Reading, Split, held_out
from ftrain.datasets.labels import FEW_CLASSES
from ftrain.datasets.preprocess import Column, Preprocess
from ftrain.datasets.unreadable import naming
from ftrain.errors import FtrainError

_PIXEL = re.compile(r"(?:pixel|px|pix)[_ ]?\d+|\d+x\d+", re.IGNORECASE)


def from_cells(parts: dict[str, Cells], reading: Reading) -> Dataset:
    """From a table for each of `names.PARTS` that the data has."""
    cells = parts["train"]
    if len(cells.columns) < 2:
        raise FtrainError("a table needs a label and at least one other column")
    places = label_columns.find(cells, reading, parts.get("test"))
    titles = ", ".join(map(cells.title, places[:FEW_CLASSES]))
    note = f"The label is {titles}." if len(places) == 1 else f"The labels are {titles}."
    notes = [note] if places else []
    tables = _labelled(parts, places, bool(reading.label or reading.columns), notes)
    cells, storage = tables["train"][0], _storage(cells)
    labels = label_columns.read([*tables.values()], reading.label_kind, _has_pixels(cells, places))
    ys = labels.by_part({part: len(table.lines) for part, (table, _) in tables.items()})
    if labels.classes and not reading.columns:
        for lone in np.flatnonzero(np.bincount(labels.y) == 1)[:FEW_CLASSES]:
            for row in cells.lines[ys["train"] == lone]:
                notes.append(
                    f"Only row {row} has the class {labels.classes[lone]!r}. Is it misspelt?"
                )
    training = np.ones(len(cells.lines), bool)
    if "test" not in tables:
        training = ~held_out(ys["train"], TEST_SHARE, reading.seed, "test")
    described = reading.columns or _describe(
        cells, places, training, reading, not labels.classes, notes
    )
    splits = {}
    for part, (table, _) in tables.items():
        with _naming(part):
            splits[part] = Split(
                columns.features(table, described, notes)[..., None, None], ys[part]
            )
    dataset = labels.named(Dataset.of(splits, labels.classes, reading.seed))
    is_new = storage == scaling.TABLE and not reading.columns
    standard = statistics.standardising(dataset.train.x) if is_new else Preprocess()
    order = layout.Layout(dataset.shape[:1])
    return dataclasses.replace(
        dataset,
        preprocess=dataclasses.replace(
            standard, columns=described, layout=order, storage=scaling.TABLE, white=255
        ),
        notes=tuple(notes),
        storage=storage,
        unlabelled="" if places else "it has no column of labels",
        needs_training="" if reading.columns else _not_plain(cells, described),
    )


def from_frames(pairs: dict[str, tuple[pd.DataFrame, Any]], reading: Reading) -> Dataset:
    """From features as a DataFrame, and labels as a Series, a DataFrame or an array."""
    stored = [column.name for column in reading.columns if column.role == "label"]
    parts = {}
    for part, pair in pairs.items():
        x, y = (pd.DataFrame(half).reset_index(drop=True) for half in pair)
        if len(x) != len(y):
            raise FtrainError(f"it has {len(x):,} {part} samples, but {len(y):,} labels")
        count = y.shape[1]
        if not any(isinstance(name, str) for name in y.columns):
            numbered = ["label"] if count == 1 else [f"label {n}" for n in range(count)]
            y.columns = stored if len(stored) == count else numbered
        has_names = list(x.columns) != list(range(x.shape[1]))
        parts[part] = from_frame(pd.concat([x, y], axis=1, ignore_index=not has_names))
    label = ",".join(map(str, range(-count, 0)))
    return from_cells(parts, dataclasses.replace(reading, label=label))


def read_rows(cells: Cells, reading: Reading, notes: list[str]) -> tuple[np.ndarray, str]:
    """The features of every row, and their kind of storage. No label is needed."""
    described = reading.columns
    if not described:
        places = range(len(cells.names))
        aside = set()
        if len(places) > reading.features:
            aside = {i for i in places if _is_aside(cells.names[i], i == 0 and any(cells.names))}
        described = tuple(
            Column(cells.names[i], "unused" if i in aside else "number") for i in places
        )
        if problem := _not_plain(cells, described):
            raise FtrainError(problem)
    return columns.features(cells, described, notes), _storage(cells)


def _is_aside(name: str, may_be_index: bool) -> bool:
    """By its name alone, so that no row's answer depends on the other rows."""
    if not name:
        return may_be_index
    return name.casefold() in names.LABELS or identifiers.is_named_as_one(name)


def _storage(cells: Cells) -> str:
    pixels = sum(bool(_PIXEL.fullmatch(name)) for name in cells.names)
    return scaling.PIXEL_TABLE if layout.square_image(pixels) else scaling.TABLE


def _has_pixels(cells: Cells, places: list[int]) -> bool:
    return bool(layout.square_image(len(cells.names) - len(places)))


def _naming(part: str) -> Any:
    return nullcontext() if part == "train" else naming(f"the {part} table")


def _not_plain(cells: Cells, described: tuple[Column, ...]) -> str:
    """The first cell that is no plain number, whose meaning only training can settle."""
    for index, column in enumerate(described):
        if column.role in ("text", "date"):
            return (
                f"{cells.title(index)} is no number, and the model was not trained on such a table"
            )
        if column.features and (empty := pd.isna(cells.columns[index])).any():
            problem = "the cell is empty, and the model has no stored value for that"
            return str(cells.error(int(empty.argmax()), index, problem))
    return ""


def _labelled(
    parts: dict[str, Cells], places: list[int], chosen: bool, notes: list[str]
) -> dict[str, tuple[Cells, list[int]]]:
    """The tables that have labels, with those rows, and the places of the labels in them."""
    first = parts["train"]
    roles = tuple(
        Column(n, "label" if i in places else "number") for i, n in enumerate(first.names)
    )
    tables = {}
    for part, cells in parts.items():
        with _naming(part):
            found = columns.positions(cells, roles)
            at = [place for index in places if (place := found[index]) is not None]
            is_blank = at and pd.isna(cells.columns[at[0]]).all()
            if part != "train" and (len(at) < len(places) or is_blank):
                notes.append(f"The {part} table has no labels, so it is left for `predict`.")
            else:
                tables[part] = _labelled_rows(cells, at, chosen, notes), at
    return tables


def _labelled_rows(cells: Cells, places: list[int], chosen: bool, notes: list[str]) -> Cells:
    gaps = np.array([pd.isna(column) for column in cells.columns])
    empty = gaps[places].any(axis=0)
    if empty.all() or (empty.any() and not chosen):
        remedy = "name the label's column with --label, and rows without one are left out"
        row = int(empty.argmax())
        raise cells.error(row, places[gaps[places, row].argmax()], f"the label is empty; {remedy}")
    bare = ~empty & np.delete(gaps, places, axis=0).all(axis=0)
    for rows, what in ((empty, "without a label"), (bare, "with only a label")):
        if rows.any():
            first = cells.lines[rows.argmax()]
            notes.append(f"{rows.sum():,} rows {what} are left out; the first is row {first}.")
    kept = np.asarray(~(empty | bare))
    if not kept.any():
        raise FtrainError("no row has both a label and a feature")
    return cells if kept.all() else cells.rows(kept)


def _describe(
    cells: Cells,
    places: list[int],
    training: np.ndarray,
    reading: Reading,
    for_quantities: bool,
    notes: list[str],
) -> tuple[Column, ...]:
    others = [index for index in range(len(cells.names)) if index not in places]
    unused = [index for index in others if columns.identifies(cells, index, for_quantities)]
    numeric = all(cells.columns[index].dtype != object for index in others)
    if (numeric and len(others) == reading.features) or (for_quantities and unused == others):
        unused = [i for i in unused if cells.columns[i].dtype == object]  # the model needs them
    notes += [f"Left out: {cells.title(index)}, which only names rows." for index in unused]
    roles = {**dict.fromkeys(unused, "unused"), **dict.fromkeys(places, "label")}
    return tuple(
        Column(name, roles[i]) if i in roles else columns.describe(cells, i, training, notes)
        for i, name in enumerate(cells.names)
    )
