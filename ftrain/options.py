"""Every option that commands share, once: its name, default, meaning and limits.

A field `batch_size` is `--batch-size` on the command line and `batch_size=` in Python.
"""

import dataclasses
import difflib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ftrain.errors import FtrainError

Options = TypeVar("Options")

AUGMENTATIONS = (
    "shift", "flip", "vflip", "turn", "rotate", "zoom", "brightness", "cutout", "noise"
)  # fmt: skip
BALANCED = "balanced"


def _option(default: Any, text: str, **parsing: Any) -> Any:
    return dataclasses.field(default=default, metadata={"help": text, **parsing})


def _number(
    default: Any, text: str, kind: type, allowed: str, test: Callable[..., bool], metavar: str = ""
) -> Any:
    metavar = metavar or ("N" if kind is int else "X")
    return _option(default, text, type=kind, metavar=metavar, limits=(allowed, test))


def _count(default: int | None, text: str) -> Any:
    return _number(default, text, int, "a whole number above 0", lambda n: n > 0)


def _amount(text: str, metavar: str = "") -> Any:
    allowed = "a number that is not negative"
    return _number(None, text, float, allowed, lambda x: 0 <= x < math.inf, metavar)


def _fraction(default: float | None, text: str) -> Any:
    return _number(default, text, float, "at least 0 and below 1", lambda x: 0 <= x < 1)


def bits(text: str) -> int | str:
    return text if text == "float" else int(text)


def _augmentations(given: Any) -> tuple[str, ...]:
    """The transforms that `--augment` names, in the order in which they are applied."""
    if isinstance(given, bool | int):
        return AUGMENTATIONS[:2] if given else ()
    names = _words(given or ())
    if unknown := [name for name in names if name not in AUGMENTATIONS]:
        raise FtrainError(f"--augment knows {', '.join(AUGMENTATIONS)}, but not {unknown[0]!r}")
    return tuple(name for name in AUGMENTATIONS if name in names)


def _class_weights(given: Any) -> str | tuple[float, ...]:
    """`BALANCED`, or a weight for each class: from a list, or by class number as in Keras."""
    try:
        words = _words(
            [given[n] for n in range(len(given))] if isinstance(given, Mapping) else given
        )
        if words == [BALANCED]:
            return BALANCED
        weights = tuple(map(float, words))
        if any(weights) and all(0 <= weight < math.inf for weight in weights):
            return weights
    except (KeyError, ValueError):
        pass
    raise FtrainError(
        f"--class-weights takes {BALANCED!r}, or for each class a number that is not negative, "
        f"not {given!r:.80}"
    )


def _parameters(given: Any) -> tuple[tuple[str, int], ...]:
    """Names and values, from a mapping, from pairs, or from texts such as `columns=2`."""
    try:
        if isinstance(given, Mapping) or not all(isinstance(item, str) for item in given):
            return tuple(dict(given).items())
        pairs = (word.split("=") for word in _words(given))
        return tuple({name.replace("-", "_"): int(value) for name, value in pairs}.items())
    except (TypeError, ValueError):
        raise FtrainError(
            f"--parameters takes names with whole numbers, such as columns=2, not {given!r:.80}"
        ) from None


def _words(given: Any) -> list[str]:
    """The items of a list or an array, or of a text between its commas and spaces."""
    given = given.tolist() if hasattr(given, "tolist") else given
    items = given if isinstance(given, list | tuple | set) else [given]
    return " ".join(map(str, items)).replace(",", " ").split()


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class _Checked:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, rules = getattr(self, field.name), field.metadata
            if value is None:
                continue
            if "parse" in rules:
                object.__setattr__(self, field.name, rules["parse"](value))
            elif "nargs" in rules:
                listed = [value] if isinstance(value, str | int | float) else value
                object.__setattr__(self, field.name, tuple(map(rules["type"], listed)))
            elif "choices" in rules and value not in rules["choices"]:
                allowed = " or ".join(rules["choices"])
                raise FtrainError(f"{flag(field.name)} must be {allowed}, not {value!r}")
            elif "limits" in rules:
                allowed, test = rules["limits"]
                value = value.item() if hasattr(value, "item") else value  # from NumPy
                if not (isinstance(value, int | rules["type"]) and test(value)):
                    raise FtrainError(f"{flag(field.name)} must be {allowed}, not {value!r}")
                object.__setattr__(self, field.name, value)


