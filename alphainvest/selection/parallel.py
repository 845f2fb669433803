"""Long loops on every core, with progress."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numba
from threadpoolctl import threadpool_limits

from alphainvest.records import Progress

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


def run(
    work: Callable[[_Job], _Result],
    jobs: Sequence[_Job],
    progress: Progress | None,
    threads: bool = True,
) -> Iterator[_Result]:
    """The results in order."""
    cores = min(numba.config.NUMBA_NUM_THREADS, len(jobs)) if threads else 1
    for done, result in enumerate(_results(work, jobs, cores), 1):
        if progress:
            progress(done, len(jobs))
        yield result


def _results(
    work: Callable[[_Job], _Result], jobs: Sequence[_Job], cores: int
) -> Iterator[_Result]:
    if cores <= 1:
        yield from map(work, jobs)
        return
    with threadpool_limits(1), ThreadPoolExecutor(cores) as pool:
        yield from pool.map(work, jobs)


def blocks(count: int, size: int) -> list[slice]:
    """Consecutive slices that cover `count` items."""
    return [slice(start, min(start + size, count)) for start in range(0, count, max(size, 1))]
