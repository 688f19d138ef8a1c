"""Turning the padding modes of PyTorch and ONNX into a window's explicit padding."""

import dataclasses

from ftrain.ir.window import Window
from ftrain.numbers import ceil_div


def same(window: Window, size: tuple[int, int], odd_first: bool = False) -> Window:
    """Padded so that it has `size / stride` positions, rounded up. An odd pad goes at the end."""
    totals = [
        max((ceil_div(length, stride) - 1) * stride + kernel - length, 0)
        for length, kernel, stride in zip(size, window.kernel, window.stride, strict=True)
    ]
    top, left = ((total + odd_first) // 2 for total in totals)
    return dataclasses.replace(window, padding=(top, left, totals[0] - top, totals[1] - left))


def ceil_mode(window: Window, size: tuple[int, int]) -> Window:
    """Padded further, for a last position that hangs over the end but starts on the input."""
    padding = list(window.padding)
    for axis, length in enumerate(size):
        reach = length + padding[axis] + padding[axis + 2] - window.kernel[axis]
        extra = -reach % window.stride[axis]
        if reach + extra < length + padding[axis]:
            padding[axis + 2] += extra
    top, left, bottom, right = padding
    return dataclasses.replace(window, padding=(top, left, bottom, right))
