"""Reordering weights and biases for the core, and its gradient sums for the host.

The array reads a weight for each of its columns at once, so weights lie by panel, term and column.
Columns that a panel leaves idle get zeros.
"""

import numpy as np

from ftrain.compiler.geometry import Axis, Channels
from ftrain.isa.design import BANKS
from ftrain.numbers import ceil_div


def forward_filters(weight: np.ndarray, channels: Channels, pairs: bool = False) -> np.ndarray:
    """Lay out a layer's weights for its forward pass."""
    return _by_panel(weight.reshape(channels.groups, channels.outputs, -1), channels, pairs)


def backward_filters(
    weight: np.ndarray, channels: Channels, rows: Axis, columns: Axis, skips: bool, pairs: bool
) -> np.ndarray:
    """Lay out a layer's weights for its input gradient, which exchanges inputs and outputs.

    Only the taps that `rows` and `columns` use are kept. With `skips`, a 2x2 max-pool follows the
    layer: the window is one larger, and each tap has four weights, one for each argmax.
    """
    if skips:
        corners = ((down, across) for down in range(2) for across in range(2))
        shifted = [np.pad(weight, ((0, 0), (0, 0), (y, 1 - y), (x, 1 - x))) for y, x in corners]
        assert len(shifted) == BANKS
        weight = np.stack(shifted, axis=-1)
    taps = weight[:, :, rows.window_taps][:, :, :, columns.window_taps]
    by_group = taps.reshape(channels.groups, channels.inputs, channels.outputs, -1).swapaxes(1, 2)
    return _by_panel(by_group.reshape(channels.groups, channels.outputs, -1), channels, pairs)


def _by_panel(filters: np.ndarray, channels: Channels, pairs: bool) -> np.ndarray:
    """Reorder weights from group, output and term, to panel, term and column.

    With `pairs`, each term of the first half of the inputs is followed by its like of the second.
    A middle input is in both halves, and has zeros in the second.
    """
    groups, outputs, terms = filters.shape
    if pairs:
        half = terms // channels.inputs * ceil_div(channels.inputs, 2)
        second = np.pad(filters[:, :, half:], ((0, 0), (0, 0), (2 * half - terms, 0)))
        terms = 2 * half
        filters = np.stack([filters[:, :, :half], second], axis=3).reshape(groups, outputs, terms)
    columns = channels.columns
    padded = np.zeros((groups, ceil_div(outputs, columns) * columns, terms), "<i2")
    padded[:, :outputs] = filters
    return padded.reshape(-1, columns, terms).swapaxes(1, 2)


def biases(bias: np.ndarray, beat_bytes: int) -> np.ndarray:
    """Lay out biases for the core, which reads each from the low 64 bits of its own beat."""
    beats = np.zeros((len(bias), beat_bytes // 8), "<i8")
    beats[:, 0] = bias
    return beats


def gradient_sums(
    data: np.ndarray, channels: Channels, panel_rows: int, rows: slice, wide: bool
) -> np.ndarray:
    """Decode the sums that a weight gradient left in memory, by group, output and row.

    `rows` picks from each panel's rows: the bias's, or the weights'.
    """
    panels = channels.sweeps * channels.panels
    sums = data.view("<i8" if wide else "<i4").reshape(panels, panel_rows, -1)
    by_column = sums[:, rows, : channels.columns].swapaxes(1, 2)
    return by_column.reshape(channels.groups, -1, by_column.shape[2])[:, : channels.outputs]
