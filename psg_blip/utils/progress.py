"""Progress bars, and work on several threads."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched

from tqdm import tqdm

THREADS = 8
QUEUED_ITEMS = 256
LOG_INTERVAL = 10  # seconds between two updates, where the output is not a terminal


def with_progress[T](items: Iterable[T], label: str, total: int | None = None) -> Iterable[T]:
    """The items, with a progress bar that appears only if the work is long."""
    if sys.stderr.isatty():
        return tqdm(items, label, total, delay=1)
    return tqdm(items, label, total, delay=LOG_INTERVAL, mininterval=LOG_INTERVAL)


def in_parallel[T, R](
    function: Callable[[T], R], items: Sequence[T], label: str, threads: int = THREADS
) -> Iterable[R]:
    """`function(item)` for each item, in order, from several threads, with a progress bar."""

    def results() -> Iterator[R]:
        with ThreadPoolExecutor(threads) as pool:
            for batch in batched(items, QUEUED_ITEMS):
                yield from pool.map(function, batch)

    return with_progress(results(), label, len(items))
