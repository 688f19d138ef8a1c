"""How an ONNX tensor relates to a layer's output."""

import math
from dataclasses import dataclass

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir.functions import Expression, X
from ftrain.ir.window import Shape


class Unsupported(FtrainError):
    """A refusal that stands whatever the nodes before it do."""


@dataclass(frozen=True, eq=False)
class View:
    """A layer's output, rearranged, with a function and a padding that no layer has applied yet.

    A graph is always channel-first, so a Transpose or a Reshape only rearranges `order`.
    """

    layer: str
    # In the tensor's shape, for a batch of one: where each value lies in the layer's output.
    order: np.ndarray
    function: Expression = X
    kind: str = ""  # what to call the function
    pads: np.ndarray | None = None  # before and after, by axis
    sole: bool = True  # nothing else reads the layer


def in_order(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(math.prod(shape), dtype=np.int32).reshape(shape)


def is_in_order(order: np.ndarray) -> bool:
    return np.array_equal(order, in_order(order.shape))


def channels_along(order: np.ndarray, shape: Shape, axis: int) -> np.ndarray | None:
    """The layer's channel at each index of `axis`, if that is the axis of its channels."""
    if order.shape[axis] != shape[0]:
        return None
    channels = np.moveaxis(order, axis, 0).reshape(shape[0], -1) // (shape[1] * shape[2])
    return channels[:, 0] if (channels == channels[:, :1]).all() else None
