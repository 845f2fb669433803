"""Independent pieces of work, on one core, on all of them, or on a Dask cluster."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from numbers import Integral
from typing import Any, TypeVar

from alphainvest.errors import InputError, require_extra
from alphainvest.records import Progress

Task = TypeVar("Task")
Result = TypeVar("Result")

WORTH_WORKERS = 8.0
"""Seconds of remaining work that repay starting workers, each of which imports the libraries."""


def spread(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    jobs: int | None = None,
    dask: Any = None,
    progress: Progress | None = None,
) -> list[Result]:
    """The result of `work` for each task, in order.

    Args:
        jobs: How many processes to use. By default all cores, unless the work proves short.
        dask: A `distributed.Client`, a cluster, or a scheduler's address, to work there instead.
    """
    if jobs is not None and (not isinstance(jobs, Integral) or jobs == 0 or jobs < -1):
        raise InputError(f"jobs is {jobs!r}; it must be 1 or more, or -1 for all cores")
    results: list[Result] = []
    for result in _results(work, tasks, jobs, dask):
        results.append(result)
        if progress:
            progress(len(results), len(tasks))
    return results


def _results(
    work: Callable[[Task], Result], tasks: Sequence[Task], jobs: int | None, dask: Any
) -> Iterator[Result]:
    done = 0
    recent: list[float] = []
    since_check = 0.0
    while dask is None and jobs in (None, 1) and done < len(tasks):
        began = time.perf_counter()
        yield work(tasks[done])
        done += 1
        if done > 1:  # The first task also pays for imports, so it says little about the rest.
            recent.append(time.perf_counter() - began)
            since_check += recent[-1]
        if jobs is None and since_check > WORTH_WORKERS / 8:
            left = len(tasks) - done
            # A median, as a few more tasks are slow until numba has loaded.
            if left > 1 and statistics.median(recent) * left > WORTH_WORKERS:
                break
            recent, since_check = [], 0.0
    if done < len(tasks):
        import joblib

        with _backend(dask):
            pool = joblib.Parallel(n_jobs=jobs or -1, return_as="generator")
            yield from pool(map(joblib.delayed(work), tasks[done:]))


@contextmanager
def _backend(dask: Any) -> Iterator[None]:
    with ExitStack() as stack:
        if dask is not None:
            require_extra("dask", "distributed", "a Dask cluster")
            import distributed
            import joblib

            if not isinstance(dask, distributed.Client):
                try:
                    dask = stack.enter_context(distributed.Client(dask))
                except (OSError, ValueError, TypeError) as error:
                    raise InputError(f"no Dask scheduler answers at {dask!r}: {error}") from None
            stack.enter_context(joblib.parallel_config(backend="dask", client=dask))
        yield
