"""Numbers and dates as people write them in a table's cells."""

import math
import re
import unicodedata
import warnings

import numpy as np
import pandas as pd

EMPTY = ("", "?", "-", "NA", "N/A", "n/a", "na", "#N/A", "NaN", "nan", "NAN", "NULL", "null")
# A number with any signs around it, whether or not it can be read.
NUMERIC = re.compile(r"\W*\d[\d.,' \u2019\u00a0\u202f]*(?:[eE][-+]?\d+)?\W*")
WITH_UNIT = re.compile(r"[-+]?\d[\d.,]* ?[^\d\s]+")
DECIMAL_COMMA = re.compile(
    r"[-+]?(?:[\d. ']*,(?:\d{1,2}|\d{4,})|(?:0?|\d{4,}|[\d.]+\.\d{3}),\d+)(?:[eE][-+]?\d+)?"
)
DECIMAL_POINT = (
    r"[-+]?(?:[\d,]*\.(?:\d{1,2}|\d{4,})|(?:0?|\d{4,}|[\d,]+,\d{3})\.\d+)(?:[eE][-+]?\d+)?"
)
GROUPED = r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+"  # as 2.940, with points between thousands

_CURRENCY = r"(?:US|R|[ACN]Z?)?[$€£¥₹₩₽₺]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr|zł"
_DECORATED = re.compile(
    rf"([-+(]?) ?(?:({_CURRENCY}) ?)?([-+(]?)([\d.,][\d.,' \u2019]*?(?:[eE][-+]?\d+)?)"
    rf" ?(%|{_CURRENCY})?([-)]?)"
)
_GROUPING = {
    ".": re.compile(r"(?<=\d)[ ',\u2019](?=(?:\d\d,)*\d{3}(?!\d))"),
    ",": re.compile(r"(?<=\d)[ '.\u2019](?=\d{3}(?!\d))"),
}
_DATE = re.compile(
    r"(?:\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{1,2}[-. ]+[A-Za-z]{3,9}[-., ]+\d{2,4}"
    r"|[A-Za-z]{3,9}\.? \d{1,2},? \d{4})(?:[T ,]+\d{1,2}:\d\d.*)?"
)
ISO = "ISO8601"
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_DAYS = (
    *("%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
    *("%b %d %Y", "%B %d %Y"),
)


def plain(cell: str) -> str:
    """Without padding, with ordinary digits and signs, and without quotes around a number."""
    cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").strip("\u200b\ufeff").strip()
    return cell.strip("'") if cell.startswith("'") and NUMERIC.fullmatch(cell) else cell


def digits(cell: str) -> str:
    """A cell's digits and separators, without its sign, currency or percent; else empty."""
    match = _DECORATED.fullmatch(cell)
    return match[4] if match else ""


def number(cell: str, decimal: str) -> float:
    """`12.5%` is 0.125, and `($1,200)` is -1200. NaN for what is no number."""
    match = _DECORATED.fullmatch(cell)
    sign = match[1] + match[3] + match[6].strip(")") if match else ""
    if not match or len(sign) > 1 or (sign == "(") != (match[6] == ")"):
        return math.nan
    text = _GROUPING[decimal].sub("", match[4])
    try:
        value = float(text.replace(".", "?").replace(",", ".") if decimal == "," else text)
    except ValueError:
        return math.nan
    value = value / 100 if match[5] == "%" else value
    return (-value if sign in ("-", "(") else value) if math.isfinite(value) else math.nan


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def date_formats(texts: np.ndarray) -> list[str]:
    """The formats that read the most of these dates. More than one means they are ambiguous."""
    formats = [ISO, *(day + time for day in _DAYS for time in _TIMES)]
    distinct = pd.unique(texts)
    formats = [form for form in formats if np.isfinite(days(distinct[:5], form)).any()]
    readings = {form: days(distinct, form) for form in formats}
    most = max((np.isfinite(reading).sum() for reading in readings.values()), default=0)
    best: dict[bytes, str] = {}
    for form, reading in readings.items():
        if np.isfinite(reading).sum() == most:
            best.setdefault(reading.tobytes(), form)
    return list(best.values())


def days(texts: np.ndarray, form: str) -> np.ndarray:
    """Days since 1970, or NaN."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        dates = pd.to_datetime(
            pd.Series(texts, dtype=object), format=form, errors="coerce", utc=True
        )
    since = (dates - pd.Timestamp(0, tz="UTC").as_unit("s")) / pd.Timedelta(days=1)
    return since.to_numpy(np.float64, na_value=np.nan, copy=True)
