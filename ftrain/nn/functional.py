"""The operations without weights, with the arguments of `torch.nn.functional`."""

import dataclasses
from collections.abc import Sequence

from ftrain.errors import FtrainError
from ftrain.ir import functions, ops
from ftrain.ir import padding as modes
from ftrain.ir.window import Window
from ftrain.nn.tensor import IMAGE, SERIES, Misfit, Tensor
from ftrain.numbers import ceil_div

Pair = int | Sequence[int]


def pair(value: Pair) -> tuple[int, int]:
    rows, columns = value if isinstance(value, Sequence) else (value, value)
    return int(rows), int(columns)


def one_row(value: Pair, rows: int = 1) -> tuple[int, int]:
    """A size along a time series, as one for an image of a single row."""
    (columns,) = value if isinstance(value, Sequence) else (value,)
    return rows, int(columns)


def image_size(x: Tensor, rank: int = IMAGE) -> tuple[int, int]:
    """The rows and columns of a tensor that must have this rank."""
    if x.rank != rank:
        wanted = "2-D convolutions and pools take images"
        if rank == SERIES:
            wanted = "1-D convolutions and pools take time series"
        raise Misfit(f"{wanted}, not samples of {x.shape[1:]}")
    x.check_channels_first()
    return x.trace.graph.shapes[x.layer][1:]


def relu(x: Tensor, inplace: bool = False) -> Tensor:
    return x.apply(functions.RELU, "relu")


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
    return x.apply(functions.TANH, "tanh")


def sigmoid(x: Tensor) -> Tensor:
    return x.apply(functions.SIGMOID, "sigmoid")


def softmax(x: Tensor, dim: int = 1) -> Tensor:
    """Only as the model's last step, where it stands for the loss."""
    if not x.flat or dim not in (1, -1):
        raise FtrainError("softmax must be over the features of a flat tensor: dim=1")
    return dataclasses.replace(x, is_softmax=True)


log_softmax = softmax


def dropout(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return x.through(ops.Dropout(float(p)), "dropout") if training and p else x


def dropout2d(x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Drops whole channels."""
    return x.through(ops.Dropout(float(p), not x.flat), "dropout") if training and p else x


dropout1d = dropout2d


def flatten(x: Tensor, start_dim: int = 1) -> Tensor:
    return x.flatten(start_dim)


def cat(tensors: Sequence[Tensor], dim: int = 1) -> Tensor:
    first = tensors[0]
    for x in tensors:
        x.check_channels_first()
    if dim % first.rank != 1 or any(x.rank != first.rank for x in tensors):
        raise FtrainError("cat joins images along their channels, or flat tensors: dim=1")
    layer = first.trace.add(ops.Concat(), *(x.features() for x in tensors), kind="concat")
    return Tensor(first.trace, layer, first.rank)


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
