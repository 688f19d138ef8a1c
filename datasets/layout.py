"""The axes of a user's samples, and how they become a model's channels, rows and columns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """How an array holds one sample: its shape, of any rank, and the order of its values.

    Flattened, the values run by channel, row and column, or with `channels_last` by row, column
    and channel. A time series has one row.
    """

    shape: tuple[int, ...]
    channels_last: bool = False


@dataclass(frozen=True)
class DeclaredInput:
    """The input that a model from elsewhere takes, as its author wrote it."""

    layout: Layout
    in_file: bool = False  # an ONNX file, rather than a module
