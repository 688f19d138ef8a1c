"""Builds a graph from operations on tensors of any rank, as PyTorch and ONNX state them.

A layer's output is always channels, rows and columns. A reshape, transpose or slice of it only
makes a `View`. Layers that move values are added when a later layer needs them in another order.
"""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir import arrangement, functions, ops
from ftrain.ir.arrangement import as_shape, channels_along, in_order, is_in_order
from ftrain.ir.functions import Expression, X
from ftrain.ir.graph import Graph
from ftrain.ir.window import Shape, Window

MIXES_SAMPLES = "it mixes the samples of a batch"


@dataclass(frozen=True, eq=False)
class View:
    """A layer's output, rearranged, with a function and a padding that no layer has applied yet."""

    layer: str
    # In the tensor's shape, for a batch of one: where each value lies in the layer's output.
    order: np.ndarray
    function: Expression = X
    kind: str = ""  # what to call the function
    name: str = ""  # for the layer that applies the function
    batch: int = 0  # the axis along which the samples lie
    partial: bool = False  # it leaves out or repeats values, or has zeros; it then has no function
    pads: np.ndarray | None = None  # zeros before and after, by axis, left for a convolution
    sole: bool = True  # nothing else reads the layer

    def of(self, layer: str, order: np.ndarray | None = None) -> "View":
        """All of a new layer's output, by default in the same order."""
        return View(layer, self.order if order is None else order, batch=self.batch)

    def transposed(self, axes: Sequence[int]) -> "View":
        axes = [axis % self.order.ndim for axis in axes]
        order, pads = self.order.transpose(axes), None if self.pads is None else self.pads[:, axes]
        return dataclasses.replace(self, order=order, pads=pads, batch=axes.index(self.batch))


