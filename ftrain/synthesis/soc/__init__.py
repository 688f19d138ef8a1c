"""The SoC round the core, for a board with DRAM and Ethernet. None has run on silicon."""

import shlex

from ftrain.errors import FtrainError
from ftrain.hdl.emit import emit
from ftrain.isa.design import Design
from ftrain.synthesis.project import Project
from ftrain.targets import Target


def soc_project(design: Design, target: Target) -> Project | None:
    """The whole SoC round this core; None unless the target is a board that has one."""
    from ftrain.synthesis.soc.sources import TOP, soc_sources

    if target.family != "ecp5" or not target.board:
        return None
    if not target.ip_address:
        raise FtrainError(f'{target.name} needs a key such as ip_address = "192.168.1.50"')
    files = {**soc_sources(target.board, design, target), **emit(design)}
    pins = files.pop(f"{TOP}.lpf")
    return Project(TOP, files, clock="sys_clk", constraints=pins, strict=False)


def loading_note(target: Target, bitstream: str) -> str:
    return (
        "This SoC has not run on silicon. Load it (with -c ft4232 for -b ecpix5 from revision 3) "
        "and test it:\n"
        f"    openFPGALoader -b {target.board} {shlex.quote(bitstream)}\n"
        f"    ftrain verify MODEL --backend board --board {target.ip_address}"
    )
