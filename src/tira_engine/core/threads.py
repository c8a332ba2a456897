"""Overlapping slow steps. Threads, since decoders and torch release the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

READERS = min(os.cpu_count() or 1, 8)


def map_ahead(
    work: Callable[[T], R], items: Iterable[T], workers: int = READERS
) -> Generator[R, None, None]:
    """Like `map`, on threads that stay only a few items ahead, so that memory stays small."""
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
