"""Random numbers that depend only on the seed and on what they are for."""

import zlib

import numpy as np

from ftrain.numbers import ceil_div


def generator(seed: int, purpose: str, count: int = 0) -> np.random.RandomState:
    """A resumed run needs no stored random state: it asks for the same purpose and count.

    `RandomState` is the generator whose streams NumPy keeps the same in every version.
    """
    return np.random.RandomState([seed, zlib.crc32(purpose.encode()), count])


def random_words(seed: int, purpose: str, count: int, size: int) -> np.ndarray:
    """`size` values of 16 random bits, quickly. A longer draw starts with a shorter one's values.

    NumPy keeps a bit generator's raw stream the same in every version too.
    """
    bits = np.random.PCG64([seed, zlib.crc32(purpose.encode()), count])
    return bits.random_raw(ceil_div(size, 4)).astype("<u8", copy=False).view("<u2")[:size]
