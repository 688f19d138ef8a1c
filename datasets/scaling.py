"""The scale of a model's input: decided from the training samples, and applied to all later ones.

A sample's value depends on the stored decision and on how the sample is stored, never on the
samples beside it.
"""

import dataclasses
from collections.abc import Callable

import numpy as np

from ftrain.datasets import layout, lazy, statistics
from ftrain.datasets.lazy import AnySamples, Samples
from ftrain.datasets.preprocess import Preprocess
from ftrain.errors import FtrainError
from ftrain.numbers import ceil_div

# How samples are stored. The readers keep the numbers as they find them.
UINT8, INTEGERS, FLOATS = "uint8", "integers", "floats"
FILES_8, FILES_16, FILES_FLOAT = "8-bit images", "16-bit images", "float images"
TABLE, PIXEL_TABLE = "table", "table of pixels"
DECLARED = "declared"  # as `Preprocess.storage`: the model came trained, or from an ONNX file
FILES, TABLES = (FILES_8, FILES_16, FILES_FLOAT), (TABLE, PIXEL_TABLE)

_WHITES = (255, 1023, 4095, 16383, 65535)
_LARGEST_USUAL = 8  # a network trains as it is on values up to this, and down to the next
_SMALLEST_USUAL = 1 / 32
_DARKEST_8_BIT, _DARKEST_16_BIT = 32, 4096  # the least that images' brightest value is likely to be
_RARE = 0.005  # so small a share of outliers is left to the input's exponent


