"""The step from raw samples to a model's input, which is decided once and kept with the model."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from ftrain.datasets import lazy
from ftrain.datasets.layout import Layout, shape_text
from ftrain.datasets.lazy import Samples
from ftrain.errors import FtrainError

_VALUES_SHOWN = 4


@dataclass(frozen=True)
class Column:
    """How a table's column becomes features."""

    name: str  # empty where the table has no header
    role: str  # "number", "date", "text", "label" or "unused"
    fill: float = 0.0  # for the empty cells of a number or a date
    categories: tuple[str, ...] = ()  # a text's values, each of which is a feature of 0 or 1
    date_format: str = ""  # as `strptime` takes it

    @property
    def features(self) -> int:
        return len(self.categories) or int(self.role in ("number", "date"))


@dataclass(frozen=True)
class Preprocess:
    """All that is decided about a model's input. `scaling` reads samples by it; `apply` ends that.

    `mean` and `std` have one value, or one for each channel. A table's features are channels.
    """

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    columns: tuple[Column, ...] = ()
    layout: Layout | None = None  # of arrays
    storage: str = ""  # of the training samples: one of `scaling`'s kinds; empty in format 1
    integer_scale: float = 1.0  # what integers wider than uint8 are divided by
    white: float = 1.0  # what 255 in an 8-bit image file stands for, in the unit of `mean`
    clips: tuple[tuple[int, float, float], ...] = ()  # a channel, its lowest and its highest value
    resizes: bool = False  # whether arrays of images are scaled to the model's size

    def __post_init__(self) -> None:
        with np.errstate(over="ignore"):
            mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        if not (np.isfinite(mean).all() and np.isfinite(std).all() and std.min() > 0):
            raise FtrainError("--mean must be finite, and --std finite and above zero")
        if not (1 <= self.integer_scale < 2**64 and 0 < self.white < 2**64):
            raise FtrainError("the scale of integers or of images is out of range")
        if not all(c >= 0 and -1e38 < a <= b < 1e38 for c, a, b in self.clips):
            raise FtrainError("a channel's limits are out of range")

    def overridden(
        self, mean: tuple[float, ...] | None, std: tuple[float, ...] | None
    ) -> "Preprocess":
        clips = () if mean else self.clips
        return dataclasses.replace(self, mean=mean or self.mean, std=std or self.std, clips=clips)

    def apply(self, x: Samples) -> np.ndarray:
        """Float32 from samples by channel, row and column. Larger values never come out smaller."""
        values = np.asarray(x).astype(np.float32)
        if x.dtype == np.uint8 and self.white == 1:
            values /= np.float32(255)
        for channel, low, high in self.clips:
            plane = values[:, channel : channel + 1]
            np.clip(plane, low, high, out=plane)
        if self.mean != (0,):
            values -= _by_channel("--mean", self.mean, x.shape[1])
        if self.std != (1,):
            values /= _by_channel("--std", self.std, x.shape[1])
        return values

    def clipped(self, x: Samples) -> int:
        """How many values `apply` clips."""
        pieces = lazy.pieces(x) if self.clips else ()
        planes = ((some[:, c : c + 1], low, high) for some in pieces for c, low, high in self.clips)
        return sum(int(((plane < low) | (plane > high)).sum()) for plane, low, high in planes)

    def describe(self, shape: tuple[int, ...] = ()) -> str:
        """What happens to a sample, in a sentence for the user."""
        steps = []
        if self.layout and self.layout.channels_last:
            steps.append(f"arrays of {shape_text(self.layout.shape)} have their channels last")
        if self.storage == "table" and self.integer_scale == 1:
            steps.append("cells are read as they are")
        elif self.integer_scale == 255:
            steps.append("8-bit values are divided by 255, and floats are read as they are")
        elif self.integer_scale != 1:
            steps.append(f"whole numbers are divided by {self.integer_scale:g}")
        elif self.white == 1 and self.storage in ("", "declared"):
            steps.append("uint8 is divided by 255, and other values are read as they are")
        else:
            steps.append("values are read as they are")
        count = max(len(self.mean), len(self.std))
        if count > _VALUES_SHOWN:
            steps.append("then each feature is standardised")
        else:
            for verb, values, neutral in (("less", self.mean, 0), ("divided by", self.std, 1)):
                if values != (neutral,):
                    steps.append(f"then {verb} {', '.join(f'{value:.4g}' for value in values)}")
        return f"Input{f' of {shape_text(shape)}' if shape else ''}: {'; '.join(steps)}."


def _by_channel(option: str, values: tuple[float, ...], channels: int) -> np.ndarray:
    if len(values) not in (1, channels):
        raise FtrainError(
            f"{option} has {len(values)} values, but the data has {channels} channels"
        )
    return np.array(values, np.float32)[:, None, None]
