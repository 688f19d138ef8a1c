"""Nodes that become layers: convolutions, dense layers, pools and joins."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir import ops, padding
from ftrain.ir.arrangement import channels_along, in_order, is_in_order
from ftrain.ir.views import View
from ftrain.ir.window import Padding, Window
from ftrain.onnx.builder import Builder, ToFile, plain_name, source
from ftrain.onnx.errors import Unsupported
from ftrain.onnx.folding import Node

_NO_PADDING = (0, 0, 0, 0)


def conv(builder: Builder, node: Node) -> View:
    weight = builder.weight(node, 1)
    _check_kernel(weight.shape[2:])
    view = builder.image(node)
    dilation = _pair(node, "dilations", 1)
    dilation = dilation[::-1] if builder.is_turned(view) else dilation
    window = _window(builder, node, view, weight.shape[2:], dilation)
    op = ops.Conv(len(weight), window, node.attributes.get("group", 1), dilation=dilation)
    return builder.like_input(_with_kernel(builder, node, "conv", op, view, weight), like=view)


def conv_transpose(builder: Builder, node: Node) -> View:
    weight, get = builder.weight(node, 1), node.attributes.get
    _check_kernel(weight.shape[2:])
    if _pair(node, "dilations", 1) != (1, 1):
        raise Unsupported("a transposed convolution cannot be dilated")
    view, extra = builder.image(node, padded=False), _pair(node, "output_padding", 0)
    *_, rows, columns = (1, *weight.shape[2:])
    window = Window((rows, columns), _pair(node, "strides", 1), _sides(get("pads", _NO_PADDING)))
    if get("output_shape") or get("auto_pad", "").startswith("SAME"):
        size = np.array(builder.shape(view)[1:])
        wanted = _pair(node, "output_shape", 1) if get("output_shape") else size * window.stride
        cut = (size - 1) * window.stride + window.kernel + extra - wanted
        before = (cut.clip(0) + (get("auto_pad") != "SAME_UPPER")) // 2
        window = dataclasses.replace(window, padding=_sides([*before, *(cut.clip(0) - before)]))
        extra = extra[0] - int(min(cut[0], 0)), extra[1] - int(min(cut[1], 0))
    groups = get("group", 1)
    op = ops.ConvTranspose(weight.shape[1] * groups, window, groups, output_padding=extra)
    return builder.like_input(_with_kernel(builder, node, "upconv", op, view, weight), like=view)


def _with_kernel(
    builder: Builder,
    node: Node,
    kind: str,
    op: ops.Conv | ops.ConvTranspose,
    view: View,
    weight: np.ndarray,
) -> str:
    kernel = weight.reshape(*weight.shape[:2], *op.window.kernel)
    bias = None if builder.constant(node, 2) is None else builder.weight(node, 2)
    return _weighted(
        builder,
        node,
        kind,
        op,
        view.layer,
        (kernel, lambda trained: trained.reshape(*trained.shape[:2], *weight.shape[2:])),
        None if bias is None else (bias, lambda trained: trained),
    )


def _weighted(
    builder: Builder,
    node: Node,
    kind: str,
    op: ops.Conv | ops.ConvTranspose | ops.Dense,
    x: str,
    weight: tuple[np.ndarray, ToFile],
    bias: tuple[np.ndarray, ToFile] | None,
) -> str:
    """Where a layer shares its weights and not its bias, the bias is a layer of its own."""
    shares = builder.owner(node, {"weight": weight[0]})
    has_bias = bool(bias) and (not shares or builder.holds(f"{shares}.bias", node, 2))
    name = builder.add_node(node, kind, dataclasses.replace(op, bias=has_bias), x, shares=shares)
    builder.bind(f"{name}.weight", weight[0], node, 1, weight[1])
    if bias and not has_bias:
        return builder.by_channel("bias", name, bias[0], node, 2, bias[1])
    if bias:
        builder.bind(f"{name}.bias", bias[0], node, 2, bias[1])
    return name


def dense(builder: Builder, node: Node) -> View:
    """Gemm, or MatMul. At each step or pixel of its input, it is a 1x1 convolution."""
    matrix = builder.weight(node, 1)
    alpha, beta = (node.attributes.get(factor, 1.0) for factor in ("alpha", "beta"))
    if node.attributes.get("transA") or matrix.ndim != 2 or not alpha:
        raise Unsupported("it must multiply each sample by one matrix")
    view = builder.view(node, partial=True)
    axes = (0, 1) if node.attributes.get("transB") else (1, 0)
    weight, features, bias = alpha * matrix.transpose(axes), view.order.shape[-1], None
    if weight.shape[1] != features:
        raise FtrainError(f"it takes {weight.shape[1]} values, and gets {features}")
    if builder.constant(node, 2) is not None and beta != 0:
        bias = beta * _one_row(builder.weight(node, 2), len(weight)), lambda trained: trained / beta

    def add(
        op: ops.Conv | ops.ConvTranspose | ops.Dense, x: str, own: np.ndarray, undo: ToFile
    ) -> str:
        bound = own, lambda trained: undo(trained).transpose(axes) / alpha
        return _weighted(builder, node, "fc", op, x, bound, bias)

    uses = builder.matrix_uses[source(node, 1)] if builder.sharing else []
    if features == view.order.size and len(set(uses)) <= 1:
        # Its columns follow the layer's order, whatever order flattened it, unless it shares them.
        view = builder.computed(builder.whole(view))
        if uses[1:] and not is_in_order(view.order):
            view = builder.channels_first(view, -1)
        columns = view.order.ravel()
        own = weight[:, np.argsort(columns)]
        name = add(ops.Dense(len(weight)), view.layer, own, lambda trained: trained[:, columns])
        return view.of(name, in_order((*view.order.shape[:-1], len(weight))))
    # A matrix that an earlier layer reads the other way round makes a transposed convolution.
    step = -1 if uses and uses[0][0] != builder.matrix_use(node)[0] else 1
    op = (ops.Conv if step == 1 else ops.ConvTranspose)(len(weight), Window())
    own = weight.transpose((0, 1)[::step])[..., None, None]
    return builder.at_each_position(
        view,
        lambda x: add(op, x, own, lambda trained: trained[..., 0, 0].transpose((0, 1)[::step])),
    )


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
    _check_kernel(kernel)
    if _pair(node, "dilations", 1) != (1, 1):
        raise Unsupported("a pool cannot be dilated")
    view = builder.image(node)
    before = builder.layers.get(view.layer)
    # A max-pool's own padding never wins. Zeros can, unless a ReLU precedes them.
    if node.op == "MaxPool" and not (before and isinstance(before.op, ops.Relu)):
        view = builder.whole(builder.with_zeros(view))
    window, zeros = _window(builder, node, view, kernel), _zeros(builder, view)
    counted = window.padding if node.attributes.get("count_include_pad") else zeros
    if node.attributes.get("ceil_mode"):
        _, rows, columns = builder.shape(view)
        window = padding.ceil_mode(window, (rows, columns))
    op = ops.MaxPool(window) if node.op == "MaxPool" else ops.AvgPool(window, counted)
    return builder.like_input(builder.add_node(node, "pool", op, view.layer), like=view)


def reduce(builder: Builder, node: Node) -> View:
    """A global pool, or a mean, sum or maximum over any axes of a sample."""
    view = builder.view(node)
    axes = list(range(2, view.order.ndim))
    if node.op.startswith("Reduce"):
        given = builder.setting(node, "axes", 1)
        axes = [] if given is None else given.ravel().tolist()
        if not axes and node.attributes.get("noop_with_empty_axes"):
            return view
    kind = "max" if "Max" in node.op else "sum" if "Sum" in node.op else "mean"
    keep = bool(node.attributes.get("keepdims", 1))
    return builder.reduced(view, kind, axes or range(view.order.ndim), keep, plain_name(node))


def dropout(builder: Builder, node: Node) -> View:
    """Dropout at the node's ratio, in whatever mode the file was exported."""
    ratio = builder.setting(node, "ratio", 1)
    p = 0.5 if ratio is None else as_written(ratio.item())
    if not p:
        return builder.view(node, padded=True, partial=True)
    view = builder.view(node, padded=True)
    view, by_channel = builder.computed(view), node.hint.by_channel and view.order.ndim > 2
    if by_channel and channels_along(view.order, builder.shape(view), 1) is None:
        view = builder.channels_first(view)
    layer = builder.add_node(node, "dropout", ops.Dropout(p, by_channel), view.layer)
    builder.bindings[layer].nodes.append(node)
    return dataclasses.replace(view, layer=layer, sole=True)


