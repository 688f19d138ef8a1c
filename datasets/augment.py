"""Random changes to training images and signals, by the names that `--augment` takes.

They use exact arithmetic only, so that every machine makes the same samples.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir.window import Shape

Change = Callable[[np.ndarray], np.ndarray]
Random = np.random.RandomState
Size = tuple[int, int, int]  # samples, rows and columns

_SHIFT_PARTS, _CUTOUT_PARTS = 8, 3  # of a side
_HALF_ANGLE_TANGENT = 0.1317  # for 15 degrees
_ZOOM, _BRIGHTNESS = 0.15, 0.25
_NOISE = 0.05  # the deviation, as a share of a channel's range in that sample


class Augmentation:
    """One draw of the named transforms, for a minibatch of this shape."""

    def __init__(self, names: Sequence[str], shape: tuple[int, ...], random: Random) -> None:
        size = shape[0], shape[2], shape[3]
        self._moves = [draw(size, random) for name, draw in _MOVES.items() if name in names]
        self._tones = [tone for name, tone in _TONES.items() if name in names]
        self._random = random

    @property
    def moves(self) -> bool:
        return bool(self._moves)

    def moved(self, x: np.ndarray) -> np.ndarray:
        """Images, or their targets, with each pixel in its new place. Gaps are filled with 0."""
        for move in self._moves:
            x = move(x)
        return x

    def applied(self, x: np.ndarray) -> np.ndarray:
        x = self.moved(x)
        for tone in self._tones:
            x = tone(x, self._random)
        return x


def check(names: Sequence[str], shape: Shape) -> None:
    """Refuse transforms that make no sense for samples of this shape."""
    _, rows, columns = shape
    if names and rows == columns == 1:
        raise FtrainError("--augment changes images and signals, but these samples are none")
    if min(rows, columns) == 1 and (unfit := [name for name in names if name not in _FOR_SIGNALS]):
        raise FtrainError(
            f"--augment applies {unfit[0]} to images, but these samples are none; "
            f"for signals, name any of {', '.join(_FOR_SIGNALS)}"
        )
    if "turn" in names and rows != columns:
        raise FtrainError(f"--augment can turn square images only, not those of {rows}x{columns}")


def crop_and_flip(x: np.ndarray, random: Random) -> np.ndarray:
    """What `--augment` does when it names no transform."""
    return Augmentation(("shift", "flip"), x.shape, random).applied(x)


def _shift(size: Size, random: Random) -> Change:
    samples, rows, columns = size
    down, across = rows // _SHIFT_PARTS, columns // _SHIFT_PARTS
    top, left = (random.randint(2 * reach + 1, size=samples) for reach in (down, across))

    def shifted(x: np.ndarray) -> np.ndarray:
        padded = np.pad(x, ((0, 0), (0, 0), (down, down), (across, across)))
        crops = np.lib.stride_tricks.sliding_window_view(padded, (rows, columns), axis=(2, 3))
        return crops[np.arange(samples), :, top, left]

    return shifted


def _one_of(*changes: Change) -> Callable[[Size, Random], Change]:
    """A move that leaves a sample alone, or makes one of these changes, each as often."""

    def draw(size: Size, random: Random) -> Change:
        choices = random.randint(len(changes) + 1, size=size[0])

        def changed(x: np.ndarray) -> np.ndarray:
            x = x.copy()
            for choice, change in enumerate(changes, 1):
                x[choices == choice] = change(x[choices == choice])
            return x

        return changed

    return draw


def _rotate(size: Size, random: Random) -> Change:
    # From the tangent of half the angle, since C libraries differ in a sine's last bit.
    tangent = random.uniform(-_HALF_ANGLE_TANGENT, _HALF_ANGLE_TANGENT, size[0])
    squared = tangent * tangent
    return _about_the_centre(size, (1 - squared) / (1 + squared), 2 * tangent / (1 + squared))


def _zoom(size: Size, random: Random) -> Change:
    factors = random.uniform(1 - _ZOOM, 1 + _ZOOM, size[0])
    return _about_the_centre(size, 1 / factors, np.zeros(size[0]))


def _about_the_centre(size: Size, cosine: np.ndarray, sine: np.ndarray) -> Change:
    """Each pixel takes the nearest to its source, as in torchvision, which also suits labels."""
    samples, rows, columns = size
    cosine, sine = (v.astype(np.float32)[:, None, None] for v in (cosine, sine))
    middle, centre = np.float32((rows - 1) / 2), np.float32((columns - 1) / 2)
    down = np.arange(rows, dtype=np.float32)[:, None] - middle
    across = np.arange(columns, dtype=np.float32) - centre
    row = np.rint(cosine * down + middle + sine * across).astype(np.int32)
    column = np.rint(cosine * across + centre - sine * down).astype(np.int32)
    inside = (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
    sources = np.where(inside, row * columns + column, rows * columns)

    def warped(x: np.ndarray) -> np.ndarray:
        flat = np.pad(x.reshape(samples, x.shape[1], -1), ((0, 0), (0, 0), (0, 1)))
        return np.stack([one.take(at, axis=1) for one, at in zip(flat, sources, strict=True)])

    return warped


def _brightness(x: np.ndarray, random: Random) -> np.ndarray:
    factors = random.uniform(1 - _BRIGHTNESS, 1 + _BRIGHTNESS, (len(x), 1, 1, 1))
    return _like(x, x * factors.astype(np.float32))


def _cutout(x: np.ndarray, random: Random) -> np.ndarray:
    def stretch(side: int) -> np.ndarray:
        length = max(side // _CUTOUT_PARTS, 1)
        places = np.arange(side) - random.randint(side - length + 1, size=(len(x), 1))
        return (places >= 0) & (places < length)

    hidden = stretch(x.shape[2])[:, None, :, None] & stretch(x.shape[3])[:, None, None, :]
    return np.where(hidden, x.dtype.type(0), x)


def _noise(x: np.ndarray, random: Random) -> np.ndarray:
    steps = random.randint(-127, 128, x.shape, np.int8)  # evenly spread, with a deviation of 73.6
    sizes = np.ptp(x, axis=(2, 3), keepdims=True) * np.float32(_NOISE / 73.6)
    return _like(x, x + steps * sizes)


def _like(x: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8) if x.dtype == np.uint8 else values


# In the order in which they are drawn and applied. Stored runs depend on it.
_MOVES: dict[str, Callable[[Size, Random], Change]] = {
    "shift": _shift,
    "flip": _one_of(lambda x: x[..., ::-1]),
    "vflip": _one_of(lambda x: x[..., ::-1, :]),
    "turn": _one_of(*(partial(np.rot90, k=quarters, axes=(2, 3)) for quarters in (1, 2, 3))),
    "rotate": _rotate,
    "zoom": _zoom,
}
_TONES = {"brightness": _brightness, "cutout": _cutout, "noise": _noise}
_FOR_SIGNALS = ("shift", "zoom", "brightness", "cutout", "noise")