@dataclass(frozen=True)
class Recipe(_Checked):
    """With the model and the data, this fixes every bit of the trained weights.

    `recipes.completed` chooses what is None. What is None after that is off.
    """

    epochs: int | None = _count(
        None, "passes over the data (default: 10; more if the data is small)"
    )
    batch_size: int = _count(64, "samples in a minibatch")
    seed: int = _number(0, "of every random choice", int, "0 to 2**32 - 1", lambda n: n >> 32 == 0)
    bits: int | str = _option(
        12,
        "word width, 8 to 16; or float, on --backend ref. Some pretrained models get 16",
        type=bits,
        metavar="N",
    )
    optimizer: str | None = _option(
        None,
        "the update rule (default: adamw; sgd if a rate or momentum is given)",
        choices=("adamw", "adam", "sgd"),
    )
    lr: float | None = _amount(
        "learning rate; with it, nothing is added that is not asked for "
        "(default: follows the network and the batch)"
    )
    head_lr: float | None = _amount("the last layer's rate (default: the same, or more)")
    momentum: float | None = _fraction(
        None, "of sgd; adam's first beta (default: 0.9; less with batch norm)"
    )
    weight_decay: float | None = _amount(
        "decoupled for adamw, else an L2 penalty (default: 0; some with adamw's default rate)"
    )
    weight_decay_on: str | None = _option(
        None,
        "every parameter (the default of a given decay), or no biases and norms",
        choices=("all", "weights"),
    )
    warmup: int | None = _number(
        None,
        "steps in which the rate rises from zero (default: some with the default rate)",
        int,
        "a whole number that is not negative",
        lambda n: n >= 0,
        metavar="STEPS",
    )
    clip: float | None = _amount(
        "limit the norm of all gradients together; 0 is off (default: on with sgd's default rate)",
        metavar="NORM",
    )
    schedule: str = _option(
        "cosine", "of the rate over the epochs", choices=("cosine", "constant", "step", "one-cycle")
    )
    step_size: int | None = _count(
        None, "epochs between the step schedule's drops (default: a third of all)"
    )
    gamma: float | None = _amount("what each such drop multiplies the rate by (default: 0.1)")
    base_momentum: float | None = _fraction(
        None, "at the height of the one-cycle schedule (default: 0.85; a given momentum stays)"
    )
    label_smoothing: float = _number(
        0.0,
        "spread this share of each label over all classes",
        float,
        "0 to 1",
        lambda x: 0 <= x <= 1,
    )
    class_weights: str | tuple[float, ...] | None = _option(
        None,
        "each class's weight in the loss; or balanced, for weights that even out their counts",
        nargs="+",
        metavar="W",
        parse=_class_weights,
    )
    ignore_class: int | None = _number(
        None, "a label that counts in no loss or score", int, "a whole number", lambda _: True, "K"
    )
    prune: float = _number(
        0.0,
        "set this share of the weights to zero during the run",
        float,
        "at least 0 and below 1",
        lambda x: 0 <= x < 1,
        metavar="FRACTION",
    )
    loss: str | None = _option(
        None, "default: the model's own", choices=("softmax", "sigmoid", "squared")
    )
    freeze: tuple[str, ...] = _option(
        (), "layers to leave as they are", nargs="+", type=str, metavar="GLOB"
    )
    batch_norm: str = _option(
        "train", "the minibatch's statistics, or the stored ones", choices=("train", "frozen")
    )
    batch_norm_steps: int | None = _count(
        None, "freeze batch norm after N steps (default: never; late in a run at batch 1 or 2)"
    )
    classes: int | None = _count(None, "replace the last layer with a new one of N outputs")
    label: str | None = _option(None, "a table's label: its name, or number", metavar="COLUMN")
    mean: tuple[float, ...] | None = _option(
        None, "subtract this from the input, by channel", nargs="+", type=float, metavar="X"
    )
    std: tuple[float, ...] | None = _option(
        None, "then divide the input by this", nargs="+", type=float, metavar="X"
    )
    image_size: tuple[int, ...] | None = _option(
        None,
        "rows and columns, where the model leaves them open",
        nargs="+",
        type=int,
        metavar="N",
    )
    validation: float = _fraction(0.0, "hold out this share, and keep the epoch best on it")
    patience: int | None = _number(
        None,
        "stop after so many epochs with no better validation score",
        int,
        "a whole number above 0",
        lambda n: n > 0,
        metavar="EPOCHS",
    )
    augment: tuple[str, ...] = _option(
        (),
        f"change training images at random, by any of {', '.join(AUGMENTATIONS)} "
        "(alone: shift flip)",
        nargs="*",
        metavar="NAME",
        parse=_augmentations,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.image_size is not None and not (
            len(self.image_size) in (1, 2) and min(self.image_size) > 0
        ):
            raise FtrainError(f"--image-size takes one or two sizes above 0, not {self.image_size}")
        for name, owner in (
            ("step_size", "step"),
            ("gamma", "step"),
            ("base_momentum", "one-cycle"),
        ):
            if getattr(self, name) is not None and self.schedule != owner:
                raise FtrainError(f"{flag(name)} needs --schedule {owner}")
        if self.head_lr and self.lr == 0:
            raise FtrainError("--head-lr needs a rate above 0; --freeze holds the other layers")


@dataclass(frozen=True)
class Hardware(_Checked):
    """Where a model runs. None of this changes a bit of the result."""

    backend: str = _option("emu", "what runs the modules", choices=("emu", "ref", "rtl", "board"))
    device: str | None = _option(
        None, "the OpenCL device: its number in `doctor`, or part of its name", metavar="NAME"
    )
    target: str | None = _option(None, "an FPGA from `targets`, or a TOML file", metavar="T")
    multipliers: int | None = _count(None, "of the array")
    lanes: int | None = _count(None, "samples that the array takes at once")
    parameters: tuple[tuple[str, int], ...] = _option(
        (),
        "of the design, in place of the planner's: columns=2 vectors=1024",
        nargs="+",
        metavar="NAME=N",
        parse=_parameters,
    )
    strategy: str | None = _option(
        None, "one design for all modules, or one each", choices=("resident", "per-module")
    )
    update: str | None = _option(
        None, "where the weights are updated (default: the quicker)", choices=("host", "device")
    )
    devices: int = _count(1, "devices to train on")
    parallel: str | None = _option(None, "how devices share the work", choices=("pipeline", "data"))
    waveform: str | None = _option(
        None, "on rtl, record every signal in this .fst file", metavar="FILE"
    )
    board: str | None = _option(None, "where --backend board finds its board", metavar="ADDRESS")


FIELDS = {field.name: field for kind in (Recipe, Hardware) for field in dataclasses.fields(kind)}


def meaning(field: dataclasses.Field[Any]) -> str:
    """An option's help, with its default."""
    default = "" if field.default in (None, (), 0) else f" (default: {field.default})"
    return f"{field.metadata['help']}{default}"


def take(kind: type[Options], options: dict[str, Any]) -> dict[str, Any]:
    """Move the options that belong to `kind` out of `options`, leaving out those that are None."""
    names = [field.name for field in dataclasses.fields(kind)]  # type: ignore[arg-type]
    taken = {name: options.pop(name) for name in names if name in options}
    return {name: value for name, value in taken.items() if value is not None}


def split(options: dict[str, Any]) -> tuple[dict[str, Any], Hardware]:
    """The recipe's options that were given, and the hardware."""
    rest = dict(options)
    recipe, hardware = take(Recipe, rest), take(Hardware, rest)
    if rest:
        name = next(iter(rest))
        near = "".join(f"; did you mean {n}=?" for n in difflib.get_close_matches(name, FIELDS, 1))
        raise FtrainError(f"unknown option {name!r}{near}")
    return recipe, Hardware(**hardware)