def decide(x: Samples, storage: str, given: Preprocess, keeps_arrays: bool) -> Preprocess:
    """How a model that is yet to be trained takes samples like `x`, which have its input's shape.

    `given` holds the user's mean and deviation. `keeps_arrays` is for a module of the user's,
    which gets arrays of floats and of features as PyTorch would give them.
    """
    if storage in (UINT8, FILES_8):
        return Preprocess(storage=storage, integer_scale=255)
    channels, rows, columns = x.shape[1:]
    flat, is_table = rows == columns == 1, storage in TABLES
    is_image = rows > 1 or storage in FILES or (flat and bool(layout.square_image(channels)))
    as_given = keeps_arrays and (storage == FLOATS or (flat and storage == INTEGERS))
    asked = given != Preprocess()
    raw_unit = max(np.abs([*given.mean, *given.std])) > 1
    low, high = lazy.limits(x)
    whole = storage in (INTEGERS, FILES_16) or (is_table and not _has_fractions(x))
    found = Preprocess(storage=TABLE if is_table else storage)
    if is_image and whole and not (as_given or raw_unit) and low >= 0 and 1 < high <= 255:
        if high >= _DARKEST_8_BIT or (asked and not is_table):
            return dataclasses.replace(found, integer_scale=255)
    if low >= 0 and high <= 1 and not (is_table and not is_image):
        are_levels = is_image and not whole and _has_fractions(lazy.every(x, ceil_div(len(x), 100)))
        if are_levels:
            found = Preprocess(storage=FLOATS if is_table else storage, integer_scale=255)
    else:
        found = dataclasses.replace(found, white=white_of(x) if is_image else 255)
    if storage == FILES_16 and asked and not raw_unit:
        return dataclasses.replace(found, integer_scale=found.white, white=1)
    is_usual = _SMALLEST_USUAL * 4 <= high - low and max(-low, high) <= _LARGEST_USUAL
    if asked or as_given or (is_usual and (is_image or not is_table)):
        return found
    standard = statistics.standardising(x)
    spread = max(standard.std)
    if is_image and low >= 0 and found.white > 1 and spread >= found.white * _SMALLEST_USUAL:
        return dataclasses.replace(found, std=(found.white,))
    largest = max(spread, *map(abs, standard.mean))
    is_usual = _SMALLEST_USUAL <= spread and largest <= _LARGEST_USUAL
    if is_usual and not is_table and standard.clipped(x) <= _RARE * (x.size // channels):
        return found
    return dataclasses.replace(
        found, mean=standard.mean, std=standard.std, clips=standard.clips, integer_scale=1
    )


def white_of(x: Samples) -> float:
    """The value of white in these images: 1, or the top of the fewest bits that hold most."""
    peaks = np.sort(lazy.by_sample(x, lazy.bounds)[:, 1])
    peak = float(peaks[len(peaks) * 98 // 100])  # a hot pixel does not count
    if peak <= _LARGEST_USUAL:
        return 1.0
    return next((float(white) for white in _WHITES if peak <= white), min(peak, 2.0**63))


def convert(x: AnySamples, storage: str, preprocess: Preprocess, rank: int = 3) -> AnySamples:
    """Samples as `preprocess.apply` takes them: uint8, or float32 in the unit of its mean."""
    change = _conversion(x, storage, preprocess, rank)
    return lazy.mapped(x, change) if change else x


_Change = Callable[[np.ndarray], np.ndarray]


def _conversion(x: Samples, storage: str, preprocess: Preprocess, rank: int) -> _Change | None:
    """What to do with any few of these samples, if anything."""
    scale, white = preprocess.integer_scale, preprocess.white
    if storage == FILES_8 and white not in (1, 255):
        return lambda some: some * np.float32(white / 255)
    if storage in (UINT8, FILES_8):
        return None
    if not preprocess.storage:
        return _as_in_format_1(x, storage, rank)
    if storage == FILES_16 and preprocess.storage not in (FILES_16, INTEGERS) and white <= 255:
        _check_16_bits(x, preprocess)
        return lambda some: some * np.float32(white / 65535)
    if storage == FILES_FLOAT and preprocess.storage != FILES_FLOAT and white in (1, 255):
        return lambda some: _from_float_files(some, white)
    if storage in (INTEGERS, FILES_16) or (storage in TABLES and preprocess.storage == TABLE):
        if scale == 255 and _all_bytes(x):
            return _as(np.uint8)
        return _as(np.float32) if scale == 1 else lambda some: _divided(some, scale)
    if storage == PIXEL_TABLE if preprocess.storage == DECLARED else scale == 255:
        return _up_to_1 if len(x) and lazy.limits(x)[1] > 1 else None
    return None


def _as(kind: type) -> _Change:
    return lambda x: x.astype(kind, copy=False)


def _from_float_files(x: np.ndarray, white: float) -> np.ndarray:
    """Such a file runs up to 1 or to 255, and the model has not seen which."""
    peaks = x.max(axis=(1, 2, 3), keepdims=True)
    up_to_255 = (peaks > _LARGEST_USUAL) & (peaks <= 255)
    factors = np.where(peaks <= 1, white, np.where(up_to_255, white / 255, 1))
    return x * factors.astype(np.float32)


def _divided(x: np.ndarray, scale: float) -> np.ndarray:
    """A row of fractions up to 1 has been divided already."""
    is_divided = (x.max(axis=(1, 2, 3)) <= 1) & (x % 1).any(axis=(1, 2, 3))
    return x / np.where(is_divided, 1, scale).astype(np.float32)[:, None, None, None]


def _up_to_1(x: np.ndarray) -> np.ndarray:
    """The model takes 0 to 1, so a sample of whole numbers beyond that is an 8-bit image."""
    eight_bit = x.max(axis=(1, 2, 3)) > 1
    eight_bit[eight_bit] = _are_bytes(x[eight_bit])
    if not eight_bit.any() and x.dtype == np.float32:
        return x
    return x / np.where(eight_bit, 255, 1).astype(np.float32)[:, None, None, None]


def _has_fractions(x: Samples) -> bool:
    return any((some % 1).any() for some in lazy.pieces(x))


def _all_bytes(x: Samples) -> bool:
    return x.dtype == np.uint8 or all(_are_bytes(some).all() for some in lazy.pieces(x))


def _are_bytes(x: np.ndarray) -> np.ndarray:
    """For each sample, whether it could be uint8."""
    if x.dtype == np.uint8:
        return np.ones(len(x), bool)
    return (np.clip(np.rint(x), 0, 255) == x).all(axis=(1, 2, 3))


def _check_16_bits(x: Samples, preprocess: Preprocess) -> None:
    """For a model that has not seen such files, which takes them to use all their bits."""
    has_own_scale = preprocess.storage == DECLARED and preprocess.std != (1,)
    if x.size and not has_own_scale and 0 < (peak := lazy.limits(x)[1]) < _DARKEST_16_BIT:
        raise FtrainError(
            f"the brightest value of 16-bit pixels is {peak:.0f} of 65,535, which this model "
            "would see as black; save such images with 8 bits, or scale them to all 16"
        )


def _as_in_format_1(x: Samples, storage: str, rank: int) -> _Change:
    """Such a model has no stored scale, and keeps the answers that it has always given."""
    if storage == FILES_16:
        return lambda some: (some // np.float32(256)).astype(np.uint8)
    if storage == FILES_FLOAT:
        return lambda some: np.clip(some, 0, 255).astype(np.uint8)
    are_pixels = storage == INTEGERS and rank > 1 and x.size and lazy.limits(x)[1] > 1
    return _as(np.uint8 if are_pixels and _all_bytes(x) else np.float32)
