"""The command line. Each public module of this package is a command of its name.

A command's docstring is its help. It has `add_arguments(parser)` and `run(arguments) -> Result`,
and imports the work that it calls only in `run`, so that `--help` is quick.
"""

import argparse
import io
import json
import logging
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module

from ftrain.errors import FtrainError, command_line

_USER_ERROR, _INTERRUPTED = 2, 130
# What pip leaves out on 32-bit ARM, and the way round each.
_NOT_ON_ARMV7 = {
    "onnx": "install it, or take the model here as a run file, and export that on a PC",
    "pandas": "install it, or save the table as arrays in an .npz file",
    "PIL": "install Pillow, or save the images as arrays in an .npz file",
    "matplotlib": "install it, or plot the run file on a PC",
    "rattler": "install py-rattler, or take the tool from your system's packages",
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ftrain", description="Train convolutional networks on FPGAs, or on their emulator."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(__path__):
        if not found.name.startswith("_"):
            module = import_module(f"{__name__}.{found.name}")
            command = commands.add_parser(
                found.name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
            )
            module.add_arguments(command)
            command.add_argument("--json", action="store_true", help="print one JSON object")
            command.set_defaults(command=module)
    return parser


@command_line()
def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # class names, in any locale
    log, to_stderr = logging.getLogger("ftrain"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(to_stderr)
    try:
        result = arguments.command.run(arguments)
        if result is None:
            return 0
        print(json.dumps(result.facts) if arguments.json else result.text, flush=True)
        return result.status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (FtrainError, OSError, MemoryError) as error:
        print(f"ftrain: {str(error) or 'out of memory'}", file=sys.stderr)
        return _USER_ERROR
    except ModuleNotFoundError as error:
        if (missing := (error.name or "").partition(".")[0]) not in _NOT_ON_ARMV7:
            raise
        print(f"ftrain: this needs {missing}; {_NOT_ON_ARMV7[missing]}", file=sys.stderr)
        return _USER_ERROR
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        log.removeHandler(to_stderr)
