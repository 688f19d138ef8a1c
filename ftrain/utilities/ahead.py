"""Computing the next results on other threads, while the caller uses the last one."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# For work that is shared out. Each thread holds its own input, so more would cost memory.
THREADS = min(os.cpu_count() or 1, 4)


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], depth: int = 2, threads: int = 1
) -> Generator[Result, None, None]:
    """As `map`, but up to `depth` results ahead of the caller. An error comes in its item's turn.

    Closing the generator waits for the calls that have begun, and drops the others.
    """
    pool = ThreadPoolExecutor(threads, "ftrain-data")
    waiting: deque[Future[Result]] = deque()
    try:
        for item in items:
            waiting.append(pool.submit(function, item))
            if len(waiting) > depth:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
