"""From a design to a shared library that simulates it. Builds are cached."""

import hashlib
import inspect
import json
import logging
import tempfile
from functools import cache
from pathlib import Path

import filelock

from ftrain import isa, modules
from ftrain.hdl.emit import emit
from ftrain.hdl.verilator import verilate
from ftrain.isa.design import Design
from ftrain.numbers import Format
from ftrain.utilities.files import write_atomically
from ftrain.utilities.folders import cache_folder

log = logging.getLogger(__name__)

_HARNESS = Path(__file__).with_name("harness.cpp")
_OPTIONS = (
    *("--prefix", "Vcore", "-o", "../core.so"),
    *("-CFLAGS", "-fPIC -fvisibility=hidden", "-LDFLAGS", "-shared"),
)


def library(design: Design, traced: bool) -> Path:
    options = (*_OPTIONS, "--trace-fst") if traced else _OPTIONS
    key = json.dumps([design.parameters(), options, _sources_digest()])
    path = cache_folder("rtl") / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.so"
    with filelock.FileLock(path.with_suffix(".lock")):
        if not path.exists():
            log.info("Building a simulator of %d x %d multipliers", design.lanes, design.columns)
            with tempfile.TemporaryDirectory() as folder:
                verilate(
                    {**emit(design), _HARNESS.name: _HARNESS.read_text()}, options, Path(folder)
                )
                write_atomically(path, Path(folder, "core.so").read_bytes())
    return path


@cache
def _sources_digest() -> str:
    """Of all that decides the Verilog, which takes too long to emit just for its hash."""
    paths = [
        *(path for part in (modules, isa) for path in sorted(Path(part.__path__[0]).glob("*.py"))),
        *(Path(inspect.getfile(defined)) for defined in (emit, Format)),
        _HARNESS,
    ]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
