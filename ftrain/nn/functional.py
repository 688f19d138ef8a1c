"""The operations without weights, with the arguments of `torch.nn.functional`."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from ftrain.errors import FtrainError
from ftrain.ir import arrangement, functions, ops
from ftrain.ir import padding as modes
from ftrain.ir.window import Window
from ftrain.nn.tensor import IMAGE, SERIES, Misfit, Tensor
from ftrain.numbers import ceil_div

Pair = int | Sequence[int]
# PyTorch's, with NumPy's names for them.
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def pair(value: Pair) -> tuple[int, int]:
    rows, columns = value if isinstance(value, Sequence) else (value, value)
    return int(rows), int(columns)


def one_row(value: Pair, rows: int = 1) -> tuple[int, int]:
    """A size along a time series, as one for an image of a single row."""
    (columns,) = value if isinstance(value, Sequence) else (value,)
    return rows, int(columns)


def image_size(x: Tensor, rank: int = IMAGE) -> tuple[int, int]:
    """The rows and columns of a tensor that must have this rank."""
    if x.ndim != rank:
        wanted = "2-D convolutions and pools take images"
        if rank == SERIES:
            wanted = "1-D convolutions and pools take time series"
        raise Misfit(f"{wanted}, not samples of {x.shape[1:]}")
    return arrangement.as_shape(x.shape[1:])[1:]


def relu(x: Tensor, inplace: bool = False) -> Tensor:
    return x.relu()


def relu6(x: Tensor, inplace: bool = False) -> Tensor:
    return x.apply(functions.clip(0.0, 6.0), "relu6")


def leaky_relu(x: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return x.apply(functions.leaky_relu(negative_slope), "leakyrelu")


def elu(x: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return x.apply(functions.elu(alpha), "elu")


def selu(x: Tensor, inplace: bool = False) -> Tensor:
    return x.apply(functions.selu(), "selu")


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    return x.apply(functions.GELU_TANH if approximate == "tanh" else functions.GELU, "gelu")


def silu(x: Tensor, inplace: bool = False) -> Tensor:
    return x.apply(functions.SILU, "silu")


def mish(x: Tensor, inplace: bool = False) -> Tensor:
    return x.apply(functions.MISH, "mish")


def softplus(x: Tensor) -> Tensor:
    return x.apply(functions.SOFTPLUS, "softplus")


def hardtanh(x: Tensor, min_val: float = -1, max_val: float = 1, inplace: bool = False) -> Tensor:
    return x.apply(functions.clip(min_val, max_val), "hardtanh")


def hardsigmoid(x: Tensor, inplace: bool = False) -> Tensor:
    return x.apply(functions.hard_sigmoid(), "hardsigmoid")


def hardswish(x: Tensor, inplace: bool = False) -> Tensor:
    return x.apply(functions.hard_swish(), "hardswish")


def tanh(x: Tensor) -> Tensor:
    return x.tanh()


def sigmoid(x: Tensor) -> Tensor:
    return x.sigmoid()


def softmax(x: Tensor, dim: int = 1) -> Tensor:
    """Only as the model's last step, where it stands for the loss."""
    if x.axis(dim) not in (1, x.ndim - 1):
        raise FtrainError("softmax must be over the classes: dim=1, or dim=-1")
    return dataclasses.replace(x, softmax_axis=x.axis(dim))


log_softmax = softmax


