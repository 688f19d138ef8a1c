"""Telling columns that only name rows from features. Row numbers leak a sorted table's labels."""

import numpy as np
import pandas as pd

from ftrain.datasets import names

_WORDS = {"id", "ids", "idx", "uid", "uuid", "guid", "serial", "unnamed", "rowid", "rownames", "#"}
_WHOLE_NAMES = {"index", "no", "nr", "row", "key", "row number", "row no", "row num", "row index"}
_NUMBER_WORDS = {"no", "nr", "num", "number", "key", "code"}
# Columns of these names measure something, even if they count up by one.
_MEASURES = {
    *("x", "t", "age", "year", "month", "week", "day", "hour", "minute", "second", "time", "step"),
    *("dose", "temperature", "temp", "distance", "depth", "height", "length", "width", "size"),
    *("weight", "speed", "angle", "frequency", "wavelength", "price", "cost", "count", "score"),
    *("level", "experience", "duration", "cycle", "epoch", "amount", "income", "alter", "jahr"),
}
_FEWEST_ROWS = 10
_MANY = 20
_UNLIKELY_REPEATS = 7  # so many expected, and none found, happens once in a thousand


def is_named_as_one(name: str) -> bool:
    words = names.words(name)
    ends = {*words[:1], *words[-1:]}
    counts = words[:1] == ["#"] and len(words) > 1  # "# of rooms"
    return (bool(ends & _WORDS) and not counts) or " ".join(words) in _WHOLE_NAMES


def identifies(name: str, values: np.ndarray, for_quantities: bool = False) -> bool:
    """`values` are the column's cells that are not empty."""
    count, distinct = len(values), len(pd.unique(values))
    if values.dtype == object:
        return distinct > _MANY and (2 * distinct > count or is_named_as_one(name))
    if count < 2 or (values % 1).any():
        return False
    if is_named_as_one(name):
        return distinct == count or distinct > _MANY
    is_measure = any(word.removesuffix("s") in _MEASURES for word in names.words(name))
    if name == "X" and not for_quantities:  # as R names its row numbers
        is_measure = not np.array_equal(values, np.arange(1, count + 1))
    if is_measure or distinct < _FEWEST_ROWS or np.abs(values).max() >= 2**53:
        return False
    if distinct == count > _MANY:
        rises = bool((np.diff(values) > 0).all()) and not for_quantities
        if rises or _NUMBER_WORDS & set(names.words(name)[-1:]):
            return True
    ordered = np.unique(values).astype(np.int64)
    step = np.gcd.reduce(np.diff(ordered))
    places = int((ordered[-1] - ordered[0]) // step) + 1
    if for_quantities and not (step == 1 and (ordered[0] in (0, 1) or ordered[0] > 9999)):
        return False  # an experiment's settings are evenly spaced too
    # Measurements that lie so close together would often repeat.
    expected, repeats = count * (count - 1) / 2 / places, count - distinct
    unlikely = expected >= _UNLIKELY_REPEATS + 10 * repeats and 10 * repeats <= count
    return places == distinct == count or unlikely
