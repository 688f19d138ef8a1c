"""What a board adds to a transport."""

from ftrain.backends.core.transport import Transport


class Board(Transport):
    """It holds one design for as long as it is open, and its memory is not cleared."""

    tested_bytes: int  # how much memory the bring-up test may reserve
