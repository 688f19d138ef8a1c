"""Nodes that become layers: convolutions, dense layers, pools and joins."""

import dataclasses
import math

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir import ops, padding
from ftrain.ir.window import Padding, Window
from ftrain.onnx.builder import Builder
from ftrain.onnx.folding import Node
from ftrain.onnx.views import Unsupported, View, channels_along, in_order

_NO_PADDING = (0, 0, 0, 0)


def conv(builder: Builder, node: Node) -> View:
    weight = builder.weight(node, 1)
    _check_geometry(node, weight.shape[2:])
    view = builder.image(node)
    window = _window(builder, node, view, weight.shape[2:])
    has_bias = builder.constant(node, 2) is not None
    op = ops.Conv(len(weight), window, node.attributes.get("group", 1), has_bias)
    name = builder.add_node(node, "conv", op, view.layer)
    builder.bind(
        f"{name}.weight",
        weight.reshape(*weight.shape[:2], *window.kernel),
        node,
        1,
        lambda trained: trained.reshape(-1, *weight.shape[1:]),
    )
    if has_bias:
        builder.bind(f"{name}.bias", builder.weight(node, 2), node, 2)
    return builder.channel_first(name, like=view)


def dense(builder: Builder, node: Node) -> View:
    """Gemm, or MatMul. Its columns follow the layer's order, whatever order flattened it."""
    matrix = builder.weight(node, 1)
    alpha, beta = (node.attributes.get(factor, 1.0) for factor in ("alpha", "beta"))
    if node.attributes.get("transA") or matrix.ndim != 2 or not alpha:
        raise Unsupported("it must multiply each sample by one matrix")
    view = builder.computed(builder.view(node))
    if view.order.shape[-1] != view.order.size:
        raise FtrainError("its input must be flat; over rows and columns, use a 1x1 convolution")
    axes = (0, 1) if node.attributes.get("transB") else (1, 0)
    weight, columns = alpha * matrix.transpose(axes), view.order.ravel()
    if weight.shape[1] != columns.size:
        raise FtrainError(f"it takes {weight.shape[1]} values, and gets {columns.size}")
    has_bias = builder.constant(node, 2) is not None and beta != 0
    name = builder.add_node(node, "fc", ops.Dense(len(weight), has_bias), view.layer)
    builder.bind(
        f"{name}.weight",
        weight[:, np.argsort(columns)],
        node,
        1,
        lambda trained: trained[:, columns].transpose(axes) / alpha,
    )
    if has_bias:
        bias = beta * _one_row(builder.weight(node, 2), len(weight))
        builder.bind(f"{name}.bias", bias, node, 2, lambda trained: trained / beta)
    return View(name, in_order((*view.order.shape[:-1], len(weight))))


def _one_row(bias: np.ndarray, outputs: int) -> np.ndarray:
    """Gemm's bias may be one number, a row, or a row for each place in the batch."""
    rows = np.atleast_2d(bias)
    if rows.ndim > 2 or rows.shape[1] not in (1, outputs):
        raise Unsupported(f"its bias of shape {bias.shape} does not suit its {outputs} outputs")
    if len(rows) > 1:
        raise Unsupported(
            f"its bias is a matrix, with a row for each of {len(rows)} samples of a batch; "
            f"give it one bias of {outputs} values for all samples"
        )
    return np.broadcast_to(rows[0], outputs)


def pool(builder: Builder, node: Node) -> View:
    kernel = tuple(node.attributes["kernel_shape"])
    _check_geometry(node, kernel)
    view = builder.image(node)
    window, zeros = _window(builder, node, view, kernel), _zeros(builder, view)
    counted = window.padding if node.attributes.get("count_include_pad") else zeros
    if node.attributes.get("ceil_mode"):
        _, rows, columns = builder.shape(view)
        window = padding.ceil_mode(window, (rows, columns))
    source = builder.layers.get(view.layer)
    if node.op == "MaxPool" and any(zeros) and not (source and isinstance(source.op, ops.Relu)):
        raise FtrainError("zeros padded before a max-pool would win, unless a ReLU precedes them")
    op = ops.MaxPool(window) if node.op == "MaxPool" else ops.AvgPool(window, counted)
    return builder.channel_first(builder.add_node(node, "pool", op, view.layer), like=view)


def global_pool(builder: Builder, node: Node) -> View:
    """A global pool, or a mean or maximum over the rows and columns in any layout."""
    view = builder.computed(builder.view(node))
    axes = tuple(range(2, view.order.ndim))
    if node.op.startswith("Reduce"):
        given = builder.setting(node, "axes", 1)
        axes = tuple(range(view.order.ndim) if given is None else given.ravel().tolist())
    _, rows, columns = builder.shape(view)
    channels = view.order // (rows * columns)
    order = channels.min(axes, keepdims=bool(node.attributes.get("keepdims", 1)))
    whole = order.size == builder.shape(view)[0] and not {0, -view.order.ndim} & set(axes)
    if not (whole and np.array_equal(order.ravel(), channels.max(axes).ravel())):
        raise FtrainError("it must reduce all the rows and columns, and nothing else")
    kind = ops.MaxPool if "Max" in node.op else ops.AvgPool
    return View(builder.add_node(node, "pool", kind(Window((rows, columns))), view.layer), order)


