"""Self-checking test benches, which need a simulator and nothing else."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ftrain.conversion.request import Build
from ftrain.conversion.vectors import Vectors
from ftrain.isa import registers
from ftrain.modules import axi
from ftrain.utilities.generated import render

SUFFIXES = {"verilog": "v", "vhdl": "vhd"}
_LEAST_TIMEOUT, _MOST_TIMEOUT = 200_000, 2**31 - 1


class Checker(NamedTuple):
    """What a bench does with one design."""

    build: Build
    vectors: Vectors
    timeout: int = 0  # the cycles that a trial may take, if it is a long one
    file: str | None = None  # that holds `memory_file`'s text; without one, the bench does


def render_bench(top: str, checkers: Sequence[Checker], hdl: str, sources: Sequence[str]) -> str:
    """One bench, named `TOP_tb`, that checks all the designs."""
    return render(
        __package__,
        f"bench.{SUFFIXES[hdl]}",
        top=top,
        checkers=list(map(_values, checkers)),
        files=" ".join((*sources, f"{top}_tb.{SUFFIXES[hdl]}")),
        status=registers.OFFSETS["status"],
        done=registers.DONE,
    )


def memory_file(memory: np.ndarray) -> str:
    """The beats that are not zero, as `$readmemh` reads them."""
    return "".join(f"@{beat:08x} {_hex(memory[beat])}\n" for beat in _used(memory))


def _values(checker: Checker) -> dict[str, Any]:
    build, (memory, trials), timeout, file = checker
    bundles = {"s_axil": axi.control_port(), "m_axi": axi.memory_port(build.design)}
    return {
        "top": build.top,
        "design": build.design,
        "ports": {
            f"{prefix}_{name}": len(wire)
            for prefix, bundle in bundles.items()
            for name, wire in vars(bundle).items()
        },
        "beats": len(memory),
        "timeout": min(_LEAST_TIMEOUT + timeout, _MOST_TIMEOUT),
        "file": file,
        "memory": [] if file else [(beat, _hex(memory[beat])) for beat in _used(memory)],
        "trials": [
            (name, writes, [(beat, _hex(mask[beat]), _hex(expected[beat])) for beat in _used(mask)])
            for name, writes, mask, expected in trials
        ],
    }


def _used(beats: np.ndarray) -> list[int]:
    return np.flatnonzero(beats.any(axis=1)).tolist()


def _hex(beat: np.ndarray) -> str:
    return beat[::-1].tobytes().hex()
