"""The Vivado script that makes a PYNQ overlay of the core."""

from collections.abc import Sequence

from ftrain.backends.board.zynq import CELL, OVERLAY_SCRIPT
from ftrain.isa.design import Design
from ftrain.targets import Target
from ftrain.utilities.generated import render


def vendor_files(
    design: Design, target: Target, top: str, sources: Sequence[str]
) -> dict[str, str]:
    """For a PYNQ board, the script that makes an overlay of the core in `sources`."""
    if target.board != "kv260":
        return {}
    values = {"design": design, "target": target, "top": top, "sources": sources, "cell": CELL}
    return {OVERLAY_SCRIPT: render(__package__, OVERLAY_SCRIPT, **values)}
