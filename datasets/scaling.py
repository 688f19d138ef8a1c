"""The scale of a model's input: decided from the training samples, and applied to all later ones.

A sample's value depends on the stored decision and on how the sample is stored, never on the
samples beside it.
"""

import dataclasses

import numpy as np

from ftrain.datasets import layout, statistics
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


def decide(x: np.ndarray, storage: str, given: Preprocess, keeps_arrays: bool) -> Preprocess:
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
    low, high = float(x.min()), float(x.max())
    whole = storage in (INTEGERS, FILES_16) or (is_table and not (x % 1).any())
    found = Preprocess(storage=TABLE if is_table else storage)
    if is_image and whole and not (as_given or raw_unit) and low >= 0 and 1 < high <= 255:
        if high >= _DARKEST_8_BIT or (asked and not is_table):
            return dataclasses.replace(found, integer_scale=255)
    if low >= 0 and high <= 1 and not (is_table and not is_image):
        are_levels = is_image and not whole and bool((x[:: ceil_div(len(x), 100)] % 1).any())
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
    if is_usual and not is_table and standard.clipped(x) <= _RARE * x[:, 0].size:
        return found
    return dataclasses.replace(
        found, mean=standard.mean, std=standard.std, clips=standard.clips, integer_scale=1
    )


def white_of(x: np.ndarray) -> float:
    """The value of white in these images: 1, or the top of the fewest bits that hold most."""
    peaks = np.sort(x.reshape(len(x), -1).max(axis=1))
    peak = float(peaks[len(peaks) * 98 // 100])  # a hot pixel does not count
    if peak <= _LARGEST_USUAL:
        return 1.0
    return next((float(white) for white in _WHITES if peak <= white), min(peak, 2.0**63))


def convert(x: np.ndarray, storage: str, preprocess: Preprocess, rank: int = 3) -> np.ndarray:
    """Samples as `preprocess.apply` takes them: uint8, or float32 in the unit of its mean."""
    scale, white = preprocess.integer_scale, preprocess.white
    if storage == FILES_8 and white not in (1, 255):
        return x * np.float32(white / 255)
    if storage in (UINT8, FILES_8):
        return x
    if not preprocess.storage:
        return _as_in_format_1(x, storage, rank)
    if storage == FILES_16 and preprocess.storage not in (FILES_16, INTEGERS) and white <= 255:
        return _from_16_bits(x, preprocess)
    if storage == FILES_FLOAT and preprocess.storage != FILES_FLOAT and white in (1, 255):
        # Such a file runs up to 1 or to 255, and the model has not seen which.
        peaks = x.max(axis=(1, 2, 3), keepdims=True)
        up_to_255 = (peaks > _LARGEST_USUAL) & (peaks <= 255)
        factors = np.where(peaks <= 1, white, np.where(up_to_255, white / 255, 1))
        return x * factors.astype(np.float32)
    if storage in (INTEGERS, FILES_16) or (storage in TABLES and preprocess.storage == TABLE):
        if scale == 255 and _are_bytes(x).all():
            return x.astype(np.uint8, copy=False)
        if scale == 1:
            return x.astype(np.float32, copy=False)
        # A row of fractions up to 1 has been divided already.
        is_divided = (x.max(axis=(1, 2, 3)) <= 1) & (x % 1).any(axis=(1, 2, 3))
        return x / np.where(is_divided, 1, scale).astype(np.float32)[:, None, None, None]
    if storage == PIXEL_TABLE if preprocess.storage == DECLARED else scale == 255:
        # The model takes 0 to 1, so a sample of whole numbers beyond that is an 8-bit image.
        eight_bit = x.max(axis=(1, 2, 3)) > 1
        eight_bit[eight_bit] = _are_bytes(x[eight_bit])
        if eight_bit.any():
            return x / np.where(eight_bit, 255, 1).astype(np.float32)[:, None, None, None]
    return x


def _are_bytes(x: np.ndarray) -> np.ndarray:
    """For each sample, whether it could be uint8."""
    if x.dtype == np.uint8:
        return np.ones(len(x), bool)
    return (np.clip(np.rint(x), 0, 255) == x).all(axis=(1, 2, 3))


def _from_16_bits(x: np.ndarray, preprocess: Preprocess) -> np.ndarray:
    """For a model that has not seen such files, which takes them to use all their bits."""
    has_own_scale = preprocess.storage == DECLARED and preprocess.std != (1,)
    if x.size and 0 < x.max() < _DARKEST_16_BIT and not has_own_scale:
        raise FtrainError(
            f"the brightest value of 16-bit pixels is {x.max():.0f} of 65,535, which this model "
            "would see as black; save such images with 8 bits, or scale them to all 16"
        )
    return x * np.float32(preprocess.white / 65535)


def _as_in_format_1(x: np.ndarray, storage: str, rank: int) -> np.ndarray:
    """Such a model has no stored scale, and keeps the answers that it has always given."""
    if storage == FILES_16:
        return (x // np.float32(256)).astype(np.uint8)
    if storage == FILES_FLOAT:
        return np.clip(x, 0, 255).astype(np.uint8)
    if storage == INTEGERS and rank > 1 and x.size and x.max() > 1 and _are_bytes(x).all():
        return x.astype(np.uint8, copy=False)
    return x.astype(np.float32, copy=False)
