"""Functions of one value, as expressions that can be tabulated, differentiated and stored.

An expression is "x", a number, or a tuple of a primitive's name and its operands. Primitives carry
the names of the ONNX operators that compute them.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from ftrain.errors import FtrainError

Expression = str | float | tuple[Any, ...]

# Written out, an expression may have this many terms. GELU's tanh form has 17.
MAX_TERMS = 256

# Where a function is tried, to learn its kind: 128 values an octave, of either sign.
_PROBES = np.exp2(np.arange(-16 * 128, 12 * 128 + 1) / 128)
_PROBES = np.concatenate([-_PROBES[::-1], _PROBES])
_STEEP, _GATE_BITS = 64, 16

X = "x"
RELU: Expression = ("Max", X, 0.0)
# Ties go to the second operand, so the slope at zero is this side's, as in PyTorch.
NOT_ABOVE_ZERO: Expression = ("Min", 0.0, X)
TANH: Expression = ("Tanh", X)
SIGMOID: Expression = ("Sigmoid", X)
GELU: Expression = ("Mul", ("Mul", X, 0.5), ("Add", ("Erf", ("Mul", X, math.sqrt(0.5))), 1.0))
_CUBIC = ("Add", X, ("Mul", ("Mul", ("Mul", X, X), X), 0.044715))
GELU_TANH: Expression = (
    "Mul",
    ("Mul", X, 0.5),
    ("Add", ("Tanh", ("Mul", _CUBIC, math.sqrt(2 / math.pi))), 1.0),
)
SILU: Expression = ("Mul", X, SIGMOID)
SOFTPLUS: Expression = ("Softplus", X)
SOFTSIGN: Expression = ("Div", X, ("Add", ("Abs", X), 1.0))
MISH: Expression = ("Mul", X, ("Tanh", SOFTPLUS))


def leaky_relu(slope: float = 0.01) -> Expression:
    return ("Add", ("Max", X, 0.0), ("Mul", NOT_ABOVE_ZERO, slope))


def clip(low: float, high: float) -> Expression:
    return ("Min", ("Max", X, low), high)


def elu(alpha: float = 1.0) -> Expression:
    return ("Add", ("Max", X, 0.0), ("Mul", ("Sub", ("Exp", NOT_ABOVE_ZERO), 1.0), alpha))


def selu(alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> Expression:
    return ("Mul", elu(alpha), scale)


def celu(alpha: float = 1.0) -> Expression:
    return ("Mul", compose(elu(), ("Div", X, alpha)), alpha)


def hard_sigmoid(slope: float = 1 / 6, offset: float = 0.5) -> Expression:
    return compose(clip(0.0, 1.0), ("Add", ("Mul", X, slope), offset))


def hard_swish() -> Expression:
    return ("Mul", X, hard_sigmoid())


def compose(outer: Expression, inner: Expression) -> Expression:
    """`outer` of `inner`."""
    if not isinstance(outer, tuple):
        return inner if outer == X else outer
    return (outer[0], *(compose(operand, inner) for operand in outer[1:]))


def limited(function: Expression) -> Expression:
    """The function, if it is short enough to evaluate: operands that repeat multiply its terms."""
    waiting = [function]
    for _ in range(MAX_TERMS):
        term = waiting.pop()
        waiting.extend(term[1:] if isinstance(term, tuple) else ())
        if not waiting:
            return function
    raise FtrainError(f"a function of one value may have {MAX_TERMS} terms")


def check(function: Expression) -> None:
    """Refuse now what could not be made into a table later."""
    try:
        evaluate(limited(function), np.zeros(1))
    except (TypeError, ValueError):
        raise FtrainError(f"{function!r:.80} is no function of one value") from None


@lru_cache(maxsize=256)
def never_falls(function: Expression) -> bool:
    values, _ = evaluate(function, _PROBES)
    return bool((np.diff(values) >= 0).all())


@lru_cache(maxsize=256)
def is_steep(function: Expression) -> bool:
    """Whether its slope grows without bound, so that its extremes say nothing of its values."""
    slopes = np.abs(evaluate(function, _PROBES)[1])
    return bool(slopes.max() > _STEEP * slopes[np.abs(np.abs(_PROBES) - 1.25) <= 0.75].max())


@lru_cache(maxsize=256)
def flat_beyond(function: Expression, bits: int) -> int | None:
    """The power of two beyond which it is constant on both sides, to that many bits."""
    values, _ = evaluate(function, _PROBES)
    ends = np.where(_PROBES < 0, values[0], values[-1])
    varying = np.abs(_PROBES[np.abs(values - ends) > np.abs(values).max() / 2 ** (bits + 1)])
    reach = math.frexp(1.01 * varying.max(initial=_PROBES[len(_PROBES) // 2]))[1]
    return None if is_steep(function) or 2**reach > _PROBES[-1] / 4 else reach


def gate_of(function: Expression) -> Expression | None:
    """The `g` of a function `x * g(x)`, such as SiLU, where `g` levels off on both sides."""
    match function:
        case ("Mul", "x", gate) | ("Mul", gate, "x"):
            pass
        case ("Mul", ("Mul", "x", float() as factor), rest):
            gate = ("Mul", rest, factor)
        case _:
            return None
    return None if flat_beyond(gate, _GATE_BITS) is None else gate


def _sigmoid(a: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-a))


_erf = np.vectorize(math.erf, otypes=[np.float64])

# Each maps its operands to its value and its partial derivatives.
PRIMITIVES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "Add": lambda a, b: (a + b, 1.0, 1.0),
    "Sub": lambda a, b: (a - b, 1.0, -1.0),
    "Mul": lambda a, b: (a * b, b, a),
    "Div": lambda a, b: (a / b, 1 / b, -a / b**2),
    "Max": lambda a, b: (np.maximum(a, b), a > b, a <= b),
    "Min": lambda a, b: (np.minimum(a, b), a < b, a >= b),
    "Pow": lambda a, b: (a**b, b * a ** (b - 1), a**b * np.log(a)),
    "Greater": lambda a, b: (1.0 * (a > b), 0.0, 0.0),
    "GreaterOrEqual": lambda a, b: (1.0 * (a >= b), 0.0, 0.0),
    "Less": lambda a, b: (1.0 * (a < b), 0.0, 0.0),
    "LessOrEqual": lambda a, b: (1.0 * (a <= b), 0.0, 0.0),
    "Where": lambda c, a, b: (np.where(c, a, b), 0.0, c != 0, c == 0),
    "Sin": lambda a: (np.sin(a), np.cos(a)),
    "Cos": lambda a: (np.cos(a), -np.sin(a)),
    "Atan": lambda a: (np.arctan(a), 1 / (1 + a**2)),
    "Neg": lambda a: (-a, -1.0),
    "Abs": lambda a: (np.abs(a), np.sign(a)),
    "Exp": lambda a: (np.exp(a), np.exp(a)),
    "Log": lambda a: (np.log(a), 1 / a),
    "Sqrt": lambda a: (np.sqrt(a), 0.5 / np.sqrt(a)),
    "Tanh": lambda a: (np.tanh(a), 1 - np.tanh(a) ** 2),
    "Sigmoid": lambda a: (_sigmoid(a), _sigmoid(a) * _sigmoid(-a)),
    "Softplus": lambda a: (np.logaddexp(a, 0), _sigmoid(a)),
    "Erf": lambda a: (_erf(a), 2 / math.sqrt(math.pi) * np.exp(-(a**2))),
}


def evaluate(function: Expression, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The function and its derivative at `x`, in float64. Both are 0 where they are undefined."""
    with np.errstate(all="ignore"):
        value, slope = _differentiate(function, np.asarray(x, np.float64))
    return np.where(np.isfinite(value), value, 0.0), np.where(np.isfinite(slope), slope, 0.0)


def _differentiate(function: Expression, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if function == X:
        return x, np.ones_like(x)
    if not isinstance(function, tuple):
        return np.full_like(x, float(function)), np.zeros_like(x)
    name, *operands = function
    if name not in PRIMITIVES:
        raise FtrainError(f"unknown function {name!r}; the known ones: {', '.join(PRIMITIVES)}")
    values, slopes = zip(*(_differentiate(operand, x) for operand in operands), strict=True)
    value, *partials = PRIMITIVES[name](*values)
    # A constant operand or a branch not taken adds nothing, even where its slope is undefined.
    pairs = zip(partials, slopes, strict=True)
    terms = [np.where((s == 0) | (p == 0), 0.0, p * s) for p, s in pairs]
    return value, np.sum(terms, axis=0)