def dropout(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if not (training and p):
        return x
    trace, view = x.trace, x.values
    view = trace.flattened(view) if x.flat else trace.computed(trace.whole(view))
    return x.like(view.of(trace.add("dropout", ops.Dropout(float(p)), view.layer, name=trace.leaf)))


def dropout2d(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Drops whole channels."""
    return x.through(ops.Dropout(float(p), not x.flat), "dropout") if training and p else x


dropout1d = dropout2d


def flatten(x: Tensor, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    return x.flatten(start_dim, end_dim)


def cat(tensors: Sequence[Tensor], dim: int = 1) -> Tensor:
    first, shapes = tensors[0], [x.shape for x in tensors]
    axis = first.axis(dim)
    if len({(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes}) > 1:
        raise FtrainError(f"tensors of {shapes} cannot be joined along dimension {dim}")
    return first.like(first.trace.joined([x.values for x in tensors], axis))


def stack(tensors: Sequence[Tensor], dim: int = 1) -> Tensor:
    return cat([x.unsqueeze(dim) for x in tensors], dim)


def pad(x: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = 0) -> Tensor:
    """`pad` has the counts before and after, from the last dimension backwards."""
    if mode not in _PAD_MODES:
        raise FtrainError(f"a padding's mode is one of {', '.join(_PAD_MODES)}, not {mode!r}")
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise Misfit(f"{pad} is no padding of a tensor of {x.shape}")
    pads = np.zeros((2, x.ndim), int)
    pads[:, : len(pad) // 2] = np.reshape(pad, (-1, 2)).T
    return x.like(x.trace.padded(x.values, pads[:, ::-1], _PAD_MODES[mode], float(value or 0)))


def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    return x.unflatten(1, (groups, -1)).transpose(1, 2).flatten(1, 2)


def pixel_shuffle(x: Tensor, upscale_factor: int) -> Tensor:
    image_size(x)
    blocks = x.unflatten(1, (-1, upscale_factor, upscale_factor))
    return blocks.permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3)


def interpolate(
    x: Tensor,
    size: Pair | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """Nearest; linear, for a series; or bilinear, for an image."""
    if mode not in ("nearest", "linear", "bilinear"):
        raise FtrainError(f"interpolation is nearest, linear or bilinear, not {mode!r}")
    if (size is None) == (scale_factor is None):
        raise FtrainError("interpolation takes either a size or a scale_factor")
    given = np.array(scale_factor if size is None else size)
    is_series = mode == "linear" or (mode == "nearest" and x.ndim == SERIES)
    old = image_size(x, SERIES if is_series else IMAGE)
    if given.size not in (1, x.ndim - 2) or given.min() <= 0:
        raise FtrainError(f"a tensor of {x.shape} cannot be resized by {given.tolist()}")
    down, across = [1, *np.broadcast_to(given, x.ndim - 2).tolist()][-2:]
    scales = (float(down), float(across)) if size is None else None
    new = pair((old[0] * down, old[1] * across) if scales else (down, across))
    if mode != "nearest":
        return x.through(ops.Interpolate(new, bool(align_corners), scales), "upsample")
    for axis in range(2 - x.ndim, 0):
        x = x.take(
            axis, arrangement.nearest(old[axis], new[axis], scales[axis] if scales else None)
        )
    return x


def max_pool2d(
    x: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    *,
    ceil_mode: bool = False,
) -> Tensor:
    return x.through(
        ops.MaxPool(_window(image_size(x), kernel_size, stride, padding, ceil_mode)), "pool"
    )


def avg_pool2d(
    x: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    window = _window(image_size(x), kernel_size, stride, padding, ceil_mode)
    return x.through(ops.AvgPool(window, pair(padding if count_include_pad else 0) * 2), "pool")


def adaptive_avg_pool2d(x: Tensor, output_size: Pair) -> Tensor:
    return x.through(ops.AvgPool(_adaptive_window(image_size(x), output_size)), "pool")


def adaptive_max_pool2d(x: Tensor, output_size: Pair) -> Tensor:
    return x.through(ops.MaxPool(_adaptive_window(image_size(x), output_size)), "pool")


def max_pool1d(
    x: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    *,
    ceil_mode: bool = False,
) -> Tensor:
    return x.through(ops.MaxPool(_row_window(x, kernel_size, stride, padding, ceil_mode)), "pool")


def avg_pool1d(
    x: Tensor,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Pair = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    window = _row_window(x, kernel_size, stride, padding, ceil_mode)
    counted = one_row(padding if count_include_pad else 0, 0) * 2
    return x.through(ops.AvgPool(window, counted), "pool")


def adaptive_avg_pool1d(x: Tensor, output_size: Pair) -> Tensor:
    window = _adaptive_window(image_size(x, SERIES), one_row(output_size))
    return x.through(ops.AvgPool(window), "pool")


def adaptive_max_pool1d(x: Tensor, output_size: Pair) -> Tensor:
    window = _adaptive_window(image_size(x, SERIES), one_row(output_size))
    return x.through(ops.MaxPool(window), "pool")


def _window(
    size: tuple[int, int], kernel: Pair, stride: Pair | None, padding: Pair, ceil_mode: bool
) -> Window:
    window = Window(pair(kernel), pair(stride or kernel), pair(padding) * 2)
    return modes.ceil_mode(window, size) if ceil_mode else window


def _row_window(
    x: Tensor, kernel: Pair, stride: Pair | None, padding: Pair, ceil_mode: bool
) -> Window:
    size = image_size(x, SERIES)
    return _window(size, one_row(kernel), one_row(stride or kernel), one_row(padding, 0), ceil_mode)


def _adaptive_window(size: tuple[int, int], output_size: Pair) -> Window:
    kernel, stride = [], []
    for length, count in zip(size, pair(output_size), strict=True):
        spans = [(i * length // count, ceil_div((i + 1) * length, count)) for i in range(count)]
        kernel.append(spans[0][1])
        stride.append(max(length // count, 1))
        if spans != [(i * stride[-1], i * stride[-1] + kernel[-1]) for i in range(count)]:
            raise FtrainError(f"an adaptive pool from {length} to {count} has uneven windows")
    return Window(pair(kernel), pair(stride))
