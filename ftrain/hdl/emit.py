"""From MyHDL to Verilog or VHDL. The same design always gives the same bytes."""

import inspect
import json
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from ftrain.errors import FtrainError
from ftrain.hdl.keywords import is_reserved
from ftrain.isa.design import Design

TOP = "ftrain_core"
LANGUAGES = ("verilog", "vhdl")

# What MyHDL cannot be told to write. A list that is named `cells` is a RAM, and nothing may rely
# on its first contents, which Yosys takes minutes to unroll, or on a word as it is written.
_EDITS = {
    "verilog": {
        r"^reg .*_cells \[": r"(* no_rw_check *) \g<0>",
        r"^initial begin: INITIALIZE_\w+_CELLS\n(.+\n)+?end\n": r"`ifndef SYNTHESIS\n\g<0>`endif\n",
        # Icarus starts a thread whenever it enters a named block, which makes it ten times slower.
        r"begin: (\w+)\n(?! +(reg|integer) )": r"begin // \1\n",
    },
    "vhdl": {r"^-- Date:.*\n": ""},
}


def check_names(hdl: str, top: str) -> None:
    if hdl not in LANGUAGES:
        raise FtrainError(f"--hdl must be verilog or vhdl, not {hdl!r}")
    if not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", top):
        raise FtrainError(f"{top!r} cannot name a module: use letters, digits and underscores")
    if is_reserved(top, hdl):
        raise FtrainError(f"{top!r} cannot name a module: {hdl} reserves that word")


def emit(design: Design, hdl: str = "verilog", top: str = TOP) -> dict[str, str]:
    """The source files' text by name, in the order to compile them."""
    return emit_block(_core, design.parameters(), hdl=hdl, top=top)


def emit_block(make: Callable[..., Any], *arguments: Any, hdl: str, top: str) -> dict[str, str]:
    """Convert the MyHDL instance that `make(*arguments)` returns.

    MyHDL numbers its blocks for the life of a process, so each conversion gets a new one. That
    imports `make` by its name, and takes the arguments as JSON.
    """
    check_names(hdl, top)
    child = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import _serve; _serve()"
    request = json.dumps([f"{make.__module__}:{make.__name__}", arguments, hdl, top])
    done = subprocess.run(
        [sys.executable, "-c", child, *sys.path],
        input=request,
        env={**os.environ, "PYTHONHASHSEED": "0"},  # sensitivity lists come from sets of names
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"MyHDL could not convert {top}:\n{done.stderr}")
    return json.loads(done.stdout)


def convert(instance: Any, hdl: str, top: str) -> dict[str, str]:
    """Convert any block in this process. A signal that nothing drives is an error."""
    from myhdl import toVerilog, toVHDL

    converter = toVerilog if hdl == "verilog" else toVHDL
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", message=".*not driven.*")
        converter.name, converter.directory = top, folder
        converter.initial_values = converter.no_myhdl_header = True
        toVerilog.no_testbench = True
        converter(instance)
        files = sorted(Path(folder).iterdir(), key=lambda path: path.stem == top)
        edits = _EDITS[hdl]
        return {path.name: _edited(path.read_text(), edits) for path in files}


def _edited(text: str, edits: dict[str, str]) -> str:
    for pattern, replacement in edits.items():
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    return text


def _quicken_inspection() -> None:
    """MyHDL reads the source of the whole call stack for every block, and needs none of it."""

    def stack() -> list[tuple]:
        frames = traceback.walk_stack(sys._getframe(1))
        return [(frame, "", line, frame.f_code.co_name) for frame, line in frames]

    lines = cache(inspect.getsourcelines)
    vars(inspect).update(stack=stack, getsourcelines=lambda f: lines(getattr(f, "__code__", f)))


def _core(parameters: dict[str, int]) -> Any:
    from ftrain.modules import axi
    from ftrain.modules.core import core
    from ftrain.modules.wires import flag

    memory_port = axi.memory_port(Design.of(parameters))
    return core(flag(), flag(), axi.control_port(), memory_port, flag(), parameters)


def _serve() -> None:
    name, arguments, hdl, top = json.load(sys.stdin)
    _quicken_inspection()
    json.dump(convert(pkgutil.resolve_name(name)(*arguments), hdl, top), sys.stdout)
