"""Work on all the cores that this process may use."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 4  # each may hold a whole photo of a phone's


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def prefetched(work: Callable[[T], R], items: Iterable[T]) -> Iterator[Future[R]]:
    """In order, and only a few ahead of the reader. For work that lets go of the GIL, as decoding does."""
    threads = min(core_count(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        ahead: deque[Future[R]] = deque()
        for item in items:
            ahead.append(pool.submit(work, item))
            if len(ahead) > threads:
                yield ahead.popleft()
        yield from ahead
