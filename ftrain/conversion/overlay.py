"""The Vivado scripts that make PYNQ overlays of the core."""

from collections.abc import Sequence
from pathlib import PurePath

from ftrain.backends.board.overlays import CELL, OVERLAY_SCRIPT
from ftrain.conversion.request import Build
from ftrain.targets import Target
from ftrain.utilities.generated import render

_PYNQ_BOARDS = ("kv260", "pynq-z2")


def vendor_files(builds: Sequence[Build], target: Target, sources: Sequence[str]) -> dict[str, str]:
    """For a PYNQ board, the script that makes an overlay of each design in `sources`."""
    if target.board not in _PYNQ_BOARDS:
        return {}
    tops = [build.top for build in builds]
    shared = [name for name in sources if PurePath(name).stem not in tops]
    overlays = [
        (top if len(tops) > 1 else "ftrain", top, [*shared, top + PurePath(sources[-1]).suffix])
        for top in tops
    ]
    values = {"design": builds[0].design, "target": target, "overlays": overlays, "cell": CELL}
    return {OVERLAY_SCRIPT: render(__package__, OVERLAY_SCRIPT, **values)}
