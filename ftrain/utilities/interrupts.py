"""Ctrl-C and SIGTERM, kept out of the moments when a run's state is half changed."""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

# A terminal and a launcher may both pass on one Ctrl-C.
_ECHO_SECONDS = 1


class _Hold(threading.local):
    depth = 0
    interrupted = False


_hold = _Hold()


@contextmanager
def caught() -> Iterator[None]:
    """Raise KeyboardInterrupt for either signal. An echo must not cut short the save."""
    first = -math.inf

    def arrive(*_: object) -> None:
        nonlocal first
        if time.monotonic() - first > _ECHO_SECONDS:
            first = time.monotonic()
            if not _hold.depth:
                raise KeyboardInterrupt
            _hold.interrupted = True

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    before = {number: signal.signal(number, arrive) for number in numbers}
    try:
        yield
    finally:
        _hold.interrupted = False
        for number, earlier in before.items():
            signal.signal(number, earlier or signal.SIG_DFL)


@contextmanager
def held() -> Iterator[None]:
    """Within `caught`, put the interrupt off until the block is over."""
    _hold.depth += 1
    try:
        yield
    finally:
        _hold.depth -= 1
    if _hold.interrupted and not _hold.depth:
        _hold.interrupted = False
        raise KeyboardInterrupt
