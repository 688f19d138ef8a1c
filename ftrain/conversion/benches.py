"""Self-checking test benches, which need a simulator and nothing else."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ftrain.conversion.request import Build
from ftrain.conversion.vectors import make_vectors
from ftrain.isa import registers
from ftrain.modules import axi
from ftrain.utilities.generated import render

SUFFIXES = {"verilog": "v", "vhdl": "vhd"}


def render_bench(top: str, builds: Sequence[Build], hdl: str, sources: Sequence[str]) -> str:
    """One bench, named `TOP_tb`, that checks all the designs."""
    return render(
        __package__,
        f"bench.{SUFFIXES[hdl]}",
        top=top,
        checkers=[_checker(build) for build in builds],
        files=" ".join((*sources, f"{top}_tb.{SUFFIXES[hdl]}")),
        status=registers.OFFSETS["status"],
        done=registers.DONE,
    )


def _checker(build: Build) -> dict[str, Any]:
    memory, trials = make_vectors(build.design)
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
        "memory": [(beat, _hex(memory[beat])) for beat in _used(memory)],
        "trials": [
            (name, writes, [(beat, _hex(mask[beat]), _hex(expected[beat])) for beat in _used(mask)])
            for name, writes, mask, expected in trials
        ],
    }


def _used(beats: np.ndarray) -> list[int]:
    return np.flatnonzero(beats.any(axis=1)).tolist()


def _hex(beat: np.ndarray) -> str:
    return beat[::-1].tobytes().hex()
