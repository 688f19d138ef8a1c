"""Nodes that take, repeat or resize a tensor's values: slices, splits, padding and upsampling."""

import dataclasses
import functools
import math
from collections.abc import Callable

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir import arrangement, ops
from ftrain.ir.arrangement import in_order
from ftrain.ir.graph import MAX_SAMPLE_VALUES
from ftrain.ir.views import MIXES_SAMPLES, View
from ftrain.numbers import ceil_div
from ftrain.onnx.builder import Builder
from ftrain.onnx.errors import Unsupported
from ftrain.onnx.folding import Node

_PAD_MODES = ("constant", "reflect", "edge", "wrap")
_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
}


def _numbers(builder: Builder, node: Node, name: str, index: int) -> list:
    """A setting that is a list; empty if it is left out."""
    values = builder.setting(node, name, index)
    return [] if values is None else values.ravel().tolist()


def _check_size(shape: np.ndarray | list[int]) -> None:
    if math.prod(map(int, shape)) > MAX_SAMPLE_VALUES:
        raise Unsupported(f"a sample may hold {MAX_SAMPLE_VALUES:,} values")


def _take(builder: Builder, view: View, indices: np.ndarray, axis: int) -> View:
    axis %= view.order.ndim
    if axis == view.batch:
        if not np.array_equal(indices, np.arange(builder.batch * view.order.shape[axis])):
            raise Unsupported(MIXES_SAMPLES)
        return view
    _check_size([view.order.size // view.order.shape[axis], indices.size])
    taken = builder.taken(view, lambda order: order.take(indices, axis))
    return dataclasses.replace(taken, batch=view.batch + (axis < view.batch) * (indices.ndim - 1))


def _sizes(builder: Builder, view: View) -> list[int]:
    """The tensor's shape for the file's own batch."""
    return [n * (builder.batch if at == view.batch else 1) for at, n in enumerate(view.order.shape)]


def slice_(builder: Builder, node: Node) -> View:
    view = builder.view(node, partial=True)
    starts, ends, axes, steps = (
        _numbers(builder, node, name, index)
        for index, name in enumerate(("starts", "ends", "axes", "steps"), 1)
    )
    bounds = zip(starts, ends, steps or [1] * len(starts), strict=True)
    for axis, bound in zip(axes or range(len(starts)), bounds, strict=True):
        view = _take(builder, view, np.arange(_sizes(builder, view)[axis])[slice(*bound)], axis)
    return view


def gather(builder: Builder, node: Node) -> View:
    """Gather, or a GatherND along the first axis, as PyTorch writes `x[:, [0, 2]]`."""
    indices = np.asarray(builder.constant(node, 1))
    if node.op == "GatherND":
        if node.attributes.get("batch_dims") or indices.shape[-1] != 1:
            raise Unsupported("it must take whole slices along one axis")
        indices = indices[..., 0]
    return _take(builder, builder.view(node, partial=True), indices, node.attributes.get("axis", 0))


def split(builder: Builder, node: Node) -> list[View]:
    view, axis = builder.view(node, partial=True), node.attributes.get("axis", 0)
    length, count = _sizes(builder, view)[axis], len(node.outputs)
    sizes = _numbers(builder, node, "split", 1) or [ceil_div(length, count)] * count
    parts = np.split(np.arange(length), np.cumsum(sizes[:-1], dtype=int))
    return [_take(builder, view, part, axis) for part in parts]


def repeat(builder: Builder, node: Node) -> View:
    """Expand or Tile."""
    view, counts = builder.view(node, partial=True), _numbers(builder, node, "", 1)
    new = max(len(counts) - view.order.ndim, 0)
    view = dataclasses.replace(view, order=view.order[(None,) * new], batch=view.batch + new)
    sizes = _sizes(builder, view)
    if node.op == "Expand":
        counts = np.floor_divide(np.broadcast_shapes(sizes, counts), sizes).tolist()
    _check_size([view.order.size, *counts])
    for axis, count in enumerate(counts):
        if count != 1:
            view = _take(builder, view, np.tile(np.arange(sizes[axis]), count), axis)
    return view


def depth_and_space(builder: Builder, node: Node) -> View:
    """DepthToSpace or SpaceToDepth: a pixel shuffle, or its reverse."""
    view, block = builder.view(node, partial=True), node.attributes["blocksize"]
    _, _, rows, columns = view.order.shape
    by_channel = node.attributes.get("mode") == "CRD"
    if node.op == "SpaceToDepth":
        rows, columns = rows // block, columns // block
        order = view.order.reshape(-1, rows, block, columns, block)
        order = order.transpose((0, 2, 4, 1, 3) if by_channel else (2, 4, 0, 1, 3))
    else:
        if by_channel:
            order = view.order.reshape(-1, block, block, rows, columns).transpose(0, 3, 1, 4, 2)
        else:
            order = view.order.reshape(block, block, -1, rows, columns).transpose(2, 3, 0, 4, 1)
        rows, columns = rows * block, columns * block
    return dataclasses.replace(view, order=order.reshape(len(view.order), -1, rows, columns))


def pad(builder: Builder, node: Node) -> View:
    """Zeros wait for the next node, as a convolution or a pool has a padding of its own."""
    mode = node.attributes.get("mode", "constant")
    if mode not in _PAD_MODES:
        raise Unsupported(f"its mode must be one of {', '.join(_PAD_MODES)}, not {mode!r}")
    view = builder.computed(builder.view(node, padded=True, partial=True))
    pads = np.zeros((2, view.order.ndim), int)
    axes = builder.constant(node, 3)
    pads[:, slice(None) if axes is None else axes] = np.reshape(
        _numbers(builder, node, "pads", 1), (2, -1)
    )
    if not pads.any():
        return view
    _check_size(view.order.shape + pads.clip(0).sum(0))
    (value,) = _numbers(builder, node, "value", 2) or [0.0]
    if mode != "constant" or value or pads.min() < 0 or pads[:, view.batch].any():
        return builder.padded(builder.with_zeros(view), pads, mode, float(value))
    return dataclasses.replace(view, pads=pads if view.pads is None else pads + view.pads)


def resize(builder: Builder, node: Node) -> View:
    """Resize, or the older Upsample."""
    view, get = builder.view(node, partial=True), node.attributes.get
    is_old = node.op == "Upsample" or builder.opset < 11
    mode, method = get("coordinate_transformation_mode", "half_pixel"), get("mode", "nearest")
    for name, plain in (("antialias", 0), ("keep_aspect_ratio_policy", "stretch")):
        if get(name, plain) != plain:
            raise Unsupported(f"{name}={get(name)} is not supported")
    sizes = _sizes(builder, view)
    axes = [axis % len(sizes) for axis in get("axes", range(len(sizes)))]
    given = [] if is_old else _numbers(builder, node, "sizes", 3)
    scales = [] if given else _numbers(builder, node, "scales", 1 if is_old else 2)
    if not given:
        given = [int(np.float32(sizes[at]) * s) for at, s in zip(axes, scales, strict=True)]
    changes = {
        axis: _Resizing(sizes[axis], new, scale, "asymmetric" if is_old else mode)
        for axis, new, scale in zip(axes, given, scales or [None] * len(axes), strict=True)
        if new != sizes[axis] or scale not in (None, 1)
    }
    _check_size([changes[at].new if at in changes else n for at, n in enumerate(view.order.shape)])
    if method == "linear":
        return _linear(builder, node, view, changes) if changes else view
    if method != "nearest":
        raise Unsupported(f"its mode must be nearest or linear, not {method!r}")
    rounding = "floor" if is_old else get("nearest_mode", "round_prefer_floor")
    for axis, change in changes.items():
        if node.hint.is_from_module and (change.mode, rounding) == ("asymmetric", "floor"):
            indices = arrangement.nearest(change.length, change.new, change.scale)
        else:
            shrinks = is_old and change.new < change.length
            indices = _ROUNDINGS["ceil" if shrinks else rounding](change.places).astype(int)
        view = _take(builder, view, indices.clip(0, change.length - 1), axis)
    return view


@dataclasses.dataclass
class _Resizing:
    """Of one axis."""

    length: int
    new: int
    scale: float | None  # where the node gives it
    mode: str

    @functools.cached_property
    def places(self) -> np.ndarray:
        """Where each output lies among the inputs."""
        outputs = np.arange(self.new, dtype=np.float32)
        scale = np.float32(self.scale or self.new / self.length)
        match self.mode:
            case "asymmetric":
                return outputs / scale
            case "align_corners":
                return outputs * (self.length - 1) / max(self.new - 1, 1)
            case "pytorch_half_pixel" if self.new == 1:
                return outputs
            case "half_pixel" | "pytorch_half_pixel":
                return (outputs + 0.5) / scale - 0.5
            case "tf_half_pixel_for_nn":
                return (outputs + 0.5) / scale
        raise Unsupported(f"coordinate_transformation_mode={self.mode} is not supported")


def _linear(builder: Builder, node: Node, view: View, changes: dict[int, _Resizing]) -> View:
    rank, mode = view.order.ndim, next(iter(changes.values())).mode
    channels = -1 if 1 in changes else 1
    axes = list(range(1, rank - 1) if 1 in changes else range(2, rank))
    if view.batch or len(axes) not in (1, 2) or changes.keys() - axes:
        raise FtrainError("it must resize the rows and columns, or the steps of a series")
    is_single = mode == "pytorch_half_pixel" and any(c.new == 1 for c in changes.values())
    if is_single or mode not in ("half_pixel", "pytorch_half_pixel", "align_corners"):
        raise Unsupported(f"coordinate_transformation_mode={mode} is not supported for this size")
    rounded = any(c.scale and c.scale * c.length != c.new for c in changes.values())
    if rounded and mode == "align_corners" and not node.hint.is_from_module:
        raise Unsupported("with align_corners, runtimes differ on such scales; give sizes")
    shape = [changes[at].new if at in changes else n for at, n in enumerate(view.order.shape)]
    *_, rows, columns = (1, *(shape[axis] for axis in axes))
    *_, down, across = (1.0, *(changes[at].scale or 1.0 if at in changes else 1.0 for at in axes))
    scales = (down, across) if rounded and mode != "align_corners" else None
    op = ops.Interpolate((rows, columns), mode == "align_corners", scales)
    layer = builder.add_node(node, "upsample", op, builder.channels_first(view, channels).layer)
    order = in_order((1, shape[channels], *(shape[axis] for axis in axes)))
    return View(layer, np.moveaxis(order, 1, channels))