def dropout(builder: Builder, node: Node) -> View:
    """Dropout at the node's ratio, in whatever mode the file was exported."""
    ratio = builder.setting(node, "ratio", 1)
    p = 0.5 if ratio is None else as_written(ratio.item())
    view = builder.view(node, padded=True)
    if not p:
        return view
    view, by_channel = builder.computed(view), node.hint.by_channel and view.order.ndim > 2
    if by_channel and channels_along(view.order, builder.shape(view), 1) is None:
        raise FtrainError("it must drop whole channels, or single values")
    layer = builder.add_node(node, "dropout", ops.Dropout(p, by_channel), view.layer)
    builder.bindings[layer].nodes.append(node)
    return dataclasses.replace(view, layer=layer, sole=True)


def as_written(value: float) -> float:
    """The shortest decimal that gives this float32: 0.1, and not 0.10000000149."""
    return float(str(np.float32(value)))


def add(builder: Builder, node: Node, views: list[View]) -> View:
    total, *others = _alike(builder, views, 0)
    for view in others:
        if not np.array_equal(total.order, view.order):
            raise FtrainError("its inputs must have one shape and layout; none is broadcast")
        total = View(builder.add_node(node, "add", ops.Add(), total.layer, view.layer), view.order)
    return total


def concat(builder: Builder, node: Node) -> View:
    views = _alike(builder, [builder.view(node, i) for i in range(len(node.inputs))], 1)
    axis = node.attributes["axis"] % views[0].order.ndim
    flat = all(view.order.shape[axis] == view.order.size for view in views)
    if axis == 0 or not (
        flat or all(channels_along(v.order, builder.shape(v), axis) is not None for v in views)
    ):
        raise FtrainError("it must join its inputs along their channels")
    starts = np.cumsum([0, *(view.order.size for view in views)]).tolist()
    order = np.concatenate([v.order + start for v, start in zip(views, starts, strict=False)], axis)
    return View(builder.add_node(node, "concat", ops.Concat(), *(v.layer for v in views)), order)


def _alike(builder: Builder, views: list[View], first_axis: int) -> list[View]:
    """The views as layers, flattened if their shapes differ from `first_axis` on."""
    differ = len({builder.shape(view)[first_axis:] for view in views}) > 1
    return [builder.flattened(view) if differ else builder.computed(view) for view in views]


def _check_geometry(node: Node, kernel: tuple[int, ...]) -> None:
    if len(kernel) not in (1, 2):
        raise Unsupported(f"a kernel has one or two dimensions, not {len(kernel)}")
    if math.prod(node.attributes.get("dilations", ())) != 1:
        raise Unsupported("dilated kernels are not supported")


def _zeros(builder: Builder, view: View) -> Padding:
    """What Pad nodes put around the view."""
    if view.pads is None:
        return _NO_PADDING
    if view.pads[:, :2].any():
        raise FtrainError("the Pad before it may add rows and columns, but no channels")
    pads = view.pads[:, :1:-1] if builder.is_turned(view) else view.pads[:, 2:]
    return _sides(pads.ravel().tolist())


def _sides(pads: list[int]) -> Padding:
    top, left, bottom, right = pads if len(pads) == 4 else (0, pads[0], 0, pads[1])
    return top, left, bottom, right


def _turned(window: Window) -> Window:
    """The window with its rows and columns swapped."""
    if min(window.kernel) > 1:
        raise Unsupported("over a time series, a kernel must have one row or one column")
    top, left, bottom, right = window.padding
    return Window(window.kernel[::-1], window.stride[::-1], (left, top, right, bottom))


def _window(builder: Builder, node: Node, view: View, kernel: tuple[int, ...]) -> Window:
    """One dimension is a single row."""
    extent, strides = (1, *kernel), (1, *node.attributes.get("strides", (1,)))
    pads = _sides(list(node.attributes.get("pads", _NO_PADDING)))
    window = Window((extent[-2], extent[-1]), (strides[-2], strides[-1]), pads)
    if builder.is_turned(view):
        window = _turned(window)
    zeros, mode = _zeros(builder, view), node.attributes.get("auto_pad", "")
    if mode.startswith("SAME"):
        _, rows, columns = builder.shape(view)
        size = (rows + zeros[0] + zeros[2], columns + zeros[1] + zeros[3])
        window = padding.same(window, size, odd_first=mode == "SAME_LOWER")
    return dataclasses.replace(window, padding=_sides(np.add(window.padding, zeros).tolist()))