class ViewBuilder:
    """Operations on views. A subclass names the layers."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._made: dict[tuple[str, object], str] = {}  # by its input, and what it does

    def add(self, kind: str, op: ops.Op, *inputs: str, name: str = "") -> str:
        """A layer called `name`, or where that is empty or taken, numbered by its `kind`."""
        raise NotImplementedError

    def shape(self, view: View) -> Shape:
        return self.graph.shapes[view.layer]

    def computed(self, view: View) -> View:
        """The view with its function applied by a layer."""
        if view.function == X:
            return view
        key = (view.layer, view.function)
        if key not in self._made:
            is_relu = view.function == functions.RELU
            op = ops.Relu() if is_relu else ops.Activation(view.function, view.kind)
            kind = "relu" if is_relu else view.kind
            self._made[key] = self.add(kind, op, view.layer, name=view.name)
        return dataclasses.replace(view, layer=self._made[key], function=X, kind="", name="")

    def arranged(self, view: View, order: np.ndarray) -> str:
        """A layer whose output is `order`: the view's values, by channel, row and column."""
        layer = self.computed(view).layer
        for op in arrangement.steps(self.shape(view), order.reshape(as_shape(order.shape))):
            if (layer, op) not in self._made:
                self._made[layer, op] = self.add(type(op).__name__.lower(), op, layer)
            layer = self._made[layer, op]
        return layer

    def channels_first(self, view: View, axis: int = 1) -> View:
        """The view, of a layer that has `axis` as its channels and the other axes in order."""
        moved = np.moveaxis(view.order, axis, 0)
        batch = view.batch + (view.batch < axis % view.order.ndim)
        sizes = [n for at, n in enumerate(moved.shape) if at != batch or not at or n > 1]
        layer = self.arranged(view, moved.reshape(sizes))
        whole = view.of(layer, np.moveaxis(in_order(moved.shape), 0, axis))
        return dataclasses.replace(whole, pads=view.pads, sole=view.sole or layer != view.layer)

    def flattened(self, view: View) -> View:
        """The view, of a layer whose every value is a channel."""
        view = self.computed(self.whole(view))
        layer = self.arranged(view, in_order((view.order.size,)))
        return dataclasses.replace(view, layer=layer)

    def whole(self, view: View) -> View:
        """The view, of a layer that has each of its values once, and no others."""
        return self.channels_first(view, self._channel_axis(view)) if view.partial else view

    def _channel_axis(self, view: View) -> int:
        """The first axis along which the layer's channels change; else the one after the batch."""
        _, rows, columns = self.shape(view)
        channels = np.ma.masked_less(view.order, 0) // (rows * columns)
        axes = [axis for axis in range(view.order.ndim) if axis != view.batch] or [0]
        return next((axis for axis in axes if channels.ptp(axis).filled(0).any()), axes[0])

    def taken(self, view: View, take: Callable[[np.ndarray], np.ndarray]) -> View:
        """What `take` makes of the view, by slicing, repeating, or padding with -1 for zeros."""
        order = take(view.order)
        if not order.size:
            raise FtrainError("it leaves no values")
        if not view.partial and order.size == view.order.size:
            if is_in_order(np.sort(order, axis=None)):
                return dataclasses.replace(view, order=order)
        return dataclasses.replace(self.computed(view), order=order, partial=True)

    def padded(self, view: View, pads: np.ndarray, mode: str, value: float = 0.0) -> View:
        """`pads` are before and after, by axis; negative ones crop. `mode` is one of `np.pad`."""
        if pads[:, view.batch].any():
            raise FtrainError(MIXES_SAMPLES)
        if mode == "constant" and value:
            if not math.isfinite(value):
                raise FtrainError(f"it cannot pad with {value}")
            lowered = self.applied(view, ("Sub", X, value))
            return self.applied(self.padded(lowered, pads, mode), ("Add", X, value))
        crop = tuple(slice(-min(first, 0), min(last, 0) or None) for first, last in pads.T)
        settings: dict = {"mode": mode} | ({"constant_values": -1} if mode == "constant" else {})
        return self.taken(view, lambda order: np.pad(order[crop], pads.T.clip(0), **settings))

    def applied(self, view: View, function: Expression, kind: str = "table") -> View:
        """Any function of one value. Those that follow each other share one table."""
        view = self.whole(view)
        composed = functions.limited(functions.compose(function, view.function))
        kind = kind if view.function == X else "table"
        return dataclasses.replace(view, function=composed, kind=kind)

    def same_values(self, views: Sequence[View]) -> list[View]:
        """The views made whole, if they differ only in their functions; else nothing."""
        if len({view.order.shape for view in views}) > 1:
            return []
        # A slice has become a layer where a function was applied to it. What repeats need not.
        parts = [view.order for view in views if view.partial]
        if len(parts) < len(views) and any(np.unique(part).size < part.size for part in parts):
            return []
        first, *others = whole = [self.whole(view) for view in views]
        same = (v.layer == first.layer and np.array_equal(v.order, first.order) for v in others)
        return whole if all(same) else []

    def combined(self, op: ops.Elementwise, first: View, second: View, name: str = "") -> View:
        """The sum or product of two tensors, which broadcast as NumPy's do."""
        views = [first, second]
        shape = np.broadcast_shapes(first.order.shape, second.order.shape)
        batches = {view.batch + len(shape) - view.order.ndim for view in views}
        if len(batches) > 1 and max(shape[axis] for axis in batches) > 1:
            raise FtrainError(MIXES_SAMPLES)
        main = min(views, key=lambda view: (-view.order.size, view.partial))
        spread = self.taken(main, lambda order: np.broadcast_to(order, shape))
        batch = main.batch + len(shape) - main.order.ndim
        spread = self.whole(dataclasses.replace(spread, batch=batch))
        layers = []
        for view in views:
            if view is main:
                layers.append(self.computed(spread).layer)
                continue
            order = np.empty(self.shape(spread), np.int32)
            order.flat[spread.order] = np.broadcast_to(view.order, shape)
            for axis in range(3):  # the layer broadcasts
                if (order == order.take([0], axis)).all():
                    order = order.take([0], axis)
            layers.append(self.arranged(view, order))
        return spread.of(self.add(type(op).__name__.lower(), op, *layers, name=name))

    def joined(self, views: Sequence[View], axis: int, name: str = "") -> View:
        """The tensors, one after the other along `axis`."""
        first = next((view for view in views if view.order.max() >= 0), views[0])
        axis %= first.order.ndim
        if axis == first.batch:
            raise FtrainError(MIXES_SAMPLES)
        starts = np.cumsum([0, *(view.order.size for view in views)]).tolist()
        parts = [view.order + start for view, start in zip(views, starts, strict=False)]
        order = np.concatenate(parts, axis)
        if len(views) == 1:
            return first
        if all(self._runs_along_channels(view, axis) for view in views):
            differ = len({self.shape(view)[1:] for view in views}) > 1
            layers = [(self.flattened if differ else self.computed)(view).layer for view in views]
            return first.of(self.add("concat", ops.Concat(), *layers, name=name), order)
        channels = self._channel_axis(first)
        if channels == axis:
            op, moved = ops.Concat(), ([axis], [0])
            layers = [self.channels_first(view, axis).layer for view in views]
        else:
            op, moved = ops.Concat(axis=2), ([channels, axis], [0, -1])
            layers = [self.arranged(view, np.moveaxis(view.order, *moved)) for view in views]
        order = np.moveaxis(in_order(np.moveaxis(order, *moved).shape), *moved[::-1])
        return first.of(self.add("concat", op, *layers, name=name), order)

    def _runs_along_channels(self, view: View, axis: int) -> bool:
        order = view.order
        return not view.partial and (
            order.shape[axis] == order.size
            or channels_along(order, self.shape(view), axis) is not None
        )

    def reduced(
        self, view: View, kind: str, axes: Collection[int], keep: bool, name: str = ""
    ) -> View:
        """The "mean", "sum" or "max" over some axes. With `keep`, they stay, with one value."""
        axes = tuple(sorted({axis % view.order.ndim for axis in axes}))
        if view.batch in axes:
            raise FtrainError(MIXES_SAMPLES)
        view = self.computed(self.whole(view))
        shape, count = self.shape(view), math.prod(view.order.shape[axis] for axis in axes)
        pool = ops.MaxPool if kind == "max" else ops.AvgPool
        choices: list[ops.Op] = [
            pool(Window(size)) for size in (shape[1:], (1, shape[2]), (shape[1], 1))
        ]
        places, layer = np.unravel_index(view.order, shape), view.layer
        for op in choices if kind == "max" else [*choices, ops.ChannelMean()]:
            if isinstance(op, ops.Pool) and op.window.taps != count:
                continue
            left = op.output_shape(shape)
            targets = np.ravel_multi_index(places, left, mode="wrap")
            order = targets.min(axes, keepdims=True)
            if order.size == math.prod(left) and (targets == order).all():
                break
        else:
            groups = np.moveaxis(view.order, axes, range(-len(axes), 0)).reshape(-1, count)
            op, layer, order = pool(Window((1, count))), self.arranged(view, groups), None
        if order is None:
            order = in_order(view.order.min(axes, keepdims=True).shape)
        layer = self.add("pool", op, layer, name=name)
        batch = view.batch - (0 if keep else sum(axis < view.batch for axis in axes))
        result = View(layer, order if keep else order.squeeze(axes), batch=batch)
        return self.applied(result, ("Mul", X, float(count))) if kind == "sum" else result

    def at_each_position(self, view: View, add: Callable[[str], str]) -> View:
        """A layer over the last axis, as a linear layer is. `add` makes it from its input."""
        channels = None if view.partial else channels_along(view.order, self.shape(view), -1)
        if channels is None or not is_in_order(channels):
            view = self.channels_first(view, -1)
        layer = add(self.computed(view).layer)
        outputs, rows, columns = self.graph.shapes[layer]
        return view.of(layer, view.order[..., :1] + in_order((outputs,)) * rows * columns)

    def as_output(self, view: View) -> tuple[View, bool]:
        """The view of the graph's last layer, and whether it has that layer's channels last."""
        if view.batch and view.order.shape[0] > 1:
            raise FtrainError(f"its output must have the batch first, not on axis {view.batch}")
        view = self.computed(self.whole(view))
        if is_in_order(view.order):
            return view, False
        is_last = view.order.ndim > 2 and self._channel_axis(view) == view.order.ndim - 1
        return self.channels_first(view, -1 if is_last else min(1, view.order.ndim - 1)), is_last