def as_written(value: float) -> float:
    """The shortest decimal that gives this float32: 0.1, and not 0.10000000149."""
    return float(str(np.float32(value)))


def concat(builder: Builder, node: Node) -> View:
    views = [builder.view(node, index, partial=True) for index in range(len(node.inputs))]
    return builder.joined(views, node.attributes["axis"], plain_name(node))


def _check_kernel(kernel: tuple[int, ...]) -> None:
    if len(kernel) not in (1, 2):
        raise Unsupported(f"a kernel has one or two dimensions, not {len(kernel)}")


def _pair(node: Node, name: str, plain: int) -> tuple[int, int]:
    """An attribute for the rows and columns. One dimension is a single row."""
    rows, columns = [plain, plain, *node.attributes.get(name, ())][-2:]
    return rows, columns


def _zeros(builder: Builder, view: View) -> Padding:
    """What Pad nodes put around the view."""
    if view.pads is None:
        return _NO_PADDING
    pads = view.pads[:, :1:-1] if builder.is_turned(view) else view.pads[:, 2:]
    return _sides(pads.ravel().tolist())


def _sides(pads: Sequence[int]) -> Padding:
    top, left, bottom, right = pads if len(pads) == 4 else (0, pads[0], 0, pads[1])
    return int(top), int(left), int(bottom), int(right)


def _turned(window: Window) -> Window:
    """The window with its rows and columns swapped."""
    if min(window.kernel) > 1:
        raise Unsupported("over a time series, a kernel must have one row or one column")
    top, left, bottom, right = window.padding
    return Window(window.kernel[::-1], window.stride[::-1], (left, top, right, bottom))


def _window(
    builder: Builder,
    node: Node,
    view: View,
    kernel: tuple[int, ...],
    dilation: tuple[int, int] = (1, 1),
) -> Window:
    """One dimension is a single row."""
    extent, pads = (1, *kernel), _sides(node.attributes.get("pads", _NO_PADDING))
    window = Window((extent[-2], extent[-1]), _pair(node, "strides", 1), pads)
    if builder.is_turned(view):
        window = _turned(window)
    zeros, mode = _zeros(builder, view), node.attributes.get("auto_pad", "")
    if mode.startswith("SAME"):
        _, rows, columns = builder.shape(view)
        size = (rows + zeros[0] + zeros[2], columns + zeros[1] + zeros[3])
        spanned = padding.same(window.dilated(dilation), size, odd_first=mode == "SAME_LOWER")
        window = dataclasses.replace(window, padding=spanned.padding)
    return dataclasses.replace(window, padding=_sides(np.add(window.padding, zeros).tolist()))
