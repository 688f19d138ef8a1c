"""The errors that a user can act on.

Messages are written with the command line's flags. In Python they read with keywords instead.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_SWITCHES = {
    "force": "force=True",
    "augment": "augment=True",
    "no-eval": "evaluate=False",
    "forward-only": "forward_only=True",
}
_FLAGS = (
    "backend|base-momentum|batch-norm|batch-norm-steps|batch-size|bits|board|class-weights|classes|"
    "clip|clock-mhz|data|device|devices|epochs|freeze|gamma|hdl|head-lr|ignore-class|image-size|"
    "interval|label|label-smoothing|lanes|log|loss|lr|mean|momentum|multipliers|optimizer|out|"
    "parallel|parameters|patience|prune|resume|schedule|seed|std|step-size|steps|strategy|target|top|"
    "update|validation|warmup|waveform|weight-decay|weight-decay-on"
)
_WORDS = (
    "adam|adamw|all|balanced|board|constant|cosine|data|device|emu|float|frozen|host|one-cycle|"
    "per-module|pipeline|ref|resident|rtl|sgd|sigmoid|softmax|squared|step|train|verilog|vhdl|weights"
)
_END = r"(?![\w/\\-]|\.\w)"  # of a word that is no part of a file's name
_MENTION = re.compile(
    rf"""
    `[^`]*` | (?<!\w)'[^']*' | "[^"]*" | \n.*   # kept: commands, quoted names, a tool's output
    | (?<![^\s(])--(?:
        (?P<switch>{"|".join(_SWITCHES)}){_END}
        | (?P<flag>{_FLAGS}){_END}
          (?:\ (?:(?P<word>{_WORDS})|(?P<literal>\d+(?:\.\d+)?(?:e-?\d+)?|'[^']*')){_END})?
    )""",
    re.VERBOSE | re.DOTALL,
)
_on_command_line = ContextVar("on_command_line", default=False)


class FtrainError(Exception):
    """A problem with a known cause. The command line prints it alone and exits with status 2."""

    def __str__(self) -> str:
        return for_caller(super().__str__())


class DivergedError(FtrainError):
    """Training left the range of numbers that mean anything. Its argument is the symptom."""

    def __str__(self) -> str:
        return for_caller(f"training diverged: {self.args[0]}; try a lower --lr")


@contextmanager
def command_line() -> Iterator[None]:
    """Within this block, messages keep their flags."""
    token = _on_command_line.set(True)
    try:
        yield
    finally:
        _on_command_line.reset(token)


def for_caller(message: str) -> str:
    """The message as its reader writes options: `--batch-size 8`, or in Python `batch_size=8`."""
    return message if _on_command_line.get() else with_keywords(message)


def with_keywords(message: str) -> str:
    return _MENTION.sub(_as_keyword, message)


def _as_keyword(mention: re.Match[str]) -> str:
    if not mention["flag"]:
        return _SWITCHES.get(mention["switch"], mention[0])
    value = repr(mention["word"]) if mention["word"] else mention["literal"] or ""
    return f"{mention['flag'].replace('-', '_')}={value}"
