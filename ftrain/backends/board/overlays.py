"""A PYNQ overlay of the core: checking its files, and loading it at the clock that was timed."""

import logging
import re
from pathlib import Path
from typing import Any

from ftrain.errors import FtrainError

log = logging.getLogger(__name__)

OVERLAY_SCRIPT = "vivado_overlay.tcl"
# The core's name in an overlay.
CELL = "ftrain"
# The clock that Vivado timed: on a Zynq-7000, and on an UltraScale+.
_TIMED = re.compile(
    r'NAME="(?:PCW_ACT_FPGA0_PERIPHERAL_|PSU__CRL_APB__PL0_REF_CTRL__ACT_)FREQMHZ"'
    r'\s+VALUE="(\d+\.?\d*)"'
)
# Clocks that differ by less are the same; and the step by which one that is too fast is lowered.
_SAME, _STEP = 0.001, 0.01


def import_pynq() -> Any:
    try:
        import pynq
    except ImportError:
        raise FtrainError("a .bit file needs PYNQ: run this on the board, in its Python") from None
    return pynq


class Overlay:
    """Making it loads nothing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        for needed in (path, handoff := path.with_suffix(".hwh")):
            if not needed.is_file():
                raise FtrainError(
                    f"{needed} is missing; copy both files that {OVERLAY_SCRIPT} made"
                )
        self._pynq = import_pynq()
        try:
            self._overlay = self._pynq.Overlay(str(path), download=False)
        except (OSError, RuntimeError) as error:
            raise self._failure(error) from None
        if CELL not in self._overlay.ip_dict:
            raise FtrainError(
                f"the overlay {path.name} has no cell {CELL}; build it with {OVERLAY_SCRIPT}"
            )
        timed = _TIMED.search(handoff.read_text(errors="replace"))
        self._timed_mhz = float(timed[1]) if timed else None
        if not timed:
            log.warning("%s does not say which clock was timed, so none is checked", handoff)

    def load(self) -> Any:
        """Returns the core's registers."""
        cell = self._overlay.ip_dict[CELL]
        try:
            self._overlay.download()
            if self._timed_mhz:
                self._set_clock(self._timed_mhz)
            return self._pynq.MMIO(cell["phys_addr"], cell["addr_range"])
        except (OSError, RuntimeError) as error:
            raise self._failure(error) from None

    def _set_clock(self, timed: float) -> None:
        """PYNQ copies only Vivado's divisors, onto whatever PLL the board booted with.

        Asked for a frequency, it takes the nearest that it can make, which may be above it.
        """
        clocks = self._pynq.Clocks
        if abs(clocks.fclk0_mhz / timed - 1) <= _SAME:
            return
        for steps in range(round(0.5 / _STEP)):
            clocks.fclk0_mhz = timed * (1 - steps * _STEP)
            if clocks.fclk0_mhz <= timed * (1 + _SAME):
                return
        raise FtrainError(
            f"the logic's clock stays at {clocks.fclk0_mhz:g} MHz, and {self.path.name} was timed "
            f"for {timed:g}; build it with that clock_mhz in its target"
        )

    def _failure(self, error: Exception) -> FtrainError:
        return FtrainError(
            f"PYNQ cannot load {self.path}: {error}; it needs root, and the environment of "
            "`sudo -i`"
        )
