"""The order in which the core takes weights and biases, and gives back gradient sums."""

import numpy as np

from ftrain.compiler.geometry import Axis, Channels
from ftrain.isa.design import BANKS
from ftrain.numbers import ceil_div


def forward_filters(weight: np.ndarray, channels: Channels) -> np.ndarray:
    return _by_unit(weight.reshape(channels.groups, channels.outputs, -1), channels)


def backward_filters(
    weight: np.ndarray, channels: Channels, rows: Axis, columns: Axis, skips: bool
) -> np.ndarray:
    """The taps that `rows` and `columns` use, with inputs and outputs exchanged.

    With `skips`, they are taps of a window one larger, and each has a weight for every winner.
    """
    if skips:
        corners = ((down, across) for down in range(2) for across in range(2))
        shifted = [np.pad(weight, ((0, 0), (0, 0), (y, 1 - y), (x, 1 - x))) for y, x in corners]
        assert len(shifted) == BANKS
        weight = np.stack(shifted, axis=-1)
    taps = weight[:, :, rows.window_taps][:, :, :, columns.window_taps]
    by_group = taps.reshape(channels.groups, channels.inputs, channels.outputs, -1).swapaxes(1, 2)
    return _by_unit(by_group.reshape(channels.groups, channels.outputs, -1), channels)


def _by_unit(filters: np.ndarray, channels: Channels) -> np.ndarray:
    """From group, output and term, to unit, term and column."""
    groups, outputs, terms = filters.shape
    columns = channels.columns
    padded = np.zeros((groups, ceil_div(outputs, columns) * columns, terms), "<i2")
    padded[:, :outputs] = filters
    return padded.reshape(-1, columns, terms).swapaxes(1, 2)


def biases(bias: np.ndarray, beat_bytes: int) -> np.ndarray:
    """A beat for each."""
    beats = np.zeros((len(bias), beat_bytes // 8), "<i8")
    beats[:, 0] = bias
    return beats


def gradient_sums(
    data: np.ndarray, channels: Channels, unit_rows: int, rows: slice, wide: bool
) -> np.ndarray:
    """Those `rows` of each unit, by group, output and row."""
    units = channels.bundles * channels.units
    sums = data.view("<i8" if wide else "<i4").reshape(units, unit_rows, -1)
    by_column = sums[:, rows, : channels.columns].swapaxes(1, 2)
    return by_column.reshape(channels.groups, -1, by_column.shape[2])[:, : channels.outputs]
