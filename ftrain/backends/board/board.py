"""What a board adds to a transport."""

from ftrain.backends.core.driver import Driver
from ftrain.backends.core.transport import Transport
from ftrain.isa.design import Design


class Board(Transport):
    """Its designs are built already, and its memory is not cleared."""

    tested_bytes: int  # how much memory the bring-up test may reserve

    def design(self) -> Design:
        """With every unit that it can load."""
        return Driver(self).read_design()

    def measurements(self) -> dict[str, float]:
        """Its `joules` so far and their mean `watts`, if it has a sensor."""
        return {}
